"""Fine-tune an encoder for a task, with or without knowledge in its input."""
