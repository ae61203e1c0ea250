"""Telling the author of a game what is wrong with it."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree, TypeCheckError

from pola_eqx.axes import AxisError
from pola_eqx.games.base import Game, check_shapes
from pola_eqx.network import ObservationSpace
from pola_eqx.settings import SettingError

EPISODES = 64
MAX_ROUNDS = 100


class GameError(ValueError):
    """A game breaks the rules of `Game`. The message has a line for each fault."""


def check_game(game: Game) -> None:
    """Play a few random episodes, and raise a `GameError` with every fault that shows."""
    check_structure(game)  # whose faults the episodes would only stumble over again
    _report(game, _faults_in_play(game))


def check_structure(game: Game) -> None:
    """The part of `check_game` that needs no compiling."""
    # A game that has only exact values says so when it is stepped.
    with contextlib.suppress(SettingError):
        _report(game, itertools.chain(_structural_faults(game), _scripted_faults(game)))


def _report(game: Game, search: Iterator[str]) -> None:
    faults = []
    try:
        faults.extend(search)
    except (AxisError, TypeCheckError) as error:
        faults.append(_first_line(error))
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        faults.append(f"it needs a traced value in Python (use jnp.where): {_first_line(error)}")
    if faults:
        raise GameError("\n  - ".join([f"{type(game).__name__} is not a valid game:", *faults]))


def _structural_faults(game: Game) -> Iterator[str]:
    space, key = game.observation_space, jax.random.key(0)
    if not isinstance(space, ObservationSpace):
        raise AxisError("observation_space must be a @property that returns an ObservationSpace")
    if not (isinstance(game.actions, int) and game.actions >= 2):
        raise AxisError("actions must be a @property that returns a Python int of at least 2")
    if not isinstance(game.symmetric, bool):
        raise AxisError("symmetric must be a @property that returns a Python bool")
    if not callable(game.scripted):
        raise AxisError("scripted must be a method, not a @property")
    if space.strides is not None and (space.count is None or len(space.strides) != space.size):
        yield f"strides need a count, and an entry for each of the {space.size} features"
    if space.listing is not None and (space.strides is None or len(space.listing) != space.count):
        yield "a listing needs strides, and `count` observations"
    check_shapes(game)

    start = jax.eval_shape(game.reset, key)
    after = jax.eval_shape(lambda s: game.step(s, jnp.zeros(game.agents, int), key).state, start)
    before, after = _described(start), _described(after)
    for name in before | after:
        if before.get(name) != after.get(name):
            yield f"state{name} is {before.get(name)} from reset but {after.get(name)} from step"


def _faults_in_play(game: Game) -> Iterator[str]:
    keys = jax.random.split(jax.random.key(0), EPISODES)
    # Two separate traces, so that chance from outside JAX comes out differently in them.
    first, second = (
        jax.device_get(jax.jit(jax.vmap(lambda key: _random_episode(game, key)))(keys))
        for _ in range(2)
    )
    if not all(np.array_equal(first[name], second[name], equal_nan=True) for name in first):
        yield "the same key gave two different episodes: draw all chance from `key`"
    live = first.pop("live")
    # The observation after the last round counts, since a critic bootstraps from it.
    played = {name: values[:, :-1][live[:, :-1]] for name, values in first.items()}
    played["observations"] = first["observations"][live].astype(float)
    for name, values in played.items():
        if not np.isfinite(values).all():
            yield f"{name} are not always finite"
    seen = played["observations"].reshape(-1, game.observation_space.size)
    if np.isfinite(seen).all():
        yield from _numbering_faults(game.observation_space, np.unique(seen, axis=0))


def _numbering_faults(
    space: ObservationSpace, distinct: Float[np.ndarray, "observation feature"]
) -> Iterator[str]:
    if space.strides is None or space.count is None:
        return
    numbers = distinct @ np.array(space.strides, dtype=float)
    rows = np.round(numbers).astype(int)
    if (wrong := (abs(numbers - rows) > 0.01) | (rows < 0) | (rows >= space.count)).any():
        yield (
            f"observation @ strides must be a whole number from 0 to {space.count - 1}, "
            f"but is {numbers[wrong][0]:g} for {distinct[wrong][0].tolist()}"
        )
    elif len(set(rows)) < len(rows):
        yield "strides give different observations the same number"
    elif space.listing and not np.allclose(np.array(space.listing)[rows], distinct):
        yield "the listing does not give each observation at its own number"


def _scripted_faults(game: Game) -> Iterator[str]:
    seen = jnp.zeros(game.observation_space.size)
    for name, strategy in game.scripted().items():
        _, logits = jax.eval_shape(lambda s=strategy: s(s.initial_memory(), seen))
        if logits.shape != (game.actions,):
            yield f"{name} returns logits of shape {logits.shape} for {game.actions} actions"


def _random_episode(game: Game, key: PRNGKeyArray) -> dict[str, Array]:
    def play_round(carry: tuple, key: PRNGKeyArray) -> tuple[tuple, dict[str, Array]]:
        (state, live), (action_key, step_key) = carry, jax.random.split(key)
        actions = jax.random.randint(action_key, (game.agents,), 0, game.actions)
        result = game.step(state, actions, step_key)
        record = {f"the metrics {name!r}": value for name, value in result.metrics.items()}
        record |= {"observations": game.observe(state), "rewards": result.rewards, "live": live}
        return (result.state, live if result.done is None else live & ~result.done), record

    keys = jax.random.split(key, 2 + min(game.rounds, MAX_ROUNDS))
    return jax.lax.scan(play_round, (game.reset(keys[0]), jnp.array(True)), keys[1:])[1]


def _described(state: PyTree) -> dict[str, str]:
    return {
        jax.tree_util.keystr(path): f"{leaf.dtype}{list(leaf.shape)}"
        for path, leaf in jax.tree.leaves_with_path(state)
    }


def _first_line(error: Any) -> str:
    return str(error).partition("\n")[0]
