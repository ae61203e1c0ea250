import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pola_eqx import (
    AxisError,
    Chicken,
    ChickenCoop,
    CoinGame,
    ContributionGame,
    Exact,
    Identified,
    Lineup,
    MatrixGame,
    Sampled,
    SettingError,
    Trembling,
    check_game,
)
from pola_eqx.core.axes import tree_broadcast
from tests.helpers import KEY, population_for

PAIR = ContributionGame(rounds=3)


@pytest.mark.parametrize(
    "game",
    [
        Identified(Trembling(ContributionGame(agents=3, rounds=3), 0.1), np.int64(5)),
        Trembling(Identified(CoinGame(rounds=3), 5, tag_size=np.int64(3)), 0.1),
        Identified(Chicken(), 48),
    ],
    ids=["one-hot", "tags", "chicken"],
)
def test_wrapped_games_are_sound(game):
    check_game(game)  # which raises at any fault


def test_co_players_are_shown_in_cyclic_order_and_every_table_has_its_own_rows():
    game = Identified(ContributionGame(agents=3, observation="share"), 4)

    def seen(identities):
        return game.at_table(identities).observe(game.reset(KEY))

    nobody, one, three = [0, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 1]
    shown = jax.jit(seen)(jnp.array([3, -1, 1]))[:, 2:]
    assert shown.tolist() == [nobody + one, one + three, three + nobody]
    np.testing.assert_array_equal(game.observe(game.reset(KEY)), seen(jnp.arange(3)))

    tables = jnp.array([[0, a - 1, b - 1] for a, b in np.ndindex(5, 5)])
    rows = np.array(jax.vmap(seen)(tables)[:, 0]) @ game.observation_space.strides
    assert len(set(rows)) == 25
    assert rows.max() < game.observation_space.count


def test_tags_are_distinct_and_the_same_in_any_population():
    small, large = (Identified(PAIR, agents, tag_size=3) for agents in (5, 1024))
    assert small.observation_space.size == large.observation_space.size == 9
    tags = np.array(large.tags(jnp.arange(-1, 1024)))
    assert len(np.unique(tags.round(2), axis=0)) == 1025
    np.testing.assert_array_equal(small.tags(jnp.arange(-1, 5)), tags[:6])


def test_scripted_strategies_ignore_identities():
    game = Identified(PAIR, 5).at_table(jnp.array([4, 3]))
    scripted = game.scripted()
    lineup = Lineup(scripted["tit_for_tat"], tree_broadcast(scripted["always_defect"], 1), 0)
    play = Sampled(batch=2).play(game, lineup, KEY)
    assert play.actions[0, :, 0].tolist() == [1, 0, 0]


def test_a_tremble_is_any_other_action_alike():
    game = Trembling(MatrixGame(payoffs=np.ones((3, 3, 2))), 0.3)
    step = jax.vmap(lambda key: game.step(game.reset(key), jnp.array([0, 2]), key).state)
    first, second = np.array(jax.jit(step)(jax.random.split(KEY, 20_011))).T
    shares = np.bincount(3 * first + second).reshape(3, 3) / 20_011
    np.testing.assert_allclose(shares, np.outer([0.7, 0.15, 0.15], [0.15, 0.15, 0.7]), atol=0.01)


def test_exact_and_sampled_chicken_agree_under_both_wrappers():
    game = Trembling(Identified(Chicken(rounds=3), 5), 0.2).at_table(jnp.array([4, 2]))
    lineup = Lineup.of(population_for(game).agents.policy)
    exact = eqx.filter_jit(Exact(discount=0.9999).play)(game, lineup, KEY)
    sampled = Sampled(batch=20_011).play(game, lineup, KEY)
    assert sampled.live[:, 0].tolist() == [True, True, True, False]
    np.testing.assert_allclose(exact.returns(), sampled.returns(), atol=0.2)
    rates = [play.per_round(play.metrics["hawk_rate"]) for play in (exact, sampled)]
    np.testing.assert_allclose(*rates, atol=0.01)


def test_chicken_pays_as_chicken_coop():
    paid = [Chicken().rewards(jnp.array(joint)).tolist() for joint in np.ndindex(2, 2)]
    assert paid == [[-10, -10], [5, -2], [-2, 5], [0, 0]]


def test_trembling_has_finite_second_derivatives_at_certain_policies():
    chain = Trembling(PAIR, 0.0).chain()

    def reward(logit):
        log_policy = jnp.broadcast_to(jax.nn.log_softmax(jnp.array([-logit, logit])), (5, 2)).T
        total = chain.term(jnp.array(0), log_policy) + chain.term(jnp.array(1), log_policy)
        return chain.rewards(jnp.array(0), log_policy, total)[-1]

    assert jax.jit(jax.hessian(reward))(50.0) == pytest.approx(0, abs=1e-6)


def test_a_wrapper_stands_for_its_inner_game():
    game = Trembling(Identified(Chicken(), 5), 0.1)
    longer = dataclasses.replace(game, rounds=7)
    assert eqx.tree_equal(longer, Trembling(Identified(Chicken(rounds=7), 5), 0.1))
    assert (game.population_size, game.population, longer.game.game.rounds) == (5, 5, 7)
    assert Identified(PAIR, 3).factor == PAIR.factor
    with pytest.raises(AttributeError, match="grid"):
        _ = game.grid


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Trembling(PAIR, 1.5), "chance: must be at most 1"),
        (lambda: Trembling(PAIR, 0.1, agents=3), "the inner game's 2"),
        (lambda: Identified(PAIR, 1), "at least the game's 2 seats"),
        (lambda: Identified(PAIR, 3, tag_size=0), "tag_size: must be at least 1"),
        (lambda: Identified(ChickenCoop(agents=4), 6), "the inner game needs 4"),
        (lambda: Identified(PAIR, 3).at_table(jnp.array([0, 3])), "must be at most 2"),
        (lambda: Identified(PAIR, 3).at_table(jnp.arange(3)), "each of 2 seats"),
        (lambda: Chicken(agents=4), "in a pool"),
    ],
)
def test_bad_settings_are_refused(make, message):
    with pytest.raises((SettingError, AxisError), match=message):
        make()
