"""`run`, `sweep` and `league`, with their history and their tidy table."""

import concurrent.futures
import dataclasses
import datetime
import functools
import gc
import json
import signal
import sys
import types
from pathlib import Path

import equinox as eqx
import jax
import matplotlib
import numpy as np
import optax
import pytest

import pola_eqx
from pola_eqx import Population, RunError, SettingError, load_metrics, load_population
from pola_eqx.runs.serialization import deserialize, flattened, serialize
from tests.runs.helpers import PAIR, assert_equal_to_rounding, assert_identical, rows
from tests.runs.hooked import Drift, pair

SETTINGS = {"seeds": 2, "updates": 5, "output.keep_every": 2}


def global_settings():
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    backend = dict.get(matplotlib.rcParams, "backend")  # reading it as usual would choose one
    return dict(jax.config.values), handlers, gc.get_threshold(), gc.get_freeze_count(), backend


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Off the main thread, where setting a signal's handler would raise."""
    before, folder = global_settings(), tmp_path_factory.mktemp("trained")
    with concurrent.futures.ThreadPoolExecutor() as threads:
        results = threads.submit(pola_eqx.run, pair(), SETTINGS, out=folder).result()
    assert global_settings() == before
    return results


def test_modules_a_file_and_the_command_line_give_one_result(trained, cli, tmp_path, capsys):
    results = pola_eqx.run(PAIR, {"seeds": np.int64(2), "updates": 5}, quiet=True)
    assert capsys.readouterr().out == ""
    assert results.folder.parent.resolve() == tmp_path / "runs"
    cli("run", PAIR, "seeds=2", "updates=5", "--out", "cli")
    assert_identical(results.folder, tmp_path / "cli")
    assert_equal_to_rounding(trained.folder, tmp_path / "cli")
    # The call also continues what the command began.
    assert pola_eqx.run(PAIR, {"seeds": 2, "updates": 6}, out="cli").summary["updates"] == 6
    with pytest.raises(RunError, match=r"learner\.outer_rate was 1\.0, and is now 2\.0"):
        pola_eqx.run(PAIR, {"seeds": 2, "learner": {"outer_rate": 2}}, out="cli")
    with pytest.raises(RunError, match="begun without hooks from Python"):
        pola_eqx.run(PAIR, {"seeds": 2}, hooks=[Drift()], out="cli")


def test_history_holds_what_a_shorter_run_ends_with(trained, tmp_path):
    short = pola_eqx.run(pair(), SETTINGS | {"updates": 2}, out=tmp_path)
    assert trained.kept_updates == [0, 2, 4, 5]
    assert eqx.tree_equal(load_population(trained, seed=1, update=2), short.population(seed=1))
    assert not eqx.tree_equal(load_population(trained, seed=1), short.population(seed=1))
    with pytest.raises(RunError, match="has not kept update 3; it has 0, 2, 4, 5"):
        load_population(trained, update=3)

    pola_eqx.run(pair(), SETTINGS, out=tmp_path)
    assert_identical(tmp_path, trained.folder)
    next((tmp_path / "history").glob("*2.safetensors")).write_bytes(b"spoilt")
    with pytest.raises(RunError, match="is damaged"):
        load_population(tmp_path, update=2)


@pytest.mark.slow
def test_probes_leagues_watch_and_exploit_take_an_update(trained, cli, refused, tmp_path):
    first, game = trained.population(update=0), trained.game()
    cli("probe", trained.folder, "CC", "--update", "0", "--update", "4", "--out", "probe")
    probed = [float(row["CC"]) for row in rows(tmp_path / "probe", "probes.csv")]
    np.testing.assert_allclose(probed[:2], pola_eqx.probe(game, first, ["CC"])["CC"], rtol=1e-5)
    assert probed[:4] != probed[4:]

    cli("exploit", trained.folder, "--update", "0", "--episodes", "2", "--out", "exploit")
    gains = [float(row["gain"]) for row in rows(tmp_path / "exploit", "exploit.csv")]
    expected = pola_eqx.best_response(game, first, jax.random.key(0), episodes=2).gain
    np.testing.assert_allclose(gains[:2], expected, rtol=1e-5)

    table = pola_eqx.league(trained, update=[0, 4], episodes=200)
    cells = zip(table["entrant"], table["against"], strict=True)
    rewards = dict(zip(cells, table["reward"], strict=True))
    for update in (0, 4):
        exact = trained.metrics["vs_always_defect"][trained.metrics["update"] == update].mean()
        sampled = rewards[f"{trained.folder.name} at {update}", "always_defect"]
        assert sampled == pytest.approx(exact, abs=0.015)

    cli("watch", trained.folder, "--update", "0", "--out", "first.png")
    for command in ("watch", "league"):
        assert "has not kept update 3" in refused(command, trained.folder, "--update", "3")


@pytest.mark.parametrize(
    ("modules", "settings", "message"),
    [
        (pair(factor=1.5), {}, r"game\.factor was 1\.25, and is now 1\.5"),
        (pair(learner=pola_eqx.Frozen()), {}, "learner was 'Naive', and is now 'Frozen'"),
        (pair(scale=0.5), {}, "its first policy.table had other values"),
        (pair(hooks=[Drift()]), {}, "hooks"),
        (pair(), {"seeds": 3}, "seeds was 2, and is now 3"),
        (PAIR, {}, "begun with .* from Python"),
    ],
)
def test_another_call_is_refused_in_a_used_folder(trained, modules, settings, message):
    with pytest.raises(RunError, match=f"holds another run: .*{message}"):
        pola_eqx.run(modules, SETTINGS | settings, out=trained)


def test_what_needs_the_call_says_so(trained, refused):
    assert "make the same call again" in refused("resume", trained.folder)
    assert "no file can describe it" in refused("run", trained.folder / "experiment.toml")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pola_eqx.run(pair(), {"game.factor": 1.5}), "where you make the modules"),
        (lambda: pola_eqx.run(pair(), {"update": 5}), "did you mean updates"),
        (lambda: pola_eqx.run(pair(), {"agents": 3}), "the population's size decides"),
        (lambda: pola_eqx.run(pair(), {"evaluation.episodes": 3}), "values are exact"),
        (lambda: pola_eqx.run(PAIR, {"game": pair().game}), "expected a number, text or a list"),
        (lambda: pola_eqx.sweep(PAIR, {"game.factor": [1.2, 1.2]}), "each listed once"),
        (lambda: pola_eqx.sweep(PAIR, {"policy.kind": "mlp"}), "expected a list of values"),
        (lambda: pola_eqx.sweep(PAIR, {"seed": [1, 2]}, {"seed": 1}), "both set and varied"),
        (lambda: pola_eqx.sweep(lambda rate: pair(), {"pace": [1]}), "the function's arguments"),
    ],
)
def test_a_mistaken_call_writes_nothing(call, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SettingError, match=message):
        call()
    assert not list(tmp_path.iterdir())


def test_a_sweep_is_one_tidy_table(trained, tmp_path):
    results = pola_eqx.sweep(
        PAIR, {"game.factor": np.array([1.25, 1.5])}, {"updates": 5}, out=tmp_path
    )
    table = results.metrics
    assert list(table)[:6] == ["run", "case", "game.factor", "update", "seed", "agent"]
    assert table["game.factor"].tolist() == [1.25] * 12 + [1.5] * 12
    written = rows(results.points["game.factor=1.5"].folder)
    assert table["self_play"][12:].tolist() == [float(row["self_play"]) for row in written]
    with pytest.raises(RunError, match=r"points\['game.factor=1.25'\].population"):
        results.population()

    both = load_metrics(trained, results)
    assert both["game.factor"].tolist() == [1.25] * 36 + [1.5] * 12
    assert not {"hooks", "arguments"} & both.keys()  # tables and lists are no settings
    assert both["learner.kind"].tolist() == [""] * 24 + ["naive"] * 24
    assert {(column.shape, column.dtype.kind in "Uifb") for column in both.values()} == {
        ((48,), True)
    }


NOTEBOOK = """
from pola_eqx import Tabular

SHIFT = 0.0

class Shifted(Tabular):
    def __call__(self, memory, observation):
        memory, logits = super().__call__(memory, observation)
        return memory, logits.at[0].add(SHIFT)
"""


@pytest.mark.slow
@pytest.mark.usefixtures("unshared")
def test_a_notebooks_classes_are_watched_and_need_not_be_importable(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "__main__", notebook := types.ModuleType("__main__"))

    def call(code, updates, **options):
        exec(code, vars(notebook))
        game, key = pair().game, jax.random.key(0)
        agents = Population.create(game, policy=notebook.Shifted, names=["ann", "bo"], key=key)
        results = pola_eqx.run(
            pair(population=agents), {"updates": updates}, out=tmp_path, quiet=True, **options
        )
        return results, capsys.readouterr().out

    call(NOTEBOOK, 1)
    assert call(f"\n# another cell{NOTEBOOK}", 1)[1] == ""
    changed = NOTEBOOK.replace("0.0", "0.5")
    with pytest.raises(RunError, match="changed its update and its scores"):
        call(changed, 1)
    results, printed = call(changed, 2, accept_changes=True)
    assert "That was accepted" in printed
    assert results.metrics["name"].tolist() == ["ann", "bo"] * 3
    assert eqx.tree_equal(load_population(tmp_path), results.population())

    del notebook.Shifted
    with pytest.raises(RunError, match="Shifted was defined in a script or a notebook"):
        load_population(tmp_path)
    assert results.population().names == ("ann", "bo")


def test_metadata_comes_back_or_is_refused_before_anything_trains(tmp_path, capsys):
    game, stored = pair().game, {"origin": Path("a/b"), "signal": signal.SIGINT, "tags": ("x", 1)}
    population = Population.create(game, policy=pola_eqx.Tabular, key=jax.random.key(0))

    def train(metadata):
        modules = pola_eqx.Modules(game, pola_eqx.Frozen(), population.annotate(metadata=metadata))
        pola_eqx.run(modules, {"updates": 1, "evaluation.episodes": 2}, out=tmp_path)

    with pytest.raises(pola_eqx.SettingError, match=r"metadata\.born: .* datetime:date"):
        train(stored | {"born": [datetime.date(2026, 1, 1)]})
    train(stored)
    loaded = load_population(tmp_path)
    assert dict(loaded[1].metadata) == stored
    assert loaded[1].metadata["signal"] is signal.SIGINT

    record = tmp_path / "run.json"
    record.write_text(record.read_text().replace("signal:Signals", "signal:Gone"))
    loaded = load_population(tmp_path)
    assert "without metadata.signal" in capsys.readouterr().out
    np.testing.assert_array_equal(loaded.agents.policy.table, population.agents.policy.table)


def through_json(value):
    return deserialize(json.loads(json.dumps(serialize(value), allow_nan=False)))


@pytest.mark.slow
def test_outlines_rebuild_the_librarys_modules():
    game, key = pola_eqx.CoinGame(agents=2), jax.random.key(0)

    def agents():
        makers = pola_eqx.GRU, functools.partial(pola_eqx.MLP, hidden=3)
        parts = [Population.create(game, policy=each, critic=each, key=key) for each in makers]
        mixed = Population.mix(parts).annotate(names=list("abcd"), metadata={"inf": np.inf})
        return pola_eqx.Modelling(pola_eqx.PPO(), policy=makers[1], critic=makers[1]).init(
            game, mixed, key
        )

    abstract_state = eqx.filter_eval_shape(agents)
    assert eqx.tree_equal(through_json(abstract_state), abstract_state)
    own = eqx.filter_eval_shape(eqx.nn.MLP, 1, 1, 1, 1, key=key)
    for module in (own, game, pola_eqx.Identified(pair().game, 3), pola_eqx.Ring()):
        assert eqx.tree_equal(through_json(module), module)


def test_an_outline_tells_closures_apart_and_builds_only_data():
    slow, fast = (flattened(serialize(optax.adam(rate)), "") for rate in (0.1, 0.2))
    assert slow.keys() == fast.keys() and slow != fast
    with pytest.raises(RunError, match="folder cannot store"):
        through_json(optax.adam(0.1))
    with pytest.raises(RunError, match="is no longer a module"):
        deserialize({"class": "pathlib:Path", "fields": {}})
    node = serialize(dataclasses.replace(pola_eqx.Ring(), reach=2))
    with pytest.raises(RunError, match="gained or lost the field span"):
        deserialize(node | {"fields": {"span": 2}})
