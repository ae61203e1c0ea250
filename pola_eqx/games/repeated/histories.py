"""Histories of a game with two actions, such as "CC CD", and what policies do after them."""

import re
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

from pola_eqx.errors import SettingError
from pola_eqx.games.base import Game
from pola_eqx.games.shapes import checked_observations
from pola_eqx.networks.base import Network
from pola_eqx.networks.context import has_context
from pola_eqx.networks.replay import replay_policy

LETTERS = "DC"  # of actions 0 and 1
DRAWS = 4096  # over which a policy that has a random key is averaged


def play_history(game: Game, history: str) -> Float[Array, "round feature"]:
    """What seat 0 sees at the start and after each round, when the seats act as `history` says.

    The game's own `reset`, `step` and `observe` run, with one fixed key for any chance in them.
    """
    key = jax.random.key(0)

    def play_round(state: PyTree, actions: Int[Array, " agent"]) -> tuple[PyTree, Array]:
        state = game.step(state, actions, key).state
        return state, checked_observations(game, state)[0]

    actions = jnp.array(_read_actions(history, game.agents), dtype=int).reshape(-1, game.agents)
    start = game.reset(key)
    _, later = jax.lax.scan(play_round, start, actions)
    return jnp.concatenate([checked_observations(game, start)[:1], later])


def cooperation_after(
    game: Game, policy: Network, histories: Sequence[str]
) -> Float[Array, " history"]:
    """The probability of action 1 after each history, for one policy in seat 0."""
    each_seen = [game.observe_history(history) for history in histories]
    longest = max(map(len, each_seen))
    padded = [jnp.pad(seen, ((0, longest - len(seen)), (0, 0)), "edge") for seen in each_seen]
    draws = DRAWS if has_context(policy.initial_memory()) else 1
    seen_in_each_draw = jnp.repeat(jnp.stack(padded, axis=1), draws, axis=1)
    cooperation = jnp.exp(replay_policy(policy, seen_in_each_draw)[LETTERS.index("C")])
    cooperation = cooperation.reshape(longest, len(histories), draws).mean(-1)
    return jnp.stack([cooperation[len(seen) - 1, index] for index, seen in enumerate(each_seen)])


def _read_actions(history: str, agents: int) -> list[list[int]]:
    if history == "start":
        return []
    rounds = history.split()
    if not rounds or not all(re.fullmatch(f"[{LETTERS}]{{2,{agents}}}", each) for each in rounds):
        raise SettingError(
            "probes",
            f"expected 'start', or rounds of 2 to {agents} letters D and C such as 'CC CD', "
            f"got {history!r}",
        )
    # The last letter stands for all who remain.
    filled = [letters.ljust(agents, letters[-1]) for letters in rounds]
    return [[LETTERS.index(letter) for letter in letters] for letters in filled]
