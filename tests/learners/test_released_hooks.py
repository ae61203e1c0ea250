"""Subclasses that were written for the first release, b599249, do what they did there."""

import dataclasses

import numpy as np
import pytest

from pola_eqx import LOLA, POLA, SOS, ContributionGame, Exact, LookAhead, Naive, Sampled
from tests.helpers import population_for, step, weights

GAME = ContributionGame(rounds=3)
EXACT = {"estimator": Exact(), "optimizer": "sgd", "outer_rate": 0.1}


def assert_same_update(learner, expected):
    (got, got_metrics), (wanted, metrics) = (
        step(each, GAME, population_for(GAME, each)) for each in (learner, expected)
    )
    np.testing.assert_allclose(weights(got.agents), weights(wanted.agents), atol=1e-5)
    for name, values in metrics.items():
        np.testing.assert_allclose(got_metrics[name], values, rtol=1e-3, atol=1e-6)
    assert np.abs(weights(got.agents) - weights(population_for(GAME, learner).agents)).max() > 1e-3


@pytest.mark.parametrize(
    ("parent", "settings"),
    [
        (POLA, {"estimator": Sampled(batch=5), "outer_steps": 2, "inner_rate": 0.3}),
        (LOLA, EXACT | {"form": "shaping_term"}),
        (LookAhead, EXACT),
        (SOS, EXACT),
    ],
)
def test_following_a_rules_own_plan_is_that_rule(parent, settings):
    class Following(parent):
        def follow(self, plan, game, agent, others, seat, key):
            return super().follow(plan, game, agent, others, seat, key)

    assert_same_update(Following(**settings), parent(**settings))


def test_a_changed_plan_is_followed():
    class Repeated(LOLA):
        def plan(self):
            return dataclasses.replace(super().plan(), steps=3, beta=self.outer_rate)

    expected = POLA(inner_steps=1, inner_rate=0.05, outer_steps=3, outer_beta=0.1, **EXACT)
    assert_same_update(Repeated(**EXACT), expected)


def test_a_rule_may_follow_another_rules_plan():
    class Borrowing(Naive):
        def improve(self, game, agent, others, seat, key):
            return self.follow(LOLA(inner_rate=0.4).plan(), game, agent, others, seat, key)

    assert_same_update(Borrowing(**EXACT), LOLA(inner_rate=0.4, **EXACT))
