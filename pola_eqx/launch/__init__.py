"""Running on devices and clusters."""
