"""Measuring trained agents."""
