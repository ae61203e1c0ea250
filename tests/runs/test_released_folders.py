"""Folders that the first release wrote after two updates. `ran_on` has its results after four."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from pola_eqx import load_population
from pola_eqx.core.state_dict import to_state_dict
from pola_eqx.runs.sweep import run_folders
from tests.helpers import slow
from tests.runs.helpers import rows, saved_arrays, summary

RELEASED = Path(__file__).with_name("released")


def copy(name, tmp_path):
    return Path(shutil.copytree(RELEASED / name, tmp_path / name))


@pytest.mark.parametrize("name", [slow("groups"), slow("self_play"), "sweep"])
def test_a_released_folder_opens_whole_and_goes_on_as_the_release_did(cli, tmp_path, name):
    runs = list(run_folders(copy(name, tmp_path)).values())
    assert len(runs) == (2 if name == "sweep" else 1)
    printed = cli("resume", name).out
    assert printed.count("has finished its 2 updates") == len(runs)
    for run in runs:
        scores = summary(run)["self_play"]
        assert f"{np.mean(scores) if name == 'sweep' else scores[0]:.3f}" in printed
        saved = {k: v[1] for k, v in saved_arrays(run).items() if k.startswith("population.")}
        np.testing.assert_equal(to_state_dict({"population": load_population(run, seed=1)}), saved)

    before = [(run / "metrics.csv").read_bytes() for run in runs]
    cli("resume", name, "updates=4")
    for run, old_rows in zip(runs, before, strict=True):
        assert (run / "metrics.csv").read_bytes().startswith(old_rows)
        expected = RELEASED / "ran_on" / run.relative_to(tmp_path)
        ours, theirs = saved_arrays(run), saved_arrays(expected)
        assert ours.keys() == theirs.keys()
        for key in theirs:
            np.testing.assert_allclose(ours[key], theirs[key], rtol=1e-3, atol=1e-5, err_msg=key)
        for column in rows(expected)[0]:
            ours, theirs = ([float(r[column] or "nan") for r in rows(f)] for f in (run, expected))
            np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-5, err_msg=column)


def test_a_point_that_a_released_sweep_lacks_is_named_and_can_be_had(cli, refused, tmp_path):
    point = run_folders(copy("sweep", tmp_path))["learner.outer_rate=0.2"]
    expected = summary(point)["self_play"]
    shutil.rmtree(point)
    for command in ("resume", "report"):
        printed = cli(command, "sweep").out
        assert "lacks 1 of its 2 points: 'learner.outer_rate=0.2'" in printed
        assert "the command that began it again, with `--out sweep`" in printed

    command = "sweep", RELEASED / "sweep.toml", "learner.outer_rate=0.05,0.2", "--out", "sweep"
    assert "episodes_at_once was unset" in refused(*command, "estimator.episodes_at_once=1")
    assert "lacks" not in cli(*command).out
    assert summary(point)["self_play"] == pytest.approx(expected, abs=1e-5)


def test_rows_stay_as_they_are_when_there_are_more_scores_than_columns(cli, refused, tmp_path):
    run = next(iter(run_folders(copy("sweep", tmp_path)).values()))
    table = [line.split(",") for line in (run / "metrics.csv").read_text().splitlines()]
    newer = table[0].index("entropy")
    older = "".join(",".join(row[:newer] + row[newer + 1 :]) + "\n" for row in table)
    (run / "metrics.csv").write_text(older)
    wanted = "report.scores=['worst_entropy']"
    assert "without a column for worst_entropy" in refused("resume", run, "updates=3", wanted)
    assert "entropy" in cli("resume", run, "updates=3").out.partition("and so lacks")[2]
    assert (run / "metrics.csv").read_text().startswith(older)
    assert rows(run)[-1]["update"] == "3"
