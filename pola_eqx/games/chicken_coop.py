"""Chicken Coop (Rachum et al., 2024), in which pecking orders emerge."""

import functools
from typing import Annotated

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from pola_eqx.core.axes import Batched
from pola_eqx.core.keys import HAWK_RATE_SEEDS
from pola_eqx.core.overrides import claim, not_a_rule, replaced_rules
from pola_eqx.core.settings import Scalar, Setting, as_count, as_scalar
from pola_eqx.errors import SettingError
from pola_eqx.games import dominance
from pola_eqx.games.base import Game, Length, Transition, Unconditional
from pola_eqx.games.scoring import Drawing, Scoring
from pola_eqx.games.shapes import checked_masks, checked_observations
from pola_eqx.networks.base import Network, checked_call
from pola_eqx.networks.context import Context
from pola_eqx.networks.replay import replay_policy
from pola_eqx.networks.spaces import ObservationSpace

HAWK, DOVE = range(2)
PAYOFFS = ((-10.0, 5.0), (-2.0, 0.0))  # by one's own action, and then the partner's
STRATEGIES: dict[str, Network] = {
    "always_hawk": Unconditional(HAWK, 2),
    "always_dove": Unconditional(DOVE, 2),
}
EPISODES_PER_PAIR = 128  # behind a hawk rate that has to be sampled


class CoopState(eqx.Module):
    """The state of a `ChickenCoop`.

    Attributes:
        partners: Each seat's partner.
        shown: Whom each seat takes its partner for.
        played: The number of rounds so far.
    """

    partners: Int[Array, " agent"]
    shown: Int[Array, " agent"]
    played: Int[Array, ""]


class ChickenCoop(Game):
    """Agents pair up at random for an episode of chicken, and see only who their partner is.

    Hawk (action 0) against dove pays 5 and -2, two doves get 0, and two hawks -10 each. Every
    agent has a seat, so `agents` must be even. For a pool, use `Identified(Chicken(), ...)`.

    Attributes:
        rounds: The number of rounds after which an episode ends.
        accuracy: The chance of seeing the true partner, and not some third agent.
    """

    rounds: Length = eqx.field(default=1, converter=as_count, static=True, kw_only=True)
    accuracy: Annotated[
        Scalar, Setting("Chance of seeing the true partner, and not some third agent.", 0, 1)
    ] = eqx.field(default=1.0, converter=as_scalar)

    def __check_init__(self) -> None:
        if self.agents % 2:
            raise SettingError("agents", f"pairs need an even number, got {self.agents}")

    @property
    def observation_space(self) -> ObservationSpace:
        return ObservationSpace(self.agents, self.agents, tuple(range(self.agents)))

    @property
    def actions(self) -> int:
        return 2

    @property
    def population_size(self) -> int:
        return self.agents

    def reset(self, key: PRNGKeyArray) -> CoopState:
        order, mistakes, guesses = jax.random.uniform(key, (3, self.agents))
        seats, queue = jnp.arange(self.agents), jnp.argsort(order)
        partners = queue[jnp.argsort(queue) ^ 1]
        third = jnp.minimum((guesses * (self.agents - 2)).astype(int), self.agents - 3)
        third += third >= jnp.minimum(seats, partners)
        third += third >= jnp.maximum(seats, partners)
        mistaken = (mistakes >= self.accuracy) & (self.agents > 2)
        return CoopState(partners, jnp.where(mistaken, third, partners), jnp.zeros((), dtype=int))

    def observe(self, state: CoopState) -> Float[Array, "{self.agents} {self.agents}"]:
        return jax.nn.one_hot(state.shown, self.agents, dtype=float)

    def step(
        self, state: CoopState, actions: Int[Array, " {self.agents}"], key: PRNGKeyArray
    ) -> Transition:
        return Transition(
            CoopState(state.partners, state.shown, state.played + 1),
            jnp.array(PAYOFFS)[actions, actions[state.partners]],
            state.played + 1 >= self.rounds,
            {"hawk_rate": (actions == HAWK).astype(float)},
        )

    @claim(survives=("observe",))
    def scripted(self) -> dict[str, Network]:
        return dict(STRATEGIES)

    def scores(self, scoring: Scoring) -> dict[str, Float[Array, " agent"]]:
        """`dominates`, `settled`, `in_cycle`, `transitivity`, `aggressiveness` and `rapport`."""
        rates = self.hawk_rates(scoring)
        return dominance.dominance_scores(dominance.dominance(rates)) | {
            "aggressiveness": dominance.mean_over_partners(rates),
            "rapport": dominance.mean_over_partners(jnp.abs(dominance.polarity(rates))),
        }

    def figures(self) -> dict[str, Drawing]:
        """`dominance.png`: who dominates whom."""
        return {"dominance.png": functools.partial(dominance.draw_dominance, self.hawk_rates)}

    @not_a_rule
    def hawk_rates(self, scoring: Scoring) -> Float[Array, "agent agent"]:
        """How often the row's agent plays hawk when it is paired with the column's.

        The rates are exact, since all that an agent sees in an episode is one identity. If a
        subclass replaces any rule, they are sampled.

        Args:
            scoring: The population.

        Returns:
            The rates, with zeros on the diagonal.
        """
        if replaced_rules(self, ChickenCoop):
            return _sampled_hawk_rates(self, scoring.policies, scoring.key)
        n = self.agents

        def when_shown(policy: Network) -> Float[Array, " agent"]:
            identities = jnp.broadcast_to(jnp.eye(n), (self.rounds, n, n))
            return jnp.exp(replay_policy(policy, identities)[HAWK]).mean(0)

        rates = eqx.filter_vmap(when_shown, axis_size=n)(scoring.policies)
        rates = jnp.where(jnp.eye(n, dtype=bool), 0, rates)
        mistaken = rates if n == 2 else (rates.sum(1, keepdims=True) - rates) / (n - 2)
        mixed = self.accuracy * rates + (1 - self.accuracy) * mistaken
        return jnp.where(jnp.eye(n, dtype=bool), 0, mixed)


def _sampled_hawk_rates(
    game: ChickenCoop, policies: Batched[Network, "agent"], key: PRNGKeyArray
) -> Float[Array, "agent agent"]:
    """The episodes are played here, since an estimator's record does not tell who met whom."""
    n, distribution = game.agents, game.action_distribution
    act = eqx.filter_vmap(checked_call)
    memories = eqx.filter_vmap(lambda policy: policy.initial_memory(), axis_size=n)(policies)

    def play_round(now: tuple, key: PRNGKeyArray) -> tuple[tuple, dict[str, Array]]:
        state, memories, live = now
        action_key, step_key = jax.random.split(key)
        masks = checked_masks(game, state)
        seeds = jax.random.bits(jax.random.fold_in(key, HAWK_RATE_SEEDS), (n,), jnp.uint32)
        contexts = Context(masks, seeds, jnp.zeros(n, dtype=int))
        memories, logits = act(policies, memories, checked_observations(game, state), contexts)
        actions: Array = jax.vmap(distribution._draw)(
            logits, masks, jax.random.split(action_key, n)
        )
        result = game.step(state, actions, step_key)
        hawk = result.metrics.get("hawk_rate", actions == HAWK)
        record = {
            "partners": state.partners,
            "hawk": jnp.where(live, hawk, 0).astype(float),
            "played": jnp.full(n, live, dtype=float),
        }
        live = live if result.done is None else live & ~result.done
        return (result.state, memories, live), record

    def play_episode(key: PRNGKeyArray) -> dict[str, Array]:
        keys = jax.random.split(key, game.rounds + 1)
        start = game.reset(keys[0]), memories, jnp.array(True)
        return jax.lax.scan(play_round, start, keys[1:])[1]

    keys = jax.random.split(key, EPISODES_PER_PAIR * (n - 1))
    record = jax.lax.map(play_episode, keys, batch_size=EPISODES_PER_PAIR)
    pairs = jnp.broadcast_to(jnp.arange(n), record["partners"].shape), record["partners"]
    hawks = jnp.zeros((n, n)).at[pairs].add(record["hawk"])
    return hawks / jnp.maximum(jnp.zeros((n, n)).at[pairs].add(record["played"]), 1)
