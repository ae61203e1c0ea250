"""Experiments with several cases, and what they end in."""

import numpy as np
import pytest

from pola_eqx.config.experiment import load_cases
from pola_eqx.runs.metrics import read_metrics
from pola_eqx.runs.sweep import run_folders
from tests.runs.helpers import TINY, rows, saved_arrays

CASES = f"""
extends = '{TINY}'
updates = 2
report.league = true

[cases.slow]
vary.learner.outer_rate = [0.01, 0.02]
vary.learner.critic_rate = [0.1, 0.2]

[cases."$fast$"]
extends = "slow"
vary.learner.outer_rate = [0.3, 0.4]
"""

# Player 0 after one update in the official code, in the order DD, DC, CD, CC, start.
FIGURE_1 = {
    "LOLA net 1": [0.3908, 0.5113, 0.4350, 0.4683, 0.4479],
    "LOLA net 2": [0.4318, 0.4418, 0.4204, 0.4352, 0.4375],
    "POLA net 1": [0.2199, 0.5447, 0.3444, 0.5965, 0.4811],
    "POLA net 2": [0.2237, 0.5215, 0.3258, 0.6115, 0.4871],
}


@pytest.mark.slow
def test_invariance_gives_the_papers_first_figure(cli, tmp_path):
    cli("run", "invariance", "--out", "figure")
    found = {
        row["run"]: row for row in rows(tmp_path / "figure", "probes.csv") if row["agent"] == "0"
    }
    for case, expected in FIGURE_1.items():
        ours = [float(found[case][history]) for history in ("DD", "DC", "CD", "CC", "start")]
        np.testing.assert_allclose(ours, expected, atol=1e-3 if "LOLA" in case else 0.01)
    assert (tmp_path / "figure/probes.png").exists()
    arrays = saved_arrays(run_folders(tmp_path / "figure")["POLA net 1"])
    assert arrays["population.agents.policy.layers.0.weight"].dtype == np.float64


@pytest.mark.slow
@pytest.mark.usefixtures("figures")
def test_cases_train_together_and_end_in_a_comparison_and_a_league(cli, refused, tmp_path):
    (tmp_path / "cases.toml").write_text(CASES)
    assert cli("run", "cases.toml", "--out", "all").out.count("Compiling for") == 1
    assert (tmp_path / "all/comparison.png").exists() and (tmp_path / "all/league.png").exists()
    table = {(r["entrant"], r["against"]): r for r in rows(tmp_path / "all", "league.csv")}
    assert len(table) == 7 * 8
    assert float(table["tit_for_tat", "always_defect"]["reward"]) == pytest.approx(-0.335 / 5)
    fast, slow = "$fast$ learner.outer_rate=0.4", "slow learner.outer_rate=0.01"
    assert float(table[fast, slow]["reward"]) > float(table[slow, fast]["reward"])

    one = run_folders(tmp_path / "all")[fast]
    assert "seed 2, agent 1" in cli("probe", one, "CC CD", "--out", "probed").out
    cli("watch", one, "--seed", 2)
    assert (one / "episode.png").exists()
    assert "name a .png or .pdf file" in refused("watch", one, "--out", "film.gif")
    assert "is a sweep" in refused("watch", "all")


def test_a_case_yields_to_what_extends_its_file_and_can_be_chosen(cli, refused, tmp_path):
    (tmp_path / "cases.toml").write_text(CASES)
    cases = load_cases("cases.toml", ["case=$fast$", "updates=9"])
    keys = "learner.outer_rate", "learner.critic_rate", "updates"
    assert [[each.settings[key] for key in keys] for each in cases.values()] == [
        [0.3, 0.1, 9],
        [0.4, 0.2, 9],
    ]
    assert list(load_cases("cases.toml", [f"{key}=1" for key in keys])) == ["slow", "$fast$"]
    assert "the case 'slow' varies it" in refused("run", "cases.toml", "learner.outer_rate=1")
    assert "different games" in refused("sweep", "cases.toml", "game.factor=1.1,1.2")
    assert not (tmp_path / "runs").exists()
    assert '"slow learner.outer_rate=0.02"' in cli("show", "cases.toml").out


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("cases = [1]", "expected a table for each case"),
        ("case = 'a'", "has no cases"),
        ("case = 'slw'\n[cases.slow]", "did you mean slow?"),
        ("[cases.a]\nextends = 'a'", "cases.a.extends: expected another case"),
        ("[cases.a]\nvary.seed = [1, 2]\nvary.updates = [1]", "all have the same length"),
        ("[cases.a]\nvary.seed = [1, 1]", "listed twice"),
        ("[cases.a]\nseeds = 0", "in the case 'a', seeds: must be at least 1"),
    ],
)
def test_bad_cases_are_refused(refused, tmp_path, content, message):
    (tmp_path / "cases.toml").write_text(content)
    assert message in refused("run", "cases.toml")


def test_tit_for_tat_once_found_still_counts_but_not_in_the_first_policy(tmp_path):
    found = {0: [1, 0, 0], 1: [0, 1, 0], 2: [0, 1], 3: [0, 0, 1]}  # seed 2 went non-finite
    lines = [f"{u},{seed},0,{x}\n" for seed, xs in found.items() for u, x in enumerate(xs)]
    (tmp_path / "metrics.csv").write_text("update,seed,agent,found_tft\n" + "".join(lines))
    (tmp_path / "experiment.toml").write_text("seeds = 4")
    (tmp_path / "run.json").write_text('{"format_version": 1, "import_folders": [], "starts": []}')
    curves = read_metrics(tmp_path).curves(["best_found_tft_ever", "best_found_tft"])
    assert curves["best_found_tft_ever"][-1].tolist() == [0, 1, 1, 1]
    assert curves["best_found_tft"][-1].tolist() == [0, 0, 0, 1]
