"""The rules of each game, and its scripted strategies."""
