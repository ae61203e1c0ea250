"""A lower bound on the best response, from a recurrent policy trained against frozen agents."""

from typing import Annotated

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from pola_eqx.agents.draws import Rows
from pola_eqx.agents.population import Population
from pola_eqx.core.settings import Configured, Scalar, Setting, as_scalar
from pola_eqx.estimators import maths
from pola_eqx.estimators.base import Estimator
from pola_eqx.estimators.episodes import Episodes
from pola_eqx.estimators.play import Lineup
from pola_eqx.estimators.sampled import Sampled
from pola_eqx.evaluation.matches import Matches
from pola_eqx.evaluation.partners import mean_over
from pola_eqx.games.base import Game
from pola_eqx.learners.table import Table, table_and_policy
from pola_eqx.networks.base import Network
from pola_eqx.networks.gru import GRU
from pola_eqx.networks.spaces import ObservationSpace

# It only quietens the gradient: responders are scored without a discount.
DISCOUNT = 0.9
# Beside advantages of variance 1. It falls to 0 with the rate.
ENTROPY_BONUS = 0.05


class ResponderTraining(Configured):
    """REINFORCE, with the batch's mean return in each round as its baseline."""

    updates: Annotated[int, Setting("Steps of Adam.", 1)]
    batch: Annotated[int, Setting("Episodes behind a step.", 2)]
    hidden: Annotated[int, Setting("Units in the GRU.", 1)]
    rate: Annotated[Scalar, Setting("Adam's first rate.", 0)] = eqx.field(converter=as_scalar)
    episodes: Annotated[int, Setting("Episodes behind the final scores.", 1)]

    def respond(
        self, game: Game, population: Population, matches: Matches, key: PRNGKeyArray
    ) -> dict[str, Scalar]:
        """Return the focal seat's rewards per round: of a trained `responder`, and `partners`."""
        train_key, score_key = jax.random.split(key)
        gru = self._train(game, population, matches, train_key)

        def measure(
            scorer: Estimator, rows: Rows, focal: Int[Array, ""], key: PRNGKeyArray
        ) -> dict[str, Scalar]:
            table, policy = table_and_policy(game, population, rows, focal)
            lineups = {"responder": _responding(gru, table), "partners": table.lineup(policy)}
            plays = {name: scorer.play(table.game, each, key) for name, each in lineups.items()}
            return {name: play.per_round(play.rewards[0]) for name, play in plays.items()}

        earned = mean_over(matches, Sampled(batch=self.episodes), measure, score_key)
        # A responder could always play as the partners do.
        return earned | {"responder": jnp.maximum(earned["responder"], earned["partners"])}

    def _train(
        self, game: Game, population: Population, matches: Matches, key: PRNGKeyArray
    ) -> GRU:
        weights_key, tables_key, play_key = jax.random.split(key, 3)
        space = ObservationSpace(game.observation_space.size + game.agents + 1)
        gru = GRU(space, game.actions, hidden=self.hidden, key=weights_key)
        rows, focal, weight, _ = map(jnp.asarray, matches)
        numbers = jax.random.choice(tables_key, len(weight), (self.updates,), p=weight)
        optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam())

        def loss(gru: GRU, update: Int[Array, ""], fading: Scalar) -> Scalar:
            table, _ = table_and_policy(
                game, population, rows[numbers[update]], focal[numbers[update]]
            )
            key = jax.random.fold_in(play_key, update)
            play = Sampled(batch=self.batch).play(table.game, _responding(gru, table), key)
            log_policy = play.log_policy[0]
            objective = play.log_probability(log_policy, 0) * _advantages(play)
            return -play.per_round(objective + fading * ENTROPY_BONUS * play.entropy(log_policy))

        def step(update: Int[Array, ""], carry: tuple[GRU, PyTree]) -> tuple[GRU, PyTree]:
            gru, state = carry
            fading = 1 - update / as_scalar(self.updates)
            direction, state = optimizer.update(jax.grad(loss)(gru, update, fading), state)
            return eqx.apply_updates(gru, optax.tree.scale(-self.rate * fading, direction)), state

        start = gru, optimizer.init(eqx.filter(gru, eqx.is_array))
        gru, _ = jax.lax.fori_loop(0, self.updates, step, start)
        return gru


class _Responder(Network):
    """A GRU that is also told its seat, and how much of the episode has passed."""

    gru: GRU
    seat: Int[Array, ""]
    seats: int = eqx.field(static=True)
    rounds: int = eqx.field(static=True)

    def initial_memory(self) -> tuple[Float[Array, " hidden"], Scalar]:
        return self.gru.initial_memory(), as_scalar(0)

    def __call__(
        self, memory: tuple[Float[Array, " hidden"], Scalar], observation: Float[Array, " feature"]
    ) -> tuple[tuple[Float[Array, " hidden"], Scalar], Float[Array, " action"]]:
        hidden, played = memory
        seat = jax.nn.one_hot(self.seat, self.seats, dtype=float)
        inputs = jnp.concatenate([observation, seat, played[None] / self.rounds])
        hidden, logits = self.gru(hidden, inputs)
        return (hidden, played + 1), logits


def _responding(gru: GRU, table: Table) -> Lineup:
    return table.lineup(_Responder(gru, table.seat, table.game.agents, table.game.rounds))


def _advantages(play: Episodes) -> Float[Array, "round episode"]:
    """Role 0's returns, less each round's mean, and scaled so that no game needs its own rate."""
    live = play.live[:-1]
    returns = maths.discounted_returns(play.rewards[0], as_scalar(DISCOUNT))
    baseline = returns.sum(1, keepdims=True) / jnp.maximum(live.sum(1, keepdims=True), 1)
    centred = jnp.where(live, returns - baseline, 0)
    return jax.lax.stop_gradient(centred * jax.lax.rsqrt(play.per_round(centred**2) + 1e-8))
