"""The public functions are enough to write both of POLA's loops."""

import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pola_eqx as pe
from tests.helpers import population_for, step, weights

GAME = pe.ContributionGame(rounds=3)
SETTINGS = {"estimator": pe.Exact(), "optimizer": "sgd", "outer_rate": 0.1, "outer_beta": 1}


def updated(rule):
    population, metrics = step(rule, GAME, population_for(GAME, rule, critic=None))
    return weights(population.agents), metrics["outer_kl"]


@pytest.mark.slow
def test_the_manuals_inner_loop_is_polas_without_momentum():
    page = (Path(__file__).parents[2] / "docs/extending.md").read_text("utf-8")
    exec(
        re.findall(r"# momentum\.py\n(.*?)```", page, re.DOTALL)[0], names := {"__name__": __name__}
    )
    settings = SETTINGS | {"outer_steps": 1, "inner_rate": 0.1}
    plain, _ = updated(pe.POLA(**settings))
    without, with_momentum = (updated(names["Momentum"](x, **settings))[0] for x in (0, 0.9))
    np.testing.assert_allclose(without, plain, atol=1e-5)
    assert np.abs(with_momentum - plain).max() > 1e-3


@pytest.mark.slow
def test_an_outer_loop_of_ones_own_can_equal_polas():
    class Own(pe.POLA):
        def objective(self, agent, anchor, table, keys):
            imagined = self.inner_loop(agent, table, keys[:-1])
            loss, estimator = self.outer_loss, self.estimator
            return pe.rollout_and_loss(loss, estimator, agent, imagined, keys[-1], anchor)

        def outer_loop(self, agent, co_players, key):
            def outer_step(now, number):
                keys = jax.random.split(jax.random.fold_in(key, number), self.inner_steps + 1)
                table = co_players(number)
                new = pe.gradient_step(
                    self, lambda x: self.objective(x, agent.policy, table, keys), now
                )
                return new.agent, new.play

            start = pe.maybe_reset_optimizer(self, agent, co_players(0).game, key)
            end, plays = pe.filter_scan(outer_step, start, jnp.arange(self.outer_steps))
            last = jax.tree.map(lambda leaf: leaf[-1], plays)
            return end, pe.kl_metrics(self, agent, end, co_players(self.outer_steps - 1), last)

    own, built_in = (updated(x(inner_steps=1, outer_steps=3, **SETTINGS)) for x in (Own, pe.POLA))
    np.testing.assert_allclose(np.concatenate(own), np.concatenate(built_in), atol=1e-5)
