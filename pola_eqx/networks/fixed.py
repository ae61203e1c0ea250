"""Freezing a network's weights, and finding out which of them are trainable."""

from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.extend.core import Jaxpr, Literal, jaxprs_in_params
from jaxtyping import Array, Float, PyTree

from pola_eqx.core.axes import replace_unchecked, stop_gradients
from pola_eqx.networks.base import Network, NetworkWrapper, checked_call
from pola_eqx.networks.context import Context
from pola_eqx.networks.one_of import OneOf

# Operations whose last inputs are those of their inner programs.
_WITH_INNER_PROGRAMS = ("jit", "scan", "cond", "remat2")


class Fixed(NetworkWrapper):
    """A frozen `policy`, with no weight that a rule can train, or imagine to learn."""

    def initial_memory(self) -> PyTree[Array]:
        return stop_gradients(self.policy).initial_memory()

    def __call__(
        self, memory: PyTree[Array], observation: Float[Array, " feature"]
    ) -> tuple[PyTree[Array], Float[Array, " output"]]:
        return stop_gradients(self.policy)(memory, observation)


def fixed(policy: Network) -> Network:
    """Freeze `policy`, for use as a scripted strategy."""
    has_weights = any(map(eqx.is_inexact_array, jax.tree.leaves(policy)))
    return Fixed(policy) if has_weights else policy


def trainable_mask(policy: Network, weights: PyTree, observation_size: int) -> PyTree:
    """Mask out the `weights` that `policy` reads only through `stop_gradient`, or never.

    A derivative could not tell, since it is zero through a step such as `sign` too.
    """

    def one_round(weights: PyTree) -> tuple[PyTree[Array], Array]:
        own, seen = eqx.combine(weights, policy), jnp.zeros(observation_size)
        return checked_call(own, own.initial_memory(), seen, Context(others=seen))

    are_read = _used_inputs(jax.make_jaxpr(one_round)(weights).jaxpr)
    are_trained = jax.tree.unflatten(jax.tree.structure(weights), are_read)
    if not isinstance(policy, OneOf):
        return are_trained
    options = [
        jax.tree.map(partial(jnp.logical_and, policy.choice == index), option)
        for index, option in enumerate(are_trained.options)
    ]
    return replace_unchecked(are_trained, options=tuple(options))


def _used_inputs(program: Jaxpr) -> list[bool]:
    """Mark the inputs that reach an output by a path without `stop_gradient`."""

    def variables(atoms: list[Any]) -> set[Any]:
        return {atom for atom in atoms if not isinstance(atom, Literal)}

    read = variables(program.outvars)
    for equation in reversed(program.eqns):
        if equation.primitive.name == "stop_gradient" or read.isdisjoint(equation.outvars):
            continue
        inputs = list(equation.invars)
        if equation.primitive.name in _WITH_INNER_PROGRAMS:
            by_program = map(_used_inputs, jaxprs_in_params(equation.params))
            in_any = [any(each) for each in zip(*by_program, strict=True)]
            flags = [True] * (len(inputs) - len(in_any)) + in_any
            inputs = [each for each, is_read in zip(inputs, flags, strict=True) if is_read]
        read |= variables(inputs)
    return [variable in read for variable in program.invars]
