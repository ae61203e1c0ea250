"""How a policy's outputs become actions."""
