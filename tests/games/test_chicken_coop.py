import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pola_eqx import ChickenCoop, Hierarchy, Lineup, Sampled, SettingError, evaluate
from pola_eqx.estimators.episodes import draw_randomness, play_episodes
from pola_eqx.evaluation.scores import scoring_of
from pola_eqx.games.dominance import dominance, dominance_scores
from tests.helpers import KEY, population_for

GAME, EPISODES = ChickenCoop(agents=6, accuracy=0.6, rounds=2), 20_011


@pytest.mark.slow
def test_pairs_mistakes_payoffs_and_hawk_rates_agree_with_play():
    population = population_for(GAME)
    play = play_episodes(GAME, Lineup.of(population.agents.policy), EPISODES, KEY)
    start = jax.jit(jax.vmap(GAME.reset))(draw_randomness(GAME, EPISODES, KEY)[1][0])
    partners, shown = np.array(start.partners), np.array(start.shown)
    assert (np.take_along_axis(partners, partners, 1) == np.arange(6)).all()
    np.testing.assert_allclose(
        np.bincount(partners[:, 2]) / EPISODES, [0.2, 0.2, 0, 0.2, 0.2, 0.2], atol=0.01
    )
    guesses = shown[partners[:, 2] == 4, 2]
    np.testing.assert_allclose(
        np.bincount(guesses) / len(guesses), [0.1, 0.1, 0, 0.1, 0.6, 0.1], atol=0.025
    )

    hawk = np.array(play.actions[:, 1] == 0).T
    theirs = np.take_along_axis(hawk, partners, 1)
    paid = np.select([hawk & theirs, hawk, theirs], [-10, 5, -2], 0)
    np.testing.assert_array_equal(play.rewards[:, 1].T, paid)
    assert play.live[:, 0].tolist() == [True, True, False]

    seen = [
        [0 if i == j else hawk[partners[:, i] == j, i].mean() for j in range(6)] for i in range(6)
    ]
    scoring = scoring_of(GAME, population, KEY, Sampled(batch=3))
    np.testing.assert_allclose(GAME.hawk_rates(scoring), seen, atol=0.03)


def graph(*edges):
    rates = np.full((5, 5), 0.3)
    for winner, loser in edges:
        rates[winner, loser] = 0.9
    return {k: v.tolist() for k, v in dominance_scores(dominance(jnp.array(rates))).items()}


def test_the_measures_tell_a_ladder_from_a_cycle():
    ladder = graph(*[(i, j) for i in range(5) for j in range(i + 1, 5)])
    assert ladder == {
        "dominates": [4, 3, 2, 1, 0],
        "settled": [1] * 5,
        "in_cycle": [0] * 5,
        "transitivity": [1] * 5,
    }
    ring = graph((0, 1), (1, 2), (2, 3), (3, 0), (0, 4))
    assert (ring["in_cycle"], ring["transitivity"][0]) == ([1, 1, 1, 1, 0], 0)
    assert ring["settled"] == [0.75, 0.5, 0.5, 0.5, 0.25]


def test_an_odd_number_cannot_pair_up():
    with pytest.raises(SettingError, match="even number"):
        ChickenCoop(agents=5)


def test_the_authors_measures_of_a_hierarchy():
    ladder = Hierarchy([[0, 1, 0.9], [0, 0, 0.7], [0.1, 0.3, 0]])
    np.testing.assert_allclose(ladder.aggressiveness, [0.95, 0.35, 0.2])
    np.testing.assert_allclose(ladder.polarity[2], [-0.8, -0.4, 0], atol=1e-6)
    np.testing.assert_allclose(ladder.rapport[2], [0.8, 0.4, 0], atol=1e-6)
    upset = Hierarchy([[0, 0, 0.9], [1, 0, 0.7], [0.1, 0, 0]])
    assert (ladder.distance(ladder), ladder.distance(upset)) == (0, pytest.approx(2 / 3))


def test_a_populations_scores_are_those_of_its_hierarchy():
    population = population_for(GAME)
    hierarchy = Hierarchy.of(GAME, population, KEY)
    scores = evaluate(GAME, population, KEY, estimator=Sampled(batch=3))
    np.testing.assert_allclose(scores["aggressiveness"], hierarchy.aggressiveness, atol=1e-6)
    np.testing.assert_allclose(scores["rapport"], hierarchy.rapport.sum(1) / 5, atol=1e-6)
