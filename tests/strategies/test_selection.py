import numpy as np
import pytest

from pola_eqx.evaluation.selection import (
    log_fixation,
    long_run_shares,
    replicator_path,
    replicator_speed,
)
from tests.strategies.known import REFERENCE

RECORD = REFERENCE["selection"]
LEAGUE = np.array(RECORD["payoff"])
PAYOFFS = np.stack([LEAGUE, np.tile(np.diag(LEAGUE)[:, None], 4)], axis=-1)


@pytest.mark.slow
@pytest.mark.parametrize("case", RECORD["fixation"])
def test_fixation_and_the_ranking_are_those_of_egttools(case):
    logs, others = log_fixation(PAYOFFS, case["Z"], case["beta"]), ~np.eye(4, dtype=bool)
    expected = np.array(case["egttools_fixation"])
    np.testing.assert_allclose(np.exp(logs)[others], expected[others], atol=1e-7)
    np.testing.assert_allclose(long_run_shares(logs), case["egttools_stationary"], atol=1e-7)


def test_the_ranking_is_not_the_default_alpha_rank_which_crowns_the_defector():
    case = RECORD["alpharank"][2]
    shares = long_run_shares(log_fixation(PAYOFFS, case["m"], case["alpha"]))
    np.testing.assert_allclose(shares, case["population_fitness"], atol=1e-7)
    assert shares[0] < 0.14 and case["default_local_model"][0] > 0.999


def test_no_selection_is_even_and_any_strength_has_a_ranking():
    np.testing.assert_allclose(long_run_shares(log_fixation(PAYOFFS, 30, 0.0)), 0.25)
    stag_hunt = np.array([[[4, 4], [0, 4]], [[3, 3], [3, 3]]], dtype=float)
    np.testing.assert_allclose(long_run_shares(log_fixation(stag_hunt, 1000, 1e6)), [0, 1])


def test_fixation_in_groups_is_that_of_egttools():
    case = RECORD["n_player"]
    payoffs = np.zeros((2, 2, case["N"]))
    payoffs[0, 1] = case["defector_by_total_cooperators"][-2::-1]
    payoffs[1, 0] = case["cooperator_by_total_cooperators"][1:]
    chances = np.exp(log_fixation(payoffs, case["Z"], case["beta"]))
    expected = case["egttools_C_into_D"], case["egttools_D_into_C"]
    np.testing.assert_allclose([chances[0, 1], chances[1, 0]], expected, rtol=1e-9)


def test_the_replicator_dynamics_are_those_of_nashpy():
    case = RECORD["replicator"]
    path = replicator_path(LEAGUE, np.array(case["x0"]), np.array(case["times"]))
    np.testing.assert_allclose(path, case["nashpy_path"], atol=case["tolerance"])
    pair = replicator_path(LEAGUE[::2, ::2], np.array([0.3, 0.7]), np.array([0, 1e-5]))
    speed = replicator_speed(PAYOFFS, 0, 2, np.array([0.3]))
    assert speed[0] == pytest.approx((pair[1, 0] - 0.3) / 1e-5, rel=1e-3)
