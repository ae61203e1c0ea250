"""Societies and side actions in experiment files, runs and tools."""

import json

import jax
import numpy as np
import pytest

from pola_eqx import (
    Agent,
    Donation,
    Frozen,
    Gifts,
    Lineup,
    Messages,
    Modules,
    Population,
    Punishment,
    Ring,
    SettingError,
    Society,
    Trembling,
    load_population,
    run,
)
from pola_eqx.analysis.tracks import partners_in
from pola_eqx.config.experiment import load_experiment
from pola_eqx.config.writing import brief_toml
from pola_eqx.estimators.episodes import play_episodes
from tests.helpers import KEY, population_for, slow
from tests.runs.helpers import TINY, assert_identical, rows, summary

SOCIETY = f"""extends = {json.dumps(str(TINY))}
agents = 4
seeds = 1
updates = 2
game.kind = "donation"
[society]
"""
FADE = [
    f"hook.fade.{x}"
    for x in ("kind=fade_hook:Fade", "setting=outer_rate", "to=0", "begin=0", "end=2")
]


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / "society.toml").write_text(SOCIETY)
    return path


def test_each_table_wraps_the_game_and_the_graph_is_the_societys(file):
    lines = "gifts.amount=1", "punishment.fine=3", "punishment.cost=1", "messages.symbols=2"
    setup = load_experiment(str(file), [*lines, "society.partners=leave", "graph.kind=ring"]).setup
    layers = [setup.game]
    while not isinstance(layers[-1], Donation):
        layers.append(layers[-1].game)
    assert list(map(type, layers)) == [Society, Punishment, Gifts, Messages, Donation]
    assert (setup.game.agents, setup.game.graph) == (4, Ring())
    plain = load_experiment(str(file), ["society.kind=none", "agents=2"])
    assert type(plain.setup.game) is Donation


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["society.nrom=L1"], "society.nrom: unknown key; did you mean society.norm"),
        (["gift.amount=1"], "did you mean gifts.amount"),
        (["punishment.fine=1"], "punishment.cost: has no default"),
        (["messages.symbols=2"], "no one would hear"),
        (["society.norm=kind"], "society.norm: give a table"),
        (["estimator.kind=exact"], "sees_own_label=false"),
        (["estimator.kind=exact", "society.sees_own_label=false", "society.norm=L1"], "donor's"),
        (["agents=8", "seats=4", "graph.kind=ring"], "must hold all the agents"),
        (["learner.kind=sos", "seats=2", "learner.share_batches=false"], "one rule for all"),
        (["group.few.society.norm=L1"], "the same for all agents"),
    ],
)
def test_a_mistake_is_named(file, settings, message):
    with pytest.raises(SettingError, match=message):
        load_experiment(str(file), settings)


def test_a_wrapped_game_inherits_no_bars_or_probes_but_a_control_does():
    for setting in ("gifts.amount=1", "society.norm=L3"):
        wrapped = load_experiment("ipd", [setting])
        assert not wrapped.success and not wrapped.report.probes
    assert load_experiment("reputation", ["case=no norm"]).success


@pytest.mark.slow
def test_a_report_names_a_game_with_a_wrapper_and_one_without(cli, tmp_path):
    cli("run", TINY, "updates=1", "--out", "plain")
    cli("run", TINY, "updates=1", "gifts.amount=2", "--out", "generous")
    cli("report", "plain", "generous", "--out", "report")
    games = [row["game"] for row in rows(tmp_path / "report", "table.csv")]
    assert games == ["as by default", "gifts.amount=2.0"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "columns"),
    [
        ([], ["cooperation", "discrimination", "lead_over_defector", "gift"]),
        (['report.scores=["good"]'], ["good"]),
    ],
)
def test_the_final_table_shows_a_societys_scores_or_the_chosen(cli, file, settings, columns):
    printed = cli("run", file, "gifts.amount=1", "society.norm=L3", *settings, "--out", "run").out
    header = printed.partition("in brackets:")[2].strip().splitlines()[0]
    assert header.split() == ["seed", "self_play", *columns]
    assert set(columns) <= set(cli("report", "run").out.split())


def test_a_wrapped_game_inherits_no_choice_of_scores():
    assert load_experiment("ipd").report.scores
    assert not load_experiment("ipd", ["gifts.amount=1"]).report.scores


@pytest.mark.slow
def test_a_society_resumes_as_if_unbroken_and_can_be_watched(cli, file, tmp_path):
    settings = (
        "society.norm=L1",
        "learner.kind=lola",
        "learner.form=taylor",
        "society.first_good=0.5",
    )
    cli("run", file, *settings, "updates=4", "evaluation.every=2", "--out", tmp_path / "whole")
    cli("run", file, *settings, "evaluation.every=2", "--out", folder := tmp_path / "parts")
    cli("resume", folder, "updates=4")
    assert_identical(folder, tmp_path / "whole")
    assert {"cooperation", "good", "discrimination", "defector"} <= rows(folder)[0].keys()
    assert summary(folder)["rounds_played"] == [4 * 2 * 7 * 5]  # two batches an update
    cli("watch", folder)
    assert (folder / "episode.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    "settings",
    [
        slow(["learner.kind=pola", "learner.outer_steps=2", "society.partners=choose"]),
        slow(["learner.kind=loqa", "learner.exploration=0.1", "society.partners=leave"]),
        slow(["learner.kind=sos", "gifts.amount=1", "society.assessment=private"]),
        slow(["group.few.scripted=discriminator"]),
        slow(FADE),
        slow(["agents=6", "seats=4", "pool.trembles=0.1", "society.partners=leave"]),
    ],
    ids=["pola", "loqa", "sos", "group", "hook", "pool"],
)
def test_every_kind_of_training_works_in_one(cli, file, tmp_path, settings):
    folder = tmp_path / "run"
    cli("run", file, *settings, "society.norm=L3", "output.keep_every=1", "--out", folder)
    first, last = (jax.tree.leaves(load_population(folder, update=n)[-1].policy) for n in (0, 2))
    assert not all(map(np.array_equal, first, last))
    assert np.isfinite(summary(folder)["defector"]).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "wrap",
    [lambda game: game, lambda game: Gifts(Trembling(game, 0.3), amount=0)],
    ids=["bare", "wrapped"],
)
def test_the_partners_that_are_drawn_are_those_that_played(wrap):
    game = wrap(Society(Donation(benefit=3, rounds=6), 6, partners="leave"))
    play = play_episodes(game, Lineup.of(population_for(game).agents.policy), 1, KEY)
    gave = np.asarray(play.metrics["cooperation"][:, :, 0]).T
    received = np.take_along_axis(gave, np.asarray(partners_in(game, play, KEY)), axis=1)
    np.testing.assert_array_equal(play.rewards[:, :, 0].T, 3 * received - gave)


@pytest.mark.slow
def test_watch_draws_the_pairs_of_a_wrapped_society(cli, tmp_path, figures):
    game = Trembling(Society(Donation(rounds=3), 4), 0.1)
    agents = Population.stack([Agent.scripted(game, "always_defect")] * 4)
    settings = {"updates": 1, "evaluation.episodes": 2}
    run(Modules(game, Frozen(), agents), settings, out=tmp_path / "run", quiet=True)
    cli("watch", tmp_path / "run")
    _, arcs, *_ = figures["episode"].axes[0].collections
    assert len(arcs.get_segments()) == 3 * 4  # one from each agent in each round


def test_a_tuned_file_keeps_a_society_that_has_only_defaults(file, tmp_path):
    experiment = load_experiment(str(file))
    (brief := tmp_path / "brief.toml").write_text(brief_toml({"": experiment}, {"": ()}))
    assert load_experiment(str(brief)).settings == experiment.settings


@pytest.mark.slow
def test_a_tuned_society_still_shows_its_scores(cli, file):
    search = "[search]\nlearner.outer_rate = [0.1]\n[tune]\ntrials = 1\nseeds = 1\n"
    file.write_text(f"{SOCIETY}{search}objective = 'worst_self_play'")
    assert "lead_over_defector" in cli("tune", file).out
