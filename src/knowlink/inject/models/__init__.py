"""Models that wrap an unmodified Hugging Face encoder."""
