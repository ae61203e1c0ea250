"""Shaping over whole learning runs: the trial, and the rules that train in it."""
