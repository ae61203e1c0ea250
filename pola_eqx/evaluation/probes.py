"""What policies do after chosen histories of a game."""

from collections.abc import Sequence

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from pola_eqx.agents.population import Population
from pola_eqx.agents.validation import validates_population
from pola_eqx.core.axes import Batched
from pola_eqx.errors import SettingError
from pola_eqx.games.base import Game
from pola_eqx.games.repeated.histories import cooperation_after
from pola_eqx.games.shapes import has_plain_actions
from pola_eqx.networks.base import Network

LAST_ROUNDS = ("DD", "DC", "CD", "CC", "start")


@validates_population
def probe(
    game: Game,
    population: Batched[Population, "agent"],
    histories: Sequence[str] | np.ndarray = LAST_ROUNDS,
) -> dict[str, Float[Array, " agent"]]:
    """Each agent's probability of cooperating, which is action 1, after each history.

    Every agent is asked in seat 0. Where identities are shown, its co-players are the agents that
    follow it in the population.

    Args:
        game: A repeated game with two actions, or any game that defines `observe_history`.
        population: At least as many agents as the game has seats.
        histories: Each is "start", or rounds from the first, such as "CC CD". A round has D or C
            for oneself and then for each co-player, the last letter standing for all who remain.

    Returns:
        For each history, the probabilities, of shape `(agent,)`.

    Raises:
        SettingError: If the game has no probes, or cannot read a history.
    """
    if isinstance(histories, str) or not len(histories):
        raise SettingError("histories", f"expected a list such as ['CC CD'], got {histories!r}")
    _require_plain_actions(game)
    agents, histories = len(population), [str(history) for history in histories]

    def answers(policy: Network, agent: Int[Array, ""]) -> Float[Array, " history"]:
        table = game.at_table((agent + jnp.arange(game.agents)) % agents)
        return cooperation_after(table, policy, histories)

    found = eqx.filter_vmap(answers)(population.agents.policy, jnp.arange(agents))
    return {history: found[:, index] for index, history in enumerate(histories)}


def read_history(game: Game, history: str) -> None:
    """Refuse a history that `game` cannot read, without compiling anything."""
    eqx.filter_eval_shape(game.observe_history, history)
    _require_plain_actions(game)


def _require_plain_actions(game: Game) -> None:
    if not has_plain_actions(game):
        raise SettingError("probes", "need discrete actions of one part, without masks")
