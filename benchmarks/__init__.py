"""Measurements of accuracy and speed. Run them from the root as `python -m benchmarks.NAME`."""
