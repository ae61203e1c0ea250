"""Holding a game's arrays to the shapes that `Game` asks for."""

import dataclasses
from collections.abc import Iterator

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree, Shaped

from pola_eqx.core.checking import describe, first_line
from pola_eqx.core.overrides import overridden
from pola_eqx.distributions.base import Distribution
from pola_eqx.distributions.categorical import Categorical
from pola_eqx.distributions.composite import Composite
from pola_eqx.distributions.parts import choice_counts
from pola_eqx.errors import AxisError, SettingError
from pola_eqx.games.base import Game, Transition, as_state
from pola_eqx.networks.layout import Layout, in_one_row, layout_of
from pola_eqx.networks.spaces import ObservationSpace


def check_shapes(game: Game) -> tuple[PyTree, Transition]:
    """Refuse a game that cannot be played, in a line, where JAX would fill a page or say nothing.

    Returns:
        The shapes and types of the first state, and of the first round's `Transition`.

    Raises:
        AxisError: If the game's sizes or arrays are not what `Game` asks for.
    """
    check_sizes(game)

    def one_round() -> tuple[PyTree[Array], Transition]:
        key = jax.random.key(0)
        start = as_state(game.reset(key))
        result = game.step(start, random_actions(game, checked_masks(game, start), key), key)
        if not isinstance(result, Transition):
            raise AxisError(f"step must return a Transition, got a {type(result).__name__}")
        checked_observations(game, start)
        return start, result

    try:
        start, result = jax.eval_shape(one_round)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise AxisError(
            f"{type(game).__name__} needs a traced value in Python (use jnp.where): "
            + first_line(error)
        ) from error
    for name, array in (result.metrics | {"rewards": result.rewards}).items():
        _require_shape(game, name, array.shape, (game.agents,))
    if not _can_follow(start, result):
        raise AxisError(next(state_changes(start, result.state), "step changes the state's class"))
    return start, result


def can_be_played(game: Game) -> bool:
    """Return False for a game that has only exact values."""
    try:
        check_shapes(game)
    except SettingError:
        return False
    return True


def check_sizes(game: Game) -> None:
    """Refuse a game whose observations or actions are not what `Game` asks for."""
    if not isinstance(game.observation_space, ObservationSpace):
        raise AxisError("observation_space must be a @property that returns an ObservationSpace")
    if game._has_own_distribution:
        _check_distribution(game.action_distribution)
    if not isinstance(game.actions, int | np.integer):
        raise AxisError("actions must be a @property that returns a Python or NumPy integer")
    if game.actions >= 1 and game.actions != (needed := game.action_distribution.outputs):
        raise AxisError(
            f"actions is {game.actions}, but action_distribution needs {needed} outputs: "
            "define only one of the two"
        )


def _check_distribution(distribution: object) -> None:
    if not isinstance(distribution, Distribution):
        raise AxisError("action_distribution must be a @property that returns a Distribution")
    name = type(distribution).__name__
    if any(map(eqx.is_array, jax.tree.leaves(distribution))):
        raise AxisError(f"{name} must hold no arrays: keep its numbers in tuples")
    if not isinstance(distribution.outputs, int):
        raise AxisError(f"{name}.outputs must be a @property that returns an integer")


def random_actions(
    game: Game,
    masks: PyTree[Array],
    key: PRNGKeyArray,
    outputs: Float[Array, "agent output"] | None = None,
) -> PyTree[Array]:
    """Sample each seat's action, as if the policies returned `outputs`, or by default zeros."""
    distribution = game.action_distribution
    if outputs is None:
        outputs = jnp.zeros((game.agents, distribution.outputs))
    return jax.vmap(distribution._draw)(outputs, masks, jax.random.split(key, game.agents))


def checked_masks(game: Game, state: PyTree) -> PyTree[Shaped[Array, "agent ..."]]:
    """`game.action_masks(state)` as flags, or a short error if they are not by seat."""

    def checked(mask: object) -> Array:
        if not eqx.is_array(mask) or jnp.shape(mask)[:1] != (game.agents,):  # pyright: ignore[reportArgumentType]
            raise AxisError(
                f"{type(game).__name__}.action_masks must return arrays with a row for each of "
                f"{game.agents} seats, got {describe(mask)}"
            )
        if eqx.is_inexact_array(mask):  # as flags, 0 and minus infinity would mean the opposite
            raise AxisError(
                f"{type(game).__name__}.action_masks must return flags that are true for what is "
                "allowed, and not floats"
            )
        return jnp.asarray(mask, dtype=bool)

    return jax.tree.map(checked, game.action_masks(state))


def has_masks(game: Game) -> bool:
    """Whether the game ever rules an action out."""
    if not overridden(game, Game, "action_masks"):
        return False
    return jax.eval_shape(lambda: game.action_masks(game.reset(jax.random.key(0)))) is not None


def has_plain_actions(game: Game) -> bool:
    """Whether a policy's logits alone tell the chance of each action."""
    return type(game.action_distribution) is Categorical and not has_masks(game)


def observation_rows(game: Game, state: PyTree) -> Shaped[Array, "agent feature"]:
    """`game.observe(state)` as a vector for each seat, or a short error if it does not fit."""
    observations, space = game.observe(state), game.observation_space
    shape = game.agents, space.size
    if space.layout is not None and getattr(observations, "shape", None) != shape:
        _require_layout(game, observations, space.layout)
        return in_one_row(space.layout, observations)
    if not eqx.is_array(observations):
        raise AxisError(
            f"{type(game).__name__}.observe must return one array, with a row for each seat, but "
            f"returns a {type(observations).__name__}: for a dictionary, make the space with "
            "ObservationSpace.like"
        )
    _require_shape(game, "observations", observations.shape, shape)
    return jnp.asarray(observations, dtype=float)


def checked_observations(game: Game, state: PyTree) -> Float[Array, "agent feature"]:
    """`observation_rows`, as the floats that networks read."""
    return observation_rows(game, state).astype(float)


def _require_layout(game: Game, observations: PyTree, layout: Layout) -> None:
    given = {part.path: part for part in layout_of(observations)}
    needed = {
        part.path: dataclasses.replace(part, shape=(game.agents, *part.shape)) for part in layout
    }
    for path in needed | given:
        one, other = given.get(path), needed.get(path)
        if one is None or other is None or not one.fits(other):
            raise AxisError(
                f"{type(game).__name__}.observe returns {one or 'nothing'}, where its "
                f"observation_space and {game.agents} seats need {other or 'nothing'}"
            )


def state_changes(before: PyTree, after: PyTree) -> Iterator[str]:
    """A line for each part of a state whose type or shape `step` changes."""
    first, second = (
        {
            jax.tree_util.keystr(path): f"{leaf.dtype}{list(leaf.shape)}"
            for path, leaf in jax.tree.leaves_with_path(state)
        }
        for state in (before, after)
    )
    for name in first | second:
        if first.get(name) != second.get(name):
            yield f"state{name} is {first.get(name)} from reset but {second.get(name)} from step"


def _can_follow(start: PyTree, result: Transition) -> bool:
    """Whether a loop over rounds can carry the state. It converts a type that it can widen to."""
    if jax.tree.structure(start) != jax.tree.structure(result.state):
        return False
    for before, after in zip(jax.tree.leaves(start), jax.tree.leaves(result.state), strict=True):
        if before.shape != after.shape:
            return False
        if before.dtype == after.dtype or before.weak_type:
            continue
        # In a game that ends, `jnp.where` chooses between the old state and the new.
        if result.done is None or jnp.result_type(before, after) != before.dtype:
            return False
    return True


def _require_shape(game: Game, name: str, shape: tuple[int, ...], needed: tuple[int, ...]) -> None:
    if shape != needed:
        raise AxisError(
            f"{type(game).__name__} returns {name} of shape {shape}, but "
            f"{game.agents} agents need {needed}"
        )


def require_discrete(game: Game, key: str, subject: str) -> None:
    """Refuse a game in which an action, or a part of one, is not one of several."""
    if choice_counts(distribution := game.action_distribution) is None:
        kind = f"those of {type(game).__name__} are {type(distribution).__name__}"
        more = ", with a part that is not" if isinstance(distribution, Composite) else ""
        raise SettingError(key, f"{subject} needs discrete actions, but {kind}{more}")
