"""More devices and more processes give one device's results, and nothing compiles twice."""

import os
import subprocess
import sys

import equinox as eqx
import jax
import pytest

from pola_eqx import ContributionGame, Exact, Naive, SettingError, TrainState, train
from tests.helpers import KEY, population_for
from tests.runs.helpers import ROOT, TINY, assert_equal_to_rounding, finish, launch, on_two_hosts

# Five seeds and seven episodes divide among no number of devices used here.
SHAPING = TINY, "seeds=5", "learner.kind=lola"


def own_cache(folder):
    return {"XDG_CACHE_HOME": str(folder)}


def dumping(program, folder):
    """The environment in which XLA writes `program` to `folder`, as it does only in compiling."""
    flags = f"{os.environ['XLA_FLAGS']} --xla_dump_to={folder} --xla_dump_hlo_module_re={program}"
    return {"XLA_FLAGS": flags} | own_cache(folder)


@pytest.fixture(scope="module")
def cache_home(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="module")
def on_one_device(tmp_path_factory, cache_home):
    folder = tmp_path_factory.mktemp("one")
    finish(launch("run", *SHAPING, "--out", folder, environment=own_cache(cache_home)))
    return folder


@pytest.mark.parametrize(("split", "used"), [("seeds", 3), ("episodes", 4)])
def test_four_devices(on_one_device, tmp_path, split, used):
    dump = dumping("jit_update", tmp_path / "dump")
    command = "run", *SHAPING, f"devices.split={split}", "--out", tmp_path / "run"
    assert f"on {used} cpu devices" in finish(launch(*command, devices=4, environment=dump))
    assert_equal_to_rounding(tmp_path / "run", on_one_device)
    # Devices that share a batch must add their gradients up, and those with seeds never talk.
    (program,) = (tmp_path / "dump").glob("*after_optimizations.txt")
    assert ("all-reduce" in program.read_text()) == (split == "episodes")


def test_even_shares_of_a_batch(tmp_path):
    pola = "learner.kind=pola", "learner.outer_steps=2", "learner.optimizer=sgd"
    sizes = "seeds=1", "updates=2", "estimator.batch=6", "evaluation.episodes=10"
    command = "run", TINY, *pola, *sizes, "devices.split=episodes", "--out"
    for process in [launch(*command, tmp_path / str(count), devices=count) for count in (1, 2)]:
        finish(process)
    assert_equal_to_rounding(tmp_path / "2", tmp_path / "1")


def test_two_processes_run_and_resume(on_one_device, tmp_path):
    for command in (
        ["run", *SHAPING, "updates=3", "--out", tmp_path],
        ["resume", tmp_path, "updates=6"],
    ):
        outputs = on_two_hosts(*command)
        assert ["on 4 cpu devices" in output for output in outputs] == [True, False]
    assert_equal_to_rounding(tmp_path, on_one_device)


def test_new_seeds_rates_payoffs_and_lengths_compile_nothing(on_one_device, cache_home, tmp_path):
    def compiled():
        cache = cache_home / "pola_eqx"
        return {*cache.glob("jit_update-*-cache"), *cache.glob("jit_score-*-cache")}

    def run(*overrides, out):
        finish(launch("run", *SHAPING, *overrides, "--out", out, environment=own_cache(cache_home)))

    before = compiled()
    numbers = (
        "seed=9",
        "learner.inner_rate=0.3",
        "game.factor=1.7",
        "updates=11",
        "evaluation.every=2",
    )
    run(*numbers, out=tmp_path / "numbers")
    assert before
    assert compiled() == before
    run("evaluation.episodes=13", out=tmp_path / "size")
    assert len(compiled() - before) == 1


SPLIT_IN_PYTHON = """
import jax, numpy as np
jax.config.update("jax_num_cpu_devices", 2)
from pola_eqx import *
from tests.helpers import KEY, flat, population_for

game = ContributionGame(agents=3, rounds=3)
learner = LOLA(estimator=Sampled(batch=6), optimizer="sgd", outer_rate=0.1)
start = TrainState.create(game, learner, population_for(game), KEY)
expected, _ = train(game, learner, start, 2)
for split in ("episodes", "agents"):
    state, _ = train(game, learner, start, 1, split=split)
    assert not any(leaf.committed for leaf in jax.tree.leaves(state))
    state, _ = train(game, learner, state, 1, split=split)
    np.testing.assert_allclose(flat(state), flat(expected), rtol=1e-4, atol=1e-5)
"""


def test_train_splits_its_work_and_learns_the_same(tmp_path):
    environment = os.environ | {"JAX_PLATFORMS": "cpu"} | dumping("jit_train", tmp_path)
    subprocess.run([sys.executable, "-c", SPLIT_IN_PYTHON], cwd=ROOT, env=environment, check=True)
    by_episode, by_agent = sorted(tmp_path.glob("*after_optimizations.txt"))
    assert "all-reduce" in by_episode.read_text() and "all-gather" in by_agent.read_text()


def test_a_split_that_could_not_work_is_refused():
    game, learner = ContributionGame(), Naive()
    state = TrainState.create(game, learner, population_for(game), KEY)
    with pytest.raises(SettingError, match="inside jit"):
        eqx.filter_jit(train)(game, learner, state, 1, split="episodes")
    with pytest.raises(SettingError, match="no episodes"):
        train(game, Naive(estimator=Exact()), state, 1, split="episodes")
    with pytest.raises(SettingError, match="take turns"):
        train(game, Naive(order="turns"), state, 1, split="agents")
    if jax.default_backend() == "cpu":
        with pytest.raises(SettingError, match="configure_jax"):
            train(game, learner, state, 1, split="episodes")


def test_importing_changes_no_jax_setting_and_starts_no_device():
    script = (
        "import jax; before = dict(jax.config.values); import pola_eqx.cli; "
        "print([name for name in before if before[name] != jax.config.values[name]]); "
        "jax.config.update('jax_num_cpu_devices', 3); print(len(jax.devices('cpu')))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["[]", "3"]
