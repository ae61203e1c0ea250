"""Proximal LOLA (Zhao et al., 2022), in the order of the paper's POLA-DiCE.

Agent i has the policy θ_i, and its co-players θ_j. L is an agent's own loss, C its critic's, and D
a divergence between two policies. One update, starting from x = θ_i, repeats M outer steps:

    inner loop, K times from φ_j = θ_j:   φ_j ← φ_j - η ∇_φj [L_j(x, φ) + β_in D(θ_j, φ_j)]
    outer step, through the inner loop:   x   ← x   - α ∇_x  [L_i(x, φ(x)) + β_out D(θ_i, x)]
    critic's step, on the same batch:     V_i ← V_i - α_v ∇ C_i

The estimator defines L, C and D. From sampled play, L is the Loaded DiCE loss, C the squared error
of the critic's values, and D the KL divergence on the batch's histories.
"""

from dataclasses import KW_ONLY
from typing import Annotated, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from pola_eqx.agents.agent import Agent
from pola_eqx.core.axes import Batched
from pola_eqx.core.loops import filter_scan, filter_while
from pola_eqx.core.overrides import claim, overridden
from pola_eqx.core.settings import Scalar, Setting, as_optional_scalar, as_scalar
from pola_eqx.estimators.play import Play
from pola_eqx.games.base import Game
from pola_eqx.learners.base import POLA_LOOPS, SAFE_OVERRIDES
from pola_eqx.learners.gradient import (
    GradientLearner,
    StepResult,
    gradient_step,
    kl_metrics,
    maybe_reset_optimizer,
)
from pola_eqx.learners.losses import Experience, LossAux, co_player_gradients, rollout_and_loss
from pola_eqx.learners.optimizer import INNER_RATE, sgd_step
from pola_eqx.learners.sharing import MEMBER_AXIS
from pola_eqx.learners.table import CoPlayers, Others, Seat, Table, same_table
from pola_eqx.learners.update import UpdateResult
from pola_eqx.networks.base import Network


class _OuterCarry(NamedTuple):
    """Scan carry. It keeps the last batch, so that the KL metrics are computed after the loop."""

    agent: Agent
    play: Play
    totals: dict[str, Scalar]
    step: Int[Array, ""]
    converged: Bool[Array, ""]


class POLA(GradientLearner):
    """Shapes its co-players' learning with proximal steps, which do not depend on parametrisation.

    Both loops take several steps, each penalised by the divergence from where the loop began. The
    defaults are the published settings for the iterated prisoner's dilemma. For a variant,
    override `inner_loss`, `outer_loss` or `divergence`.
    """

    _: KW_ONLY
    inner_steps: Annotated[int, Setting("Imagined steps of the co-players (K).", 0)] = 2
    inner_rate: Annotated[Scalar, INNER_RATE] = eqx.field(default=0.005, converter=as_scalar)
    inner_beta: Annotated[Scalar, Setting("Penalty on the co-players' divergence.", 0)] = eqx.field(
        default=10.0, converter=as_scalar
    )
    inner_critic_learns: Annotated[
        bool, Setting("Step the imagined co-players' critics too, at critic_rate.")
    ] = True
    outer_steps: Annotated[int, Setting("Steps of an agent in one update (M).", 1)] = 200
    outer_beta: Annotated[Scalar, Setting("Penalty on the agent's own divergence.", 0)] = eqx.field(
        default=100.0, converter=as_scalar
    )
    outer_rate_decay: Annotated[
        Scalar, Setting("Share of outer_rate that is lost, linearly, within each update.", 0, 1)
    ] = eqx.field(default=0.0, converter=as_scalar)
    outer_tolerance: Annotated[
        Scalar | None, Setting("End the outer steps with the first that diverges less.", 0)
    ] = eqx.field(default=None, converter=as_optional_scalar)

    def inner_loss(self, experience: Experience) -> Scalar:
        """Compute the inner objective, L_j + β_in D(θ_j, φ_j), of an imagined co-player.

        Args:
            experience: That co-player's side of a batch. Its `anchor` is θ_j.

        Returns:
            The loss, as a function of `experience.log_policy`.
        """
        kl = self.divergence(experience.play, experience.anchor, experience.log_policy)
        return self.policy_loss(experience) + self.inner_beta * kl

    def inner_loop(self, agent: Agent, table: Table, keys: Batched[Array, " step"]) -> Table:
        """Imagine the co-players learning from the agent: K plain steps, all at once.

        Args:
            agent: The shaper, whose policy is x.
            table: Its seat, and its co-players θ_j.
            keys: A random key for each step's batch.

        Returns:
            The table with the imagined co-players φ(x), differentiable in x.
        """
        # Only a later inner step would read what the critics have learned.
        critics_learn = self.inner_critic_learns and self.inner_steps > 1

        def inner_step(imagined: Table, key: PRNGKeyArray, is_first: bool = False) -> Table:
            # At the first step φ_j = θ_j, where a KL penalty is flat and need not be computed.
            loss = self.policy_loss if is_first and self._penalty_is_flat() else self.inner_loss
            gradients = co_player_gradients(
                loss,
                self.estimator,
                agent,
                imagined,
                key,
                anchors=table.others.policy,
                of_critics=critics_learn,
            )
            return imagined.with_others(
                policy=sgd_step(imagined.others.policy, gradients.policies, self.inner_rate),
                critic=sgd_step(imagined.others.critic, gradients.critics, self.critic_rate),
            )

        if self.inner_steps == 0:
            return table
        # The first step's weights do not depend on x, so outside the loop it costs no Hessian.
        imagined = inner_step(table, keys[0], is_first=True)
        if self.inner_steps == 2:  # the published case, which a loop would only slow to compile
            return inner_step(imagined, keys[1])
        if self.inner_steps > 2:
            imagined, _ = filter_scan(lambda *args: (inner_step(*args), None), imagined, keys[1:])
        return imagined

    def outer_loss(self, experience: Experience) -> Scalar:
        """Compute the outer objective, L_i + β_out D(θ_i, x), which the shaper descends.

        Args:
            experience: Its side of a batch among the imagined co-players. Its `anchor` is θ_i.

        Returns:
            The loss, as a function of `experience.log_policy`.
        """
        kl = self.divergence(experience.play, experience.anchor, experience.log_policy)
        return self.policy_loss(experience) + self.outer_beta * kl

    def objective(
        self, agent: Agent, anchor: Network, table: Table, keys: Batched[Array, " batch"]
    ) -> tuple[Scalar, LossAux]:
        """Compute the outer loss among co-players who have learned from the agent.

        Args:
            agent: The shaper, whose policy is x.
            anchor: Its policy when the update began, θ_i.
            table: Its seat, and its co-players θ_j.
            keys: A random key for each inner step's batch, and one for the last batch.

        Returns:
            The loss, and that last batch with the gradient of the critic's loss C_i on it.
        """
        imagined = self.inner_loop(agent, table, keys[:-1])
        return rollout_and_loss(self.outer_loss, self.estimator, agent, imagined, keys[-1], anchor)

    def outer_loop(
        self, agent: Agent, co_players: CoPlayers, key: PRNGKeyArray
    ) -> tuple[Agent, dict[str, Scalar]]:
        """Make one update: M steps of the agent's policy and critic, in a pool or out of one.

        Args:
            agent: The shaper, whose policy is θ_i.
            co_players: `co_players(step)` is the `Table` of that outer step.
            key: A random key for this agent and this update.

        Returns:
            The new agent, and the update's metrics.
        """
        anchor, steps, tolerance = agent.policy, self.outer_steps, self.outer_tolerance
        keys = jax.random.split(key, (steps, self.inner_steps + 1))

        def outer_step(carry: _OuterCarry, _: None = None) -> tuple[_OuterCarry, None]:
            table = co_players(carry.step)
            # The policy's outer step at α, and the critic's step down ∇ C_i at α_v.
            new = gradient_step(
                self,
                lambda agent: self.objective(agent, anchor, table, keys[carry.step]),
                carry.agent,
                share_of_rate=1 - self.outer_rate_decay * (as_scalar(carry.step) / steps),
            )
            totals = jax.tree.map(jnp.add, carry.totals, new.metrics)
            converged = carry.converged if tolerance is None else self._step_kl(new) < tolerance
            return _OuterCarry(new.agent, new.play, totals, carry.step + 1, converged), None

        start = self._init_carry(agent, co_players(0), key)
        if tolerance is None:  # only a loop of fixed length can be differentiated, as in a trial
            end, _ = filter_scan(outer_step, start, length=steps)
        else:
            end = filter_while(
                lambda x: (x.step < steps) & ~x.converged, lambda x: outer_step(x)[0], start
            )
        metrics = {name: total / end.step for name, total in end.totals.items()}
        if tolerance is not None:
            metrics["outer_steps"] = as_scalar(end.step)
        table, looks_ahead = co_players(end.step - 1), self.inner_steps > 0
        kl = kl_metrics(self, agent, end.agent, table, end.play, looks_ahead=looks_ahead)
        return end.agent, metrics | kl

    def improve(
        self, game: Game, agent: Agent, others: Others, seat: Seat, key: PRNGKeyArray
    ) -> UpdateResult:
        return self.outer_loop(agent, same_table(Table(game, others, seat)), key)

    def improve_in_pool(
        self, agent: Agent, co_players: CoPlayers, key: PRNGKeyArray
    ) -> tuple[Agent, dict[str, Scalar]]:
        if self.outer_steps == 1:  # so that its one table is drawn only once
            co_players = same_table(co_players(0))
        return self.outer_loop(agent, co_players, key)

    def ignored_settings(self, agent: Agent) -> dict[str, str]:
        ignored = {}
        if self.inner_steps == 0:
            ignored["inner_rate"] = "inner_steps is 0"
        if self.inner_steps < 2:
            later_steps = ["inner_critic_learns"]
            if self._penalty_is_flat() or self.inner_steps == 0:
                later_steps.append("inner_beta")
            ignored |= dict.fromkeys(later_steps, "it acts from the second inner step on")
        if self.outer_steps < 2:
            later_steps = ["outer_rate_decay", "outer_tolerance"]
            if self._penalty_is_flat():
                later_steps.append("outer_beta")
            ignored |= dict.fromkeys(later_steps, "it acts from the second outer step on")
        if self.inner_steps < 2 and self.outer_steps < 2:
            ignored["estimator.reverse_kl"] = "a single step has no penalty"
        return ignored | super().ignored_settings(agent)

    def _init_carry(self, agent: Agent, table: Table, key: PRNGKeyArray) -> _OuterCarry:
        if overridden(self, POLA, "objective"):  # it may play other batches, and add metrics
            keys = jax.random.split(key, self.inner_steps + 1)
            _, aux = eqx.filter_eval_shape(self.objective, agent, agent.policy, table, keys)
            dummy_batch, names = aux.play, list(aux.metrics)
        else:  # the same, without tracing the inner loop again
            play = self.estimator.part().play
            dummy_batch = eqx.filter_eval_shape(play, table.game, table.lineup(agent.policy), key)
            names = [] if agent.critic is None else ["critic_loss"]
        return _OuterCarry(
            agent=maybe_reset_optimizer(self, agent, table.game, key),
            play=jax.tree.map(jnp.zeros_like, dummy_batch),
            totals=dict.fromkeys([*names, "gradient_norm"], as_scalar(0)),
            step=jnp.zeros((), dtype=int),
            converged=jnp.array(False),
        )

    def _step_kl(self, step: StepResult) -> Scalar:
        """Return the divergence of one outer step, in whichever direction is the larger."""
        play = step.play
        old, new = play.log_policy[0], play.replay_policy(step.agent.policy, 0)
        kl = jnp.maximum(self.divergence(play, old, new), self.divergence(play, new, old))
        # Agents that share weights take the same steps, so they must stop together.
        return jax.lax.pmax(kl, MEMBER_AXIS) if step.agent.is_sharing else kl

    @claim(
        survives={*SAFE_OVERRIDES, *POLA_LOOPS, "improve"} - {"inner_loss", "divergence"},
        otherwise=False,
    )
    def _penalty_is_flat(self) -> bool:
        """Return True if the penalty has no gradient at the anchor, as a KL divergence has none."""
        return self.estimator.divergence_is_flat
