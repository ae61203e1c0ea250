"""Trials between two rules, in which agents go on learning while they meet."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from pola_eqx.agents.agent import Agent
from pola_eqx.core.axes import Tree, in_seat_order, stack, tree_index
from pola_eqx.core.keys import LEAGUE_MEMBERS
from pola_eqx.estimators.base import Estimator
from pola_eqx.games.base import Game
from pola_eqx.learners.base import Learner
from pola_eqx.trials.seat_group import SeatGroup
from pola_eqx.trials.stages import SeatGroups, play_stages


class Contender(eqx.Module):
    """One rule in a league: either learners as they start, or agents that were trained before.

    Attributes:
        teams: Agents with two leading axes, team and member. Trials take the teams in turn.
        identities: Each member's population index, or -1 for a scripted one.
        games: The game as each seed left it, or the one of them all. Trials take them in turn.
        rules: What they learn by in a trial, likewise. Without any, their weights stay.
        estimator: The one that they learn from, or were trained with.
        lasting_memory: Whether their memories last a trial.
    """

    teams: Agent
    identities: Int[Array, " member"]
    games: list[Game]
    rules: list[Learner] | None = None
    estimator: Estimator | None = None
    lasting_memory: bool = eqx.field(default=False, static=True)

    @property
    def rule(self) -> Learner | None:
        """The first of `rules`, which differ only in their numbers."""
        return self.rules[0] if self.rules else None

    @property
    def seeds(self) -> int:
        """How many separately trained teams it has."""
        return len(self.teams.updates) if self.rule is None else 1

    def members(self, turn: Int[Array, ""], seats: int, key: PRNGKeyArray) -> Int[Array, " seat"]:
        """Who takes the seats: its agents in turn, or a random few if turns would favour some."""
        size = len(self.identities)
        in_turn = (turn + jnp.arange(seats)) % size
        return jax.random.permutation(key, size)[in_turn] if seats % size else in_turn

    def side(
        self, team: Int[Array, ""], members: Int[Array, " seat"], shares_batch: bool
    ) -> SeatGroup:
        agents = tree_index(tree_index(self.teams, team % len(self.teams.updates)), members)
        if self.rules is None:
            return SeatGroup(shapers=agents, lasting_memory=self.lasting_memory)
        return SeatGroup(
            learners=agents, rule=_in_turn(self.rules, team), shares_batch=shares_batch
        )


def meet(
    row: Contender,
    column: Contender,
    default_estimator: Estimator,
    stages: int,
    trials: int,
    trained_together: bool,
) -> Float[Array, "2 {trials}"]:
    """What one agent of `row` earns a round in each trial, and what `column`'s earn around it.

    Trial t has the team t of each, so that seeds pair up in order, and the seats take turns. If
    the two were `trained_together`, the column takes its next team.
    """
    with_estimators = [each for each in (row, column) if each.estimator is not None]
    estimator = max(with_estimators, key=_claim).estimator if with_estimators else None
    estimator = estimator or default_estimator
    shares_batch = tuple(_shares_batch(each.rule, estimator) for each in (row, column))
    # Learners take the next team too, or one that has a single member would meet its own start.
    teams_ahead = jnp.asarray(int(trained_together or column.rule is not None))
    return _meet(row, column, teams_ahead, estimator, shares_batch, stages, trials)


def _claim(contender: Contender) -> tuple[bool, bool, int, float]:
    """Only sampled play serves every policy, and a shaper should meet the batches that it knows."""
    batch = getattr(contender.estimator, "batch", 0)
    discount = float(getattr(contender.estimator, "discount", 0))
    return batch > 0, contender.rule is None, batch, discount


def _shares_batch(rule: Learner | None, estimator: Estimator) -> bool:
    if rule is None or not rule._learns_from_batches():
        return False
    return (own := rule._estimator()) is None or bool(eqx.tree_equal(own, estimator))


@eqx.filter_jit
def _meet(
    row: Contender,
    column: Contender,
    teams_ahead: Int[Array, ""],
    estimator: Estimator,
    shares_batch: tuple[bool, ...],
    stages: int,
    trials: int,
) -> Float[Array, "2 {trials}"]:
    def trial(number: Int[Array, ""], key: PRNGKeyArray) -> Float[Array, "2"]:
        game = _in_turn(row.games, number)
        turn = number // math.lcm(row.seeds, column.seeds)
        seat, draw_key = turn % game.agents, jax.random.fold_in(key, LEAGUE_MEMBERS)
        # With one key, an agent of a pool that meets itself does not take two seats.
        own, others = (each.members(turn, game.agents, draw_key) for each in (row, column))
        shown = jnp.concatenate([row.identities[own[:1]], column.identities[others[1:]]])
        sides = SeatGroups(
            row.side(number, own[:1], shares_batch[0]),
            column.side(number + teams_ahead, others[1:], shares_batch[1]),
        )
        table = game.at_table(in_seat_order(shown, seat))
        rewards = play_stages(table, estimator, sides, seat, stages, key).rewards.mean(0)
        return jnp.stack([rewards[0], rewards[1:].mean()])

    keys = jax.random.split(jax.random.key(0), trials)
    return jax.vmap(trial, out_axes=1)(jnp.arange(trials), keys)


def _in_turn(modules: list[Tree], number: Int[Array, ""]) -> Tree:
    return modules[0] if len(modules) == 1 else tree_index(stack(modules), number % len(modules))
