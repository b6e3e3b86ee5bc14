"""Search one segment, by vector or by spelling."""
