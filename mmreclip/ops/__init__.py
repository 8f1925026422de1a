"""Optimized tensor operations, and fallbacks for mmcv's compiled ones."""
