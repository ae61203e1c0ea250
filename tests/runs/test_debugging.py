"""Runs under `jax_debug_nans`, the replay of a failed seed, and a `Results` in a notebook."""

import re
import shlex
import shutil

import jax
import numpy as np
import pytest
import wadler_lindig as wl

from pola_eqx import (
    ContributionGame,
    Modules,
    Naive,
    Population,
    RunError,
    Sampled,
    Tabular,
    run,
    sweep,
)
from pola_eqx.core.settings import Configured
from tests import planted
from tests.helpers import slow
from tests.planted import last_line
from tests.runs.helpers import TINY, launch

SMALL = {"updates": 2, "seeds": 2}


@pytest.fixture
def no_replays():
    """Unlike in the other tests of runs, failed seeds are replayed."""


@pytest.mark.parametrize(
    ("override", "quantity"),
    [
        slow("game.kind=tests.planted:RareGame", "the game's rewards"),
        slow("policy.kind=tests.planted:BadNetwork", "the policy's outputs"),
        slow("learner.kind=tests.planted:BadLoss", "the policy's loss"),
    ],
)
def test_the_printed_command_replays_a_failure_in_a_new_process(cli, override, quantity, tmp_path):
    out = tmp_path / "a run"
    printed = cli("run", TINY, override, "seeds=1", "updates=999", "--out", out, status=2).out
    said = re.search(rf"Seed 0 .* It began in {quantity}: .*planted.py:\d+\.", printed)[0]
    flag, _, *command = shlex.split(re.search("To replay that update: (.*)", printed)[1])
    process = launch(*command, environment=dict([flag.split("=")]))
    *traceback, error = process.communicate(timeout=300)[0].strip().splitlines()
    assert error == f"FloatingPointError: {said}"
    assert "# planted" in "".join(traceback[-2:])


@pytest.mark.slow
def test_a_run_from_python_is_replayed_by_its_call_and_a_hook_is_blamed(tmp_path, capsys):
    game, learner = ContributionGame(rounds=5), Naive(estimator=Sampled(batch=7))
    modules = Modules(game, learner, lambda key: Population.create(game, policy=Tabular, key=key))
    options = {"hooks": [planted.BadHook(every=2)], "out": tmp_path / "run"}
    with pytest.raises(RunError, match="every seed went non-finite"):
        run(modules, SMALL, **options)
    told = re.findall("Seed (.).* in a hook's change.*repeat the call", capsys.readouterr().out)
    assert told == ["0", "1"]
    with jax.debug_nans(True), pytest.raises(FloatingPointError, match="Seed 1") as raised:
        run(modules, SMALL, **options)
    for error in raised.value, raised.value.__context__:
        assert last_line(error).endswith("# planted")


@pytest.mark.slow
def test_debug_nans_stops_at_a_measure_that_went_wrong(tmp_path):
    with jax.debug_nans(True), pytest.raises(FloatingPointError, match="score root") as raised:
        run(TINY, SMALL, hooks=[planted.BadMeasure()], out=tmp_path / "run")
    assert last_line(raised.value).endswith("# planted")


@pytest.mark.slow
def test_debug_nans_passes_a_run_with_metrics_and_scores_that_do_not_apply(tmp_path):
    settings = {"game.kind": "tests.planted:Unscored", "group.still.learner.kind": "frozen"}
    with jax.debug_nans(True):
        results = run(TINY, SMALL | settings, out=tmp_path / "run")
        assert np.isnan(results.at().scores["sometimes"]).all()
        table = results.episodes(2, seed=1)
    assert table["seed"].tolist() == [1] * 20 and set(table["update"]) == {2}
    assert not results.summary["failures"]
    assert np.isnan(results.metrics["gradient_norm"][-2:]).sum() == 1


@pytest.mark.slow
def test_results_show_their_scores_and_no_repr_is_stored(tmp_path, monkeypatch):
    monkeypatch.setattr(Configured, "__pdoc__", lambda *_, **__: wl.TextDoc("A REPR"))
    results = sweep(TINY, {"game.factor": [1.2, 1.6]}, SMALL, out=tmp_path / "sweep")
    files = [file for file in results.folder.rglob("*") if file.is_file()]
    assert not [file for file in files if b"A REPR" in file.read_bytes()]
    header, *lines = repr(results).splitlines()[1:]
    assert header.split()[3] == "self_play"
    for line, (label, point) in zip(lines, results.points.items(), strict=True):
        scores = point.summary["self_play"]
        assert line.split()[:2] == [label, f"{np.mean(scores):.3f}"]
        by_seed = [row.split()[:3] for row in repr(point).splitlines()[2:]]
        assert by_seed == [["seed", str(seed), f"{x:.3f}"] for seed, x in enumerate(scores)]
    shutil.rmtree(results.folder)
    assert repr(results) == f"Results in {results.folder}"
