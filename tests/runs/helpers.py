import csv
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np
import safetensors.numpy

from pola_eqx import cli

TINY = Path(__file__).with_name("tiny.toml")
PAIR = TINY.with_name("pair.toml")
ROOT = Path(__file__).parents[2]


def in_this_process(*arguments):
    """The exit status of `pola-eqx`. JAX is running here, so its devices can no longer be set."""
    with mock.patch.object(cli, "configure_jax"):
        return cli.main([str(argument) for argument in arguments])


def launch(*arguments, **options):
    """Start `pola-eqx` as a real process, with its output in a pipe."""
    return python("-m", "pola_eqx", *arguments, **options)


def python(*arguments, devices=1, environment=None):
    """Start Python. It checks no types, as the tests in this process do that."""
    own = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices), "JAXTYPING_DISABLE": "1"}
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env=os.environ | own | (environment or {}),
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def make_experiment(name, arguments):
    """`make experiment`, in the environment that runs the tests."""
    environment = [f"VENV={Path(sys.prefix)}", f"--assume-old={Path(sys.prefix)}/installed"]
    command = ["make", *environment, "experiment", f"NAME={name}", f"ARGS={arguments}"]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)


def finish(process, status=0):
    try:
        output, _ = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == status, output
    assert "Traceback" not in output, output
    return output


def on_two_hosts(*command):
    """The output of two processes with two devices each, which meet on the loopback."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    hosts = f"--coordinator=127.0.0.1:{port}", "--processes=2"
    processes = [launch(*command, *hosts, f"--process-id={i}", devices=2) for i in range(2)]
    try:
        return [finish(process) for process in processes]
    finally:
        for process in processes:
            process.kill()
            process.stdout.close()
            process.wait()


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def checkpoints(folder):
    return sorted((folder / "checkpoints").glob("*.safetensors"))


def saved_arrays(folder):
    return safetensors.numpy.load_file(checkpoints(folder)[-1])


def rows(folder, name="metrics.csv"):
    with (folder / name).open() as file:
        return list(csv.DictReader(file))


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def assert_identical(folder, expected):
    assert (folder / "metrics.csv").read_bytes() == (expected / "metrics.csv").read_bytes()
    np.testing.assert_equal(saved_arrays(folder), saved_arrays(expected))
    assert summary(folder)["self_play"] == summary(expected)["self_play"]


def assert_equal_to_rounding(folder, expected):
    ours, theirs = saved_arrays(folder), saved_arrays(expected)
    assert ours.keys() == theirs.keys()
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-4, atol=1e-5, err_msg=name)
    tables = [
        [[float(x or "nan") for x in row.values()] for row in rows(f)] for f in (folder, expected)
    ]
    np.testing.assert_allclose(*tables, rtol=1e-4, atol=1e-5)
