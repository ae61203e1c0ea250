"""How a shaper imagines its co-players learning from it: step by step, or to first order."""

import abc
from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
import optax
from jax.lax import stop_gradient
from jaxtyping import Array, Float, PRNGKeyArray

from pola_eqx.axes import Batched
from pola_eqx.estimators.base import Estimator
from pola_eqx.estimators.play import Lineup
from pola_eqx.games.base import Game
from pola_eqx.learners.losses import Outcome, co_player_gradients, descend
from pola_eqx.loops import filter_scan
from pola_eqx.network import Network
from pola_eqx.settings import Scalar, Setting

FocalLoss = Callable[[Lineup], tuple[Scalar, Outcome]]
INNER_RATE = Setting("Rate of the imagined co-players (eta).", 0)


class Anticipation(eqx.Module):
    """The co-players take `steps` plain gradient steps at `rate`, all at once."""

    rate: Scalar
    steps: int = eqx.field(static=True)

    @abc.abstractmethod
    def __call__(
        self,
        loss: FocalLoss,
        estimator: Estimator,
        game: Game,
        lineup: Lineup,
        critics: Batched[Network, "other"] | None,
        keys: Batched[Array, "step"],
    ) -> tuple[Scalar, Outcome]:
        """`loss` once the co-players have learned, differentiable in the focal policy."""


class Unrolled(Anticipation):
    """Takes the steps, each penalised by `beta`. Critics learn too, if there is a `critic_rate`."""

    beta: Scalar | None = None
    critic_rate: Scalar | None = None

    def __call__(
        self,
        loss: FocalLoss,
        estimator: Estimator,
        game: Game,
        lineup: Lineup,
        critics: Batched[Network, "other"] | None,
        keys: Batched[Array, "{self.steps}"],
    ) -> tuple[Scalar, Outcome]:
        def step(imagined: tuple, key: PRNGKeyArray, anchors: Network | None) -> tuple:
            policies, critics = imagined
            gradients, critics = co_player_gradients(
                estimator,
                game,
                Lineup(lineup.focal, policies, lineup.seat),
                critics,
                key,
                anchors=anchors,
                beta=self.beta,
                critic_rate=self.critic_rate,
            )
            return descend(policies, gradients, self.rate), critics

        # The first step starts at the anchor, where the penalty is flat, from weights that do not
        # depend on the shaper. Outside the loop it costs neither a divergence nor a Hessian.
        imagined = step((lineup.others, critics), keys[0], None)
        if self.steps == 2:  # the published case, which a loop would only slow to compile
            imagined = step(imagined, keys[1], lineup.others)
        elif self.steps > 2:
            imagined, _ = filter_scan(
                lambda imagined, key: (step(imagined, key, lineup.others), None), imagined, keys[1:]
            )
        return loss(Lineup(lineup.focal, imagined[0], lineup.seat))


class Taylor(Anticipation):
    """One step to first order. Its gradient is ξ - rate (look_ahead h + shaping χ)."""

    steps: int = eqx.field(default=1, static=True, init=False)
    look_ahead: Scalar | int = 1
    shaping: Scalar | int = 1

    def __call__(
        self,
        loss: FocalLoss,
        estimator: Estimator,
        game: Game,
        lineup: Lineup,
        critics: Batched[Network, "other"] | None,
        keys: Batched[Array, "1"],
    ) -> tuple[Scalar, Outcome]:
        (now, h, chi), outcome = taylor_terms(loss, estimator, game, lineup, critics, keys[0])
        return now - self.rate * (self.look_ahead * h + self.shaping * chi), outcome


def taylor_terms(
    loss: FocalLoss,
    estimator: Estimator,
    game: Game,
    lineup: Lineup,
    critics: Batched[Network, "other"] | None,
    key: PRNGKeyArray,
) -> tuple[Float[Array, "3"], Outcome]:
    """Three numbers whose gradients in the focal policy are ξ, h and χ (Letcher et al., 2019).

    h is how the co-players' step changes one's own gradient, and χ how one changes their step.
    The two factors of each come from different batches, so their product is unbiased.
    """
    theirs, _ = co_player_gradients(estimator, game, lineup, critics, key)
    (now, outcome), effect = eqx.filter_value_and_grad(
        lambda others: loss(Lineup(lineup.focal, others, lineup.seat)), has_aux=True
    )(lineup.others)
    h = optax.tree.vdot(effect, stop_gradient(theirs))
    chi = optax.tree.vdot(stop_gradient(effect), theirs)
    return jnp.stack([now, h, chi]), outcome
