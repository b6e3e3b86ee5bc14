"""Fit an index's model to its labels."""
