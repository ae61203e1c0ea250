"""Learning rules, one to a file, and the wrappers that choose whom a rule faces."""
