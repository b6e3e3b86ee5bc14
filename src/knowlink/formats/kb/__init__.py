"""A file for each format of knowledge base."""
