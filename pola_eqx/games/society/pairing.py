"""Finding partners by chance or by choice, among all the agents or along a graph."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from pola_eqx.core.graphs import Everyone, Graph
from pola_eqx.errors import SettingError


class Pairs(NamedTuple):
    """Each agent's partner, which is itself if it has none, and whether it has the second seat."""

    partner: Int[Array, " agent"]
    is_second: Bool[Array, " agent"]


def chosen_pairs(candidates: Int[Array, "agent _"], choices: Int[Array, " agent"]) -> Pairs:
    """Each agent in the first seat, with the candidate that it chose."""
    partner = jnp.take_along_axis(candidates, choices[:, None], axis=1)[:, 0]
    return Pairs(partner, jnp.zeros(len(partner), dtype=bool))


def check_links(graph: Graph, agents: int) -> None:
    """Refuse a graph along which `draw_pairs` would not do what it says."""
    if not graph._draws_evenly:
        raise SettingError("graph", "pairs are drawn evenly, so its own draw would never run")
    if type(graph) is Everyone:
        return
    neighbours, counts = map(np.asarray, graph._all_neighbours(agents))
    links = set(zip(np.nonzero(counts)[0].tolist(), neighbours[counts].tolist(), strict=True))
    for agent, other in sorted(links):
        if (other, agent) not in links:
            problem = f"agent {agent} meets {other}, but a pair needs a link that goes both ways"
            raise SettingError("graph", problem)


def draw_pairs(graph: Graph, is_free: Bool[Array, " agent"], key: PRNGKeyArray) -> Pairs:
    """Pair the free agents with each other, until no two that are left may meet."""
    if type(graph) is not Everyone:
        return _along_links(graph, is_free, key)
    # Line the free agents up ahead of the rest, and pair each with the one beside it.
    agents = jnp.arange(len(is_free))
    order = jnp.argsort(jnp.where(is_free, jax.random.uniform(key, is_free.shape), 2), stable=False)
    place = jnp.zeros_like(agents).at[order].set(agents, unique_indices=True)
    beside = place ^ 1
    has_partner = is_free & (beside < is_free.sum())
    return Pairs(jnp.where(has_partner, order[beside], agents), has_partner & (place % 2 == 1))


def _along_links(graph: Graph, is_free: Bool[Array, " agent"], key: PRNGKeyArray) -> Pairs:
    """Take the links in a random order. One that is first at both of its ends can go at once."""
    agents = jnp.arange(len(is_free))
    neighbours, counts = jax.vmap(lambda agent: graph.neighbours(agent, len(agents)))(agents)
    link_key, seat_key = jax.random.split(key)
    ends = jnp.minimum(agents[:, None], neighbours), jnp.maximum(agents[:, None], neighbours)
    draw = jax.vmap(jax.vmap(lambda link: jax.random.uniform(jax.random.fold_in(link_key, link))))
    priorities = draw(ends[0] * len(agents) + ends[1])

    def open_links(partner: Int[Array, " agent"]) -> Bool[Array, "agent most"]:
        is_waiting = is_free & (partner == agents)
        return counts & is_waiting[:, None] & is_waiting[neighbours]

    def pair_first(partner: Int[Array, " agent"]) -> Int[Array, " agent"]:
        offered = jnp.where(open_links(partner), priorities, -1)
        # A tie goes to the lowest index, or agents could go on wanting each other in a circle.
        is_first = (offered >= 0) & (offered == offered.max(1, keepdims=True))
        wanted = jnp.where(is_first, neighbours, len(agents)).min(1)
        return jnp.where(is_first.any(1) & (wanted[wanted] == agents), wanted, partner)

    partner = jax.lax.while_loop(lambda partner: open_links(partner).any(), pair_first, agents)
    is_swapped = jax.random.bernoulli(seat_key, shape=agents.shape)[jnp.minimum(agents, partner)]
    return Pairs(partner, (partner != agents) & ((agents > partner) != is_swapped))
