"""Limits on memory, on a job's time and on the compilation cache."""

import resource
import signal
import subprocess
import sys

import jax
import psutil
import pytest

from pola_eqx import RunError
from pola_eqx.config.experiment import load_experiment
from pola_eqx.launch.free_memory import free_host_bytes, left_in_cgroups
from pola_eqx.launch.memory import short_memory_errors
from pola_eqx.launch.programs import Programs
from pola_eqx.launch.slurm import job_parameters
from pola_eqx.launch.stopping import Signals, catching
from tests.runs.helpers import ROOT, TINY, wait_for

VERSION_2 = {
    "proc/self/cgroup": "0::/job/step\n",
    "sys/fs/cgroup/job/step/memory.max": "max\n",
    "sys/fs/cgroup/job/memory.max": "1000\n",
    "sys/fs/cgroup/job/memory.current": "700\n",
    "sys/fs/cgroup/job/memory.stat": "anon 650\ninactive_file 50\n",
}
VERSION_1 = {
    "proc/self/cgroup": "5:cpu,cpuacct:/other\n4:memory:/docker/abc\n0::/\n",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": "1000\n",
    "sys/fs/cgroup/memory/memory.usage_in_bytes": "700\n",
    "sys/fs/cgroup/memory/memory.stat": "total_rss 650\ntotal_inactive_file 50\n",
}


@pytest.mark.parametrize("files", [VERSION_1, VERSION_2])
def test_what_a_container_has_used_is_not_free(tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(left_in_cgroups(tmp_path)) == [350]


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_only_what_is_left_under_ulimit_is_free():
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 10**8, before[1]))
    try:
        free = free_host_bytes()
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)
    assert free == pytest.approx(10**8, rel=0.2)


@pytest.mark.parametrize("command", [["run"], ["sweep", "seed=0,5"]])
def test_running_out_of_memory_is_a_short_error_that_frees_the_folder(
    refused, tmp_path, monkeypatch, command
):
    def exhaust(*_):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 9 bytes.")

    monkeypatch.setattr(Programs, "update", exhaust)
    message = refused(command[0], TINY, *command[1:], "--out", "out")
    assert "ran out of memory" in message and "Lower one of estimator.batch=7" in message
    assert {path.name for path in (tmp_path / "out").iterdir()} <= {".lock"}


@pytest.mark.parametrize(
    ("overrides", "advised"),
    [
        ("opponents.kind=modelling", "estimator.episodes_at_once"),
        ("learner.outer_rate=[0.1,0.2]", "estimator.episodes_at_once"),
        ("group.a.learner.kind=ppo", None),  # which would inherit it
        ("group.a.count=1 learner.kind=frozen group.a.learner.kind=lola", "group.a.estimator."),
        ("learner.kind=ppo", None),
        ("estimator.episodes_at_once=1", None),
    ],
)
def test_playing_a_batch_in_parts_is_advised_wherever_it_works(overrides, advised):
    experiment = load_experiment(str(TINY), overrides.split())
    with pytest.raises(RunError) as caught, short_memory_errors(experiment):
        raise MemoryError
    advice = str(caught.value).partition(", or set ")[2]
    assert advice.startswith(advised) if advised else not advice


@pytest.mark.parametrize(
    ("time", "minutes"),
    [
        ("90", 90),
        ("5:01", 6),
        ("12:00:00", 720),
        ("1-2", 1560),
        ("1-0:30", 1470),
        ("1-00:00:00", 1440),
    ],
)
def test_a_slurm_time_becomes_minutes(time, minutes):
    for key in ("slurm_time", "timeout_min", "slurm_timeout_min"):
        assert job_parameters([f"{key}={time}"]) == {key: minutes}


@pytest.mark.parametrize("option", ["slurm_time=soon", "slurm_additional_parameters={time='1-0'}"])
def test_a_time_that_would_stop_requeuing_is_refused(option):
    with pytest.raises(RunError, match=option.partition("=")[0]):
        job_parameters([option])


def test_an_update_that_outlasts_the_notice_does_not_stop_the_requeue():
    requeued = []
    before = signal.signal(signal.SIGUSR2, lambda *_: requeued.append(True))
    # pytest-timeout has the same timer.
    timer = signal.getitimer(signal.ITIMER_REAL)
    try:
        signals = Signals(stop=(signal.SIGUSR2,), save=(signal.SIGUSR1,), patience_seconds=0.01)
        with catching(signals) as requests:
            signal.raise_signal(signal.SIGUSR1)
            assert (requests.save, requests.stop_signal) == (True, 0)
            signal.raise_signal(signal.SIGUSR2)
            wait_for(lambda: requeued)
            assert requests.stop_signal == signal.SIGUSR2
    finally:
        signal.signal(signal.SIGUSR2, before)
        signal.setitimer(signal.ITIMER_REAL, *timer)


@pytest.mark.slow
def test_the_cache_has_a_limit_that_also_evicts_what_was_cached_without_one(tmp_path, monkeypatch):
    old = tmp_path / "pola_eqx/old-cache"
    old.parent.mkdir()
    with old.open("wb") as file:
        file.truncate(2 * 10**9)  # takes no room on disk
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("JAX_COMPILATION_CACHE_MAX_SIZE")
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    script = (
        "import jax; from pola_eqx.launch.process import configure_jax; "
        "configure_jax(); jax.jit(abs)(1.0)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)
    assert not old.exists()
    assert list(old.parent.glob("jit_abs-*-cache"))
