"""Validating, overriding and resolving configs."""
