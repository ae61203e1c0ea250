"""Shapers of whole trials in runs, and the league of rules."""

import jax
import numpy as np
import pytest

from pola_eqx import (
    Exact,
    Learner,
    MatrixGame,
    Modules,
    Naive,
    Population,
    RunError,
    load_population,
    rule_league,
    run,
)
from pola_eqx.config.experiment import load_experiment
from tests.helpers import ONE_LOGIT
from tests.runs.helpers import assert_equal_to_rounding, assert_identical, finish, launch, rows

LEAGUE = """
seeds = 2
updates = 2
game = { kind = "matrix", payoffs = "prisoners_dilemma" }
estimator.kind = "exact"
policy = { kind = "tabular", scale = 0, pin_first_logit = true }
report.rules = true

[cases.naive]
learner = { kind = "naive", optimizer = "sgd", outer_rate = 1 }

[cases.shepherd]
learner = { kind = "good_shepherd", method = "backpropagation", outer_rate = 0.5 }
trial.stages = 3
trial.policy = { scale = 0, pin_first_logit = true }
trial.learner = { optimizer = "sgd", outer_rate = 1 }

[cases."shepherd against naive"]
extends = "shepherd"
learner.outer_rate = 0
"""
SMALL = ["case=Shaper", "seeds=1", "learner.candidates=4", "trial.stages=2", "game.rounds=2"]


@pytest.mark.slow
def test_a_league_of_rules_takes_learners_afresh_and_shapers_as_trained(cli, tmp_path):
    (tmp_path / "league.toml").write_text(LEAGUE)
    assert "over trials of 3 stages" in cli("run", "league.toml", "--out", "all").out
    table = rows(tmp_path / "all", "rules.csv")
    assert list(table[0])[:3] == ["rule", "against", "reward"]
    assert [(row["rule"], row["against"], row["run"]) for row in table] == [
        ("naive", "naive", "naive"),
        ("naive", "shepherd", "naive"),
        ("shepherd", "naive", "shepherd against naive"),
        ("shepherd", "shepherd", "shepherd"),
    ]
    rewards = [float(row["reward"]) for row in table]
    naive, shepherd, untrained = (rows(each) for each in sorted((tmp_path / "all").glob("0*")))
    # All tables start at zero, so the three updates of a run are the three stages of a trial.
    assert rewards[0] == pytest.approx(np.mean([float(row["self_play"]) for row in naive]))
    assert rewards[1] == pytest.approx(float(untrained[-1]["learners_earn"]))
    assert rewards[2] == pytest.approx(float(untrained[-1]["vs_learners"]))
    assert rewards[3] == pytest.approx(float(shepherd[-1]["self_play"]))
    assert len({round(reward, 3) for reward in rewards}) == 4
    assert (tmp_path / "all/rules.png").stat().st_size > 1000

    curves = rows(tmp_path / "all", "rules_by_stage.csv")
    by_stage = np.reshape([float(row["reward"]) for row in curves], (4, 3))
    np.testing.assert_allclose(by_stage.mean(1), rewards)
    assert [row["stage"] for row in curves[:3]] == ["1", "2", "3"]
    updates = [float(row["self_play"]) for row in naive if row["seed"] == row["agent"] == "0"]
    np.testing.assert_allclose(by_stage[0], updates, rtol=1e-5)
    # The untrained shaper's own learners are the naive ones.
    own = [x for x in rows(tmp_path / "all", "stages.csv") if "against" in x["shaper"]]
    assert [row["seed"] for row in own] == ["0"] * 3 + ["1"] * 3
    for column, cell in (("reward", 2), ("learners_reward", 1)):
        np.testing.assert_allclose([float(x[column]) for x in own[3:]], by_stage[cell], rtol=1e-5)

    cli("rules", "all", "--out", "again")
    assert rows(tmp_path / "again", "rules.csv") == table
    assert "--stages: must be at least 1" in cli("rules", "all", "--stages", "0", status=2).err


@pytest.mark.slow
def test_a_lone_shaper_is_drawn_by_stage_against_the_learners_of_its_trials(cli, tmp_path, figures):
    (tmp_path / "league.toml").write_text(LEAGUE.replace("rules = true", "rules = false"))
    crowd = "game.kind=contribution", "agents=3", "trial.shapers=2", "trial.learner_share=0.5"
    still = "case=shepherd against naive", "learner.trials=16", "seed=5", "policy.scale=1"
    cli("run", "league.toml", *crowd, *still, "opponents.kind=self_play", "--out", "run")
    cli("rules", "run", "--trials", 192, "--out", "out")
    table = rows(tmp_path / "out", "stages.csv")
    assert [(x["seed"], x["stage"]) for x in table] == [(a, b) for a in "56" for b in "123"]
    (axes,) = figures["stages"].axes
    last = [row for row in rows(tmp_path / "run") if row["update"] == "2"]
    sides = ("reward", "vs_learners"), ("learners_reward", "learners_earn")
    for (column, score), mean, seeds in zip(sides, axes.lines, axes.collections, strict=True):
        curves = np.reshape([float(row[column]) for row in table], (2, 3))
        np.testing.assert_allclose(mean.get_ydata(), curves.mean(0))
        np.testing.assert_allclose([each[:, 1] for each in seeds.get_segments()], curves)
        trained = np.reshape([float(row[score]) for row in last], (2, -1)).mean(1)
        np.testing.assert_allclose(curves.mean(1), trained, atol=0.01)


class Defector(Learner):
    def improve(self, game, agent, others, seat, key):
        return jax.tree.map(lambda x: x - 50 if x.ndim == 2 else x, agent), {}


@pytest.mark.slow
def test_a_rule_from_python_enters_by_its_results(tmp_path):
    game = MatrixGame("prisoners_dilemma")

    def trained(name, learner):
        modules = Modules(
            game, learner, lambda key: Population.create(game, policy=ONE_LOGIT, key=key)
        )
        return run(modules, {"updates": 1}, out=tmp_path / name, quiet=True)

    results = trained("naive", Naive(estimator=Exact())), trained("mine", Defector())
    table = rule_league(*results, trials=4, stages=50, out=tmp_path / "rules", quiet=True)
    assert table["rule"].tolist() == ["naive", "naive", "mine", "mine"]
    assert table["reward"][3] == pytest.approx(-2, abs=0.02)
    assert table["reward"][2] == table["other_reward"][1] > -1.8
    assert table["standard_error"][2] > 0
    with pytest.raises(RunError, match="give rule_league the Results of its run"):
        rule_league(tmp_path / "mine", out=tmp_path / "rules", quiet=True)


@pytest.mark.slow
def test_a_pair_that_cannot_meet_leaves_its_cells_empty(cli, tmp_path):
    (tmp_path / "league.toml").write_text(LEAGUE.replace("rules = true", "rules = false"))
    cli("run", "league.toml", "case=naive", "--out", "exact")
    shown = cli("run", "shaper_ipd", *SMALL, "updates=1", "trial.learner_share=0", "--out", "gru")
    assert "failed" not in shown.out  # though no trial gave it a `vs_learners`
    assert "exact cannot meet gru" in "".join(cli("rules", "exact", "gru", "--out", "both"))
    rewards = [float(row["reward"] or "nan") for row in rows(tmp_path / "both", "rules.csv")]
    assert np.isnan(rewards).tolist() == [False, True, True, False]


@pytest.mark.slow
def test_a_shaper_is_resumed_and_probed(cli, tmp_path):
    cli("run", "shaper_ipd", *SMALL, "updates=2", "evaluation.every=1", "--out", "whole")
    cli("run", "shaper_ipd", *SMALL, "updates=1", "evaluation.every=1", "--out", "halves")
    cli("resume", "halves", "updates=2")
    assert_identical(tmp_path / "halves", tmp_path / "whole")
    assert load_population("whole")[0].critic is None
    assert "CD" in cli("probe", "whole", "--out", "probes").out


@pytest.mark.slow
def test_a_shaper_is_spread_over_devices(cli, tmp_path):
    command = "run", "shaper_ipd", *SMALL, "updates=2"
    cli(*command, "--out", "whole")
    finish(launch(*command, "devices.split=episodes", "--out", tmp_path / "split", devices=2))
    assert_equal_to_rounding(tmp_path / "split", tmp_path / "whole")


@pytest.mark.slow
def test_a_trial_that_is_too_large_is_refused_with_what_shrinks_it(refused, tmp_path):
    huge = "learner.candidates=2000000", "learner.trials=5000"
    message = refused("run", "shaper_ipd", "case=Shaper", *huge, "--out", "huge")
    assert (
        "Lower one of learner.candidates=2000000, learner.trials=5000, trial.stages=50" in message
    )
    assert not (tmp_path / "huge/metrics.csv").exists()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("ipd trial.stages=3", "trial.stages: would be ignored: this learner plays no trials"),
        ("coala_ipd trial.learner.clip=0.1", "trial.learner.clip: would be ignored"),
        ("coala_ipd trial.critic.kind=none", "trial.critic.kind: PPO needs a critic"),
        ("coala_ipd trial.learner.inner_rate=1", "the trial.learner 'ppo' has no such setting"),
        ("coala_ipd trial.learner.order=turns", "trial.learner.order: a trial's learners all"),
        ("meta_ipd case=M-FOS trial.policy.kind=gru", "trial.policy.kind: exact values need"),
        ("coala_ipd trial.learner=naive", "did you mean trial.learner.kind?"),
        (
            "shaper_ipd critic.hidden=3",
            "critic.hidden: would be ignored: this rule needs no critic",
        ),
        (
            "ipd learner.kind=good_shepherd trial.learner.kind=response_shaping "
            "trial.critic.scale=2",
            "trial.critic.scale: would be ignored: the learners' rule needs no critic",
        ),
    ],
)
def test_a_trials_keys_are_checked(refused, overrides, message):
    assert message in refused("show", *overrides.split())


def test_a_group_can_have_a_trial_of_its_own():
    overrides = ["group.meta.learner.kind=mfos", "group.meta.policy.kind=meta"]
    experiment = load_experiment("ipd", [*overrides, "group.meta.trial.stages=7"])
    assert experiment.setup.learner.kinds[0].trial.stages == 7
