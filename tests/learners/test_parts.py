"""`Algorithm.parts` sees through every wrapper, a user's own included."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pytest

import pola_eqx as pe
from pola_eqx.learners.per_agent import discounts_by_agent, rule_ids, select_rules
from pola_eqx.training.loop import first_state
from pola_eqx.trials.trial import annealing_warnings
from tests.helpers import KEY, TABLE, population_for
from tests.learners.test_interface import GAME, Averaging, Holder

SLOW, FAST = (pe.Naive(outer_rate=rate) for rate in (0.25, 0.5))
MODELLING = pe.Modelling(pe.LOLA(estimator=pe.Exact()), policy=TABLE)
MIXED = pe.PerAgent([SLOW, pe.SelfPlay(pe.PPO()), FAST, MODELLING, pe.Frozen()])


class Holding(Averaging):
    held: tuple


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: Holding((Holding((x,)),))])
def test_a_pool_shows_its_graph_rules_and_estimators(wrap):
    parts = wrap(pe.Pool(MIXED, graph=pe.Ring())).parts()
    assert parts.graph == pe.Ring() and not parts.shares_weights and not parts.only_self_play
    assert list(map(type, parts.rules)) == [pe.Naive, pe.PPO, pe.LOLA, pe.Frozen]
    assert list(map(type, parts.estimators)) == [pe.Sampled, pe.Sampled, pe.Exact]
    expected = [SLOW, pe.PPO(), FAST, MODELLING, pe.Frozen()]
    assert eqx.tree_equal([parts.rule_of(agent) for agent in range(5)], expected)


def test_an_agents_rule_can_be_found_in_compiled_code():
    rate = eqx.filter_jit(lambda learner, agent: learner.parts().rule_of(agent).outer_rate)
    assert rate(pe.PerAgent([SLOW, FAST]), jnp.array(1)) == 0.5


def test_each_agent_has_the_discount_of_its_own_rule():
    short, long = (pe.Naive(estimator=pe.Exact(discount=x)) for x in (0.25, 0.5))
    pool = pe.Pool(pe.PerAgent([long, pe.Frozen(), short, pe.Shaper(pe.Trial(short))]))
    np.testing.assert_equal(
        eqx.filter_jit(discounts_by_agent)(pool, 4).tolist(), [0.5, np.nan, 0.25, 0.25]
    )
    assert discounts_by_agent(pe.SelfPlay(long), 2).tolist() == [0.5, 0.5]


def test_self_play_shares_weights_only_as_the_rule_of_all():
    alone, each = pe.SelfPlay(SLOW), pe.PerAgent([pe.SelfPlay(SLOW)] * 2)
    assert Holder(alone).parts().shares_weights and not each.parts().shares_weights
    assert alone.parts().only_self_play and each.parts().only_self_play


def test_an_algorithm_is_refused_only_what_cannot_be_known():
    parts = Holding((SLOW, FAST)).parts()
    assert parts.graph is None and len(parts.estimators) == 2
    with pytest.raises(pe.SettingError, match="no rule for one agent"):
        parts.rule_of(0)
    ambiguous = Holding((pe.Pool(SLOW, graph=pe.Ring()), FAST))
    with pytest.raises(pe.SettingError, match="define `parts`"):
        ambiguous.parts()
    state = pe.TrainState.create(GAME, ambiguous, population_for(GAME), KEY)
    assert pe.train(GAME, ambiguous, state, 1)[0].update == 1


def test_copied_rules_keep_their_ids_and_leave_a_trials_seats_alone():
    copied = select_rules(pe.Pool(MIXED), parents := jnp.array([2, 2, 0, 4, 1]))
    assert rule_ids(copied).tolist() == rule_ids(MIXED)[parents].tolist()
    assert copied.parts().rule_of(0).outer_rate == 0.5 and rule_ids(SLOW) is None
    shaper = pe.Shaper(pe.Trial(pe.PerAgent([SLOW, FAST]), estimator=pe.Sampled()))
    assert eqx.tree_equal(select_rules(shaper, jnp.array([1, 1])), shaper)


@pytest.mark.parametrize(
    "learner",
    [
        pe.SelfPlay(pe.PerAgent([SLOW, FAST])),
        pe.Modelling(pe.SelfPlay(SLOW), policy=TABLE),
        Holder(pe.SelfPlay(MODELLING)),
        pe.PerAgent([pe.PerAgent([SLOW, FAST])] * 2),
    ],
)
def test_wrappers_in_another_order_are_refused_for_a_new_run_alone(learner):
    population = population_for(GAME, critic=None)
    with pytest.raises(pe.SettingError, match="the order is Pool, PerAgent"):
        pe.TrainState.create(GAME, learner, population, KEY)
    assert eqx.filter_eval_shape(first_state, GAME, learner, population, KEY).failed.shape == (2,)


def test_rates_that_reach_zero_too_soon_are_named_in_a_trial_too():
    ppo = pe.PPO(anneal_updates=3)
    assert not annealing_warnings(pe.Pool(ppo), 3)
    assert "but stages=4" in annealing_warnings(pe.Pool(ppo), 4, "stages")[0]
    (warning,) = annealing_warnings(pe.SelfPlay(pe.Shaper(pe.Trial(ppo, stages=5))), 9)
    assert "anneal_updates=3" in warning and "trial.stages=5" in warning
