"""From experiment files and overrides to modules."""
