"""Stepping an agent's policy and critic with Adam or plain descent."""

from collections.abc import Callable
from typing import Any, Literal, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from pola_eqx.agents.agent import Agent, replace
from pola_eqx.agents.data import without_data
from pola_eqx.core.axes import tree_broadcast
from pola_eqx.core.settings import Scalar
from pola_eqx.networks.base import Network

OptimizerName = Literal["adam", "sgd"]
Gradients = tuple[Network, Network | None]  # of a policy and a critic
Weights = TypeVar("Weights")


class Optimizer(eqx.Module):
    """Made inside the step: an optax optimiser in a field would retrace."""

    name: OptimizerName = eqx.field(static=True)
    policy_rate: Scalar
    critic_rate: Scalar

    def init(self, agent: Agent) -> PyTree[Array]:
        """The state before the first step."""
        weights = eqx.filter((agent.policy, agent.critic), eqx.is_inexact_array)
        vector, _ = _as_vector(weights)
        return self._transform().init(vector)

    def step(
        self, agent: Agent, gradients: Gradients, state: PyTree[Array]
    ) -> tuple[Agent, PyTree[Array]]:
        """The agent after one step, and the next state."""
        vector, unflatten = _as_vector(gradients)
        direction, new_state = self._transform().update(vector, state)
        if isinstance(new_state, optax.ScaleByAdamState):
            # An overflowed moment would hold its weight still for good, without a word.
            direction = jnp.where(jnp.isinf(new_state.nu), jnp.nan, direction)  # pyright: ignore[reportArgumentType]
        for_policy, for_critic = unflatten(direction)
        policy = sgd_step(agent.policy, for_policy, self.policy_rate)
        critic = sgd_step(agent.critic, for_critic, self.critic_rate)
        return replace(agent, policy=policy, critic=critic), new_state

    def _transform(self) -> optax.GradientTransformation:
        # Too small to change a step, `eps_root` keeps its derivative finite at a zero gradient.
        return optax.scale_by_adam(eps_root=1e-36) if self.name == "adam" else optax.identity()


def sgd_step(weights: Weights, direction: Weights, rate: Scalar) -> Weights:
    """weights - rate * direction, in the types that the weights have."""

    def step(grad: Array | None, weight: Any) -> Any:
        return weight if grad is None else (weight + -rate * grad).astype(weight.dtype)

    return jax.tree.map(step, direction, weights, is_leaf=lambda grad: grad is None)


def global_norm(tree: PyTree[Array]) -> Scalar:
    """The Euclidean norm of all the arrays together."""
    vector, _ = _as_vector(tree)
    return jnp.linalg.norm(vector).astype(float)


def clip_by_global_norm(gradient: Weights, limit: Scalar | None) -> Weights:
    """`gradient`, scaled down to a norm of `limit` if it is longer."""
    if limit is None:
        return gradient
    size = global_norm(gradient)
    return jax.tree.map(lambda grad: jnp.where(size > limit, limit / size, 1) * grad, gradient)


def minibatch_indices(
    count: int, epochs: int, minibatches: int, key: PRNGKeyArray
) -> Int[Array, "step chosen"] | None:
    """Which of `count` things each step takes, dealt anew in each epoch. `None` if it is all."""
    if minibatches == 1:
        return None
    in_order = tree_broadcast(jnp.arange(count), epochs)
    shuffled = jax.random.permutation(key, in_order, axis=1, independent=True)
    return shuffled.reshape(epochs * minibatches, -1)


def _as_vector(tree: PyTree[Array]) -> tuple[Float[Array, " weight"], Callable[..., PyTree[Array]]]:
    """All the arrays as one vector, which compiles to a few kernels instead of a few for each.

    They are joined in the order of their names, so a saved vector survives reordered fields.
    Adam's moments need at least single precision.
    """
    leaves, structure = jax.tree.flatten_with_path(without_data(tree))
    named = {
        jax.tree_util.keystr(path): leaf.astype(jnp.promote_types(leaf.dtype, jnp.float32))
        for path, leaf in leaves
    }
    vector, unravel = ravel_pytree(named)
    return vector, lambda vector: jax.tree.unflatten(structure, map(unravel(vector).get, named))
