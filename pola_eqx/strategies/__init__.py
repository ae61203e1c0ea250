"""Scripted strategies as values, which any repeated game with two actions can play."""
