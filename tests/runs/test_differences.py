"""A report tests only scores of one meaning, on the seeds that have them."""

import dataclasses

import numpy as np
import pytest

import pola_eqx as pe
from pola_eqx.analysis.differences import find_differences
from pola_eqx.analysis.findings import TextTable
from pola_eqx.games.base import Constant
from pola_eqx.runs.entries import read_entries
from tests.runs.helpers import PAIR, TINY
from tests.runs.hooked import pair

SMALL = {"updates": 1, "seeds": 8, "output.curves": False}


def trained(tmp_path, name, experiment, settings=None):
    return pe.run(experiment, SMALL | (settings or {}), out=tmp_path / name, quiet=True).folder


def scores_tested(folders, scores, same_game=False):
    entries, _ = read_entries(folders, scores)
    rows, printed = find_differences({"": entries}, scores, 1, same_game)
    found = [row["score"] for row in rows]
    assert all(any(f"{x} is not tested" in str(y) for y in printed) for x in {*scores} - {*found})
    return found


@pytest.fixture(scope="module")
def exact(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("runs"), "exact", PAIR, {"success.self_play": 0})


@pytest.mark.parametrize(
    ("settings", "found"),
    [
        ({"learner.outer_rate": 2}, ["success", "self_play"]),
        ({"estimator.discount": 0.5}, []),
        pytest.param(
            {"estimator.discount": 0.5, "evaluation.discount": 0.96},
            ["success", "self_play"],
            marks=pytest.mark.slow,
        ),
        pytest.param(
            {"estimator.kind": "sampled", "estimator.batch": 2, "critic.kind": "tabular"},
            [],
            marks=pytest.mark.slow,
        ),
    ],
)
def test_exact_scores_are_tested_only_under_one_discount(exact, tmp_path, settings, found):
    other = trained(tmp_path, "other", PAIR, settings | {"success.self_play": 0})
    assert scores_tested([exact, other], ["self_play"], same_game=True) == found


@pytest.mark.slow
def test_a_discount_changes_a_sampled_return_but_no_reward_per_round(tmp_path):
    runs = [trained(tmp_path, str(x), TINY, {"estimator.discount": x}) for x in (0.5, 0.9)]
    assert scores_tested(runs, ["self_play", "worst_return"]) == ["success", "self_play"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changed", "found"),
    [
        ({"learner.outer_rate": 0.5}, ["vs_learners", "self_play"]),
        ({"estimator.discount": 0.5}, ["self_play"]),
    ],
)
def test_trials_keep_the_rules_own_discount(tmp_path, changed, found):
    (file := tmp_path / "shaper.toml").write_text(
        'game.kind = "contribution"\nestimator.kind = "exact"\nevaluation.discount = 0.9\n'
        'policy.kind = "tabular"\ncritic.kind = "none"\nlearner.kind = "good_shepherd"\n'
        'trial = { stages = 2, learner.kind = "naive" }\n'
    )
    runs = [trained(tmp_path, "one", file), trained(tmp_path, "other", file, changed)]
    assert scores_tested(runs, ["vs_learners", "self_play"], same_game=True) == found


def scoring(factor):
    class Scored(pe.ContributionGame):
        def scores(self, scoring):
            return {"wealth": factor * scoring.self_play}

    return Scored(agents=2, factor=1.25)


class Rich(pe.Hook):
    level: float = 0.0

    def measure(self, now):
        return {"rich": now.scores["self_play"] > self.level}


@pytest.mark.slow
def test_a_users_own_scores_are_tested_only_where_they_are_defined_alike(tmp_path):
    def run(name, factor, level, strategy, scale):
        mine = Constant(np.array([0.0, strategy]))
        own = {"game": scoring(factor), "hooks": [Rich(level)], "strategies": {"mine": mine}}
        return trained(tmp_path, name, pair(scale=scale, **own))

    first, scores = run("first", 1, 0.0, 1.0, 1.0), ["self_play", "wealth", "rich", "vs_mine"]
    alike, unlike = run("alike", 1, 0.0, 1.0, 2.0), run("unlike", 2, 0.1, -1.0, 1.0)
    assert scores_tested([first, alike], scores) == scores
    assert scores_tested([first, unlike], scores) == ["self_play"]
    assert scores_tested([first, unlike], scores, same_game=True) == scores


def ending_at(entry, name, score, values, lost=0):
    """Another run like `entry`, with those values of one score, whose first seeds may be lost."""
    return dataclasses.replace(
        entry,
        folder=entry.folder / name,
        label=name,
        curves={score: np.array([values] * 2)},
        meanings={score: entry.meanings["self_play"]},
        is_lost=np.arange(8) < lost,
        succeeded=None,
    )


def test_a_lost_seed_ranks_last_and_a_sound_one_without_a_value_is_left_out(exact):
    (entry,), _ = read_entries([exact], [])

    def chance(ours, lost=0):
        both = [
            ending_at(entry, "a", "self_play", ours, lost),
            ending_at(entry, "b", "self_play", [0.0] * 8),
        ]
        (row,), _ = find_differences({"": both}, ["self_play"], 1, False)
        return row["chance_better"], row["seeds"]

    assert chance([np.nan] * 6 + [1, 1]) == (1, 2)
    assert chance([np.nan] * 6 + [1, 1], lost=6) == (0.25, 8)


@pytest.mark.parametrize("score", ["self_play", "nash_gain"])
def test_the_higher_run_is_named_first_whether_or_not_higher_is_better(exact, score):
    (entry,), _ = read_entries([exact], [])
    both = [ending_at(entry, "low", score, [0.0] * 8), ending_at(entry, "high", score, [1.0] * 8)]
    _, printed = find_differences({"": both}, [score], 1, False)
    (table,) = [each for each in printed if isinstance(each, TextTable)]
    assert table.header[:2] == ["usually higher", "usually lower"]
    assert [row[:2] for row in table.rows] == [["high", "low"]]
