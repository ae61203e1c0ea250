"""Other ways to make one run, which must change no score and no number of any tool."""

import dataclasses
import os

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pola_eqx as pe
from pola_eqx.launch import tools
from tests.combinations import witness

pytestmark = pytest.mark.slow

GRAPH, OTHER_GRAPH = 1, 2
DISCOUNT = 0.5
SETTINGS = {"updates": 2, "output.curves": False}
SETTINGS["report.scores"] = ["self_play", "nash_gain"]


class Ahead(pe.Graph):
    """Each agent meets the one so many `places` ahead, which is an array that a hook can set."""

    places: jax.Array = eqx.field(converter=jnp.asarray)

    def neighbours(self, agent, agents):
        return ((agent + self.places) % agents)[None], jnp.ones(1, bool)


class Setter(pe.Hook):
    def start(self, now):
        wanted = pe.as_scalar(DISCOUNT), Ahead(GRAPH)
        return eqx.tree_at(lambda x: (x.rule.estimator.discount, x.graph), now, wanted)


class SubGame(pe.ContributionGame):
    def rewards(self, actions):
        return super().rewards(actions)


class SubNaive(pe.Naive):
    def improve(self, game, agent, others, seat, key):
        return super().improve(game, agent, others, seat, key)


class SubExact(pe.Exact):
    def play(self, game, lineup, key):
        return super().play(game, lineup, key)


class SubSampled(pe.Sampled):
    def divergence(self, play, old, new):
        return super().divergence(play, old, new)


class Bonus(pe.Sampled):
    def play(self, game, lineup, key):
        play = super().play(game, lineup, key)
        return dataclasses.replace(play, rewards=play.rewards + 10)


def trained(folder, learner, hooks=(), game=pe.ContributionGame):
    game = game(rounds=3)

    def agents(key):
        return pe.Population.create(game, policy=pe.Tabular, count=3, key=key)

    return pe.run(
        pe.Modules(game, learner, agents, hooks), SETTINGS, out=folder / "run", quiet=True
    )


def pool(discount=DISCOUNT, graph=GRAPH):
    return pe.Pool(pe.Naive(estimator=pe.Exact(discount=discount)), graph=Ahead(graph))


def numbers(results, run=None):
    """Every column of scores, from the run's scores and from each tool on `run`."""
    run, out = run or results, results.folder.with_name("out")
    tables = {
        "metrics": results.metrics,
        "league": pe.league(run, episodes=16, out=out),
        "rules": pe.rule_league(results, trials=6, stages=2, out=out),
        "explain": pe.explain(run, out=out),
        "exploit": tools.exploit(run, episodes=16, out=out),
        "probe": tools.probe(run, "CD", out=out),
    }
    return {
        (tool, name): column
        for tool, table in tables.items()
        for name, column in table.items()
        if column.dtype.kind == "f" and name != "gradient_norm"  # which is the rule's own
    }


def assert_same(found, wanted):
    assert found.keys() == wanted.keys()
    for name, column in wanted.items():
        np.testing.assert_allclose(found[name], column, atol=1e-5, err_msg=str(name))


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return numbers(trained(tmp_path_factory.mktemp("plain"), pool()))


def test_the_discount_and_the_graph_matter(plain, tmp_path):
    other = numbers(trained(tmp_path, pool(0.9, OTHER_GRAPH)))
    for name in ("metrics", "return"), ("explain", "nash_gain"), ("exploit", "partners_earn"):
        assert not np.allclose(other[name], plain[name], atol=1e-3), name


@pytest.mark.parametrize("source", [lambda results: results, os.fspath], ids=["results", "folder"])
def test_a_hook_that_sets_them_at_the_start_equals_a_run_made_with_them(source, plain, tmp_path):
    results = trained(tmp_path, pool(0.9, OTHER_GRAPH), [Setter()])
    assert_same(numbers(results, source(results)), plain)
    now = results.at()
    assert now.rule.estimator.discount == DISCOUNT and eqx.tree_equal(now.graph, Ahead(GRAPH))


def test_an_algorithm_that_delegates_to_a_pool_changes_no_number(plain, tmp_path):
    results = trained(tmp_path, witness.Delegate(pool()))
    assert_same(numbers(results, results.folder), plain)


def test_subclasses_that_only_call_super_change_no_number(plain, tmp_path):
    rule = SubNaive(estimator=SubExact(discount=DISCOUNT))
    learner = witness.SubPool(rule, graph=Ahead(GRAPH))
    assert_same(numbers(trained(tmp_path, learner, game=SubGame)), plain)


def test_nothing_depends_on_a_rules_private_rewards(tmp_path):
    def of(kind):
        rule = pe.Naive(estimator=kind(batch=4), outer_rate=0)  # which learns nothing from them
        return numbers(trained(tmp_path / kind.__name__, rule))

    assert_same(of(Bonus), of(pe.Sampled))


def test_a_rule_meets_another_alike_if_its_estimator_only_calls_super(tmp_path):
    def against_plain(kind):
        runs = [
            trained(
                tmp_path / kind.__name__ / name, pe.Naive(estimator=each(batch=4), outer_rate=1)
            )
            for name, each in (("a", kind), ("b", pe.Sampled))
        ]
        return pe.rule_league(*runs, trials=6, stages=3, out=tmp_path)["reward"]

    np.testing.assert_allclose(against_plain(SubSampled), against_plain(pe.Sampled), atol=1e-6)
