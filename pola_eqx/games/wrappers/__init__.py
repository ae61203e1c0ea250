"""Games that change another game."""
