"""The bookkeeping that the rules share, kept apart so that they read like their papers."""
