"""Tuning, on naive learners with exact values: the faster they learn, the more they defect."""

import json
import shutil
import tomllib

import numpy as np
import pytest

from pola_eqx import Modules, RunError, SettingError, tune
from pola_eqx.config.experiment import layers_of, load_cases
from pola_eqx.config.layers import shipped_experiments
from pola_eqx.config.search import Range
from pola_eqx.config.writing import brief_toml
from pola_eqx.core.compiling import Trace
from pola_eqx.tuning import study
from pola_eqx.tuning.plan import Plan
from pola_eqx.tuning.sampler import propose
from tests.helpers import Scale, slow, slow_except
from tests.runs.helpers import PAIR, assert_identical, in_this_process, rows, summary
from tests.runs.hooked import pair

BASE = f"extends = {json.dumps(str(PAIR))}\nupdates = 5\nevaluation.every = 5\nseeds = 2\n"
SEARCH = """
[tune]
objective = "cooperation"
trials = 4
at_once = 2
seeds = 1
[search]
learner.outer_rate = { low = 0.01, high = 3, log = true }
[cases.dilemma]
[cases."=harmony"]
game.factor = 3
"""
ONE_BATCH = {"updates": 5, "evaluation.every": 5, "tune.trials": 2, "tune.seeds": 1}


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned")
    (folder / "search.toml").write_text(BASE + SEARCH)
    assert in_this_process("tune", folder / "search.toml", "--out", folder / "out") == 0
    return folder / "out"


def test_each_case_gets_the_same_trials_on_other_seeds_and_keeps_its_best(tuned):
    trials, best = rows(tuned, "trials.csv"), load_cases(str(tuned / "best.toml"))
    assert [row["case"] for row in trials] == ["dilemma"] * 4 + ["'=harmony"] * 4
    rates = np.array([float(row["learner.outer_rate"]) for row in trials]).reshape(2, 4)
    assert (rates[0, :2] == rates[1, :2]).all() and len(set(rates[0])) == 4
    chosen = [each.settings["learner.outer_rate"] for each in best.values()]
    assert chosen == [rates[0].min(), rates[1].max()]
    for row in trials:
        trial = summary(tuned / row["folder"])
        assert (trial["seeds"], trial["cooperation"]) == ([10**6], [float(row["objective"])])
    assert [row["seed"] for row in rows(tuned, "seeds.csv")] == ["0", "1"] * 2


def test_the_best_file_is_an_experiment_that_gives_the_reported_results(tuned, cli, tmp_path):
    shutil.copy(tuned / "best.toml", tmp_path)
    cli("run", "best.toml", "--out", "again")
    assert_identical(tmp_path / "again/000-dilemma", tuned / "000-dilemma")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "calls"), [("_trained", 1), slow("_trained", 2), slow("run", 1)]
)
def test_an_interrupted_tuning_resumes_to_the_same_result(
    tuned, cli, refused, tmp_path, monkeypatch, method, calls
):
    whole, made = getattr(study._Search, method), []

    def interrupted(*arguments):
        made.append(whole(*arguments))
        if len(made) == calls:
            raise KeyboardInterrupt
        return made[-1]

    shutil.copy(tuned.parent / "search.toml", tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(study._Search, method, interrupted)
        cli("tune", "search.toml", "--out", "out", status=130)
    assert "a different tuning" in refused("tune", "search.toml", "tune.seeds=2", "--out", "out")
    (tmp_path / "search.toml").unlink()
    cli("resume", "out")
    for name in ("trials.csv", "best.toml"):
        assert (tmp_path / "out" / name).read_bytes() == (tuned / name).read_bytes()
    assert_identical(tmp_path / "out/000-dilemma", tuned / "000-dilemma")


@pytest.mark.slow
@pytest.mark.usefixtures("unshared")
def test_all_batches_share_one_program(tuned, cli, monkeypatch):
    traced, trace = [], Trace.__init__

    def counted(self, jitted, shapes, runs_once=False):
        if not runs_once:  # leave out the program that draws the first weights
            traced.append(jitted)
        trace(self, jitted, shapes, runs_once)

    monkeypatch.setattr(Trace, "__init__", counted)
    cli("tune", tuned.parent / "search.toml", "seeds=3", "--out", "out")
    assert len(traced) == 2 * 2  # the update and the scores, for the trials and for the best


@pytest.mark.slow
def test_a_cluster_gives_the_same_choice(tuned, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("JAXTYPING_DISABLE", "1")
    command = "tune", tuned.parent / "search.toml", "case=dilemma", "tune.trials=2"
    assert "Compiling for" not in cli(*command, "--cluster=local", "--out", "sent").out
    sent, here = rows(tmp_path / "sent", "trials.csv"), rows(tuned, "trials.csv")[:2]
    for name in ("learner.outer_rate", "objective"):
        assert [float(x[name]) for x in sent] == pytest.approx([float(x[name]) for x in here])
    assert summary(tmp_path / "sent")["seeds"] == [0, 1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("objective", "more", "best"),
    [
        ("worst_nash_gain", {}, 3.0),
        ("success", {"success.cooperation": 0.99}, 0.01),  # none succeeds, and this comes nearest
        (lambda results: abs(results.population().agents.policy.table).mean(), {}, 3.0),
    ],
)
def test_an_objective_is_followed_in_its_own_direction(tmp_path, objective, more, best):
    search = {"learner.outer_rate": [0.01, 3.0]}
    results = tune(PAIR, ONE_BATCH | more, search=search, objective=objective, out=tmp_path)
    assert results.best == {"": {"learner.outer_rate": best}}
    assert results.summary["seeds"] == [0] and (tmp_path / "table.tex").exists()


@pytest.mark.slow
def test_a_function_of_modules_is_tuned_and_a_diverged_trial_is_the_worst(tmp_path):
    def modules(rate):
        game, population = pair().game, pair().population
        return Modules(game, Scale(rate), population)

    def tuned_for(objective):
        settings, search = ONE_BATCH | {"tune.trials": 4}, {"rate": [3e38, 0.01, 3.0]}
        return tune(modules, settings, search=search, objective=objective, out=tmp_path)

    assert tuned_for(lambda results: -results.summary["size"][0]).best[""] == {"rate": 0.01}
    trials = rows(tmp_path, "trials.csv")
    assert {row["objective"] for row in trials if row["failed"] == "1"} == {"-inf"}
    assert len(trials) == 4 and len({row["folder"] for row in trials}) == 3
    with pytest.raises(RunError, match="chose other values"):
        tuned_for(lambda results: results.summary["size"][0])
    with pytest.raises(SettingError, match="must return one number"):
        tuned_for(lambda results: results.summary["cooperation"])


def test_later_proposals_gather_near_the_best_and_keep_their_types():
    space, tried = {"x": Range(0.01, 100.0, log=True), "n": Range(1, 9), "list": [[1], [2]]}, []
    for _ in range(6):
        tried += [(x, -abs(np.log10(x["x"]) - 1)) for x in propose(space, tried, 8, seed=0)]
    merits = np.array([merit for _, merit in tried])
    assert np.median(merits[-16:]) > -0.5 > np.median(merits[:8])
    assert all(float(f"{x['x']:.3g}") == x["x"] and type(x["n"]) is int for x, _ in tried)
    assert sorted(x["n"] for x in propose({"n": Range(1, 9)}, [], 9, seed=0)) == [*range(1, 10)]


def spaces(tmp_path, text, *overrides):
    (tmp_path / "own.toml").write_text(text)
    plan = Plan.of_layers(*layers_of(str(tmp_path / "own.toml"), overrides))
    return {label: case.space for label, case in plan.cases.items()}


def test_cases_share_a_search_and_an_override_fixes_a_key(tmp_path):
    text = f"""{BASE}
    search.learner = {{ outer_rate = [1, 2], inner_rate = {{ low = 1, high = 2 }} }}
    cases.naive = {{}}
    cases.LOLA = {{ learner.kind = "lola", search.updates = {{ low = 1, high = 9.0 }} }}
    """
    found = spaces(tmp_path, text, "learner.outer_rate=1")
    expected = {"learner.inner_rate": Range(1.0, 2.0), "updates": Range(1, 9)}
    assert repr(found) == repr({"naive": {}, "LOLA": expected})
    own = spaces(tmp_path, 'extends = "reciprocity"\nsearch.learner.outer_rate = [1, 2]')
    assert own == {"": {"learner.outer_rate": [1, 2]}}


def test_a_case_keeps_its_own_value_and_a_kind_its_own_keys(tmp_path):
    text = f"""{BASE}
    search.learner = {{ outer_rate = [1, 2], inner_rate = {{ low = 1, high = 2 }} }}
    cases.fixed.learner.outer_rate = 0.5
    cases.either.search.learner.kind = ["naive", "lola"]
    """
    found = spaces(tmp_path, text)
    assert (found["fixed"], len(found["either"])) == ({}, 3)
    alone = spaces(tmp_path, text.replace("learner.outer_rate = 0.5", "updates = 3"), "case=fixed")
    assert alone == {"fixed": {"learner.outer_rate": [1, 2]}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "there is nothing to tune"),
        ("search.learner.outer_rat = [1]", "search.learner.outer_rat: unknown key; did you mean"),
        ("search.learner.critic_rate = [1]", "search.learner.critic_rate: would be ignored"),
        ("search.learner.outer_rate = 1", "search.learner.outer_rate: expected a list of choices"),
        ("search.learner.outer_rate = {low = 1}", "expected a list of choices, or a range"),
        ("search.learner.outer_rate = {low = 2, high = 1}", "low must be below high"),
        ("search.learner.outer_rate = {low = 0, high = 1, log = true}", "low must be above 0"),
        ("search.learner.outer_rate = {low = -1, high = 1}", "outer_rate: must be at least 0"),
        ("search.learner.optimizer = ['sgd', 'adamw']", "'adamw' is not a choice"),
        ("search.group.b.count = [1]", "search.group.b: there is no such group"),
        (
            "group.a = {count = 2, learner.outer_rate = 1}\nsearch.learner.outer_rate = [1, 2]",
            "no group",
        ),
        ("cases.a = {vary.updates = [1, 2], search.updates = [3]}", "both varied and searched"),
        ("search.updates = [1]\ngroup.a.seats = [1]", "tune.objective: groups have seats"),
        ("search.seed = [1, 2]", "search.seed: cannot be tuned"),
        ("search.updates = [1]\ntune.seed = 1", "tune.seed: tuning would see some of the seeds"),
        ("search.updates = [1]\ntune.trial = 1", "tune.trial: unknown key; did you mean trials?"),
        ("search.updates = [1]\ntune.trials = 1001", "tune.trials: must be at most 1000"),
        ("search.updates = [1]\ntune.objective = 'selfplay'", "did you mean self_play?"),
        ("search.updates = [1]\ntune.objective = 'success'", "there is no success table"),
        ("search.updates = [1]\ncases.a.tune.trials = 1", "holds for every case alike"),
    ],
)
def test_a_bad_search_is_refused_before_anything_is_written(refused, tmp_path, text, message):
    (tmp_path / "bad.toml").write_text(BASE + text)
    assert message in refused("tune", "bad.toml")
    assert [path.name for path in tmp_path.iterdir()] == ["bad.toml"]


def test_another_command_refuses_what_only_tuning_reads(refused):
    assert "only `pola-eqx tune` reads it" in refused("run", PAIR, "tune.trials=3")


@pytest.mark.parametrize(
    "name", slow_except(["cournot", "coin", "evolution", "meta_ipd", "quick"], "quick", "evolution")
)
def test_the_brief_form_of_an_experiment_is_the_same_experiment(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    cases = load_cases(str(shipped_experiments()[name]))
    (tmp_path / "brief.toml").write_text(text := brief_toml(cases, dict.fromkeys(cases, ())))
    assert "extends" not in tomllib.loads(text)
    again = load_cases("brief.toml")
    assert {k: x.settings for k, x in again.items()} == {k: x.settings for k, x in cases.items()}
