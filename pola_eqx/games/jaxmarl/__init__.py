"""JaxMARL's environments as games."""
