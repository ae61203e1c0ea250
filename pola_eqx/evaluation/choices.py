"""Listing the ways to fill some seats, or sampling them so that every agent weighs the same."""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from pola_eqx.errors import SettingError

_MOST_LISTED = 100_000  # seatings of a side whose groups overlap in their seats


class Choice(NamedTuple):
    """One part of a seating, with `total` equally likely options, each a row of integers.

    `cycle` draws `fair` of them, in which every agent comes equally often.
    """

    total: int
    options: Callable[[], Int[np.ndarray, "option _"]]
    fair: int
    cycle: Callable[[np.random.Generator], Int[np.ndarray, "option _"]]


def without_repeats(choices: list[Choice]) -> Choice:
    """Join seatings that draw on the same agents, keeping those in which no one sits twice."""
    generator = np.random.default_rng(0)
    tables, _, is_sample = combined(choices, _MOST_LISTED, generator)
    tables = tables[(np.diff(np.sort(tables, axis=1), axis=1) != 0).all(axis=1)]
    if len(tables) < (_MOST_LISTED / 100 if is_sample else 1):
        raise SettingError("matches", "a side's groups overlap in their seats, with too few agents")
    total = _MOST_LISTED**2 if is_sample else len(tables)  # a sample must not pass for them all
    return Choice(total, lambda: tables, 1, lambda generator: generator.choice(tables, 1))


def seatings(members: Int[np.ndarray, " member"], seats: int, keeps_order: bool) -> Choice:
    """Choose how to give so many `seats` to different `members`, perhaps only in their order."""
    size, places = len(members), np.arange(seats)
    rotations, taken = (np.arange(size)[:, None] + places) % size, min(size, len(places))
    if keeps_order:
        return Choice(size, lambda: members[rotations], size, lambda _: members[rotations])
    return Choice(
        math.perm(size, taken),
        lambda: np.array(list(itertools.permutations(members, taken)))[:, places % taken],
        size,
        lambda generator: generator.permutation(members)[rotations],
    )


def subsets(places: int, chosen: int) -> Choice:
    """Choose which of so many `places` are the `chosen` ones, marked by a 1."""
    every, count = np.arange(places), math.comb(places, chosen)
    rotations = (every[:count, None] + every) % places
    return Choice(
        count,
        lambda: 1 * np.array([np.isin(every, x) for x in itertools.combinations(every, chosen)]),
        len(rotations),
        lambda generator: 1 * (generator.permutation(places) < chosen)[rotations],
    )


def combined(
    choices: list[Choice], budget: int, generator: np.random.Generator
) -> tuple[Int[np.ndarray, "match _"], Float[np.ndarray, " match"], bool]:
    """Return combinations of the choices' options, their weights, and whether they are a sample."""
    total = math.prod(choice.total for choice in choices)
    if total <= max(budget, *(choice.fair for choice in choices)):
        numbers = np.array(list(itertools.product(*(range(choice.total) for choice in choices))))
        picked = [choice.options()[own] for choice, own in zip(choices, numbers.T, strict=True)]
        return np.column_stack(picked), np.full(total, 1 / total), False
    # Each choice lays whole cycles along the interval from 0 to 1, and every piece between two
    # cuts is a match. So each agent has its exact share, even if the sides' sizes do not divide.
    if (common := math.lcm(*(choice.fair for choice in choices))) <= 2 * budget:
        budget = math.ceil(budget / common) * common
    cycles = [[x.cycle(generator) for _ in range(math.ceil(budget / x.fair))] for x in choices]
    laid = [generator.permutation(np.concatenate(each)) for each in cycles]
    cuts = np.unique(np.concatenate([np.arange(len(x) + 1) / len(x) for x in laid]))
    middles = (cuts[1:] + cuts[:-1]) / 2
    return np.column_stack([x[(middles * len(x)).astype(int)] for x in laid]), np.diff(cuts), True
