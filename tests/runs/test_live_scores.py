"""A run's scores follow its learner as it now is, and come from the library's own estimator."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pola_eqx as pe
from pola_eqx.config.experiment import load_experiment
from pola_eqx.config.modules import experiment_from
from pola_eqx.runs.loading import open_trained
from tests.combinations.witness import Delegate
from tests.runs.helpers import PAIR, TINY
from tests.runs.hooked import pair

NASH = {"report.scores": ["nash_gain"], "updates": 1}


class Impatient(pe.Hook):
    def start(self, now):
        return eqx.tree_at(lambda now: now.rule.estimator.discount, now, jnp.asarray(0.5))


class Doubled(pe.Exact):
    def play(self, game, lineup, key):
        return super().play(dataclasses.replace(game, factor=2 * game.factor), lineup, key)


def naive(discount=0.96, estimator=pe.Exact):
    return pe.Naive(estimator=estimator(discount=discount))


def first_scores(learner, settings=NASH, **fields):
    setup = experiment_from(pair(learner=learner, **fields), settings).setup
    return jax.device_get(eqx.filter_jit(setup.score)(0, setup.start(0)))


def test_a_discount_that_a_hook_or_a_setting_gives_equals_the_rules_own():
    expected = first_scores(naive(0.5))
    assert abs(expected["return"] - first_scores(naive())["return"]).max() > 1
    differing = pe.PerAgent([naive(0.1), naive(0.9)])
    for scores in (
        first_scores(naive(), hooks=[Impatient()]),
        first_scores(differing, NASH | {"evaluation.discount": 0.5}),
        first_scores(naive(0.5, Doubled)),
    ):
        assert scores.keys() == expected.keys()
        for name in expected:
            np.testing.assert_allclose(scores[name], expected[name], atol=1e-5, err_msg=name)


@pytest.mark.slow
def test_nash_gain_takes_each_agents_own_discount_and_assumes_none(tmp_path):
    gains = first_scores(pe.PerAgent([naive(0.1), naive(0.9)]))["nash_gain"]
    alone = [first_scores(naive(x))["nash_gain"][agent] for agent, x in enumerate([0.1, 0.9])]
    np.testing.assert_allclose(gains, alone, atol=1e-5)
    with pytest.raises(pe.SettingError, match=r"nash_gain: .* set evaluation\.discount"):
        pe.run(pair(learner=pe.Frozen()), NASH, out=tmp_path, quiet=True)


@pytest.mark.slow
def test_a_pool_inside_an_own_algorithm_is_scored_on_its_graph():
    def agents(key):
        wide = lambda *sizes, key: pe.Tabular(*sizes, scale=2.0, key=key)  # noqa: E731
        return pe.Population.create(pair().game, policy=wide, count=4, key=key)

    pool = pe.Pool(naive(), graph=pe.Cliques(2))
    inside, alone, everyone = (
        first_scores(each, {}, population=agents) for each in (Delegate(pool), pool, naive())
    )
    np.testing.assert_equal(inside, alone)
    assert abs(alone["self_play"] - everyone["self_play"]).max() > 0.01


@pytest.mark.slow
@pytest.mark.parametrize("is_importable", [True, False])
def test_a_folder_has_the_discount_that_a_hook_left(is_importable, tmp_path):
    class Local(Delegate):
        pass

    learner = (Delegate if is_importable else Local)(naive())
    pe.run(pair(learner=learner, hooks=[Impatient()]), {"updates": 1}, out=tmp_path, quiet=True)
    trained = open_trained(tmp_path)
    live = trained.at().learner
    assert isinstance(live, Delegate) == is_importable
    scorer = trained.experiment.setup.scorer_for(live)
    assert (type(scorer), scorer.discount) == (pe.Exact, 0.5)


@pytest.mark.slow
def test_a_folder_has_each_agents_own_discount(tmp_path):
    pe.run(
        pair(learner=pe.PerAgent([naive(0.25), naive(0.5)])), {"updates": 1}, out=tmp_path / "run"
    )
    assert pe.explain(tmp_path / "run", out=tmp_path)["discount"].tolist() == [0.25, 0.5]


def test_scores_are_sampled_where_only_an_own_estimator_has_exact_values():
    class Taxed(pe.ContributionGame):
        def step(self, state, actions, key):
            after = super().step(state, actions, key)
            return dataclasses.replace(after, rewards=after.rewards - 1)

    class Untaxed(pe.Exact):
        def play(self, game, lineup, key):
            return super().play(pe.ContributionGame(), lineup, key)

    setup = experiment_from(pair(game=Taxed(), learner=naive(0.5, Untaxed)), {}).setup
    assert type(setup.scorer_for(setup.learner)) is pe.Sampled


@pytest.mark.slow
@pytest.mark.parametrize("name", ["group_index", "entropy", "seeds"])
def test_a_run_and_check_learner_refuse_the_same_names(name, tmp_path):
    class Clashing(pe.Learner):
        def improve(self, game, agent, others, seat, key):
            return agent, {name: 0.0}

    with pytest.raises(pe.RunError, match=f"'{name}' is taken"):
        pe.run(pair(learner=Clashing()), out=tmp_path, quiet=True)
    with pytest.raises(pe.LearnerError, match=f"'{name}' is taken"):
        pe.check_learner(Clashing(), pe.ContributionGame(rounds=2), policy=pe.Tabular)


@pytest.mark.slow
def test_an_exact_run_refuses_a_numbering_that_a_new_observe_has_outdated(tmp_path):
    class Signed(pe.ContributionGame):
        def observe(self, state):
            return 2 * super().observe(state) - 1

    with pytest.raises(pe.GameError, match="strides"):
        pe.run(pair(game=Signed()), out=tmp_path, quiet=True)


def test_a_graph_in_an_own_algorithm_must_be_declared(tmp_path):
    class Gossip(pe.Algorithm):
        graph: pe.Graph

        def init(self, game, population, key):
            return population

        def step(self, game, population, key):
            return pe.Pool(pe.Frozen(), graph=self.graph).step(game, population, key)

    with pytest.raises(pe.SettingError, match="Gossip holds a graph: define `parts`"):
        pe.run(pair(learner=Gossip(pe.Ring())), out=tmp_path, quiet=True)


def test_modules_name_their_groups_as_a_file_does():
    groups = [pe.Group("left", seats=[1])]
    file = load_experiment(str(PAIR), ["group.left.seats=[1]"])
    experiment = experiment_from(pair(groups=groups), {})
    assert experiment.setup.groups == file.setup.groups == (*groups, pe.Group("others"))
    assert experiment.settings["group.left.seats"] == [1]
    grouped = pair().population(jax.random.key(0)).annotate(groups=groups)
    with pytest.raises(pe.SettingError, match="has groups already"):
        experiment_from(pair(population=grouped, groups=groups), {})


def test_a_group_inherits_what_the_top_level_has_no_use_for():
    def batch(*overrides):
        return load_experiment(str(TINY), ["learner.kind=frozen", *overrides]).settings

    student = "group.student.learner.kind=lola"
    assert batch(student)["group.student.estimator.batch"] == 7  # as the file has it
    settings = batch(student, "estimator.batch=3", "learner.inner_rate=0.25")
    assert settings["group.student.estimator.batch"] == 3
    assert settings["group.student.learner.inner_rate"] == 0.25
    for idle in (
        ["group.student.count=1", "estimator.batch=3"],
        [student, "estimator.batch=3", "group.student.estimator.batch=5"],
        [student, "critic.kind=none", "estimator.gae_lambda=0.5"],
    ):
        with pytest.raises(pe.SettingError, match=r"^estimator\.\w+: would be ignored"):
            batch(*idle)


def test_a_games_observation_is_refused_where_a_society_hides_the_game():
    society = ["agents=4", "game.observation=share"]
    with pytest.raises(pe.SettingError, match=r"game\.observation: would be ignored"):
        load_experiment(str(TINY), [*society, "society.partners=random"])
    assert (
        "game.observation"
        in load_experiment(str(TINY), [*society, "society.partners=leave"]).settings
    )
