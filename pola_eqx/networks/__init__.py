"""Policies and critics, and how they are run along episodes."""
