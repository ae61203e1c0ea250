"""Groups that share weights: their members hold equal copies, and learn side by side."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Int

from pola_eqx.agents.agent import Agent, replace
from pola_eqx.agents.groups import sharing_weights
from pola_eqx.agents.population import Population, with_agents
from pola_eqx.core.axes import Batched, tree_index

MEMBER_AXIS = "member"


def weight_owners(population: Population) -> Int[np.ndarray, " agent"]:
    """Return each agent's own index, or if it shares weights, that of its group's first."""
    owners = np.arange(len(population))
    for members in sharing_weights(population.groups, len(population)).values():
        owners[members] = members[0]
    return owners


def with_shared_weights(population: Population) -> Population:
    """Give the members of each group that shares weights the networks of its first."""
    if not sharing_weights(population.groups, len(population)):
        return population
    owners = tree_index(population.agents, weight_owners(population))
    agents = replace(population.agents, policy=owners.policy, critic=owners.critic)
    return with_agents(population, agents)


def vmap_members(
    update: Callable[..., Any], members: Batched[Agent, "member"], *more: Array
) -> Any:
    """Map `update` over a group's members, whose optimisers then average their gradients."""
    marked = replace(members, is_sharing=True)
    updated, metrics = eqx.filter_vmap(update, axis_name=MEMBER_AXIS)(marked, *more)
    return replace(updated, is_sharing=False), metrics


def with_mean_weights(member: Agent) -> Agent:
    """Average the members' networks, which differ if a rule steps without an `Optimizer`."""
    weights, rest = eqx.partition((member.policy, member.critic), eqx.is_inexact_array)
    policy, critic = eqx.combine(jax.lax.pmean(weights, MEMBER_AXIS), rest)
    return replace(member, policy=policy, critic=critic)
