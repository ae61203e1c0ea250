"""An agent's whole past, in a fixed amount of memory."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Int

from pola_eqx.agents.agent import Agent
from pola_eqx.core.axes import (
    Batched,
    agent_count,
    tree_broadcast,
    tree_index,
    tree_set,
    tree_where,
)


class Past(eqx.Module):
    """Snapshots of one agent, evenly spread from its first update to its latest.

    When there is no room for another, every second one is dropped and the stride doubles.

    Attributes:
        snapshots: Snapshot s is the agent after `s * stride` updates. Only `kept` of them count.
        stride: The number of updates between snapshots.
        updates: The number of updates that have been recorded.
    """

    snapshots: Batched[Agent, "snapshot"]
    stride: Int[Array, ""]
    updates: Int[Array, ""]

    @classmethod
    def begin(cls, agent: Agent, room: int) -> "Past":
        """Create the past of an agent that has had no update, with `room` for so many snapshots."""
        one = jnp.ones((), dtype=int)
        return cls(tree_broadcast(agent.without_state(), room), stride=one, updates=one - 1)

    @property
    def kept(self) -> Int[Array, "*agent"]:
        """The number of snapshots so far."""
        return self.updates // self.stride + 1

    def after_update(self, agent: Agent) -> "Past":
        """Return the past after one more update, which gave `agent`."""
        room, updates = agent_count(self.snapshots), self.updates + 1
        is_full = updates // self.stride >= room
        stride = jnp.where(is_full, 2 * self.stride, self.stride)
        places = jnp.arange(room)
        snapshots = tree_index(self.snapshots, jnp.where(is_full, 2 * places % room, places))
        place, since = divmod(updates, stride)
        latest = tree_where(since == 0, agent.without_state(), tree_index(snapshots, place))
        return Past(tree_set(snapshots, place, latest), stride, updates)
