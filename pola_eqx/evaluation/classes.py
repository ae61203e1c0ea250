"""The classes of memory-one strategies in a discounted prisoner's dilemma.

The conditions are those of Hilbe, Traulsen and Sigmund (2015). A trained agent meets no equality
exactly, so each holds within `TOLERANCE`, as a chance.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

TOLERANCE = 0.02


class Dilemma(NamedTuple):
    """One's payoffs after CC, CD, DC and DD."""

    reward: float
    sucker: float
    temptation: float
    punishment: float

    @property
    def is_prisoners(self) -> bool:
        r, s, t, p = self
        return t > r > p > s and 2 * r > t + s


class Classes(NamedTuple):
    """A strategy's guarantees, whatever its co-player does.

    Attributes:
        partner: It cooperates with a cooperator, and nothing earns more against it than that.
        rival: It never earns less than its co-player.
        zero_determinant: It enforces `other's value - baseline = slope × (own value - baseline)`.
        residual: How far its chances are from those of a zero-determinant strategy, at most.
    """

    partner: bool
    rival: bool
    zero_determinant: bool
    slope: float
    baseline: float
    residual: float


def classes_of(table: Float[np.ndarray, "4"], first: float, game: Dilemma, d: float) -> Classes:
    """Classify the strategy with these chances after CC, CD, DC and DD, under the discount `d`."""
    (cc, cd, dc, dd), (r, s, t, p) = table, game
    # What a co-player gains by defecting for good, and by defecting every other round.
    gains = d * (t - r) * np.array([dd, dc]) - d * np.array([r - p, r - s]) * (1 - cd)
    is_safe = (gains + (1 - d) * (t - r) <= TOLERANCE * (t - r)).all()
    partner = min(first, cc) >= 1 - TOLERANCE and is_safe
    rival = max(first, dd) <= TOLERANCE and d * (cd + dc) <= 1 + TOLERANCE

    # The visits to CC, CD, DC and DD are orthogonal to this, and so to any payoffs that span it.
    spanned = d * table + (1 - d) * first - np.array([1, 1, 0, 0])
    payoffs = np.array([[r, s, t, p], [r, t, s, p], [1, 1, 1, 1]], dtype=float).T
    own, other, constant = weights = np.linalg.lstsq(payoffs, spanned)[0]
    residual = float(np.abs(payoffs @ weights - spanned).max())
    is_zero_determinant = residual <= TOLERANCE
    slope = baseline = np.nan
    if is_zero_determinant:
        with np.errstate(divide="ignore", invalid="ignore"):
            slope, baseline = -own / other, -constant / (own + other)
    return Classes(
        bool(partner), bool(rival), is_zero_determinant, float(slope), float(baseline), residual
    )
