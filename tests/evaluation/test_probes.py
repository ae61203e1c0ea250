import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import logit

from pola_eqx import (
    Agent,
    CoinGame,
    ContributionGame,
    Exact,
    Network,
    Population,
    SettingError,
    evaluate,
    probe,
)
from tests.helpers import KEY, population_for, with_seat_ordered


class Grim(Network):
    def initial_memory(self):
        return jnp.array(False)

    def __call__(self, memory, observation):
        wronged = memory | (observation[3] > 0)
        return wronged, jnp.where(wronged, 50.0, -50.0) * jnp.array([1, -1])


def test_histories_are_read_from_the_agents_own_side_and_in_order():
    game = ContributionGame(agents=3)
    grim, tit_for_tat = Agent(Grim(), None, 9, 2), Agent.scripted(game, "tit_for_tat")
    expected = {
        "start": [1, 1],
        "DC": [1, 1],
        "CD": [0, 0],
        "CCD": [1, 0.5],
        "CD CC CC": [0, 1],
        "CC CDC": [0, 0.5],
    }
    found = probe(game, Population.mix([grim, tit_for_tat, grim]), list(expected))
    np.testing.assert_allclose([p[:2] for p in found.values()], list(expected.values()), atol=1e-6)


@pytest.mark.parametrize("history", ["", "C", "CDC", "cd", "CC,CD", "start CC"])
def test_a_bad_history_is_refused(history):
    with pytest.raises(SettingError, match="letters D and C"):
        probe(ContributionGame(), population_for(ContributionGame()), [history])


def test_other_games_have_no_probes():
    with pytest.raises(SettingError, match="two actions"):
        probe(CoinGame(), population_for(CoinGame()))


@pytest.mark.parametrize(
    ("second", "found"),
    [
        ([0.6, 0.6, 0.99, 0.999, 0.999], 1),
        ([0.7, 0.6, 0.99, 0.999, 0.999], 0),  # too kind after mutual defection
        ([0.6, 0.7, 0.99, 0.999, 0.999], 0),  # too kind when exploited
        ([0.1, 0.1, 0.10, 0.500, 0.999], 0),  # earns too little
    ],
)
def test_found_tit_for_tat_needs_all_three_conditions(second, found):
    game = ContributionGame()
    population = with_seat_ordered(game, logit([[0.6, 0.99, 0.6, 0.999, 0.999], second]))
    assert evaluate(game, population, KEY, estimator=Exact())["found_tft"].tolist() == [found] * 2
