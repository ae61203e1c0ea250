"""A game in which agents see who their co-players are."""

import dataclasses
import itertools
import math
from typing import Annotated, SupportsIndex

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PyTree

from pola_eqx.core.overrides import not_a_rule
from pola_eqx.core.settings import Setting, as_count, as_optional_count
from pola_eqx.errors import AxisError, SettingError
from pola_eqx.games.base import Game, Prefixed, own_view_first
from pola_eqx.games.chain import Chain
from pola_eqx.games.scoring import Scoring
from pola_eqx.games.shapes import checked_observations
from pola_eqx.games.wrappers.base import ChainWrapper, GameWrapper, _Introduced
from pola_eqx.networks.base import Network
from pola_eqx.networks.spaces import ObservationSpace, joined, one_hots_space


class Identified(GameWrapper, keeps=("symmetric", "picture", "_last_round_reader")):
    """Any game, with each co-player's identity added to the end of the observation.

    Co-players come in cyclic order after the observer. A scripted partner's identity is all
    zeros. An image or a dictionary becomes a dictionary with one more entry, "identities".

    Args:
        game: The inner game.
        population: The number of agents in the population.
        tag_size: If None, an identity is one-hot over the population, and tables can number it.
            Otherwise it is a tag of this many numbers from -1 to 1, fixed and distinct for each
            population index, whatever the population's size.
        identities: The population index of the agent in each seat, as `at_table` sets it. By
            default seat i holds agent i.
        agents: The inner game's number of seats, if given.
        rounds: Replaces the inner game's number of rounds, if given.
    """

    population: Annotated[int, Setting("Number of agents in the population.", minimum=2)]
    tag_size: Annotated[
        int | None, Setting("Numbers in an identity's tag. If unset, it is one-hot.", 1, 1024)
    ]
    identities: Int[Array, " seat"]

    def __init__(
        self,
        game: Game,
        population: SupportsIndex,
        tag_size: SupportsIndex | None = None,
        *,
        identities: Int[ArrayLike, " seat"] | None = None,
        agents: SupportsIndex | None = None,
        rounds: SupportsIndex | None = None,
    ) -> None:
        super().__init__(game, agents=agents, rounds=rounds)
        self.population, self.tag_size = as_count(population), as_optional_count(tag_size)
        if self.population < game.agents:
            raise SettingError(
                "population", f"must be at least the game's {game.agents} seats, got {population}"
            )
        if game.population_size not in (None, self.population):
            raise SettingError(
                "population", f"the inner game needs {game.population_size}, got {population}"
            )
        self.identities = self._checked(
            np.arange(game.agents) if identities is None else identities
        )

    @property
    def population_size(self) -> int:
        return self.population

    @property
    def observation_space(self) -> ObservationSpace:
        co_players = self.agents - 1
        added = one_hots_space(co_players, self.population)
        if self.tag_size is not None:
            added = ObservationSpace(co_players * self.tag_size)
        return joined(self.game.observation_space, "identities", added)

    def at_table(self, identities: Int[Array, " seat"]) -> Game:
        checked = self._checked(identities)
        return eqx.tree_at(lambda game: game.identities, super().at_table(checked), checked)

    @not_a_rule  # every claim reads it
    def tags(self, identities: Int[Array, " seat"]) -> Float[Array, "seat tag"]:
        """How agents are shown to their co-players.

        Args:
            identities: Population indices, or -1 for a scripted partner.

        Returns:
            A row for each, of `tag_size` numbers or else of `population`.
        """
        if self.tag_size is None:
            return jax.nn.one_hot(identities, self.population, dtype=float)
        tags = jnp.asarray(_spread_points(self.population, self.tag_size), dtype=float)
        return jnp.where(identities[:, None] >= 0, tags[identities], 0)

    def observe(self, state: PyTree) -> Float[Array, "agent feature"]:
        inner = checked_observations(self.game, state)
        return jnp.concatenate([inner, self._shown(self.identities)], axis=1)

    def scripted(self) -> dict[str, Network]:
        size = self.game.observation_space.size
        return {name: Prefixed(each, size) for name, each in self.game.scripted().items()}

    def chain(self) -> Chain:
        inner = super().chain()
        return ChainWrapper(
            jax.vmap(_append)(inner.observations, self._shown(self.identities)), inner
        )

    def observe_history(self, history: str) -> Float[Array, "round feature"]:
        return _append(super().observe_history(history), self._shown(self.identities)[0])

    def inner_scoring(self, scoring: Scoring) -> Scoring:
        """Each policy is shown the agents that follow it in the population, as in a probe."""
        tables = jnp.arange(scoring.agents)[:, None] + jnp.arange(1, self.agents)[None]
        shown = jax.vmap(self.tags)(tables % self.population).reshape(scoring.agents, -1)
        policies = eqx.filter_vmap(_Introduced)(scoring.policies, shown)
        return dataclasses.replace(scoring, policies=policies, identified=True)

    def _shown(self, identities: Int[Array, " seat"]) -> Float[Array, "seat shown"]:
        """For each seat, the tags of its co-players in one row."""
        return own_view_first(self.tags(identities))[:, 1:].reshape(self.agents, -1)

    def _checked(self, identities: Int[ArrayLike, " _"]) -> Int[Array, " _"]:
        if np.shape(identities) != (self.agents,):
            raise AxisError(
                f"identities must have an entry for each of {self.agents} seats, "
                f"got a shape of {np.shape(identities)}"
            )
        Setting(minimum=-1, maximum=self.population - 1).check("identities", identities)
        return jnp.asarray(identities, dtype=int)


def _spread_points(count: int, size: int) -> Float[np.ndarray, "count size"]:
    """Multiples of the primes' square roots, modulo 1, never repeat and spread evenly."""
    primes = (n for n in itertools.count(2) if all(n % d for d in range(2, math.isqrt(n) + 1)))
    steps = np.sqrt(list(itertools.islice(primes, size)))
    return 2 * (np.outer(np.arange(1, count + 1), steps) % 1) - 1


def _append(
    observations: Float[Array, "row feature"], shown: Float[Array, " shown"]
) -> Float[Array, "row feature+shown"]:
    repeated = jnp.broadcast_to(shown, (len(observations), len(shown)))
    return jnp.concatenate([observations, repeated], axis=1)
