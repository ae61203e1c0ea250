import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pola_eqx import CoinGame, Lineup, SettingError
from pola_eqx.core.axes import tree_broadcast
from pola_eqx.estimators.episodes import play_episodes
from pola_eqx.games.coin import DOWN, LEFT, RIGHT, UP, CoinState
from tests.helpers import KEY

GAME = CoinGame()


def state(cells, coin, owner):
    return CoinState(jnp.asarray(cells), jnp.asarray(coin), jnp.asarray(owner))


@pytest.mark.parametrize(
    ("actions", "rewards"),
    [
        ([RIGHT, UP, UP], [1, 0, 0]),
        ([UP, LEFT, UP], [-2, 1, 0]),
        ([RIGHT, LEFT, UP], [-1, 1, 0]),
        ([UP, LEFT, DOWN], [-4, 1, 1]),
        ([UP, UP, UP], [0, 0, 0]),
    ],
)
def test_payoffs_and_ownership(actions, rewards):
    # The coin is at the top, in the middle. The third agent reaches it round the torus.
    result = eqx.filter_jit(CoinGame(agents=3).step)(
        state([0, 2, 7], 1, 0), jnp.array(actions), KEY
    )
    assert result.rewards.tolist() == rewards
    assert (result.state.owner, result.state.coin == 1) == (
        (1, False) if any(rewards) else (0, True)
    )
    assert result.metrics["own_coins"].tolist() == [actions[0] == RIGHT, 0, 0]
    assert result.metrics["stolen_coins"].tolist() == [0, *rewards[1:]]


def test_swapping_seats_swaps_the_outcome_in_every_state():
    def outcome(case, order):
        owner = jnp.array(order)[case[3]]
        before = state(case[:2][jnp.array(order)], case[2], owner)
        result = GAME.step(before, case[4:][jnp.array(order)], KEY)
        return result.rewards, GAME.observe(before), GAME.observe(result.state)

    cases = jnp.array(list(itertools.product(*map(range, (9, 9, 9, 2, 4, 4)))))
    straight, swapped = (
        jax.jit(jax.vmap(lambda c, o=o: outcome(c, o)))(cases) for o in ([0, 1], [1, 0])
    )
    for one, other in zip(straight, swapped, strict=True):
        np.testing.assert_array_equal(one, other[:, ::-1])
    numbers = np.array(straight[1][:, 0]) @ GAME.observation_space.strides
    assert np.unique(numbers).tolist() == list(range(GAME.observation_space.count))


@pytest.mark.parametrize(("actions", "occupied"), [([RIGHT, LEFT], [1]), ([RIGHT, DOWN], [1, 5])])
def test_a_coin_reappears_uniformly_on_the_free_cells(actions, occupied):
    keys = jax.random.split(KEY, 20_000)
    step = jax.vmap(lambda key: GAME.step(state([0, 2], 1, 0), jnp.array(actions), key).state.coin)
    coins = jax.jit(step)(keys)
    shares = np.bincount(coins, minlength=9) / len(keys)
    assert not shares[occupied].any()
    np.testing.assert_allclose(np.delete(shares, occupied), 1 / (9 - len(occupied)), atol=0.01)


def test_an_episode_starts_uniformly_with_the_coin_on_a_free_cell():
    start = jax.device_get(jax.jit(jax.vmap(GAME.reset))(jax.random.split(KEY, 20_000)))
    assert (start.cells != start.coin[:, None]).all()
    for values, count in ((start.cells @ [9, 1], 81), (start.coin * 2 + start.owner, 18)):
        np.testing.assert_allclose(np.bincount(values) / 20_000, 1 / count, rtol=0.25)


def test_the_observation_is_self_other_own_coin_others_coin():
    seen = GAME.observe(state([0, 5], 7, 1))
    assert np.flatnonzero(seen[0]).tolist() == [0, 9 + 5, 27 + 7]
    assert np.flatnonzero(seen[1]).tolist() == [5, 9 + 0, 18 + 7]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("focal", "other", "rewards"),
    [
        ("always_cooperate", "always_cooperate", [0.347, 0.347]),
        pytest.param("always_defect", "always_defect", [0, 0], marks=pytest.mark.slow),
    ],
)
def test_scripted_strategies_earn_what_they_do_in_loqas_code(focal, other, rewards):
    scripted = GAME.scripted()
    for seat in jnp.arange(2):
        play = play_episodes(
            GAME, Lineup(scripted[focal], tree_broadcast(scripted[other], 1), seat), 4000, KEY
        )
        np.testing.assert_allclose(play.per_round(play.rewards), rewards, atol=0.01)


@pytest.mark.parametrize("grid", [3, 4])
def test_a_cooperator_moves_as_near_to_its_own_coin_and_as_far_from_anothers_as_it_can(grid):
    game = CoinGame(grid=grid)
    steps = np.array([[0, 1], [0, -1], [1, 0], [-1, 0]])
    policy = jax.jit(
        lambda state: game.scripted()["always_cooperate"](None, game.observe(state)[0])
    )
    for coin, owner in np.ndindex(grid**2 - 1, 2):
        state = CoinState(jnp.full(2, grid**2 - 1), jnp.array(coin), jnp.array(owner))
        gaps = (np.array(divmod(coin, grid)) - (grid - 1 + steps)) % grid
        distances = np.minimum(gaps, grid - gaps).sum(1)
        assert distances[policy(state)[1].argmax()] == (max if owner else min)(distances)


def test_tit_for_tat_steals_exactly_while_its_last_reward_was_negative():
    scripted = GAME.scripted()
    lineup = Lineup(scripted["tit_for_tat"], tree_broadcast(scripted["always_defect"], 1), 0)
    play = play_episodes(GAME, lineup, 101, KEY)
    seen = play.observations[0, :-1]
    kind, thief = (
        jax.jit(jax.vmap(jax.vmap(lambda o, name=name: scripted[name](None, o)[1].argmax())))(seen)
        for name in ("always_cooperate", "always_defect")
    )
    steals = np.zeros((GAME.rounds + 1, 101), dtype=bool)
    for round_, rewards in enumerate(np.array(play.rewards[0])):
        steals[round_ + 1] = np.where(rewards == 0, steals[round_], rewards < 0)
    assert 0.1 < steals.mean() < 0.9
    np.testing.assert_array_equal(play.actions[0], np.where(steals[:-1], thief, kind))


def test_the_grid_must_have_room_for_the_coin():
    with pytest.raises(SettingError, match="grid: 3 x 3 cells are too few for 9 agents"):
        CoinGame(agents=9)
