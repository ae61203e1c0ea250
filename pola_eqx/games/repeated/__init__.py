"""One-shot games, played again in every round."""
