"""An algorithm's one state for the whole population."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import pytest

import pola_eqx as pe

KEY, GAME = jax.random.key(0), pe.ContributionGame(rounds=2)


class Counting(pe.Algorithm):
    rule: pe.Learner

    def init(self, game, population, key):
        shared = {"updates": jnp.zeros(()), "weights": jnp.ones(5)}
        return self.rule.init(game, dataclasses.replace(population, shared_state=shared), key)

    def step(self, game, population, key):
        population, metrics = self.rule.step(game, population, key)
        shared = jax.tree.map(lambda x: x + 1, population.shared_state)
        return dataclasses.replace(population, shared_state=shared), metrics


class Swap(pe.Hook):
    def change(self, now):
        return now.copy_agents(jnp.array([1, 0]))


def agents(key=KEY):
    return pe.Population.create(GAME, policy=pe.Tabular, key=key)


@pytest.mark.parametrize("order", ["simultaneous", "turns"])
def test_it_passes_through_the_built_in_rules_without_an_agent_axis(order):
    learner = Counting(pe.Frozen(order=order))
    state, _ = pe.train(GAME, learner, pe.TrainState.create(GAME, learner, agents(), KEY), 3)
    named = state.population.annotate(names=["a", "b"])
    assert named.shared_state["updates"] == 3
    assert named.shared_state["weights"].tolist() == [4] * 5
    assert named[:1].shared_state is None


@pytest.mark.slow
def test_a_nan_in_it_fails_the_update_that_made_it_and_is_followed_to_its_line(capsys):
    class Spoiling(Counting):
        def step(self, game, population, key):
            shared = jax.tree.map(lambda x: jnp.sqrt(2 - 4 * x), population.shared_state)
            return dataclasses.replace(population, shared_state=shared), {}

    learner = Spoiling(pe.Frozen())
    state, _ = pe.train(GAME, learner, pe.TrainState.create(GAME, learner, agents(), KEY), 3)
    assert state.failed.all() and state.update == 0
    assert f"the shared state: a NaN from `sqrt` at {__file__}" in capsys.readouterr().out


def test_the_agent_axis_is_still_checked():
    population = dataclasses.replace(agents(), shared_state=jnp.ones(5))
    assert isinstance(population, pe.Batched[pe.Population, "2"])
    assert not isinstance(population, pe.Batched[pe.Population, "5"])


def test_dataclasses_replace_takes_a_batch_of_agents():
    changed = dataclasses.replace(agents().agents, learner_state=jnp.arange(2))
    assert pe.Population(changed)[1].learner_state == 1


@pytest.mark.slow
def test_it_is_saved_resumed_kept_by_hooks_and_no_obstacle_to_the_tools(tmp_path):
    def run(name, updates):
        modules = pe.Modules(GAME, Counting(pe.Naive(estimator=pe.Exact())), agents, [Swap()])
        settings = {"updates": updates, "seeds": 2, "output.curves": False, "output.keep_every": 1}
        return pe.run(modules, settings, out=tmp_path / name, quiet=True)

    run("parts", 1)
    folder, whole = run("parts", 3).folder, run("whole", 3)
    assert eqx.tree_equal(pe.load_population(folder, seed=1), whole.population(seed=1))
    assert pe.load_population(folder, update=2).shared_state["updates"] == 2
    assert pe.league(folder, quiet=True)
