import jax.numpy as jnp
import numpy as np
import pytest

from pola_eqx import (
    Automaton,
    CoinGame,
    ContributionGame,
    MatrixGame,
    MemoryOne,
    SettingError,
    Trembling,
    nash_gain,
)
from pola_eqx.evaluation.score_names import find_score, is_upper_bound
from tests.helpers import KEY, SMALL_GRU, population_for, slow
from tests.strategies.known import REFERENCE, population_of

IPD = ContributionGame()


def test_the_gains_of_memory_one_strategies_are_those_of_enumerating_the_deviators():
    cases = REFERENCE["memory_one"]["two_player"]
    agents = population_of(IPD, [MemoryOne(x["p"][:4], first=x["p"][4]) for x in cases])
    np.testing.assert_allclose(nash_gain(IPD, agents, KEY), [x["gain"] for x in cases], atol=1e-5)


@pytest.mark.parametrize(
    ("seats", "observation"),
    [(3, "full"), (5, "own_and_share"), slow(8, "own_and_share"), (16, "own_and_share")],
)
def test_the_gains_in_groups_are_the_known_ones(seats, observation):
    game = ContributionGame(agents=seats, benefit_cost=1.985, observation=observation)
    cases = [case for case in REFERENCE["memory_one"]["n_player"] if case["N"] == seats]
    names = [case["strategy"].replace("proportional", "tit_for_tat")[:11] for case in cases]
    gains = nash_gain(game, population_of(game, (names * seats)[: max(seats, 3)]), KEY)
    cost = 1 - game.factor / seats  # which is 1 in the reference
    np.testing.assert_allclose(gains[:3] / cost, [case["gain"] for case in cases], atol=1e-4)


@pytest.mark.parametrize("observation", ["own_and_share", slow("share")])
def test_counting_the_cooperators_gives_the_gain_of_listing_them(observation, monkeypatch):
    game = ContributionGame(agents=4, observation=observation)
    agents = population_for(game, critic=None)
    by_listing = nash_gain(game, agents, KEY)
    monkeypatch.setattr("pola_eqx.evaluation.nash._MAX_SEATS_BY_CHAIN", 0)
    monkeypatch.setattr("pola_eqx.evaluation.nash.chain_of", None)
    longer = ContributionGame(agents=4, observation=observation, rounds=7)  # so it is traced anew
    assert by_listing.min() > 0.01
    np.testing.assert_allclose(nash_gain(longer, agents, KEY), by_listing, atol=1e-5)


@pytest.mark.slow
def test_proportional_tit_for_tat_is_an_equilibrium_of_64_from_its_threshold_on():
    threshold = (63 - 0.96 * 62) / 0.96

    def gain(ratio):
        game = ContributionGame(agents=64, benefit_cost=ratio, observation="own_and_share")
        return nash_gain(game, population_of(game, ["tit_for_tat"] * 64), KEY)[0]

    assert gain(1.02 * threshold) < 1e-4 and gain(0.9 * threshold) > 0.01


def test_the_discount_the_seat_and_trembles_count():
    grim = population_of(IPD, ["grim"] * 2)
    assert nash_gain(IPD, grim, KEY, discount=0.25)[0] == pytest.approx(0.75 * 0.665 - 0.33)
    kind = population_of(IPD, ["always_cooperate"] * 2)
    lopsided = MatrixGame([[[0, 0], [2, 0]], [[0, 5], [1, 1]]])
    in_a_pool = population_of(IPD, ["always_cooperate"] * 3)  # where an agent takes both seats
    assert nash_gain(lopsided, in_a_pool, KEY)[0] == pytest.approx(4, abs=1e-4)
    assert nash_gain(Trembling(IPD, 0.1), kind, KEY)[0] == pytest.approx(0.8 * 0.335, abs=1e-5)


@pytest.mark.slow
def test_with_a_memory_the_best_simple_deviator_is_found_and_the_others_stay_exact():
    gains = nash_gain(IPD, population_of(IPD, ["tit_for_two_tats", "win_stay_lose_shift"]), KEY)
    np.testing.assert_allclose(gains, [0.335 / 1.96, 0.0092857], atol=1e-3)  # by alternating


@pytest.mark.slow
def test_a_punishment_counts_beyond_the_end_of_a_short_episode():
    game, grim = ContributionGame(factor=1.1, rounds=2), Automaton("CD", [0, 1], [1, 1])
    assert not nash_gain(game, population_of(game, [grim] * 2), KEY, discount=0.99).any()


class Favouring(ContributionGame):
    def rewards(self, actions):
        return super().rewards(actions) + jnp.roll(actions, 1)


@pytest.mark.slow
def test_a_large_game_in_which_it_matters_who_cooperates_has_no_gain():
    game = Favouring(agents=8, observation="share")
    assert np.isnan(nash_gain(game, population_for(game, critic=None), KEY)).all()


def test_what_cannot_be_judged_is_refused_with_the_reason():
    coin = CoinGame(rounds=2)
    with pytest.raises(SettingError, match="nash_gain: it needs exact values, and this CoinGame"):
        nash_gain(coin, population_of(coin, ["always_defect"] * 2), KEY)
    with pytest.raises(SettingError, match="nash_gain: it needs exact values, and this CoinGame"):
        nash_gain(Trembling(coin, 0.1), population_of(coin, ["always_defect"] * 2), KEY)
    with pytest.raises(SettingError, match="with a memory, it needs a repeated game"):
        nash_gain(coin, population_for(coin, policy=SMALL_GRU, critic=None), KEY)
    with pytest.raises(SettingError, match=r"needs a discount from 0 to 0\.9999, got 1"):
        nash_gain(IPD, population_for(IPD), KEY, discount=1)


def test_less_gain_is_better():
    gains = np.arange(10.0)
    names = "worst_nash_gain", "best_nash_gain", "q90_nash_gain", "q91_nash_gain", "nash_gain"
    assert [find_score(x, ["nash_gain"]).over_agents(gains) for x in names] == [9, 0, 8, 9, 4.5]
    assert all(map(is_upper_bound, names)) and not is_upper_bound("worst_self_play")
