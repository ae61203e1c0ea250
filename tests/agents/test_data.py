"""Agents' own data, names and metadata, and parts of a population."""

import dataclasses
import pickle

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pola_eqx import (
    LOLA,
    MLP,
    Agent,
    AgentData,
    AxisError,
    ContributionGame,
    Exact,
    Learner,
    Naive,
    Population,
    SelfPlay,
    SettingError,
    Tabular,
    TrainState,
    probe,
    train,
)
from pola_eqx.core.state_dict import from_state_dict, to_state_dict
from tests.helpers import KEY, step

GAME = ContributionGame(rounds=3)
NAMES = "ann", "bob", "cy", "di", "ed"


@pytest.fixture(scope="module")
def five():
    return Population.create(
        GAME,
        policy=Tabular,
        count=5,
        names=NAMES,
        data={"number": np.arange(5), "budget": 10.0},
        metadata=[{"parents": [name.upper()], "species": "wild"} for name in NAMES],
        key=KEY,
    )


class Tempered(Tabular):
    data: AgentData = eqx.field(default_factory=AgentData)

    def __init__(self, observation_space, outputs, *, key):
        super().__init__(observation_space, outputs, scale=0, key=key)
        self.data = AgentData()

    def __call__(self, memory, observation):
        memory, logits = super().__call__(memory, observation)
        return memory, logits.at[1].add(self.data["kindness"])


class Hardening(Learner):
    def improve(self, game, agent, others, seat, key):
        data = {"kindness": agent.data["kindness"] - 1}
        return dataclasses.replace(agent, data=data), {"theirs": others.data["kindness"][0]}


def tempered(kindness):
    return Population.create(GAME, policy=Tempered, data={"kindness": kindness}, key=KEY)


def first_logits(population):
    return jax.scipy.special.logit(probe(GAME, population, ["start"])["start"])


@pytest.mark.parametrize(
    ("index", "chosen"),
    [
        (slice(1, 3), [1, 2]),
        (slice(None, None, -2), [4, 2, 0]),
        ([3, -1, 3], [3, 4, 3]),
        (range(2), [0, 1]),
        (["ed", "ann"], [4, 0]),
        (np.array([2]), [2]),
        (jnp.array([4, 1]), [4, 1]),
        ([False, True, False, False, True], [1, 4]),
        (jnp.arange(5) > 2, [3, 4]),
    ],
)
def test_a_part_has_its_agents_weights_data_and_labels(five, index, chosen):
    part = five[index]
    assert part.agents.data["number"].tolist() == chosen
    assert part.names == tuple(NAMES[i] for i in chosen)
    assert [agent.metadata["parents"] for agent in part] == [[NAMES[i].upper()] for i in chosen]
    np.testing.assert_array_equal(
        part.agents.policy.table, five.agents.policy.table[np.array(chosen)]
    )


def test_a_population_contains_its_names_and_its_agents(five):
    assert five.names[1] in five and five[1] in five
    assert "nobody" not in five and five[0] not in five[1:]


def test_indices_may_be_traced_but_a_mask_may_not(five):
    take = eqx.filter_jit(lambda population, index: population[index])
    assert take(five, jnp.array([3, 0])).names == ("di", "ann")
    with pytest.raises(IndexError, match="known before compiling"):
        take(five, jnp.arange(5) > 2)


@pytest.mark.parametrize("index", [[0, 5], [-6], slice(2, 2), [False] * 5, [[0]], "zed", (0, 1)])
def test_an_index_that_names_no_agents_is_refused(five, index):
    with pytest.raises(IndexError):
        five[index]


def test_labels_cause_no_trace_for_each_agent(five):
    traces = []

    @eqx.filter_jit
    def number(agent):
        traces.append(agent.metadata["species"])
        return agent.data["number"]

    assert [number(agent) for agent in five] == [0, 1, 2, 3, 4]
    assert number(five[::-1]["di"]) == 3
    assert traces == ["wild"]


@pytest.mark.parametrize("read", [lambda a: a.name, lambda a: a.metadata["parents"]])
def test_compiled_code_is_refused_a_label_that_differs(five, read):
    with pytest.raises(SettingError, match="differs among the agents"):
        eqx.filter_jit(read)(five[0])


def test_labels_and_data_survive_every_way_of_joining(five):
    data = {"number": 9, "budget": 1.0}
    fay = Agent.create(GAME, policy=Tabular, name="fay", data=data, key=KEY)
    assert five.replace(1, fay).names == ("ann", "fay", "cy", "di", "ed")
    assert Population.stack([fay, five["cy"]]).agents.data["number"].tolist() == [9, 2]
    stranger = Agent.create(GAME, policy=MLP, data={"age": [1, 2]}, key=KEY)
    mixed = Population.mix([five[3:], stranger, fay])
    assert mixed.names == ("di", "ed", None, "fay")
    assert mixed.agents.data["budget"].tolist() == [10, 10, 0, 1]
    assert mixed.agents.data["age"].tolist() == [[0, 0], [0, 0], [1, 2], [0, 0]]
    assert dict(mixed["ed"].metadata) == {"parents": ["ED"], "species": "wild"}
    with pytest.raises(AxisError, match=r"data\.budget"):
        Population.mix([five, fay.annotate(data={"budget": [1, 2]})])


def test_data_is_saved_and_labels_are_pickled(five):
    blank = five.annotate(data={"number": 0})
    assert eqx.tree_equal(from_state_dict(blank, to_state_dict(five)), five)
    assert pickle.loads(pickle.dumps(five))["bob"].metadata["parents"] == ["BOB"]


def test_a_policy_reads_its_own_agents_data_however_that_was_set():
    population = tempered([1.0, -2.0])
    edited = eqx.tree_at(lambda p: p.agents.data["kindness"], population, jnp.array([3.0, 0.0]))
    replaced = population.replace(0, population[0].annotate(data={"kindness": 0.5}))
    for each, expected in ((population, [1, -2]), (edited, [3, 0]), (replaced, [0.5, -2])):
        np.testing.assert_allclose(first_logits(each), expected, atol=1e-5)
    with pytest.raises(SettingError, match=r"data\.kindness: a network reads it"):
        first_logits(Population.create(GAME, policy=Tempered, key=KEY))


@pytest.mark.parametrize(
    "wrap",
    [pytest.param(lambda rule: rule, marks=pytest.mark.slow), SelfPlay],
    ids=["alone", "self-play"],
)
def test_training_leaves_data_and_names_as_they_were(wrap):
    learner, start = wrap(Naive(estimator=Exact())), tempered([1.0, -2.0]).annotate(names=NAMES[:2])
    state, _ = train(GAME, learner, TrainState.create(GAME, learner, start, KEY), 2)
    agents = state.population.agents
    assert state.population.names == NAMES[:2]
    assert agents.data["kindness"].tolist() == agents.policy.data["kindness"].tolist() == [1, -2]
    assert np.all(agents.policy.table != 0)


def test_a_rule_reads_everyones_data_and_changes_its_own():
    learner = Hardening()
    state, metrics = train(
        GAME, learner, TrainState.create(GAME, learner, tempered([1.0, 4]), KEY), 2
    )
    assert metrics["theirs"].tolist() == [[4, 1], [3, 0]]
    np.testing.assert_allclose(first_logits(state.population), [-1, 2], atol=1e-5)


@pytest.mark.slow
def test_a_loss_reads_the_data_of_the_agent_whose_loss_it_is():
    class Eager(LOLA):
        def policy_loss(self, experience):
            return experience.data["eagerness"] * super().policy_loss(experience)

    def change(learner, population):
        end, _ = step(learner, GAME, learner.init(GAME, population, KEY))
        return end[0].policy.table - population[0].policy.table

    population = Population.create(GAME, policy=Tabular, data={"eagerness": [2.0, 3.0]}, key=KEY)
    common = {"estimator": Exact(), "optimizer": "sgd"}
    np.testing.assert_allclose(
        change(Eager(outer_rate=0.1, inner_rate=0.1, **common), population),
        change(LOLA(outer_rate=0.2, inner_rate=0.3, **common), population),
        atol=1e-5,
    )
