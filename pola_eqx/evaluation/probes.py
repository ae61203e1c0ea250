"""Policies' actions after chosen histories of a game."""

from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from pola_eqx.agents.draws import draw_table, nth_table
from pola_eqx.agents.population import Population, seats_of
from pola_eqx.agents.validation import validates_population
from pola_eqx.core.axes import Batched
from pola_eqx.core.graphs import Graph
from pola_eqx.errors import SettingError
from pola_eqx.evaluation.partners import checked_graph
from pola_eqx.games.base import Game
from pola_eqx.games.repeated.histories import cooperation_after, seats_see_alike
from pola_eqx.games.shapes import has_plain_actions
from pola_eqx.learners.table import table_and_policy
from pola_eqx.networks.base import Network

LAST_ROUNDS = ("DD", "DC", "CD", "CC", "start")


@validates_population
def probe(
    game: Game,
    population: Batched[Population, "agent"],
    histories: Sequence[str] | np.ndarray = LAST_ROUNDS,
    *,
    graph: Graph | None = None,
) -> dict[str, Float[Array, " agent"]]:
    """Each agent's probability of cooperating, which is action 1, after each history.

    Each agent is asked in its own seat, or in a pool in its first. Where identities are shown, its
    co-players are the first that it may meet: by default, those that follow it in the population.

    Args:
        game: A repeated game with two actions, or any game that defines `observe_history`.
        population: At least as many agents as the game has seats.
        histories: Each is "start", or rounds from the first, such as "CC CD". A round has D or C
            for oneself and then for each co-player, the last letter standing for all who remain.
        graph: Who may meet whom in a pool: by default, everyone.

    Returns:
        For each history, the probabilities, of shape `(agent,)`. They are NaN for an agent whose
        seat sees otherwise than seat 0, if playing the history out does not tell what.

    Raises:
        SettingError: If the game has no probes, or cannot read a history.
    """
    if isinstance(histories, str) or not len(histories):
        raise SettingError("histories", f"expected a list such as ['CC CD'], got {histories!r}")
    _require_plain_actions(game)
    graph, histories = checked_graph(graph, game, population), [str(each) for each in histories]

    def answers(agent: Int[Array, ""]) -> Float[Array, " history"]:
        table, policy, seat = probed_table(game, population, graph, agent)
        return cooperation_after(table, policy, histories, seat)

    found = jax.vmap(answers)(jnp.arange(len(population)))
    return {history: found[:, index] for index, history in enumerate(histories)}


@eqx.filter_jit
def probed_table(
    game: Game, population: Population, graph: Graph, agent: Int[Array, ""]
) -> tuple[Game, Network, Int[Array, ""] | None]:
    """Return the game in which `agent` is probed, its policy, and its seat unless any will do."""
    seats = seats_of(game, population)
    if len(seats) == game.agents or not graph._draws_evenly:
        rows, seat = draw_table(seats, graph, agent, jax.random.key(0))
    else:  # the first seat that it may take, and the first table that it may meet there
        seat = jnp.asarray(seats)[agent].argmax()
        rows, _ = nth_table(seats, graph, agent, seat, jnp.array(0))
    if seats[:, 0].all() or seats_see_alike(game):
        rows, seat = jnp.roll(rows, -seat), None
    table, policy = table_and_policy(game, population, rows, 0 if seat is None else seat)
    return table.game, policy, seat


def read_history(game: Game, history: str) -> None:
    """Refuse a history that `game` cannot read, without compiling anything."""
    eqx.filter_eval_shape(game.observe_history, history)
    _require_plain_actions(game)


def _require_plain_actions(game: Game) -> None:
    if not has_plain_actions(game):
        raise SettingError("probes", "need discrete actions of one part, without masks")
