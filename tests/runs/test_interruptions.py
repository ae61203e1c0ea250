"""Real processes, really stopped. Each run must end exactly as one that was left alone."""

import resource
import signal

import pytest

from tests.helpers import slow
from tests.runs.helpers import (
    TINY,
    assert_identical,
    checkpoints,
    finish,
    in_this_process,
    launch,
    rows,
    wait_for,
)

LONG = TINY, "updates=1500", "evaluation.every=7"


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    assert in_this_process("run", *LONG, "--out", folder) == 0
    return folder


@pytest.mark.parametrize("number", [signal.SIGINT, slow(signal.SIGTERM)], ids=["ctrl-c", "term"])
def test_a_signal_saves_and_leaves(undisturbed, cli, tmp_path, number):
    process = launch("run", *LONG, "--out", tmp_path / "run")
    for cue in ("Compiling", "Compiled in", "update 1/1500"):
        assert any(cue in line for line in process.stdout)
    process.send_signal(number)
    output = finish(process, status=128 + number)
    saved = int(checkpoints(tmp_path / "run")[-1].stem.removeprefix("update-"))
    assert 0 < saved < 1500
    assert f"Saved at update {saved}. Continue with: pola-eqx resume" in output
    cli("resume", "run")
    assert_identical(tmp_path / "run", undisturbed)


@pytest.mark.slow
def test_sigkill_loses_and_doubles_nothing(undisturbed, cli, tmp_path):
    folder = tmp_path / "run"
    process = launch("run", *LONG, "output.checkpoint_seconds=0", "--out", folder)
    wait_for(lambda: len(checkpoints(folder)) > 1)
    process.kill()
    finish(process, status=-signal.SIGKILL)
    with (folder / "metrics.csv").open("a") as file:
        file.write("1500,0,")  # as a kill in the middle of a line leaves it
    assert "Resuming" in cli("resume", folder, "output.checkpoint_seconds=60").out
    assert_identical(folder, undisturbed)


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_failed_write_is_named_and_the_run_resumes(undisturbed, cli, refused, tmp_path):
    folder = tmp_path / "run"
    process = launch("run", *LONG, "output.checkpoint_seconds=0", "--out", folder)
    wait_for(lambda: checkpoints(folder))
    assert "is busy" in refused("resume", folder)
    # From now on the system refuses to let this process write a file past 100 bytes.
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (100, 100))
    assert "error: cannot write" in finish(process, status=2)
    assert 0 < len(rows(folder)) < len(rows(undisturbed))
    assert "damaged" not in cli("resume", folder, "output.checkpoint_seconds=60").out
    assert_identical(folder, undisturbed)
