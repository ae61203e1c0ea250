"""Describing one policy as a strategy: its table, the nearest classic, and its automaton."""

import dataclasses

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from pola_eqx.evaluation.automata import extract_automaton
from pola_eqx.evaluation.responses import Views, respond, views_of
from pola_eqx.games.base import Game
from pola_eqx.games.last_round import COOPERATE
from pola_eqx.games.repeated.contribution import ContributionGame
from pola_eqx.networks.base import Network, remembers
from pola_eqx.networks.replay import replay_policy
from pola_eqx.strategies.base import Automaton, reader_of
from pola_eqx.strategies.classics import CLASSICS
from pola_eqx.strategies.players import RecallingTablePlayer, TablePlayer

_EPISODES = 512
_SLIPS = 0.05  # so that it is also seen after what it would never do
_NAMES_FOR_GROUPS = {
    "tit_for_tat": "proportional_tit_for_tat",
    "win_stay_lose_shift": "all_or_none",
}


@dataclasses.dataclass(frozen=True)
class Description:
    """A policy in the terms of strategies. Distances are mean gaps in the chance of cooperating.

    Attributes:
        chances: Of cooperating after each outcome, numbered as in `responses.py`.
        table_error: Its distance from that table, which is 0 without a memory.
        nearest: The name of the nearest classic.
        distance: Its distance from that.
        automaton: If it has a memory, a machine that plays like it.
        agreement: The chance that it takes that machine's action in a round.
    """

    chances: Float[np.ndarray, " outcome"]
    table_error: float
    nearest: str
    distance: float
    automaton: Automaton | None
    agreement: float


class Describer:
    """Watches policies against the same co-players, who cooperate at random, at every rate."""

    def __init__(self, game: Game) -> None:
        generator, shape = np.random.default_rng(0), (max(game.rounds, 2), _EPISODES)
        rates = np.linspace(0, 1, _EPISODES)
        self._cooperators = generator.binomial(game.agents - 1, rates, shape)
        self._as_one = generator.random(shape) < rates
        self._draws, self._slips = generator.random(shape), generator.random(shape) < _SLIPS
        plain = ContributionGame(agents=game.agents, observation="own_and_share")
        names = _NAMES_FOR_GROUPS if game.agents > 2 else {}
        self._plain_views, self._plain_reader = views_of(plain), reader_of(plain)
        self._classics = {names.get(name, name): x.policy(plain) for name, x in CLASSICS.items()}

    def describe(self, policy: Network, views: Views) -> Description:
        """`views` are what that policy sees after each outcome."""
        if isinstance(policy, RecallingTablePlayer):  # whose outputs are draws, and not chances
            policy = TablePlayer(self._plain_reader, policy.chances, policy.first)
            views = self._plain_views
        outcomes, chances = respond(policy, views, self._cooperators, self._draws, self._slips)
        of_classics = _chances_along(tuple(self._classics.values()), self._plain_views[outcomes])
        distances = np.abs(np.asarray(of_classics) - chances).mean((1, 2))
        nearest = list(self._classics)[distances.argmin()], float(distances.min())
        if not remembers(policy):
            table = np.asarray(_chances_along((policy,), views[None]), dtype=float)[0, 0]
            return Description(table, 0.0, *nearest, None, np.nan)
        visits = np.bincount(outcomes.ravel(), minlength=len(views))
        totals = np.bincount(outcomes.ravel(), chances.ravel(), len(views))
        table = totals / np.where(visits, visits, np.nan)
        error = float(np.abs(table[outcomes] - chances).mean())
        return Description(table, error, *nearest, *extract_automaton(policy, views, self._as_one))


@eqx.filter_jit
def _chances_along(
    policies: tuple[Network, ...], seen: Float[Array, "round episode feature"]
) -> Float[Array, "policy round episode"]:
    log_chances = [replay_policy(policy, seen)[COOPERATE] for policy in policies]
    return jnp.exp(jnp.stack(log_chances))
