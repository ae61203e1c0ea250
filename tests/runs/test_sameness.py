"""Whether two games are the same has one answer, for tools, leagues and reports."""

import dataclasses
import json
import shutil

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pola_eqx as pe
from pola_eqx.config.cases import Point
from pola_eqx.runs.behaviour import digests_of
from pola_eqx.runs.checkpoint import read_checkpoint, write_checkpoint
from pola_eqx.runs.loading import open_trained
from pola_eqx.runs.sameness import (
    are_close,
    game_numbers,
    is_same_game,
    numbers_in,
    require_unchanged,
)
from pola_eqx.runs.sweep import Sweep, points_in
from tests.helpers import population_for
from tests.runs.helpers import PAIR, assert_identical, checkpoints
from tests.runs.hooked import pair

JACKPOT = {"size": 1.0}


class Rare(pe.ContributionGame):
    """Pays a jackpot so rarely that no summary of random play would show it."""

    def step(self, state, actions, key):
        after = super().step(state, actions, key)
        jackpot = JACKPOT["size"] * (jax.random.uniform(key) < 1e-9)
        return dataclasses.replace(after, rewards=after.rewards + jackpot)


class Drawn(pe.ContributionGame):
    noise: pe.Scalar = eqx.field(default_factory=lambda: JACKPOT["size"], converter=pe.as_scalar)

    def rewards(self, actions):
        return super().rewards(actions) + self.noise


class Same(pe.ContributionGame):
    def rewards(self, actions):
        return super().rewards(actions)


def test_games_are_the_same_if_their_code_and_numbers_are():
    game = pe.ContributionGame(rounds=2, factor=1.25)
    assert is_same_game(game, Same(rounds=2, factor=np.nextafter(np.float32(1.25), np.float32(0))))
    assert not is_same_game(game, pe.ContributionGame(rounds=2, factor=1.2501))
    assert not is_same_game(game, Rare(rounds=2, factor=1.25))


@pytest.mark.parametrize("size", [1, 64, 1000])
def test_round_numbers_do_not_collide_and_rounding_does_not_count(size):
    def numbers(first, last=1.0):
        return numbers_in(
            np.array([*[1.0] * (size - 1), last], np.float32)[::-1] * [first, *[1] * (size - 1)]
        )

    assert are_close(numbers(-1), numbers(-1, np.nextafter(np.float32(1), np.float32(2))))
    assert not any(are_close(numbers(-1), numbers(other)) for other in (2, 1, 0, -1.001))


class Unequal(pe.ContributionGame):
    bonus: float = eqx.field(default=0.0, static=True)

    def at_table(self, identities):
        return dataclasses.replace(self, factor=self.factor + self.bonus * 1e-9 * identities[1])


@pytest.mark.slow
def test_what_a_game_makes_of_its_players_is_part_of_it():
    assert not is_same_game(Unequal(rounds=2), Unequal(rounds=2, bonus=1.0))


def test_a_digest_names_the_part_that_differs():
    class Louder(pe.Tabular):
        def __call__(self, memory, observation):
            return None, 1.00001 * super().__call__(memory, observation)[1]

    class Kinder(pe.ContributionGame):
        def scripted(self):
            return {"always_defect": super().scripted()["always_cooperate"]}

    def digests(game=pe.ContributionGame, policy=pe.Tabular):
        game = game(rounds=2)
        return digests_of(game, population_for(game, policy=policy, critic=None).agents).items()

    assert [part for part, _ in digests(policy=Louder) - digests()] == ["networks"]
    assert [part for part, _ in digests(Kinder) - digests()] == ["strategies"]
    with jax.enable_x64(True):
        in_float64 = digests()
    assert in_float64 == digests()


def with_behaviour(folder, **changes):
    saved = read_checkpoint(checkpoints(folder)[-1])
    changed = dataclasses.replace(saved, behaviour=saved.behaviour | changes)
    write_checkpoint(folder / "checkpoints", changed)
    return folder


@pytest.mark.slow
@pytest.mark.usefixtures("unshared")
def test_an_edit_is_seen_by_digest_and_across_an_upgrade_by_behaviour_or_not_judged(
    tmp_path, monkeypatch
):
    def train(name):
        modules = pair(game=Rare(rounds=2), learner=pe.Frozen())
        settings = {"updates": 1, "evaluation.episodes": 2}
        return pe.run(modules, settings, out=tmp_path / name, quiet=True).folder

    def check(folder):
        require_unchanged(open_trained(folder), accept_changes=False)

    before = train("before")
    check(before)
    assert game_numbers([before, shutil.copytree(before, tmp_path / "copy")], "ab") == [0, 0]
    monkeypatch.setitem(JACKPOT, "size", 2.0)
    after = train("after")
    assert game_numbers([before, after, before], "aaa") == [0, 1, 0]
    with pytest.raises(pe.ChangedError, match="the game of"):
        check(before)

    check(with_behaviour(before, environment="another release"))
    assert game_numbers([before, after], "aa") == [0, 0]
    assert game_numbers([before, after], "ab") == [0, 1]
    with_behaviour(before, chance=[0.0])
    assert game_numbers([before, after], "aa") == [0, 1]
    with pytest.raises(pe.ChangedError, match="Rare has changed"):
        check(before)


@pytest.mark.slow
def test_modules_are_the_same_run_within_rounding_and_no_further(tmp_path):
    def train(factor):
        return pe.run(pair(jnp.float32(factor)), {"updates": 1}, out=tmp_path, quiet=True)

    assert train(1.25).summary == train(np.nextafter(np.float32(1.25), np.float32(0))).summary
    with pytest.raises(pe.RunError, match=r"game\.factor was 1\.25"):
        train(1.2501)


@pytest.mark.slow
@pytest.mark.usefixtures("unshared")
def test_a_files_numbers_may_differ_in_their_last_bit(cli, refused, monkeypatch):
    cli("run", PAIR, "updates=1", f"game.kind={__name__}:Drawn", "--out", "run")
    monkeypatch.setitem(JACKPOT, "size", np.nextafter(np.float32(1), np.float32(2)))
    assert "has finished" in cli("resume", "run").out
    monkeypatch.setitem(JACKPOT, "size", 1.0001)
    assert "changed a number" in refused("resume", "run")


@pytest.mark.slow
@pytest.mark.usefixtures("unshared")
def test_a_refusal_names_the_flag_of_jax_that_has_changed(cli, refused):
    with jax.default_matmul_precision("highest"):
        cli("run", PAIR, "updates=1", "policy.kind=mlp", "--out", "run")
    assert "jax_default_matmul_precision highest, now None" in refused("resume", "run")


@pytest.mark.slow
def test_without_a_usable_checkpoint_a_run_goes_on_from_its_history(cli, tmp_path):
    for name, updates in ("whole", 5), ("cut", 3):
        cli("run", PAIR, f"updates={updates}", "output.keep_every=2", "--out", name)
    for file in checkpoints(tmp_path / "cut"):
        file.write_bytes(b"")
    assert "Resuming from update 2" in cli("resume", "cut", "updates=5").out
    assert_identical(tmp_path / "cut", tmp_path / "whole")


def test_a_sweep_records_its_axes_and_an_earlier_ones_labels_are_split(tmp_path):
    def points(case):
        file, folder = tmp_path / "cases.toml", tmp_path / "sweep"
        file.write_text(f'{PAIR.read_text()}[cases."{case}"]\nvary.game.factor = [1.5]\n')
        shutil.rmtree(folder, ignore_errors=True)
        Sweep.plan(str(file), ["seed=0,1"]).create(folder)
        return [Point(case, (("game.factor", "1.5"), ("seed", seed))) for seed in "01"], folder

    expected, folder = points("like seed=7")
    assert list(points_in(folder).values()) == expected
    expected, folder = points("a case")
    record = json.loads((folder / "sweep.json").read_text())
    del record["axes"]
    (folder / "sweep.json").write_text(json.dumps(record))
    assert list(points_in(folder).values()) == expected
