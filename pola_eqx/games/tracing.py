"""Proving that a subclass's rule does what its parent's did, by comparing their programs.

Most overrides of `step` change only the rewards. Strategies outlive those, but not one that gives
the actions another meaning, and the rule's name cannot tell the two apart. Nothing is compiled.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.interpreters.partial_eval import dce_jaxpr
from jaxtyping import Array, PRNGKeyArray, PyTree

Comparison = Callable[[Any, Any], bool]  # of a game, with the parent class whose rule it replaced


class _Program(NamedTuple):
    text: str
    reads: list[bool]  # for each argument after the game


def _program(function: Callable[..., Any], game: Any, *arguments: Any) -> _Program:
    """Lower `function(game, *arguments)`, without any work that its result does not need."""
    arrays, rest = eqx.partition(game, lambda leaf: isinstance(leaf, jax.ShapeDtypeStruct))
    jitted = jax.jit(lambda own, *more: jax.tree.leaves(function(eqx.combine(own, rest), *more)))
    traced = jitted.trace(arrays, *arguments)
    _, used = dce_jaxpr(traced.jaxpr.jaxpr, [True] * len(traced.jaxpr.out_avals))
    _, *by_argument = jax.tree.unflatten(jax.tree.structure((arrays, *arguments)), used)
    return _Program(traced.lower().as_text(), [any(jax.tree.leaves(x)) for x in by_argument])


def _on_shapes(compare: Callable[[Any, Any, Any], bool]) -> Comparison:
    """Run `compare(game, parent, key)` on shapes alone, and once for all games of those shapes."""

    @functools.cache
    def cached(leaves: tuple, structure: Any, parent: type) -> bool:
        key = jax.eval_shape(jax.random.key, 0)
        return compare(jax.tree.unflatten(structure, leaves), parent, key)

    def comparison(game: Any, parent: type) -> bool:
        leaves, structure = jax.tree.flatten(eqx.filter_eval_shape(lambda: game))
        return cached(tuple(leaves), structure, parent)

    return comparison


@_on_shapes
def same_start(game: Any, parent: Any, key: Any) -> bool:
    """Test that `reset` gives the parent's first state."""
    return _program(type(game).reset, game, key) == _program(parent.reset, game, key)


@_on_shapes
def same_actions(game: Any, parent: Any, key: Any) -> bool:
    """Test that a policy's outputs give the actions that they gave in the parent."""
    own, old = game.action_distribution, parent.action_distribution.fget(game)
    outputs = jax.ShapeDtypeStruct((own.outputs,), jnp.result_type(float))
    return own.outputs == old.outputs and (
        _program(type(own)._draw, own, outputs, None, key)
        == _program(type(old)._draw, old, outputs, None, key)
    )


@_on_shapes
def same_moves(game: Any, parent: Any, key: Any) -> bool:
    """Test that actions lead to the parent's next state, but for any chance that `step` adds."""

    def start(cls: Any, game: Any, key: PRNGKeyArray) -> tuple[PyTree[Array], PyTree[Array]]:
        distribution = game.action_distribution
        outputs = jnp.zeros((game.agents, distribution.outputs))
        actions = jax.vmap(distribution._draw, (0, None, None))(outputs, None, key)
        return jax.tree.map(jnp.asarray, cls.reset(game, key)), actions

    def program(cls: Any, part: str) -> _Program:
        return _program(lambda *turn: getattr(cls.step(*turn), part), game, *first, key)

    first, old_first = (eqx.filter_eval_shape(start, x, game, key) for x in (type(game), parent))
    if jax.tree.structure(first) != jax.tree.structure(old_first):
        return False
    own, old = program(type(game), "state"), program(parent, "state")
    (_, moves_state, had_chance), (_, _, has_chance) = old.reads, own.reads
    if not moves_state:  # so only the metrics show what was played
        return program(type(game), "metrics") == program(parent, "metrics")
    return own == old or (has_chance and not had_chance)  # which is a tremble
