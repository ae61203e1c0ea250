"""Networks, agents and populations."""
