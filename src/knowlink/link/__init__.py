"""The index and the linker."""
