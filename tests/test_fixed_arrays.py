"""Which of a network's arrays learn: none of a strategy's, and all others that are not held."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.lax import stop_gradient

from pola_eqx import (
    LOLA,
    Agent,
    Exact,
    Frozen,
    MatrixGame,
    MemoryOne,
    Modules,
    Naive,
    Network,
    Pool,
    Population,
    load_population,
    run,
)
from pola_eqx.networks.fixed import trainable_mask
from pola_eqx.networks.one_of import OneOf
from tests.helpers import KEY, ONE_LOGIT, flat, population_for, step

IPD = MatrixGame("prisoners_dilemma", rounds=3)
SGD = {"estimator": Exact(), "optimizer": "sgd", "outer_rate": 1.0}
LIKELY = float(jax.nn.sigmoid(1.0))
AS_STRATEGY = MemoryOne([LIKELY, 1 - LIKELY, LIKELY, 1 - LIKELY], first=LIKELY)


def as_network():
    table = jnp.array([[-1.0], [1], [-1], [1], [1]])
    return eqx.tree_at(lambda each: each.table, ONE_LOGIT(IPD.observation_space, 2, key=KEY), table)


@pytest.mark.slow
def test_a_network_as_a_scripted_partner_is_not_imagined_to_learn():
    def after_meeting(strategy):
        rule = LOLA(inner_rate=1.0, **SGD)
        pool = Pool(rule, present=0, scripted={"own": 1}, strategies={"own": strategy})
        population = population_for(IPD, pool, ONE_LOGIT, None)
        return step(pool, IPD, population, KEY)[0].agents.policy.table

    np.testing.assert_allclose(after_meeting(as_network()), after_meeting(AS_STRATEGY), atol=1e-4)


def test_a_network_as_a_scripted_agent_is_not_trained():
    rule = Naive(**SGD)
    population = rule.init(IPD, Population.stack([Agent.scripted(IPD, as_network())] * 2), KEY)
    trained, _ = step(rule, IPD, population, KEY)
    np.testing.assert_array_equal(flat(trained.agents.policy), flat(population.agents.policy))


@pytest.mark.slow
def test_a_run_with_such_an_agent_opens(tmp_path):
    agents = Population.stack([Agent.scripted(IPD, as_network())] * 2)
    settings = {"updates": 1, "evaluation.episodes": 2}
    run(Modules(IPD, Frozen(), agents), settings, out=tmp_path / "run", quiet=True)
    loaded = load_population(tmp_path / "run")
    np.testing.assert_array_equal(flat(loaded.agents.policy), flat(agents.agents.policy))


class Reading(Network):
    weight: jax.Array
    read: object = eqx.field(static=True)

    def initial_memory(self):
        return jnp.zeros(2), jnp.zeros(2)

    def __call__(self, memory, observation):
        """What it reads shows in its outputs only two rounds later."""
        return (self.read(self.weight, observation), memory[0]), memory[1]


def in_a_loop(read):
    return lambda w, x: jax.lax.scan(lambda x, _: (read(w, x), None), x, length=2)[0]


def in_a_branch(read):
    return lambda w, x: jax.lax.cond(x[0] > 0, read, lambda _, x: x, w, x)


@pytest.mark.parametrize("inside", [lambda f: f, jax.jit, jax.checkpoint, in_a_loop, in_a_branch])
@pytest.mark.parametrize(
    ("read", "is_trained"),
    [
        (lambda w, x: w * x, True),
        (lambda w, x: jnp.sign(w * x), True),
        (lambda w, x: w - stop_gradient(w) + x, True),
        (lambda w, x: stop_gradient(w) * x, False),
        (lambda w, x: stop_gradient(jnp.tanh(w * x)), False),
        (lambda w, x: x, False),
    ],
)
def test_evolution_trains_every_array_that_is_not_held(inside, read, is_trained):
    policy = Reading(jnp.ones(2), inside(read))
    assert trainable_mask(policy, policy, 2).weight is is_trained


@pytest.mark.parametrize("choice", [0, 1])
def test_evolution_leaves_the_architectures_of_other_agents_alone(choice):
    policy = OneOf((as_network(), as_network()), jnp.int32(choice))
    weights = eqx.filter(policy, eqx.is_inexact_array)
    found = trainable_mask(policy, weights, IPD.observation_space.size)
    assert [bool(option.table) for option in found.options] == [choice == 0, choice == 1]
