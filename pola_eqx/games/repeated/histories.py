"""Histories of a game with two actions, such as "CC CD", and what policies do after them."""

import re
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

from pola_eqx.core.axes import Index
from pola_eqx.core.checking import is_tracer
from pola_eqx.errors import SettingError
from pola_eqx.games.base import Game
from pola_eqx.games.shapes import checked_observations
from pola_eqx.networks.base import Network
from pola_eqx.networks.context import has_context
from pola_eqx.networks.replay import replay_policy

LETTERS = "DC"  # of actions 0 and 1
DRAWS = 4096  # over which a policy that has a random key is averaged


def play_history(game: Game, history: str, seat: Index = 0) -> Float[Array, "round feature"]:
    """Return what `seat` sees at the start and after each round, under its own `history`.

    The game's own `reset`, `step` and `observe` run, with one fixed key for any chance in them.
    """
    key = jax.random.key(0)

    def play_round(state: PyTree, actions: Int[Array, " agent"]) -> tuple[PyTree, Array]:
        state = game.step(state, jnp.roll(actions, seat), key).state
        return state, checked_observations(game, state)[seat]

    actions = jnp.array(_read_actions(history, game.agents), dtype=int).reshape(-1, game.agents)
    start = game.reset(key)
    _, later = jax.lax.scan(play_round, start, actions)
    return jnp.concatenate([checked_observations(game, start)[seat][None], later])


def seats_see_alike(game: Game) -> bool:
    """Return whether `observe_history` is known to hold for every seat, and not only seat 0."""
    return game._last_round_reader is not None or (not is_tracer(x := game.symmetric) and bool(x))


def history_seen(game: Game, history: str, seat: Index | None) -> Float[Array, "round feature"]:
    """Return `observe_history` for any seat: NaN unless the game's own rules give it for seat 0."""
    seen = game.observe_history(history)
    if seat is None:
        return seen
    try:
        for_first, for_seat = (play_history(game, history, each) for each in (0, seat))
    except SettingError:  # its histories are not of C and D
        return jnp.where(seat == 0, seen, jnp.nan)
    if for_first.shape != seen.shape:
        return jnp.where(seat == 0, seen, jnp.nan)
    return jnp.where(seat == 0, seen, jnp.where((for_first == seen).all(), for_seat, jnp.nan))


def cooperation_after(
    game: Game, policy: Network, histories: Sequence[str], seat: Index | None = None
) -> Float[Array, " history"]:
    """Return the probability of action 1 after each history, in `seat` or else in seat 0."""
    each_seen = [history_seen(game, history, seat) for history in histories]
    longest = max(map(len, each_seen))
    padded = [jnp.pad(seen, ((0, longest - len(seen)), (0, 0)), "edge") for seen in each_seen]
    draws = DRAWS if has_context(policy.initial_memory()) else 1
    seen_in_each_draw = jnp.repeat(jnp.stack(padded, axis=1), draws, axis=1)
    cooperation = jnp.exp(replay_policy(policy, seen_in_each_draw)[LETTERS.index("C")])
    cooperation = cooperation.reshape(longest, len(histories), draws).mean(-1)
    answers = [cooperation[len(seen) - 1, index] for index, seen in enumerate(each_seen)]
    are_known = [~jnp.isnan(seen).any() for seen in each_seen]  # a table would read NaN as a row
    return jnp.where(jnp.stack(are_known), jnp.stack(answers), jnp.nan)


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
