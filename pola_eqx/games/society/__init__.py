"""One game for a whole population, whose agents are paired within an episode."""
