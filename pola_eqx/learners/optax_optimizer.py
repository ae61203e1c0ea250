"""Stepping an agent's policy and critic with an optax optimiser."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.interpreters.partial_eval import dce_jaxpr
from jaxtyping import Array, PyTree

from pola_eqx.agents.agent import Agent, replace
from pola_eqx.agents.data import without_data
from pola_eqx.core.checking import first_line
from pola_eqx.core.settings import Scalar, as_scalar
from pola_eqx.core.state_dict import dotted_path, to_state_dict
from pola_eqx.errors import SettingError
from pola_eqx.learners.optax_names import OptaxTransform
from pola_eqx.learners.sharing import MEMBER_AXIS
from pola_eqx.networks.base import Network
from pola_eqx.networks.fixed import trainable_mask

Networks = tuple[Network, Network | None]  # a policy and a critic, or their gradients
Parameters = dict[str, dict[str, Any]]  # by "policy" or "critic", and then by path


class OptaxState(eqx.Module):
    """An optax optimiser's state. It is never reset, so that schedules run on."""

    state: PyTree[Array]


class OptaxOptimizer(eqx.Module):
    """The `init` and `step` of an `Optimizer`, by `transform`.

    Optax sees plain dictionaries, so a saved state survives reordered fields. The policy takes
    `share_of_rate` of each step.
    """

    transform: OptaxTransform
    share_of_rate: Scalar | int = 1

    def init(self, agent: Agent) -> OptaxState:
        """Create the state before the first step of `agent`, or refuse one that cannot step."""
        weights = _weights(agent)
        try:
            state = self.transform.init(weights)
            # A loop's carry needs the types that a step gives, where `init` may give Python's.
            _, stepped = jax.eval_shape(self.transform.update, weights, state, weights)
        except (TypeError, ValueError, AttributeError) as error:
            problem = f"cannot step with gradients and weights alone: {first_line(error)}"
            raise SettingError("optimizer", problem) from error
        return OptaxState(jax.tree.map(lambda x, like: jnp.asarray(x, like.dtype), state, stepped))

    def step(
        self, agent: Agent, gradients: Networks, state: OptaxState
    ) -> tuple[Agent, OptaxState]:
        """Step down the policy's and critic's `gradients`, and return the new agent and state."""
        weights, given = _weights(agent), _by_name(gradients)
        grads = {
            part: {name: given[part].get(name, jnp.zeros_like(x)) for name, x in own.items()}
            for part, own in weights.items()
        }
        if agent.is_sharing:
            grads = jax.lax.pmean(grads, MEMBER_AXIS)
        updates: Any
        updates, new_state = self.transform.update(grads, state.state, weights)
        overflow = _overflow(state.state, new_state)

        def stepped(part: str, network: Network | None, share: Scalar | int) -> Network | None:
            if network is None:
                return None
            arrays = without_data(eqx.filter(network, eqx.is_inexact_array))
            is_trained = trainable_mask(network, arrays, agent.observation_size)

            def step(path: tuple, weight: Array, is_trained: bool | Array) -> Array:
                name = dotted_path(path)
                # Weight decay must not move an array that the network holds fixed. One that only
                # a rule reads, such as the actor of a `MetaPolicy`, shows by its gradient.
                moves = True if is_trained is True else is_trained | grads[part][name].any()
                update = jnp.where(moves & jnp.isfinite(weight), updates[part][name], 0)
                return (weight + share * update + 0 * overflow).astype(weight.dtype)

            return eqx.combine(jax.tree.map_with_path(step, arrays, is_trained), network)

        policy = stepped("policy", agent.policy, self.share_of_rate)
        critic = stepped("critic", agent.critic, 1)
        return replace(agent, policy=policy, critic=critic), OptaxState(new_state)


def require_follows_rate(
    at_rate: Callable[[Scalar], OptaxOptimizer], agent: Agent, state: OptaxState
) -> None:
    """Refuse steps that do not read the rate, for which a sweep or a hook would change nothing."""
    weights = _weights(agent)
    step = jax.make_jaxpr(lambda x: at_rate(x).transform.update(weights, state.state, weights))
    program = step(as_scalar(1)).jaxpr
    if jax.tree.leaves(weights) and not any(dce_jaxpr(program, [True] * len(program.outvars))[1]):
        raise SettingError(
            "optimizer",
            "its steps would ignore the rule's rates. Write `rate` for them, as in adamw(rate). "
            "Scale one that keeps a rate in its state, as in chain(rprop(1.0), scale(rate))",
        )


def _by_name(networks: Networks) -> Parameters:
    """Return the float arrays in at least single precision, which moments need."""
    policy, critic = jax.tree.map(
        lambda x: x.astype(jnp.promote_types(x.dtype, jnp.float32)),
        without_data(eqx.filter(networks, eqx.is_inexact_array)),
    )
    return {"policy": to_state_dict(policy), "critic": to_state_dict(critic)}


def _weights(agent: Agent) -> Parameters:
    """Return the weights, with zeros for a mask's infinities, which would spoil any norm."""
    weights = _by_name((agent.policy, agent.critic))
    return jax.tree.map(lambda x: jnp.where(jnp.isinf(x), 0, x), weights)


def _overflow(old: PyTree[Array], new: PyTree[Array]) -> Scalar:
    """Sum the moments that have become infinite, and would hold their weights still for good."""
    floats = eqx.filter((old, new), eqx.is_inexact_array)
    sums = jax.tree.map(
        lambda before, now: now.sum(where=jnp.isinf(now) & (now != before)), *floats
    )
    return sum(jax.tree.leaves(sums), as_scalar(0))
