"""The one training loop, and the methods that train the linker's encoder. This needs the `train` extra."""
