"""Whom an agent meets in a pool, as its rule sees it."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pola_eqx import (
    MLP,
    PPO,
    Adjacency,
    Cliques,
    ContributionGame,
    Cournot,
    Everyone,
    Exact,
    Identified,
    Lattice,
    Learner,
    Lineup,
    Naive,
    Pool,
    Population,
    Ring,
    Sampled,
    Seating,
    SettingError,
    Tabular,
    TrainState,
    train,
)
from pola_eqx.matchmaking.seating import Past
from tests.helpers import KEY, TABLE

GAME = ContributionGame(rounds=3)
DRAWS = 3000


class Spy(Learner):
    """Reports whom it meets at many outer steps. Agent i carries i + 1 as its badge."""

    def improve(self, game, agent, others, seat, key):
        return agent, {"badge": others.data["badge"][0]}

    def improve_in_pool(self, agent, co_players, key):
        def look(step):
            table = co_players(step)
            return {
                "seat": table.seat,
                "badge": table.others.data["badge"],
                "age": table.others.updates,
                "first_logits": eqx.filter_vmap(lambda policy: first_logits(table.game, policy))(
                    table.others.policy
                ),
                "identities": getattr(table.game, "identities", jnp.zeros(())),
            }

        return dataclasses.replace(agent, learner_state=jax.vmap(look)(jnp.arange(DRAWS))), {}

    def initial_state(self, game, agent, key):
        others = game.agents - 1
        return {
            "seat": jnp.zeros(DRAWS, int),
            "badge": jnp.zeros((DRAWS, others), int),
            "age": jnp.zeros((DRAWS, others), int),
            "first_logits": jnp.zeros((DRAWS, others, game.actions)),
            "identities": jnp.zeros((DRAWS, game.agents), int)
            if isinstance(game, Identified)
            else jnp.zeros(DRAWS),
        }


def first_logits(game, policy):
    return policy(policy.initial_memory(), game.observe(game.reset(KEY))[0])[1]


def trained(pool, agents, game=GAME, updates=1):
    badges = {"badge": np.arange(agents) + 1}
    population = Population.create(game, policy=TABLE, count=agents, data=badges, key=KEY)
    return train(game, pool, TrainState.create(game, pool, population, KEY), updates)


def seen(pool, agents, game=GAME, updates=1):
    state = trained(pool, agents, game, updates)[0].population.agents.learner_state
    return jax.device_get(getattr(state, "inner", state))


def shares(values, count):
    return np.bincount(np.ravel(values), minlength=count) / np.size(values)


def test_partners_come_with_the_stated_chances():
    scripted = {"always_defect": 1, "always_cooperate": 2}
    met = seen(Pool(Spy(), present=3, past=4, scripted=scripted, snapshots=4), 5, updates=8)
    is_scripted = met["badge"] == 0
    cooperates = met["first_logits"].argmax(-1) == 1
    assert (is_scripted & cooperates).mean() == pytest.approx(0.2, abs=0.015)
    assert (is_scripted & ~cooperates).mean() == pytest.approx(0.1, abs=0.015)
    # Before the eighth update, the present is at 7, and the snapshots are at 0, 2, 4 and 6.
    ages = shares(met["age"][~is_scripted], 8) * 0.7
    np.testing.assert_allclose(ages, [0.1, 0, 0.1, 0, 0.1, 0, 0.1, 0.3], atol=0.015)
    assert (ages[[1, 3, 5]] == 0).all()
    np.testing.assert_allclose(shares(met["seat"], 2), 0.5, atol=0.015)


@pytest.mark.parametrize(
    ("graph", "seats", "neighbours_of_4"),
    [
        (Everyone(), 4, [0, 1, 2, 3, 5, 6, 7, 8]),
        (Ring(reach=2), 3, [2, 3, 5, 6]),
        (Lattice(), 2, [1, 3, 5, 7]),
        (Cliques(3), 3, [3, 5]),
        (Adjacency([[1], [0], [0], [0], [8, 0, 2], [0], [0], [0], [0]]), 2, [0, 2, 8]),
    ],
)
def test_partners_are_distinct_neighbours_drawn_evenly(graph, seats, neighbours_of_4):
    game = ContributionGame(agents=seats, observation="share")
    partners = seen(Pool(Spy(), graph=graph), 9, game)["badge"] - 1
    expected = np.isin(np.arange(9), neighbours_of_4) / len(neighbours_of_4)
    for place in range(seats - 1):
        found = shares(partners[4, :, place], 9)
        np.testing.assert_array_equal(found > 0, expected > 0)
        np.testing.assert_allclose(found, expected, atol=0.03)
    assert (np.diff(np.sort(partners, axis=-1), axis=-1) > 0).all()
    assert (partners != np.arange(9)[:, None, None]).all()


def test_the_game_is_told_who_sits_where():
    game = Identified(ContributionGame(agents=3, observation="share"), population=5)
    met = seen(Pool(Spy(), scripted={"always_defect": 0.3}), 5, game)
    from_own_seat = (met["seat"][..., None] + np.arange(3)) % 3
    by_role = np.take_along_axis(met["identities"], from_own_seat, axis=-1)
    assert (by_role[..., 0] == np.arange(5)[:, None]).all()
    np.testing.assert_array_equal(by_role[..., 1:], met["badge"] - 1)


@pytest.mark.parametrize("room", [2, 3, 4, 7])
def test_the_past_is_spread_evenly_from_the_first_update(room):
    agent = Population.create(GAME, policy=TABLE, key=KEY)[0]
    past, record = Past.begin(agent, room), eqx.filter_jit(Past.after_update)
    for update in range(1, 40):
        past = record(past, dataclasses.replace(agent, updates=jnp.array(update)))
        kept = np.asarray(past.snapshots.updates)[: int(past.kept)].tolist()
        assert kept == list(range(0, update + 1, int(past.stride)))
        assert min(update, room // 2) < len(kept) <= room


class NextInLine(Pool):
    def draw(self, game, population, index, key):
        return Seating(jnp.array(0), (index[None] + 1) % len(population))


def test_a_subclass_draws_in_its_own_way():
    once = seen(NextInLine(Spy(), redraw="update"), 5)["badge"]
    assert (once[..., 0] == np.array([[2], [3], [4], [5], [1]])).all()


@pytest.mark.parametrize(
    ("seating", "message"),
    [
        (lambda one: one, "must return a Seating"),
        (lambda one: Seating(one[0], jnp.tile(one, 2)), "must choose 1 co-players, got 2"),
        (lambda one: Seating(one[0], one, snapshots=one), "pool.past: must be set"),
        (lambda one: Seating(one[0], one, strategies=one), "pool.scripted: must be set"),
    ],
)
def test_a_draw_that_cannot_be_seated_is_refused(seating, message):
    class Wrong(Pool):
        def draw(self, game, population, index, key):
            return seating(jnp.zeros(1, int))

    with pytest.raises(SettingError, match=message):
        trained(Wrong(Spy()), 5)


@pytest.mark.parametrize("rule", [Naive, PPO])
def test_a_draw_of_someone_who_is_not_there_fails_the_seed(rule):
    class OffTheEnd(Pool):
        def draw(self, game, population, index, key):
            return Seating(jnp.array(0), index[None] + 1)

    game, pool = ContributionGame(rounds=2), OffTheEnd(rule(estimator=Sampled(batch=2)))
    population = Population.create(game, policy=Tabular, critic=Tabular, count=3, key=KEY)
    state, _ = train(game, pool, TrainState.create(game, pool, population, KEY), 1)
    assert state.failed.tolist() == [False, False, True]


class Earnings(Learner):
    """Reports what two defectors would earn a round at its table."""

    def improve(self, game, agent, others, seat, key):
        defector = game.scripted()["always_defect"]
        play = Exact().play(game, Lineup(defector, defector, seat), key)
        return agent, {"reward": play.per_round(play.rewards[0])}


def test_continuous_actions_cannot_tremble():
    population = Population.create(Cournot(), policy=MLP, key=KEY)
    with pytest.raises(SettingError, match=r"pool\.trembles: .* discrete"):
        TrainState.create(Cournot(), Pool(Earnings(), trembles=0.25), population, KEY)


def test_actions_tremble_in_training():
    _, metrics = trained(Pool(Earnings(), trembles=0.25), 2)
    np.testing.assert_allclose(metrics["reward"], 0.25 * 0.33, atol=1e-4)
