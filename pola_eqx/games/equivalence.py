"""Testing by play whether a subclass's rule does what its parent's did.

Most overrides of `step` change only the rewards. Strategies outlive those, but not one that gives
the actions another meaning, and the rule's name cannot tell the two apart.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Key, PRNGKeyArray, PyTree

from pola_eqx.core.axes import same_shapes, tree_where
from pola_eqx.games.last_round import COOPERATION

Keys = Key[Array, "..."]

DRAWS = 256
ROUNDS = 4  # more than one, since seats may take turns
MIN_AGREEMENT = 0.6  # where `step` has chance in it, as a tremble has


def same_start(game: Any, parent: Any) -> bool:
    """Test that `reset` gives the parent's first state."""
    return bool(_evaluate(_compare_starts, game, parent, fill=0.5))


def same_actions(game: Any, parent: Any) -> bool:
    """Test that a policy's outputs give the actions that they gave in the parent."""
    return bool(_evaluate(_compare_actions, game, parent))


def same_moves(game: Any, parent: Any) -> bool:
    """Test that actions lead to the parent's next state, or if that hides them, to its metrics."""
    return bool(parent.scripted(game) and _evaluate(_compare_steps, game, parent)[0])


def same_meaning(game: Any, parent: Any) -> bool:
    """Test that actions lead to the parent's next state, or else to its metrics."""
    return bool(_evaluate(_compare_steps, game, parent).any())


def same_play(game: Any, parent: Any) -> bool:
    """Test that random play shows and reaches what it does under all of the parent's methods."""
    return bool(_evaluate(_compare_play, game, parent, fill=0.5))


def _evaluate(compare: Callable[..., Any], game: Any, parent: type, fill: float = 0) -> np.ndarray:
    """Run `compare` without reading the game's arrays, so that it can answer under a trace.

    Any array may be a switch, so it must hold twice: with flags and integers at 0 and floats at
    `fill`, and then with those at 1 and the floats at their fields' defaults.
    """
    leaves, structure = jax.tree.flatten(eqx.filter_eval_shape(lambda: game))
    return _compile_and_run(compare, tuple(leaves), structure, parent, fill)


@functools.cache
def _compile_and_run(
    compare: Callable[..., Any], leaves: tuple, structure: Any, parent: type, fill: float
) -> np.ndarray:
    shapes = jax.tree.unflatten(structure, leaves)
    defaults = {f".{field.name}": field.default for field in dataclasses.fields(shapes)}

    def run(switch: Array) -> Array:
        def filled(path: tuple, leaf: Any) -> Any:
            if not isinstance(leaf, jax.ShapeDtypeStruct):
                return leaf
            if leaf.dtype == bool or jnp.issubdtype(leaf.dtype, jnp.integer):
                return jnp.full_like(leaf, switch)
            default = defaults.get(jax.tree_util.keystr(path))
            usual = default if isinstance(default, int | float) else fill
            return jnp.full_like(leaf, jnp.where(switch, usual, fill))

        game = jax.tree.map_with_path(filled, shapes)
        return compare(game, parent, jax.random.split(jax.random.key(switch), DRAWS))

    try:
        compiled = jax.jit(run).lower(0).compile()
        return np.asarray(np.logical_and(compiled(0), compiled(1)))
    except Exception:  # a rule cannot even run here, or `check_game` will name a fault
        return np.zeros(1, dtype=bool)


def _agreement(first: PyTree, second: PyTree) -> Float[Array, " value"] | None:
    """Return for each value the share of draws in which both agree, or None if shapes differ."""
    (own, structure), (other, other_structure) = jax.tree.flatten(first), jax.tree.flatten(second)
    if structure != other_structure or [x.shape for x in own] != [x.shape for x in other]:
        return None
    shares = [
        jnp.isclose(x, y, equal_nan=True).mean(0).ravel()
        for x, y in zip(own, other, strict=True)
        if not jnp.issubdtype(x.dtype, jax.dtypes.prng_key)
    ]
    return jnp.concatenate([*shares, jnp.ones(1)])


def _always_agree(first: PyTree, second: PyTree) -> Bool[Array, ""]:
    shares = _agreement(first, second)
    return jnp.array(False) if shares is None else (shares == 1).all()


def _start(cls: Any, game: Any, key: PRNGKeyArray) -> PyTree[Array]:
    return jax.tree.map(jnp.asarray, cls.reset(game, key))


def _actions(distribution: Any, keys: Keys) -> PyTree[Array]:
    def draw(key: PRNGKeyArray) -> PyTree[Array]:
        output_key, action_key = jax.random.split(key)
        outputs = jax.random.normal(output_key, (distribution.outputs,))
        return distribution._draw(outputs, None, action_key)

    return jax.vmap(draw)(keys)


def _compare_starts(game: Any, parent: Any, keys: Keys) -> Bool[Array, ""]:
    starts = jax.vmap(lambda key: [_start(cls, game, key) for cls in (type(game), parent)])
    return _always_agree(*starts(keys))


def _compare_actions(game: Any, parent: Any, keys: Keys) -> Bool[Array, ""]:
    distributions = game.action_distribution, parent.action_distribution.fget(game)
    return _always_agree(*(_actions(each, keys) for each in distributions))


def _compare_play(game: Any, parent: Any, keys: Keys) -> Bool[Array, ""]:
    # Called on `game`, the parent's rules would use the subclass's helpers.
    vars(as_parent := object.__new__(parent)).update(vars(game))

    def episode(game: Any, key: PRNGKeyArray) -> PyTree:
        def play_round(state: PyTree, key: PRNGKeyArray) -> tuple[PyTree, tuple]:
            actions = _actions(game.action_distribution, jax.random.split(key, game.agents))
            result = game.step(state, actions, key)
            cooperation = result.metrics.get(COOPERATION)
            return result.state, (game.observe(state), result.state, cooperation)

        start = _start(type(game), game, key)
        return jax.lax.scan(play_round, start, jax.random.split(key, ROUNDS))[1]

    return _always_agree(
        *(jax.vmap(functools.partial(episode, x))(keys) for x in (game, as_parent))
    )


def _play_both(game: Any, parent: Any, key: PRNGKeyArray) -> tuple:
    """Return each round's transitions under four conditions.

    They are the subclass's, the same with another key, the parent's, and that with other actions.
    """
    start, parents_start = (_start(cls, game, key) for cls in (type(game), parent))
    has_parents_state = same_shapes(start, parents_start)

    def play_round(state: PyTree, key: PRNGKeyArray) -> tuple[PyTree, tuple]:
        step_key, again_key, action_key = jax.random.split(key, 3)
        actions, others = (
            _actions(game.action_distribution, keys)
            for keys in jax.random.split(action_key, (2, game.agents))
        )
        own, again = (game.step(state, actions, each) for each in (step_key, again_key))
        before = state if has_parents_state else parents_start
        old, other = (parent.step(game, before, each, step_key) for each in (actions, others))
        has_ended = jnp.array(False) if own.done is None else own.done
        return tree_where(has_ended, state, own.state), (own, again, old, other)

    # A parent with another kind of state cannot follow the subclass beyond the first round.
    keys = jax.random.split(jax.random.fold_in(key, 1), ROUNDS if has_parents_state else 1)
    return jax.lax.scan(play_round, start, keys)[1]


def _compare_steps(game: Any, parent: Any, keys: Keys) -> Bool[Array, "2"]:
    """Return the verdict of the state, or of the metrics if it has none, and then theirs."""
    own, again, old, other = jax.vmap(functools.partial(_play_both, game, parent))(keys)

    def compare(part: Callable[[Any], PyTree]) -> tuple[Bool[Array, ""], Bool[Array, ""]]:
        shares, repeats = _agreement(part(own), part(old)), _agreement(part(own), part(again))
        if shares is None or repeats is None:
            return jnp.array(False), jnp.array(False)
        shows_actions = ~_always_agree(part(old), part(other))
        return shows_actions, (shares >= jnp.where(repeats < 1, MIN_AGREEMENT, 1)).all()

    shared = sorted(own.metrics.keys() & old.metrics.keys())
    in_state, same_state = compare(lambda result: result.state)
    in_metrics, same_metrics = compare(lambda result: [result.metrics[x] for x in shared])
    # A state may keep the actions as they were chosen, though they meant the opposite.
    if COOPERATION in shared:
        now, before = own.metrics[COOPERATION], old.metrics[COOPERATION]
        same_state &= ((now - now.mean()) * (before - before.mean())).mean() > -1e-6
    by_metrics = in_metrics & same_metrics
    return jnp.stack([jnp.where(in_state, same_state, by_metrics), by_metrics])
