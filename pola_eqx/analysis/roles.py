"""The roles of agents, across which no tool averages."""

import numpy as np

from pola_eqx.agents.population import seats_of
from pola_eqx.analysis.findings import Row, group_names
from pola_eqx.hooks.base import Snapshot
from pola_eqx.learners.per_agent import learning_agents


def roles_of(now: Snapshot) -> list[str]:
    """Name each agent's group, and what sets it apart there: being frozen, or an unlike seat."""
    groups, seats = np.array(group_names(now)), seats_of(now.game, now.population)
    learns = np.asarray(learning_agents(now.learner, len(groups)))
    seats_differ, roles = not now.game.symmetric, []
    for agent, group in enumerate(groups.tolist()):
        words, peers = [group], groups == group
        if not learns[agent] and learns[peers].any():
            words.append("frozen")
        if seats_differ and (seats[peers] != seats[agent]).any():
            words.append(f"seat {' '.join(map(str, np.flatnonzero(seats[agent])))}")
        roles.append(", ".join(filter(None, words)))
    return roles


def with_role(label: str, role: str) -> str:
    return f"{label} ({role})" if role else label


def without_empty(rows: list[Row], *columns: str) -> list[Row]:
    """Return the rows without those of `columns` in which no row has anything."""
    empty = {name for name in columns if not any(row[name] for row in rows)}
    return [{name: cell for name, cell in row.items() if name not in empty} for row in rows]
