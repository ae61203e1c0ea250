"""What a user adds to a run: hooks, which take part in it, and trackers, which watch it."""
