"""Figures and tables that a paper can take as they are, or change from Python."""

import copy
import csv
import io
import itertools
import json
import re
import shutil
import subprocess

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure

import pola_eqx as pe
from pola_eqx.analysis.curves import draw_curves
from pola_eqx.analysis.figures import COLUMN, PAGE, Line, Panels, looks_of, paper_style
from pola_eqx.analysis.latex import latex_table
from pola_eqx.analysis.looks import Looks
from pola_eqx.analysis.words import (
    as_axis_label,
    name_in_words,
    score_in_words,
    setting_in_words,
    with_settings_in_words,
)
from pola_eqx.launch.output import save_figure
from tests.runs import stored
from tests.runs.helpers import PAIR, rows

RELEASED = stored.LAST.parent
AWKWARD = ["$x^$", "_first", "a\\b", "w" * 300, "a long name " * 30]


@pytest.fixture
def report(tmp_path):
    return lambda *folders, **options: pe.report(*folders, out=tmp_path, quiet=True, **options)


def legend_of(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def labels_of(figure):
    return [" ".join(axes.get_ylabel().split()) for axes in figure.axes]


def assert_legible(figure):
    """It fits a page, and no label is cut off or lies on another."""
    figure.savefig(io.BytesIO(), format="png")
    assert figure.get_figwidth() <= PAGE
    texts = [x for axes in figure.axes for x in (axes.title, axes.xaxis.label, axes.yaxis.label)]
    boxes = [
        x.get_window_extent() for x in [*filter(lambda x: x.get_text(), texts), *figure.legends]
    ]
    for box in boxes:
        assert figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max)
    assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))


def with_cells(folder, tmp_path, column, cell):
    """Copy a run, with `cell(row)` in a column of its metrics."""
    folder = shutil.copytree(folder, tmp_path / f"{folder.name}{len(list(tmp_path.iterdir()))}")
    table = [row | {column: cell(row)} for row in rows(folder)]
    with (folder / "metrics.csv").open("w", newline="") as file:
        csv.writer(file).writerows([table[0], *(row.values() for row in table)])
    return folder


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("investors.worst_vs_always_defect", "against always-defect (investors, worst agent)"),
        ("q10_discrimination", "discrimination (10% quantile)"),
        ("generous_tit_for_tat", "generous tit-for-tat"),
        ("all.worst_discrimination", "discrimination (all agents, worst agent)"),
        ("best_offer", "best offer"),
        ("My_own $", "My_own $"),
    ],
)
def test_a_name_is_put_into_words(name, words):
    metrics = ["vs_always_defect", "discrimination", "best_offer", "offer"]
    assert score_in_words(name, metrics) == words


def test_a_strategy_or_a_setting_is_never_taken_for_a_score():
    assert [name_in_words(x) for x in ("best_response", "learner")] == ["best response", "learner"]
    assert setting_in_words("group.trustees.learner.inner_rate") == "trustees inner learning rate"
    assert setting_in_words("learner.kind") == "rule"


def test_a_metric_is_no_statistic_and_a_label_keeps_what_its_user_typed():
    assert as_axis_label("q1_loss", ["q1_loss", "self_play"]) == "Q1 loss"
    assert as_axis_label("best_self_play", ["self_play"]).endswith("in self-play (best agent)")
    keys = "game.payoffs", "learner.kind"
    label = with_settings_in_words("my_case K=2 game.payoffs=stag_hunt learner.kind=lola", keys)
    assert label == "my_case K=2, payoffs = stag hunt, LOLA"


def test_a_report_draws_and_tabulates_just_what_is_asked(report):
    before = dict(matplotlib.rcParams)
    out = report(stored.LAST / "tiny", scores=["entropy", "worst_self_play", "rounds_played"])
    figure = out.figures["report"]
    assert figure is out.figures["report"] and dict(matplotlib.rcParams) == before
    assert labels_of(figure) == ["Entropy", "Reward per round in self-play (worst agent)"]
    entropy, reward = figure.axes
    means = [float(x["mean"]) for x in rows(out, "curves.csv") if x["metric"] == "entropy"]
    assert [line.get_ydata().tolist() for line in entropy.lines] == [means]  # and no level
    assert {line.get_label() for line in reward.lines} == {"tiny", "all cooperate", "all defect"}
    assert_legible(figure)
    assert reward.yaxis.label.get_size() == 8 and reward.get_xticklabels()[-1].get_size() == 7

    header = next(x for x in (out / "table.tex").read_text().splitlines() if "Entropy" in x)
    assert header.count("&") == 3 and "Rounds played" in header and "_" not in header
    with pytest.raises(pe.RunError, match="recorded any success"):
        report(stored.LAST / "tiny", scores=["success"])


def test_a_shaper_is_drawn_by_what_it_earns_in_trials(report):
    figure = report(RELEASED / "file_trial").figures["report"]
    assert labels_of(figure)[:2] == [
        "Reward per round against learners",
        "Learners' reward per round",
    ]


def test_a_rule_has_one_colour_and_a_group_one_line():
    pairs = list(itertools.product(["LOLA", "POLA", "naive"], ["investors", "trustees"]))
    looks = Looks(pairs)
    drawn = {pair: looks.line(*pair) for pair in pairs}
    for (one, ours), (other, theirs) in itertools.combinations(drawn.items(), 2):
        assert (ours["color"] == theirs["color"]) == (one[0] == other[0])
        assert (ours["linestyle"] == theirs["linestyle"]) == (one[1] == other[1])
    assert looks.legend()[1] == ["LOLA", "POLA", "naive", "investors", "trustees"]
    handles, texts = (looks := Looks([*pairs, ("PPO", "")])).legend()
    assert handles[texts.index("PPO")].get_linestyle() == looks.line("PPO")["linestyle"] == "-"


@pytest.mark.parametrize("sections", [1, pytest.param(5, marks=pytest.mark.slow)])
def test_awkward_labels_stay_legible_text(sections):
    score = "$ a measure of one's own, with a long name $"
    lines = [Line(label, [0, 1], {score: np.arange(2.0)}) for label in AWKWARD]
    panels = [Panels(title, lines, {}) for title in AWKWARD[:sections]]
    with paper_style():
        figure = draw_curves(panels, [score], [score], looks_of(lines), "A note.")
    assert_legible(figure)
    assert legend_of(figure)[:3] == AWKWARD[:3] and labels_of(figure)[0] == score
    assert figure.get_figwidth() == (COLUMN if sections == 1 else PAGE)


def test_curves_go_on_given_axes_and_into_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    axes = (figure := Figure()).subplots()
    assert pe.plot_curves(RELEASED / "sweep", score="cooperation", axes=axes) is figure
    labels = [text.get_text() for text in axes.legend().get_texts()]
    assert labels == ["outer learning rate = 0.05", "outer learning rate = 0.2"]
    assert axes.yaxis.label.get_size() == matplotlib.rcParams["font.size"]
    pe.plot_curves(stored.LAST / "tiny", score="cooperation", axes=axes)
    assert len({line.get_color() for line in axes.lines}) == 3
    assert [text.get_text() for text in axes.get_legend().get_texts()] == [*labels, "tiny"]
    assert pe.plot_curves(RELEASED / "groups")._repr_png_().startswith(b"\x89PNG")
    assert not list(tmp_path.iterdir())
    with pytest.raises(pe.RunError, match="no score 'cooperaton'"):
        pe.plot_curves(RELEASED / "sweep", score="cooperaton")


def test_a_report_says_which_seeds_a_cell_counts(tmp_path, cli):
    tiny = stored.LAST / "tiny"
    some = with_cells(tiny, tmp_path, "entropy", lambda row: "" if row["seed"] == "0" else "0.5")
    printed = cli("report", some, "--score", "entropy", "--out", "out").out
    assert "has entropy in 1 of 2 seeds" in printed
    assert "has entropy in 1 of 2 seeds" in (tmp_path / "out/table.tex").read_text()

    whole = with_cells(tiny, tmp_path, "found_tft", lambda row: int(row["seed"] != "0"))
    halves = with_cells(tiny, tmp_path, "found_tft", lambda row: row["agent"])
    assert " 1/2 " in cli("report", whole, "--score", "found_tft").out
    assert " 1/2 " not in cli("report", whole, halves, "--score", "found_tft").out


@pytest.mark.slow
def test_a_papers_table_and_seeds_name_failures_and_unlike_scores(tmp_path, report):
    settings = {"seeds": 2, "updates": 2, "output.curves": False, "estimator.discount": 0.5}
    sound = pe.run(PAIR, settings, out=tmp_path / "sound", quiet=True)
    other = pe.run(PAIR, settings | {"estimator.discount": 0.9}, out=tmp_path / "other", quiet=True)
    failure = {"failures": [{"seed": 1, "update": 2, "agents": [0]}]}
    (other.folder / "summary.json").write_text(json.dumps(other.summary | failure))
    out = report(sound, other, scores=["self_play"])
    table = (out / "table.tex").read_text()
    assert "has failed in 1 of 2 seeds" in table and "do not measure self" in table
    names = [text.get_text() for text in out.figures["seeds"].axes[0].get_yticklabels()]
    assert ["(1 failed)" in name for name in names] == [False, True]


@pytest.mark.slow
def test_scores_are_drawn_along_a_setting_of_whole_numbers(tmp_path, report):
    settings = {"seeds": 1, "output.curves": False}
    runs = [
        pe.run(PAIR, settings | {"updates": n}, out=tmp_path / str(n), quiet=True) for n in (1, 2)
    ]
    (axes,) = report(*runs, scores=["self_play"]).figures["comparison"].axes
    assert axes.get_xticks().tolist() == [1, 2]
    assert axes.lines[0].get_ydata() == pytest.approx([x.summary["self_play"][0] for x in runs])


def test_a_figure_that_is_no_longer_drawn_leaves_no_file(tmp_path, report):
    for name in ("comparison.png", "comparison.pdf", "measures.pdf", "own.png", "own.pdf"):
        (tmp_path / name).touch()
    report(stored.LAST / "tiny")
    save_figure(tmp_path / "own.png", Figure)
    assert {x.stem for x in tmp_path.glob("*.p??")} == {"report", "seeds"}


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
@pytest.mark.parametrize(("count", "columns"), [(3, 2), (36, 3), (5, 9)])
def test_a_table_fits_the_pages_of_an_article(tmp_path, count, columns):
    row = ["Advantage Alignment, inner learning rate = 0.3", *["-0.123 (-0.456, -0.078)"] * columns]
    header = ["", *["Against always-defect (worst agent)"] * columns]
    table = latex_table(header, {"Factor = 1.2": [row] * count}, ["A long note. " * 20])
    (tmp_path / "table.tex").write_text(table)
    subprocess.run(["pdflatex", "-interaction=batchmode", "table"], cwd=tmp_path, check=True)
    assert "Overfull" not in (tmp_path / "table.log").read_text()
    assert len(re.findall("0.123", table)) == count * columns


@pytest.mark.slow
@pytest.mark.usefixtures("figures")
def test_a_run_and_every_tool_give_their_figures_and_write_pdfs(tmp_path):
    chosen = ["cooperation", "first.self_play", "worst_vs_always_defect"]
    settings = {"seeds": 2, "updates": 2, "group.first.count": 1, "report.scores": chosen}
    results = pe.run(PAIR, settings, out=tmp_path / "run", quiet=True)
    figure = results.figures["learning_curve"]
    assert labels_of(figure)[:2] == ["Cooperation", "Reward per round in self-play (first)"]
    finals = [line.get_ydata()[-1] for line in figure.axes[1].lines[:2]]
    assert finals == pytest.approx(results.summary["first.self_play"])
    assert_legible(figure)
    assert (results.folder / "learning_curve.pdf").exists()

    tools = {
        pe.report: {},
        pe.league: {"episodes": 2},
        pe.rule_league: {"trials": 2, "stages": 2},
        pe.evolve: {"episodes": 2},
        pe.explain: {},
        pe.probe_run: {},
        pe.exploit: {"episodes": 2},
    }
    for tool, options in tools.items():
        found = tool(results, out=(out := tmp_path / tool.__name__), quiet=True, **options)
        for suffix in ("png", "pdf"):
            assert {file.stem for file in out.glob(f"*.{suffix}")} == set(found.figures) != set()
        assert all(isinstance(each, Figure) for each in found.figures.values())
    assert type(copy.deepcopy(found)) is dict and "gain" in found
    episode = pe.watch(results, out=tmp_path / "e.png", quiet=True)
    assert episode.with_suffix(".pdf").exists() and episode.figures["episode"].axes
    episode.unlink()
    with pytest.raises(pe.RunError, match=r"e\.pdf exists"):
        pe.watch(results, out=episode)

    pe.run(PAIR, settings | {"updates": 3, "output.curves": False}, out=results.folder, quiet=True)
    assert not list(results.folder.glob("learning_curve.*"))
