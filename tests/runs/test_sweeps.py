import json
import shutil
import signal

import numpy as np
import psutil
import pytest

from pola_eqx import POLA, SettingError
from pola_eqx.launch.slurm import Cluster
from pola_eqx.runs.metrics import rows_by_update
from pola_eqx.runs.sweep import Sweep, run_folders
from tests.runs.helpers import (
    TINY,
    assert_equal_to_rounding,
    finish,
    launch,
    rows,
    summary,
    wait_for,
)


class Fussy(POLA):
    def outer_loss(self, experience):
        if self.estimator.batch == 13:
            raise SettingError("estimator.batch", "no batch of 13")
        return super().outer_loss(experience)


@pytest.mark.slow
def test_a_grid_compiles_once_for_each_size_and_resumes_where_it_stopped(cli, refused, tmp_path):
    command = "sweep", TINY, "learner.outer_rate=0.05,0.2", "estimator.batch=7,11", "updates=4"
    assert cli(*command).out.count("Compiling for 2 agents and 6 seeds") == 2
    (folder,) = (tmp_path / "runs").iterdir()
    points = run_folders(folder)
    cli("run", TINY, "learner.outer_rate=0.2", "updates=4", "--out", "alone")
    point = points["learner.outer_rate=0.2 estimator.batch=7"]
    assert_equal_to_rounding(point, tmp_path / "alone")
    assert [row["run"] for row in rows(folder, "report.csv")] == list(points)

    shutil.rmtree(point / "checkpoints")
    (point / "summary.json").unlink()
    again = cli(*command).out
    assert (again.count("has finished"), again.count("Compiling for 2 agents and 3 seeds")) == (
        3,
        1,
    )
    assert_equal_to_rounding(point, tmp_path / "alone")
    assert "a different sweep" in refused("sweep", TINY, "seed=1,2", "--out", folder)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["seed=1"], "needs a key with several values"),
        (["seed=1,1"], "seed: a value is listed twice"),
        (["seed=1,x"], "seed: expected a whole number"),
        (["seed=1,2", "--job", "timeout_min=1"], "--job needs --cluster"),
        (["seed=1,2", "--cluster=local", "--job", "timeout=1"], "timeout"),
    ],
)
def test_a_bad_sweep_is_refused_before_any_point_starts(refused, tmp_path, arguments, message):
    assert message in refused("sweep", TINY, *arguments)
    assert not list(tmp_path.iterdir())


@pytest.mark.usefixtures("figures")
def test_a_later_point_that_cannot_be_traced_is_refused_before_any_trains(refused, tmp_path):
    sweep = "sweep", TINY, f"learner.kind={__name__}:Fussy", "estimator.batch=7,13"
    assert "no batch of 13" in refused(*sweep, "--out", "sweep")
    assert not list(tmp_path.rglob("metrics.csv"))


def test_a_report_has_the_runs_numbers_and_keeps_their_names_as_text(cli, tmp_path):
    name = "=1+1 [bold] $\\x$"
    cli("run", TINY, "--out", name)
    assert name in cli("report", name, "--out", "report").out
    (row,) = rows(tmp_path / "report", "report.csv")
    scores = summary(tmp_path / name)["self_play"]
    assert (row["run"], row["success_rate"]) == (f"'{name}", "1.0")
    assert float(row["self_play"]) == pytest.approx(np.mean(scores))
    assert (float(row["self_play_lowest"]), row["self_play_median_low"]) == (min(scores), "")
    curve = [r for r in rows(tmp_path / "report", "curves.csv") if r["metric"] == "self_play"]
    assert [r["update"] for r in curve] == ["0", "4", "6"]
    assert (tmp_path / "report/report.png").exists()


def test_a_point_whose_seeds_all_failed_has_no_final_score(cli, tmp_path):
    cli("sweep", TINY, "learner.outer_rate=0.05,3e38", "--out", "sweep")
    fine, failed = rows(tmp_path / "sweep", "report.csv")
    assert float(fine["self_play"]) > 0
    assert (failed["failed"], failed["self_play"], failed["success_rate"]) == ("3", "", "0.0")
    assert "went non-finite, and are left out" in cli("probe", "sweep", "--out", "probed").out
    assert {row["run"] for row in rows(tmp_path / "probed", "probes.csv")} == {fine["run"]}


@pytest.mark.slow
def test_submitted_points_equal_local_ones(cli, tmp_path):
    command = "sweep", TINY, "learner.outer_rate=0.05,0.2"
    assert "Submitted 2 jobs" in finish(
        launch(*command, "--cluster=local", "--out", tmp_path / "sent")
    )
    cli(*command, "--out", "here")
    for label, folder in run_folders(tmp_path / "sent").items():
        wait_for((folder / "summary.json").exists)
        assert_equal_to_rounding(folder, run_folders(tmp_path / "here")[label])


@pytest.mark.slow
def test_a_job_saves_before_it_is_requeued(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("JAXTYPING_DISABLE", "1")
    settings = ["updates=3000", "evaluation.every=500"]
    sweep = Sweep.plan(str(TINY), ["seed=0,3", *settings])
    sweep.create(tmp_path)
    run = sweep.runs(tmp_path)[0]
    (job,) = Cluster("local").submit([run], tmp_path / "jobs")
    wait_for(lambda: rows_by_update(run.folder / "metrics.csv"))
    (task,) = psutil.Process(int(job.job_id)).children()
    task.send_signal(signal.SIGUSR2)  # what Slurm sends before it takes the node back
    job.result()
    job._process.wait()

    first, second = json.loads((run.folder / "run.json").read_text())["starts"]
    assert first["update"] == 0 < second["update"] < 3000
    cli("run", TINY, *settings, "--out", "alone")
    assert_equal_to_rounding(run.folder, tmp_path / "alone")
