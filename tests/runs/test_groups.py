"""Mixed populations from experiment files."""

import shutil

import numpy as np
import pytest

from pola_eqx import load_population, run
from pola_eqx.config.experiment import load_experiment
from tests.runs.helpers import TINY, rows, summary

MIXED = """
extends = '{tiny}'
agents = 5
seeds = 2
updates = 2
game.observation = "own_and_share"
learner.outer_rate = [0.05, 0.05, 0.05, 0, 0.05]

[group.shaper]
learner.kind = "lola"
policy = {{ kind = "mlp", hidden = 3 }}

[group.grump]
scripted = "always_defect"

[group.veteran]
from_run = "old"
from_agent = 1
learner.kind = "frozen"
"""


@pytest.mark.slow
def test_rules_architectures_scripts_and_old_agents_share_a_game(cli, refused, tmp_path):
    sizes = ["agents=5", "game.observation=own_and_share", "updates=1", "seeds=2"]
    cli("run", TINY, *sizes, "policy.pin_first_logit=true", "--out", "old")
    (tmp_path / "mixed.toml").write_text(MIXED.format(tiny=TINY))
    assert "veteran" in cli("run", "mixed.toml", "--out", "new").out

    for seed in range(2):
        old, new = (load_population(folder, seed=seed) for folder in ("old", "new"))
        np.testing.assert_array_equal(new[2].policy.chosen.table, old[1].policy.table)
    moved = [float(row["outer_kl"]) for row in rows(tmp_path / "new")[-5:]]
    assert np.isnan(moved[1:3]).all() and moved[3] == 0 < min(moved[0], moved[4])
    groups = summary(tmp_path / "new")["groups"]
    assert list(groups) == ["shaper", "grump", "veteran", "others"]
    assert groups["grump"]["cooperation"] == [0, 0]

    for change, message in {
        "group.veteran.from_agent=5": "group.veteran.from_agent: ",
        "group.veteran.from_seed=7": "has no sound seed 7",
        "game.observation=full": "do not fit this game",
    }.items():
        assert message in refused("run", "mixed.toml", change)

    # The new run stands by itself.
    shutil.rmtree(tmp_path / "old")
    cli("resume", "new", "updates=3")
    assert "new / shaper" in cli("report", "new").out


def test_groups_inherit_the_top_level_and_equal_kinds_merge():
    overrides = [
        "agents=9",
        "group.a.learner.outer_rate=1",
        "group.b.count=3",
        "group.b.learner.kind=lola",
    ]
    experiment = load_experiment(str(TINY), overrides)
    assert experiment.settings["group.b.learner.outer_rate"] == 0.05
    naive, lola = experiment.setup.learner.kinds
    np.testing.assert_allclose(naive.outer_rate, [1] + [0.05] * 5)
    assert len(lola.outer_rate) == 3


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("group.a.count=3", "group.a.count: the groups need 3 agents, and there are 2"),
        ("group.others.count=1", "is not 'others'"),
        ("group.a=1", "expected a table for each group"),
        ("group.a.scripted=nice", "group.a.scripted: the game has no strategy 'nice'; choose"),
        ("group.a.scripted=tit_for_tat group.a.policy.kind=mlp", "have only a count"),
        ("group.a.game.rounds=3", "group.a.game.rounds: is the same for all agents"),
        ("group.a.learner.outer_rat=3", "did you mean learner.outer_rate?"),
        ("group.a.learner.kind=ppo group.a.learner.epochs=1 group.a.learner.clip=1", "clip: would"),
        ("group.a.critic.kind=none", "group.a.critic.kind: if any agent has a critic"),
        ("group.a.from_run=nowhere", "is not the folder of a single run"),
        ("group.a.from_seed=1", "there is no from_run"),
        ("group.a.learner.order=turns", "all have the same order"),
        ("learner.outer_rate=[1,2,3]", "learner.outer_rate: expected one number or 2, got 3"),
        ("learner.outer_rate=[1,-2]", "learner.outer_rate: must be at least 0"),
        ("weights.policy.tabel=[1]", "did you mean policy.table?"),
        ("weights.policy.table=[1]", "expected a shape of [5, 2], or [2, 5, 2]"),
        ("model.kind=mlp", "model.kind: would be ignored: opponents.kind is not 'modelling'"),
        ("estimator.kind=exact policy.kind=gru", "policy.kind: exact values need policies without"),
        ("game.kind=tandem", "game.kind: tandem has exact values only"),
        ("report.probes=['CX']", "report.probes: expected 'start', or rounds"),
        ("report.scores=['selfplay']", "report.scores: there is no score 'selfplay'; did you mean"),
    ],
)
def test_mistakes_are_refused_by_key(refused, tmp_path, overrides, message):
    assert message in refused("run", TINY, *overrides.split())
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_groups_own_seed_is_the_company_it_trained_in(cli, tmp_path):
    groups = ["group.kind.scripted=always_cooperate", "group.mean.scripted=always_defect"]
    cli("run", TINY, *groups, "updates=1", "report.league=true", "--out", "pair")
    table = {
        (r["entrant"], r["against"]): r["reward"] for r in rows(tmp_path / "pair", "league.csv")
    }
    assert float(table["pair / kind", "own seed"]) == pytest.approx(-0.335, abs=1e-5)
    assert float(table["pair / kind", "pair / kind"]) == pytest.approx(0.33, abs=1e-5)


def test_exact_scores_need_one_discount():
    exact = ["estimator.kind=exact"]
    assert "evaluation.episodes" not in load_experiment(str(TINY), exact).settings
    differing = load_experiment(str(TINY), [*exact, "estimator.discount=[0.9,0.1]"])
    assert (
        differing.setup.scorer_for(differing.setup.learner).batch
        == differing.settings["evaluation.episodes"]
    )


def test_a_list_of_equal_numbers_keeps_the_agents_apart_and_one_number_does_not():
    def first_tables(rate):
        overrides = ["opponents.kind=self_play", f"learner.outer_rate={rate}"]
        return load_experiment(str(TINY), overrides).setup.start(0).population.agents.policy.table

    shared, equal, unequal = map(first_tables, ["0.1", "[0.1,0.1]", "[0.1,0.2]"])
    np.testing.assert_array_equal(*shared)
    np.testing.assert_array_equal(equal, unequal)
    assert (equal[0] != equal[1]).all()


def test_groups_with_equal_rules_keep_their_own_weights():
    overrides = ["opponents.kind=self_play", "group.a.count=1"]
    first, second = load_experiment(str(TINY), overrides).setup.start(0).population
    assert (first.policy.table != second.policy.table).any()


def test_self_play_does_not_discard_given_weights(refused):
    tables = [[[first, 0]] * 5 for first in (1, 2)]
    assert "given ones differ" in refused(
        "run", TINY, "opponents.kind=self_play", f"weights.policy.table={tables}"
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("own", "groups", "label"),
    [
        ({"group.a.learner.outer_rate": 0.5}, [], "agent 0"),
        ({"group.a.seats": [1]}, ["a", "others"], "agent 0 in seat 1"),
    ],
)
def test_agents_come_with_the_groups_that_bind_them(tmp_path, capsys, own, groups, label):
    results = run(TINY, own | {"updates": 1}, out=tmp_path / "run")
    for population in (results.population(), load_population(tmp_path / "run")):
        assert [group.name for group in population.groups] == groups
    assert f" {label}  " in capsys.readouterr().out
