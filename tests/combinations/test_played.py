"""Every tool on scenarios that cover all pairs of factors, against the closed forms.

The closed forms know nothing of a scenario's source, wrappers or idle hook, of how its strategy or
its prize was given, or of any order of seeds, groups and agents. So if they hold, none of these
changes a number.
"""

import os
import shutil

import jax
import numpy as np
import pytest

import pola_eqx as pe
from pola_eqx.runs.metrics import read_metrics
from tests.combinations import expected, leagues, runs, witness
from tests.combinations.scenarios import example, rival_of, scenarios, with_rest_group
from tests.combinations.witness import NAME
from tests.runs.helpers import in_this_process, rows

KEY, EXACT = jax.random.key(0), 2e-5
POOL = {"size": "small", "identities": True, "grouping": "two", "seeds": 2}
APART = {"symmetric": False, "grouping": "two", "listed": "permuted"}
QUICK = [
    example(tool="league", society=True, **POOL),
    example(tool="rules", source="modules", **POOL | APART),
    example(tool="training", seats=3, share_weights=True, wrapper="past", **POOL | APART),
]
CANDIDATES = list(scenarios(2000))
SLOW = [pytest.param(s, marks=pytest.mark.slow) for s in with_rest_group(CANDIDATES, QUICK)]


def assert_close(found, wanted, tolerance=EXACT, name=""):
    if not isinstance(wanted, dict):
        found, wanted = np.ravel(found).tolist(), np.ravel(wanted).tolist()
    assert found == pytest.approx(wanted, rel=0, abs=tolerance, nan_ok=True), name


def teams_of(s, results, origins=None):
    """The players of each seed at the end, worked out from their first signatures."""
    seeds = results.summary["seeds"]
    first = [runs.weights(results.population(seed=seed, update=0), "signature") for seed in seeds]
    teams = map(expected.team, [s] * s.seeds, first, origins or seeds)
    return [expected.selected(s, players) for players in teams]


def metric(s, results, name):
    """By update, seed and agent."""
    return np.reshape(
        [float(row[name] or "nan") for row in rows(results.folder)], (-1, s.seeds, s.agents)
    )


@pytest.mark.parametrize("s", QUICK + SLOW, ids=str)
def test_the_tools_give_the_closed_forms(s, tmp_path):
    print(repr(s))
    results = runs.run(s, tmp_path / "run")
    teams = teams_of(s, results)
    if s.tool not in runs.UNSCORED:
        check_scores(s, results, teams)
    globals()[f"check_{s.tool}"](s, results, teams, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["file", "modules"])
@pytest.mark.parametrize("reason", ["seat", "seat|neighbours", "non-finite"])
def test_a_run_is_refused_for_the_predicted_reason(reason, source, tmp_path):
    s = next(s for s in CANDIDATES if s.source == source and expected.refusal(s) == reason)
    with pytest.raises((pe.SettingError, pe.RunError), match=reason):
        runs.run(s, tmp_path / "run")


def check_scores(s, results, teams):
    measure = expected.expects if s.tool == "questions" else expected.earns
    wanted = [expected.scores(s, players, measure) for players in teams]
    names = set(wanted[0])
    if s.agents == s.seats and "vs_copy" not in results.metrics:  # only a Pool gives it unasked
        names.discard("vs_copy")
    assert ("vs_copy" in results.metrics) == ("vs_copy" in names)
    for name in names:
        assert_close(metric(s, results, name)[-1], [each[name] for each in wanted], name=name)
    check_whose_scores(s, results, teams, np.array([each["self_play"] for each in wanted]))


def check_whose_scores(s, results, teams, rewards):
    """A score is of the group that it names, or else of the learners, if any agent learns."""
    learns = [not x.is_scripted or s.tool != "questions" for x in teams[0]]
    members = {"": learns, "all.": [True] * s.agents}
    members |= {f"{x.name}.": [each.group == x.name for each in teams[0]] for x in s.groups}
    curves = read_metrics(results.folder).curves(f"{group}worst_self_play" for group in members)
    for group, among in members.items():
        worst = rewards[:, among].min(axis=1) if any(among) else [np.nan] * s.seeds
        assert_close(curves[f"{group}worst_self_play"][-1], worst, name=group)


def check_training(s, results, teams, _):
    earned, seats, lags = (metric(s, results, name)[1:] for name in ("earned", "seat", "lag"))
    for seed, players in enumerate(teams):
        tallies = runs.weights(results.population(seed=seed), "tally")
        for agent, own in enumerate(players):
            if own.is_scripted:
                continue
            matches = expected.in_training(s, players, agent)
            chances = expected.totals(matches, lambda x, seat: seat + expected.earns(s, x, seat))
            outcomes = np.array(sorted(chances))
            gaps = abs((seats + earned)[:, seed, agent, None] - outcomes[None])
            assert gaps.min(1).max() < 1e-5, f"agent {agent} was given a table that is not its own"
            shares = np.bincount(gaps.argmin(1), minlength=len(outcomes)) / runs.UPDATES
            errors = np.cumsum(shares - [chances[each] for each in outcomes])
            assert abs(errors).max() < 2.5 / runs.UPDATES**0.5  # chance passes it once in 100,000
            shares_weights = s.share_weights and own.group == s.groups[0].name
            members = range(s.groups[0].count) if shares_weights else [agent]
            assert tallies[agent] == pytest.approx(seats[:, seed, members].mean(1).sum(), abs=0.01)
    assert (np.nanmax(lags) > 0) == (s.wrapper == "past")


def check_questions(s, results, teams, folder):
    game, population, graph = results.game(), results.population(), runs.graph_of(s)
    players, agents = teams[0], range(s.agents)
    response = pe.best_response(game, population, KEY, graph=graph, method="exact")
    for name, measure in (("partners", expected.expects), ("responder", expected.best)):
        wanted = [expected.of_partners(s, players, agent, measure) for agent in agents]
        assert_close(getattr(response, name), wanted, name=name)

    def answers(players, last_round):
        asked = [expected.first_match(s, players, agent) for agent in agents]
        return [expected.cooperates(s, *match, last_round) for match in asked]

    assert_close(
        pe.probe(game, population, ["CD"], graph=graph)["CD"], answers(players, "CD"), name="probe"
    )
    table = pe.explain(results.folder, out=folder, quiet=True)
    for column, last_round in (("first", None), ("CD" if s.seats == 2 else "C0", "CD")):
        assert_close(table[column], [answers(x, last_round) for x in teams], name=column)


def check_watch(s, results, teams, folder):
    """Check `watch`, and the other tools that are quick: `evaluate` and `report`."""
    tables = [x[1] for i in range(s.agents) for x in expected.with_partners(s, teams[-1], i)]
    moves = [[expected.move_of(s, table, seat) for seat in range(s.seats)] for table in tables]
    for episode in (0, s.agents - 1):
        options = f"--seed={s.seeds - 1}", f"--episode={episode}", f"--out={folder}/{episode}.gif"
        assert in_this_process("watch", results.folder, *options) == 0
        assert witness.WATCHED.pop() in moves

    options = {"estimator": pe.Sampled(batch=runs.episodes(s)), "graph": runs.graph_of(s)}
    population, by_value = pe.load_population(results.folder), {"own": witness.Defector()}
    scores = pe.evaluate(results.game(), population, KEY, against=by_value, **options)
    wanted = expected.scores(s, teams[0])
    assert_close(
        [scores["self_play"], scores["vs_own"]], [wanted["self_play"], wanted[f"vs_{NAME}"]]
    )

    pe.report(results.folder, out=folder, quiet=True)
    found = {row["run"]: float(row["self_play"]) for row in rows(folder, "report.csv")}
    by_group = {}
    for players in teams:
        for own, score in zip(players, expected.scores(s, players)["self_play"], strict=True):
            by_group.setdefault(f"run / {own.group}" if s.groups else "run", []).append(score)
    assert found == pytest.approx({label: np.mean(x) for label, x in by_group.items()}, abs=2e-5)


def with_rival(s, results, teams, folder):
    """Return the runs of a league, and each one's scenario and teams by label."""
    if s.rival == "none":
        return [results], {"run": (s, teams)}
    if s.rival == "copy":
        rival, other, theirs = shutil.copytree(results.folder, folder / "rival"), s, list(teams)
    elif s.rival == "from_run":
        other = s.but(hook="none", seeds=s.seeds % 3 + 1)
        rival = runs.run(other, folder / "rival", runs.continuing(s, results.folder))
        theirs = teams_of(other, rival, [seed % s.seeds for seed in range(other.seeds)])
        theirs = [  # scripted agents are new in this run
            [x._replace(origin=(x.origin, seed)) if x.is_scripted else x for x in players]
            for seed, players in enumerate(theirs)
        ]
    else:
        other = rival_of(s)
        rival = runs.run(other, folder / "rival", seed=10)
        theirs = teams_of(other, rival)
    return [results, rival], {"run": (s, teams), "rival": (other, theirs)}


def cells(table, value, row="entrant"):
    keys = zip(*(table[name].tolist() for name in (row, "seats", "against")), strict=True)
    return dict(zip(keys, table[value].tolist(), strict=True))


def check_league(s, results, teams, folder):
    folders, played = with_rival(s, results, teams, folder)
    options = {
        "episodes": max(runs.episodes(x) for x, _ in played.values()),
        "out": folder,
        "quiet": True,
    }
    table, wanted = pe.league(*folders, **options), leagues.league(played)
    assert_close(cells(table, "reward"), {key: x for key, (x, _) in wanted.items()})
    assert cells(table, "strangers") == {key: x for key, (_, x) in wanted.items()}

    # It plays the league again: here from the folders alone, and in the other order.
    pe.evolve(*map(os.fspath, reversed(folders)), population=s.seats, **options)
    again = {(x["entrant"], x["seats"], x["against"]): x for x in rows(folder, "league.csv")}
    for name in ("reward", "standard_error"):
        assert_close({k: float(x[name] or "nan") for k, x in again.items()}, cells(table, name))
    found = {(x["resident"], x["mutant"]): float(x["chance"]) for x in rows(folder, "fixation.csv")}
    are_mixes_sampled = s.seats == 3 and any(x.agents > 3 for x, _ in played.values())
    assert_close(found, leagues.fixation(played), 0.01 if are_mixes_sampled else EXACT)


def check_rules(s, results, teams, folder):
    folders, played = with_rival(s, results, teams, folder)
    options = {"strategies": {NAME: witness.Defector()}, "stages": 1, "out": folder, "quiet": True}
    agents, seeds = (max(vars(x)[name] for x, _ in played.values()) for name in ("agents", "seeds"))
    table = pe.rule_league(*folders, trials=seeds**2 * s.seats * agents**s.seats, **options)
    wanted = {
        key: x
        for key, (x, _) in leagues.league(played, by_row=True).items()
        if leagues.OWN_SEED not in key
    }
    assert_close(cells(table, "reward", "rule"), wanted)
