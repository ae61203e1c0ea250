"""Making many updates in one call changes nothing that a run leaves behind."""

import pytest

from pola_eqx.launch import loop
from pola_eqx.launch.programs import Programs
from tests.runs.helpers import PAIR, TINY, assert_identical, checkpoints

LONG = "updates=23", "evaluation.every=10", "output.keep_every=8"


@pytest.fixture
def counts(monkeypatch):
    """The updates in each call, on a machine for which any number of them is quick."""
    counts, update = [], Programs.update

    def counting(programs, state, count):
        counts.append(count)
        return update(programs, state, count)

    monkeypatch.setattr(Programs, "update", counting)
    monkeypatch.setattr(loop, "_SECONDS_A_CALL", 1000)
    return counts


def run_both_ways(cli, *overrides, status=0):
    for out, seconds in (("together", 1000), ("singly", 0)):
        saving = f"output.checkpoint_seconds={seconds}"
        cli("run", PAIR, *LONG, *overrides, saving, "--out", out, status=status)


def test_a_call_ends_wherever_something_is_due(cli, tmp_path, counts):
    run_both_ways(cli)
    assert counts == [1, 7, 2, 6, 4, 3] + [1] * 23
    assert_identical(tmp_path / "together", tmp_path / "singly")
    assert len(list((tmp_path / "together" / "history").iterdir())) == 3


def test_a_run_ends_where_its_last_seed_failed(cli, tmp_path, counts):
    run_both_ways(cli, "hook.spoil.kind=tests.runs.hooked:Spoil", status=2)
    assert counts[:2] == [1, 7]
    together, singly = tmp_path / "together", tmp_path / "singly"
    assert checkpoints(together)[-1].name == "update-0000000003.safetensors"
    assert checkpoints(singly)[-1].name == "update-0000000003.safetensors"
    assert_identical(together, singly)


def test_the_first_update_comes_before_the_scorer_and_changes_no_result(cli, tmp_path, monkeypatch):
    printed = cli("run", TINY, "--out", "ahead").out
    assert printed.index("update 1/6 is made") < printed.index("update 1/6, self_play")
    first, *_, last = (line for line in printed.splitlines() if "/6, " in line)
    assert first.endswith(" at update 0") and "at update" not in last  # a score says if it is old

    never = property(lambda _: False, lambda *_: None)
    monkeypatch.setattr(Programs, "scorer_can_wait", never, raising=False)
    assert "is made" not in cli("run", TINY, "--out", "in order").out
    assert_identical(tmp_path / "ahead", tmp_path / "in order")
