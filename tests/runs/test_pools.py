"""Pools from experiment files: their keys, resuming, devices and the commands on a run."""

import numpy as np
import pytest

from pola_eqx import Identified, Naive, Pool, Ring, load_population
from pola_eqx.config.experiment import load_experiment
from tests.runs.helpers import (
    TINY,
    assert_equal_to_rounding,
    assert_identical,
    in_this_process,
    on_two_hosts,
    rows,
)

# Five agents divide among no number of devices used here.
POOL = (
    *(TINY, "seeds=2", "agents=5", "seats=2", "graph.kind=ring", "pool.past=1"),
    *("pool.snapshots=3", "pool.scripted.tit_for_tat=0.5", "pool.trembles=0.1"),
)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pool")
    assert in_this_process("run", *POOL, "--out", folder) == 0
    return folder


def test_a_resumed_pool_is_an_unbroken_one(unbroken, tmp_path, cli):
    cli("run", *POOL, "updates=2", "--out", tmp_path / "run")
    cli("resume", tmp_path / "run", "updates=6")
    assert_identical(tmp_path / "run", unbroken)


@pytest.mark.slow
def test_a_pool_is_spread_over_hosts_with_the_same_draws(unbroken, tmp_path):
    outputs = on_two_hosts("run", *POOL, "devices.split=agents", "--out", tmp_path)
    assert "on 4 cpu devices" in outputs[0]
    assert_equal_to_rounding(tmp_path, unbroken)


def test_every_agent_is_scored_and_loaded(unbroken):
    last = [row for row in rows(unbroken) if (row["update"], row["seed"]) == ("6", "0")]
    assert [row["agent"] for row in last] == list("01234")
    assert all(np.isfinite(float(row["vs_copy"])) for row in last)
    assert load_population(unbroken, seed=1).agents.policy.table.shape[0] == 5


@pytest.mark.slow
def test_the_commands_on_a_run_take_a_pool(unbroken, tmp_path, cli):
    cli("watch", unbroken, "--episode=8", "--out", tmp_path / "episode.png")
    assert (tmp_path / "episode.png").exists()
    cli("exploit", unbroken, "--out", tmp_path)
    assert len(rows(tmp_path, "exploit.csv")) == 10
    cli("league", unbroken, "--episodes=50", "--out", tmp_path)
    against = {row["against"]: float(row["reward"]) for row in rows(tmp_path, "league.csv")[:5]}
    scored = [float(row["vs_always_defect"]) for row in rows(unbroken) if row["update"] == "6"]
    assert against["always_defect"] == pytest.approx(np.mean(scored), abs=0.02)


def test_the_keys_make_the_modules(tmp_path):
    path = tmp_path / "own.toml"
    path.write_text(
        f"extends = '{TINY}'\nagents = 7\nseats = 3\n"
        "pool = { past = 2, scripted = { always_defect = 0.25, tit_for_tat = 1 } }\n"
        "graph = { kind = 'ring', reach = 2 }\nidentities = { shown = true, tag_size = 5 }\n"
        "policy.kind = 'mlp'\ncritic.kind = 'mlp'\n"
    )
    setup = load_experiment(str(path), ["pool.scripted.tit_for_tat=3"]).setup
    assert isinstance(setup.game, Identified)
    assert (setup.game.agents, setup.game.population, setup.game.tag_size) == (3, 7, 5)
    assert isinstance(setup.learner, Pool)
    assert setup.learner.scripted == {"always_defect": 0.25, "tit_for_tat": 3}
    assert setup.learner.graph == Ring(2)


@pytest.mark.parametrize("overrides", [[], ["seats=2"], ["agents=5", "seats=2"]])
def test_no_wrapper_is_added_where_it_would_add_nothing(overrides):
    assert isinstance(load_experiment(str(TINY), overrides).setup.learner, Naive)


def test_the_bars_hold_for_a_larger_pool_but_not_for_another_table():
    assert load_experiment("reciprocity", ["agents=7"]).success
    assert not load_experiment("reciprocity", ["agents=7", "seats=3"]).success


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("agents=3 seats=5", "seats: 3 agents cannot fill a table of 5"),
        ("agents=5 seats=3 game.kind=chicken", "seats: chicken has 2 seats"),
        ("agents=5 seats=2 graph.kind=cliques graph.size=2", "agent 4 has 0 neighbours"),
        ("agents=3 seats=2 graph.kind=adjacency graph.lists=[[1],[0],[]]", "agent 2 has 0"),
        ("agents=5 graph.kind=ring", "a table of 5 needs 4"),
        ("agents=5 seats=2 pool.present=0", "no weight at all"),
        ("agents=5 seats=2 pool.snapshots=5", "pool.snapshots: would be ignored"),
        ("pool.redraw=update", "pool.redraw: would be ignored"),
        ("pool.scripted.sly=1", "pool.scripted.sly: the game has no strategy"),
        ("pool.scripted=tit_for_tat", "expected a weight for each strategy"),
        ("identities.tag_size=3", "identities.shown is false"),
        ("pool.past=1 opponents.kind=self_play", "opponents.kind: self-play meets only"),
        ("group.a.pool.past=1", "cannot be set in a group"),
        ("devices.split=agents learner.order=turns", "devices.split: agents that take turns"),
    ],
)
def test_mistakes_get_a_short_error(refused, overrides, message):
    assert message in refused("show", TINY, *overrides.split())
