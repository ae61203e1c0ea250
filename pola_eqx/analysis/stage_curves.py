"""Rewards against the stage within a trial."""

import dataclasses
import functools
import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from pola_eqx.agents.draws import draw_table
from pola_eqx.agents.population import Population, seats_of
from pola_eqx.agents.roster import trained_roster
from pola_eqx.analysis.entrants import ANY_SEAT, Entrant, Entrants
from pola_eqx.analysis.figures import Line, add_legend, draw_lines, figure_of_panels, looks_of
from pola_eqx.analysis.findings import Findings, Row, TextTable, as_rows, as_texts, grouped
from pola_eqx.core.axes import tree_index
from pola_eqx.core.console import log, warn
from pola_eqx.core.graphs import Graph
from pola_eqx.games.base import Game
from pola_eqx.learners.base import Learner
from pola_eqx.learners.table import seat_unchecked
from pola_eqx.trials.trial import Trial

MAX_PANELS = 12
_SIDES = {"reward": "shaper", "learners_reward": "its learners"}


def trial_of(rule: Learner) -> Trial | None:
    """Return the trial that a shaper trains in, be it the library's or a user's own."""
    return trial if isinstance(trial := getattr(rule, "trial", None), Trial) else None


def play_own_learners(
    entrants: Entrants,
    shapers: Mapping[Entrant, Sequence[Learner]],
    trials: int,
    stages: int | None,
) -> Findings:
    """Play each seed of the `shapers` in the trials of its rule, all of which have learners."""
    rows = []
    for entrant, rules in shapers.items():
        log(f"Playing {entrant.label} against its own learners ...")
        for team, rule in zip(entrant.teams, rules, strict=True):
            now, seed = entrants.snapshots[team[0]], entrants.seeds[team[0]]
            trial = trial_of(rule)
            assert trial is not None
            with_learners = {"learner_share": None, "learner_share_decay": None}
            trial = dataclasses.replace(trial, stages=stages or trial.stages, **with_learners)
            agents = np.tile(
                entrants.roster.identity[team], math.ceil(trials / len(rules) / len(team))
            )
            memory, key = getattr(rule, "lasting_memory", False), jax.random.key(seed)
            arguments = now.game, now.population, now.graph, trial, jnp.asarray(agents), memory, key
            rewards = np.asarray(_play_trials(*arguments), dtype=float)
            if failed := int((~(is_finite := np.isfinite(rewards).all((1, 2)))).sum()):
                warn(f"{failed} non-finite trials of {entrant.label}, seed {seed} are left out.")
            means = rewards[is_finite].mean(0) if is_finite.any() else math.nan * rewards[0]
            columns = dict(zip(_SIDES, means.T.tolist(), strict=True))
            first = {"shaper": entrant.label, "seed": seed}
            rows += as_rows(first, {"stage": range(1, trial.stages + 1), **columns})
    if not rows:
        return Findings({}, {}, [])
    title = "\nReward per round of each shaper and of its own learners, as means over seeds:"
    figures = {"stages.png": functools.partial(_draw_shapers, rows)}
    return Findings({"stages.csv": rows}, figures, [title, _summary(rows)])


@eqx.filter_jit
def _play_trials(
    game: Game,
    population: Population,
    graph: Graph,
    trial: Trial,
    agents: Int[Array, " trial"],
    lasting_memory: bool,
    key: PRNGKeyArray,
) -> Float[Array, "trial stage 2"]:
    seats, roster = seats_of(game, population), trained_roster(game, population)

    def play(agent: Int[Array, ""], key: PRNGKeyArray) -> Float[Array, "stage 2"]:
        table_key, key = jax.random.split(key)
        table = seat_unchecked(game, roster, *draw_table(seats, graph, agent, table_key))
        shaper = tree_index(population.agents, agent)
        played = trial.play(shaper, table, key, lasting_memory=lasting_memory)
        learners = played.rewards.mean(1, where=~played.is_shaper[None])
        return jnp.column_stack([played.rewards[:, 0], learners])

    return jax.vmap(play)(agents, jax.random.split(key, len(agents)))


def _by_seed(rows: list[Row], side: str) -> Float[np.ndarray, "stage seed"]:
    seeds = grouped(rows, lambda row: row["seed"]).values()
    return np.array([[row[side] for row in own] for own in seeds]).T


def _summary(rows: list[Row]) -> TextTable:
    lines = []
    for label, own in grouped(rows, lambda row: row["shaper"]).items():
        for side, name in _SIDES.items():
            curve = _by_seed(own, side).mean(1)
            lines.append(
                [label, name, *as_texts(np.array([[curve[0], curve[-1], curve.mean()]]))[0]]
            )
    return TextTable(["", "", "first stage", "last stage", "whole trial"], lines, 2)


def _draw_shapers(rows: list[Row]) -> Any:
    """Draw a panel for each shaper, with each seed thin and their mean bold."""
    panels = {}
    for label, own in grouped(rows, lambda row: row["shaper"]).items():
        curves = {name: _by_seed(own, side) for side, name in _SIDES.items()}
        panels[label] = [
            Line("", range(1, len(x) + 1), {"": x.mean(1)}, seeds={"": x}, group=name)
            for name, x in curves.items()
        ]
    return _draw_panels(panels, "each seed")


def draw_rules(rows: list[Row], words: Mapping[str, str]) -> Any:
    """Draw a panel for each column of a league of rules, with each row's extreme seeds thin."""
    panels = {}
    for (rule, other, seats), own in grouped(
        rows, lambda x: (x["rule"], x["against"], x["seats"])
    ).items():
        reward, *extremes = ([row[x] for row in own] for x in ("reward", "lowest", "highest"))
        title = f"Against {words.get(other, other)}" + f", from seat {seats}" * (seats != ANY_SEAT)
        stages, seeds = [row["stage"] for row in own], {"": np.transpose(extremes)}
        line = Line(words.get(rule, rule), stages, {"": np.array(reward)}, seeds=seeds)
        panels.setdefault(title, []).append(line)
    return _draw_panels(panels, "lowest and highest seed")


def _draw_panels(panels: Mapping[str, list[Line]], of_thin_lines: str) -> Any:
    from matplotlib.lines import Line2D  # slow to import

    looks = looks_of(every := [line for lines in panels.values() for line in lines])
    figure = figure_of_panels(min(len(panels), MAX_PANELS), 3.25, 2.2, "Reward per round")
    if len(panels) > MAX_PANELS:
        figure.suptitle(f"The first {MAX_PANELS} of {len(panels)} panels")
    for axes, (title, lines) in zip(figure.axes, panels.items(), strict=False):
        draw_lines(axes, "", lines, looks)
        axes.set_title(textwrap.fill(title, 32, max_lines=3), parse_math=False)
        axes.set_xlabel("Stage of the trial")
        axes.locator_params(axis="x", integer=True)
        axes.sharey(figure.axes[0])
        for line in axes.lines if len(lines[0].x) == 1 else ():
            line.set_marker("o")
    figure.axes[0].autoscale()
    handles, texts = looks.legend()
    if any((np.ptp(line.seeds[""], axis=1) > 0).any() for line in every):
        handles, texts = [*handles, Line2D([], [], color="0.5", lw=0.4)], [*texts, of_thin_lines]
    add_legend(figure, handles, texts)
    return figure
