"""Scores agent by agent: statistics over agents, names, and data."""

import dataclasses
import shutil

import jax.numpy as jnp
import numpy as np
import pytest

from pola_eqx import Learner, Network, load_population
from pola_eqx.agents.data import AgentData
from pola_eqx.evaluation.score_names import Score, find_score
from pola_eqx.launch import final_scores
from pola_eqx.runs.metrics import Metrics
from tests.runs.helpers import TINY, rows, summary

NAMES = ['=1+1, "[bold]"', "_$\\x$"]
EXPLOITED = f"""
extends = '{TINY}'
names = ['{NAMES[0]}', '{NAMES[1]}']
seeds = 2
updates = 1
success = {{ self_play = 0.1, worst_self_play = 0.1 }}
report = {{ scores = ["q50_self_play"], probes = ["CD"] }}
group.kind.scripted = "always_cooperate"
group.mean.scripted = "always_defect"
"""


@pytest.mark.parametrize("agents", [1, 2, 7, 10, 19, 100, 1000])
@pytest.mark.parametrize("percent", [1, 10, 29, 50, 99])
def test_a_quantile_is_the_highest_bar_that_enough_agents_reach(agents, percent):
    values = np.random.default_rng(0).permutation(agents).astype(float)
    quantile = find_score(f"q{percent}_x", ["x"]).over_agents(values)
    assert 100 * (values >= quantile).sum() >= (100 - percent) * agents
    assert 100 * (values > quantile).sum() < (100 - percent) * agents


def test_statistics_yield_to_a_metrics_own_name_and_hide_no_missing_reward():
    assert find_score("best_gain", ["gain", "best_gain"]) == Score("best_gain")
    assert find_score("q100_gain", ["gain"]) is None
    values = np.array([[3, 1, 8], [3, np.nan, 8]])
    for name, expected in {"self_play": 4, "worst_self_play": 1, "best_self_play": 8}.items():
        np.testing.assert_equal(
            find_score(name, ["self_play"]).over_agents(values), [expected, np.nan]
        )


@pytest.mark.slow
@pytest.mark.usefixtures("figures")
def test_an_exploited_agent_shows_by_name_where_the_mean_hides_it(cli, refused, tmp_path):
    (tmp_path / "pair.toml").write_text(EXPLOITED)
    printed = cli("run", "pair.toml", "--out", "run").out
    result = summary(tmp_path / "run")
    assert result["self_play"] == pytest.approx([0.165] * 2, abs=1e-5)
    assert result["worst_self_play"] == pytest.approx([-0.335] * 2, abs=1e-5)
    assert result["succeeded"] == [False, False]
    assert result["agent_names"] == NAMES
    np.testing.assert_allclose(result["agent_scores"]["self_play"], [[-0.335, 0.665]] * 2, 1e-5)
    assert "0.165 (-0.335)" in printed
    assert "-0.335" in next(line for line in printed.splitlines() if NAMES[0] in line)
    assert f"seed 1, {NAMES[1]}" in printed

    cli("resume", "run", "updates=2")
    for file in ("metrics.csv", "probes.csv"):
        named = {(row["agent"], row["name"]) for row in rows(tmp_path / "run", file)}
        assert named == {("0", f"'{NAMES[0]}"), ("1", NAMES[1])}
    cli("watch", "run")
    cli("exploit", "run", "--episodes", 3, "--out", "gains")
    gains = {row["agent"]: float(row["gain"]) for row in rows(tmp_path / "gains", "exploit.csv")}
    # The defector already replies as well as one can, and the cooperator does not.
    assert gains == pytest.approx({"0": 0, "1": 0.335}, abs=1e-4)
    assert "best_return" in cli("report", "run", "--score", "best_return", "--out", "report").out
    kind, _ = rows(tmp_path / "report", "report.csv")
    assert float(kind["worst_self_play"]) == pytest.approx(-0.335, abs=1e-5)
    assert float(kind["best_return"]) == pytest.approx(-0.335 * 5, abs=1e-5)
    assert "did you mean best_return?" in refused("report", "run", "--score", "best_retrun")


class Spend(Learner):
    def improve(self, game, agent, others, seat, key):
        return dataclasses.replace(
            agent, data=agent.data | {"budget": agent.data["budget"] - 0.5}
        ), {}


class Bold(Network):
    data: AgentData

    def __init__(self, observation_space, outputs, *, key):
        self.data = AgentData()

    def __call__(self, memory, observation):
        return None, jnp.array([99.0, 0]) * (2 * self.data["bold"] - 1)


@pytest.mark.slow
def test_agents_keep_their_data_from_run_to_run_unless_it_is_given_anew(cli, tmp_path):
    common = TINY, "seeds=1", "updates=1", "critic.kind=none", f"learner.kind={__name__}:Spend"
    data = "data.budget=[10,20]", "data.bold=[0,1]", "data.home=[[1,2],[3,4]]"
    cli("run", *common, *data, f"policy.kind={__name__}:Bold", "names=['a','b']", "--out", "old")
    old = load_population("old")
    assert old.names == ("a", "b")
    assert old["b"].data["budget"] == 19.5
    (cooperation,) = summary(tmp_path / "old")["agent_scores"]["cooperation"]
    assert cooperation == pytest.approx([1, 0])

    groups = "group.old.from_run=old", "group.old.from_agent=1", "group.tft.scripted=tit_for_tat"
    cli("run", *common, *groups, "group.old.data.bold=0", "group.tft.data.budget=3", "--out", "new")
    shutil.rmtree(tmp_path / "old")
    cli("resume", "new", "updates=2")
    new = load_population("new")
    assert new.names == (None, None)
    assert {key: array.tolist() for key, array in new.agents.data.items()} == {
        "budget": [18.5, 3],
        "bold": [0, 0],
        "home": [[3, 4], [0, 0]],
    }
    assert "name" not in rows(tmp_path / "new")[0]


@pytest.mark.parametrize("agents", [2, 1000])
def test_the_figure_has_each_of_few_agents_and_the_worst_of_many(agents):
    values = np.ones((3, 1, agents))
    values[:, :, 1] = -1
    scores, labels = {"self_play": values}, list(map(str, range(agents)))
    metrics = Metrics([0, 1, 2], scores)
    drawn = final_scores._lines(metrics, labels, "self_play")
    if agents == 2:
        assert {line.label: line.values["self_play"][-1] for line in drawn} == {"0": 1, "1": -1}
    else:
        (line,) = drawn
        assert (line.values["self_play"][-1], line.lows["self_play"][-1]) == (0.998, -1)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("names=['a']", "names: expected one for each of 2 agents, got 1"),
        ("names=['a','a']", "names: 'a' is listed twice"),
        ('names=["a","b\\nc"]', "names: expected one line of text"),
        ("names=ab", "names: expected a list of texts"),
        ("data.x=[1,2,3]", "data.x: expected one number or 2, got 3"),
        ("data.x=['1','2']", "data.x: must be numbers"),
        ("data.x=1e39", "data.x: has a number that is too large"),
        ("data.x.y=1", "data.x.y: a key of data has letters"),
        ("group.a.data.x=[[1],[1,2]]", "group.a.data.x: must be numbers"),
        ("success.worst_selfplay=1", "did you mean worst_self_play?"),
    ],
)
def test_mistakes_are_refused_by_key(refused, override, message):
    assert message in refused("run", TINY, override)
