"""Searching for the settings of each case, on seeds that are not reported."""
