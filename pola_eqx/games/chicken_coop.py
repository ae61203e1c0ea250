"""Chicken Coop (Rachum et al., 2024), in which pecking orders emerge."""

from typing import Annotated

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from pola_eqx.games.base import Game, Transition, Unconditional
from pola_eqx.network import Network, ObservationSpace
from pola_eqx.settings import Scalar, Setting, SettingError, as_count, as_scalar

HAWK, DOVE = range(2)
_PAYOFFS = ((-10.0, 5.0), (-2.0, 0.0))  # by one's own action, and then the partner's


class CoopState(eqx.Module):
    """For each seat, its partner and whom it takes its partner for."""

    partners: Int[Array, " agent"]
    shown: Int[Array, " agent"]
    played: Int[Array, ""]


class ChickenCoop(Game):
    """Agents pair up at random for an episode of chicken, and see only who their partner is."""

    rounds: Annotated[int, Setting("Rounds after which an episode ends.", minimum=1)] = eqx.field(
        default=1, converter=as_count, static=True, kw_only=True
    )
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
    def symmetric(self) -> bool:
        return False  # a seat is an identity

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
            jnp.array(_PAYOFFS)[actions, actions[state.partners]],
            state.played + 1 >= self.rounds,
            {"hawk_rate": (actions == HAWK).astype(float)},
        )

    def scripted(self) -> dict[str, Network]:
        return {"always_hawk": Unconditional(HAWK, 2), "always_dove": Unconditional(DOVE, 2)}
