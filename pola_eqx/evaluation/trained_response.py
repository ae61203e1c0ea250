"""Training a responder against a frozen agent, to judge that agent."""

from collections.abc import Callable
from functools import partial
from typing import Annotated

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from pola_eqx.core.axes import Index, replace_unchecked
from pola_eqx.core.settings import Configured, Scalar, Setting, as_scalar
from pola_eqx.distributions.parts import choice_counts
from pola_eqx.estimators.episodes import Episodes, play_rounds
from pola_eqx.estimators.play import Lineup
from pola_eqx.games.base import Game
from pola_eqx.learners.responder import Responder, reader_of, spread_of
from pola_eqx.networks.base import Network, NetworkWrapper

RATE = 0.02
# It only quietens the gradient: responders are scored under the discount of their tool.
TRAINING_DISCOUNT = 0.96
GAE_LAMBDA = 0.5
# It falls to 0 with the rate. With much less, a responder settles on always defecting.
ENTROPY_BONUS = 1.5
# Without it, one that has learned never to cross a harsh agent does not try the last round either.
BARRIER = 0.1
# Rewards are enlarged while a responder has more entropy than this, and they have less spread.
_UNDECIDED, _LEAST_SPREAD = 0.5, 0.25
# The chance that training leaves costs as much as a small gain, but may hide a responder's faults.
# So it plays with the factor on its logits that earns more over some further batches.
_SHARPNESS, _TRIAL_BATCHES = (1.0, 30.0), 16

# The game, a responder's co-players, its seat, and the role of the agent among those.
Place = tuple[Game, Network, Index, Index]
_Carry = tuple[Responder, Scalar]  # with the factor on its own rewards


class ResponderTraining(Configured):
    """The size of a responder and of its training."""

    updates: Annotated[int, Setting("Steps of Adam.", 1)]
    batch: Annotated[int, Setting("Episodes behind a step.", 2)]
    hidden: Annotated[int, Setting("Units in each layer.", 1)]
    rate: Annotated[Scalar, Setting("Adam's first rate.", 0)] = eqx.field(
        default=RATE, converter=as_scalar
    )

    def train(
        self,
        game: Game,
        policy: Network,
        draw_place: Callable[[PRNGKeyArray], Place],
        key: PRNGKeyArray,
        discount: Scalar | float = TRAINING_DISCOUNT,
        endless_rounds: int | None = None,
    ) -> Callable[[Place, PRNGKeyArray], Network]:
        """Train against `policy`, and return the function that seats the responder in a place.

        It plays whole episodes and knows their end, or else `endless_rounds` of a game with none.
        """
        first_key, key = jax.random.split(key)
        ends, rounds = endless_rounds is None, endless_rounds or game.rounds

        def step(update: Int[Array, ""], carry: _Carry) -> _Carry:
            responder, factor = carry
            place_key, reader_key, play_key = jax.random.split(jax.random.fold_in(key, update), 3)
            table, others, seat, role = draw_place(place_key)
            reader = reader_of(table, policy, seat, role, reader_key, ends)
            lineup = Lineup(responder.policy(table, reader), others, seat)
            play, _ = play_rounds(table, lineup, None, rounds, self.batch, play_key)
            play = replace_unchecked(play, rewards=play.rewards.at[0].multiply(factor))
            factor *= jnp.where(_has_small_stakes(play, responder.critic.scale), 1.2, 1)
            fading = 1 - update / as_scalar(self.updates)
            responder, _ = responder.learn(
                play,
                reader,
                role,
                discount=as_scalar(discount),
                gae_lambda=as_scalar(GAE_LAMBDA),
                rate=fading * self.rate,
                entropy_bonus=fading**2 * ENTROPY_BONUS,
                barrier=BARRIER,
            )
            return responder, factor

        untrained = Responder.create(game, policy, self.hidden, first_key, ends)
        trained, _ = jax.lax.fori_loop(0, self.updates, step, (untrained, as_scalar(1)))

        def seated(sharpness: Scalar, place: Place, key: PRNGKeyArray) -> Network:
            table, _, seat, role = place
            reader = reader_of(table, policy, seat, role, key, ends)
            return _Sharpened(trained.policy(table, reader), sharpness)

        def earned(sharpness: Scalar, batch: Int[Array, ""]) -> Scalar:
            place_key, reader_key, play_key = jax.random.split(jax.random.fold_in(key, batch), 3)
            table, others, seat, _ = place = draw_place(place_key)
            lineup = Lineup(seated(sharpness, place, reader_key), others, seat)
            play, _ = play_rounds(table, lineup, None, rounds, self.batch, play_key)
            weights = as_scalar(1 if ends else discount) ** jnp.arange(rounds, dtype=float)
            return weights @ play.rewards[0].mean(axis=1)

        if choice_counts(game.action_distribution) is None:  # its outputs are not all logits
            return partial(seated, as_scalar(1))
        options, batches = jnp.array(_SHARPNESS), self.updates + jnp.arange(_TRIAL_BATCHES)
        trials = jax.lax.map(lambda x: jax.lax.map(partial(earned, x), batches).mean(), options)
        return partial(seated, options[trials.argmax()])


class _Sharpened(NetworkWrapper):
    sharpness: Scalar

    def __call__(
        self, memory: PyTree[Array], observation: Float[Array, " feature"]
    ) -> tuple[PyTree[Array], Float[Array, " output"]]:
        memory, logits = self.policy(memory, observation)
        return memory, self.sharpness * logits


def _has_small_stakes(play: Episodes, scale: Scalar) -> Bool[Array, ""]:
    """Tell if the entropy bonus would drown the rewards between which a responder now chooses.

    The `scale` of random play may be that of another seat, or of a disaster that is easily avoided.
    """
    spread = spread_of(play, play.rewards[:1]) / scale
    is_undecided = play.per_round(play.entropy(play.log_policy[0])) > _UNDECIDED
    return is_undecided & (spread > 0) & (spread < _LEAST_SPREAD)
