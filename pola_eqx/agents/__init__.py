"""Agents and populations."""
