"""Stepping an agent's policy and critic with Adam or plain descent."""

import dataclasses
from collections.abc import Callable
from typing import Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PyTree

from pola_eqx.agents.agent import Agent
from pola_eqx.learners.losses import descend
from pola_eqx.network import Network
from pola_eqx.settings import Scalar

OptimizerName = Literal["adam", "sgd"]
Gradients = tuple[Network, Network | None]  # of a policy and a critic


class Optimizer(eqx.Module):
    """Made inside the step: an optax optimiser in a field would retrace."""

    name: OptimizerName = eqx.field(static=True)
    policy_rate: Scalar
    critic_rate: Scalar

    def init(self, agent: Agent) -> PyTree[Array]:
        """The state before the first step."""
        weights = eqx.filter((agent.policy, agent.critic), eqx.is_inexact_array)
        return self._transform().init(_as_vector(weights)[0])

    def step(
        self, agent: Agent, gradients: Gradients, state: PyTree[Array]
    ) -> tuple[Agent, PyTree[Array]]:
        """The agent after one step, and the next state."""
        vector, unflatten = _as_vector(gradients)
        direction, state = self._transform().update(vector, state)
        for_policy, for_critic = unflatten(direction)
        policy = descend(agent.policy, for_policy, self.policy_rate)
        critic = descend(agent.critic, for_critic, self.critic_rate)
        return dataclasses.replace(agent, policy=policy, critic=critic), state

    def _transform(self) -> optax.GradientTransformation:
        return optax.scale_by_adam() if self.name == "adam" else optax.identity()


def norm(tree: PyTree[Array]) -> Scalar:
    """The Euclidean norm of all the arrays together."""
    return jnp.linalg.norm(_as_vector(tree)[0])


def _as_vector(tree: PyTree[Array]) -> tuple[Float[Array, " weight"], Callable[..., PyTree[Array]]]:
    """All the arrays as one vector, which compiles to a few kernels instead of a few for each.

    They are joined in the order of their names, so a saved vector survives reordered fields.
    """
    leaves, structure = jax.tree.flatten_with_path(tree)
    named = {jax.tree_util.keystr(path): leaf for path, leaf in leaves}
    vector, unravel = ravel_pytree(named)
    return vector, lambda vector: jax.tree.unflatten(structure, map(unravel(vector).get, named))
