"""An imagined co-player's anchor is its policy when the inner loop began."""

import equinox as eqx
import numpy as np
import pytest

from pola_eqx import LOLA, POLA, Exact, GoodShepherd, MatrixGame, Trial
from tests.helpers import KEY, ONE_LOGIT, population_for

IPD = MatrixGame("prisoners_dilemma")
SGD = {"optimizer": "sgd", "outer_rate": 1.0}
SETTINGS = SGD | {"estimator": Exact(discount=0.8), "inner_rate": 1.0}


def updated(rule):
    population = population_for(IPD, rule, ONE_LOGIT, None)
    return eqx.filter_jit(rule.step)(IPD, population, KEY)[0].agents.policy.table


def test_unrolled_lola_with_a_penalty_is_pola():
    class Proximal(LOLA):
        def inner_loss(self, experience):
            moved = self.divergence(experience.play, experience.anchor, experience.log_policy)
            return self.policy_loss(experience) + 2 * moved

    pola = POLA(inner_steps=2, outer_steps=1, inner_beta=2, order="simultaneous", **SETTINGS)
    proximal = Proximal(unrolled_steps=2, order="simultaneous", **SETTINGS)
    np.testing.assert_allclose(updated(proximal), updated(pola), atol=1e-4)


@pytest.mark.slow
def test_a_shaper_differentiates_through_the_first_inner_steps_anchor():
    class Same(POLA):
        def divergence(self, play, old, new):
            return super().divergence(play, old, new)

    def shaper_of(rule):
        trial = Trial(rule(inner_steps=1, outer_steps=1, **SETTINGS), policy=ONE_LOGIT, stages=2)
        return GoodShepherd(trial, method="backpropagation", **SGD)

    np.testing.assert_allclose(updated(shaper_of(Same)), updated(shaper_of(POLA)), atol=1e-4)
