"""The two-seat games that a society's pairs play."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray, PyTree

from pola_eqx.core.axes import tree_index, tree_where
from pola_eqx.core.checking import is_tracer
from pola_eqx.games.base import Game, as_state
from pola_eqx.games.shapes import checked_observations
from pola_eqx.games.society.pairing import Pairs


class Meetings(NamedTuple):
    """Each agent's copy of the game that it has with its partner."""

    game: Game
    identities: Int[Array, " agent"]
    pairs: Pairs

    def reset(self, key: PRNGKeyArray) -> PyTree[Array]:
        return self._map(lambda game, key: as_state(game.reset(key)), self._keys(key))

    def step(self, states: PyTree[Array], actions: PyTree[Array], key: PRNGKeyArray) -> Any:
        """A round of every game, as a batch of transitions."""
        by_seat = jax.vmap(tree_index, in_axes=(None, 0))(actions, self._members)
        return self._map(lambda game, *turn: game.step(*turn), states, by_seat, self._keys(key))

    def read(self, function: Any, states: PyTree[Array]) -> PyTree[Array]:
        """What `function(game, state)` gives each agent's own seat."""
        return self.own_side(self._map(function, states))

    def own_side(self, by_seat: PyTree[Array]) -> PyTree[Array]:
        """Of each game's entries for its two seats, those of the agent whose copy it is."""
        first, second = (jax.tree.map(lambda x, seat=seat: x[:, seat], by_seat) for seat in (0, 1))
        return jax.vmap(tree_where)(self.pairs.is_second, second, first)

    def _map(self, function: Any, *batches: PyTree[Array]) -> Any:
        """`function(game, ...)` for each agent, with the game as it is for its two members."""
        each = jax.vmap(lambda table, *own: function(self.game.at_table(table), *own))
        return each(self.identities[self._members], *batches)

    @property
    def _members(self) -> Int[Array, "agent 2"]:
        """Who has the two seats of each agent's game."""
        own_first = jnp.column_stack([jnp.arange(len(self.identities)), self.pairs.partner])
        return jnp.where(self.pairs.is_second[:, None], own_first[:, ::-1], own_first)

    def _keys(self, key: PRNGKeyArray) -> Array:
        """Both copies of a game get the key of its first seat, and so stay equal."""
        return jax.random.split(key, len(self.identities))[self._members[:, 0]]


def first_observation_if_fixed(game: Game) -> tuple[float, ...] | None:
    """What both seats see at the start, unless that depends on chance or on the game's numbers."""
    found = []

    def look(game: Game, key: PRNGKeyArray) -> None:
        with jax.ensure_compile_time_eval():  # so that only what depends on the arguments is traced
            seen = checked_observations(game, as_state(game.reset(key)))
        if not is_tracer(seen) and np.array_equal(*np.asarray(seen)):
            found.append(tuple(np.asarray(seen)[0].tolist()))

    eqx.filter_eval_shape(look, game, jax.random.key(0))
    return found[0] if found else None
