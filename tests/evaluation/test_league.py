import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pola_eqx import (
    AxisError,
    Chicken,
    ContributionGame,
    Frozen,
    Identified,
    Matches,
    MatrixGame,
    Pool,
    Roster,
    SettingError,
    Snapshot,
    matches_between,
    play_matches,
)
from pola_eqx.analysis.entrants import Entrants, Origin
from pola_eqx.analysis.league import League
from pola_eqx.core.graphs import Adjacency
from pola_eqx.evaluation.matches import check_fairness
from tests.evaluation.test_pools import pool
from tests.helpers import KEY, population_for

GAME = ContributionGame(rounds=5, factor=1.5)
UNEQUAL = MatrixGame(payoffs=[[[0, 0], [1, 5]], [[0, 0], [0, 0]]], rounds=5)


def pair(*chances):
    """Two agents that always cooperate with these probabilities."""
    logits = jnp.log(np.clip([np.subtract(1, chances), chances], 1e-30, 1).T)
    tables = jnp.broadcast_to(logits[:, None], (2, 5, 2))
    return eqx.tree_at(lambda p: p.agents.policy.table, population_for(GAME), tables)


def league_of(game, *populations, origins=None, episodes=8, strategies=(), **settings):
    """The league, and a team for each population and then each strategy."""
    learner, names = Pool(Frozen(), **settings), map(str, origins or range(len(populations)))
    seeds = [Snapshot(each, game, learner, None, jnp.array(0), KEY, {}) for each in populations]
    by_seed = [{"others": Origin(name, frozenset([name]))} for name in names]
    scripted = {name: game.scripted()[name] for name in strategies}
    entrants = Entrants(
        game, {"": dict(enumerate(seeds))}, {"": dict(enumerate(by_seed))}, scripted
    )
    guests = [each.teams[0] for each in entrants.square if each.run is None]
    return League(entrants, episodes), [*entrants.wholes[0].teams, *guests]


def test_scores_and_errors_are_those_of_the_seeds_and_one_kind_traces_once():
    league, teams = league_of(GAME, pair(1, 1), pair(1, 1), pair(0, 0), pair(1, 0), pair(0, 0))
    mostly_kind, mixed = teams[:3], teams[3:]
    mean, error, _, extremes = league.cross_play(mostly_kind, mixed)
    # A reward is 0.75 of the other's cooperation, less 0.25 of one's own.
    assert mean == pytest.approx(0.75 * 0.25 - 0.25 * 2 / 3)
    assert error == pytest.approx(np.hypot(0.75 * 0.25, 0.25 / 3))
    assert extremes == pytest.approx((0.75 * 0.25 - 0.25, 0.75 * 0.25))

    with jax.no_tracing():
        across = league.cross_play(mostly_kind, mostly_kind)
    assert across[:3] == pytest.approx((0.5 * 2 / 3, 0.5 / 3, True))
    own = league.own_seed_play(mostly_kind)
    assert own[:3] == pytest.approx((0.5 * 2 / 3, 0.5 / 3, False))
    assert own.extremes == pytest.approx((0, 0.5))


def test_copies_of_a_training_count_once_and_are_no_strangers():
    league, teams = league_of(GAME, pair(1, 1), pair(1, 1), pair(0, 0), origins=[0, 0, 1])
    assert league.own_seed_play(teams)[:2] == pytest.approx((0.25, 0.25))
    across = league.cross_play(teams, teams)
    assert across[0] == pytest.approx((0.75 - 0.25) / 2) and np.isnan(across[1])
    assert not league.cross_play(teams[:1], teams[1:2])[2]


def test_single_seeds_get_the_error_of_their_episodes():
    league, (ours, theirs) = league_of(GAME, pair(0, 0), pair(0.5, 0.5), episodes=1024)
    mean, error, *_ = league.cross_play([ours], [theirs])
    assert error == pytest.approx(0.75 * 0.5 / np.sqrt(5 * 1024 * 2), rel=0.1)
    assert abs(mean - 0.375) < 4 * error


def test_the_error_among_partners_covers_their_draw():
    paid = np.arange(41) % 2
    league, teams = league_of(GAME, pool(GAME, paid))
    mean, error, *_ = league.own_seed_play(teams)
    assert 0.01 < error < 0.03 and abs(mean - 0.5 * paid.mean()) < 3 * error


def test_agents_keep_their_seats_where_seats_differ():
    league, (ours, theirs) = league_of(UNEQUAL, pair(0, 1), pair(0, 1))
    assert league.cross_play([ours], [theirs])[0] == 3


def test_pools_meet_all_of_each_other_and_at_home_their_neighbours():
    populations = pool(GAME, [1, 0, 0]), pool(GAME, [0] * 22 + [1, 1]), pair(0, 0), pair(1, 0)
    league, teams = league_of(GAME, *populations, graph=Adjacency([[1], [0], [0]]))
    small, large, defectors, mixed = ([team] for team in teams)
    assert league.cross_play(small, large)[0] == pytest.approx(0.75 / 12 - 0.25 / 3)
    assert league.cross_play(defectors, large)[0] == pytest.approx(0.75 / 12)
    assert league.cross_play(large, mixed)[0] == pytest.approx(0.375 - 0.25 / 12)
    assert league.own_seed_play(small)[0] == pytest.approx(0.75 * 2 / 3 - 0.25 / 3)


def test_a_league_shows_identities_and_none_for_scripted_entrants():
    game = Identified(Chicken(rounds=2), 3)
    yields_to_the_first = np.broadcast_to(np.arange(20) // 5 == 1, (3, 20))
    league, (agents, hawks) = league_of(
        game, pool(game, yields_to_the_first), strategies=["always_hawk"]
    )
    assert league.cross_play([hawks], [agents])[0] == pytest.approx(-10)
    assert league.own_seed_play([agents])[0] == pytest.approx((5 - 6 - 6) / 3)


def test_matches_that_must_be_equal_are_played_once():
    game = ContributionGame(agents=9)
    roster = Roster.join([Roster.scripted(game, x) for x in ("always_defect", "tit_for_tat")])
    assert matches_between(game, roster, [0], [1]).rows.tolist() == [[0] + [1] * 8]


@pytest.mark.parametrize(
    ("rows", "focal", "error", "message"),
    [
        ([[1, 0]], [0], SettingError, "row 1 may not sit in seat 0"),
        ([[0, 2]], [0], SettingError, "from 0 to 1"),
        ([[0, 1]], [2], SettingError, "focal: expected seats from 0 to 1"),
        ([[0, 1, 1]], [0], AxisError, "needs 2 rows"),
    ],
)
def test_bad_matches_are_refused(rows, focal, error, message):
    matches = Matches(np.array(rows), np.array(focal), np.ones(1))
    with pytest.raises(error, match=message):
        play_matches(UNEQUAL, Roster.of(UNEQUAL, pair(0, 1)), matches, KEY)


def test_unfair_matches_are_refused():
    roster, both = Roster.of(GAME, pair(0, 1)), np.arange(2)
    rows, focal = np.array([[0, 1], [1, 0]]), np.zeros(2, int)
    check_fairness(roster, Matches(rows, focal, np.full(2, 0.5)), both, False)
    with pytest.raises(SettingError, match="must weigh the same"):
        check_fairness(roster, Matches(rows, focal, np.array([0.25, 0.75])), both, False)
    with pytest.raises(SettingError, match="different trainings"):
        check_fairness(roster, Matches(rows, focal, np.full(2, 0.5)), both, True)
