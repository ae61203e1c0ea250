"""The trial: a shaper meets learners that start afresh, learn for M stages, and are thrown away.

| At the end of | These reset | These persist |
|---|---|---|
| a stage | the game | the learners' weights and optimisers; the shapers' state |
| a trial | the learners' weights and optimisers; the shapers' state | the shapers' weights |

A shaper's state is its memory, if that lasts the trial, or the table of a `MetaPolicy`.
"""

from dataclasses import KW_ONLY
from typing import Annotated, Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from pola_eqx.agents.agent import Agent, NetworkMaker
from pola_eqx.agents.population import Population
from pola_eqx.core.axes import Batched, tree_broadcast
from pola_eqx.core.settings import Configured, Scalar, Setting, as_optional_scalar
from pola_eqx.errors import SettingError
from pola_eqx.estimators.base import Estimator
from pola_eqx.games.base import Game
from pola_eqx.learners.base import Learner
from pola_eqx.learners.ppo import PPO
from pola_eqx.learners.table import Table
from pola_eqx.learners.update import Algorithm, check_sizes
from pola_eqx.trials.seat_group import SeatGroup
from pola_eqx.trials.stages import SeatGroups, Stages, play_stages


class Trial(Configured):
    """The learners that a shaper meets over a whole learning run, and that run's length.

    In each stage everyone plays one batch, or is valued exactly. Then each learner takes one
    update: from that batch if its rule has a `learn_from`, and otherwise by its `improve`.

    Attributes:
        learner: The learners' rule.
        policy: Makes a learner's policy, as in `Population.create`. Without it, learners start as
            copies of the shaper's co-players.
        critic: Makes a learner's critic, if it needs one.
        estimator: Plays the stages, if the rule has no estimator of its own to do so.
    """

    learner: Learner
    _: KW_ONLY
    policy: NetworkMaker | None = eqx.field(default=None)
    critic: NetworkMaker | None = eqx.field(default=None)
    estimator: Estimator | None = eqx.field(default=None)
    stages: Annotated[int, Setting("Stages in a trial (M).", 1)] = 100
    shapers: Annotated[int, Setting("Seats that shapers take. Learners take the rest.", 1)] = 1
    learner_share: Annotated[
        Scalar | None, Setting("Share of trials with learners (p). The rest have none.", 0, 1)
    ] = eqx.field(default=None, converter=as_optional_scalar)
    learner_share_decay: Annotated[
        Scalar | None, Setting("What each update takes off that share.", 0, 1)
    ] = eqx.field(default=None, converter=as_optional_scalar)

    def __check_init__(self) -> None:
        name, own = type(self.learner).__name__, self.learner.parts().estimator
        if self.learner.order != "simultaneous":
            raise SettingError("trial.learner.order", "a trial's learners all update at once")
        if self.estimator is None and own is None:
            raise SettingError("estimator", f"is needed to play the stages, as {name} has none")
        if self.estimator is not None and own is not None:
            raise SettingError("estimator", f"would be ignored: that of {name} plays the stages")
        if getattr(self.stage_estimator, "episodes_at_once", None) is not None:
            raise SettingError("estimator.episodes_at_once", "a stage plays its batch whole")
        if self.policy is None and self.critic is not None:
            raise SettingError("critic", "would be ignored: without a policy, learners are copies")

    @property
    def stage_estimator(self) -> Estimator:
        """The estimator that plays the stages."""
        estimator: Any = self.estimator or self.learner.parts().estimator
        return estimator

    def play(
        self, shaper: Agent, table: Table, key: PRNGKeyArray, *, lasting_memory: bool = False
    ) -> Stages:
        """Play one trial. Map this over keys for more.

        Args:
            shaper: The agent in question.
            table: Its seat, and the agents of its population that supply any other shapers.
            key: Decides the learners' first weights, which seats they take, and all play.
            lasting_memory: Whether shapers begin each stage with the memories that the last one
                left, one for each episode of the batch.

        Returns:
            `rewards[stage, role]` per round, the stages' `plays` and `lineups` as batches, and
            `is_shaper[role]`. The shaper has role 0. Compiled code drops what it does not use.
            No derivative passes through `rewards`: for one, take the estimator's `policy_loss`
            on each of the `plays`.
        """
        game = table.game
        self._check(game)
        learners_key, seats_key, key = jax.random.split(key, 3)
        has_shapers = self.shapers > 1 or self._has_trials_without_learners
        others = SeatGroup(
            shapers=table.others if has_shapers else None,
            learners=self.first_learners(game, table.others, learners_key),
            rule=self.learner,
            is_shaper=self._draw_shapers(game, shaper.updates, seats_key) if has_shapers else None,
            shares_batch=self.learner._supports_learn_from(),
            lasting_memory=lasting_memory and has_shapers,
        )
        focal = SeatGroup(shapers=tree_broadcast(shaper, 1), lasting_memory=lasting_memory)
        sides = SeatGroups(focal, others)
        return play_stages(game, self.stage_estimator, sides, table.seat, self.stages, key)

    def first_learners(
        self, game: Game, others: Batched[Agent, "other"], key: PRNGKeyArray
    ) -> Batched[Agent, "other"]:
        """Create the learners as they start. Their rule's state is made afterwards.

        Args:
            game: The game.
            others: The shaper's co-players, whose seats and data the learners take.
            key: A random key for this trial.

        Returns:
            A learner for each of those seats.
        """
        if self.policy is None:
            return others.without_state()
        learners = Population.create(
            game,
            policy=self.policy,
            critic=self.critic,
            action_values=any(x.action_values for x in self.learner.parts().layers),
            count=game.agents - 1,
            key=key,
        )
        return learners.annotate(data=others.data).agents

    @property
    def _has_trials_without_learners(self) -> bool:
        return self.learner_share is not None or self.learner_share_decay is not None

    def _check(self, game: Game) -> None:
        if self.shapers >= game.agents:
            raise SettingError(
                "trial.shapers",
                f"must leave a learner one of the {game.agents} seats, got {self.shapers}",
            )
        check_sizes(self.learner, game, game.agents)

    def _draw_shapers(
        self, game: Game, updates: Int[Array, ""], key: PRNGKeyArray
    ) -> Bool[Array, " other"]:
        """Draw which of the other seats hold shapers."""
        seats_key, share_key = jax.random.split(key)
        is_shaper = jnp.zeros(game.agents - 1, dtype=bool)
        if self.shapers > 1:
            is_shaper = jax.random.permutation(seats_key, game.agents - 1) < self.shapers - 1
        share = 1 if self.learner_share is None else self.learner_share
        if self.learner_share_decay is not None:
            share -= self.learner_share_decay * updates
        return is_shaper | (jax.random.uniform(share_key) >= share)


def annealing_warnings(learner: Algorithm, updates: int, setting: str = "updates") -> list[str]:
    """Name each rule whose rates reach 0 before its last update, or before its trial ends.

    Args:
        learner: An algorithm, whose trials are searched too.
        updates: How many updates it is to make.
        setting: The name under which the user chose that number.
    """
    warnings = [
        f"Warning: {type(rule).__name__} learns nothing after anneal_updates={last}, when its "
        f"rates reach 0, but {setting}={updates}."
        for rule in learner.parts().layers
        if isinstance(rule, PPO) and (last := rule.anneal_updates) is not None and last < updates
    ]
    for trial in jax.tree.leaves(learner, is_leaf=lambda node: isinstance(node, Trial)):
        if isinstance(trial, Trial):
            warnings += annealing_warnings(trial.learner, trial.stages, "trial.stages")
    return list(dict.fromkeys(warnings))
