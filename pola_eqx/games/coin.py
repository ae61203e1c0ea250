"""The one-coin Coin Game of the POLA paper, for any number of agents."""

import functools
import itertools
from typing import Annotated

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from pola_eqx.core.overrides import claim, overridden
from pola_eqx.core.settings import Scalar, Setting, as_scalar
from pola_eqx.errors import SettingError
from pola_eqx.games.base import (
    Flag,
    Game,
    Transition,
    guard_listing,
    logits_of,
    own_view_first,
)
from pola_eqx.games.symmetry import pays_seats_alike
from pola_eqx.networks.base import Network
from pola_eqx.networks.spaces import MAX_NUMBERED, Listing, ObservationSpace

RIGHT, LEFT, DOWN, UP = range(4)
_STEPS = np.array([[0, 0, 1, -1], [1, -1, 0, 0]])  # what each adds to the row and to the column
# The published game's observations. A table's gradient costs its whole length in every round.
MAX_LISTED = 1458
MAX_AGENTS_COMPARED = 10  # a subclass's rewards are tried on every set of agents


class CoinState(eqx.Module):
    """The state of a `CoinGame`. Cells are numbered in row-major order.

    Attributes:
        cells: Each seat's cell.
        coin: The coin's cell.
        owner: The seat that owns the coin.
    """

    cells: Int[Array, " agent"]
    coin: Int[Array, ""]
    owner: Int[Array, ""]


class CoinGame(Game):
    """Agents move on a torus and gain by landing on the coin. Its owner pays for each thief.

    A taken coin reappears on a free cell and belongs to the next agent. An observation is a
    plane for each agent's position and then one for each agent's coin, one's own first in both.
    The actions are right, left, down and up.

    Attributes:
        grid: The side of the grid.
        coin_reward: Gained by each agent that lands on the coin.
        theft_penalty: Lost by the coin's owner for each other agent that lands on it.
    """

    grid: Annotated[int, Setting("Side of the grid.", 2, 256)] = 3
    coin_reward: Annotated[Scalar, Setting("Gained by each agent that lands on the coin.")] = (
        eqx.field(default=1.0, converter=as_scalar)
    )
    theft_penalty: Annotated[Scalar, Setting("Lost by the coin's owner for each thief.")] = (
        eqx.field(default=2.0, converter=as_scalar)
    )

    def __check_init__(self) -> None:
        if self.grid**2 <= self.agents:
            raise SettingError(
                "grid",
                f"{self.grid} x {self.grid} cells are too few for {self.agents} agents and a coin",
            )

    @property
    def observation_space(self) -> ObservationSpace:
        n, cells = self.agents, self.grid**2
        size, count = 2 * n * cells, n * cells ** (n + 1)
        if count > MAX_NUMBERED:
            return ObservationSpace(size, count)
        positions = [cell * cells**agent for agent in range(n) for cell in range(cells)]
        coins = [place * cells**n for place in range(n * cells)]
        listing = _every_observation(n, cells) if count <= MAX_LISTED else None
        return guard_listing(self, ObservationSpace(size, count, (*positions, *coins), listing))

    @property
    def actions(self) -> int:
        return 4

    @property
    @claim(survives=("rewards",))
    def symmetric(self) -> Flag:
        if not overridden(self, CoinGame, "rewards"):
            return True
        if self.agents > MAX_AGENTS_COMPARED:
            return False
        # Seat 0's coin with every set of finders.
        landed = np.array(list(itertools.product((False, True), repeat=self.agents)))
        owns = np.broadcast_to(np.arange(self.agents) == 0, landed.shape)
        return pays_seats_alike(self.rewards, landed, owns)

    def reset(self, key: PRNGKeyArray) -> CoinState:
        # One draw for everything: each call to the generator adds to the compile time.
        draws = jax.random.uniform(key, (self.agents + 2,))
        cells = _below(self.grid**2, draws[2:])
        return CoinState(cells, self._free_cell(cells, draws[0]), _below(self.agents, draws[1]))

    def observe(self, state: CoinState) -> Float[Array, "{self.agents} feature"]:
        positions = jax.nn.one_hot(state.cells, self.grid**2, dtype=float)
        owns = jnp.arange(self.agents) == state.owner
        coins = jax.nn.one_hot(jnp.where(owns, state.coin, -1), self.grid**2, dtype=float)
        planes = jnp.concatenate([own_view_first(positions), own_view_first(coins)], axis=1)
        return planes.reshape(self.agents, -1)

    def step(
        self, state: CoinState, actions: Int[Array, " {self.agents}"], key: PRNGKeyArray
    ) -> Transition:
        rows = state.cells // self.grid + jnp.asarray(_STEPS[0])[actions]
        columns = state.cells % self.grid + jnp.asarray(_STEPS[1])[actions]
        cells = rows % self.grid * self.grid + columns % self.grid

        landed = cells == state.coin
        owns = jnp.arange(self.agents) == state.owner
        taken = landed.any()
        state = CoinState(
            cells,
            jnp.where(taken, self._free_cell(cells, jax.random.uniform(key)), state.coin),
            jnp.where(taken, (state.owner + 1) % self.agents, state.owner),
        )
        metrics = {
            "own_coins": (landed & owns).astype(float),
            "stolen_coins": (landed & ~owns).astype(float),
        }
        return Transition(state, self.rewards(landed, owns), metrics=metrics)

    def rewards(
        self, landed: Bool[Array, " agent"], owns: Bool[Array, " agent"]
    ) -> Float[Array, " agent"]:
        """The payoffs of one round.

        Args:
            landed: For each seat, whether it landed on the coin.
            owns: For each seat, whether it owns the coin.

        Returns:
            Each seat's reward.
        """
        thieves = (landed & ~owns).sum(dtype=float)
        return jnp.where(landed, self.coin_reward, 0) - jnp.where(
            owns, self.theft_penalty * thieves, 0
        )

    def scripted(self) -> dict[str, Network]:
        return {
            "always_defect": _Collector(self.grid, steals=True),
            "always_cooperate": _Collector(self.grid, steals=False),
            "tit_for_tat": _CoinTitForTat(self),
        }

    def picture(
        self, observations: Float[Array, "agent feature"]
    ) -> Float[Array, "height width 3"] | None:
        """Agents are rings, and the coin is a disc in its owner's colour."""
        state, colours = read_state(observations[0], self.grid), seat_colours(self.agents)

        # Each pixel's cell, and its distance from that cell's centre.
        side = max(8, min(80, 480 // self.grid))
        place, within = jnp.divmod(jnp.indices((self.grid * side,) * 2), side)
        cell, offset = place[0] * self.grid + place[1], (within + 0.5) / side - 0.5
        radius = jnp.hypot(*offset)
        # Rings nest, so that agents on one cell can all be seen.
        by_cell, counts = jnp.argsort(state.cells), jnp.bincount(state.cells, length=self.grid**2)
        ring = jnp.floor((0.45 - radius) / 0.2 * jnp.maximum(counts[cell], 2)).astype(int)
        seat = by_cell[(jnp.cumsum(counts) - counts)[cell] + ring]
        on_ring = (ring >= 0) & (ring < counts[cell])
        on_coin = (radius < 0.18) & (cell == state.coin)
        board = jnp.where((within == 0).any(0), 0.75, 0.97)[..., None]
        board = jnp.where(on_coin[..., None], colours[state.owner][None, None], board)
        return jnp.where(on_ring[..., None], colours[seat], board)

    def _free_cell(self, cells: Int[Array, " agent"], draw: Scalar) -> Int[Array, ""]:
        free = (jnp.arange(self.grid**2)[:, None] != cells[None, :]).all(axis=1)
        return jnp.argmax(jnp.cumsum(free) > _below(free.sum(), draw))


def seat_colours(agents: int) -> Float[Array, "agent 3"]:
    """The red, green and blue of each seat in a picture: hues spread evenly, from red on."""
    phases = jnp.arange(agents)[:, None] / agents - jnp.array([[0, 1 / 3, 2 / 3]])
    return 0.5 + 0.4 * jnp.cos(2 * jnp.pi * phases)


@functools.cache
def _every_observation(agents: int, cells: int) -> Listing:
    """In the order of their numbers, in which one's own position changes fastest."""
    places = [range(plane * cells, (plane + 1) * cells) for plane in range(agents)]
    places.append(range(agents * cells, 2 * agents * cells))  # the coin's, in any of its planes
    return tuple(
        tuple(float(feature in lit) for feature in range(2 * agents * cells))
        for lit in itertools.product(*reversed(places))
    )


def _below(limit: int | Int[Array, ""], draws: Float[Array, "*shape"]) -> Int[Array, "*shape"]:
    """Uniform draws in [0, 1) as whole numbers below `limit`."""
    return jnp.minimum((draws * as_scalar(limit)).astype(int), limit - 1)


def read_state(observation: Float[Array, " feature"], grid: int) -> CoinState:
    """The state as the observer sees it, with itself as agent 0."""
    positions, coins = observation.reshape(2, -1, grid**2)
    return CoinState(positions.argmax(axis=1), coins.sum(0).argmax(), coins.sum(1).argmax())


def _move(view: CoinState, grid: int, steals: bool | Bool[Array, ""]) -> Float[Array, "4"]:
    """A shortest path to the coin, vertical first, or the move that ends farthest from it."""
    down = (view.coin // grid - view.cells[0] // grid) % grid
    right = (view.coin - view.cells[0]) % grid
    toward = jnp.where(
        down > 0, jnp.where(2 * down <= grid, DOWN, UP), jnp.where(2 * right <= grid, RIGHT, LEFT)
    )
    # The next coin is then likeliest to be one step away, as it never appears under its finder.
    gaps = (jnp.stack([down, right])[:, None] - jnp.asarray(_STEPS)) % grid
    away = jnp.minimum(gaps, grid - gaps).sum(0).argmax()
    action = jnp.where(steals | (view.owner == 0), toward, away)
    return logits_of(jax.nn.one_hot(action, 4, dtype=float))


class _Collector(Network):
    grid: int = eqx.field(static=True)
    steals: bool = eqx.field(static=True)

    def __call__(
        self, memory: None, observation: Float[Array, " feature"]
    ) -> tuple[None, Float[Array, "4"]]:
        return None, _move(read_state(observation, self.grid), self.grid, self.steals)


class _Grudge(eqx.Module):
    steals: Bool[Array, ""]
    coin: Int[Array, ""]
    owner: Int[Array, ""]


class _CoinTitForTat(Network):
    """Steals after a negative reward and stops after a positive one.

    Policies are not shown rewards, so it works its own out from where the coin last lay.
    """

    game: CoinGame

    def initial_memory(self) -> _Grudge:
        nowhere = jnp.array(-1, dtype=int)
        return _Grudge(jnp.array(False), nowhere, nowhere)

    def __call__(
        self, memory: _Grudge, observation: Float[Array, " feature"]
    ) -> tuple[_Grudge, Float[Array, "4"]]:
        view = read_state(observation, self.game.grid)
        owns = jnp.arange(self.game.agents) == memory.owner
        reward = self.game.rewards(view.cells == memory.coin, owns)[0]
        steals = jnp.where(reward == 0, memory.steals, reward < 0)
        return _Grudge(steals, view.coin, view.owner), _move(view, self.game.grid, steals)
