"""Detection datasets, transforms and annotation formats."""
