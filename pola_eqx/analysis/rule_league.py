"""A league of rules, whose agents go on learning while they meet."""

import math
from collections.abc import Callable

import equinox as eqx
import numpy as np
import scipy

from pola_eqx.agents.agent import Agent
from pola_eqx.analysis.contenders import (
    Contender,
    Outcomes,
    estimator_rank,
    library_estimator,
    meet,
)
from pola_eqx.analysis.entrants import ANY_SEAT, Entrant, Entrants, Section
from pola_eqx.analysis.findings import Findings, Row
from pola_eqx.analysis.heat_maps import in_heat_maps
from pola_eqx.analysis.statistics import LEVEL
from pola_eqx.core.console import log, warn
from pola_eqx.core.definitions import is_of_library
from pola_eqx.errors import RunError, SettingError
from pola_eqx.estimators.base import Estimator
from pola_eqx.learners.base import Learner
from pola_eqx.learners.frozen import Frozen
from pola_eqx.learners.per_agent import PerAgent
from pola_eqx.learners.ppo import PPO
from pola_eqx.trials.trial import Trial

TRIALS, STAGES = 256, 100
AGAINST = " against "

Estimate = dict[str, float]
_EMPTY = dict.fromkeys(["reward", "ci95", "lowest", "highest"], math.nan)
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

    If it `is_square`, whole runs enter in the place of groups that cannot take every seat.
    """
    square = Section(ANY_SEAT, entrants.square, entrants.square)
    sections = [square] if is_square else entrants.sections
    everyone = dict.fromkeys(x for each in sections for x in (*each.rows, *each.columns))
    rules = {x: _rules_of(entrants, x) for x in everyone}
    contenders = {x: _contender_of(entrants, x, own, fresh) for x, own in rules.items()}
    stages = _stages(rules, stages)
    for whole in entrants.wholes:
        for layer in entrants.snapshots[whole.teams[0][0]].learner.parts().layers:
            if not isinstance(layer, Learner) and not is_of_library(type(layer).__module__):
                warn(f"{whole.label} enters with the rule inside its {type(layer).__name__} alone.")
    played: dict[tuple[Entrant, Entrant], tuple[Estimate, Estimate]] = {}

    def estimates(row: Entrant, column: Entrant) -> tuple[Estimate, Estimate]:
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
            return _EMPTY, _EMPTY
        if failed := int((~np.isfinite(ours.rewards + theirs.rewards)).sum()):
            warn(f"{failed} non-finite trials of {row.label} and {column.label} are left out.")
        played[row, column] = _estimate(ours), _estimate(theirs)
        return played[row, column]

    specialists = {f"{rule.label}{AGAINST}{other.label}" for rule in rules for other in rules}
    method = f"over trials of {stages} stages, with 95% confidence or (lowest, highest seed)"
    table, heat_maps = [], []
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
                ours, theirs = estimates(row, _playing_for(other, rule, section.columns))
                cells.append(
                    {"rule": rule.label, "against": other.label, **ours}
                    | {f"other_{name}": value for name, value in theirs.items()}
                    | {"run": row.label, "seats": section.seats}
                )
        if cells:
            table += cells
            heat_maps.append(Section(section.seats, rows, columns).heat_map(method, cells, _text))
    return in_heat_maps("rules", table, *heat_maps)


def _stages(rules: dict[Entrant, list[list[Learner]]], asked: int | None) -> int:
    """Choose the length of a trial, which must end before any rule has stopped learning."""
    trained_for = [trial.stages for own in rules.values() if (trial := _trial_of(own[0][0]))]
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


def _estimate(outcomes: Outcomes) -> Estimate:
    """Trials of one training are no evidence about another, and trainings give no interval."""
    weights, rewards, own, other = outcomes
    trainings = own if len(set(own)) > 1 else other
    is_finite, ci95 = np.isfinite(rewards), math.nan
    if not is_finite.any():
        return _EMPTY
    rewards, weights, trainings = rewards[is_finite], weights[is_finite], trainings[is_finite]
    means = [
        np.average(rewards[trainings == x], weights=weights[trainings == x])
        for x in np.unique(trainings)
    ]
    if len(set(own)) == len(set(other)) == 1 and (count := len(rewards)) > 1:
        errors = weights / weights.sum() * (rewards - means[0])
        variance = (errors**2).sum() * count / (count - 1)
        ci95 = scipy.stats.t.ppf(1 - LEVEL / 2, count - 1) * math.sqrt(variance)
    mean, lowest, highest = (float(statistic(means)) for statistic in (np.mean, min, max))
    return {"reward": mean, "ci95": float(ci95), "lowest": lowest, "highest": highest}


def _text(cell: Row) -> str:
    if math.isnan(cell["reward"]):
        return "-"
    spread = "({lowest:z.3f}, {highest:z.3f})" if math.isnan(cell["ci95"]) else "±{ci95:z.3f}"
    return f"{{reward:z.3f}}\n{spread}".format(**cell)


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
    if is_one_rule and (trial := _trial_of(rules[0])) is not None:
        lasting_memory = getattr(rules[0], "lasting_memory", False)
        return Contender(
            entrant.teams, (), library_estimator(trial.stage_estimator), lasting_memory
        )
    if any(_trial_of(rule) for own in by_team for rule in own):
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


def _trial_of(rule: Learner) -> Trial | None:
    """Return the trial that a shaper trains in, be it the library's or a user's own."""
    return trial if isinstance(trial := getattr(rule, "trial", None), Trial) else None
