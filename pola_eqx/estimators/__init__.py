"""Estimators of agents' returns and their derivatives, by sampling or exactly."""
