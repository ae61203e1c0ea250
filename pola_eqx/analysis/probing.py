"""How likely trained agents are to cooperate after chosen histories: a table and a picture."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Float

from pola_eqx.analysis.heat_map import HeatMap, draw_heat_maps
from pola_eqx.core.console import log, show_table
from pola_eqx.errors import RunError
from pola_eqx.evaluation.probes import probe
from pola_eqx.runs.atomic import write_csv
from pola_eqx.runs.trained import TrainedRun, finite_populations

MAX_ROWS = 32

Row = dict[str, Any]


def write_probes(runs: dict[str, TrainedRun], histories: Sequence[str] | None, out: Path) -> None:
    """Write `probes.csv` and `probes.png` in `out`: of `histories`, or of what each run asks."""
    asked = {label: tuple(histories or run.experiment.report.probes) for label, run in runs.items()}
    histories = tuple(dict.fromkeys(history for own in asked.values() for history in own))
    records = []
    for label, run in runs.items():
        records += _probe(label, run, asked[label], histories)
    if not records:
        raise RunError("there is nothing to probe: every seed went non-finite")
    rows = _condensed(records, runs, histories)
    texts = [["-" if np.isnan(x) else f"{x:z.3f}" for x in row] for row in rows.values()]
    title = "Probability of cooperating after each history (own action first)"
    out.mkdir(parents=True, exist_ok=True)
    if not any(record["name"] for record in records):
        for record in records:
            del record["name"]
    write_csv(out / "probes.csv", records)
    values = np.array(list(rows.values()))
    draw_heat_maps(
        out / "probes.png", [HeatMap(values, list(rows), histories, title, texts, (0.0, 1.0))]
    )
    log(f"\n{title}:")
    show_table(["", *histories], [[label, *row] for label, row in zip(rows, texts, strict=True)])
    log(f"Wrote probes.png and probes.csv in {out}.")


def _probe(label: str, run: TrainedRun, own: Sequence[str], histories: Sequence[str]) -> list[Row]:
    """A record for each agent of each seed, with NaN for the histories that are not its `own`."""
    schedule, records = run.experiment.schedule, []
    unasked = np.full(schedule.agents, np.nan)
    for seed, population in finite_populations(run).items():
        answers = eqx.filter_jit(probe)(run.game(seed), population, own, graph=run.graph(seed))
        table = np.column_stack([answers.get(history, unasked) for history in histories])
        for agent, chances in enumerate(table):
            name = schedule.names[agent] if schedule.names else ""
            who = {"run": label, "seed": seed, "agent": agent, "name": name}
            records.append(who | dict(zip(histories, chances, strict=True)))
    return records


def _condensed(
    records: list[Row], runs: dict[str, TrainedRun], histories: Sequence[str]
) -> dict[str, Float[np.ndarray, " history"]]:
    """A row for each agent of each seed, or else means over seeds, or over agents too."""
    agents = {x: runs[x].experiment.agent_labels for x in {record["run"] for record in records}}
    groups: dict[str, list[list[float]]] = {}
    for record in records:
        label, agent = record["run"], agents[record["run"]][record["agent"]]
        if len(agents) == 1 and len(records) <= MAX_ROWS:
            label = f"seed {record['seed']}, {agent}"
        elif sum(map(len, agents.values())) <= MAX_ROWS:
            label = f"{label}, {agent}"
        groups.setdefault(label, []).append([record[history] for history in histories])
    return {label: np.mean(chances, axis=0) for label, chances in groups.items()}
