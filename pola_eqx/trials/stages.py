"""Playing a trial's stages, for training a shaper and for a league of rules alike."""

import dataclasses
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from pola_eqx.agents.agent import Agent, replace
from pola_eqx.agents.population import Population
from pola_eqx.core.axes import map_agents, replace_unchecked, seats_from, tree_broadcast, tree_index
from pola_eqx.core.counting import UNCOUNTED
from pola_eqx.core.loops import filter_scan
from pola_eqx.core.overrides import overridden
from pola_eqx.errors import SettingError
from pola_eqx.estimators import maths
from pola_eqx.estimators.base import Estimator
from pola_eqx.estimators.episodes import play_with_memories
from pola_eqx.estimators.exact import Exact
from pola_eqx.estimators.play import Lineup, Memories, Play, known_valid
from pola_eqx.estimators.sampled import Sampled
from pola_eqx.games.base import Game
from pola_eqx.learners.base import checked_update
from pola_eqx.networks.base import Network
from pola_eqx.networks.meta_policy import chances_of, views_of
from pola_eqx.trials.seat_group import SeatGroup

SCORED_EPISODES = 64  # in each stage that an estimator of a user's own kind plays


class Stages(eqx.Module):
    """The record of a trial. Agents are in the order of roles, so the focal one is first.

    Attributes:
        rewards: The game's reward per round for each agent, by stage and role.
        plays: Each stage's `Play`, as a batch.
        lineups: Each stage's `Lineup`, as a batch: the policies as they played.
        is_shaper: True for each role that was a shaper's.
    """

    rewards: Float[Array, "stage agent"]
    plays: Play
    lineups: Lineup
    is_shaper: Bool[Array, " agent"]


class SeatGroups(NamedTuple):
    """The focal seat, and all the others in cyclic order."""

    focal: SeatGroup
    others: SeatGroup


def play_stages(
    game: Game,
    estimator: Estimator,
    sides: SeatGroups,
    seat: Int[Array, ""],
    stages: int,
    key: PRNGKeyArray,
) -> Stages:
    """Play a trial: in each stage all play, and then every learner takes one update."""
    scorer = _scorer_for(estimator)

    def stage(sides: SeatGroups, key: PRNGKeyArray) -> tuple[SeatGroups, tuple]:
        play_key, learn_key, choose_key = jax.random.split(key, 3)
        lineup = Lineup(tree_index(sides.focal.policies, 0), sides.others.policies, seat)
        play, after = _play(game, estimator, lineup, sides, play_key)
        with jax.named_scope(UNCOUNTED):
            scores = scorer and _mean_rewards(scorer.play(game, lineup, play_key))
        learned = _learn(game, sides, replace_unchecked(play, memories=None), seat, learn_key)
        pairs = zip(after, learned, strict=True)
        after = SeatGroups(*(dataclasses.replace(side, learners=new) for side, new in pairs))
        return _choose_tables(game, after, lineup, choose_key), (play, lineup, scores)

    focal_key, others_key, stages_key = jax.random.split(key, 3)
    episodes = estimator.batch if isinstance(estimator, Sampled) else 1
    seats = seats_from(seat, game.agents)
    start = SeatGroups(
        sides.focal.reset(game, seats[:1], episodes, focal_key),
        sides.others.reset(game, seats[1:], episodes, others_key),
    )
    _, (plays, lineups, scores) = filter_scan(stage, start, jax.random.split(stages_key, stages))
    rewards = eqx.filter_vmap(_mean_rewards)(plays) if scorer is None else scores
    return Stages(rewards, plays, lineups, jnp.concatenate([side.shaper_mask for side in sides]))


def training_rewards(estimator: Estimator, stages: Any) -> Float[Array, "trial stage agent"]:
    """Return the rewards that shapers train on in a batch of `Stages`: those of the estimator."""
    rewards = stages.rewards
    if _scorer_for(estimator) is not None:
        rewards = eqx.filter_vmap(eqx.filter_vmap(_mean_rewards))(stages.plays)
    return mixed_by(estimator, rewards, agent_axis=2)


def mixed_by(
    estimator: Estimator, rewards: Float[Array, "*shape"], agent_axis: int
) -> Float[Array, "*shape"]:
    """Mix the agents' rewards by the estimator's `prosociality`, as its own losses do."""
    if not isinstance(estimator, Sampled | Exact) or estimator.prosociality is None:
        return rewards
    mixed = maths.mixed_rewards(jnp.moveaxis(rewards, agent_axis, 0), estimator.prosociality)
    return jnp.moveaxis(mixed, 0, agent_axis)


def _scorer_for(estimator: Estimator) -> Estimator | None:
    """Return an estimator that gives the game's own rewards, unless `estimator` is known to."""
    if isinstance(estimator, Exact):
        return Exact(estimator.discount) if overridden(estimator, Exact, "play") else None
    if isinstance(estimator, Sampled):
        return Sampled(estimator.batch) if overridden(estimator, Sampled, "play") else None
    return Sampled(SCORED_EPISODES)


def _mean_rewards(play: Play) -> Float[Array, " agent"]:
    # Exact play would give only a part of their derivative.
    return jax.lax.stop_gradient(play.per_round(play.rewards))


def lineup_views(game: Game, lineup: Lineup) -> Float[Array, "agent view"]:
    """Return the policies as a `MetaPolicy` in each role observes them."""

    def chances(policy: Network, _: Int[Array, ""] | None = None) -> Float[Array, " chance"]:
        return chances_of(policy, game.observation_space)

    theirs = map_agents(chances, lineup.others, jnp.arange(game.agents - 1))
    return views_of(jnp.concatenate([chances(lineup.focal)[None], theirs]))


def _play(
    game: Game, estimator: Estimator, lineup: Lineup, sides: SeatGroups, key: PRNGKeyArray
) -> tuple[Play, SeatGroups]:
    """Play one stage. Return its batch, and the sides with their memories of it."""
    if not any(side.lasting_memory for side in sides):
        return estimator.play(game, lineup, key), sides
    if not isinstance(estimator, Sampled) or overridden(estimator, Sampled, "play", "play_on"):
        raise SettingError(
            "estimator.kind",
            f"a trial-long memory needs the play of Sampled, not of {type(estimator).__name__}",
        )
    focal, others = (side.first_memories(estimator.batch) for side in sides)
    first = Memories(tree_index(focal, 0), others)
    play, last = play_with_memories(game, lineup, first, estimator.batch, key)
    return play, SeatGroups(
        sides.focal.remembering(tree_broadcast(last.focal, 1)),
        sides.others.remembering(last.others),
    )


def _learn(
    game: Game, sides: SeatGroups, play: Play, seat: Int[Array, ""], key: PRNGKeyArray
) -> tuple[Agent | None, Agent | None]:
    """Update each side's learners once, from `play` or from batches of their own."""
    met, keys = [side.as_opponents() for side in sides], jax.random.split(key, game.agents)
    roles = jnp.arange(game.agents)

    def of_side(side: SeatGroup, own: slice, opposite: Agent) -> Agent | None:
        if side.learners is None or (rule := side.rule) is None:
            return None

        def learn(agent: Agent, role: Int[Array, ""], key: PRNGKeyArray) -> Agent:
            others = opposite
            if side.seats > 1:
                everyone = Population.mix(list(map(Population, met))).agents
                others = tree_index(everyone, seats_from(role, game.agents)[1:])
            if side.shares_batch:
                result = rule.learn_from(game, agent, others, play, known_valid(role), key)
            else:
                result = rule.improve(game, agent, others, (seat + role) % game.agents, key)
            return replace(checked_update(agent, result)[0], updates=agent.updates + 1)

        return map_agents(learn, side.learners, roles[own], keys[own])

    return of_side(sides.focal, slice(1), met[1]), of_side(sides.others, slice(1, None), met[0])


def _choose_tables(game: Game, sides: SeatGroups, played: Lineup, key: PRNGKeyArray) -> SeatGroups:
    if not any(side.has_meta_policies for side in sides):
        return sides
    views, keys = lineup_views(game, played), jax.random.split(key)
    return SeatGroups(
        sides.focal.with_next_tables(views[:1], keys[0]),
        sides.others.with_next_tables(views[1:], keys[1]),
    )
