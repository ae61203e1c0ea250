"""Strategies in experiment files, and the commands `explain`, `evolve` and `league --with`."""

import csv
import tomllib

import numpy as np
import pytest

import pola_eqx as pe
from tests.runs.helpers import rows, summary
from tests.strategies.known import REFERENCE

STILL = """
updates = 1
seats = 2
agents = 3
game = { kind = "matrix", payoffs = [[[0, 0], [3, -1]], [[-1, 3], [2, 2]]], rounds = 10 }
estimator.discount = 0.9
evaluation.episodes = 8
policy.kind = "tabular"
critic.kind = "none"
learner = { kind = "naive", outer_rate = 0 }
estimator.batch = 2
weights.policy.table = [[9, -9], [-9, 9], [9, -9], [-9, 9], [-9, 9]]  # tit-for-tat
pool.scripted = { sulk = 1, grim = 1 }
strategy.sulk = { kind = "automaton", actions = "CDD", after_c = [0, 2, 0], after_d = [1, 1, 1] }
strategy."shy-one" = { kind = "memory_one", table = [1, 0, 1, 0], first = 0 }
group.sulky = { scripted = "sulk" }
group.kind = { scripted = "always_cooperate" }
report.scores = ["vs_tit_for_two_tats"]
success = { best_nash_gain = 0.001, q50_nash_gain = 0.001 }
"""
OWN_NETWORK = """
import jax.numpy as jnp
from pola_eqx import Network

class Stubborn(Network):
    def __init__(self, outputs):
        pass

    def __call__(self, memory, observation):
        return None, jnp.array([0.0, -99.0])
"""


def table(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module", autouse=True)
def untrained_responders():
    """Memory-one deviators are the best against every agent here, and cost far less."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pola_eqx.evaluation.nash._UPDATES", 1)
        yield


@pytest.fixture(scope="module")
def still(tmp_path_factory):
    """A pool whose agents do not move: a sulky one, a cooperator and tit-for-tat."""
    folder = tmp_path_factory.mktemp("still")
    (folder / "still.toml").write_text(STILL)
    return pe.run(folder / "still.toml", out=folder / "run", quiet=True).folder


@pytest.mark.slow
def test_a_file_scores_against_its_strategies_and_bounds_the_nash_gain_from_above(still):
    last = rows(still)[-3:]
    assert [float(row["vs_shy-one"]) for row in last] == pytest.approx([0.2, 1.7, 1.0], abs=1e-5)
    assert [float(row["nash_gain"]) for row in last] == pytest.approx([0, 1, 0], abs=1e-4)
    assert {"vs_sulk", "vs_tit_for_two_tats"} <= last[0].keys() and "vs_grim" not in last[0]
    assert summary(still)["succeeded"] == [True]


@pytest.mark.slow
def test_the_nash_gain_is_marked_as_a_lower_bound_only_with_a_memory(still, cli, tmp_path):
    assert summary(still)["lower_bounds"] == ["nash_gain"]
    assert "is only a lower bound" in cli("run", still.with_name("still.toml")).out
    assert "lower bound" in cli("report", still, "--score", "worst_nash_gain", "--out", "a").out
    assert "bound:" in (tmp_path / "a/table.tex").read_text()
    assert "lower bound" not in cli("report", still, "--score", "self_play").out
    game = pe.ContributionGame(rounds=2)
    agents = pe.Population.stack([pe.Agent.scripted(game, "tit_for_tat")] * 2)
    settings = {"updates": 1, "evaluation.discount": 0.9, "report.scores": ["nash_gain"]}
    exact = pe.run(pe.Modules(game, pe.Frozen(), agents), settings, out="exact", quiet=True)
    assert exact.summary["lower_bounds"] == [] and "nash_gain" in exact.summary


@pytest.mark.slow
def test_a_seed_with_one_exploitable_agent_fails(still, cli):
    """The exploitable one is scripted, so it counts only where all the agents are named."""
    for score, succeeded in (("all.worst_nash_gain", 0), ("worst_nash_gain", 1)):
        printed = cli("run", still.with_name("still.toml"), f'success."{score}"=0.9').out
        assert f"{succeeded} of 1 seeds reached" in printed and f"{score} <= 0.9" in printed


@pytest.mark.slow
def test_explain_says_what_each_agent_plays(still, cli, tmp_path):
    printed = cli("explain", still, "--out", "out").out
    sulky, kind, fair = table(tmp_path / "out/strategies.csv")
    assert (fair["nearest"], kind["nearest"]) == ("tit_for_tat", "always_cooperate")
    chances = [float(fair[name]) for name in ("first", "CC", "CD", "DC", "DD")]
    assert chances == pytest.approx([1, 1, 0, 1, 0], abs=1e-6)
    flags = [[row[x] for x in ("partner", "rival", "zero_determinant")] for row in (fair, kind)]
    assert flags == [["1", "0", "1"], ["0", "0", "1"]] and sulky["partner"] == ""
    assert float(fair["slope"]) == pytest.approx((2.7 - 1) / (3 - 0.9), abs=1e-4)  # at 0.9
    machine = tomllib.loads(f"x = {sulky['automaton']}")["x"]
    assert machine == tomllib.loads(STILL)["strategy"]["sulk"] and sulky["states"] == "3"
    assert "tit_for_tat (partner, zero-determinant)" in printed and "a lower bound" in printed
    assert (tmp_path / "out/automata.png").exists() and (tmp_path / "out/strategies.png").exists()


@pytest.mark.slow
def test_many_agents_are_summed_up_by_kind(still, cli, monkeypatch):
    monkeypatch.setattr("pola_eqx.analysis.explain.MAX_ROWS", 2)
    printed = cli("explain", still).out
    assert "2 commonest kinds among 3 agents" in printed
    assert "1 x kind: always_cooperate" in printed


@pytest.mark.slow
def test_a_league_takes_classics_a_runs_own_strategies_files_and_classes(still, cli, tmp_path):
    (tmp_path / "stubborn.py").write_text(OWN_NETWORK)
    (tmp_path / "more.toml").write_text('strategy.flip = {kind="memory_one", table=[0, 0, 1, 1]}')
    guests = ["grim", "shy-one", "more.toml", "stubborn:Stubborn"]
    cli("league", still, *(f"--with={x}" for x in guests), "--episodes", 2, "--out", "out")
    cells = {(x["entrant"], x["against"]): x["reward"] for x in table(tmp_path / "out/league.csv")}
    expected = {"grim": 2, "shy-one": 2.1, "flip": 2.5, "Stubborn": 3}
    assert {x: float(cells[x, "always_cooperate"]) for x in expected} == pytest.approx(expected)


def scripted_run(game, name, folder):
    agents = pe.Population.stack([pe.Agent.scripted(game, name)] * game.agents)
    settings = {"updates": 1, "evaluation.episodes": 2}
    return pe.run(pe.Modules(game, pe.Frozen(), agents), settings, out=folder, quiet=True)


@pytest.mark.slow
def test_explain_assumes_no_discount(capsys, tmp_path):
    results = scripted_run(pe.ContributionGame(rounds=3), "tit_for_tat", tmp_path / "run")
    needing = "discount", "nash_gain", "partner", "rival", "zero_determinant", "slope"
    found = pe.explain(results, out=tmp_path / "without")
    assert np.isnan([found[name] for name in needing]).all()
    assert found["nearest"].tolist() == ["tit_for_tat"] * 2
    assert "--discount gives one" in capsys.readouterr().out
    found = pe.explain(results, discount=0.9, out=tmp_path / "with")
    assert np.isfinite([found[name] for name in needing]).all()
    assert "--discount" not in capsys.readouterr().out


@pytest.mark.slow
def test_a_loss_that_rounds_to_zero_is_shown_without_a_sign(cli, capsys, tmp_path):
    game = pe.MatrixGame(np.full((2, 2, 2), -1e-5), rounds=2)
    agents = pe.Population.stack([pe.Agent.scripted(game, "always_defect")] * 2)
    settings = {"updates": 1, "evaluation.episodes": 2}
    results = pe.run(pe.Modules(game, pe.Frozen(), agents), settings, out=tmp_path / "run")
    of_run = capsys.readouterr().out.partition("After update 1")[2]
    of_league = cli("league", "run", "--episodes", 2, "--out", "out").out
    pe.rule_league(results, trials=2, stages=1, out=tmp_path / "out")
    of_rules = capsys.readouterr().out
    of_report = cli("report", "run", "--out", "out").out
    for text in (of_run, of_league, of_rules, of_report, (tmp_path / "out/table.tex").read_text()):
        assert "0.000" in text and "-0.000" not in text and "$-$" not in text


@pytest.mark.slow
def test_evolve_ranks_by_the_league_that_it_writes(tmp_path):
    # 25 rounds weigh the first as a discount of 0.96 does. Against a defector, that is all.
    game = pe.ContributionGame(benefit_cost=3, rounds=25)
    results = scripted_run(game, "grim", tmp_path / "$grim$")
    cost = 1 - float(game.factor) / 2
    ranking = pe.evolve(results, population=50, selection=1 / cost, episodes=2, out=tmp_path)
    chances = {(x["resident"], x["mutant"]): x["chance"] for x in table(tmp_path / "fixation.csv")}
    expected = REFERENCE["selection"]["fixation"][2]["egttools_fixation"][0][2]
    assert float(chances["always_defect", "$grim$"]) == pytest.approx(expected, rel=1e-4)
    assert set(ranking["entrant"][:2]) == {"$grim$", "tit_for_tat"}
    assert ranking["share"].sum() == pytest.approx(1)
    assert [row["entrant"] for row in table(tmp_path / "ranking.csv")] == list(ranking["entrant"])
    assert len(table(tmp_path / "league.csv")) == 4 * 5
    assert (tmp_path / "invasions.png").exists() and (tmp_path / "replicator.png").exists()


@pytest.mark.slow
def test_in_a_group_every_mix_is_played_and_gives_schellings_parallel_lines(tmp_path):
    game = pe.ContributionGame(agents=4, rounds=2)
    results = scripted_run(game, "always_cooperate", tmp_path / "kind")
    figures = pe.evolve(results, episodes=2, out=tmp_path).figures
    for name in ("schelling", "replicator"):  # one scale, or a tie's rounding would look large
        assert len({axes.get_ylim() for axes in figures[name].axes}) == 1
    mixes = table(tmp_path / "mixes.csv")

    def line(*pair):
        return [float(x["reward"]) for x in mixes if (x["entrant"], x["against"]) == pair]

    benefits = 0.665 * np.arange(4)
    np.testing.assert_allclose(line("always_defect", "kind")[::-1], benefits, atol=1e-6)
    np.testing.assert_allclose(line("kind", "always_defect"), benefits - 0.335, atol=1e-6)
    assert (tmp_path / "schelling.png").exists()
    with pytest.raises(pe.RunError, match="--rules: selection needs every mix"):
        pe.evolve(results, rules=True, out=tmp_path)
    pe.explain(results, discount=0.96, out=tmp_path)
    agent = table(tmp_path / "strategies.csv")[0]
    assert float(agent["D0"]) == 1 and float(agent["nash_gain"]) == pytest.approx(0.335, abs=1e-5)


@pytest.mark.slow
def test_a_league_of_rules_is_ranked_with_the_mixes_that_its_cells_hold(tmp_path):
    results = scripted_run(pe.ContributionGame(agents=3, rounds=2), "always_defect", tmp_path / "d")
    ranking = pe.evolve(results, strategies=["always_cooperate"], rules=True, out=tmp_path)
    assert ranking["entrant"][0] == "d" and ranking["share"][0] > 0.999
    rewards = [float(row["reward"]) for row in table(tmp_path / "mixes.csv")]
    np.testing.assert_allclose(rewards, [1.33, 0.665, 0, -0.335, 0.33, 0.995], atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("league --with grin", "--with: the game has no strategy 'grin'; choose from"),
        ("league --with none.toml", "there is no experiment file none.toml"),
        ("evolve --population 1", "--population: must be at least 2"),
        ("evolve --population 99999999", "--population: must be at most 10,000"),
        ("evolve --selection nan", "--selection: must be from 0"),
        ("evolve --rules --episodes 5", "--episodes: would be ignored"),
        ("explain --discount 1", "needs a discount from 0 to 0.9999"),
    ],
)
def test_mistakes_name_their_cause(command, message, still, refused, tmp_path):
    name, *options = command.split()
    assert message in refused(name, still, *options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("strategy.grim.kind=memory_one strategy.grim.table=[1,0,0,0]", "the name grim is taken"),
        ("strategy.a.kind=memory_one strategy.a.table=[1,0,0]", "strategy.a.table: expected 4"),
        ("strategy.a.table=[1,0,0,0]", "strategy.a.kind: must name the class"),
        ("game.kind=coin success.nash_gain=0", "nash_gain: with a memory, it needs a repeated"),
    ],
)
def test_a_file_with_a_faulty_strategy_is_refused(settings, message, refused):
    assert message in refused("show", "ipd_recurrent", *settings.split())
