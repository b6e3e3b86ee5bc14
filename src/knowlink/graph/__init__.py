"""Vectors for the entities of a knowledge graph. Training them needs the `train` extra."""
