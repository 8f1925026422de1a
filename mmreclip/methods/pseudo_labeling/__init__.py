"""Pseudo-labelers on image and text features."""
