"""More devices and more processes give one device's results, and nothing compiles twice."""

import os
import re
import subprocess
import sys

import equinox as eqx
import jax
import pytest

from pola_eqx import ContributionGame, Exact, Naive, SettingError, TrainState, train
from tests.helpers import KEY, population_for
from tests.runs.helpers import (
    TINY,
    assert_equal_to_rounding,
    finish,
    in_this_process,
    launch,
    on_two_hosts,
    python,
)

# Five seeds and seven episodes divide among no number of devices used here.
SHAPING = TINY, "seeds=5", "learner.kind=lola"


def own_cache(folder):
    return {"XDG_CACHE_HOME": str(folder)}


def dumping(program, folder):
    """The environment in which XLA writes `program` to `folder`, as it does only in compiling."""
    flags = f"{os.environ['XLA_FLAGS']} --xla_dump_to={folder} --xla_dump_hlo_module_re={program}"
    return {"XLA_FLAGS": flags} | own_cache(folder)


@pytest.fixture(scope="module")
def on_one_device(tmp_path_factory):
    folder = tmp_path_factory.mktemp("one")
    assert in_this_process("run", *SHAPING, "--out", folder) == 0
    return folder


EACH_SPLIT = """
import sys
from pola_eqx.cli import main

folder, *experiment = sys.argv[1:]
for split in ("seeds", "episodes"):
    assert main(["run", *experiment, f"devices.split={split}", "--out", f"{folder}/{split}"]) == 0
"""


@pytest.mark.slow
def test_four_devices(on_one_device, tmp_path):
    dump = dumping("jit_update", tmp_path / "dump")
    output = finish(python("-c", EACH_SPLIT, tmp_path, *SHAPING, devices=4, environment=dump))
    assert re.findall(r"on (\d) cpu devices", output) == ["3", "4"]
    for split in ("seeds", "episodes"):
        assert_equal_to_rounding(tmp_path / split, on_one_device)
    # Devices with seeds never talk, and those that share a batch must add their gradients up.
    programs = sorted((tmp_path / "dump").glob("*after_optimizations.txt"))
    assert ["all-reduce" in program.read_text() for program in programs] == [False, True]


@pytest.mark.slow
def test_even_shares_of_a_batch(cli, tmp_path):
    pola = "learner.kind=pola", "learner.outer_steps=2", "learner.optimizer=sgd"
    sizes = "seeds=1", "updates=2", "estimator.batch=6", "evaluation.episodes=10"
    command = "run", TINY, *pola, *sizes, "devices.split=episodes", "--out"
    cli(*command, "one")
    finish(launch(*command, tmp_path / "two", devices=2))
    assert_equal_to_rounding(tmp_path / "two", tmp_path / "one")


@pytest.mark.slow
def test_two_processes_resume_what_one_began(on_one_device, cli, tmp_path):
    cli("run", *SHAPING, "updates=3", "--out", "run")
    outputs = on_two_hosts("resume", tmp_path / "run", "updates=6")
    assert ["on 4 cpu devices" in output for output in outputs] == [True, False]
    assert_equal_to_rounding(tmp_path / "run", on_one_device)


@pytest.mark.slow
def test_new_seeds_rates_payoffs_and_lengths_compile_nothing(tmp_path):
    def compiled():
        cache = tmp_path / "pola_eqx"
        return {*cache.glob("jit_update-*-cache"), *cache.glob("jit_score-*-cache")}

    def run(*overrides, out):
        finish(launch("run", *SHAPING, *overrides, "--out", out, environment=own_cache(tmp_path)))

    run(out=tmp_path / "first")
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


@pytest.mark.slow
def test_train_splits_its_work_and_learns_the_same(tmp_path):
    finish(python("-c", SPLIT_IN_PYTHON, devices=2, environment=dumping("jit_train", tmp_path)))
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


@pytest.mark.slow
def test_importing_changes_no_jax_setting_and_starts_no_device():
    script = (
        "import jax; before = dict(jax.config.values); import pola_eqx.cli; "
        "print([name for name in before if before[name] != jax.config.values[name]]); "
        "jax.config.update('jax_num_cpu_devices', 3); print(len(jax.devices('cpu')))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["[]", "3"]
