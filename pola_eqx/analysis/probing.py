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
    grouped,
    means_of,
)
from pola_eqx.analysis.heat_maps import HeatMap, in_heat_maps
from pola_eqx.evaluation.probes import probe

MAX_ROWS = 32
TITLE = "Probability of cooperating after each history (own action first)"


def probe_agents(runs: Snapshots, asked: Mapping[str, Sequence[str]]) -> Findings:
    """Probe every agent with the histories that are `asked` of its run."""
    histories = list(dict.fromkeys(history for own in asked.values() for history in own))
    rows = []
    for run, seeds in runs.items():
        for seed, now in seeds.items():
            answers = eqx.filter_jit(probe)(now.game, now.population, asked[run], graph=now.graph)
            unasked = np.full(len(now.population), np.nan)
            table = np.column_stack([answers.get(history, unasked) for history in histories])
            rows += agent_rows(run, seed, now, dict(zip(histories, table.T, strict=True)))
    if not any(row["name"] for row in rows):
        for row in rows:
            del row["name"]
    agents = {run: agent_labels(seeds[min(seeds)]) for run, seeds in runs.items()}

    def label(row: Row) -> str:
        """Show each agent of each seed, or else means over seeds, or over agents too."""
        agent = agents[row["run"]][row["agent"]]
        if len(runs) == 1 and len(rows) <= MAX_ROWS:
            return f"seed {row['seed']}, {agent}"
        return row["run"] + f", {agent}" * (sum(map(len, agents.values())) <= MAX_ROWS)

    groups = grouped(rows, label)
    means = means_of(groups, histories)
    heat_map = HeatMap(TITLE, list(groups), histories, means, as_texts(means), (0.0, 1.0))
    return in_heat_maps("probes", rows, heat_map)
