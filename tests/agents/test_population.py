from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pola_eqx import MLP, AxisError, ContributionGame, Naive, Population, Sampled
from pola_eqx.agents.agent import Agent
from pola_eqx.networks.tabular import Tabular
from tests.helpers import KEY, SMALL_GRU, TABLE, Mixer, population_for, weights

GAME = ContributionGame(agents=3, rounds=5)


@pytest.mark.parametrize("policy", [SMALL_GRU, Mixer], ids=["gru", "user's"])
def test_unstacking_gives_distinct_agents_that_stack_back(policy):
    population = population_for(GAME, policy=policy)
    agents = population.unstack()
    assert len(agents) == len(population) == len(list(population)) == 3
    assert not np.array_equal(weights(agents[0]), weights(agents[1]))
    assert eqx.tree_equal(Population.stack(agents), population)


def test_taking_replacing_and_updating_a_traced_agent_trace_once():
    learner, traces = Naive(estimator=Sampled(batch=7)), []
    population = population_for(GAME, learner)
    newcomer = population_for(GAME, learner, seed=1)[0]

    @eqx.filter_jit
    def all_three(index):
        traces.append(index)
        updated, _ = learner.step_agent(GAME, population, index, KEY)
        return population[index], population.replace(index, newcomer), updated

    for index in range(3):
        taken, replaced, updated = all_three(jnp.array(index))
        assert eqx.tree_equal(taken, population.unstack()[index])
        assert eqx.tree_equal(replaced[index], newcomer)
        for changed in (replaced, updated):
            same = [bool(eqx.tree_equal(changed[i], population[i])) for i in range(3)]
            assert same == [i != index for i in range(3)]
    assert len(traces) == 1


def test_a_known_index_is_held_to_the_population():
    population = population_for(GAME)
    assert eqx.tree_equal(population[-1], population[np.int64(2)])
    for index in (3, -4, jnp.array(3)):
        with pytest.raises(IndexError, match="population of 3"):
            population[index]


@pytest.mark.parametrize(
    ("other", "field"),
    [
        (partial(MLP, activation="tanh"), r"Agent.policy.activation: got relu and tanh"),
        (partial(MLP, hidden=7), r"Agent.policy.layers\[0\].weight: got shape \(64, 9\)"),
        (TABLE, r"Agent.policy: got MLP and Tabular"),
    ],
)
def test_unlike_agents_are_refused_by_field(other, field):
    population, stranger = population_for(GAME, policy=MLP), population_for(GAME, policy=other)[0]
    with pytest.raises(AxisError, match=field):
        Population.stack([population[0], stranger])
    with pytest.raises(AxisError, match=field):
        population.replace(0, stranger)


def test_a_population_is_a_tree_of_arrays_with_the_agent_axis():
    population = population_for(GAME, Naive(), policy=SMALL_GRU)
    assert {leaf.shape[0] for leaf in jax.tree.leaves(population)} == {3}


def test_numpy_weights_take_a_replacement():
    population = jax.device_get(population_for(ContributionGame()))
    tables = population.replace(0, population[1]).agents.policy.table
    np.testing.assert_array_equal(tables, population.agents.policy.table[[1, 1]])


def test_a_class_that_was_defined_twice_is_named_as_the_cause():
    game = ContributionGame()
    twice = [Agent.create(game, policy=type("Own", (Tabular,), {}), key=KEY) for _ in range(2)]
    with pytest.raises(AxisError, match="got Own and another class named Own"):
        Population.stack(twice)


def test_a_traced_index_out_of_range_gives_nan():
    population = population_for(GAME)
    tables = np.asarray(population.agents.policy.table)

    @jax.jit
    def tables_at(index):
        found = population[index], population[index[None]].agents
        replaced = population.replace(index, population[0]).agents
        return [each.policy.table for each in (*found, replaced)]

    for index in (3, -4, 1000):
        one, several, replaced = tables_at(jnp.array(index))
        assert np.isnan(one).all() and np.isnan(several).all() and np.isnan(replaced).any()
    for index in (2, -1):
        one, several, replaced = tables_at(jnp.array(index))
        np.testing.assert_array_equal([one, *several], tables[[2, 2]])
        np.testing.assert_array_equal(replaced, tables[[0, 1, 0]])
