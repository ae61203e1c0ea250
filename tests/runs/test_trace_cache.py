"""A warm start traces nothing, and never runs a program whose source has changed."""

import os
import shutil
import subprocess
import sys
import time
import types
from functools import partial
from unittest.mock import Mock

import pytest

from pola_eqx import ContributionGame, ObservationSpace, trace_cache
from pola_eqx.axes import static_signature
from pola_eqx.trace_cache import cached, caching_traces, entry_for
from tests.helpers import Countdown
from tests.runs.helpers import PAIR, ROOT, assert_equal_to_rounding, summary

OWN_GAME = """
from pathlib import Path
from pola_eqx import ContributionGame

class Own(ContributionGame):
    def rewards(self, actions):
        return super().rewards(actions) + float(Path("bonus.txt").read_text()) + 0
"""


@pytest.fixture
def source(tmp_path, monkeypatch):
    """The file of a loaded module, saved before the process seems to have started."""
    (file := tmp_path / "helper.py").write_text("RATE = 1")
    monkeypatch.setitem(sys.modules, "helper", module := types.ModuleType("helper"))
    module.__file__ = str(file)
    started = Mock(create_time=lambda: time.time() + 60)
    monkeypatch.setattr(trace_cache.psutil, "Process", lambda: started)
    return file


def test_any_change_to_a_loaded_file_makes_an_entry_stale(source, tmp_path):
    look_up = partial(cached, tmp_path / "traces" / "entry")
    assert [look_up(lambda: b"first"), look_up(lambda: b"second")] == [b"first", b"first"]

    before = source.stat()
    while source.stat().st_ctime_ns == before.st_ctime_ns:  # the file system's clock is coarse
        source.write_text("RATE = 2")
        os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert look_up(lambda: b"same size and date") == b"same size and date"

    sys.modules["helper"].__file__ = str(shutil.copy(source, tmp_path / "other.py"))
    assert look_up(lambda: b"found elsewhere") == b"found elsewhere"


def test_nothing_is_kept_if_a_file_was_saved_while_the_process_ran(source, tmp_path):
    trace_cache.psutil.Process().create_time = lambda: source.stat().st_ctime - 1
    assert cached(tmp_path / "entry", lambda: b"of the old source") == b"of the old source"
    assert not (tmp_path / "entry").exists()


def test_a_damaged_full_or_unwritable_cache_does_no_harm(source, tmp_path, monkeypatch):
    entry = tmp_path / "traces" / "entry"
    cached(entry, lambda: b"content")
    whole = entry.read_bytes()
    for damaged in (b"", whole[:-40], whole[:-1] + b"?", whole.replace(b"{", b"[", 1)):
        entry.write_bytes(damaged)
        assert cached(entry, lambda: b"anew") == b"anew"
    assert cached(source / "under a file", lambda: b"made") == b"made"

    monkeypatch.setattr(trace_cache, "MAX_ENTRIES", 2)
    for name in "abc":
        cached(entry.with_name(name), lambda: b"")
    assert len(list(entry.parent.iterdir())) == 2


def test_entries_follow_sizes_and_settings_but_not_numbers(float64):
    def entry(module):
        return entry_for(static_signature(module))

    game = ContributionGame()
    assert entry(game) is None  # in a script, which may have patched anything
    with caching_traces(True):
        assert entry(game) == entry(ContributionGame(factor=1.7)) is not None
        assert entry(game) != entry(ContributionGame(rounds=7))
        # These two have the same `repr`.
        assert entry(ObservationSpace(1, 2, (1,))) != entry(ObservationSpace(1, 2, (2,)))
        assert entry(Countdown(agents=2, rounds=3)) is None
        in_double = entry("any")
        with trace_cache.jax.enable_x64(False):
            assert entry("any") != in_double


def test_commands_reuse_traces_until_the_library_or_a_users_code_changes(cli, tmp_path):
    fork, traces = tmp_path / "pola_eqx", tmp_path / "cache" / "pola_eqx" / "traces"
    shutil.copytree(ROOT / "pola_eqx", fork)
    (tmp_path / "own.py").write_text(OWN_GAME)
    time.sleep(1.5)  # a process's start is known only to the second

    def run(out, *overrides):
        command = [sys.executable, "-m", "pola_eqx", "run", PAIR, "updates=2", *overrides]
        environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")}
        subprocess.run([*command, "--out", out], env=environment, check=True)
        return summary(tmp_path / out)["self_play"][0]

    def written():
        return {entry: entry.stat().st_mtime_ns for entry in traces.iterdir()}

    plain = run("cold")
    kept = written()
    run("warm", "game.factor=1.7", "seed=3")
    assert len(kept) == 4 and written() == kept  # the scores' names, and three programs
    cli("run", PAIR, "updates=2", "game.factor=1.7", "seed=3", "--out", "traced")
    assert_equal_to_rounding(tmp_path / "warm", tmp_path / "traced")

    for bonus in (1, 2):
        (tmp_path / "bonus.txt").write_text(str(bonus))
        own = run(f"own {bonus}", "game.kind=own:Own")
        assert own == pytest.approx(plain + bonus, abs=1e-3)
    (tmp_path / "own.py").write_text(OWN_GAME.replace("+ 0", "+ 10"))
    assert run("own edited", "game.kind=own:Own") == pytest.approx(plain + 12, abs=1e-3)
    assert written() == kept

    with (fork / "games" / "contribution.py").open("a") as file:
        file.write("_paid = ContributionGame.rewards\n")
        file.write("ContributionGame.rewards = lambda *given: _paid(*given) + 5\n")
    assert run("fork edited") == pytest.approx(plain + 5, abs=1e-3)
