"""Constants for `jax.random.fold_in`, which give a key beside those that are split from it.

The numbers are far above any count of agents or steps, which are folded in too. Changing one
changes the numbers to which stored runs resume.
"""

# Into the key of a batch of episodes, which itself draws the actions.
GAME_CHANCE = 2**31 - 1
CONTEXT_SEEDS = 2**31 - 2

# Into the key of a round, where `ChickenCoop` samples its hawk rates.
HAWK_RATE_SEEDS = 2**31 - 1

# Into the key with which PPO has played a batch, to deal its minibatches.
MINIBATCHES = 2**31 - 3

# Into the key that draws a table, to choose between present, past and scripted co-players.
CO_PLAYER_SOURCES = 2**30

# Into a seed's key for its weights, for the groups after the first; and into its own, for hooks.
LATER_GROUPS = HOOKS = 2**30

# Into the key of an episode that is watched, to draw who plays it.
WATCHED_TABLE = 2**30

# Into an agent's key in a best response, to draw the partner whom the responder replaces.
REPLACED_PARTNER = 2**30
