"""Testing by play whether a subclass's rule does what its parent's did.

Most overrides of `step` change only the rewards. Strategies outlive those, but not one that gives
the actions another meaning, and the rule's name cannot tell the two apart.
"""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Key, PRNGKeyArray, PyTree

Keys = Key[Array, "..."]

DRAWS = 256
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


def _evaluate(compare: Callable[..., Any], game: Any, parent: type, fill: float = 0) -> np.ndarray:
    """Run `compare` with `fill` in all the game's arrays, so that it can answer under a trace."""
    leaves, structure = jax.tree.flatten(eqx.filter_eval_shape(lambda: game))
    return _compile_and_run(compare, tuple(leaves), structure, parent, fill)


@functools.cache
def _compile_and_run(
    compare: Callable[..., Any], leaves: tuple, structure: Any, parent: type, fill: float
) -> np.ndarray:
    def filled(leaf: Any) -> Any:
        return jnp.full_like(leaf, fill) if isinstance(leaf, jax.ShapeDtypeStruct) else leaf

    def run(seed: Array) -> Array:
        game = jax.tree.unflatten(structure, map(filled, leaves))
        return compare(game, parent, jax.random.split(jax.random.key(seed), (3, DRAWS)))

    try:
        lowered = jax.jit(run).lower(0)
    except Exception:  # the parent's rule cannot even run here, or `check_game` will name a fault
        return np.zeros(1, dtype=bool)
    return np.asarray(lowered.compile()(0))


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


def _starts(cls: Any, game: Any, keys: Keys) -> PyTree[Array]:
    return jax.vmap(lambda key: jax.tree.map(jnp.asarray, cls.reset(game, key)))(keys)


def _actions(distribution: Any, keys: Keys) -> PyTree[Array]:
    def draw(key: PRNGKeyArray) -> PyTree[Array]:
        output_key, action_key = jax.random.split(key)
        outputs = jax.random.normal(output_key, (distribution.outputs,))
        return distribution._draw(outputs, None, action_key)

    return jax.vmap(draw)(keys)


def _compare_starts(game: Any, parent: Any, keys: Keys) -> Bool[Array, ""]:
    return _always_agree(*(_starts(cls, game, keys[0]) for cls in (type(game), parent)))


def _compare_actions(game: Any, parent: Any, keys: Keys) -> Bool[Array, ""]:
    distributions = game.action_distribution, parent.action_distribution.fget(game)
    return _always_agree(*(_actions(each, keys[0]) for each in distributions))


def _compare_steps(game: Any, parent: Any, keys: Keys) -> Bool[Array, "2"]:
    """Return the verdict of the state, or of the metrics if it has none, and then theirs."""
    own_start, old_start = (_starts(cls, game, keys[0]) for cls in (type(game), parent))
    if _agreement(own_start, old_start) is not None:
        old_start = own_start
    seat_keys = jax.vmap(lambda key: jax.random.split(key, game.agents))(keys[1])
    actions = jax.vmap(lambda each: _actions(game.action_distribution, each))(seat_keys)
    shuffled = jax.tree.map(lambda x: jnp.roll(x, 1, axis=0), actions)

    def step(cls: Any, start: PyTree, actions: PyTree, keys: Keys) -> Any:
        return jax.vmap(functools.partial(cls.step, game))(start, actions, keys)

    own, again = (step(type(game), own_start, actions, x) for x in (keys[2], keys[2][::-1]))
    old, other = (step(parent, old_start, x, keys[2]) for x in (actions, shuffled))

    def compare(part: Callable[[Any], PyTree]) -> tuple[Bool[Array, ""], Bool[Array, ""]]:
        shares, repeats = _agreement(part(own), part(old)), _agreement(part(own), part(again))
        if shares is None or repeats is None:
            return jnp.array(False), jnp.array(False)
        shows_actions = ~_always_agree(part(old), part(other))
        return shows_actions, (shares >= jnp.where(repeats < 1, MIN_AGREEMENT, 1)).all()

    shared = sorted(own.metrics.keys() & old.metrics.keys())
    in_state, same_state = compare(lambda result: result.state)
    in_metrics, same_metrics = compare(lambda result: [result.metrics[x] for x in shared])
    by_metrics = in_metrics & same_metrics
    return jnp.stack([jnp.where(in_state, same_state, by_metrics), by_metrics])
