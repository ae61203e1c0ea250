"""Describing one policy as a strategy: its table, the nearest classic, and its automaton."""

import dataclasses
import functools
import itertools
from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from pola_eqx.evaluation.responses import Views, respond, views_of
from pola_eqx.games.base import Game
from pola_eqx.games.last_round import COOPERATE
from pola_eqx.games.players import RecallingTablePlayer, TablePlayer, _TitForTat
from pola_eqx.games.repeated.contribution import ContributionGame
from pola_eqx.networks.base import Network, remembers
from pola_eqx.networks.replay import replay_policy
from pola_eqx.strategies.base import Automaton, reader_of
from pola_eqx.strategies.classics import CLASSICS

_EPISODES = 512
_SLIPS = 0.05  # so that it is also seen after what it would never do
_NAMES_FOR_GROUPS = {
    "tit_for_tat": "proportional_tit_for_tat",
    "win_stay_lose_shift": "all_or_none",
}
MAX_STATES = 16
_MAX_CONTINUATION = 6
_TOLERANCES = (0.3, 0.1, 0.03, 0)  # the share of answers in which one state's histories may differ
_WORTH_MORE_STATES = 0.005  # of agreement

History = tuple[int, ...]
Answers = Bool[np.ndarray, "round continuation"]


@dataclasses.dataclass(frozen=True)
class Description:
    """A policy in the terms of strategies. Distances are mean gaps in the chance of cooperating.

    Attributes:
        chances: Of cooperating after each outcome, numbered as in `responses.py`.
        table_error: Its distance from that table, which is 0 without a memory.
        nearest: The name of the nearest classic.
        distance: Its distance from that, or the gap between their openings if that is larger.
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
        policy = policy.player if isinstance(policy, _TitForTat) else policy
        if isinstance(policy, RecallingTablePlayer):  # whose outputs are draws, and not chances
            policy = TablePlayer(self._plain_reader, policy.chances, policy.first)
            views = self._plain_views
        outcomes, chances = respond(policy, views, self._cooperators, self._draws, self._slips)
        of_classics = _chances_along(tuple(self._classics.values()), self._plain_views[outcomes])
        gaps = np.abs(np.asarray(of_classics) - chances).mean(2)
        # The opening is one round of many, but can decide the whole of an episode among copies.
        distances = np.maximum(gaps.mean(1), gaps[:, 0])
        nearest = list(self._classics)[distances.argmin()], float(distances.min())
        if not remembers(policy):
            table = np.asarray(_chances_along((policy,), views[None]), dtype=float)[0, 0]
            return Description(table, 0.0, *nearest, None, np.nan)
        visits = np.bincount(outcomes.ravel(), minlength=len(views))
        totals = np.bincount(outcomes.ravel(), chances.ravel(), len(views))
        table = totals / np.where(visits, visits, np.nan)
        error = float(np.abs(table[outcomes] - chances).mean())
        return Description(table, error, *nearest, *_extract_automaton(policy, views, self._as_one))


@eqx.filter_jit
def _chances_along(
    policies: tuple[Network, ...], seen: Float[Array, "round episode feature"]
) -> Float[Array, "policy round episode"]:
    log_chances = [replay_policy(policy, seen)[COOPERATE] for policy in policies]
    return jnp.exp(jnp.stack(log_chances))


def _extract_automaton(
    policy: Network, views: Views, co_player: Bool[np.ndarray, "round episode"]
) -> tuple[Automaton, float]:
    """Return a small Moore machine, and how often the policy takes its action against `co_player`.

    Two histories of the co-player are one state if the policy then answers nearly all short
    continuations alike, always taking its likelier action. No history is longer than an episode.
    """
    rounds, everyone = len(co_player), len(views) // 2 - 1
    length = min(_MAX_CONTINUATION, (rounds - 1) // 2)
    continuations = np.array(list(itertools.product((0, 1), repeat=length)), dtype=int).T
    longest = min(rounds - 1 - length, MAX_STATES)

    @functools.cache
    def answers_after(history: History) -> Answers:
        # Padded to one shape, which is compiled once.
        moves = np.zeros((longest + length + 1, 2**length), dtype=int)
        moves[: len(history)] = np.array(history, dtype=int)[:, None]
        moves[len(history) :][:length] = continuations
        _, chances = respond(policy, views, everyone * moves)
        return chances[len(history) :][: length + 1] > 0.5

    _, chances = respond(policy, views, everyone * co_player.astype(int))
    machines = [_machine(answers_after, tolerance, longest) for tolerance in _TOLERANCES]
    agreements = {machine: _agreement(machine, co_player, chances) for machine in machines}
    enough = max(agreements.values()) - _WORTH_MORE_STATES
    good = [machine for machine, agreement in agreements.items() if agreement >= enough]
    smallest = min(good, key=lambda machine: len(machine.actions))
    return smallest, agreements[smallest]


def _machine(
    answers_after: Callable[[History], Answers], tolerance: int | float, longest: int
) -> Automaton:
    """Breadth first: a history is a new state if it is unlike all so far, and there is room."""
    states: list[History] = [()]
    following: tuple[list[int], list[int]] = ([], [])
    for history in states:
        for move in (1, 0):
            longer = (*history, move)[-longest:] if longest else ()
            distances = [_distance(answers_after(longer), answers_after(each)) for each in states]
            has_room = len(states) < MAX_STATES and len(history) < longest
            is_new = min(distances) > tolerance and has_room
            following[move].append(len(states) if is_new else int(np.argmin(distances)))
            if is_new:
                states.append(longer)
    actions = "".join("DC"[int(answers_after(history)[0, 0])] for history in states)
    return Automaton(actions, after_c=following[1], after_d=following[0])


def _distance(answers: Answers, others: Answers) -> float:
    """Above 1 if the very next actions differ."""
    return float((answers != others).mean() + (answers[0, 0] != others[0, 0]))


def _agreement(
    machine: Automaton,
    co_player: Bool[np.ndarray, "round episode"],
    chances: Float[np.ndarray, "round episode"],
) -> float:
    cooperates = np.array([letter == "C" for letter in machine.actions])
    states, total = np.zeros(co_player.shape[1], dtype=int), 0.0
    for moves, chance in zip(co_player, chances, strict=True):
        total += np.where(cooperates[states], chance, 1 - chance).mean()
        states = np.where(moves, np.take(machine.after_c, states), np.take(machine.after_d, states))
    return float(total / len(chances))
