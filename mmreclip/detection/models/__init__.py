"""Detectors with adapters."""
