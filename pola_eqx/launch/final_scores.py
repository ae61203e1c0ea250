"""The figures and the tables of final scores that a finished run ends with."""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from pola_eqx.analysis.curves import MAX_MEASURES, draw_curves
from pola_eqx.analysis.figures import Line, Panels, looks_of, new_figure
from pola_eqx.analysis.looks import COLOURS
from pola_eqx.core.console import log, show_table
from pola_eqx.errors import RunError
from pola_eqx.evaluation.score_names import (
    LOWER_BOUNDS,
    find_score,
    is_reward,
    is_upper_bound,
    usual_scores,
)
from pola_eqx.evaluation.scores import scoring_of
from pola_eqx.games.check import check_figures
from pola_eqx.games.scoring import Scoring
from pola_eqx.launch.output import remove_with_pdf, save_figure
from pola_eqx.runs.atomic import write_json
from pola_eqx.runs.checkpoint import Checkpoint
from pola_eqx.runs.entries import read_entries, seats_of_groups
from pola_eqx.runs.folder import FIGURE, MEASURES_FIGURE, SUMMARY, Run, read_record
from pola_eqx.runs.metrics import Metrics, read_metrics
from pola_eqx.runs.summary import read_summary, summarize, with_named_scores
from pola_eqx.runs.trained import as_trained

FEW_AGENTS = 8
MAX_SEEDS, MAX_GROUPS = 50, 12  # in a figure
MAX_AGENT_ROWS, MAX_REPR_ROWS = 40, 20
INCHES = 6.0, 4.5  # of a game's own figure, unless its drawing sets them
_WHOLE = "score over agents"  # the panel says which agents, and by which statistic


def write_results(run: Run, checkpoint: Checkpoint) -> None:
    """Write the curves, and then the summary that marks the run as finished."""
    metrics = read_metrics(run.folder)
    summary = summarize(run.experiment, metrics, checkpoint)
    write_curves(run, summary, metrics)
    write_json(run.folder / SUMMARY, summary)


def write_curves(run: Run, summary: dict[str, Any], metrics: Metrics | None = None) -> None:
    """Save a run's curves, or if it wants none, remove those of its earlier updates."""
    for name, draw in curve_figures(run, summary, metrics).items():
        if run.experiment.output.curves:
            save_figure(run.folder / name, draw)
        else:
            remove_with_pdf(run.folder / name)


def write_game_figures(run: Run) -> None:
    """Save each of `game.figures()` in the run's folder."""
    for name, draw in game_figures(run).items():
        save_figure(run.folder / name, draw)


def curve_figures(
    run: Run, summary: dict[str, Any], metrics: Metrics | None = None
) -> dict[str, Callable[[], Any]]:
    """Return the drawings of a run's chosen scores and of its hooks' measures, by file name."""
    metrics = metrics or read_metrics(run.folder)
    recorded = read_record(run.folder).get("measures", [])
    scores = {
        FIGURE: list(dict.fromkeys(run.experiment.report.scores)) or usual_scores(metrics.values),
        MEASURES_FIGURE: [name for name in recorded if name in metrics.values][:MAX_MEASURES],
    }
    draw = functools.partial(_draw_scores, run, metrics, summary)
    return {name: functools.partial(draw, own) for name, own in scores.items() if own}


def game_figures(run: Run) -> dict[str, Callable[[], Any]]:
    """Return the drawings of `game.figures()`, which show the seeds that stayed finite."""
    with run.experiment.precision():
        check_figures(game := run.experiment.setup.game)
        if not game.figures() or not (snapshots := as_trained(run).snapshots()):
            return {}
        drawings = snapshots[min(snapshots)].game.figures()

    @functools.cache
    def scoring(seed: int) -> Scoring:
        now = snapshots[seed]
        scorer, key = run.experiment.setup.scorer_for(now.learner), jax.random.key(seed)
        return scoring_of(now.game, now.population, key, scorer, now.graph)

    def draw(name: str) -> Any:
        with run.experiment.precision():
            drawings[name](figure := new_figure(*INCHES), {x: scoring(x) for x in snapshots})
        return figure

    return {name: functools.partial(draw, name) for name in drawings}


def _scores_to_show(run: Run, summary: dict[str, Any], final: Metrics) -> list[str]:
    """Return the rewards, the scores that the run has chosen, and those of its `success`."""
    chosen = run.experiment.report.scores or usual_scores(final.values)
    wanted = [*filter(is_reward, final.values), *chosen, *summary["success"]]
    return [name for name in dict.fromkeys(wanted) if name in summary]


def scores_as_text(runs: Mapping[str, Run]) -> str:
    """Format the final scores of a run's seeds, or of a sweep's points as means over seeds."""
    rows: dict[str, dict[str, str]] = {}
    for label, run in itertools.islice(runs.items(), MAX_REPR_ROWS):
        if not (summary := read_summary(run.folder)):
            raise RunError(f"{run.folder} has not finished")
        scores = _scores_to_show(run, summary, read_metrics(run.folder).final(summary["updates"]))
        seeds, lost = np.array(summary["seeds"]), [each["seed"] for each in summary["failures"]]
        parts = {label: seeds} if label else {f"seed {x}": [x] for x in seeds[:MAX_REPR_ROWS]}
        for title, own in parts.items():
            rows[title], counted = {}, np.isin(seeds, own)
            for name in scores:
                known = [x for x in itertools.compress(summary[name], counted) if x is not None]
                rows[title][name] = f"{np.mean(known):z.3f}" if known else "-"
            if failed := np.isin(own, lost).sum():
                rows[title]["failed"] = f"{failed} of {len(own)}"
    names = list(dict.fromkeys(name for row in rows.values() for name in row))
    columns = [[x, *(row.get(x, "-") for row in rows.values())] for x in names]
    columns.insert(0, ["" if "" in runs else "mean over seeds", *rows])
    padded = [[cell.rjust(max(map(len, column))) for cell in column] for column in columns]
    left_out = (len(runs[""].experiment.seeds) if "" in runs else len(runs)) - len(rows)
    more = f"\nand {left_out} more" * bool(left_out)
    return "\n".join(map("  ".join, zip(*padded, strict=True))) + more


def show_results(run: Run) -> None:
    """Print a finished run's scores: for each seed, each group, and each agent if they are few."""
    summary = with_named_scores(run)
    final, success = read_metrics(run.folder).final(summary["updates"]), summary["success"]
    scores = _scores_to_show(run, summary, final)

    log(f"\nAfter update {summary['updates']}. Rewards are per round.")
    if run.experiment.schedule.agents <= FEW_AGENTS:
        metrics = [score.metric for name in scores if (score := find_score(name, final.values))]
        _show_agents(run, final, list(dict.fromkeys(metrics)))
    _show_seeds(summary, final, scores)
    _show_groups(run, final, scores)
    if levels := _levels(run, final, summary):
        log(f"In self-play, {', '.join(f'{k} earns {v:z.3f}' for k, v in levels.items())}.")
    for name in summary.get(LOWER_BOUNDS, []):
        log(f"For agents with a memory, {name} is only a lower bound.")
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
    worst = {name: f"worst_{name}" for name in scores if name in final.values and is_reward(name)}
    scores = [name for name in scores if name not in worst.values()]
    curves, rows = final.curves([*scores, *worst.values()]), []
    for index, seed in enumerate(summary["seeds"]):
        row = [str(seed)]
        for name in scores:
            cell = _shown(curves[name][-1, index], final, index)
            if name in worst and np.isfinite(lowest := curves[worst[name]][-1, index]):
                cell += f" ({lowest:z.3f})"
            row.append(cell)
        if summary["success"]:
            row.append("yes" if summary["succeeded"][index] else "no")
        rows.append(row)
    log("The mean over agents, with the worst agent's reward in brackets:")
    if not np.all(final.learns):
        log("Only those that learn count, unless a score names others or is a hook's measure.")
    show_table(["seed", *scores, *(["success"] if summary["success"] else [])], rows)


def _show_groups(run: Run, final: Metrics, scores: list[str]) -> None:
    if len(final.groups) == 1:
        return
    entries, rows = [x for x in read_entries([run.folder], scores)[0] if x.group], []
    scores = [name for name in scores if any(name in entry.curves for entry in entries)]
    for entry in entries:
        means = [_shown(entry.final_spread(name)["mean"], final, slice(None)) for name in scores]
        rows.append([entry.suffix.removeprefix(" / "), *means])
    show_table(["group, mean over seeds", *scores], rows)


def _draw_scores(run: Run, metrics: Metrics, summary: dict[str, Any], scores: list[str]) -> Any:
    """Draw each score so that a gap among the agents shows, which their mean would hide."""
    lines = [line for name in scores for line in _lines(metrics, run.experiment.agent_labels, name)]
    seeds = min(len(run.experiment.seeds), MAX_SEEDS)
    notes = [f"Each of {seeds} seeds has its own lines."] * (seeds > 1)
    if len({line.label for line in lines}) == 1 and seeds <= len(COLOURS):
        # Colours are then free to follow a seed from panel to panel.
        numbers = itertools.cycle(run.experiment.seeds)
        lines = [line._replace(label=f"seed {next(numbers)}") for line in lines]
        notes = []
    notes += ["A shade reaches to the worst agent."] * any(x.lows for x in lines)
    notes += ["Thin lines are single agents."] * any(line.seeds for line in lines)
    panels = Panels("", lines, _levels(run, metrics, summary))
    return draw_curves([panels], scores, metrics.values, looks_of(lines), " ".join(notes))


def _lines(metrics: Metrics, agents: Sequence[str], name: str) -> Iterator[Line]:
    """Yield each seed's lines of a score.

    A metric has one for each agent if they are few, or else for each group. A statistic over agents
    has a single one, and so has a hook's measure, which may describe only the whole population.
    """
    if (score := find_score(name, metrics.values)) is None:
        return
    values, updates = metrics.values[score.metric], metrics.updates
    seeds, are_few = range(min(values.shape[1], MAX_SEEDS)), len(agents) <= FEW_AGENTS
    groups = metrics.by_group() if 1 < len(metrics.groups) <= MAX_GROUPS else {}
    if name != score.metric or name in metrics.measures:
        curve, is_mean = metrics.curves([name])[name], name == score.metric
        counted = np.where(metrics.counted(score), values, np.nan)
        for seed in seeds:
            each = {name: counted[:, seed]} if are_few and not is_mean else {}
            yield Line(_WHOLE, updates, {name: curve[:, seed]}, seeds=each)
    elif are_few:
        for seed, agent in itertools.product(seeds, range(len(agents))):
            # None, if a hook has put the copy of another group's agent in its place.
            group = next((x for x in groups if metrics.groups[x][..., agent].all()), "")
            yield Line(agents[agent], updates, {name: values[:, seed, agent]}, group=group)
    else:
        for label, own in (groups or {_WHOLE: metrics}).items():
            curves = own.curves([worst := f"worst_{name}"])
            for seed in seeds:
                lows = {name: curves[worst][:, seed]}
                yield Line(label, updates, {name: curves[name][:, seed]}, lows)


def _levels(run: Run, metrics: Metrics, summary: dict[str, Any]) -> dict[str, float]:
    """The levels, which are means over all seats, unless some group has seats of its own."""
    return {} if any(seats_of_groups(run.folder, metrics).values()) else summary["levels"]


def _shown(score: float, final: Metrics, seeds: int | slice) -> str:
    if np.isfinite(score):
        return f"{score:z.3f}"
    # A sound seed may lack a metric: of another group's rule, or of a kind of trial.
    return "-" if np.isfinite(final.values["self_play"][-1, seeds]).any() else "failed"
