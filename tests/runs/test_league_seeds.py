"""Who meets whom in leagues: every seed and every agent, and no one who trained together."""

import json

import numpy as np
import pytest

from pola_eqx import ContributionGame, league, rule_league, run
from tests.evaluation.test_league import league_of
from tests.helpers import population_for
from tests.runs.helpers import PAIR

pytestmark = pytest.mark.slow

COOPERATOR, DEFECTOR = [[20.0]] * 5, [[-20.0]] * 5
FROZEN = """
updates = 1
game = { kind = "contribution", factor = 1.5, rounds = 2 }
evaluation.episodes = 5000
policy = { kind = "tabular", pin_first_logit = true, scale = 3 }
learner.kind = "frozen"
output.curves = false
"""


@pytest.fixture
def frozen(tmp_path):
    (file := tmp_path / "frozen.toml").write_text(FROZEN)
    return lambda name, **settings: run(file, settings, out=tmp_path / name, quiet=True)


def cell(table, row, column, name="reward"):
    rows = table["rule" if "rule" in table else "entrant"]
    (index,) = np.flatnonzero((rows == row) & (table["against"] == column))
    return table[name][index]


def rewards_by_seeds(row, column):
    """For each pair of seeds, the mean of what the row's agents earn with the column's."""

    def chances(result):
        tables = [result.population(seed=s).agents.policy.table for s in result.summary["seeds"]]
        return 1 / (1 + np.exp(-np.array(tables, float)[..., 0]))

    def earns(own, other):
        other = other[[0, 2, 1, 3, 4]]
        after = np.array(
            [(1 - own) * (1 - other), (1 - own) * other, own * (1 - other), own * other]
        )
        first = after[:, 4]
        return (first + after[:, :4] @ first) / 2 @ [0, 0.75, -0.25, 0.5]

    return np.array(
        [
            [np.mean([earns(x, y) for x in a for y in b]) for b in chances(column)]
            for a in chances(row)
        ]
    )


def test_unequal_numbers_of_seeds_all_meet_from_both_seats(frozen, tmp_path):
    a, b = frozen("a", seeds=2), frozen("b", seeds=3, seed=10)
    table = rule_league(a, b, out=tmp_path, stages=1, trials=24, quiet=True)
    for (row, column), names in (((a, b), "ab"), ((b, a), "ba")):
        by_seed = rewards_by_seeds(row, column).mean(1)
        found = [cell(table, *names, name) for name in ("lowest", "reward", "highest")]
        np.testing.assert_allclose(found, [min(by_seed), by_seed.mean(), max(by_seed)], atol=0.005)
    own = rewards_by_seeds(a, a)
    assert cell(table, "a", "a") == pytest.approx((own[0, 1] + own[1, 0]) / 2, abs=0.005)


def test_all_of_a_pool_plays_whatever_its_order(frozen, tmp_path):
    weights = {"weights.policy.table": [COOPERATOR] * 50 + [DEFECTOR] * 50}
    pool = frozen("pool", agents=100, seats=2, seeds=5, **weights, **{"evaluation.episodes": 8})
    table = rule_league(pool, out=tmp_path, stages=1, strategies=["always_defect"], quiet=True)
    assert cell(table, "always_defect", "pool") == pytest.approx(0.75 / 2, abs=0.07)
    assert cell(table, "pool", "pool") == pytest.approx(0.5 / 2, abs=0.07)


def test_the_order_of_the_runs_does_not_choose_the_discount(tmp_path):
    (file := tmp_path / "pair.toml").write_text(f"extends = {json.dumps(str(PAIR))}\nupdates = 1")
    runs = [
        run(file, {"estimator.discount": discount}, out=tmp_path / name, quiet=True)
        for name, discount in (("near", 0.5), ("far", 0.96))
    ]
    one, other = (
        rule_league(*order, out=tmp_path, stages=20, trials=64, quiet=True)
        for order in (runs, runs[::-1])
    )
    assert cell(one, "near", "far") == pytest.approx(cell(other, "near", "far"), abs=0.01)


def test_two_updates_of_one_run_meet_only_across_seeds(frozen, tmp_path):
    result = frozen("run", seeds=3, **{"output.keep_every": 1})
    table = league(result, out=tmp_path, update=[0, 1], episodes=20, quiet=True)
    for name in ("reward", "standard_error"):
        same, other = (cell(table, "run at 0", each, name) for each in ("run at 0", "run at 1"))
        assert other == pytest.approx(same, abs=1e-6)  # as frozen agents stay the same


def test_every_seed_counts_alike_among_allies():
    game = ContributionGame(agents=3, factor=1.5, rounds=2)
    strategies = "always_cooperate", "always_defect"
    league, (_, kind, selfish) = league_of(game, population_for(game), strategies=strategies)
    assert league.cross_play([selfish] * 3, [kind, selfish], allies=1)[0] == pytest.approx(0.5 / 2)
