"""The probability that trained agents cooperate after chosen histories."""

import functools
from collections.abc import Mapping, Sequence

import equinox as eqx
import numpy as np

from pola_eqx.analysis.figures import draw_heat_maps
from pola_eqx.analysis.findings import (
    Findings,
    HeatMap,
    Row,
    Snapshots,
    agent_labels,
    agent_rows,
    as_texts,
)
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
            for who, chances in zip(agent_rows(run, seed, now), table, strict=True):
                rows.append(who | dict(zip(histories, chances, strict=True)))
    if not any(row["name"] for row in rows):
        for row in rows:
            del row["name"]
    heat_map = _heat_map(rows, runs, histories)
    figures = {"probes.png": functools.partial(draw_heat_maps, heat_map)}
    return Findings({"probes.csv": rows}, figures, heat_map.printed())


def _heat_map(rows: list[Row], runs: Snapshots, histories: Sequence[str]) -> HeatMap:
    """Show each agent of each seed, or else means over seeds, or over agents too."""
    agents = {run: agent_labels(seeds[min(seeds)]) for run, seeds in runs.items()}
    groups: dict[str, list[list[float]]] = {}
    for row in rows:
        label, agent = row["run"], agents[row["run"]][row["agent"]]
        if len(runs) == 1 and len(rows) <= MAX_ROWS:
            label = f"seed {row['seed']}, {agent}"
        elif sum(map(len, agents.values())) <= MAX_ROWS:
            label = f"{label}, {agent}"
        groups.setdefault(label, []).append([row[history] for history in histories])
    means = np.array([np.mean(chances, axis=0) for chances in groups.values()])
    return HeatMap(TITLE, list(groups), histories, means, as_texts(means), (0.0, 1.0))
