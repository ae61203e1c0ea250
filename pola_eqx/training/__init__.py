"""The training loop, on one device or on all."""
