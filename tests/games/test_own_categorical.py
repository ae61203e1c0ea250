"""A `Categorical` that replaces a method is followed, or refused, by all that reads logits."""

import equinox as eqx
import jax
import numpy as np
import pytest

from pola_eqx import (
    PPO,
    Agent,
    Categorical,
    ChickenCoop,
    ContributionGame,
    Gifts,
    MemoryOne,
    Sampled,
    SettingError,
    Trembling,
    evaluate,
    nash_gain,
)
from pola_eqx.evaluation.scores import scoring_of
from tests.helpers import KEY, population_for


class Reversed(Categorical):
    def parameters(self, outputs, mask):
        return super().parameters(-outputs, mask)


class Flipped(Categorical):
    def action(self, sample):
        return 1 - sample


class FlippedCoop(ChickenCoop):
    @property
    def action_distribution(self):
        return Flipped(2)


class ReversedDilemma(ContributionGame):
    @property
    def action_distribution(self):
        return Reversed(2)


class ReversedCoop(ChickenCoop):
    @property
    def action_distribution(self):
        return Reversed(2)


@pytest.mark.parametrize(
    "game", [ReversedDilemma(), Gifts(ReversedDilemma(), 1)], ids=["whole", "part"]
)
def test_exploring_is_refused_where_the_game_would_change_its_chances_again(game):
    learner = PPO(exploration=0.3)
    with pytest.raises(SettingError, match="Reversed replaces `parameters`"):
        eqx.filter_eval_shape(learner.step, game, population_for(game, learner), KEY)


def test_found_tft_and_the_strategies_are_left_out():
    def names(game):
        return eqx.filter_eval_shape(evaluate, game, population_for(game), KEY).keys()

    lost = "vs_always_defect", "vs_always_cooperate", "vs_tit_for_tat"
    for game in (ReversedDilemma(), Trembling(ReversedDilemma(), 0.1)):
        assert names(ContributionGame()) - names(game) == {"found_tft", *lost}


@pytest.mark.parametrize("agents", [2, 12])
def test_the_nash_gain_is_refused_at_a_table_of_any_size(agents):
    game = ReversedDilemma(agents=agents, observation="share")
    with pytest.raises(SettingError, match="needs exact values"):
        nash_gain(game, population_for(game), KEY)


@pytest.mark.slow
def test_hawk_rates_are_those_of_the_games_distribution():
    def rates(game):
        population = population_for(game)
        policies = jax.tree.map(lambda weights: 10 * weights, population.agents.policy)
        population = eqx.tree_at(lambda each: each.agents.policy, population, policies)
        every_pair = game.hawk_rates(scoring_of(game, population, KEY, Sampled(batch=3)))
        return np.asarray(every_pair)[~np.eye(4, dtype=bool)]

    plain = rates(ChickenCoop(agents=4))
    assert np.abs(plain - 0.5).max() > 0.2
    for own in (ReversedCoop, FlippedCoop):
        np.testing.assert_allclose(rates(own(agents=4)), 1 - plain, atol=0.1)


def test_trembling_is_refused_where_an_action_is_not_its_number():
    with pytest.raises(SettingError, match="Flipped has its own"):
        Trembling(Gifts(FlippedCoop(agents=4), 1), 0.1)


def test_a_strategy_is_refused_where_it_would_play_other_chances_than_its_own():
    with pytest.raises(SettingError, match="two plain actions"):
        Agent.scripted(ReversedDilemma(), MemoryOne([0.7] * 4, first=0.7))
