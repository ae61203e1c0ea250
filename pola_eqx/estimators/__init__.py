"""What agents earn in a game, differentiably."""
