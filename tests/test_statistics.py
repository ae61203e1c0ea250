"""The statistics of a report, against known answers and against their own promises."""

import itertools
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
    interval_of_share,
    seeds_needed,
    spread_over_seeds,
)

LABELS = [
    *("[a]", "*", r"\end{tabular}\input{x}", "50% & #1 {_^~$} <|>", "a\nb\x00\x7f", "^^M", "!`--"),
    *("é ñ ç ş ß β Λ ς λ", "日本語 Привет 😀", "x" * 5000, ""),
]


@pytest.mark.parametrize("seeds", [1, 3, 5, 10, 20, 50])
def test_a_success_rates_interval_covers_every_true_rate(seeds):
    low, high = np.transpose([interval_of_share(k, seeds) for k in range(seeds + 1)])
    rates = np.clip([*(low - 1e-9), *(high + 1e-9), *np.linspace(0, 1, 201)], 0, 1)[:, None]
    chances = scipy.stats.binom.pmf(np.arange(seeds + 1), seeds, rates)
    assert (chances * ((low <= rates) & (rates <= high))).sum(axis=1).min() >= 0.95
    assert low[-1] == pytest.approx(0.025 ** (1 / seeds))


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


@pytest.mark.parametrize(("seeds", "more"), [(3, 3), (6, 6), (5, 20), (51, 51), (1000, 1000)])
def test_a_clean_sweep_is_as_rare_as_so_many_heads_and_ties_show_nothing(seeds, more):
    assert difference_in_scores(np.ones(seeds), np.zeros(more)) == pytest.approx(
        (1, 2 / 2**seeds), rel=1e-6, abs=0
    )
    assert difference_in_scores(np.ones(seeds), np.ones(more)) == (0.5, 1)


@pytest.mark.parametrize("comparisons", [1, 2, 5, 30, 1000])
def test_the_seeds_needed_are_the_fewest_that_find_a_clean_sweep(comparisons):
    needed = seeds_needed(comparisons)
    p = [difference_in_scores(np.ones(n), np.zeros(n)).p for n in (needed - 1, needed)]
    assert p[0] * comparisons >= 0.05 > p[1] * comparisons


def outcomes(chances, seeds):
    """Every way in which the seeds can fall on the values, with its probability."""
    for sample in itertools.combinations_with_replacement(chances, seeds):
        counts = [sample.count(value) for value in chances]
        yield (
            np.array(sample, float),
            scipy.stats.multinomial.pmf(counts, seeds, [*chances.values()]),
        )


@pytest.mark.parametrize(
    ("ours", "theirs", "seeds", "more"),
    [
        *(({0: 0.5, 2: 0.5}, {1: 1}, n, m) for n, m in [(6, 6), (10, 10), (10, 40), (50, 50)]),
        ({0: 0.2, 2: 0.8}, {0: 0.2, 2: 0.8}, 12, 12),
        ({0: 0.375, 3: 0.625}, {1: 0.8, 4: 0.2}, 12, 12),
        ({0: 0.4, 1: 0.2, 2: 0.4}, {1: 1}, 12, 30),
    ],
)
def test_a_winner_is_seldom_named_at_an_even_chance_though_seeds_split(ours, theirs, seeds, more):
    assert sum(
        p * q * np.sign(x - y) for x, p in ours.items() for y, q in theirs.items()
    ) == pytest.approx(0)
    pairs = itertools.product(outcomes(ours, seeds), outcomes(theirs, more))
    p, chance = np.transpose([(difference_in_scores(x, y).p, a * b) for (x, a), (y, b) in pairs])
    assert chance.sum() == pytest.approx(1)
    assert all(chance[p <= level].sum() <= level + 1e-12 for level in p)  # as Holm's method needs


@pytest.mark.parametrize(("seeds", "more"), [(4, 4), (10, 10), (5, 15)])
def test_equal_success_rates_seldom_differ(seeds, more):
    counts = np.array([*itertools.product(range(seeds + 1), range(more + 1))])
    p = np.array(
        [
            difference_in_success([i < k for i in range(seeds)], [i < j for i in range(more)]).p
            for k, j in counts
        ]
    )
    rates = np.linspace(0, 1, 51)[:, None, None]
    chances = scipy.stats.binom.pmf(counts, [seeds, more], rates).prod(axis=-1)
    assert 0 < chances[:, p < 0.05].sum(axis=1).max() <= 0.05


def test_a_run_that_wins_nine_times_in_ten_is_found_with_twenty_seeds():
    found = sum(
        a
        for x, a in outcomes({0: 0.1, 2: 0.9}, 20)
        if difference_in_scores(x, np.ones(20)).p < 0.05
    )
    assert found > 0.95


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
