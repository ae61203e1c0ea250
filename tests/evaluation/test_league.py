import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pola_eqx import Chicken, ContributionGame, Identified, MatrixGame
from pola_eqx.core.axes import tree_broadcast
from pola_eqx.core.graphs import Adjacency
from pola_eqx.evaluation.league import Entrant, cross_play, own_seed_play
from tests.evaluation.test_pools import pool
from tests.helpers import population_for

GAME = ContributionGame(rounds=5, factor=1.5)


def entrant(*teams):
    """Each team is the probabilities with which its two agents always cooperate."""
    policies = population_for(GAME).agents.policy
    chances = np.clip([np.subtract(1, teams), teams], 1e-30, 1).transpose(1, 2, 0)
    tables = jnp.broadcast_to(jnp.log(chances)[:, :, None], (len(teams), 2, 5, 2))
    return Entrant([eqx.tree_at(lambda p: p.table, policies, t) for t in tables], range(2))


def test_scores_and_errors_are_those_of_the_seeds_and_one_kind_traces_once():
    mostly_kind, mixed = entrant((1, 1), (1, 1), (0, 0)), entrant((1, 0), (0, 0))
    score = cross_play(GAME, mostly_kind, mixed, 7)
    # A reward is 0.75 of the other's cooperation, less 0.25 of one's own.
    assert score.mean == pytest.approx(0.75 * 0.25 - 0.25 * 2 / 3)
    assert score.error == pytest.approx(np.hypot(0.75 * 0.25, 0.25 / 3))

    with jax.no_tracing():
        across = cross_play(GAME, mostly_kind, mostly_kind, 7)
        own = own_seed_play(GAME, mostly_kind, 7)
    assert (across.mean, across.error) == pytest.approx((0.5 * 2 / 3, 0.5 / 3))
    assert (own.mean, own.error) == pytest.approx((0.5 * 2 / 3, 0.5 / 3))


def test_single_seeds_get_the_error_of_their_episodes():
    score = cross_play(GAME, entrant((0, 0)), entrant((0.5, 0.5)), 1009)
    assert score.error == pytest.approx(0.75 * 0.5 / np.sqrt(5 * 1009 * 4), rel=0.1)
    assert abs(score.mean - 0.375) < 4 * score.error


def test_agents_keep_their_seats_where_seats_differ():
    game = MatrixGame(payoffs=[[[0, 0], [1, 5]], [[0, 0], [0, 0]]], rounds=5)
    assert cross_play(game, entrant((0, 1)), entrant((0, 1)), 7).mean == 3


def test_pools_meet_all_of_each_other_and_at_home_their_neighbours():
    def pooled(paid, **settings):
        return Entrant([pool(GAME, paid).agents.policy], range(len(paid)), **settings)

    small, large = pooled([1, 0, 0], graphs=[Adjacency([[1], [0], [0]])]), pooled([0] * 22 + [1, 1])
    assert cross_play(GAME, small, large, 7).mean == pytest.approx(0.75 / 12 - 0.25 / 3)
    assert cross_play(GAME, entrant((0, 0)), large, 7).mean == pytest.approx(0.75 / 12)
    assert cross_play(GAME, large, entrant((1, 0)), 7).mean == pytest.approx(0.375 - 0.25 / 12)
    assert own_seed_play(GAME, small, 7).mean == pytest.approx(0.75 * 2 / 3 - 0.25 / 3)


def test_a_league_shows_identities_and_none_for_scripted_entrants():
    game = Identified(Chicken(rounds=2), 3)
    yields_to_the_first = np.broadcast_to(np.arange(20) // 5 == 1, (3, 20))
    agents = Entrant([pool(game, yields_to_the_first).agents.policy], range(3))
    hawks = Entrant([tree_broadcast(game.scripted()["always_hawk"], 2)], range(2), scripted=True)
    assert cross_play(game, hawks, agents, 7).mean == pytest.approx(-10)
    assert own_seed_play(game, agents, 7).mean == pytest.approx((5 - 6 - 6) / 3)
