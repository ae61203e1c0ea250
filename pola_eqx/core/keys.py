"""What is folded into a random key, to get another beside the ones that are split from it.

The numbers are far above any count of agents or steps, which are folded in too. Changing one
changes the numbers to which stored runs resume.
"""

# Into the key of a batch of episodes, which itself draws the actions.
GAME_CHANCE = 2**31 - 1
CONTEXT_SEEDS = 2**31 - 2

# Into the key of a round, where `ChickenCoop` samples its hawk rates.
HAWK_RATE_SEEDS = 2**31 - 1
