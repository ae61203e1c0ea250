"""Extracting a small Moore machine from a policy with a memory.

Two histories of the co-player are one state if the policy then answers nearly all short
continuations alike, always taking its likelier action. No history is longer than an episode.
"""

import functools
import itertools
from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Float

from pola_eqx.evaluation.responses import Views, respond
from pola_eqx.networks.base import Network
from pola_eqx.strategies.base import Automaton

MAX_STATES = 16
_MAX_CONTINUATION = 6
_TOLERANCES = (0.3, 0.1, 0.03, 0)  # the share of answers in which one state's histories may differ
_WORTH_MORE_STATES = 0.005  # of agreement

History = tuple[int, ...]
Answers = Bool[np.ndarray, "round continuation"]


def extract_automaton(
    policy: Network, views: Views, co_player: Bool[np.ndarray, "round episode"]
) -> tuple[Automaton, float]:
    """The machine, and how often the policy takes its action against `co_player`."""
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
        chances = respond(policy, views, everyone * moves).chances
        return chances[len(history) :][: length + 1] > 0.5

    chances = respond(policy, views, everyone * co_player.astype(int)).chances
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
