"""Scripted societies against known answers, and the rules of pairing."""

import dataclasses
import json
from functools import partial
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pola_eqx import (
    Adjacency,
    Agent,
    CoinGame,
    Context,
    Cournot,
    Donation,
    Exact,
    GameError,
    GameWrapper,
    Gifts,
    Identified,
    Lattice,
    Lineup,
    MatrixGame,
    Messages,
    Network,
    Population,
    Ring,
    Sampled,
    SettingError,
    Society,
    Tandem,
    Trembling,
    check_game,
    evaluate,
)
from pola_eqx.core.graphs import Everyone
from pola_eqx.games.shapes import check_shapes
from pola_eqx.games.society.game import OWN_METRICS
from pola_eqx.games.society.norms import NORMS
from pola_eqx.games.society.pairing import draw_pairs
from tests.helpers import KEY, Countdown, population_for, slow, slow_except

KNOWN = json.loads((Path(__file__).parents[1] / "reference" / "reputation.json").read_text())
ERRORS = {"execution_error": 0.02, "assessment_error": 0.02}


@eqx.filter_jit(compiler_options={"xla_backend_optimization_level": 2})
def play(game, population, batch):
    return Sampled(batch=batch).play(game, Lineup.of(population.agents.policy), KEY)


def giving(game, chances):
    """Tabular agents with these chances of giving, in the order of the observations."""
    chances = np.broadcast_to(chances, (game.agents, game.observation_space.count))
    table = np.log(np.maximum(np.stack([1 - chances, chances], axis=-1), 1e-30))
    population = population_for(game, critic=None)
    return eqx.tree_at(lambda p: p.agents.policy.table, population, jnp.asarray(table))


def scripted(game, **counts):
    return Population.mix([Agent.scripted(game, x) for x, n in counts.items() for _ in range(n)])


def settled(case, agents, rounds, batch, **settings):
    errors = {"execution_error": case["e"], "assessment_error": case["u"]}
    game = Society(Donation(rounds=rounds), agents, norm=case["norm"], **errors, **settings)
    metrics = play(game, giving(game, np.ravel(KNOWN["rules"][case["norm"]])), batch).metrics
    return [float(metrics[name][:, rounds // 2 :].mean()) for name in ("good", "cooperation")]


def test_the_named_norms_are_the_published_tables():
    assert {name: NORMS[name] for name in KNOWN["norms"]} == KNOWN["norms"]
    assert (NORMS["simple_standing"], NORMS["stern_judging"]) == (NORMS["L3"], NORMS["L6"])


@pytest.mark.slow
def test_public_labels_settle_where_the_theory_says():
    for case in KNOWN["public"]:
        found = settled(case, 100, 300, 16)
        slack = 0.015 if case["good"] < 0.5 else 0.004  # those labels mix slowly
        assert found == pytest.approx([case["good"], case["cooperation"]], abs=slack), case


@pytest.mark.slow
def test_private_labels_settle_where_a_simulation_of_single_donations_does():
    for case in KNOWN["private"]:
        found = settled(case, 100, 400, 4, assessment="private")
        slack = 0.07 if case["norm"] == "image_scoring" else 0.025
        assert found == pytest.approx([case["good"], case["cooperation"]], abs=slack), case


class Measured(Donation):
    metric: str = eqx.field(default="good", static=True)

    def step(self, state, actions, key):
        result = super().step(state, actions, key)
        return dataclasses.replace(result, metrics=result.metrics | {self.metric: jnp.full(2, 7)})


class RichWhenFirst(Donation):
    def at_table(self, identities):
        return dataclasses.replace(self, benefit=jnp.where(identities[0] == 0, 9.0, 2.0))


class Taxed(Society):
    def step(self, state, actions, key):
        result = super().step(state, actions, key)
        return dataclasses.replace(result, rewards=result.rewards - 1)


class Chained(Society):
    def chain(self):
        return Tandem(agents=self.agents).chain()


def blind_to_own_label(norm, **settings):
    donation = Donation(benefit=3, rounds=200)
    return Society(donation, 6, norm=norm, sees_own_label=False, **ERRORS | settings)


@pytest.mark.parametrize("norm", KNOWN["values"]["by_norm"])
def test_exact_values_are_the_known_ones(norm):
    game = blind_to_own_label(norm)
    policies = giving(game, KNOWN["values"]["policies_bad_good"]).agents.policy
    exact = Exact().play(game, Lineup.of(policies), KEY)
    np.testing.assert_allclose(0.04 * exact.returns(), KNOWN["values"]["by_norm"][norm], atol=1e-5)


@pytest.mark.slow
def test_exact_and_sampled_scores_agree():
    game = blind_to_own_label("stern_judging", first_good=0.3)
    population = giving(game, KNOWN["values"]["policies_bad_good"])
    exact, sampled = (
        evaluate(game, population, KEY, estimator=Exact()),
        play(game, population, 2000),
    )
    weights = 0.04 * 0.96 ** np.arange(200)
    for name, values in (sampled.metrics | {"self_play": sampled.rewards}).items():
        np.testing.assert_allclose(np.mean(values, 2) @ weights, exact[name], atol=0.02)
    gaps = np.diff(KNOWN["values"]["policies_bad_good"])[:, 0]
    np.testing.assert_allclose(exact["discrimination"], 0.98 * gaps, atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "need"),
    [
        ({"norm": "L7"}, "ignores the donor"),
        ({"assessment": "private"}, "public"),
        ({"sees_own_label": True}, "sees_own_label"),
        ({"agents": 5}, "even"),
        ({"graph": Ring()}, "no graph"),
        ({"game": MatrixGame("stag_hunt")}, "donation"),
        ({"game": RichWhenFirst()}, "plain donation"),
    ],
)
def test_exact_values_are_refused_where_the_formula_does_not_hold(settings, need):
    game = dataclasses.replace(blind_to_own_label("shunning"), **settings, identities=None)
    with pytest.raises(SettingError, match=need):
        Exact().play(game, Lineup.of(population_for(game).agents.policy), KEY)


def exact_returns(game):
    return Exact().play(game, Lineup.of(giving(game, 0.5).agents.policy), KEY).returns()


@pytest.mark.parametrize(
    "wrap", [GameWrapper, partial(Trembling, chance=0.1)], ids=["bare", "noisy"]
)
def test_a_wrapped_society_has_no_exact_values(wrap):
    with pytest.raises(SettingError, match="no Markov chain"):
        exact_returns(wrap(blind_to_own_label("shunning")))


def test_a_subclass_has_exact_values_while_it_keeps_the_rules_or_gives_a_chain():
    class Renamed(Society):
        pass

    def made(kind):
        return kind(Donation(benefit=3), 4, sees_own_label=False)

    np.testing.assert_allclose(exact_returns(made(Renamed)), 0.5 * (3 - 1) / 0.04, rtol=1e-5)
    np.testing.assert_allclose(exact_returns(made(Chained)), 0, atol=1e-6)  # tandem at even odds
    with pytest.raises(SettingError, match="rules of Society"):
        exact_returns(made(Taxed))


@pytest.mark.parametrize(
    "name", ["good", "partner_good", "gave_to_good", "stays", "chosen", "paired"]
)
def test_a_metric_with_one_of_the_societys_names_is_refused(name):
    with pytest.raises(SettingError, match=f"its own metric '{name}'"):
        Society(Measured(metric=name), 4)


def test_other_metrics_pass_through_and_all_of_its_own_are_reserved():
    own = set()
    for partners in ("leave", "choose"):
        game = Society(Measured(metric="luck"), 5, partners=partners)
        own |= check_shapes(game)[1].metrics.keys() - {"cooperation", "luck"}
    assert own == OWN_METRICS
    game = Society(Measured(metric="luck", rounds=2), 4)
    np.testing.assert_array_equal(play(game, giving(game, 0.5), 2).metrics["luck"], 7)


@pytest.mark.slow
def test_a_defector_is_refused_by_discriminators_and_fed_by_cooperators():
    game = Society(Donation(benefit=5, rounds=10), 4, norm="stern_judging")
    scores = evaluate(game, scripted(game, discriminator=4), KEY, estimator=Sampled(batch=8))
    assert np.allclose([scores[x] for x in ("self_play", "defector")], [[4], [0.5]])
    assert np.allclose(scores["lead_over_defector"], 3.5)
    assert np.isnan(scores["discrimination"]).all()  # no one was ever bad
    assert not any(name.startswith("vs_") for name in scores)
    scores = evaluate(game, scripted(game, always_cooperate=4), KEY, estimator=Sampled(batch=8))
    assert np.allclose(scores["defector"], 5)


def test_discrimination_compares_the_amounts_where_cooperation_is_a_share():
    class Partial(Donation):
        def step(self, state, actions, key):
            result = super().step(state, actions, key)
            return dataclasses.replace(result, metrics={"cooperation": 0.25 + 0.5 * actions})

    game = Society(Partial(rounds=3), 4, first_good=0.5)
    members = Population.mix(
        [Agent.scripted(game, x) for x in ("discriminator", "always_cooperate") * 2]
    )
    scores = evaluate(game, members, KEY, estimator=Sampled(batch=16))
    np.testing.assert_allclose(scores["discrimination"], [0.5, 0, 0.5, 0], atol=1e-5)


def test_each_agent_is_compared_with_a_defector_in_its_own_place():
    star = Adjacency([[1, 2, 3], [0], [0], [0]])
    game = Society(Donation(benefit=5, rounds=3), 4, graph=star, first_good=0.5, norm="shunning")
    population = scripted(game, always_defect=1, always_cooperate=3)
    scores = evaluate(game, population, KEY, estimator=Sampled(batch=400))
    np.testing.assert_allclose(scores["defector"], [5, 0, 0, 0])
    np.testing.assert_allclose(scores["lead_over_defector"][0], 0)
    np.testing.assert_allclose(scores["discrimination"], 0, atol=1e-5)


@pytest.mark.slow
def test_if_nobody_leaves_it_is_separate_repeated_games():
    game = Society(Donation(benefit=3, rounds=5), 4, partners="leave")
    rewards = play(game, scripted(game, tit_for_tat=3, always_defect=1), 50).rewards
    for episode in np.moveaxis(rewards, 2, 0):
        expected = [[-1, 0, 0, 0, 0], [2] * 5, [2] * 5, [3, 0, 0, 0, 0]]
        assert sorted(episode.tolist()) == expected


@pytest.mark.slow
def test_out_for_tat_cooperators_among_defectors_end_up_with_each_other():
    game = Society(Donation(rounds=200), 8, partners="leave")
    played = play(game, scripted(game, out_for_tat=6, always_defect=2), 50)
    assert played.rewards[:6, 0].mean() < 0.6
    assert (played.rewards[:6, -1] == 1).all() and (played.rewards[6:, -1] == 0).all()
    assert played.metrics["stays"][:, -1].all()


@pytest.mark.slow
def test_being_chosen_pays_and_the_good_are_chosen():
    game = Society(Donation(rounds=6), 6, partners="choose", norm="image_scoring", candidates=5)
    played = play(game, scripted(game, discriminator=5, always_defect=1), 200)
    chosen = played.metrics["chosen"]
    assert (chosen.sum(0) == 6).all() and chosen[5, 1].mean() > 0.5 and not chosen[5, 2].any()
    played = play(game, scripted(game, always_cooperate=6), 200)
    np.testing.assert_array_equal(played.rewards, 1 + played.metrics["chosen"])


@pytest.mark.parametrize("graph", [Everyone(), Ring(2), Lattice()], ids=["all", "ring", "lattice"])
def test_pairs_are_mutual_even_and_leave_no_two_neighbours_waiting(graph):
    agents, is_free = np.arange(9), jnp.arange(9) != 4
    draw = jax.jit(jax.vmap(partial(draw_pairs, graph), in_axes=(None, 0)))
    links = np.zeros((9, 9), bool)
    for agent in agents:
        links[agent, graph.neighbours(jnp.array(agent), 9)[0]] = True
    partner, is_second = map(np.array, draw(is_free, jax.random.split(KEY, 300)))
    for own, second in zip(partner, is_second, strict=True):
        paired = own != agents
        assert (own[own] == agents).all() and not paired[4] and links[agents, own][paired].all()
        assert (second != second[own])[paired].all()
        assert not links[np.ix_(~paired & is_free, ~paired & is_free)].any()
    partner, is_second = map(np.array, draw(jnp.ones(9, bool), jax.random.split(KEY, 4000)))
    met = (partner[:, :, None] == agents).mean(0)[links]
    assert np.ptp(met) < (0.2 if isinstance(graph, Ring) else 0.05)  # near and far links differ
    assert np.ptp(is_second.mean(0)) < 0.05


def test_the_odd_one_out_earns_nothing_and_keeps_its_label():
    game = Society(Donation(rounds=2), 3, norm="image_scoring", first_good=0)
    played = play(game, scripted(game, always_cooperate=3), 20)
    paired = played.metrics["paired"]
    assert (paired.sum(0) == 2).all() and (played.rewards == paired).all()
    assert (played.metrics["cooperation"] == paired).all()
    assert (played.metrics["good"][:, 1] == paired[:, 0]).all()


def test_each_seat_of_an_asymmetric_game_gets_its_own_reward():
    game = Society(MatrixGame("matching_pennies", rounds=3), 6)
    rewards = play(game, giving(game, 1.0), 100).rewards
    assert (
        (rewards.sum(0) == 0).all() and (abs(rewards) == 1).all() and abs(rewards[0].mean()) < 0.2
    )


def test_a_game_that_ends_starts_again_for_its_pair():
    game = Society(Countdown(length=2, rounds=5), 4, partners="leave")
    stay = {"action": jnp.ones(4, int), "leave": jnp.zeros(4, int)}
    state, rounds = game.reset(KEY), []
    for key in jax.random.split(KEY, 4):
        rounds.append(int(game.observe(state)[0, 0]))
        after = game.step(state, stay, key).state
        assert (after.pairs.partner == state.pairs.partner).all()
        state = after
    assert rounds == [0, 1, 0, 1]


def test_only_an_observation_that_never_changes_is_left_out():
    assert Society(Donation(), 4).observation_space.count == 4
    assert Society(Donation(), 4, partners="leave").observation_space.count == 20
    inner = CoinGame()
    assert Society(inner, 4).observation_space.size == inner.observation_space.size + 2


def test_identities_inside_a_society_show_the_partner():
    game = Society(Identified(Donation(), 4), 4)
    state = game.reset(KEY)
    np.testing.assert_array_equal(game.observe(state)[:, 6:10].argmax(1), state.pairs.partner)


SOCIETIES = {
    "gifts": lambda: Society(Gifts(Donation(), 1), 5, partners="leave", norm="L1", **ERRORS),
    "choose": lambda: Society(Donation(), 5, partners="choose", graph=Ring(), assessment="private"),
    "coin": lambda: Society(CoinGame(), 4, partners="leave"),
    "continuous": lambda: Society(Cournot(), 4, graph=Ring()),
}


@pytest.mark.parametrize("name", slow_except(SOCIETIES, "gifts"))
def test_it_is_a_valid_game(name):
    check_game(SOCIETIES[name]())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"game": CoinGame(agents=3)}, "3 seats"),
        ({"norm": "kindness"}, "choose from"),
        ({"norm": [[0, 1], [0, 1]]}, "donor"),
        ({"norm": np.full((2, 2, 2), 2)}, "at most 1"),
        slow({"game": CoinGame(), "norm": "shunning"}, "metric cooperation"),
        ({"game": Countdown(), "execution_error": 0.1}, "no choice to give"),
        ({"game": Gifts(Messages(Donation(), 2), 1)}, "no one would hear"),
        ({"candidates": 3}, "would be ignored"),
        ({"partners": "choose", "candidates": 4}, "only 3 others"),
        ({"graph": Adjacency([[1], [2], [3], [0]])}, "both ways"),
    ],
)
def test_what_cannot_work_is_refused(settings, message):
    with pytest.raises(SettingError, match=message):
        Society(**{"game": Donation(), "agents": 4} | settings)


@pytest.mark.slow
def test_in_a_pool_a_defector_meets_the_partners_of_the_agent_that_it_replaces():
    society = Society(Donation(benefit=5, cost=1, rounds=4), 4)
    names = ["always_cooperate"] * 4 + ["always_defect"] * 4
    population = Population.mix([Agent.scripted(society, name) for name in names])
    scores = evaluate(society, population, KEY, estimator=Sampled(batch=2400))
    np.testing.assert_allclose(scores["defector"], [5 * 3 / 7] * 4 + [5 * 4 / 7] * 4, atol=0.1)
    np.testing.assert_allclose(scores["lead_over_defector"], [-1] * 4 + [0] * 4, atol=1e-5)


class Counter(Network):
    """Returns how often it has been called, and the round that its context tells."""

    def initial_memory(self):
        return jnp.zeros(()), Context()

    def __call__(self, memory, observation):
        calls, context = memory
        return (calls + 1, context), jnp.stack([calls, context.round])


def with_counter(parent):
    return type("Own", (parent,), {"scripted": lambda self: {"counter": Counter()}})()


@pytest.mark.parametrize(
    ("partners", "calls_remembered"), [("random", [0, 0]), ("choose", [0, 0]), ("leave", [0, 5])]
)
def test_a_strategy_starts_afresh_with_each_partner(partners, calls_remembered):
    society = Society(with_counter(Donation), 4, partners=partners)
    member, start = society.scripted()["counter"], society.reset(KEY)
    going_on = eqx.tree_at(lambda state: state.games, start, jnp.zeros_like(start.games))
    memory = (jnp.array(5.0), Context(round=jnp.array(7))), None
    outputs = [member(memory, society.observe(state)[0])[1] for state in (start, going_on)]
    assert [each[:2].tolist() for each in outputs] == [[calls, 7] for calls in calls_remembered]


def test_a_strategy_that_cannot_tell_when_to_start_afresh_is_refused_when_it_plays():
    society = Society(CoinGame(), 4, partners="leave")
    strategies, seen = society.scripted(), jnp.zeros(society.observation_space.size)
    assert strategies["always_defect"](None, seen)[0] is None
    with pytest.raises(SettingError, match="cannot tell when its partner is new"):
        strategies["tit_for_tat"](strategies["tit_for_tat"].initial_memory(), seen)


def test_a_refused_strategy_hides_no_fault_from_the_check():
    own = type("Own", (Society,), {"figures": lambda self: {"ranks.gif": print}})
    with pytest.raises(GameError, match=r"must end in \.png"):
        check_game(own(CoinGame(), 4, partners="leave"))
