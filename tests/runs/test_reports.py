"""What a report says of runs whose scores are known, and what runs record of their cost."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pola_eqx import Hook, load_metrics, report, run
from pola_eqx.analysis import figures as drawing
from pola_eqx.analysis.statistics import spread_over_seeds
from pola_eqx.launch.output import save_figure
from pola_eqx.runs.atomic import write_json
from pola_eqx.runs.sweep import run_folders
from tests.helpers import slow
from tests.runs import stored
from tests.runs.helpers import PAIR, TINY, in_this_process, rows, summary

CASES = f"""extends = {json.dumps(str(PAIR))}
seeds = 8
updates = 40
policy.scale = 0.1
evaluation.every = 20
report.scores = ["worst_self_play", "worst_nash_gain"]
[cases.slow]
learner.outer_rate = 0.001
vary.game.factor = [1.25, 3]
vary.success.worst_cooperation = [0.9, 0.9]
[cases."fast K=2"]
extends = "slow"
learner.outer_rate = 1
"""


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    """Fast learners reach the dominant action, which at a factor of 3 is cooperation."""
    folder = tmp_path_factory.mktemp("compared")
    (folder / "cases.toml").write_text(CASES)
    assert in_this_process("run", folder / "cases.toml", "--out", folder / "run") == 0
    return folder / "run"


def test_every_table_names_the_case_and_what_varies(compared):
    expected = [(case, x) for case in ("slow", "fast K=2") for x in (1.25, 3)]
    for name in ("report.csv", "seeds.csv"):
        found = [(row["case"], float(row["game.factor"])) for row in rows(compared, name)]
        assert list(dict.fromkeys(found)) == expected
    tidy = load_metrics(compared)
    assert list(dict.fromkeys(zip(tidy["case"], tidy["game.factor"], strict=True))) == expected
    assert {row["learner.outer_rate"] for row in rows(compared, "report.csv")} == {"0.001", "1.0"}


def test_the_table_leads_with_success_and_every_seed_is_there(compared):
    table = {row["run"]: row for row in rows(compared, "table.csv")}
    best, folder = "fast K=2 game.factor=3", run_folders(compared)["fast K=2 game.factor=3"]
    assert [row["succeeded"] for row in table.values()] == ["0", "0", "0", "8"]
    assert float(table[best]["success_low"]) == pytest.approx(0.025 ** (1 / 8), abs=1e-3)
    seeds = [float(x["worst_self_play"]) for x in rows(compared, "seeds.csv") if x["run"] == best]
    assert seeds == summary(folder)["worst_self_play"]
    assert float(table[best]["worst_self_play_median_low"]) == min(seeds)
    tex = (compared / "table.tex").read_text()
    assert re.search(r"Factor = 3.0.*\n{slow} .*\n{fast K=2} .*{8/8}.*\[0.63, 1.00\]", tex)


def test_only_runs_of_one_game_are_compared_and_less_nash_gain_is_better(compared):
    tests = {(row["game"], row["score"]): row for row in rows(compared, "differences.csv")}
    assert len(tests) == 2 * 3
    assert tests["game.factor=1.25", "success"]["differ"] == "False"
    for score in ("success", "worst_self_play", "worst_nash_gain"):
        row = tests["game.factor=3.0", score]
        assert (row["run"][:4], row["differ"]) == ("slow", "True")
        assert float(row["chance_better"]) == 0
        p = 2 / 12870 if score == "success" else 2 / 2**8  # by Fisher's test, or by eight coins
        assert float(row["p"]) == pytest.approx(p)
        assert 2 * p <= float(row["corrected_p"]) <= 6 * p + 1e-12


def test_vector_figures_have_a_column_for_each_game(compared, tmp_path, figures):
    report(compared, against="seconds", out=tmp_path, quiet=True)
    legend = figures["comparison"].legends[0].get_texts()
    assert [text.get_text() for text in legend] == ["slow", "fast K=2"]
    assert figures["comparison"].axes[0].get_xticks().tolist() == [1.25, 3]
    figure = figures["report"]
    assert [axes.get_title() for axes in figure.axes] == ["Factor = 1.25", "Factor = 3.0", "", ""]
    assert [text.get_text() for text in figure.legends[0].get_texts()][:2] == ["slow", "fast K=2"]
    assert [len(each.get_segments()) for each in figure.axes[0].collections] == [8, 8]
    for name in ("report", "seeds", "comparison"):
        content = (tmp_path / f"{name}.pdf").read_bytes()
        assert content.startswith(b"%PDF") and b"/Type3" not in content


def test_a_figure_grows_for_a_legend_of_many_lines_that_all_look_different(tmp_path):
    lines = [drawing.Line(f"run {i}", [0, 1], {"self_play": np.arange(2.0)}) for i in range(90)]
    figure = drawing.new_figure(6, 4)
    labels = [line.label for line in lines]
    drawing.draw_lines(axes := figure.subplots(), "self_play", lines)
    handles = axes.lines
    assert len({(x.get_color(), x.get_linestyle(), x.get_marker()) for x in handles}) == 90
    drawing.add_legend(figure, list(handles), labels)
    save_figure(tmp_path / "figure.png", lambda: figure)
    with Image.open(tmp_path / "figure.png") as image:
        assert image.height > 800
    assert figure.legends[0].get_window_extent().y1 < figure.axes[0].get_window_extent().y0


def test_exact_values_play_no_rounds(compared, refused):
    assert {row["rounds_played"] for row in rows(compared, "report.csv")} == {"0.0"}
    assert "recorded any rounds" in refused("report", compared, "--against", "rounds")


def test_the_budget_goes_on_across_a_resume_and_a_report_does_without_it(cli, refused, tmp_path):
    cli("run", TINY, "--out", "run")
    budget = tmp_path / "run/budget.csv"
    with budget.open("a") as file:
        file.write("7,0,49")  # as a kill leaves it
    cli("resume", "run", "updates=9")
    spent = [row for row in rows(tmp_path / "run", "budget.csv") if row["seed"] == "1"]
    per_update = 2 * 7 * 5  # agents, episodes and rounds
    assert [(int(x["update"]), int(x["rounds_played"])) for x in spent] == [
        (update, update * per_update) for update in (0, 4, 8, 9)
    ]
    assert (np.diff([float(row["device_seconds"]) for row in spent]) > 0).all()
    assert summary(tmp_path / "run")["rounds_played"] == [9 * per_update] * 3

    budget.write_text(budget.read_text().replace("280", "many"))
    assert "budget.csv is damaged at line" in refused("report", "run")
    budget.unlink()
    cli("report", "run", "--out", "report")
    assert rows(tmp_path / "report", "report.csv")[0]["rounds_played"] == ""


def test_runs_can_be_called_one_game_and_a_report_leaves_nothing_stale(compared, cli, tmp_path):
    first, second = list(run_folders(compared).values())[:2]
    cli("report", first, second, "--same-game", "--out", "report")
    assert {row["differ"] for row in rows(tmp_path / "report", "differences.csv")} == {
        "True",
        "False",
    }
    assert "different games" in cli("report", first, second, "--out", "report").out
    assert not (tmp_path / "report/differences.csv").exists()


@pytest.mark.slow
def test_a_group_succeeds_by_its_own_scores_and_few_seeds_are_said_to_show_nothing(cli, tmp_path):
    mixed = "group.kind.scripted=always_cooperate", "success.cooperation=0.9", "updates=1"
    printed = cli("sweep", PAIR, *mixed, "learner.outer_rate=0.1,0.2", "--out", "sweep").out
    assert [row["succeeded"] for row in rows(tmp_path / "sweep", "table.csv")] == ["1", "0"] * 2
    assert "for 3 comparisons" in printed and "below 7 a run" in printed


@pytest.mark.slow
def test_a_finished_run_takes_other_scores_or_refuses_those_that_it_lacks(cli):
    cli("sweep", TINY, "learner.outer_rate=0.05,0.1", "--out", "sweep")
    folder = next(iter(run_folders(Path("sweep")).values()))
    before = summary(folder)
    assert "best_self_play" in cli("resume", "sweep", 'report.scores=["best_self_play"]').out
    best = [max(seed) for seed in before["agent_scores"]["self_play"]]
    assert summary(folder) == before | {"best_self_play": best}
    refusal = cli("resume", "sweep", 'report.scores=["vs_grim"]', status=2).err
    assert "without a column for vs_grim" in refusal
    assert "best_self_play" in cli("report", "sweep").out


@pytest.mark.slow
def test_a_sweep_is_not_resumed_with_a_key_that_names_its_points(cli):
    cli("sweep", TINY, "updates=2,4", "--out", "sweep")
    assert "named after it" in cli("resume", "sweep", "updates=6", status=2).err


@pytest.mark.slow
def test_an_unfinished_run_shows_the_seeds_that_have_failed(cli):
    cli("run", TINY, "--out", "run")
    Path("run/summary.json").unlink()
    lines = Path("run/metrics.csv").read_text().splitlines(keepends=True)
    Path("run/metrics.csv").write_text("".join(x for x in lines if not x.startswith("6,2,")))
    assert "3 (1 failed)" in cli("report", "run").out


@pytest.mark.slow
def test_a_share_of_a_pool_is_not_shown_as_a_count_of_seeds(cli):
    tit_for_tat, cooperator = [[-9], [9], [-9], [9], [9]], [[9]] * 5
    weights = f"weights.policy.table={[tit_for_tat] * 3 + [cooperator]}"
    settings = "agents=4", "seats=2", "seeds=4", "updates=1", "policy.pin_first_logit=true"
    cli("run", TINY, *settings, weights, "--out", "run")
    assert "0.750 (0.750, 0.750)" in cli("report", "run", "--score", "found_tft").out


def test_copies_of_one_training_count_once(cli, tmp_path):
    shutil.copytree(stored.LAST / "tiny", "tiny")
    for name in "ab":
        folder = shutil.copytree(stored.LAST / "from_run", tmp_path / name)
        stored.move_source(folder, "/study", str(tmp_path))
        file = folder / "experiment.toml"  # as only groups that learn are tested
        file.write_text(file.read_text().replace('kind = "frozen"', 'kind = "naive"'))
        # Every seed of a beats every seed of b, and succeeds.
        table = [row | {"self_play": str(int(name == "a"))} for row in rows(folder)]
        lines = [table[0], *(row.values() for row in table)]
        (folder / "metrics.csv").write_text("".join(",".join(x) + "\n" for x in lines))
        finals = {"self_play": [name == "a"] * 3}
        ended = {
            "success": {"self_play": 1},
            "groups": dict.fromkeys(["veteran", "others"], finals),
        }
        write_json(folder / "summary.json", summary(folder) | ended)
    printed = cli("report", "a", "b", "--score", "self_play", "--out", "report").out
    assert "a / veteran has 2 in 3 seeds" in printed and "others has" not in printed
    assert "Too few seeds" in printed
    tests = rows(tmp_path / "report", "differences.csv")
    p = {(row["run"], row["other"], row["score"]): float(row["p"]) for row in tests}
    for score, of_two, of_three in (("success", 2 / 6, 2 / 20), ("self_play", 2 / 4, 2 / 8)):
        assert p["a / veteran", "b / veteran", score] == pytest.approx(of_two)
        assert p["a / others", "b / others", score] == pytest.approx(of_three)
    lows = [float(row["success_low"]) for row in rows(tmp_path / "report", "table.csv")[:2]]
    assert lows == pytest.approx([0.025 ** (1 / 2), 0.025 ** (1 / 3)])


def test_the_interval_of_a_median_needs_six_trainings():
    curve = np.arange(12.0)[None]
    assert np.isnan(spread_over_seeds(curve, [0, 1, 2, 3, 4]).median_low)
    spread = spread_over_seeds(curve, [0, 1, 2, 3, 4, 5])
    assert (spread.median_low, spread.median, spread.median_high) == (0, 5.5, 5)


@pytest.mark.parametrize(
    ("name", "sections"),
    [
        ("from_run", ["", ""]),  # a built-in game, which says that it is symmetric
        ("own_strategy", ["seat 0", "seat 1"]),  # one's own, which a report may not import
        ("own_game", [""]),
        slow("pool_groups", ["", "", ""]),
    ],
)
def test_an_earlier_folder_has_a_section_for_each_set_of_seats(name, sections, tmp_path):
    report(stored.LAST / name, out=tmp_path, quiet=True)
    assert [row["game"] for row in rows(tmp_path, "table.csv")] == sections


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "sections"),
    [
        (
            {"game.kind": "matrix", "game.payoffs": [[[1, 5], [0, 7]], [[2, 4], [3, 6]]]},
            ["seat 0", "seat 1"],
        ),
        (
            {"agents": 5, "seats": 3, "group.first.count": 2, "group.first.seats": [0, 2]},
            ["seats 0, 2", "all seats"],
        ),
    ],
)
def test_seats_that_differ_are_never_compared(settings, sections, cli, tmp_path, figures):
    class Measure(Hook):
        def measure(self, now):
            return {"twice": 2 * now.scores["self_play"]}

    settings = {"group.first.count": 1, "updates": 1} | settings
    run(stored.LAST / "files/tiny.toml", settings, hooks=[Measure()], out="a")
    shutil.copytree("a", "b")
    printed = cli("report", "a", "b", "--same-game", "--out", "report").out
    assert "different seats are not tested" in printed and "always_defect earns" not in printed
    pairs = {
        (x["game"], x["run"], x["other"]) for x in rows(tmp_path / "report", "differences.csv")
    }
    groups = dict(zip(sections, ["first", "others"], strict=True))
    assert pairs == {(seats, f"a / {name}", f"b / {name}") for seats, name in groups.items()}
    panels = figures["report"].axes[:2]
    assert [(x.get_title().lower(), len(x.collections)) for x in panels] == [
        (x, 2) for x in sections
    ]
    assert len(panels[0].lines) == 2  # the runs' means, and no level
    measures = [(x.get_title().lower(), len(x.lines)) for x in figures["measures"].axes]
    assert measures == [("all seats", 2)]  # a measure is of the whole run
    assert figures["measures"].axes[0].get_ylabel() == "Twice"


@pytest.mark.slow
@pytest.mark.parametrize(
    "groups",
    [
        {"group.first.scripted": "always_cooperate", "group.second.scripted": "always_defect"},
        slow({"group.first.count": 1, "group.second.count": 1}),  # which have one rule
    ],
)
def test_a_group_follows_the_copies_of_its_agents(groups, cli, tmp_path):
    settings = groups | {"agents": 3, "seats": 2, "seeds": 1, "evaluation.every": 1, "updates": 2}
    results = run(PAIR, settings, hooks=[stored.Takeover()], out="run")
    assert results.metrics["group_index"].tolist() == [0, 1, 2, 0, 0, 1, 0, 0, 0]
    rewards = results.metrics["self_play"].reshape(3, 3)
    expected = {
        "run / first": [rewards[0, 0], rewards[1, :2].mean(), rewards[2].mean()],
        "run / second": [rewards[0, 1], rewards[1, 2]],
        "run / others": [rewards[0, 2]],
    }
    printed = cli("report", "run", "--out", "report").out
    curves = [x for x in rows(tmp_path / "report", "curves.csv") if x["metric"] == "self_play"]
    for label, means in expected.items():
        assert [float(x["mean"]) for x in curves if x["run"] == label] == pytest.approx(means)
    assert results.summary["groups"]["second"]["self_play"] == [None]
    assert "failed" not in printed and "places" not in printed and "group_index" not in printed
    assert not Path("run/measures.png").exists()


def test_an_earlier_folder_with_a_hook_has_rows_for_places(tmp_path):
    report(stored.LAST / "selection", out=tmp_path, quiet=True)
    labels = [row["run"] for row in rows(tmp_path, "table.csv")]
    assert labels == [f"selection / places of {name}" for name in ("fast", "grump", "others")]


@pytest.mark.slow
def test_a_group_that_takes_over_a_table_is_no_longer_of_one_seat(cli, tmp_path):
    game = {"game.kind": "tests.runs.stored:Jobs", "group.first.count": 1}
    run(stored.LAST / "files/tiny.toml", game, hooks=[stored.Takeover()], out="run")
    cli("report", "run", "--out", "report")
    assert [row["game"] for row in rows(tmp_path / "report", "table.csv")] == [
        "all seats",
        "seat 1",
    ]
