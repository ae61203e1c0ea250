"""The figures and the tables of final scores that a finished run ends with."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from pola_eqx.analysis import figures
from pola_eqx.analysis.figures import MAX_GAMES, PANELS, Line, Panels
from pola_eqx.config.groups import agents_by_group
from pola_eqx.core.console import log, show_table
from pola_eqx.evaluation.score_names import find_score, is_reward, is_upper_bound, social_scores
from pola_eqx.evaluation.scores import scoring_of
from pola_eqx.games.check import check_figures
from pola_eqx.launch.output import save_figure
from pola_eqx.runs.atomic import write_json
from pola_eqx.runs.checkpoint import Checkpoint
from pola_eqx.runs.entries import read_entries, seats_of_groups
from pola_eqx.runs.folder import FIGURE, MEASURES_FIGURE, SUMMARY, Run, read_record
from pola_eqx.runs.metrics import Metrics
from pola_eqx.runs.summary import final_metrics, metrics_of, read_summary, summarize
from pola_eqx.runs.trained import as_trained

FEW_AGENTS = 8
MAX_SEEDS = 50  # in a figure
MAX_AGENT_ROWS = 40
INCHES = 6.0, 4.5  # of a game's own figure, unless its drawing sets them


def write_results(run: Run, checkpoint: Checkpoint) -> None:
    """Write the curves, and then the summary that marks the run as finished."""
    metrics = metrics_of(run)
    summary = summarize(run.experiment, metrics, checkpoint)
    if run.experiment.output.curves:
        save_figure(run.folder / FIGURE, lambda: _learning_curve(run, metrics, summary))
        recorded = read_record(run.folder).get("measures", [])
        if measures := [name for name in recorded if name in metrics.values]:
            save_figure(run.folder / MEASURES_FIGURE, lambda: _measures(run, metrics, measures))
    write_json(run.folder / SUMMARY, summary)


def write_game_figures(run: Run) -> None:
    """Save each of `game.figures()` in the run's folder, from the seeds that stayed finite."""
    with run.experiment.precision():
        check_figures(game := run.experiment.setup.game)
        if not game.figures() or not (snapshots := as_trained(run).snapshots()):
            return
        scorings = {}
        for seed, now in snapshots.items():
            scorer, key = run.experiment.setup.scorer_for(now.learner), jax.random.key(seed)
            scorings[seed] = scoring_of(now.game, now.population, key, scorer, now.graph)
        for name, draw in snapshots[min(snapshots)].game.figures().items():
            draw(figure := figures.new_figure(*INCHES), scorings)
            save_figure(run.folder / name, lambda figure=figure: figure)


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
        [str(seed), label, *(_shown(final.values[x][-1, i, agent], final, i) for x in metrics)]
        for i, seed in enumerate(shown_seeds)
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
    log("The mean over agents, with the worst agent's reward in brackets:")
    show_table(["seed", *scores, *(["success"] if summary["success"] else [])], rows)


def _show_groups(run: Run, final: Metrics, scores: list[str]) -> None:
    if len(agents_by_group(run.experiment.settings)) == 1:
        return
    rows = []
    for entry in read_entries([run.folder], scores)[0]:
        means = [_shown(entry.final_spread(name)["mean"], final, slice(None)) for name in scores]
        rows.append([entry.suffix.removeprefix(" / "), *means])
    show_table(["group, mean over seeds", *scores], rows)


def _learning_curve(run: Run, metrics: Metrics, summary: dict[str, Any]) -> Any:
    """Draw a row of panels for the agents of each set of seats, so that a gap among them shows."""
    experiment, by_seats = run.experiment, {}
    seats = seats_of_groups(run.folder, Metrics(metrics.updates, metrics.values))  # of the places
    for group, members in agents_by_group(experiment.settings).items():
        by_seats.setdefault(seats[group] or "all seats", []).extend(members)
    if not 1 < len(by_seats) <= MAX_GAMES:
        by_seats = {"": list(range(experiment.schedule.agents))}
    agents, seeds = experiment.agent_labels, experiment.seeds[:MAX_SEEDS]
    if len(agents) <= FEW_AGENTS:
        meaning = "a line for each agent" + (f" of {len(seeds)} seeds" if len(seeds) > 1 else "")
    else:
        meaning = f"median of {len(agents):,} agents" if len(by_seats) == 1 else "median agent"
        meaning += ", shaded down to the worst"
    levels = _levels(run, metrics, summary)
    rows = [Panels(k, list(_lines(metrics, seeds, agents, x)), levels) for k, x in by_seats.items()]
    return figures.draw_curves(rows, f"reward per round\n({meaning})")


def _lines(
    metrics: Metrics, seeds: range, agents: Sequence[str], shown: list[int]
) -> Iterator[Line]:
    """Yield a line for each agent if they are few, or else their median, down to the worst."""
    for index, seed in enumerate(seeds):
        own = {name: each[:, index] for name, each in metrics.values.items() if name in PANELS}
        if len(agents) <= FEW_AGENTS:
            for agent in shown:
                yield Line(agents[agent], metrics.updates, {k: x[:, agent] for k, x in own.items()})
        else:
            medians = {name: np.median(x[:, shown], axis=1) for name, x in own.items()}
            lows = {name: x[:, shown].min(axis=1) for name, x in own.items()}
            yield Line(f"seed {seed}", metrics.updates, medians, lows)


def _measures(run: Run, metrics: Metrics, names: list[str]) -> Any:
    curves = metrics.curves()
    lines = [
        Line(f"seed {seed}", metrics.updates, {name: curves[name][:, index] for name in names})
        for index, seed in enumerate(run.experiment.seeds[:MAX_SEEDS])
    ]
    return figures.draw_measures(lines, names, "mean over agents")


def _levels(run: Run, metrics: Metrics, summary: dict[str, Any]) -> dict[str, float]:
    """The levels, which are means over all seats, unless some group has seats of its own."""
    return {} if any(seats_of_groups(run.folder, metrics).values()) else summary["levels"]


def _shown(score: float, final: Metrics, seeds: int | slice) -> str:
    if np.isfinite(score):
        return f"{score:z.3f}"
    # A sound seed may lack a metric: of another group's rule, or of a kind of trial.
    return "-" if np.isfinite(final.values["self_play"][-1, seeds]).any() else "failed"
