"""Names, abbreviations and sentences: what the linker reads from text without a model."""
