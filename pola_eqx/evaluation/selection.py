"""The spread of strategies in a population of Z that imitates success (Traulsen et al., 2006).

An agent copies another with the chance 1 / (1 + exp(-β Δ)), where Δ is how much more the other
earns at tables drawn from the whole population. So what a strategy earns among its own kind counts.
With k mutants m among residents r, and fitnesses f, one mutant takes over with the chance

    ρ = 1 / (1 + Σ_{j=1..Z-1} exp(-β Σ_{k≤j} (f_m(k) - f_r(k))))

If mutants are rare, the population moves among its pure states by these chances.
"""

import numpy as np
import scipy  # whose parts are slow to import, and load only when they are used
from jaxtyping import Float

# What one of the row's kind earns, when so many co-players are of its kind and the rest of the
# column's. The first entry is a league's cell, and the last what the row earns among its own kind.
Payoffs = Float[np.ndarray, "kind kind allies"]


def log_fixation(payoffs: Payoffs, population: int, selection: float) -> Float[np.ndarray, "r m"]:
    """log ρ for a mutant of the column's kind among residents of the row's."""
    kinds, _, seats = payoffs.shape
    # Row n has the chance of each number of allies, for an agent who has n in the population.
    allies = np.arange(population)[:, None]
    chances = scipy.stats.hypergeom.pmf(np.arange(seats), population - 1, allies, seats - 1)

    def of_pair(resident: int, mutant: int) -> float:
        of_mutant = chances[:-1] @ payoffs[mutant, resident]
        of_resident = chances[-2::-1] @ payoffs[resident, mutant]
        return -scipy.special.logsumexp(
            np.append(0, -selection * np.cumsum(of_mutant - of_resident))
        )

    return np.array([[of_pair(r, m) for m in range(kinds)] for r in range(kinds)])


def long_run_shares(log_chances: Float[np.ndarray, "r m"]) -> Float[np.ndarray, " r"]:
    """The share of the time that each kind holds the population.

    This is Grassmann, Taksar and Heyman's elimination. It never subtracts, so it works in
    logarithms, where strong selection cannot round a chance to 0.
    """
    moves, kinds = log_chances.copy(), len(log_chances)
    for last in range(kinds - 1, 0, -1):
        moves[:last, last] -= scipy.special.logsumexp(moves[last, :last])
        by_way_of_last = moves[:last, last, None] + moves[None, last, :last]
        moves[:last, :last] = np.logaddexp(moves[:last, :last], by_way_of_last)
    shares = np.zeros(kinds)
    for kind in range(1, kinds):
        shares[kind] = scipy.special.logsumexp(shares[:kind] + moves[:kind, kind])
    return scipy.special.softmax(shares)


def replicator_path(
    league: Float[np.ndarray, "kind kind"],
    start: Float[np.ndarray, " kind"],
    times: Float[np.ndarray, " time"],
) -> Float[np.ndarray, "time kind"]:
    """The shares in an endless population that plays in pairs: dx_i/dt = x_i ((Ax)_i - x'Ax)."""
    path = scipy.integrate.solve_ivp(
        lambda _, log_shares: league @ scipy.special.softmax(log_shares),  # so they stay positive
        (times[0], times[-1]),
        np.log(start),
        t_eval=times,
        rtol=1e-9,
        atol=1e-9,
    )
    return scipy.special.softmax(path.y.T, axis=1)


def replicator_speed(
    payoffs: Payoffs, kind: int, other: int, shares: Float[np.ndarray, " share"]
) -> Float[np.ndarray, " share"]:
    """dx/dt, where the share x of an endless population is of `kind` and the rest of `other`."""
    seats = payoffs.shape[2]
    chances = scipy.stats.binom.pmf(np.arange(seats), seats - 1, shares[:, None])
    return shares * (1 - shares) * (chances @ (payoffs[kind, other] - payoffs[other, kind, ::-1]))
