"""How likely trained agents are to cooperate after chosen histories: a table and a picture."""

from collections.abc import Sequence
from pathlib import Path

import equinox as eqx
import numpy as np
from jaxtyping import Float

from pola_eqx.analysis.heat_map import draw_heat_map
from pola_eqx.console import say, show_table
from pola_eqx.evaluation.probes import probe
from pola_eqx.runs.atomic import write_csv
from pola_eqx.runs.errors import RunError
from pola_eqx.runs.folder import Run
from pola_eqx.runs.loading import load_game, sound_populations
from pola_eqx.runs.sweep import labelled_folders

MAX_ROWS = 32


def write_probes(folder: Path, histories: Sequence[str], out: Path) -> None:
    """Write `probes.csv` and `probes.png` in `out`, for a run or every point of a sweep."""
    histories, found, records = tuple(dict.fromkeys(histories)), {}, []
    for label, each in labelled_folders([folder]).items():
        run = Run.open(each)
        game, populations = load_game(run.experiment), sound_populations(run)
        if not populations:
            continue
        answers = [eqx.filter_jit(probe)(game, p, histories) for p in populations.values()]
        found[label] = np.array([[a[history] for history in histories] for a in answers])
        records += [
            {"run": label, "seed": seed, "agent": agent} | dict(zip(histories, row, strict=True))
            for seed, by_history in zip(populations, found[label], strict=True)
            for agent, row in enumerate(by_history.T)
        ]

    if not found:
        raise RunError("there is nothing to probe: every seed went non-finite")
    rows = _condensed(found, records, histories)
    texts = [[f"{value:.3f}" for value in row] for row in rows.values()]
    title = "Probability of cooperating after each history (own action first)"
    out.mkdir(parents=True, exist_ok=True)
    write_csv(out / "probes.csv", records)
    values = np.array(list(rows.values()))
    draw_heat_map(out / "probes.png", values, list(rows), histories, title, texts, (0.0, 1.0))
    say(f"\n{title}:")
    show_table(["", *histories], [[label, *row] for label, row in zip(rows, texts, strict=True)])
    say(f"Wrote probes.png and probes.csv in {out}.")


def _condensed(
    found: dict[str, Float[np.ndarray, "_ history _"]],
    records: list[dict],
    histories: Sequence[str],
) -> dict[str, Float[np.ndarray, " history"]]:
    """A row for each agent of each seed, or else means over seeds, or over agents too."""
    if len(found) == 1 and len(records) <= MAX_ROWS:
        return {
            f"seed {record['seed']}, agent {record['agent']}": np.array(
                [record[h] for h in histories]
            )
            for record in records
        }
    by_agent = {
        f"{label}, agent {agent}": row
        for label, values in found.items()
        for agent, row in enumerate(values.mean(0).T)
    }
    if len(by_agent) <= MAX_ROWS:
        return by_agent
    return {label: values.mean(axis=(0, 2)) for label, values in found.items()}
