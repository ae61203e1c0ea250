"""A batch that is played in parts gives the whole batch's update, from arrays of a part's size."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import jaxprs_in_params

from pola_eqx import LOLA, POLA, PPO, ContributionGame, Sampled, SettingError
from pola_eqx.estimators.episodes import Episodes, play_episodes
from tests.helpers import KEY, flat, population_for

GAME, PART = ContributionGame(agents=3, rounds=5), 7
RULES = {
    "pola": lambda **shared: POLA(outer_steps=2, inner_beta=3, outer_beta=2, **shared),
    "taylor": lambda **shared: LOLA(form="taylor", **shared),
}
POLA_SLOWLY = [pytest.param(RULES["pola"], marks=pytest.mark.slow), RULES["taylor"]]


class Joined(Sampled):
    """Plays the parts' very episodes, as one batch."""

    def play(self, game, lineup, key):
        keys = jax.random.split(key, self.batch // PART)
        parts = jax.vmap(lambda key: play_episodes(game, lineup, PART, key))(keys)

        def join(name, axis=-1):
            return jnp.concatenate(list(getattr(parts, name)), axis)

        by_episode = join("log_policy"), join("rewards"), join("observations", -2)
        return Episodes(*by_episode, {}, join("actions"), join("live"))


def first_agents_update(rule, estimator):
    learner = rule(estimator=estimator, optimizer="sgd", inner_rate=0.5, critic_rate=0.1)
    before = population_for(GAME, learner)
    return before[0], lambda: learner.step_agent(GAME, before, 0, KEY)[0][0]


@pytest.mark.slow
@pytest.mark.parametrize("rule", POLA_SLOWLY, ids=RULES)
def test_the_update_is_that_of_the_whole_batch(rule, float64):
    def change(estimator):
        before, update = first_agents_update(rule, estimator)
        return flat(eqx.filter_jit(update)()) - flat(before)

    in_parts = change(Sampled(batch=3 * PART, episodes_at_once=PART))
    whole = change(Joined(batch=3 * PART))
    assert np.count_nonzero(whole) > 20
    np.testing.assert_allclose(in_parts, whole, atol=1e-9)


def largest_array(jaxpr):
    sizes = [math.prod(out.aval.shape) for each in jaxpr.eqns for out in each.outvars]
    inner = [largest_array(one) for each in jaxpr.eqns for one in jaxprs_in_params(each.params)]
    return max(sizes + inner, default=0)


@pytest.mark.parametrize("rule", POLA_SLOWLY, ids=RULES)
def test_no_array_grows_with_the_batch(rule):
    def largest(batch, limit):
        _, update = first_agents_update(rule, Sampled(batch=batch, episodes_at_once=limit))
        return largest_array(jax.make_jaxpr(update)().jaxpr)

    assert largest(2000, 1000) == largest(50_000, 1000) < largest(2000, None)


@pytest.mark.parametrize(("batch", "limit", "part"), [(12, 5, 4), (12, 99, 12), (13, 5, 1)])
def test_parts_are_equal_and_within_the_limit(batch, limit, part):
    assert Sampled(batch=batch, episodes_at_once=limit).part().batch == part


def test_rules_that_need_the_whole_batch_refuse_parts():
    with pytest.raises(SettingError, match="episodes_at_once: PPO"):
        PPO(estimator=Sampled(episodes_at_once=2))
