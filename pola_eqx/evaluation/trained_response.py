"""A lower bound on the best response, from a recurrent policy trained against frozen agents."""

from typing import Annotated

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from pola_eqx.core.axes import Batched, tree_index
from pola_eqx.core.settings import Configured, Scalar, Setting, as_count, as_scalar
from pola_eqx.estimators import maths
from pola_eqx.estimators.episodes import Episodes
from pola_eqx.estimators.play import Lineup
from pola_eqx.estimators.sampled import Sampled
from pola_eqx.evaluation.tables import Match, divided, mean_over, reward_of
from pola_eqx.games.base import Game
from pola_eqx.networks.base import Network
from pola_eqx.networks.gru import GRU
from pola_eqx.networks.spaces import ObservationSpace

# It only quietens the gradient: responders are scored without a discount.
DISCOUNT = 0.9
# Beside advantages of variance 1. It falls to 0 with the rate.
ENTROPY_BONUS = 0.05


class ResponderTraining(Configured):
    """REINFORCE, with the batch's mean return in each round as its baseline."""

    updates: Annotated[int, Setting("Steps of Adam.", 1)] = eqx.field(
        converter=as_count, static=True
    )
    batch: Annotated[int, Setting("Episodes behind a step.", 2)] = eqx.field(
        converter=as_count, static=True
    )
    hidden: Annotated[int, Setting("Units in the GRU.", 1)] = eqx.field(
        converter=as_count, static=True
    )
    rate: Annotated[Scalar, Setting("Adam's first rate.", 0)] = eqx.field(converter=as_scalar)
    episodes: Annotated[int, Setting("Episodes behind the final scores.", 1)] = eqx.field(
        converter=as_count, static=True
    )

    def respond(
        self, game: Game, policies: Batched[Network, "agent"], tables: Match, key: PRNGKeyArray
    ) -> dict[str, Scalar]:
        """Role 0's rewards per round at `tables`: as a trained `responder`, and as `partners`."""
        train_key, score_key = jax.random.split(key)
        gru = self._train(game, policies, tables, train_key)
        scorer = divided(Sampled(batch=self.episodes), len(tables.weight))

        def measure(table: Match, key: PRNGKeyArray) -> dict[str, Scalar]:
            lineups = {
                "responder": _responding(gru, game, policies, table),
                "partners": table.lineup(policies),
            }
            return {
                name: reward_of(scorer.play(table.game_at(game), lineup, key), 0)
                for name, lineup in lineups.items()
            }

        earned = mean_over(tables, measure, score_key)
        # A responder could always play as the partners do.
        return earned | {"responder": jnp.maximum(earned["responder"], earned["partners"])}

    def _train(self, game: Game, policies: Network, tables: Match, key: PRNGKeyArray) -> GRU:
        weights_key, tables_key, play_key = jax.random.split(key, 3)
        space = ObservationSpace(game.observation_space.size + game.agents + 1)
        gru = GRU(space, game.actions, hidden=self.hidden, key=weights_key)
        numbers = jax.random.choice(
            tables_key, len(tables.weight), (self.updates,), p=tables.weight
        )
        optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam())

        def loss(gru: GRU, update: Int[Array, ""], fading: Scalar) -> Scalar:
            table = tree_index(tables, numbers[update])
            lineup = _responding(gru, game, policies, table)
            key = jax.random.fold_in(play_key, update)
            play = Sampled(batch=self.batch).play(table.game_at(game), lineup, key)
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


def _responding(gru: GRU, game: Game, policies: Network, table: Match) -> Lineup:
    """The table's lineup, with the responder in role 0."""
    responder = _Responder(gru, table.seat, game.agents, game.rounds)
    return Lineup(responder, tree_index(policies, table.members[1:]), table.seat)


def _advantages(play: Episodes) -> Float[Array, "round episode"]:
    """Role 0's returns, less each round's mean, and scaled so that no game needs its own rate."""
    live = play.live[:-1]
    returns = maths.discounted_returns(play.rewards[0], as_scalar(DISCOUNT))
    baseline = returns.sum(1, keepdims=True) / jnp.maximum(live.sum(1, keepdims=True), 1)
    centred = jnp.where(live, returns - baseline, 0)
    return jax.lax.stop_gradient(centred * jax.lax.rsqrt(play.per_round(centred**2) + 1e-8))
