"""Whom a rule faces: pools, graphs, self-play and opponent models."""
