"""Playing any matches among the rows of a roster."""

from typing import SupportsIndex

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from pola_eqx.agents.agent import Agent
from pola_eqx.agents.roster import Roster, agents_of_rows, drop_unused_architectures, policies_only
from pola_eqx.core.axes import tree_index
from pola_eqx.core.settings import checked_count
from pola_eqx.estimators.episodes import play_episodes
from pola_eqx.evaluation.matches import Matches, check_matches, in_role_order
from pola_eqx.games.base import Game
from pola_eqx.learners.table import seated

EPISODES = 200
_MATCHES_IN_A_CALL = 16  # always as many, so that rosters of any size share a program

take = eqx.filter_jit(tree_index)  # one call, where indexing each array would be one for each


def play_matches(
    game: Game,
    roster: Roster,
    matches: Matches,
    key: PRNGKeyArray,
    *,
    episodes: SupportsIndex = EPISODES,
) -> dict[str, np.ndarray]:
    """Play matches, outside compiled code. It compiles once for each pair of architectures.

    Args:
        game: The game.
        roster: Everyone who may play.
        matches: From `matches_between`, or your own.
        key: Decides all the episodes.
        episodes: Episodes in each match.

    Returns:
        Columns with an entry for each match: the focal agent's `row` and `seat`, the match's
        `weight`, that agent's `reward` per round, and its `standard_error` over the episodes.

    Raises:
        SettingError: If a match seats an agent where it may not sit.
    """
    rows, focal, weight, _ = map(np.asarray, check_matches(roster, matches))
    episodes = checked_count("episodes", episodes, 2)
    by_role = in_role_order(rows, focal)
    sides = [_agents_and_places(roster, side) for side in (by_role[:, 0], by_role[:, 1:])]
    identities, results = roster.identity[rows], []
    for first in range(0, len(rows), _MATCHES_IN_A_CALL):
        numbers = np.minimum(first + np.arange(_MATCHES_IN_A_CALL), len(rows) - 1)
        own, others = (take(agents, places[numbers]) for agents, places in sides)
        count = np.asarray(min(_MATCHES_IN_A_CALL, len(rows) - first))
        shown, seats, numbers, count = jax.device_put(
            (identities[numbers], focal[numbers], numbers, count)
        )
        results.append(_play(game, own, others, shown, seats, numbers, count, episodes, key))
    reward, variance = np.concatenate(results, dtype=float)[: len(rows)].T
    return {
        "row": by_role[:, 0],
        "seat": focal,
        "weight": weight,
        "reward": reward,
        "standard_error": np.sqrt(variance),
    }


def mean_and_variance(played: dict[str, np.ndarray], is_sample: bool) -> tuple[float, float]:
    """Return the weighted mean reward of `played` matches, and that mean's variance."""
    weight, reward = played["weight"], played["reward"]
    variance = (weight**2 * played["standard_error"] ** 2).sum()
    if is_sample:  # the spread of each agent's matches has both the draw and the episodes in it
        _, agent, count = np.unique(played["row"], return_inverse=True, return_counts=True)
        means = np.bincount(agent, weight * reward) / np.bincount(agent, weight)
        # An agent with one match shows no spread of its own, so that among the agents stands in.
        centres = np.where(count > 1, means, weight @ reward)[agent]
        unbiased = (count / np.maximum(count - 1, 1))[agent]
        variance = max(variance, (unbiased * (weight * (reward - centres)) ** 2).sum())
    return float(weight @ reward), float(variance)


def _agents_and_places(
    roster: Roster, rows: Int[np.ndarray, "*match"]
) -> tuple[Agent, Int[np.ndarray, "*match"]]:
    agents, places = agents_of_rows(roster, rows)
    places = np.asarray(places)[rows]
    return drop_unused_architectures(policies_only(agents), places), places


@eqx.filter_jit
def _play(
    game: Game,
    own: Agent,
    others: Agent,
    identities: Int[Array, "match seat"],
    focal: Int[Array, " match"],
    numbers: Int[Array, " match"],
    count: Int[Array, ""],
    episodes: int,
    key: PRNGKeyArray,
) -> Float[Array, "match 2"]:
    """Return the focal reward per round and its variance, in each of the first `count` matches."""

    def play_match(match: Int[Array, ""], results: Array) -> Array:
        table = seated(game, identities[match], tree_index(others, match), focal[match])
        lineup = table.lineup(tree_index(own.policy, match))
        play = play_episodes(table.game, lineup, episodes, jax.random.fold_in(key, numbers[match]))
        mean, lengths = play.per_round(play.rewards[0]), play.live[:-1].sum(0)
        residuals = (play.rewards[0].sum(0) - mean * lengths) / lengths.mean()
        return results.at[match].set(jnp.stack([mean, residuals.var(ddof=1) / episodes]))

    return jax.lax.fori_loop(0, count, play_match, jnp.zeros((len(focal), 2)))
