"""Learning rules, one to a file, and the update that applies them to a population."""
