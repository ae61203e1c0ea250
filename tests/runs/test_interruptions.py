"""Real processes, really stopped. Each run must end exactly as one that was left alone."""

import random
import resource
import signal
import time

import pytest

from tests.runs.helpers import TINY, assert_identical, checkpoints, finish, launch, rows, wait_for

UPDATES = "updates=1500", "evaluation.every=7"


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    output = finish(launch("run", TINY, *UPDATES, "--out", folder, devices=2))
    assert (
        output.index("Compiling") < output.index("Compiled in") < output.index(" left, self_play")
    )
    return folder


def test_ctrl_c_and_sigterm_save_and_leave(undisturbed, tmp_path):
    command, saved = ["run", TINY, *UPDATES, "--out", tmp_path], 0
    for number in (signal.SIGINT, signal.SIGTERM):
        process = launch(*command, devices=2)
        next(line for line in process.stdout if line.startswith("update "))
        process.send_signal(number)
        output = finish(process, status=128 + number)
        before, saved = saved, int(checkpoints(tmp_path)[-1].stem.removeprefix("update-"))
        assert before < saved < 1500
        assert f"Saved at update {saved}. Continue with: pola-eqx resume" in output
        command = ["resume", tmp_path]
    finish(launch(*command, devices=2))
    assert_identical(tmp_path, undisturbed)


def test_sigkill_at_random_moments_loses_and_doubles_nothing(undisturbed, tmp_path):
    delays = random.Random(0)
    command = ["run", TINY, *UPDATES, "output.checkpoint_seconds=0", "--out", tmp_path]
    for cue in ("Compiling", "update ", "Compiled", "update "):
        process = launch(*command, devices=2)
        next(line for line in process.stdout if line.startswith(cue))
        time.sleep(delays.uniform(0, 0.3))
        process.kill()
        finish(process, status=-signal.SIGKILL)
        command = ["resume", tmp_path]
    with (tmp_path / "metrics.csv").open("a") as file:
        file.write("1,0,")  # as a kill in the middle of a line leaves it
    assert "Resuming" in finish(launch(*command, "output.checkpoint_seconds=60", devices=2))
    assert_identical(tmp_path, undisturbed)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_failed_write_is_named_and_the_run_resumes(undisturbed, tmp_path, refused):
    process = launch(
        "run", TINY, *UPDATES, "output.checkpoint_seconds=0", "--out", tmp_path, devices=2
    )
    wait_for(lambda: checkpoints(tmp_path))
    assert "is busy" in refused("resume", tmp_path)
    # From now on the system refuses to let this process write a file past 100 bytes.
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (100, 100))
    assert "error: cannot write" in finish(process, status=2)
    assert 0 < len(rows(tmp_path)) < len(rows(undisturbed))
    assert "damaged" not in finish(
        launch("resume", tmp_path, "output.checkpoint_seconds=60", devices=2)
    )
    assert_identical(tmp_path, undisturbed)
