"""Trials between two rules, in which agents go on learning while they meet."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from pola_eqx.agents.agent import Agent, replace
from pola_eqx.agents.roster import Roster, agents_of_rows, drop_unused_architectures
from pola_eqx.analysis.entrants import Entrants, Teams
from pola_eqx.core.axes import stack, tree_where
from pola_eqx.core.overrides import replaced_rules
from pola_eqx.estimators.base import Estimator
from pola_eqx.estimators.exact import Exact
from pola_eqx.estimators.sampled import Sampled
from pola_eqx.evaluation.matches import in_role_order
from pola_eqx.evaluation.playing import take
from pola_eqx.games.base import Game
from pola_eqx.learners.base import Learner
from pola_eqx.learners.per_agent import rule_ids, select_rules
from pola_eqx.learners.table import seated
from pola_eqx.trials.seat_group import SeatGroup
from pola_eqx.trials.stages import SeatGroups, play_stages

_LOSSES = "policy_loss", "critic_loss", "divergence", "imitation_loss"


class Outcomes(NamedTuple):
    """One side's reward per round by trial and stage, and numbers for the trainings that met."""

    weights: Float[np.ndarray, " trial"]
    rewards: Float[np.ndarray, "trial stage"]
    own: Int[np.ndarray, " trial"]
    other: Int[np.ndarray, " trial"]


@dataclasses.dataclass(frozen=True)
class Contender:
    """One side in a league of rules: learners as they start, or agents that were trained before.

    Attributes:
        teams: Its seeds. Learners have only one, unless hooks have left the seeds other rules.
        rules: What each team learns by in a trial. Without any, their weights stay. If its
            agents' rules differ, one `PerAgent` has an entry for each place of each team.
        estimator: The `library_estimator` of the one that they learn from, or were trained with.
        lasting_memory: Whether their memories last a trial.
        fresh: Whole populations as they start, on a first axis. Trials take them in turn.
        founders: For each team and place, the agent of `fresh` that starts there, or -1 for the
            trained one.
    """

    teams: Teams
    rules: Sequence[Learner] = ()
    estimator: Sampled | Exact | None = None
    lasting_memory: bool = False
    fresh: Agent | None = None
    founders: Int[np.ndarray, "team agent"] | None = None

    def side(
        self,
        roster: Roster,
        estimator: Estimator,
        teams: Int[np.ndarray, " trial"],
        rows: Int[np.ndarray, "trial seat"],
        seats: Int[np.ndarray, "trial seat"],
        starts: Int[np.ndarray, " trial"],
    ) -> SeatGroup:
        """Return the agents of `rows`, in `seats`, and their rule, with trials on a first axis."""
        agents, places = agents_of_rows(roster, np.concatenate(self.teams))
        agents = take(replace(agents, labels=None), np.asarray(places)[rows])
        if self.fresh is None or self.founders is None:
            return SeatGroup(
                shapers=drop_unused_architectures(agents), lasting_memory=self.lasting_memory
            )
        places = teams[:, None] * self.founders.shape[1] + roster.identity[rows]
        founders = self.founders.ravel()[places]
        trained = agents if (founders < 0).any() else None
        agents = _started(self.fresh, jnp.asarray(starts), jnp.asarray(founders), trained)
        if rule_ids(self.rules[0]) is not None:  # in a trial it has an entry for each seat
            entries = np.zeros((len(rows), roster.seats.shape[1]), dtype=int)
            np.put_along_axis(entries, seats, places, axis=1)
            rule = eqx.filter_vmap(lambda own: select_rules(self.rules[0], own))(entries)
        else:
            rule = take(stack(self.rules), teams)
        shares_batch = all(_shares_batch(each, estimator) for each in self.rules)
        return SeatGroup(
            learners=drop_unused_architectures(agents), rule=rule, shares_batch=shares_batch
        )


def meet(
    entrants: Entrants,
    row: Contender,
    column: Contender,
    default_estimator: Estimator,
    stages: int,
    trials: int,
) -> tuple[Outcomes, Outcomes]:
    """Play about `trials` trials with one agent of `row` among those of `column`, for each side."""
    are_fresh = any(x.founders is not None and (x.founders >= 0).all() for x in (row, column))
    game, roster, parts = entrants.game, entrants.roster, []
    for number, (i, j) in enumerate(pairs := entrants.pairings(row.teams, column.teams, are_fresh)):
        ours, share = row.teams[i], trials / len(pairs)
        most = math.ceil(share / len(ours))
        matches = entrants.matches(ours, column.teams[j], most=most, seed=number)
        repeats = math.ceil(share / np.size(matches.weight))
        rows, focal, weight = (np.repeat(each, repeats, axis=0) for each in matches[:3])
        parts.append((rows, focal, weight / repeats / len(pairs), 0 * focal + i, 0 * focal + j))
    rows, focal, weight, team, other_team = map(np.concatenate, zip(*parts, strict=True))
    by_role, seats = (in_role_order(x, focal) for x in (rows, np.indices(rows.shape)[1]))

    first_choice = max(row, column, key=lambda x: estimator_rank(x.estimator, not x.rules))
    estimator, rewards = first_choice.estimator or default_estimator, []
    at_once = math.ceil(len(rows) / max(1, len(rows) // trials))  # which bounds the memory
    for first in range(0, len(rows), at_once):
        numbers, key = (first + np.arange(at_once)) % len(rows), jax.random.key(first)
        players, places = by_role[numbers], seats[numbers]
        own = team[numbers], players[:, :1], places[:, :1], numbers
        # The next start, or a lone learner would meet its own first weights.
        others = other_team[numbers], players[:, 1:], places[:, 1:], numbers + 1
        sides = SeatGroups(
            row.side(roster, estimator, *own), column.side(roster, estimator, *others)
        )
        shown, own_seats = jax.device_put((roster.identity[rows[numbers]], focal[numbers]))
        rewards.append(_play_trials(game, sides, shown, own_seats, estimator, stages, key))
    reward, other_reward = np.moveaxis(np.concatenate(rewards, dtype=float)[: len(rows)], -1, 0)
    ours, theirs = _trainings(entrants, row)[team], _trainings(entrants, column)[other_team]
    return Outcomes(weight, reward, ours, theirs), Outcomes(weight, other_reward, theirs, ours)


def library_estimator(estimator: Estimator | None) -> Sampled | Exact | None:
    """Return the `Sampled` or `Exact` with the same settings, whose rewards are the game's."""
    for kind in (Sampled, Exact):
        if isinstance(estimator, kind):
            settings = {x.name: getattr(estimator, x.name) for x in dataclasses.fields(kind)}
            del settings["prosociality"]  # each rule mixes the rewards in its own losses
            return kind(**settings)
    return None


def estimator_rank(estimator: Sampled | Exact | None, is_of_a_shaper: bool = False) -> tuple:
    """Only sampled play serves every policy, and a shaper should meet the batches that it knows."""
    if estimator is None:
        return ()
    batch = estimator.batch if isinstance(estimator, Sampled) else 0
    return batch > 0, is_of_a_shaper, batch, float(estimator.discount)


def _trainings(entrants: Entrants, contender: Contender) -> Int[np.ndarray, " team"]:
    """Number the teams, with one number for all copies of a training."""
    sources = list(map(entrants.origins, contender.teams))
    return np.array(list(map(sources.index, sources)))


def _shares_batch(rule: Learner, estimator: Estimator) -> bool:
    """Return True if the stage's batch is the one that the rule would play for itself."""
    if (own := rule.parts().estimator) is not None:
        has_same_settings = eqx.tree_equal(library_estimator(own), estimator)
        if not has_same_settings or replaced_rules(own, since=type(estimator), survives=_LOSSES):
            return False
    return rule._supports_learn_from()


@eqx.filter_jit
def _started(
    fresh: Agent,
    starts: Int[Array, " trial"],
    founders: Int[Array, "trial seat"],
    trained: Agent | None,
) -> Agent:
    """Return the `fresh` agent in each seat, or the `trained` one where there is no founder."""
    index = starts[:, None] % len(fresh.updates), founders
    new = jax.tree.map(lambda leaf: leaf[index] if eqx.is_array(leaf) else leaf, fresh)
    if trained is None:
        return new
    trained = replace(trained, data={name: trained.data[name] for name in new.data})
    return eqx.filter_vmap(eqx.filter_vmap(tree_where))(founders >= 0, new, trained)


@eqx.filter_jit
def _play_trials(
    game: Game,
    sides: SeatGroups,
    identities: Int[Array, "trial seat"],
    focal: Int[Array, " trial"],
    estimator: Estimator,
    stages: int,
    key: PRNGKeyArray,
) -> Float[Array, "trial stage 2"]:
    def trial(
        sides: SeatGroups, identities: Int[Array, " seat"], focal: Int[Array, ""], key: PRNGKeyArray
    ) -> Float[Array, "stage 2"]:
        others: Any = sides.others.learners or sides.others.shapers
        table = seated(game, identities, others, focal)
        rewards = play_stages(table.game, estimator, sides, focal, stages, key).rewards
        return jnp.column_stack([rewards[:, 0], rewards[:, 1:].mean(1)])

    return eqx.filter_vmap(trial)(sides, identities, focal, jax.random.split(key, len(focal)))
