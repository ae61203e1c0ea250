"""Groups that keep to their seats, and groups that share weights."""

import dataclasses
import functools
import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pola_eqx import (
    LOLA,
    POLA,
    PPO,
    Algorithm,
    ContributionGame,
    Everyone,
    Exact,
    Frozen,
    Game,
    Group,
    MatrixGame,
    Modelling,
    Modules,
    Naive,
    ObservationSpace,
    PerAgent,
    Pool,
    Population,
    Ring,
    Roster,
    Sampled,
    Seating,
    SelfPlay,
    SettingError,
    TrainState,
    Transition,
    evaluate,
    nash_gain,
    probe,
    seat,
    train,
)
from pola_eqx.agents.draws import nth_table
from pola_eqx.agents.groups import trained_seats
from pola_eqx.config.modules import experiment_from
from tests.helpers import KEY, TABLE, slow, weights

SAMPLED = Sampled(batch=64)
MARKET = [Group("sellers", 4, seats=[2]), Group("buyers", 7, seats=[0, 1], share_weights=True)]
STALL = [Group("seller", seats=[2]), Group("buyers", 2, seats=[0, 1], share_weights=True)]
UNEQUAL = MatrixGame(payoffs=[[[0, 0], [1, 5]], [[2, 8], [0, 0]]], rounds=2)


class Market(Game):
    """No one sees their seat. Action 1 pays 3 in seat 0, and costs 1 in seat 1 and 2 in seat 2."""

    observation_space = property(lambda self: ObservationSpace(1, 1, (0,)))
    actions = property(lambda self: 2)

    def reset(self, key):
        return jnp.zeros(())

    def observe(self, state):
        return jnp.ones((3, 1))

    def step(self, state, actions, key):
        return Transition(state, actions * jnp.array([3.0, -1.0, -2.0]))


GAME = Market(agents=3, rounds=2)


def grouped(game, groups, count=None, critic=None):
    count = count or sum(group.count for group in groups)
    return Population.create(game, policy=TABLE, critic=critic, count=count, groups=groups, key=KEY)


def trained(game, learner, population, updates=1):
    return train(game, learner, TrainState.create(game, learner, population, KEY), updates)[0]


NAIVE = Naive(estimator=SAMPLED, outer_rate=0.2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("groups", "learner"),
    [
        (STALL, NAIVE),
        (MARKET, Pool(PerAgent([NAIVE] * 11), past=1, snapshots=3)),
        slow(STALL, PPO(estimator=SAMPLED, outer_rate=0.1)),
        slow(STALL, LOLA(estimator=SAMPLED, outer_rate=0.2)),
        slow(STALL, Modelling(NAIVE, policy=TABLE, critic=TABLE, batches=1)),
        slow(MARKET, POLA(estimator=SAMPLED, outer_rate=0.2, outer_steps=2, outer_beta=0.1)),
    ],
)
def test_shared_weights_follow_the_sum_of_their_seats_even_under_adam(groups, learner):
    population = trained(GAME, learner, grouped(GAME, groups, critic=TABLE), 30).population
    assert population.groups == tuple(groups)
    chances, sellers = jax.nn.softmax(population.agents.policy.table)[:, 0, 1], groups[0].count
    assert chances[:sellers].max() < 0.1 and chances[sellers:].min() > 0.9
    assert len({weights(agent).tobytes() for agent in population[sellers:]}) == 1
    assert len({weights(agent).tobytes() for agent in population[:sellers]}) == sellers


def test_a_shared_step_is_the_mean_of_the_seats_own_steps():
    rule = Naive(estimator=Exact(), optimizer="sgd", outer_rate=0.5)
    together = rule.init(UNEQUAL, grouped(UNEQUAL, [Group("all", 2, share_weights=True)]), KEY)
    shared, apart = (
        trained(UNEQUAL, rule, each).population.agents.policy.table
        for each in (together, together.annotate(groups=[]))
    )
    assert np.abs(apart[0] - apart[1]).max() > 0.1
    np.testing.assert_allclose(shared, np.tile(apart.mean(0), (2, 1, 1)), atol=1e-5)


@pytest.mark.parametrize("rule", [PPO(estimator=SAMPLED), slow(LOLA(estimator=SAMPLED))])
def test_a_shared_batch_reaches_agents_whose_seats_are_in_another_order(rule):
    in_order = grouped(GAME, [Group("a", 2, seats=[0, 1]), Group("b", seats=[2])], critic=TABLE)
    expected, moved = (trained(GAME, rule, x).population for x in (in_order, in_order[[2, 0, 1]]))
    np.testing.assert_allclose(weights(moved.agents), weights(expected[[2, 0, 1]].agents), 1e-6)


def test_selections_and_mixes_keep_their_groups():
    population = grouped(GAME, MARKET)
    mixed = Population.mix([population[9:], population[:1], population[0]])
    buyers, sellers = (
        dataclasses.replace(x, count=n) for x, n in zip(MARKET[::-1], (2, 1), strict=True)
    )
    assert mixed.groups == (buyers, sellers, Group("others"))
    with pytest.raises(IndexError, match="known before compiling"):
        eqx.filter_jit(Population.__getitem__)(population, jnp.arange(3))


def test_no_weights_are_lost_to_a_group_that_shares_them():
    first, second = (grouped(GAME, MARKET)[part] for part in (slice(6), slice(6, 8)))
    mixed = Frozen().init(GAME, Population.mix([first, second]), KEY)
    assert [group.name for group in mixed.groups] == ["sellers", "buyers", "buyers-2"]
    np.testing.assert_array_equal(weights(mixed[7]), weights(second[0]))
    np.testing.assert_array_equal(weights(first.replace(0, second[0])[0]), weights(second[0]))
    with pytest.raises(SettingError, match="hold one policy"):
        first.replace(5, second[0])


@pytest.mark.parametrize("graph", [Everyone(), Ring(3)])
def test_numbered_tables_are_each_allowed_table_once(graph):
    groups = Group("a", 3, seats=[0, 1]), Group("b", 2, seats=[2, 3]), Group("c", 2)
    seats = trained_seats(groups, 7, 4)
    for agent, own in [(1, 1), (4, 2), (6, 0)]:
        table = functools.partial(nth_table, seats, graph, jnp.array(agent), jnp.array(own))
        rows, chances = map(np.asarray, jax.vmap(table)(jnp.arange(200)))
        allowed = [x for x in itertools.permutations(range(7), 4) if seats[x, range(4)].all()]
        assert sorted(map(tuple, rows[chances > 0])) == [x for x in allowed if x[own] == agent]
        assert chances.sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("rows", "focal", "message"),
    [
        ([0, 1, 4], 0, "row 0 may not sit in seat 0"),
        ([4, 5, 99], 0, "rows"),
        ([4, 5, 0], 3, "focal"),
    ],
)
def test_a_table_that_cannot_be_is_refused(rows, focal, message):
    with pytest.raises(SettingError, match=message):
        seat(GAME, Roster.of(GAME, grouped(GAME, MARKET)), rows, focal)


def test_scores_against_copies_are_left_out_where_seats_differ():
    pair, pool = grouped(UNEQUAL, [], 2), grouped(GAME, MARKET)
    assert "vs_copy" not in evaluate(UNEQUAL, pair, KEY, estimator=Exact(), vs_copy=True)
    assert "vs_copy" not in eqx.filter_eval_shape(evaluate, GAME, pool, KEY)
    with pytest.raises(SettingError, match="copies in every seat"):
        nash_gain(UNEQUAL, pair, KEY)
    # Traced payoffs may or may not be symmetric.
    score = eqx.filter_jit(lambda x: evaluate(x, pair, KEY, estimator=Exact(), vs_copy=True))
    assert np.isnan(score(UNEQUAL)["vs_copy"]).all()
    equal = MatrixGame(payoffs=np.ones((2, 2, 2)), rounds=2)
    np.testing.assert_allclose(score(equal)["vs_copy"], 1, atol=1e-5)


def test_an_agent_is_probed_with_what_its_own_seat_sees():
    class Flipped(ContributionGame):
        def observe(self, state):
            seen = super().observe(state)
            return jnp.stack([seen[0], seen[0]])  # seat 1 is shown its own action second

    population = grouped(game := Flipped(), [], 2)
    chances = jax.nn.softmax(population.agents.policy.table)[..., 1]
    np.testing.assert_allclose(
        probe(game, population, ["CD"])["CD"], [chances[0, 2], chances[1, 1]], 1e-5
    )


def test_a_draw_outside_a_groups_seats_fails_the_seed():
    class Anywhere(Pool):
        def draw(self, game, population, index, key):
            return Seating(jnp.array(0), (index + jnp.arange(1, 3)) % len(population))

    population = grouped(GAME, [Group("sellers", 2, seats=[2])], 5)
    assert trained(GAME, Anywhere(NAIVE), population).failed.any()


class Idle(Algorithm):
    def init(self, game, population, key):
        return population

    def step(self, game, population, key):
        return population, {}


@pytest.mark.parametrize(
    ("groups", "count", "learner", "message"),
    [
        ([Group("a", 4, seats=[0, 1])], 4, NAIVE, "no agent may take seat 2"),
        ([Group("a", seats=[3])], 4, NAIVE, "seats 0 to 2, and not 3"),
        ([Group("a", seats=[0, 1])], 3, NAIVE, "one seat of its own"),
        ([Group("a", seats=[0]), Group("b", seats=[0])], 3, NAIVE, "group.b.seats: at one table"),
        ([Group("a", 3, seats=[2]), Group("b", seats=[0, 1])], 4, NAIVE, r"seats \[0, 1\]"),
        (MARKET, 11, Pool(NAIVE, graph=Ring()), "too few of its neighbours"),
        (STALL, 3, SelfPlay(NAIVE), "whatever a group says"),
        ([], 3, PerAgent([Frozen(), SelfPlay(NAIVE), SelfPlay(NAIVE)]), "seats that are not its"),
        (STALL, 3, PerAgent([NAIVE, NAIVE, Frozen()]), "its agents' rules differ"),
        (STALL, 3, Naive(order="turns"), "cannot take turns"),
        (STALL, 3, Idle(), "Idle would ignore its seats"),
    ],
)
def test_what_cannot_be_seated_is_refused(groups, count, learner, message):
    with pytest.raises(SettingError, match=message):
        trained(GAME, learner, grouped(GAME, groups, count))


@pytest.mark.parametrize("seats", [[], [0, 0], [-1], [0.5], [True], 2, "0"])
def test_bad_seats_are_refused(seats):
    with pytest.raises(SettingError, match=r"group\.a\.seats: expected a list of different seats"):
        Group("a", seats=seats)


def test_a_run_tells_apart_the_groups_of_two_populations():
    mixed = Population.mix([grouped(GAME, [], 1), *[grouped(GAME, STALL)] * 2])
    experiment = experiment_from(Modules(GAME, NAIVE, mixed), {})
    names = ["others-2", "seller", "buyers", "seller-2", "buyers-2"]
    assert [group.name for group in experiment.setup.groups] == names
    assert experiment.settings["group.buyers-2.seats"] == [0, 1]


def test_agents_that_share_weights_reach_polas_tolerance_together():
    class Uneven(POLA):
        def divergence(self, play, old, new):
            own, other = play.returns()
            return jnp.where(own > other, 1, 0.01) * super().divergence(play, old, new)

    settings = {"inner_steps": 0, "outer_steps": 200, "outer_rate": 0.02, "outer_beta": 20}
    rule = Uneven(estimator=Exact(), optimizer="sgd", outer_tolerance=1e-5, **settings)
    groups = [Group("both", 2, share_weights=True)]
    start = rule.init(
        UNEQUAL, Population.create(UNEQUAL, policy=TABLE, groups=groups, key=KEY), KEY
    )
    stopped, metrics = eqx.filter_jit(rule.step)(UNEQUAL, start, KEY)
    first, second = metrics["outer_steps"].astype(int).tolist()
    assert 1 < first == second < 200
    fixed = dataclasses.replace(rule, outer_steps=first, outer_tolerance=None)
    expected, _ = eqx.filter_jit(fixed.step)(UNEQUAL, start, KEY)
    np.testing.assert_allclose(weights(stopped.agents), weights(expected.agents), atol=1e-5)
