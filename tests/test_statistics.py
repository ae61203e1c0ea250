"""The statistics of a report, against known answers and against their own promises."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import scipy

from pola_eqx.analysis.latex import escaped, latex_table
from pola_eqx.analysis.statistics import (
    difference_in_scores,
    difference_in_success,
    holm_corrected,
    spread_over_seeds,
    wilson_interval,
)

LABELS = [
    *("[a]", "*", r"\end{tabular}\input{x}", "50% & #1 {_^~$} <|>", "a\nb\x00\x7f", "^^M", "!`--"),
    *("é ñ ç ş ß β Λ ς λ", "日本語 Привет 😀", "x" * 5000, ""),
]


@pytest.mark.parametrize(
    ("successes", "seeds", "interval"),
    [(20, 20, (0.839, 1)), (10, 10, (0.722, 1)), (1, 5, (0.036, 0.624))],
)
def test_wilsons_interval(successes, seeds, interval):
    assert wilson_interval(successes, seeds) == pytest.approx(interval, abs=5e-4)


@pytest.mark.parametrize("seeds", [6, 10, 20])
@pytest.mark.parametrize("collapsing", [0.1, 0.45])
def test_the_medians_interval_holds_when_some_seeds_collapse(seeds, collapsing):
    def draw(*shape):
        return (random.random(shape) > collapsing) * 0.33 + random.normal(0, 0.003, shape)

    random = np.random.default_rng(0)
    truth, spread = np.median(draw(10**6)), spread_over_seeds(draw(4000, seeds))
    assert 0.95 <= ((spread.median_low <= truth) & (truth <= spread.median_high)).mean() < 0.99


def test_five_seeds_or_a_failed_one_support_no_interval():
    assert np.isnan(spread_over_seeds(np.arange(5.0)[None]).median_low).all()
    seven = np.array([[7, 1, 2, 3, 4, 5, 6], [np.nan, 1, 2, 3, 4, 5, 9], [np.nan] * 7])
    np.testing.assert_equal(
        vars(spread_over_seeds(seven)),
        {
            "mean": [4, 4, np.nan],
            "lowest": [1, 1, np.nan],
            "highest": [7, 9, np.nan],
            "median": [4, 3.5, np.nan],
            "median_low": [1, np.nan, np.nan],
            "median_high": [7, np.nan, np.nan],
            "seeds": [7, 6, 0],
        },
    )


def test_the_chance_of_doing_better_is_rliables():
    reference = json.loads((Path(__file__).parent / "reference/rliable.json").read_text())
    by_task = map(difference_in_scores, *(np.transpose(reference[name]) for name in "xy"))
    chance = np.mean([each.chance_better for each in by_task])
    assert chance == pytest.approx(reference["probability_x_beats_y"])


def test_three_seeds_never_differ_and_a_failed_seed_ranks_last():
    assert difference_in_scores(np.ones(3), np.zeros(3)) == pytest.approx((1, 2 / 20))
    assert difference_in_success([True] * 3, [False] * 3) == pytest.approx((1, 2 / 20))
    assert difference_in_scores(np.full(5, np.nan), -np.ones(5)) == pytest.approx((0, 2 / 252))


def test_holms_correction():
    assert holm_corrected([0.04, 0.01, 0.6, 0.03]) == pytest.approx([0.09, 0.04, 0.6, 0.09])
    assert holm_corrected([]) == []


@pytest.mark.parametrize("label", LABELS, ids=range(len(LABELS)))
def test_a_label_holds_no_command_of_its_own(label):
    known = r"\\(texttt\{\\char\d+\}|[#%&{}_'~]|c\b|ss\b)|\$(\\[A-Za-z]+|[<|>])\$"
    rest = re.sub(known, "", escaped(label))
    assert rest.isascii() and rest.isprintable() and not set(rest) & set("\\#%&_^~$")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
@pytest.mark.parametrize("main", ["table", "paper"])
def test_a_table_compiles_alone_and_in_a_paper(tmp_path, main):
    table = latex_table(["[run]", "a_b"], {x: [[x, "-0.5 (1, 2)"]] for x in LABELS})
    (tmp_path / "table.tex").write_text(table)
    paper = r"\documentclass{article}\begin{document}\input{table} \typeout{went on}\end{document}"
    (tmp_path / "paper.tex").write_text(paper)
    command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", main]
    subprocess.run(command, cwd=tmp_path, check=True)
    log = (tmp_path / f"{main}.log").read_text()
    assert "Output written" in log and ("went on" in log) == (main == "paper")


@pytest.mark.parametrize(("seeds", "passed"), [(20, 13), (10, 5), (50, 42), (3, 0), (4, 4)])
def test_scores_of_two_values_are_tested_as_successes_are(seeds, passed):
    ours, theirs = np.ones(seeds), 1.0 * (np.arange(seeds) < passed)
    fisher = difference_in_success([True] * seeds, [bool(each) for each in theirs])
    assert difference_in_scores(ours, theirs) == pytest.approx(fisher)


@pytest.mark.parametrize("levels", [3, 1000])
def test_a_p_value_counts_every_way_to_deal_the_seeds(levels):
    scores = np.random.default_rng(0).integers(levels, size=11).astype(float)
    ours, theirs = scores[:7] + levels // 2, scores[7:]
    every_way = scipy.stats.PermutationMethod(n_resamples=np.inf)
    expected = scipy.stats.mannwhitneyu(ours, theirs, method=every_way).pvalue
    assert difference_in_scores(ours, theirs).p == pytest.approx(expected)
