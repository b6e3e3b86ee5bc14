"""Measure what an encoder knows, with no training."""
