"""Losses from sampled episodes: Loaded DiCE with a critic, and plain DiCE without."""

import dataclasses
from collections.abc import Callable
from typing import Annotated, NoReturn, SupportsIndex

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from pola_eqx.core.axes import Index, replace_unchecked, tree_index
from pola_eqx.core.loops import remat
from pola_eqx.core.overrides import claim, overridden
from pola_eqx.core.settings import Scalar, Setting, as_optional_scalar, as_scalar, checked_count
from pola_eqx.distributions import log_probs
from pola_eqx.distributions.parts import choice_counts, joint_choices
from pola_eqx.errors import AxisError, SettingError
from pola_eqx.estimators import maths
from pola_eqx.estimators.base import (
    ALL_BUT_PLAY,
    PROSOCIALITY,
    Estimator,
    LogPolicy,
    Means,
    Values,
)
from pola_eqx.estimators.episodes import Episodes, play_episodes, play_rounds, samples_of
from pola_eqx.estimators.play import Lineup, Play, check_lineup, distribution_of
from pola_eqx.estimators.rollout import Carry
from pola_eqx.games.base import Game
from pola_eqx.networks.base import Network


def _refuse_play_on(estimator: Estimator, skipped: str) -> NoReturn:
    raise SettingError("estimator", f"play_on would skip {skipped}: override it too")


class Sampled(Estimator[Episodes]):
    """Estimates losses from a batch of episodes, in any game that can be played out.

    The policy's loss is Loaded DiCE with a critic, and plain DiCE without. As the published rates
    assume, losses sum over rounds and the divergence averages over them.
    """

    batch: Annotated[int, Setting("Episodes in a batch (B).", minimum=1)] = 512
    discount: Annotated[Scalar, Setting("Discount per round (gamma).", 0, 1)] = eqx.field(
        default=0.96, converter=as_scalar
    )
    gae_lambda: Annotated[Scalar, Setting("Decay of the advantage estimate (lambda).", 0, 1)] = (
        eqx.field(default=1.0, converter=as_scalar)
    )
    reverse_kl: Annotated[bool, Setting("Use KL(new || old) in place of KL(old || new).")] = False
    episodes_at_once: Annotated[
        int | None, Setting("Bounds memory: a larger batch is played in equal parts.", minimum=1)
    ] = None
    prosociality: Annotated[Scalar | None, PROSOCIALITY] = eqx.field(
        default=None, converter=as_optional_scalar, kw_only=True
    )

    @property
    def treats_roles_alike(self) -> bool:
        return True

    @property
    def divergence_is_flat(self) -> bool:
        return True

    def play(self, game: Game, lineup: Lineup, key: PRNGKeyArray) -> Episodes:
        play = play_episodes(game, lineup, self.batch, key)
        if overridden(self, Sampled, "play"):  # it may use `eqx.tree_at`, which row numbers refuse
            return replace_unchecked(play, observations=play.observations)  # decodes them
        return play

    @claim(survives=ALL_BUT_PLAY, otherwise=_refuse_play_on)
    def play_on(
        self,
        game: Game,
        lineup: Lineup,
        key: PRNGKeyArray,
        start: Carry | None = None,
        *,
        rounds: SupportsIndex | None = None,
    ) -> tuple[Episodes, Carry]:
        """Play a stretch of rounds, from where the last stretch stopped.

        The policies may have learned in between. An episode that has ended stays ended, and no
        other is cut off: how many rounds to play in all is up to the caller.

        Args:
            game: The game.
            lineup: A policy for each of its seats, from the side of the same seat as before.
            key: Decides the actions and the game's chance. Give each stretch a new one.
            start: The carry from the last call. Without it, new episodes begin.
            rounds: The length of this stretch: by default, the game's `rounds`.

        Returns:
            The play of these rounds, and the games' states and policies' memories after them.
            In that play, `replay_policy` starts from the memories that the policies had. `replay`
            starts a critic from its initial memory.
        """
        check_lineup(game, lineup)
        rounds = checked_count("rounds", game.rounds if rounds is None else rounds)
        return play_rounds(game, lineup, start, rounds, self.batch, key)

    def part(self) -> "Sampled":
        if self.episodes_at_once is None:
            return self
        limit = min(self.episodes_at_once, self.batch)
        size = next(size for size in range(limit, 0, -1) if self.batch % size == 0)
        return dataclasses.replace(self, batch=size)

    def averaged(
        self, estimate: Callable[[PRNGKeyArray], tuple[Means, Play]], key: PRNGKeyArray
    ) -> tuple[Means, Play]:
        parts = self.batch // self.part().batch
        if parts == 1:
            return estimate(key)
        estimate_part = remat(estimate)

        def accumulate(carry: tuple[Means, Play], key: PRNGKeyArray) -> tuple[tuple, None]:
            means, play = estimate_part(key)
            total = jax.tree.map(lambda total, mean: total + mean / parts, carry[0], means)
            return (total, jax.lax.stop_gradient(play)), None

        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(estimate_part, key))
        return jax.lax.scan(accumulate, zeros, jax.random.split(key, parts))[0]

    def policy_loss(
        self, play: Episodes, role: Index, log_policy: LogPolicy, values: Values | None
    ) -> Scalar:
        # The joint action's log-probability, with this role's term taken from `log_policy`. As a
        # total less one term, all the agents' losses together cost O(agents).
        played = distribution_of(play)._batch_log_probability(play.log_policy, samples_of(play))
        joint = played.sum(0) - played[role] + play.log_probability(log_policy, role)
        rewards = maths.mixed_rewards(play.rewards, self.prosociality)[role]
        if values is None:
            return maths.dice_loss(joint, rewards, self.discount)
        advantages = maths.advantages(rewards, values, self.discount, self.gae_lambda)
        return maths.loaded_dice_loss(joint, advantages, self.discount)

    def critic_loss(self, critic: Network, play: Episodes, role: Index) -> tuple[Scalar, Values]:
        values = state_values(critic, play, role)
        rewards = maths.mixed_rewards(play.rewards, self.prosociality)[role]
        errors = maths.critic_errors(rewards, values, self.discount)
        return (errors**2).sum(0).mean(), values

    def divergence(self, play: Episodes, old: LogPolicy, new: LogPolicy) -> Scalar:
        pair = (new, old) if self.reverse_kl else (old, new)
        return play.per_round(distribution_of(play)._batch_divergence(*pair))

    def imitation_loss(self, play: Episodes, role: Index, log_policy: LogPolicy) -> Scalar:
        return -play.per_round(play.log_probability(log_policy, role))


def critic_outputs(
    critic: Network, play: Episodes, role: Index
) -> Float[Array, "output state episode"]:
    """Return a value for each state, or from a Q-network one for each action.

    An action of several parts is worth the sum of the Q-network's outputs for them.
    """
    outputs, distribution = play.replay(critic, role), distribution_of(play)
    is_discrete = choice_counts(distribution) is not None
    if len(outputs) != 1 and not (is_discrete and len(outputs) == play.log_policy.shape[1]):
        raise AxisError(f"the critic returns {len(outputs)} values in place of 1")
    if len(outputs) > 1:
        # Floored, since the critic may rule some out itself.
        outputs = mask_illegal_actions(
            joint_choices(distribution, log_probs.floored(outputs)), play, role
        )
    # With rewards and values both zero after an episode's end, so is every term of every loss.
    return jnp.where(play.live[None], outputs, 0)


def mask_illegal_actions(
    by_action: Float[Array, "action state episode"], play: Episodes, role: Index
) -> Float[Array, "action state episode"]:
    """Return `by_action`, with `LOG_ZERO` for the actions that the game did not allow."""
    if play.masks is None:
        return by_action
    distribution = distribution_of(play)
    zero_logits = jnp.zeros((distribution.outputs, *by_action.shape[1:]))
    uniform = distribution._batch_parameters(zero_logits, tree_index(play.masks, role))
    allowed = joint_choices(distribution, uniform) > log_probs.LOG_ZERO / 2
    return jnp.where(allowed, by_action, log_probs.LOG_ZERO)


def state_values(critic: Network, play: Episodes, role: Index) -> Values:
    """Return the baseline V from any critic. For a Q-network, average the allowed actions."""
    outputs = critic_outputs(critic, play, role)
    if len(outputs) == 1:
        return outputs[0]
    return outputs.mean(0, where=outputs > log_probs.LOG_ZERO / 2)
