"""Checkpoints, results, the work directory and pretrained weights."""
