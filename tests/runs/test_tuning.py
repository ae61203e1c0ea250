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
from pola_eqx.tuning.record import open_record
from pola_eqx.tuning.sampler import propose
from tests.helpers import Scale, slow, slow_except
from tests.runs.helpers import PAIR, assert_identical, in_this_process, rows, summary
from tests.runs.hooked import pair
from tests.runs.stored import LAST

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


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rates", "objective", "why"),
    [
        ([0.5, 2.0], lambda results: np.nan, "function gave NaN or an infinity for every trial"),
        ([2e38, 3e38], "self_play", "a seed went non-finite in every trial"),
    ],
)
def test_without_a_finite_objective_no_trial_is_the_best(tmp_path, rates, objective, why):
    def modules(rate):
        return Modules(pair().game, Scale(rate), pair().population)

    with pytest.raises(RunError, match=f"there is no best trial, as .*{why}"):
        tune(modules, ONE_BATCH, search={"rate": rates}, objective=objective, out=tmp_path)
    assert [row["objective"] for row in rows(tmp_path, "trials.csv")] == ["-inf"] * 2
    assert "best" not in json.loads((tmp_path / "tuning.json").read_text())
    assert not (tmp_path / "summary.json").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("objective", "best"), [("investors.self_play", 3), ("trustees.self_play", 0.01), (None, 3)]
)
def test_an_objective_picks_what_is_good_for_its_group(tmp_path, objective, best):
    # The faster the investor learns, the more she defects, at the trustee's cost.
    groups = {"group.investors.count": 1, "group.trustees.count": 1}
    search = {"group.investors.learner.outer_rate": [0.01, 3]}
    tuned = tune(PAIR, ONE_BATCH | groups, search=search, objective=objective, out=tmp_path)
    assert tuned.best == {"": dict.fromkeys(search, best)}
    for row in rows(tmp_path, "trials.csv"):
        rewards = summary(tmp_path / row["folder"])["agent_scores"]["self_play"][0]
        assert float(row["objective"]) == pytest.approx(rewards[objective == "trustees.self_play"])


@pytest.mark.slow
def test_a_lone_shaper_is_tuned_by_what_it_earns_in_trials(tmp_path):
    shaper = {
        "learner": {"kind": "good_shepherd", "candidates": 2},
        "trial": {"stages": 2, "learner.kind": "naive"},
    }
    settings = ONE_BATCH | {"updates": 2, "group.a": shaper, "group.b.learner.kind": "frozen"}
    tuned = tune(PAIR, settings, search={"group.a.learner.outer_rate": [0.1, 2]}, out=tmp_path)
    assert json.loads((tmp_path / "tuning.json").read_text())["objective"] == "worst_vs_learners"
    earned = {
        float(row["group.a.learner.outer_rate"]): (float(row["objective"]), row["folder"])
        for row in rows(tmp_path, "trials.csv")
    }
    assert earned[0.1][0] != earned[2][0]
    for objective, folder in earned.values():
        assert objective == summary(tmp_path / folder)["agent_scores"]["vs_learners"][0][0]
    assert tuned.best[""] == {"group.a.learner.outer_rate": max(earned, key=earned.get)}


@pytest.mark.slow
def test_a_stored_tuning_keeps_its_choice_and_is_reported_when_resumed_or_extended(cli, tmp_path):
    folder = shutil.copytree(LAST / "tuning", tmp_path / "tuning")
    for overrides, update in [([], "2"), (["updates=3"], "3")]:
        cli("resume", folder, *overrides)
        assert [row["update"] for row in rows(folder, "table.csv")] == [update]
    for name in ("tuning.json", "trials.csv", "best.toml"):
        assert (folder / name).read_bytes() == (LAST / "tuning" / name).read_bytes()


def unfinished_copy(tmp_path, trained):
    """The stored tuning before it chose, and its record."""
    record = json.loads((LAST / "tuning/tuning.json").read_text())
    del record["best"], record["costs"]
    (folder := tmp_path / "tuning").mkdir()
    if trained:
        shutil.copytree(LAST / "tuning/trials", folder / "trials")
    return folder, record


@pytest.mark.slow
@pytest.mark.parametrize("trained", [True, False])
def test_an_unfinished_stored_tuning_goes_on_with_the_search_that_it_began(cli, tmp_path, trained):
    folder, record = unfinished_copy(tmp_path, trained)
    record["source"]["layers"][1]["settings"]["search.learner.critic_rate"] = [0.1, 0.2]
    if not trained:  # its release stopped for good at an impossible value
        record["proposed"][0][""][0]["learner.outer_rate"] = -1
    (folder / "tuning.json").write_text(json.dumps(record))
    cli("resume", folder)
    assert [row["learner.outer_rate"] for row in rows(folder, "trials.csv")] == ["0.948", "0.188"]
    best = json.loads((folder / "tuning.json").read_text())["best"]
    assert best == {"": {"learner.outer_rate": 0.188}}


def test_the_files_of_a_stored_tuning_find_its_search_from_anywhere(tmp_path):
    folder, record = unfinished_copy(tmp_path, trained=True)
    record["spaces"][""]["learner.outer_rate"] = [0.188, 0.948]  # as if it had read them otherwise
    (folder / "tuning.json").write_text(json.dumps(record | {"identity": "other"}))
    plan = Plan.of_layers(*layers_of(str(LAST / "files/tuning.toml"), ()))
    assert open_record(plan, folder)[0].cases[""].space == record["spaces"][""]


def test_an_earlier_call_keeps_its_narrower_search_but_other_files_are_another_tuning(tmp_path):
    def plan(*more):
        return Plan.of_layers(*layers_of(str(PAIR), ["search.updates=[1,2]", *more]))

    narrow, wide = plan(), plan("search.game.factor=[1.1,1.2]")
    today = open_record(narrow, tmp_path)[1] | {"best": {"": {"updates": 1}}}
    earlier = {key: x for key, x in today.items() if key != "search_version"}
    for record in earlier, today | {"source": None}:
        (tmp_path / "tuning.json").write_text(json.dumps(record))
        with pytest.raises(RunError, match="holds a different tuning"):
            open_record(wide, tmp_path)
    (tmp_path / "tuning.json").write_text(json.dumps(earlier | {"source": None}))
    assert open_record(wide, tmp_path)[0].cases[""].space == {"updates": [1, 2]}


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
        ("search.learner.optimizer = ['sgd', 'adamm']", "optax has no 'adamm'"),
        ("search.group.b.count = [1]", "search.group.b.count: would be ignored: there is no group"),
        (
            "group.a = {count = 2, learner.outer_rate = 1}\nsearch.learner.outer_rate = [1, 2]",
            "no group",
        ),
        ("cases.a = {vary.updates = [1, 2], search.updates = [3]}", "both varied and searched"),
        ("search.updates = [1]\ngroup.a.seats = [1]", "tune.objective: groups have seats"),
        ("search.updates = [1]\ncases.a.updates = 2", "every case that could search it gives a"),
        ("search.updates = {low = 1.5, high = 3}", "updates: expected a whole number, got 1.5"),
        ("search.agents = [3, 4]\nseats = 5", "No other values of the search work either"),
        ("search.updates = [1]\ntune = {trials = 99, at_once = 99, seeds = 999}", "98,901 seeds"),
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
