"""A user's additions to a run: hooks, which take part in it, and trackers, which watch it."""
