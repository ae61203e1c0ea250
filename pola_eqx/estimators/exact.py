"""Losses from the exact values of a game that is a Markov chain, over an endless horizon."""

from typing import Annotated

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from pola_eqx.core.axes import Index, replace_unchecked, seats_from
from pola_eqx.core.overrides import overridden
from pola_eqx.core.settings import Scalar, Setting, as_optional_scalar, as_scalar
from pola_eqx.distributions import log_probs
from pola_eqx.errors import SettingError
from pola_eqx.estimators import maths
from pola_eqx.estimators.base import PROSOCIALITY, Estimator, ExactPlay, LogPolicy, Values
from pola_eqx.estimators.play import Lineup, check_lineup, guard_role, replay_lineup
from pola_eqx.estimators.reputations import expected_labels
from pola_eqx.games.base import Game
from pola_eqx.games.chain import Chain, precise_product, total_of
from pola_eqx.games.shapes import has_plain_actions
from pola_eqx.games.society.game import Society
from pola_eqx.networks.base import Network, remembers


class Visits(ExactPlay):
    """One round from every state of `chain`: the states take the place of episodes.

    `visits[s, t]` counts the discounted visits to t from s, and carries no gradient.
    """

    chain: Chain
    seats: Int[Array, " agent"]
    visits: Float[Array, "episode episode"]

    def per_round(self, values: Float[Array, "*agent 1 state"]) -> Float[Array, "*agent"]:
        return precise_product(values[..., 0, :], self.visits[-1]) / self.visits[-1].sum()

    def returns(self) -> Float[Array, " agent"]:
        return precise_product(self.rewards[:, 0], self.visits[-1])

    def _value(self, role: Index, log_policy: LogPolicy) -> Scalar:
        chain, seat, own = self.chain, self.seats[role], log_policy[:, 0]
        total = jax.tree.map(
            lambda total, new, old: total + (new - old),
            total_of(chain, self.seats, self.log_policy[:, :, 0]),
            chain.term(seat, own),
            chain.term(seat, self.log_policy[role, :, 0]),
        )
        transitions = chain.transitions(total)
        # Every role, and every derivative, solves the Bellman equation with one shared inverse.
        state_values = jax.lax.custom_linear_solve(
            lambda v: v - self.discount * precise_product(transitions, v),
            chain.rewards(seat, own, total),
            solve=lambda _, b: precise_product(self.visits, b),
            transpose_solve=lambda _, b: precise_product(b, self.visits),
        )
        return state_values[-1]


class Exact(Estimator[ExactPlay]):
    """Computes losses without sampling, in a game that supplies its `chain` or in a `Society`.

    The loss is minus the discounted return over an endless horizon, and the divergence sums over
    states. Neither is normalised, which the published rates assume. Policies must have no memory,
    and no critic is needed.
    """

    discount: Annotated[Scalar, Setting("Discount per round (gamma).", 0, 0.9999)] = eqx.field(
        default=0.96, converter=as_scalar
    )
    prosociality: Annotated[Scalar | None, PROSOCIALITY] = eqx.field(
        default=None, converter=as_optional_scalar, kw_only=True
    )

    @property
    def treats_roles_alike(self) -> bool:
        return True

    @property
    def divergence_is_flat(self) -> bool:
        return True

    def play(self, game: Game, lineup: Lineup, key: PRNGKeyArray) -> ExactPlay:
        check_lineup(game, lineup)
        if remembers(lineup.focal) or remembers(lineup.others):
            raise SettingError(
                "policy.kind", "exact values need policies without memory, scripted ones included"
            )
        if isinstance(game, Society) and not overridden(game, Society, "chain"):
            return expected_labels(game, lineup, self.discount)
        chain = chain_of(game)
        seats = seats_from(lineup.seat, game.agents)
        seen = chain.observations[seats, None]
        log_policy = replay_lineup(lineup, seen)
        by_state = log_policy[:, :, 0]
        total = total_of(chain, seats, by_state)
        rewards = jax.vmap(chain.rewards, in_axes=(0, 0, None))(seats, by_state, total)
        rewards, metrics = jax.tree.map(
            lambda values: values[:, None], (rewards, jax.vmap(chain.metrics)(by_state))
        )
        discounted = jax.lax.stop_gradient(self.discount * chain.transitions(total))
        visits = inverse(jnp.eye(len(discounted)) - discounted)
        solved_for = rewards, log_policy
        return Visits(
            log_policy, rewards, seen, metrics, solved_for, self.discount, chain, seats, visits
        )

    def policy_loss(
        self, play: ExactPlay, role: Index, log_policy: LogPolicy, values: Values | None
    ) -> Scalar:
        value = play.discounted_return(role, log_policy, self.discount)
        if self.prosociality is not None:  # the co-players' values depend on `log_policy` too
            own = replace_unchecked(play, log_policy=play.log_policy.at[role].set(log_policy))
            returns = jax.vmap(own._value)(jnp.arange(len(own.log_policy)), own.log_policy)
            value = maths.mixed_rewards(returns.at[role].set(value), self.prosociality)[role]
        return -guard_role(play, role, value)

    def critic_loss(self, critic: Network, play: ExactPlay, role: Index) -> tuple[Scalar, Values]:
        """Return zero: exact values need no critic, so one that is there stays as it is."""
        return as_scalar(0), jnp.zeros_like(play.rewards[0])

    def divergence(self, play: ExactPlay, old: LogPolicy, new: LogPolicy) -> Scalar:
        return log_probs.fine_kl_divergence(old, new).sum()

    def imitation_loss(self, play: ExactPlay, role: Index, log_policy: LogPolicy) -> Scalar:
        return guard_role(play, role, self.divergence(play, play.log_policy[role], log_policy))


def chain_of(game: Game) -> Chain:
    """Return `game.chain()`, or raise if the actions are masked or not discrete."""
    chain = game.chain()
    if not has_plain_actions(game):
        raise SettingError(
            "estimator.kind", "exact values need discrete actions without masks: use 'sampled'"
        )
    return chain


# One at a time: two batched factorisations at once deadlock XLA on a two-core machine.
@jax.custom_batching.sequential_vmap
def inverse(matrix: Float[Array, "state state"]) -> Float[Array, "state state"]:
    """Invert a matrix."""
    return jnp.linalg.inv(matrix)
