"""Response shaping: cooperate with one's partners, and make cheating not pay.

An update plays two batches. In the second, a responder φ takes the seat of one co-player. With Ā
the advantage of the table's mean reward, A the agent's own and A^φ the responder's:

    with partners   θ ascends    mean[log π_θ(a_t) Ā_t]
    against φ       θ ascends  w mean[log π_θ(a_t) (A_t + β A^φ_t Σ_{k<t} κ^(t-k) A_k)]
                    φ ascends    mean[log π_φ(b_t) A^φ_t]

Each has an entropy bonus. A responder that trained for good would settle on always defecting, and
the agent would never meet a subtler cheat. So the responders keep starting afresh.

Best Response Shaping (Aghajohari et al., 2024) differentiates through a detective, trained to
respond to any agent. This rule has no such network or gradient: the β term of Advantage Alignment
(Duque et al., 2025) teaches it to retaliate. As the first term is prosocial, the rule designs an
agent, and is no model of selfish learners.
"""

from dataclasses import KW_ONLY
from typing import Annotated, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from pola_eqx.agents.agent import Agent, replace
from pola_eqx.core.axes import (
    Batched,
    Index,
    seats_from,
    tree_broadcast,
    tree_index,
    tree_set,
    tree_where,
)
from pola_eqx.core.settings import Scalar, Setting, as_optional_scalar, as_scalar
from pola_eqx.estimators import maths
from pola_eqx.estimators.episodes import Episodes
from pola_eqx.estimators.play import Lineup, known_valid
from pola_eqx.games.base import Game
from pola_eqx.learners.optimizer import (
    OptimizingLearner,
    clipped_to_norm,
    optimizer_of,
    whole_batch_estimator,
)
from pola_eqx.learners.ppo import ENTROPY_BONUS, MAX_GRADIENT_NORM
from pola_eqx.learners.responder import (
    Actor,
    Critic,
    Responder,
    Training,
    actor_loss,
    reader_of,
)
from pola_eqx.learners.table import Others, Seat, Table
from pola_eqx.learners.update import UpdateResult
from pola_eqx.networks.base import Network
from pola_eqx.networks.one_of import join_networks
from pola_eqx.networks.reading import Revealed
from pola_eqx.networks.replay import output_size


class ResponseShapingState(eqx.Module):
    """The state of `ResponseShaping`.

    Attributes:
        optimizer: That of the policy.
        critic: Values play with the partners.
        responders: The responders as they are now.
        untrained: Their actors as they were made, to which a restart returns.
        updates: This rule's updates, which leaves out any earlier training of the agent.
    """

    optimizer: PyTree[Array]
    critic: Critic
    responders: Batched[Responder, "responder"]
    untrained: Batched[Actor, "responder"]
    updates: Int[Array, ""]


class _Batch(NamedTuple):
    play: Episodes
    role: Index
    advantages: Float[Array, "round episode"]


class ResponseShaping(OptimizingLearner):
    """Learns for the whole table among its partners, and for itself against fresh responders.

    Inside `SelfPlay`, its partners are its own copies. It keeps its own critics, which read the
    policy's memory, so its agents need none.
    """

    uses_critic: ClassVar[bool] = False

    _: KW_ONLY
    critic_rate: Annotated[Scalar, Setting("Learning rate of the partners' critic.", 0)] = (
        eqx.field(default=0.01, converter=as_scalar)
    )
    response_weight: Annotated[Scalar, Setting("Weight of play against responders (w).", 0)] = (
        eqx.field(default=0.75, converter=as_scalar)
    )
    shaping_weight: Annotated[Scalar, Setting("Weight of the shaping term (beta).", 0)] = eqx.field(
        default=0.8, converter=as_scalar
    )
    shaping_decay: Annotated[Scalar, Setting("Decay of one's past advantages (kappa).", 0, 1)] = (
        eqx.field(default=0.9, converter=as_scalar)
    )
    entropy_bonus: Annotated[Scalar, ENTROPY_BONUS] = eqx.field(default=0.0, converter=as_scalar)
    max_gradient_norm: Annotated[Scalar | None, MAX_GRADIENT_NORM] = eqx.field(
        default=1.0, converter=as_optional_scalar
    )
    responders: Annotated[int, Setting("Responders, which take an update each in turn.", 1)] = 1
    restart_every: Annotated[int, Setting("Steps after which a responder starts afresh.", 1)] = 50
    responder_rate: Annotated[Scalar, Setting("Learning rate of the responders.", 0)] = eqx.field(
        default=0.01, converter=as_scalar
    )
    responder_entropy: Annotated[Scalar, Setting("Weight of a responder's entropy.", 0)] = (
        eqx.field(default=0.5, converter=as_scalar)
    )
    hidden: Annotated[int, Setting("Units in each layer of a responder or critic.", 1)] = 64

    def __check_init__(self) -> None:
        whole_batch_estimator(self)

    def initial_state(self, game: Game, agent: Agent, key: PRNGKeyArray) -> ResponseShapingState:
        critic_key, responders_key = jax.random.split(key)
        seen = game.observation_space.size
        features = seen + 2 * output_size(Revealed(agent.policy), seen)
        responders = eqx.filter_vmap(
            lambda key: Responder.create(game, agent.policy, self.hidden, key)
        )(jax.random.split(responders_key, self.responders))
        return ResponseShapingState(
            optimizer_of(self).init(replace(agent, critic=None)),
            Critic.create(game, features, 1, self.hidden, critic_key),
            responders,
            responders.actor.network,
            jnp.zeros((), dtype=int),
        )

    def improve(
        self, game: Game, agent: Agent, others: Others, seat: Seat, key: PRNGKeyArray
    ) -> UpdateResult:
        state, table = agent.learner_state, Table(game, others, seat)
        partners_key, responder_key = jax.random.split(key)
        critic, together = self._with_partners(agent.policy, table, state.critic, partners_key)
        responder = self._next_responder(state)
        responder, against = self._against(agent.policy, table, responder, responder_key)

        def loss(policy: Network) -> Scalar:
            def on(play: Episodes, role: Index, advantages: Array) -> Scalar:
                log_policy = play.replay_policy(policy, role)
                return actor_loss(
                    log_policy, play, role, advantages, self.entropy_bonus, play.entropy
                )

            return on(*together) + self.response_weight * on(*against)

        gradient, norm = clipped_to_norm(
            eqx.filter_grad(loss)(agent.policy), self.max_gradient_norm
        )
        stepped, optimizer = optimizer_of(self).step(
            replace(agent, critic=None), (gradient, None), state.optimizer
        )
        responders = tree_set(state.responders, state.updates % self.responders, responder)
        state = ResponseShapingState(
            optimizer, critic, responders, state.untrained, state.updates + 1
        )
        earned = against.play.per_round(against.play.rewards[0])
        metrics = {"gradient_norm": norm, "responder_earns": earned}
        return replace(agent, policy=stepped.policy, learner_state=state), metrics

    def _with_partners(
        self, policy: Network, table: Table, critic: Critic, key: PRNGKeyArray
    ) -> tuple[Critic, _Batch]:
        """Play the first batch. The critic reads the policy's memory in this seat and the next."""
        estimator = whole_batch_estimator(self)
        play = estimator.play(table.game, table.lineup(policy), key)
        seen = jnp.moveaxis(play.observations[0], -1, 0)
        own, beside = play.replay(Revealed(policy), 0), play.replay(Revealed(policy), 1)
        rewards = play.rewards.mean(0, keepdims=True)
        if estimator.prosociality is not None:
            rewards = maths.mixed_rewards(play.rewards, estimator.prosociality)[:1]
        critic, advantages = critic.learn(
            play,
            jnp.concatenate([seen, own, beside], dtype=float),
            rewards,
            estimator.discount,
            estimator.gae_lambda,
            self.critic_rate,
        )
        return critic, _Batch(play, 0, advantages[0])

    def _next_responder(self, state: ResponseShapingState) -> Responder:
        """Return the responder whose turn it is. Restarts are staggered, so that ages differ."""
        steps, index = divmod(state.updates, self.responders)
        is_due = (steps + index * self.restart_every // self.responders) % self.restart_every == 0
        responder, untrained = tree_index((state.responders, state.untrained), index)
        actor = tree_where(is_due, Training.start(untrained), responder.actor)
        return Responder(actor, responder.critic)

    def _against(
        self, policy: Network, table: Table, responder: Responder, key: PRNGKeyArray
    ) -> tuple[Responder, _Batch]:
        """Play the second batch, from the side of a responder in a random co-player's seat."""
        game, seats, estimator = table.game, table.game.agents, whole_batch_estimator(self)
        seat_key, reader_key, play_key = jax.random.split(key, 3)
        shift = jax.random.randint(seat_key, (), 1, seats)
        seat, role = (table.seat + shift) % seats, known_valid(seats - shift)
        everyone = join_networks([tree_broadcast(policy, 1), table.others.policy], [1, seats - 1])
        rest = tree_index(everyone, seats_from(shift, seats)[1:])
        reader = reader_of(game, policy, seat, role, reader_key)
        play = estimator.play(game, Lineup(responder.policy(game, reader), rest, seat), play_key)
        responder, (theirs, own) = responder.learn(
            play,
            reader,
            role,
            discount=estimator.discount,
            gae_lambda=estimator.gae_lambda,
            rate=self.responder_rate,
            entropy_bonus=self.responder_entropy,
        )
        past = self.shaping_decay * maths.earlier_sums(own, self.shaping_decay)
        return responder, _Batch(play, role, own + self.shaping_weight * past * theirs)

    def ignored_settings(self, agent: Agent) -> dict[str, str]:
        return {"estimator.reverse_kl": "there is no penalty"}
