"""What a finished run shows: its learning curves, and its tables of final scores."""

from typing import Any

import numpy as np

from pola_eqx.analysis.entries import group_labels, seats_of_groups
from pola_eqx.analysis.figures import MAX_GAMES
from pola_eqx.analysis.learning_curve import FEW_AGENTS, draw_learning_curve, draw_measured
from pola_eqx.config.groups import agents_by_group
from pola_eqx.config.score_names import find_score, is_reward, is_upper_bound, social_scores
from pola_eqx.core.console import log, show_table
from pola_eqx.runs.atomic import write_json
from pola_eqx.runs.checkpoint import Checkpoint
from pola_eqx.runs.folder import FIGURE, MEASURES_FIGURE, SUMMARY, Run, read_record
from pola_eqx.runs.metrics import Metrics
from pola_eqx.runs.summary import final_metrics, metrics_of, read_summary, summarize

MAX_AGENT_ROWS = 40


def write_results(run: Run, checkpoint: Checkpoint) -> None:
    """Write the figures, and then the summary that marks the run as finished."""
    experiment, metrics = run.experiment, metrics_of(run)
    summary = summarize(experiment, metrics, checkpoint)
    if experiment.output.curves:
        seeds, labels = experiment.seeds, experiment.agent_labels
        by_seats, levels = _agents_by_seats(run, metrics), _levels(run, metrics, summary)
        draw_learning_curve(run.folder / FIGURE, metrics, seeds, labels, by_seats, levels)
        recorded = read_record(run.folder).get("measures", [])
        if measures := [name for name in recorded if name in metrics.values]:
            draw_measured(run.folder / MEASURES_FIGURE, metrics, seeds, measures)
    write_json(run.folder / SUMMARY, summary)


def show_results(run: Run) -> None:
    """Print a finished run's scores: for each seed, each group, and each agent if they are few."""
    summary = read_summary(run.folder)
    final, success = final_metrics(metrics_of(run), summary["updates"]), summary["success"]
    chosen = run.experiment.report.scores or social_scores(final.values)
    wanted = [*filter(is_reward, final.values), *chosen, *success]
    known = final.curves(wanted)
    scores = [name for name in dict.fromkeys(wanted) if name in known]

    log(f"\nAfter update {summary['updates']}. Rewards are per round.")
    if run.experiment.schedule.agents <= FEW_AGENTS:
        metrics = [score.metric for name in scores if (score := find_score(name, final.values))]
        _show_agents(run, final, list(dict.fromkeys(metrics)))
    _show_seeds(summary, final, scores)
    _show_groups(run, final, scores)
    if levels := _levels(run, final, summary):
        log(f"In self-play, {', '.join(f'{k} earns {v:z.3f}' for k, v in levels.items())}.")
    if success:
        conditions = " and ".join(
            f"{name} {'<=' if is_upper_bound(name) else '>='} {bound:zg}"
            for name, bound in success.items()
        )
        log(f"{sum(summary['succeeded'])} of {len(summary['seeds'])} seeds reached {conditions}.")
    log("Compiling took {compile_seconds:.1f} s, training {train_seconds:.1f} s.".format(**summary))
    drawn = " and ".join(name for name in (FIGURE, MEASURES_FIGURE) if (run.folder / name).exists())
    log(f"Results are in {run.folder}{f', and drawn in {drawn}' if drawn else ''}.")


def _show_agents(run: Run, final: Metrics, metrics: list[str]) -> None:
    labels, seeds = run.experiment.agent_labels, run.experiment.seeds
    shown_seeds = seeds[: MAX_AGENT_ROWS // len(labels)]
    rows = [
        [
            str(seed),
            label,
            *(_shown(final.values[name][-1, index, agent], final, index) for name in metrics),
        ]
        for index, seed in enumerate(shown_seeds)
        for agent, label in enumerate(labels)
    ]
    log("Each agent:" if shown_seeds == seeds else f"Each agent of {len(shown_seeds)} seeds:")
    show_table(["seed", "", *metrics], rows, text_columns=2)


def _show_seeds(summary: dict[str, Any], final: Metrics, scores: list[str]) -> None:
    worst = {name: each[-1].min(axis=-1) for name, each in final.values.items() if is_reward(name)}
    in_brackets = {f"worst_{name}" for name in worst if name in scores}
    scores = [name for name in scores if name not in in_brackets]
    curves, rows = final.curves(scores), []
    for index, seed in enumerate(summary["seeds"]):
        row = [str(seed)]
        for name in scores:
            cell = _shown(curves[name][-1, index], final, index)
            if name in worst and np.isfinite(worst[name][index]):
                cell += f" ({worst[name][index]:z.3f})"
            row.append(cell)
        if summary["success"]:
            row.append("yes" if summary["succeeded"][index] else "no")
        rows.append(row)
    header = ["seed", *scores]
    if summary["success"]:
        header.append("success")
    log("The mean over agents, with the worst agent's reward in brackets:")
    show_table(header, rows)


def _show_groups(run: Run, final: Metrics, scores: list[str]) -> None:
    groups = final.by_group(run.experiment.settings)
    if len(groups) == 1:
        return
    rows, labels = [], group_labels(run.folder, final)
    for group, own in groups.items():
        curves, row = own.curves(scores), [labels[group]]
        for name in scores:
            present = curves[name][np.isfinite(curves[name])]
            row.append(_shown(present.mean() if present.size else np.nan, final, slice(None)))
        rows.append(row)
    show_table(["group, mean over seeds", *scores], rows)


def _agents_by_seats(run: Run, metrics: Metrics) -> dict[str, list[int]]:
    """Sort the places by the seats that they take, under titles. One that is empty has them all."""
    seats = seats_of_groups(run.folder, Metrics(metrics.updates, metrics.values))
    places = {}
    for group, members in agents_by_group(run.experiment.settings).items():
        places.setdefault(seats[group] or "all seats", []).extend(members)
    return (
        places
        if 1 < len(places) <= MAX_GAMES
        else {"": list(range(run.experiment.schedule.agents))}
    )


def _levels(run: Run, metrics: Metrics, summary: dict[str, Any]) -> dict[str, float]:
    """The levels, which are means over all seats, unless some group has seats of its own."""
    return {} if any(seats_of_groups(run.folder, metrics).values()) else summary["levels"]


def _shown(score: float, final: Metrics, seeds: int | slice) -> str:
    if np.isfinite(score):
        return f"{score:z.3f}"
    # A sound seed may lack a metric: of another group's rule, or of a kind of trial.
    return "-" if np.isfinite(final.values["self_play"][-1, seeds]).any() else "failed"
