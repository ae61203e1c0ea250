"""The agents that a score is over: a named group, or else those that learn."""

import dataclasses
import json
import shutil

import jax.numpy as jnp
import numpy as np
import pytest

import pola_eqx as pe
from pola_eqx.analysis.differences import find_differences
from pola_eqx.config.experiment import load_experiment
from pola_eqx.runs.entries import read_entries
from pola_eqx.runs.metrics import LEARNS, read_metrics
from pola_eqx.tuning.objective import default_objective
from tests.runs.helpers import PAIR, ROOT, rows
from tests.runs.hooked import pair

MIXED = """
extends = "PAIR"
agents = 5
seeds = 2
updates = 2
game.observation = "share"
output.curves = false
report.scores = ["worst_self_play", "all.worst_self_play", "bold.best_self_play"]
success."bold.worst_self_play" = -1
success.givers.self_play = -1

[group]
bold = { count = 2, learner.outer_rate = 3 }
givers = { scripted = "always_cooperate" }
still = { learner.kind = "frozen" }
""".replace("PAIR", PAIR.as_posix())
LEARNERS, OTHERS = [0, 1, 4], ["bold", "still", "others"]


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    (file := tmp_path_factory.mktemp("mixed") / "mixed.toml").write_text(MIXED)
    return pe.run(file, out=file.with_name("run"), quiet=True)


def test_a_score_is_of_the_learners_unless_it_names_a_group(mixed):
    each = np.array((summary := mixed.summary)["agent_scores"]["self_play"])
    assert (each.argmin(axis=1) == 2).all()  # so the giver would be the worst
    assert summary["self_play"] == pytest.approx(each[:, LEARNERS].mean(axis=1))
    assert summary["worst_self_play"] == pytest.approx(each[:, LEARNERS].min(axis=1))
    assert summary["all.worst_self_play"] == summary["givers.self_play"] == list(each[:, 2])
    assert summary["bold.best_self_play"] == pytest.approx(each[:, :2].max(axis=1))
    assert summary["groups"]["still"]["worst_self_play"] == list(each[:, 3])
    assert summary["success"] == {"bold.worst_self_play": -1, "givers.self_play": -1}
    assert summary["succeeded"] == [True, True]


def test_each_score_and_success_stand_only_in_the_rows_that_they_are_about(mixed, tmp_path):
    bound = {'success."givers.self_play"': float(np.mean(mixed.summary["givers.self_play"]))}
    run = pe.run(mixed.folder.with_name("mixed.toml"), bound, out=tmp_path / "run", quiet=True)
    assert run.summary["succeeded"].count(True) == 1
    scores = ["bold.q50_self_play", "all.worst_self_play"]
    out = pe.report(run, scores=scores, out=tmp_path / "report", quiet=True)
    bold, whole = rows(out, "table.csv")
    assert [bold[x] for x in ("run", "succeeded", scores[1])] == ["run / bold", "", ""]
    assert [whole[x] for x in ("run", "succeeded", scores[0])] == ["run", "1", ""]
    assert float(bold[scores[0]]) == pytest.approx(np.mean(run.summary["bold.best_self_play"]))
    assert float(whole[scores[1]]) == pytest.approx(np.mean(run.summary["givers.self_play"]))
    assert "(all agents, worst" in " ".join((out / "table.tex").read_text().split("}\\\\{"))


@pytest.mark.parametrize(
    ("success", "verdicts"),
    [
        ({"bold.self_play": -9}, {"bold": True}),
        ({"bold.self_play": -9, "still.self_play": 9}, {"": False}),
        (
            {"cooperation": 0.999, "bold.cooperation": 0},
            {"givers": True} | dict.fromkeys(OTHERS, False),
        ),
        ({"cooperation": 0, "all.cooperation": 0.999}, dict.fromkeys(["givers", *OTHERS], False)),
    ],
)
def test_a_group_succeeds_by_its_own_plain_scores_and_by_all_named_ones(
    mixed, tmp_path, success, verdicts
):
    folder = shutil.copytree(mixed.folder, tmp_path / "run")
    (folder / "summary.json").write_text(json.dumps(mixed.summary | {"success": success}))
    entries, _ = read_entries([folder], list(success))
    assert {x.group: x.succeeded[0] for x in entries if x.succeeded} == verdicts


@pytest.mark.slow
def test_a_group_is_neither_judged_nor_drawn_by_a_score_that_it_cannot_have(tmp_path, figures):
    settings = dict(each.split("=") for each in SHAPER) | {"updates": 2, "success.vs_learners": -9}
    rates = {"group.a.learner.outer_rate": [0.5, 1]}
    sweep = pe.sweep(PAIR, rates, settings, out=tmp_path / "sweep", quiet=True)
    out = pe.report(sweep, out=tmp_path / "report", quiet=True)
    assert [bool(row["succeeded"]) for row in rows(out, "table.csv")] == [True, False] * 2
    assert (out / "report.pdf").exists()
    pe.report(sweep, scores=["success", "vs_learners"], out=tmp_path / "few", quiet=True)
    assert not any("others" in x.get_text() for x in figures["report"].legends[0].texts)
    out = pe.report(sweep, scores=["success"], out=tmp_path / "one", quiet=True)
    assert "others" not in (out / "table.tex").read_text()


def test_agents_that_do_not_learn_are_tested_only_by_name(mixed, tmp_path):
    other = pe.run(mixed.folder.with_name("mixed.toml"), {"seed": 7}, out=tmp_path, quiet=True)
    scores = ["self_play", "givers.self_play", "all.self_play"]
    found, _ = find_differences(
        {"": read_entries([mixed.folder, other.folder], scores)[0]}, scores, 1, False
    )
    tested = {(x["score"], x[side].partition(" / ")[2]) for x in found for side in ("run", "other")}
    assert tested == {
        *[("self_play", "bold"), ("self_play", "others")],
        *[("givers.self_play", "givers"), ("all.self_play", ""), ("success", "")],
    }


@pytest.mark.slow
def test_a_report_gives_a_hooks_measure_of_the_whole_population(tmp_path):
    settings = {"seeds": 2, "updates": 5, "output.curves": False}
    run = pe.run("evolution", settings, out=tmp_path / "run", quiet=True)
    out = pe.report(run, out=tmp_path / "report", quiet=True)
    (row,) = rows(out, "table.csv")
    for name in ("share_pola", "share_naive", "share_defector"):
        assert float(row[name]) == pytest.approx(np.mean(run.summary[name]))
        assert 0 < float(row[name]) < 1
    assert [len(axes.lines) for axes in out.figures["measures"].axes] == [1, 1, 1]


def test_an_unknown_group_is_refused_by_name(mixed, refused):
    file, wanted = mixed.folder.with_name("mixed.toml"), "no group 'bolt'; did you mean bold?"
    assert wanted in refused("run", file, "success.bolt.self_play=0")
    assert wanted in refused("report", mixed.folder, "--score", "bolt.self_play")
    assert "did you mean bold.self_play?" in refused("run", file, "success.bold.selfplay=0")


def test_a_folder_without_the_column_tells_its_learners_by_its_settings(mixed, tmp_path):
    folder = shutil.copytree(mixed.folder, tmp_path / "old")
    lines = [line.split(",") for line in (folder / "metrics.csv").read_text().splitlines()]
    place = lines[0].index(LEARNS)
    text = "".join(",".join(cells[:place] + cells[place + 1 :]) + "\n" for cells in lines)
    (folder / "metrics.csv").write_text(text)
    np.testing.assert_equal(read_metrics(folder).curves(), read_metrics(mixed.folder).curves())
    from_python = read_metrics(ROOT / "tests/runs/released/python_mixed")
    assert from_python.learns[-1, 0].tolist() == [True, True, False]


class Still(pe.Frozen):
    pass


class Swap(pe.Hook):
    def change(self, now):
        return now.copy_agents(jnp.array([1, 0]))

    def measure(self, now):
        return {"place": jnp.arange(2.0)}


@pytest.mark.slow
def test_learners_are_followed_without_groups_and_a_measure_is_of_everyone(tmp_path):
    modules = pair(hooks=[Swap()])
    modules = dataclasses.replace(modules, learner=pe.PerAgent([modules.learner, Still()]))
    run = pe.run(modules, {"updates": 1, "output.curves": False}, out=tmp_path, quiet=True)
    assert run.metrics[LEARNS].tolist() == [1, 0, 0, 1]
    assert run.summary["self_play"] == [run.summary["agent_scores"]["self_play"][0][1]]
    assert run.summary["place"] == [0.5]


SHAPER = ["group.a.learner.kind=good_shepherd", "group.a.trial.learner.kind=naive"]
FIXED = "group.trustees.learner.kind=frozen"


@pytest.mark.parametrize(
    ("overrides", "searched", "objective"),
    [
        ([], "group.investors.learner.outer_rate", "investors.worst_self_play"),
        (
            ["group.trustees.learner.outer_rate=1"],
            "learner.outer_rate",
            "investors.worst_self_play",
        ),
        ([FIXED], "estimator.batch", "worst_self_play"),
        ([], "learner.outer_rate", None),
    ],
)
def test_a_search_is_judged_by_the_learners_that_it_tunes(overrides, searched, objective):
    trust = load_experiment("trust", ["case=naive pair", *overrides])
    if objective:
        assert default_objective(trust, [searched]) == objective
    else:
        with pytest.raises(pe.SettingError, match=r"such as .investors\.worst_self_play"):
            default_objective(trust, [searched])


@pytest.mark.parametrize(
    ("searched", "objective"),
    [("group.a.learner.outer_rate", "a.worst_vs_learners"), ("game.factor", "worst_vs_learners")],
)
def test_a_shaper_is_judged_by_its_trials(searched, objective):
    assert default_objective(load_experiment(str(PAIR), SHAPER), [searched]) == objective


@pytest.mark.parametrize(
    ("overrides", "why"),
    [
        ([*SHAPER, "success.others.vs_learners=0"], "none of these agents plays trials"),
        (
            ["agents=4", "seats=2", "group.a.seats=[0]", "success.vs_copy=0"],
            "name a group that may",
        ),
    ],
)
def test_a_bound_that_its_agents_could_never_meet_is_refused(refused, overrides, why):
    assert why in refused("run", PAIR, *overrides)
