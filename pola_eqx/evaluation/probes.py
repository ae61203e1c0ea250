"""What policies do after chosen histories of a game with two actions."""

import re
from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from pola_eqx.agents.fit import requires_fit
from pola_eqx.agents.population import Population
from pola_eqx.axes import Batched
from pola_eqx.games.base import Game
from pola_eqx.games.contribution import ContributionGame
from pola_eqx.games.repeated import COOPERATE, RepeatedGame
from pola_eqx.network import Network, replay_policy
from pola_eqx.settings import SettingError

LAST_ROUNDS = ("DD", "DC", "CD", "CC", "start")


@requires_fit
def probe(
    game: Game, population: Batched[Population, "agent"], histories: Sequence[str] = LAST_ROUNDS
) -> dict[str, Float[Array, " agent"]]:
    """Each agent's probability of cooperating after each history.

    A history is "start", or rounds from the first, such as "CC CD". A round has D or C for oneself
    and then for each co-player, the last letter standing for all who remain.
    """
    rounds = [read_history(game, history) for history in histories]
    longest = max(map(len, rounds), default=0)
    padded = [each + each[:1] * (longest - len(each)) for each in rounds]
    seen = jax.vmap(jax.vmap(game.observe), in_axes=1)(jnp.array(padded))[:, :, 0]

    def cooperation(policy: Network) -> Float[Array, "round history"]:
        return jnp.exp(replay_policy(policy, seen)[COOPERATE])

    found = eqx.filter_vmap(cooperation, axis_size=game.agents)(population.agents.policy)
    return {history: found[:, len(rounds[i]) - 1, i] for i, history in enumerate(histories)}


def read_history(game: Game, history: str) -> list[list[int]]:
    """The game's states along `history`, from the start on, with the observer in seat 0."""
    if not (isinstance(game, RepeatedGame) and game.actions == 2):
        raise SettingError("probes", "need a repeated game with two actions")
    rounds = [] if history == "start" else history.split() or [""]
    if not all(re.fullmatch(f"[DC]{{2,{game.agents}}}", letters) for letters in rounds):
        raise SettingError(
            "probes",
            f"expected 'start', or rounds of 2 to {game.agents} letters D and C such as 'CC CD', "
            f"got {history!r}",
        )
    played = [["DC".index(letter) for letter in r.ljust(game.agents, r[-1])] for r in rounds]
    return [[game.actions] * game.agents, *played]


def found_tit_for_tat(
    game: ContributionGame, population: Batched[Population, "2"], self_play: Float[Array, "2"]
) -> Float[Array, "2"]:
    """The paper's test: near full cooperation, and both mostly answer a defection in kind."""
    assert game.factor is not None
    answers = jnp.stack(list(probe(game, population, ("DD", "CD")).values()))
    found = (self_play.mean() > 0.8 * (game.factor - 1)) & (answers < 0.65).all()
    return jnp.full(2, found, dtype=float)
