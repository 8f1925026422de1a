"""Accuracy, and predictions as files."""
