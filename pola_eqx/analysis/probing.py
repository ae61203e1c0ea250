"""How likely trained agents are to cooperate after chosen histories: a table and a picture."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Float

from pola_eqx.analysis.heat_map import draw_heat_map
from pola_eqx.core.console import log, show_table
from pola_eqx.errors import RunError
from pola_eqx.evaluation.probes import probe
from pola_eqx.runs.atomic import write_csv
from pola_eqx.runs.loading import TrainedRun, finite_populations

MAX_ROWS = 32


@dataclasses.dataclass(frozen=True)
class _Probed:
    """How likely the agents of one run are to cooperate. `names` is empty if they have none."""

    run: str
    seeds: list[int]
    names: Sequence[str]
    labels: list[str]
    cooperation: Float[np.ndarray, "seed agent history"]


def write_probes(runs: dict[str, TrainedRun], histories: Sequence[str] | None, out: Path) -> None:
    """Write `probes.csv` and `probes.png` in `out`: of `histories`, or of what each run asks."""
    asked = {label: tuple(histories or run.experiment.report.probes) for label, run in runs.items()}
    histories = tuple(dict.fromkeys(history for own in asked.values() for history in own))
    answers = [_probe_run(label, run, asked[label], histories) for label, run in runs.items()]
    probed = [each for each in answers if each is not None]
    if not probed:
        raise RunError("there is nothing to probe: every seed went non-finite")
    rows = _condensed(probed)
    texts = [["-" if np.isnan(x) else f"{x:z.3f}" for x in row] for row in rows.values()]
    title = "Probability of cooperating after each history (own action first)"
    out.mkdir(parents=True, exist_ok=True)
    write_csv(out / "probes.csv", _records(probed, histories))
    values = np.array(list(rows.values()))
    draw_heat_map(out / "probes.png", values, list(rows), histories, title, texts, (0.0, 1.0))
    log(f"\n{title}:")
    show_table(["", *histories], [[label, *row] for label, row in zip(rows, texts, strict=True)])
    log(f"Wrote probes.png and probes.csv in {out}.")


def _probe_run(
    label: str, run: TrainedRun, own: tuple[str, ...], histories: tuple[str, ...]
) -> _Probed | None:
    populations = finite_populations(run)
    if not populations:
        return None
    answers = [
        eqx.filter_jit(probe)(run.game(seed), each, own) for seed, each in populations.items()
    ]
    unasked = np.full(run.experiment.schedule.agents, np.nan)
    by_seed = [np.column_stack([each.get(x, unasked) for x in histories]) for each in answers]
    return _Probed(
        run=label,
        seeds=list(populations),
        names=run.experiment.schedule.names,
        labels=run.experiment.agent_labels,
        cooperation=np.stack(by_seed),
    )


def _records(probed: list[_Probed], histories: Sequence[str]) -> list[dict[str, Any]]:
    has_names = any(each.names for each in probed)
    records = []
    for each in probed:
        for index, agent in np.ndindex(each.cooperation.shape[:2]):
            record = {"run": each.run, "seed": each.seeds[index], "agent": agent}
            if has_names:
                record["name"] = each.names[agent] if each.names else ""
            records.append(
                record | dict(zip(histories, each.cooperation[index, agent], strict=True))
            )
    return records


def _condensed(probed: list[_Probed]) -> dict[str, Float[np.ndarray, " history"]]:
    """A row for each agent of each seed, or else means over seeds, or over agents too."""
    first = probed[0]
    if len(probed) == 1 and len(first.seeds) * len(first.labels) <= MAX_ROWS:
        return {
            f"seed {seed}, {label}": first.cooperation[index, agent]
            for index, seed in enumerate(first.seeds)
            for agent, label in enumerate(first.labels)
        }
    if sum(len(each.labels) for each in probed) <= MAX_ROWS:
        return {
            f"{each.run}, {label}": each.cooperation[:, agent].mean(axis=0)
            for each in probed
            for agent, label in enumerate(each.labels)
        }
    return {each.run: each.cooperation.mean(axis=(0, 1)) for each in probed}
