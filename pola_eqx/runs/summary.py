"""How a run ended: `summary.json`, its figure and its table of scores."""

import math
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from pola_eqx.analysis.figures import draw_run
from pola_eqx.config.experiment import Experiment
from pola_eqx.config.groups import seats_by_group
from pola_eqx.console import say, show_table
from pola_eqx.evaluation.scores import scripted_self_play
from pola_eqx.named import HostArrays
from pola_eqx.runs.atomic import write_json
from pola_eqx.runs.checkpoint import FORMAT_VERSION, Checkpoint
from pola_eqx.runs.errors import RunError
from pola_eqx.runs.folder import FIGURE, METRICS, SUMMARY, Run, read_versioned
from pola_eqx.runs.metrics import EVER, read_curves

SUMMARY_KEYS = {
    "format_version",
    "seeds",
    "updates",
    "success",
    "succeeded",
    "failures",
    "levels",
    "groups",
}
_Finals = dict[str, list[float | None]]


def failures(experiment: Experiment, state: HostArrays) -> list[dict[str, Any]]:
    """The seeds that went non-finite, each with the update and the agents."""
    return [
        {"seed": seed, "update": int(done) + 1, "agents": np.flatnonzero(failed).tolist()}
        for seed, done, failed in zip(
            experiment.seeds, state["update"], state["failed"], strict=True
        )
        if failed.any()
    ]


def read_summary(folder: Path) -> dict[str, Any]:
    """A run's summary, which is empty until it finishes."""
    if not (folder / SUMMARY).exists():
        return {}
    try:
        return read_versioned(folder / SUMMARY, SUMMARY_KEYS)
    except RunError as error:
        raise RunError(f"{error}. Without that file, `pola-eqx resume` makes it again") from None


def is_finished(run: Run) -> bool:
    """Whether the folder has the results of the run's last update."""
    return read_summary(run.folder).get("updates") == run.experiment.schedule.updates


def is_score(name: str) -> bool:
    """Whether a metric is a reward per round."""
    return name == "self_play" or name.startswith("vs_")


def write_results(run: Run, checkpoint: Checkpoint) -> None:
    """Write the figure, and then the summary that marks the run as finished."""
    experiment = run.experiment
    updates, curves = read_curves(
        run.folder / METRICS, experiment.seeds, range(experiment.schedule.agents)
    )
    finals, groups = _finals(experiment, updates, curves), seats_by_group(experiment.settings)
    by_group = {
        name: _finals(experiment, *read_curves(run.folder / METRICS, experiment.seeds, seats))
        for name, seats in groups.items()
        if len(groups) > 1
    }
    summary = {
        "format_version": FORMAT_VERSION,
        "seeds": list(experiment.seeds),
        "updates": experiment.schedule.updates,
        **finals,
        "groups": by_group,
        "success": experiment.success,
        "succeeded": _succeeded(experiment, finals),
        "failures": failures(experiment, checkpoint.arrays),
        "levels": _levels(experiment),
        **{f"{name}_seconds": spent for name, spent in checkpoint.seconds.items()},
    }
    draw_run(run.folder / FIGURE, experiment.seeds, updates, curves, summary["levels"])
    write_json(run.folder / SUMMARY, summary)


def show_results(run: Run) -> None:
    """Print a finished run's scores."""
    summary = read_summary(run.folder)
    bar = summary["success"]
    names = list(dict.fromkeys([*filter(is_score, summary), *run.experiment.report.scores, *bar]))
    rows = [
        [str(seed), *(_shown(summary[name][index]) for name in names)]
        + ([("yes" if summary["succeeded"][index] else "no")] if bar else [])
        for index, seed in enumerate(summary["seeds"])
    ]
    say(f"\nAfter {summary['updates']} updates, mean over agents. Rewards are per round.")
    show_table(["seed", *names] + (["success"] if bar else []), rows)
    if summary.get("groups"):
        means = [
            [group, *(_shown(_mean(scores[name])) for name in names)]
            for group, scores in summary["groups"].items()
        ]
        show_table(["group, mean over seeds", *names], means)
    if levels := summary["levels"]:
        say(f"In self-play, {', '.join(f'{k} earns {v:.3f}' for k, v in levels.items())}.")
    if bar:
        conditions = " and ".join(f"{name} >= {least:g}" for name, least in bar.items())
        say(f"{sum(summary['succeeded'])} of {len(rows)} seeds reached {conditions}.")
    say("Compiling took {compile_seconds:.1f} s, training {train_seconds:.1f} s.".format(**summary))
    say(f"Results are in {run.folder}, with the figure in {FIGURE}.")


def _succeeded(experiment: Experiment, finals: _Finals) -> list[bool] | None:
    if not experiment.success:
        return None
    return [
        all(
            (score := finals[name][index]) is not None and score >= least
            for name, least in experiment.success.items()
        )
        for index in range(len(experiment.seeds))
    ]


def _levels(experiment: Experiment) -> dict[str, float]:
    game, scorer = experiment.setup.game, experiment.setup.scorer
    return {
        name: float(scripted_self_play(game, scorer, strategy, jax.random.key(0)))
        for name, strategy in game.scripted().items()
        if name in ("always_cooperate", "always_defect")
    }


def _finals(
    experiment: Experiment, updates: list[int], curves: dict[str, Float[np.ndarray, "update seed"]]
) -> _Finals:
    """Each seed's metrics after the last update. A seed that failed has none."""
    reached_end = updates[-1:] == [experiment.schedule.updates]
    return {
        name: [
            x if (reached_end or name == EVER) and math.isfinite(x) else None
            for x in curve[-1].tolist()
        ]
        for name, curve in curves.items()
    }


def _mean(scores: list[float | None]) -> float | None:
    present = [score for score in scores if score is not None]
    return sum(present) / len(present) if present else None


def _shown(score: float | None) -> str:
    return "failed" if score is None else f"{score:.3f}"
