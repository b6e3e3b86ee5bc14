"""The four stages that take a mention to an answer."""
