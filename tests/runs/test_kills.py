"""A kill at every step of laying out, saving and finishing. Each must resume to the same bytes.

A killed process runs no clean-up, so it leaves the folder as it is at that instant. One unbroken
command is therefore enough: the folder is copied before each change to it, and each copy resumed.
"""

import functools
import os
import shutil

import pytest
import safetensors.numpy

import pola_eqx
from pola_eqx.config import experiment
from pola_eqx.runs.sweep import run_folders
from tests.helpers import slow
from tests.runs.helpers import PAIR, TINY, checkpoints, rows, summary
from tests.runs.hooked import Drift, pair

SMALL = TINY, "seeds=1", "evaluation.every=1", "output.checkpoint_seconds=0"
HOOKED = PAIR, SMALL[-1], "hook.drift.kind=tests.runs.hooked:Drift", "output.keep_every=2"


@pytest.fixture(autouse=True)
def without_repeated_work(monkeypatch):
    """Each experiment is built once."""
    build, built = experiment.build_experiment, {}

    def once(layers, *rest):
        if (key := repr([layer.settings for layer in layers])) not in built:
            built[key] = build(layers, *rest)
        return built[key]

    monkeypatch.setattr(experiment, "build_experiment", once)


def states_during(command, folder):
    """Each distinct state of `folder` as `command` changes it. A folder's content is `None`."""
    states = []

    def note():
        paths = sorted(folder.rglob("*"))
        state = {p.relative_to(folder): p.read_bytes() if p.is_file() else None for p in paths}
        if state not in states:
            states.append(state)

    def noting(function, *arguments, **keywords):
        note()
        result = function(*arguments, **keywords)
        note()
        return result

    with pytest.MonkeyPatch.context() as patch:
        for name in ("mkdir", "replace", "unlink", "fsync"):
            patch.setattr(os, name, functools.partial(noting, getattr(os, name)))
        command()
    return states


def restore(state, folder):
    shutil.rmtree(folder)
    folder.mkdir()
    for path, content in state.items():
        if content is None:
            (folder / path).mkdir()
        else:
            (folder / path).write_bytes(content)
            os.utime(folder / path, (0, 0))  # long ago, so that no one can still be writing it


def without_times(named):
    return {name: value for name, value in named.items() if "seconds" not in name}


def outcome(folder):
    """All that a folder holds, but for times and the record of its starts."""
    found = {"files": sorted(path.relative_to(folder) for path in folder.rglob("*"))}
    for name in ("*.toml", "sweep.json"):
        found |= {path: path.read_bytes() for path in folder.rglob(name)}
    for path in folder.rglob("*.csv"):
        found[path] = list(map(without_times, rows(path.parent, path.name)))
    for run in run_folders(folder).values():
        found[run, "summary"] = without_times(summary(run))
        for path in (checkpoints(run)[-1], *run.glob("history/*")):
            found[path] = {k: v.tobytes() for k, v in safetensors.numpy.load_file(path).items()}
    return found


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "first_file"),
    [
        (["run", *SMALL, "updates=3"], "run.json"),
        slow(["sweep", *SMALL, "updates=2", "learner.outer_rate=0.05,0.2"], "sweep.json"),
        # The hook stops one point, and the other runs to its end.
        slow(["sweep", *HOOKED, "updates=3", "hook.drift.limit=2,9"], "sweep.json"),
    ],
    ids=["run", "sweep", "hooks and history"],
)
def test_a_kill_at_any_step_loses_nothing(cli, tmp_path, command, first_file):
    folder = tmp_path / "out"
    states = states_during(lambda: cli(*command, "--out", folder), folder)
    expected = outcome(folder)
    assert len(states) > 20
    for state in states:
        restore(state, folder)
        if (folder / first_file).exists():
            assert "Warning" not in cli("resume", folder).out
        else:  # nothing has been kept yet, so the command itself must still be welcome
            cli(*command, "--out", folder)
        assert outcome(folder) == expected, list(state)


@pytest.mark.slow
def test_a_kill_at_any_step_of_a_call_from_python_loses_nothing(tmp_path):
    folder, modules = tmp_path / "out", pair(hooks=[Drift(limit=3)])
    settings = {"updates": 4, "output": {"checkpoint_seconds": 0, "keep_every": 2}}
    call = functools.partial(pola_eqx.run, modules, settings, out=folder, quiet=True)
    states = states_during(call, folder)
    expected = outcome(folder)
    assert len(states) > 20
    for state in states:
        restore(state, folder)
        call()
        assert outcome(folder) == expected, list(state)


@pytest.mark.slow
def test_a_kill_at_any_step_of_an_extension_loses_nothing(cli, tmp_path):
    folder = tmp_path / "out"
    cli("run", *SMALL[:2], "updates=1", "--out", folder)
    states = states_during(lambda: cli("resume", folder, "updates=2"), folder)
    expected = outcome(folder)
    assert len(states) > 10
    for state in states:
        restore(state, folder)
        cli("resume", folder, "updates=2")
        assert outcome(folder) == expected, list(state)


@pytest.mark.slow
def test_a_report_names_a_point_that_is_not_laid_out(cli, tmp_path):
    cli("sweep", *SMALL, "updates=2", "learner.outer_rate=0.05,0.2", "--out", "out")
    shutil.rmtree(run_folders(tmp_path / "out")["learner.outer_rate=0.2"])
    printed = cli("report", "out").out
    assert "points: 'learner.outer_rate=0.2'.\nTo get them, run `pola-eqx resume out`" in printed
