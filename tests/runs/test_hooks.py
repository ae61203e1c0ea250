"""Hooks and trackers, from Python and from a file."""

import dataclasses
import sys
from unittest.mock import Mock

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pola_eqx
from pola_eqx import Hook, RunError, SettingError, Tracker, load_population
from pola_eqx.config.experiment import load_experiment
from pola_eqx.config.modules import experiment_from
from pola_eqx.core import compiling
from pola_eqx.launch import runner
from pola_eqx.launch.programs import Programs
from tests.runs.helpers import PAIR, assert_identical, rows, summary
from tests.runs.hooked import Drift, Updates, pair

SETTINGS = {"seeds": 2, "updates": 6, "output.keep_every": 1, "success.worst_changes": 3}
DRIFT = "hook.drift.kind=tests.runs.hooked:Drift", "hook.drift.every=2"


def drifting(out, settings=None, **options):
    settings = SETTINGS | (settings or {})
    return pola_eqx.run(pair(), settings, hooks=[Drift(every=2)], out=out, quiet=True, **options)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return drifting(tmp_path_factory.mktemp("unbroken"))


@pytest.mark.slow
@pytest.mark.usefixtures("figures")
def test_measures_become_columns_curves_and_success_keys(unbroken, cli, tmp_path):
    table = unbroken.metrics
    np.testing.assert_array_equal(table["changes"], table["update"] // 2)
    np.testing.assert_allclose(table["gap"], table["self_play"] - table["vs_always_defect"], 1e-5)
    assert unbroken.summary["succeeded"] == [True, True]
    assert (
        (drifting(tmp_path / "drawn").folder / "measures.png").read_bytes().startswith(b"\x89PNG")
    )
    cli("report", unbroken.folder, "--out", "report")
    assert "luck" in {row["metric"] for row in rows(tmp_path / "report", "curves.csv")}
    assert (tmp_path / "report/measures.png").exists()


def test_a_change_reaches_the_agents_the_scores_and_the_next_update(unbroken):
    table, factor = unbroken.metrics, 1.25 + 3 * 0.125
    assert unbroken.game().factor == factor
    assert unbroken.game(update=1).factor == 1.25
    agents = unbroken.population(seed=1)
    scores = pola_eqx.evaluate(
        pair(factor).game, agents, jax.random.key(0), estimator=pola_eqx.Exact()
    )
    np.testing.assert_allclose(table["self_play"][-2:], scores["self_play"], rtol=1e-5)
    assert unbroken.summary["levels"] == {}  # those of the first game would mislead

    # The first change sets the rate to 0.
    tables = [unbroken.population(update=update).agents.policy.table for update in (1, 2, 6)]
    assert (tables[0] != tables[1]).any() and (tables[1] == tables[2]).all()
    # Every seed and change has its own key.
    steps = np.diff(table["luck"].reshape(7, 4)[::2], axis=0)
    assert len(np.unique(steps.round(4))) == steps.size


def test_a_resumed_run_is_an_unbroken_one_and_changes_compile_nothing(
    unbroken, tmp_path, monkeypatch
):
    drifting(tmp_path, {"updates": 3})
    monkeypatch.setattr(runner, "Programs", lambda runs, _: Programs(runs))  # not the shared ones
    monkeypatch.setattr(compiling, "compile_quickly", spy := Mock(wraps=compiling.compile_quickly))
    drifting(tmp_path)
    assert_identical(tmp_path, unbroken.folder)
    assert spy.call_count == 3  # to update, to score and to stop


def test_a_files_hooks_and_trackers_do_the_same_and_the_agents_outlive_them(
    unbroken, cli, refused, tmp_path, monkeypatch
):
    cli("run", PAIR, *DRIFT, "seeds=2", "updates=3", "success.changes=3", "--out", "run")
    tracker = "tracker.log.kind=tests.runs.hooked:Updates", "tracker.log.file=seen.txt"
    cli("resume", "run", "updates=6", *tracker)
    folder = tmp_path / "run"
    assert (folder / "seen.txt").read_text() == "from 4: 4 5 6."
    ours = pola_eqx.load_metrics(folder)
    for name in ("self_play", "luck", "changes"):
        np.testing.assert_allclose(ours[name], unbroken.metrics[name], rtol=1e-4, atol=1e-6)
    assert "cannot change on resuming" in refused("resume", "run", "hook.drift.every=3")

    monkeypatch.setitem(sys.modules, "tests.runs.hooked", None)
    np.testing.assert_allclose(load_population(folder).agents.data["luck"], ours["luck"][-4:-2])
    assert "seed 1, agent 1" in cli("probe", "run").out


@pytest.mark.slow
def test_a_condition_stops_its_own_point_for_good(cli, tmp_path):
    def make(limit):
        return pair(hooks=[Drift(every=2, limit=limit)])

    settings = {"seeds": 1, "updates": 5, "evaluation.every": 3, "success.changes": 1}
    results = pola_eqx.sweep(make, {"limit": [1, 2]}, settings, out=tmp_path / "sweep")
    early, late = results.points.values()
    assert (early.summary["updates"], early.summary["stopped_by_hook"]) == (3, True)
    assert early.summary["succeeded"] == [True] and early.kept_updates == [3]
    # It has had two changes at update 5, but a longer run would not have asked there.
    assert (late.summary["updates"], late.summary["stopped_by_hook"]) == (5, False)

    pola_eqx.sweep(make, {"limit": [1, 2]}, settings | {"updates": 9}, out=results)
    assert [summary(each.folder)["updates"] for each in (early, late)] == [3, 6]
    assert sorted(set(early.metrics["update"])) == [0, 3]

    other = {"updates": 7, "report.scores": ["best_self_play"]}
    pola_eqx.sweep(make, {"limit": [1, 2]}, settings | other, out=results)
    assert "best_self_play" in summary(early.folder)
    assert "\nupdates = 5 " in (early.folder / "experiment.toml").read_text()


class Failing(Tracker):
    def __init__(self, error):
        self.error = error

    def track(self, folder, settings, first_update):
        def log(rows):
            if rows["update"][0] == 4:
                raise self.error

        try:  # noqa: SIM105
            yield log
        except BaseException:  # which must not hide it
            pass


@pytest.mark.parametrize(
    ("error", "raised"), [(KeyboardInterrupt(), KeyboardInterrupt), (OSError("down"), RunError)]
)
def test_an_interrupt_or_a_trackers_failure_saves_the_run(unbroken, tmp_path, error, raised):
    with pytest.raises(raised):
        drifting(tmp_path, trackers=[Failing(error)])
    drifting(tmp_path, trackers=[Updates()])
    assert (tmp_path / "updates.txt").read_text() == "from 4: 4 5 6."
    assert_identical(tmp_path, unbroken.folder)


def test_a_copy_of_someone_who_is_not_there_fails_the_seed():
    hook = hook_with(change=lambda now: now.copy_agents(jnp.array([0, 7]) * now.update))()
    setup = experiment_from(pair(), {}, [hook]).setup
    state, _ = eqx.filter_jit(setup.update)(0, setup.start(0))
    assert state.failed.all()
    assert np.isfinite(state.population.agents.policy.table).all()


def test_a_copy_takes_its_parents_rule():
    class Swap(Hook):
        def start(self, now):
            return now.copy_agents(jnp.array([1, 0]))

    modules = pair()
    learner = pola_eqx.PerAgent([modules.learner, pola_eqx.Frozen()])
    plain, swapped = (
        experiment_from(dataclasses.replace(modules, learner=learner), {}, hooks).setup
        for hooks in ([], [Swap()])
    )
    first, start = plain.start(0).population.agents.policy.table, swapped.start(0)
    np.testing.assert_array_equal(start.population.agents.policy.table, first[::-1])
    state, _ = eqx.filter_jit(swapped.update)(0, start)
    assert (state.population.agents.policy.table != first[::-1]).any((1, 2)).tolist() == [
        False,
        True,
    ]


def hook_with(**methods):
    return type("Mine", (Hook,), {name: lambda _, now, f=f: f(now) for name, f in methods.items()})


def with_data(now, value):
    return dataclasses.replace(now, population=now.population.annotate(data={"x": value}))


@pytest.mark.parametrize(
    ("hook", "message"),
    [
        (Drift, "the class Drift itself"),
        (Hook(), "defines none of"),
        (hook_with(stop=lambda now: False)(every=2), "every: would be ignored"),
        (hook_with(change=lambda now: None)(), "Mine.change: must return a Snapshot, got None"),
        (hook_with(change=lambda now: now if now.update else None)(), "use jnp.where"),
        (hook_with(change=lambda now: with_data(now, 1))(), "make new arrays in start"),
        (
            hook_with(
                start=lambda now: with_data(now, 1), change=lambda now: with_data(now, 0.5)
            )(),
            r"data\['x'\] was an array of int32",
        ),
        (
            hook_with(
                change=lambda now: dataclasses.replace(
                    now, game=dataclasses.replace(now.game, rounds=3)
                )
            )(),
            "a size of the game",
        ),
        (hook_with(change=lambda now: now.copy_agents(jnp.zeros(3, int)))(), "one for each of 2"),
        (hook_with(measure=lambda now: {"x": jnp.zeros(3)})(), "'x' must be one number or 2"),
        (hook_with(measure=lambda now: {"self_play": 0})(), "'self_play' is taken"),
        (hook_with(measure=lambda now: {"seed": 0})(), "'seed' is taken"),
        (
            hook_with(measure=lambda now: {"x": now.scores["wealth"]})(),
            "no score 'wealth'; it gets",
        ),
        (hook_with(stop=lambda now: now.scores["self_play"] > 0)(), "one truth value"),
    ],
)
def test_a_hook_that_cannot_work_is_refused_and_leaves_the_folder_free(tmp_path, hook, message):
    with pytest.raises((SettingError, RunError, ValueError, TypeError), match=message) as caught:
        pola_eqx.run(pair(), hooks=[hook], out=tmp_path, quiet=True)
    assert "\n" not in str(caught.value)
    assert {path.name for path in tmp_path.iterdir()} <= {".lock"}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["hook.kind=a:B"], r"hook.kind: expected a table for each hook"),
        (["hook.a.every=2"], "hook.a.kind: must name the class"),
        (["hook.a.kind=tests.runs.hooked:Updates"], "no subclass of Hook"),
        ([*DRIFT, "hook.drift.limt=2"], "did you mean hook.drift.limit"),
        (["success.changes=1"], "there is no score 'changes'"),
    ],
)
def test_a_files_mistaken_hook_is_refused(overrides, message):
    with pytest.raises(SettingError, match=message):
        load_experiment(str(PAIR), overrides)


def test_an_inherited_hook_can_be_left_out():
    experiment = load_experiment("evolution", ["hook.selection.kind=none", "report.scores=[]"])
    assert experiment.setup.hooks == ()
