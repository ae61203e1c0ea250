"""The seating that a pool draws, and the snapshots and scripted players that it can name."""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from pola_eqx.agents.agent import Agent, replace
from pola_eqx.agents.groups import Seats
from pola_eqx.core.axes import (
    Batched,
    agent_count,
    map_agents,
    nan_unless,
    nan_unless_in_range,
    seats_from,
    tree_broadcast,
    tree_index,
    tree_set,
    tree_where,
)
from pola_eqx.core.checking import describe
from pola_eqx.errors import SettingError
from pola_eqx.games.base import Game
from pola_eqx.learners.table import Table
from pola_eqx.networks.base import Network
from pola_eqx.networks.one_of import NoCritic, OneOf

NONE = -1


class Seating(eqx.Module):
    """One agent's seat and co-players at a table. Those are in cyclic order from the next seat on.

    Attributes:
        seat: The agent's own seat.
        agents: Each co-player's index in the population.
        snapshots: For each co-player, which of its snapshots plays, counted from the oldest, or
            -1 for its present self. If `None`, all are their present selves.
        strategies: For each co-player, which of the pool's `scripted` strategies plays in its
            place, in alphabetical order from 0, or -1 for none. If `None`, none does.
    """

    seat: Int[Array, ""]
    agents: Int[Array, " other"]
    snapshots: Int[Array, " other"] | None = None
    strategies: Int[Array, " other"] | None = None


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
    def begin(cls, agent: Agent, capacity: int) -> "Past":
        """Create the past of a new agent, with room for `capacity` snapshots."""
        one = jnp.ones((), dtype=int)
        return cls(tree_broadcast(agent.without_state(), capacity), stride=one, updates=one - 1)

    @property
    def kept(self) -> Int[Array, "*agent"]:
        """The number of snapshots so far."""
        return self.updates // self.stride + 1

    def after_update(self, agent: Agent) -> "Past":
        """Return the past after one more update, which gave `agent`."""
        capacity, updates = agent_count(self.snapshots), self.updates + 1
        is_full = updates // self.stride >= capacity
        stride = jnp.where(is_full, 2 * self.stride, self.stride)
        places = jnp.arange(capacity)
        snapshots = tree_index(self.snapshots, jnp.where(is_full, 2 * places % capacity, places))
        place, since = divmod(updates, stride)
        latest = tree_where(since == 0, agent.without_state(), tree_index(snapshots, place))
        return Past(tree_set(snapshots, place, latest), stride, updates)


def check_seating(seating: Any, game: Game, *, has_past: bool, scripted: Sequence[str]) -> None:
    """Refuse the result of a subclass's `draw`, if it cannot be seated."""
    if not isinstance(seating, Seating):
        raise SettingError("pool", f"draw must return a Seating, got {describe(seating)}")
    if len(seating.agents) != game.agents - 1:
        problem = f"draw must choose {game.agents - 1} co-players, got {len(seating.agents)}"
        raise SettingError("pool", problem)
    if seating.snapshots is not None and not has_past:
        raise SettingError("pool.past", "must be set, since draw chooses snapshots")
    if seating.strategies is not None and not scripted:
        raise SettingError("pool.scripted", "must be set, since draw chooses strategies")


def with_past_selves(
    others: Batched[Agent, "other"], seating: Seating, pasts: Past
) -> Batched[Agent, "other"]:
    """Return `others` without learner state, each as it once was if `seating` says so."""
    present, chosen = others.without_state(), seating.snapshots
    if chosen is None:
        return present

    def select(present: Agent, agent: Int[Array, ""], snapshot: Int[Array, ""]) -> Agent:
        earlier = jax.tree.map(
            lambda leaf: leaf[agent, snapshot] if eqx.is_array(leaf) else leaf, pasts.snapshots
        )
        return tree_where(snapshot == NONE, present, earlier)

    return map_agents(select, present, seating.agents, chosen)


def with_scripted(
    others: Batched[Agent, "other"], seating: Seating, strategies: Sequence[Network]
) -> Batched[Agent, "other"]:
    """Return `others` without learner state, each replaced by a strategy if `seating` says so.

    As in a scripted group, a strategy's critic and data are all zeros.
    """
    if seating.strategies is None:
        return others.without_state()

    def select(agent: Agent, strategy: Int[Array, ""]) -> Agent:
        is_scripted = strategy != NONE
        policy = OneOf((agent.policy, *strategies), (strategy + 1).astype(jnp.int32))
        critic = None
        if agent.critic is not None:
            critic = OneOf((agent.critic, NoCritic()), is_scripted.astype(jnp.int32))
        data = tree_where(is_scripted, jax.tree.map(jnp.zeros_like, agent.data), agent.data)
        return replace(agent, policy=policy, critic=critic, data=data)

    return map_agents(select, others.without_state(), seating.strategies)


def nan_unless_valid(
    table: Table,
    index: Int[Array, ""],
    seating: Seating,
    seats: Seats,
    kept: Int[Array, " agent"],
    strategies: int,
) -> Table:
    """Return `table`, as NaN if `draw` gave an index out of range or a forbidden seat."""
    table = nan_unless_in_range(seating.agents, len(kept), table)
    table = nan_unless_in_range(seating.seat, table.game.agents, table)
    may_sit = jnp.asarray(seats)[
        jnp.append(index, seating.agents), seats_from(seating.seat, table.game.agents)
    ]
    if seating.strategies is not None:
        may_sit |= jnp.append(False, seating.strategies != NONE)
    table = nan_unless(may_sit.all(), table)
    if seating.snapshots is not None:
        table = nan_unless_in_range(seating.snapshots - NONE, kept[seating.agents] - NONE, table)
    if seating.strategies is not None:
        table = nan_unless_in_range(seating.strategies - NONE, strategies - NONE, table)
    return table
