"""These need the `axelrod` extra, which `.ci/run` installs apart from the other tools."""

import pickle
import re
from pathlib import Path

import jax
import pytest

from pola_eqx import GRU, Agent, ContributionGame, Population, SettingError, axelrod_player

IPD = ContributionGame()


@pytest.fixture
def axelrod():
    return pytest.importorskip("axelrod")


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [("win_stay_lose_shift", "WinStayLoseShift"), ("tit_for_two_tats", "TitFor2Tats")],
)
def test_an_agent_plays_as_the_same_strategy_of_axelrods_does(ours, theirs, axelrod):
    player = axelrod_player(IPD, Agent.scripted(IPD, ours))
    for other in axelrod.Prober(), axelrod.Fortress3(), axelrod.EvolvedFSM16():
        expected = axelrod.Match((getattr(axelrod, theirs)(), other), 30).play()
        for each in player, player.clone():
            assert axelrod.Match((each, other), 30, seed=0).play() == expected


def test_its_chance_comes_from_the_seed_of_the_match(axelrod):
    pair = axelrod_player(IPD, Agent.scripted(IPD, "generous_tit_for_tat")), axelrod.Defector()
    first, again, other = (axelrod.Match(pair, 600, seed=seed).play() for seed in (0, 0, 1))
    assert first == again != other
    assert sum(own == axelrod.Action.C for own, _ in first) == pytest.approx(200, abs=40)


@pytest.mark.slow
def test_unnamed_agents_are_different_players_and_survive_pickling(axelrod):
    population = Population.create(IPD, policy=GRU, key=jax.random.key(0))
    first, second = (axelrod_player(IPD, population[agent]) for agent in (0, 1))
    assert str(first) != str(second) and first == first.clone()
    assert axelrod_player(IPD, population[0], "same") != axelrod_player(IPD, population[1], "same")
    played = axelrod.Match((first, second), 30, seed=0).play()
    copies = pickle.loads(pickle.dumps((first, second)))
    assert copies == (first, second) and len(copies[0].history) == 30
    assert axelrod.Match(copies, 30, seed=0).play() == played


@pytest.mark.slow
def test_the_manuals_tournament_ranks_the_agent(axelrod, tmp_path, monkeypatch, capsys):
    page = (Path(__file__).parents[2] / "docs/strategies.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"(?s)# tournament.py\n(.*?)```", page)[1], {})
    assert "'POLA'" in capsys.readouterr().out.splitlines()[-1]


def test_a_larger_game_is_refused():
    game = ContributionGame(agents=3)
    with pytest.raises(SettingError, match="2 seats, and this has 3"):
        axelrod_player(game, Agent.scripted(game, "grim"))
