"""A league of rules, whose agents go on learning while they meet."""

import functools
import math
from collections.abc import Callable

import equinox as eqx
import numpy as np

from pola_eqx.agents.agent import Agent
from pola_eqx.analysis.contenders import (
    Contender,
    Outcomes,
    estimator_rank,
    library_estimator,
    meet,
)
from pola_eqx.analysis.entrants import ANY_SEAT, Entrant, Entrants, Section, words_of
from pola_eqx.analysis.findings import Findings, Row
from pola_eqx.analysis.heat_maps import in_heat_maps
from pola_eqx.analysis.stage_curves import draw_rules, play_own_learners, trial_of
from pola_eqx.core.console import log, warn
from pola_eqx.core.definitions import is_of_library
from pola_eqx.errors import RunError, SettingError
from pola_eqx.estimators.base import Estimator
from pola_eqx.learners.base import Learner
from pola_eqx.learners.frozen import Frozen
from pola_eqx.learners.per_agent import PerAgent
from pola_eqx.learners.ppo import PPO

TRIALS, STAGES = 256, 100
AGAINST = " against "

Estimate = dict[str, float]
_EMPTY = dict.fromkeys(["reward", "standard_error", "lowest", "highest"], math.nan)
FreshAgents = Callable[[str], Agent]  # a run's populations as they start, on a first axis


def play_rules(
    entrants: Entrants,
    fresh: FreshAgents,
    scorer: Estimator,
    trials: int,
    stages: int | None,
    is_square: bool,
) -> Findings:
    """Play trials of each pair of rules, by the `scorer` if neither has an estimator.

    If it `is_square`, whole runs enter in the place of groups that cannot take every seat, and
    there are no curves by stage.
    """
    square = Section(ANY_SEAT, entrants.square, entrants.square)
    sections = [square] if is_square else entrants.sections
    everyone = dict.fromkeys(x for each in sections for x in (*each.rows, *each.columns))
    rules = {x: _rules_of(entrants, x) for x in everyone}
    contenders = {x: _contender_of(entrants, x, own, fresh) for x, own in rules.items()}
    asked, stages = stages, _stages(rules, stages)
    for whole in entrants.wholes:
        for layer in entrants.snapshots[whole.teams[0][0]].learner.parts().layers:
            if not isinstance(layer, Learner) and not is_of_library(type(layer).__module__):
                warn(f"{whole.label} enters with the rule inside its {type(layer).__name__} alone.")
    played: dict[tuple[Entrant, Entrant], tuple[Outcomes, Outcomes]] = {}

    def outcomes(row: Entrant, column: Entrant) -> tuple[Outcomes, Outcomes] | tuple[None, None]:
        # With two seats, the trials of a cell are those of its mirror image.
        is_mirrored = {1 - seat for seat in row.seats} == set(column.seats)
        if entrants.game.agents == 2 and is_mirrored and (column, row) in played:
            return played[column, row][1], played[column, row][0]
        sides = contenders[row], contenders[column]
        try:
            ours, theirs = meet(entrants, *sides, scorer, stages, trials)
        except (SettingError, RunError) as error:  # such as an exact rule against a memory
            cause = error.problem if isinstance(error, SettingError) else error
            warn(f"{row.label} cannot meet {column.label}, so their cell is empty: {cause}.")
            return None, None
        if failed := int((~np.isfinite(ours.rewards + theirs.rewards).all(1)).sum()):
            warn(f"{failed} non-finite trials of {row.label} and {column.label} are left out.")
        played[row, column] = ours, theirs
        return played[row, column]

    specialists = {f"{rule.label}{AGAINST}{other.label}" for rule in rules for other in rules}
    table, by_stage, heat_maps = [], [], []
    for section in sections:
        rows, columns = (
            [x for x in side if x.label not in specialists]
            for side in (section.rows, section.columns)
        )
        cells = []
        for rule in rows:
            log(f"Playing {rule.label} ...")
            for other in columns:
                row = _playing_for(rule, other, section.rows)
                sides = outcomes(row, _playing_for(other, rule, section.columns))
                pair, seats = {"rule": rule.label, "against": other.label}, {"seats": section.seats}
                cells.append(pair | _both_sides(*sides, slice(None)) | {"run": row.label} | seats)
                by_stage += [
                    pair
                    | {"stage": stage + 1}
                    | _both_sides(*sides, slice(stage, stage + 1))
                    | seats
                    for stage in range(0 if is_square else stages)
                ]
        if cells:
            table += cells
            method = f", over trials of {stages} stages"
            heat_maps.append(
                Section(section.seats, rows, columns).heat_map(cells, "trials", method)
            )
    league = in_heat_maps("rules", table, *heat_maps)
    if is_square:
        return league
    shapers = {
        x: [own[0] for own in rules[x]]
        for each in sections
        for x in each.rows
        if trial_of(rules[x][0][0])
    }
    own = play_own_learners(entrants, shapers, trials, asked)
    curves = {"rules_by_stage.png": functools.partial(draw_rules, by_stage, words_of(everyone))}
    return Findings(
        league.tables | {"rules_by_stage.csv": by_stage} | own.tables,
        {**league.figures, **curves, **own.figures},
        [*league.printed, *own.printed],
    )


def _stages(rules: dict[Entrant, list[list[Learner]]], asked: int | None) -> int:
    """Choose the length of a trial, which must end before any rule has stopped learning."""
    trained_for = [trial.stages for own in rules.values() if (trial := trial_of(own[0][0]))]
    stages = max(trained_for, default=STAGES) if asked is None else asked
    annealed = [
        (inner.anneal_updates, entrant.label)
        for entrant, by_team in rules.items()
        for rule in by_team[0]
        for inner in rule.parts().layers
        if isinstance(inner, PPO) and inner.anneal_updates is not None
    ]
    last, label = min(annealed, default=(stages, ""))
    if last < stages:
        cause = f"{label} learns nothing after anneal_updates={last}"
        if asked is not None:
            raise RunError(f"--stages: must be at most {last}, as {cause}")
        warn(f"A trial has only {last} stages, as {cause}.")
    return min(stages, last)


def _playing_for(rule: Entrant, other: Entrant, entrants: list[Entrant]) -> Entrant:
    """A run named `X against Y` plays for X when it meets Y."""
    return next((x for x in entrants if x.label == f"{rule.label}{AGAINST}{other.label}"), rule)


def _both_sides(ours: Outcomes | None, theirs: Outcomes | None, stages: slice) -> Row:
    others = {f"other_{name}": value for name, value in _estimate(theirs, stages).items()}
    return _estimate(ours, stages) | others


def _estimate(outcomes: Outcomes | None, stages: slice) -> Estimate:
    """Trials of one training are no evidence about another, and trainings give no interval."""
    if outcomes is None:
        return _EMPTY
    weights, by_stage, own, other = outcomes
    trainings = own if len(set(own)) > 1 else other
    rewards, is_finite = by_stage[:, stages].mean(1), np.isfinite(by_stage).all(1)
    error = math.nan
    if not is_finite.any():
        return _EMPTY
    rewards, weights, trainings = rewards[is_finite], weights[is_finite], trainings[is_finite]
    means = [
        np.average(rewards[trainings == x], weights=weights[trainings == x])
        for x in np.unique(trainings)
    ]
    if len(set(own)) == len(set(other)) == 1 and (count := len(rewards)) > 1:
        errors = weights / weights.sum() * (rewards - means[0])
        error = math.sqrt((errors**2).sum() * count / (count - 1))
    mean, lowest, highest = (float(statistic(means)) for statistic in (np.mean, min, max))
    return dict(zip(_EMPTY, (mean, error, lowest, highest), strict=True))


def _rules_of(entrants: Entrants, entrant: Entrant) -> list[list[Learner]]:
    """Return the rule of each agent of each team, as hooks left it."""
    if entrant.run is None:
        return [[Frozen()]]
    try:
        return [
            list(map(entrants.snapshots[x[0]].learner.parts().rule_of, entrants.roster.identity[x]))
            for x in entrant.teams
        ]
    except SettingError as error:
        raise RunError(f"{entrant.label} cannot enter: {error.problem}") from None


def _contender_of(
    entrants: Entrants, entrant: Entrant, by_team: list[list[Learner]], fresh: FreshAgents
) -> Contender:
    """Return fresh learners under the entrant's `_rules_of`, or else its trained agents."""
    rules, is_one_rule = [own[0] for own in by_team], all(eqx.tree_equal(*x) for x in by_team)
    if entrant.run is None or (is_one_rule and type(rules[0]) is Frozen):
        return Contender(entrant.teams)
    if is_one_rule and (trial := trial_of(rules[0])) is not None:
        lasting_memory = getattr(rules[0], "lasting_memory", False)
        return Contender(
            entrant.teams, (), library_estimator(trial.stage_estimator), lasting_memory
        )
    if any(trial_of(rule) for own in by_team for rule in own):
        raise RunError(f"{entrant.label} would put shapers and other rules on one side")
    founders = np.array([entrants.snapshots[team[0]].founders for team in entrant.teams])
    by_place = np.full(founders.shape, None)
    for number, (team, own) in enumerate(zip(entrant.teams, by_team, strict=True)):
        for place, rule in zip(entrants.roster.identity[team], own, strict=True):
            by_place[number, place] = rule
            founders[number, place] = -1 if type(rule) is Frozen else founders[number, place]
    # Unless hooks or frozen agents set them apart, every seed would start the same learners.
    has_same_founders = (founders >= 0).all() and (founders == founders[0]).all()
    seeds = slice(1 if eqx.tree_equal(*by_team) and has_same_founders else None)
    if not is_one_rule:
        rules = [PerAgent([rules[0] if rule is None else rule for rule in by_place[seeds].flat])]
    estimators = [library_estimator(rule.parts().estimator) for rule in by_team[0]]
    estimator = max(estimators, key=estimator_rank)
    return Contender(
        entrant.teams[seeds], rules[seeds], estimator, False, fresh(entrant.run), founders[seeds]
    )
