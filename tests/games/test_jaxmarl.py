"""The adapter, on the real package."""

import dataclasses
import json
import tomllib
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pola_eqx import LOLA, MLP, Gaussian, JaxMARL, Lineup, Sampled, SettingError, check_game
from pola_eqx.config.experiment import load_experiment
from pola_eqx.estimators.episodes import draw_randomness, play_episodes
from pola_eqx.games.check import check_structure
from tests.helpers import KEY, flat, population_for, step
from tests.runs.helpers import finish, launch

pytestmark = [
    pytest.mark.filterwarnings("ignore::DeprecationWarning"),
    pytest.mark.usefixtures("jaxmarl"),
]
NETWORK = partial(MLP, hidden=5)


def test_an_episode_is_the_environments_own_and_stops_where_it_ends(jaxmarl):
    options = {"max_steps": 4}
    game = JaxMARL(name="MPE_simple_spread_v3", options=options, agents=3, rounds=7)
    population = population_for(game, policy=NETWORK, critic=NETWORK)
    play = play_episodes(game, Lineup.of(population.agents.policy), 2, KEY)

    environment, keys = jaxmarl.make(game.name, **options), draw_randomness(game, 2, KEY)[1][:, 1]
    names, (seen, state), played = environment.agents, environment.reset(keys[0]), 0
    done = {"__all__": False}
    while not done["__all__"]:
        expected = [seen[name] for name in names]
        np.testing.assert_allclose(play.observations[:, played, 1], expected, atol=1e-5)
        actions = dict(zip(names, play.actions[:, played, 1], strict=True))
        seen, state, paid, done, _ = environment.step_env(keys[played + 1], state, actions)
        np.testing.assert_allclose(play.rewards[:, played, 1], [paid[n] for n in names], atol=1e-5)
        played += 1
    assert play.live[:, 1].tolist() == [True] * played + [False] * (8 - played)
    assert played < 7 and not play.rewards[:, played:].any()


def test_a_shaper_learns_in_its_coin_game():
    game, learner = JaxMARL(name="coin_game", rounds=11), LOLA(estimator=Sampled(batch=7))
    check_game(game)
    before = population_for(game, learner, NETWORK, NETWORK)
    change = flat(step(learner, game, before)[0].agents.policy) - flat(before.agents.policy)
    assert np.isfinite(change).all() and change.any()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"name": "nothing"}, "name: choose from"),
        ({"name": "MPE_simple_spread_v3"}, "agents: MPE_simple_spread_v3 has 3, got 2"),
        ({"name": "MPE_simple_push_v3", "options": {"max_step": 9}}, "would ignore 'max_step'"),
        ({"name": "MPE_simple_push_v3", "options": {"action_type": "any"}}, "cannot be made"),
        ({"name": "MPE_simple_v3"}, "has only one agent"),
        ({"name": "LearnedPolicyEnemySMAX"}, "needs a trained Flax network"),
        ({"name": "coin_game", "options": {"size": 9}}, "options: coin_game cannot be made"),
    ],
)
def test_what_does_not_fit_is_refused(settings, message):
    with pytest.raises(SettingError, match=message):
        JaxMARL(**settings)


def test_its_greeting_stays_out_of_a_shown_experiment():
    shown = finish(launch("show", "quick", "game.kind=jaxmarl", "game.name=coin_game"))
    assert tomllib.loads(shown)["game"]["name"] == "coin_game"


def test_storm_pays_the_matrix_for_pure_inventories():
    game = JaxMARL(name="storm_2p")
    state, interact, stay = game.reset(KEY), 4, 3
    step_once = jax.jit(game.step)
    for first, second, paid in [(0, 0, [3, 3]), (0, 1, [0, 5]), (1, 0, [5, 0]), (1, 1, [1, 1])]:
        held = 2 * jnp.eye(2, dtype=state.inner.red_inventory.dtype)
        inner = state.inner.replace(
            red_pos=jnp.array([3, 3, 0], state.inner.red_pos.dtype),  # facing the other
            blue_pos=jnp.array([3, 4, 2], state.inner.red_pos.dtype),
            red_inventory=held[first],
            blue_inventory=held[second],
            grid=jnp.zeros_like(state.inner.grid).at[3, 3].set(1).at[3, 4].set(2),
        )
        before = dataclasses.replace(state, inner=inner)
        result = step_once(before, jnp.array([interact, stay]), KEY)
        assert result.rewards.tolist() == paid
        assert result.metrics["interactions"].tolist() == [1, 1]
    assert set(game.observation_space.unflatten(state.observations[0])) == {
        "observation",
        "inventory",
    }


@pytest.mark.filterwarnings("ignore::FutureWarning")  # from within `storm`
@pytest.mark.parametrize("name", ["storm", "storm_np"])
def test_the_other_storms_show_each_seat_an_image(name):
    game = JaxMARL(name=name)
    check_structure(game)
    assert (5, 5) in [part.shape[:2] for part in game.observation_space.layout]


def test_seats_with_different_actions_keep_to_their_own():
    game = JaxMARL(name="MPE_simple_speaker_listener_v4", rounds=5)
    population = population_for(game, policy=NETWORK, critic=None)
    play = play_episodes(game, Lineup.of(population.agents.policy), 31, KEY)
    assert play.actions.max((1, 2)).tolist() == [2, 4]


def test_masks_are_the_environments_until_an_agent_ends(jaxmarl):
    game, environment = JaxMARL(name="SMAX", agents=10), jaxmarl.make("SMAX")
    state = jax.jit(game.reset)(KEY)
    offered = environment.get_avail_actions(state.inner)
    state = dataclasses.replace(state, ended=jnp.arange(10) == 3)
    masks = np.array(jax.jit(game.action_masks)(state))
    expected = np.array([offered[name] for name in environment.agents], dtype=bool)
    assert not expected.all() and masks[3].sum() == 1 and expected[3].sum() > 1
    np.testing.assert_array_equal(np.delete(masks, 3, 0), np.delete(expected, 3, 0))


def test_one_option_can_be_overridden_alone(tmp_path):
    (tmp_path / "mine.toml").write_text(
        'extends = "quick"\nagents = 3\n[game]\nkind = "jaxmarl"\nname = "MPE_simple_spread_v3"\n'
        "options = { max_steps = 9, local_ratio = 0.25 }"
    )
    overrides = ["game.options.max_steps=4", "game.options.action_type=Continuous"]
    game = load_experiment(str(tmp_path / "mine.toml"), overrides).setup.game
    options = {"max_steps": 4, "local_ratio": 0.25, "action_type": "Continuous"}
    assert json.loads(game.options) == options
    assert game.action_distribution == Gaussian(5, low=0, high=1)
