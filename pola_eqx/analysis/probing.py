"""The probability that trained agents cooperate after chosen histories."""

from collections.abc import Mapping, Sequence

import equinox as eqx
import numpy as np

from pola_eqx.analysis.findings import (
    Findings,
    Row,
    Snapshots,
    agent_labels,
    agent_rows,
    as_texts,
    group_names,
    grouped,
    means_of,
)
from pola_eqx.analysis.heat_maps import HeatMap, in_heat_maps
from pola_eqx.analysis.roles import roles_of, with_role, without_empty
from pola_eqx.evaluation.probes import probe

MAX_ROWS = 32
TITLE = "Probability of cooperating after each history (own action first)"
NAMES = "Chance of cooperating", "", "History (own action first)"


def probe_agents(runs: Snapshots, asked: Mapping[str, Sequence[str]]) -> Findings:
    """Probe every agent with the histories that are `asked` of its run."""
    histories = list(dict.fromkeys(history for own in asked.values() for history in own))
    rows, agents = [], {}
    for run, seeds in runs.items():
        for seed, now in seeds.items():
            answers = eqx.filter_jit(probe)(now.game, now.population, asked[run], graph=now.graph)
            unasked = np.full(len(now.population), np.nan)
            table = np.column_stack([answers.get(history, unasked) for history in histories])
            columns = {"group": group_names(now), **dict(zip(histories, table.T, strict=True))}
            rows += agent_rows(run, seed, now, columns)
            agents[run, seed] = list(zip(agent_labels(now), roles_of(now), strict=True))
    has_each_seed = len(runs) == 1 and len(rows) <= MAX_ROWS
    has_each_agent = len({(row["run"], row["agent"]) for row in rows}) <= MAX_ROWS

    def label(row: Row) -> str:
        """Show each agent of each seed, or else means over seeds, or over a role's agents too."""
        agent, role = agents[row["run"], row["seed"]][row["agent"]]
        if has_each_seed:
            return with_role(f"seed {row['seed']}, {agent}", role)
        return with_role(row["run"] + f", {agent}" * has_each_agent, role)

    groups, note = grouped(rows, label), ""
    means = means_of(groups, histories)
    if len(groups) < len(rows):
        note = (
            f"Each row is a mean over {'seeds' if has_each_agent else 'its agents in all seeds'}."
        )
    table = TITLE, list(groups), histories, means, as_texts(means)
    heat_map = HeatMap(*table, NAMES, "chance", note=note)
    return in_heat_maps("probes", without_empty(rows, "name", "group"), heat_map)
