"""The batches that first-order rules share, against their own batches and against exact values."""

from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pola_eqx import (
    LOLA,
    SOS,
    ContributionGame,
    Donation,
    Exact,
    Gifts,
    LookAhead,
    Sampled,
    Society,
    Table,
)
from pola_eqx.core.axes import tree_index
from pola_eqx.learners.shared_terms import as_vector, shared_terms
from pola_eqx.learners.taylor import taylor_terms
from tests.helpers import (
    KEY,
    ONE_LOGIT,
    SMALL_GRU,
    TABLE,
    Countdown,
    flat,
    large_step,
    population_for,
    slow,
    slow_except,
    step,
    weights,
)

SOCIETY = Society(Donation(rounds=5), 7, norm="stern_judging", first_good=0.5)
SAMPLED = Sampled(batch=11, discount=0.9, gae_lambda=0.6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("game", "policy", "critic"),
    [
        (SOCIETY, ONE_LOGIT, TABLE),  # few weights, so their scores are written out
        (ContributionGame(agents=3, rounds=4), SMALL_GRU, None),
        slow(Gifts(Donation(rounds=3), 1), TABLE, TABLE),
        slow(Countdown(agents=3, ends_early=True, rounds=5), TABLE, TABLE),
    ],
    ids=["society", "recurrent", "parts", "ends"],
)
@pytest.mark.usefixtures("float64")
def test_on_the_same_batches_the_terms_are_those_of_differentiating_twice(game, policy, critic):
    game, estimator = jax.tree.map(lambda x: x + np.zeros((), x.dtype), (game, SAMPLED))
    agents = population_for(game, policy=policy, critic=critic).agents
    agent, others, keys = (
        tree_index(agents, 0),
        tree_index(agents, slice(1, None)),
        jax.random.split(KEY),
    )

    @eqx.filter_jit
    def by_autodiff(keys, term):
        def value(policy):
            own, table = (
                eqx.tree_at(lambda a: a.policy, agent, policy),
                Table(game, others, jnp.array(0)),
            )
            return taylor_terms(LOLA(estimator=estimator), own, table, keys)[0][term]

        return as_vector(eqx.filter_grad(value)(agent.policy))[0]

    shared, _ = eqx.filter_jit(shared_terms)(estimator, game, agents, keys)
    # The plain h takes its two factors from the batches in the other order.
    for term, order in enumerate([keys, keys[::-1], keys]):
        expected = by_autodiff(order, term)
        assert abs(expected).max() > 1e-3
        np.testing.assert_allclose(shared[term][0], expected, rtol=1e-5, atol=1e-7)


RULES = {
    "shaping_term": partial(LOLA, form="shaping_term", shaping_share=0.7),
    "taylor": partial(LOLA, form="taylor"),
    "look_ahead": LookAhead,
    "sos": partial(SOS, alignment=0.05),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", slow_except(RULES, "taylor"))
def test_every_agents_expected_update_is_the_exact_one(name):
    donation = Donation(benefit=5, rounds=14)
    game = Society(donation, 4, norm="stern_judging", sees_own_label=False, first_good=0.5)
    population = population_for(game, policy=ONE_LOGIT, critic=None)

    def moved(estimator, inner_rate, keys):
        rule = RULES[name](
            estimator=estimator, optimizer="sgd", outer_rate=1, inner_rate=inner_rate
        )
        start = rule.init(game, population, KEY)
        after = [flat(large_step(rule, game, start, key)[0].agents.policy) for key in keys]
        return np.mean(after, axis=0) - flat(population.agents.policy)

    exact, naive = (moved(Exact(discount=0.6), rate, [KEY]) for rate in (3, 0))
    sampled = moved(Sampled(batch=20_011, discount=0.6), 3, jax.random.split(KEY, 16))
    assert np.linalg.norm(sampled - exact) < 0.15 * np.linalg.norm(naive - exact)


class Generous(LOLA):
    def outer_loss(self, experience):
        return super().outer_loss(experience) - experience.entropy


class OwnObjective(LOLA):
    def objective(self, agent, table, keys):
        return super().objective(agent, table, keys[::-1])


@pytest.mark.parametrize(
    ("rule", "estimator", "shares"),
    [
        (LOLA, SAMPLED, True),
        (Generous, SAMPLED, False),
        slow(OwnObjective, SAMPLED, False),
        slow(LOLA, Sampled(batch=4, episodes_at_once=2), False),
    ],
)
def test_batches_are_shared_by_default_unless_that_would_skip_something(rule, estimator, shares):
    game = Donation(rounds=3)
    default = rule(form="shaping_term", estimator=estimator)
    apart = rule(form="shaping_term", estimator=estimator, share_batches=False)
    population = population_for(game, default)
    (one, metrics), (other, their_metrics) = (step(x, game, population) for x in (default, apart))
    assert np.array_equal(weights(one.agents), weights(other.agents)) != shares
    assert metrics.keys() == their_metrics.keys()
