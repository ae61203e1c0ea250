"""`Results.at`, and tools that take their discount, precision and game from the live run."""

import jax
import numpy as np
import pytest

import pola_eqx as pe
from pola_eqx.cli import commands
from pola_eqx.launch import tools
from tests.runs import stored
from tests.runs.helpers import PAIR, TINY, rows

ONCE = {"updates": 1, "seeds": 1, "output.curves": False}


@pytest.mark.slow
def test_a_snapshot_has_the_groups_and_scores_of_its_update(tmp_path):
    groups = {"group.first.scripted": "always_cooperate", "group.second.scripted": "always_defect"}
    settings = {"agents": 3, "seats": 2, "seeds": 2, "evaluation.every": 1, "updates": 2}
    settings["output.keep_every"] = 1
    results = pe.run(PAIR, groups | settings, hooks=[stored.Takeover()], out=tmp_path, quiet=True)
    scores = results.metrics["self_play"].reshape(3, 2, 3)
    for update, first in enumerate([[1, 0, 0], [1, 1, 0], [1, 1, 1]]):
        now = results.at(1, update)
        assert now.update == update and list(now.groups) == ["first", "second", "others"]
        assert now.groups["first"].tolist() == first
        np.testing.assert_allclose(now.scores["self_play"], scores[update, 1])
    with pytest.raises(pe.RunError, match="has seeds 0 to 1, and not 2"):
        results.at(2)


@pytest.mark.slow
def test_each_agent_is_explained_under_its_own_discount(tmp_path):
    settings = {"estimator.discount": 0.9, "group.hasty.estimator.discount": 0.25}
    results = pe.run(PAIR, ONCE | settings, out=tmp_path / "run", quiet=True)
    table, now = pe.explain(results, out=tmp_path, quiet=True), results.at()
    assert table["discount"].tolist() == pytest.approx([0.25, 0.9])
    for agent, discount in enumerate([0.25, 0.9]):
        alone = pe.nash_gain(now.game, now.population, now.key, discount=discount)
        assert table["nash_gain"][agent] == pytest.approx(float(alone[agent]), abs=1e-6)


@pytest.mark.slow
def test_the_tools_compute_a_float64_run_in_float64(tmp_path):
    wide = pe.run(PAIR, ONCE | {"float64": True}, out=tmp_path / "wide", quiet=True)
    with jax.enable_x64(True):
        now = wide.at()
        wanted = pe.probe(now.game, now.population, ["CD"])["CD"].tolist()
    assert tools.probe(wide.folder, "CD", out=tmp_path)["CD"].tolist() == pytest.approx(
        wanted, 1e-12
    )

    narrow = pe.run(PAIR, ONCE | {"seed": 5}, out=tmp_path / "narrow", quiet=True)
    table = pe.league(narrow, wide, episodes=2, out=tmp_path, quiet=True)
    cells = dict(
        zip(zip(table["entrant"], table["against"], strict=True), table["reward"], strict=True)
    )
    with jax.enable_x64(True):
        assert cells["always_cooperate", "own seed"] == pytest.approx(
            now.game.factor.item() - 1, 1e-12
        )
    table = pe.rule_league(narrow, wide, trials=2, stages=2, out=tmp_path, quiet=True)
    assert np.isfinite(table["reward"]).all()


@pytest.mark.slow
def test_a_trial_ends_before_a_rule_stops_learning(cli, refused):
    ppo = "learner.kind=ppo", "learner.epochs=1", "learner.anneal_updates=2", "critic.kind=tabular"
    cli("run", TINY, *ppo, "updates=2", "seeds=1", "--out", "run")
    assert "must be at most 2, as run learns nothing" in refused("rules", "run", "--stages", 3)
    assert "over trials of 2 stages" in cli("rules", "run", "--trials", 2).out


@pytest.mark.slow
@pytest.mark.parametrize("rules", [False, True])
def test_one_entrant_is_refused_before_it_plays(rules, tmp_path, capsys):
    results = pe.run(TINY, ONCE | {"game.kind": "tests.runs.stored:Jobs"}, out=tmp_path / "run")
    with pytest.raises(pe.RunError, match="two entrants or more"):
        pe.evolve(results, rules=rules, out=tmp_path / "out")
    assert "Playing" not in capsys.readouterr().out and not (tmp_path / "out").exists()


@pytest.mark.slow
@pytest.mark.usefixtures("unshared")
def test_a_report_keeps_runs_of_an_edited_game_apart(tmp_path):
    code = """import pola_eqx
class Mine(pola_eqx.Donation):
    def rewards(self, actions):
        return super().rewards(actions) + {}
"""
    (study := tmp_path / "study.toml").write_text(
        'game.kind = "edited_game:Mine"\nestimator.kind = "exact"\npolicy.kind = "tabular"\n'
        'critic.kind = "none"\nlearner.kind = "naive"'
    )
    for name, bonus in {"a": "0.0", "b": "1.000", "c": "0.00"}.items():
        (tmp_path / "edited_game.py").write_text(code.format(bonus))
        pe.run(study, ONCE, out=tmp_path / name, quiet=True)
    out = pe.report(*(tmp_path / name for name in "abc"), out=tmp_path / "out", quiet=True)
    assert {(row["run"], row["other"]) for row in rows(out, "differences.csv")} == {("a", "c")}


def test_each_flag_of_a_tool_has_its_help_and_its_type():
    parsers = commands.make_parsers()[1]
    for name in commands.TOOLS:
        assert all(x.help and "None" not in x.help for x in parsers[name]._actions), name
    words = "a", "--with", "grim", "b", "--with=x", "--selection", "2.5", "--update", "3", "--rules"
    given = vars(parsers["evolve"].parse_intermixed_args(words))
    assert {name: value for name, value in given.items() if value} == {
        "folder": "a",
        "more": ["b"],
        "strategies": ["grim", "x"],
        "selection": 2.5,
        "update": [3],
        "rules": True,
    }


@pytest.mark.parametrize("episodes", [1, np.int64(1), np.array(1)])
def test_a_count_of_any_type_is_held_to_its_range(episodes):
    with pytest.raises(pe.RunError, match="--episodes: must be at least 2, got 1"):
        pe.league("anywhere", episodes=episodes)
