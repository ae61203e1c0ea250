"""The adapter, on the real package."""

import dataclasses
import json
import tomllib
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pola_eqx import (
    LOLA,
    MLP,
    AxisError,
    Gaussian,
    JaxMARL,
    Lineup,
    Sampled,
    SettingError,
    check_game,
)
from pola_eqx.config.experiment import load_experiment
from pola_eqx.estimators.episodes import draw_randomness, play_episodes
from pola_eqx.games.check import check_structure
from pola_eqx.games.shapes import check_shapes, random_actions
from tests.helpers import KEY, flat, population_for, step
from tests.runs.helpers import finish, launch

pytestmark = [
    pytest.mark.filterwarnings("ignore::DeprecationWarning"),
    pytest.mark.filterwarnings("ignore:max_dist_to_goal"),  # JaxNav warns of its own defaults
    pytest.mark.usefixtures("jaxmarl"),
]
NETWORK = partial(MLP, hidden=5)


@pytest.mark.slow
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


@pytest.mark.slow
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
        ({"name": "MPE_simple_facmac_v1"}, "has 3, got 2"),
        ({"name": "overcooked", "options": {"layout": "attic"}}, "layout must be one of cramped"),
        ({"name": "SMAX", "options": {"scenario": "9z"}}, "scenario must be one of 3m"),
        ({"name": "overcooked", "options": {"max_steps": "long"}}, "length must be a number"),
        ({"name": "coin_game", "shaped_reward": 1}, "would be ignored: coin_game has none"),
        ({"name": "coin_game", "options": {"size": 9}}, "options: coin_game cannot be made"),
    ],
)
def test_what_does_not_fit_is_refused(settings, message):
    with pytest.raises(SettingError, match=message):
        JaxMARL(**settings)


@pytest.mark.slow
def test_a_shown_experiment_has_the_environments_length_and_not_its_greeting(tmp_path):
    (tmp_path / "mine.toml").write_text('game = { kind = "jaxmarl", name = "coin_game" }')
    shown = tomllib.loads(finish(launch("show", str(tmp_path / "mine.toml"))))
    assert shown["game"]["rounds"] == 100


def test_an_experiment_records_the_length_that_it_uses(tmp_path):
    (tmp_path / "mine.toml").write_text('game = { kind = "jaxmarl", name = "MPE_simple_push_v3" }')
    for override, rounds in (("game.options.max_steps=200", 201), ("game.rounds=50", 50)):
        experiment = load_experiment(str(tmp_path / "mine.toml"), [override])
        assert experiment.settings["game.rounds"] == experiment.setup.game.rounds == rounds


SHORT = {"max_steps": 3}
NESTED = {"num_inner_steps": 2, "num_outer_steps": 3}
NAVIGATION = SHORT | {"lidar_num_beams": 4}
# Each one's name, seats and options.
QUICK_ENVIRONMENTS = [("coin_game", 2, NESTED)]
OTHER_ENVIRONMENTS = [
    ("MPE_simple_facmac_v1", 3, SHORT),
    ("storm_2p", 2, NESTED),
    ("storm", 2, NESTED),
    ("storm_np", 2, NESTED),
    ("overcooked", 2, SHORT),
    ("overcooked_v2", 2, SHORT),
    ("hanabi", 2, {}),
    ("switch_riddle", 3, {}),
    ("SMAX", 11, SHORT | {"num_enemies": 6}),
    ("HeuristicEnemySMAX", 5, SHORT),
    ("jaxnav", 2, NAVIGATION),
    ("jaxnav", 2, NAVIGATION | {"act_type": "Discrete"}),
    ("MPE_simple_spread_v3", 3, SHORT),
    ("MPE_simple_adversary_v3", 3, SHORT),
    ("MPE_simple_tag_v3", 4, SHORT),
    ("MPE_simple_push_v3", 2, SHORT),
    ("MPE_simple_crypto_v3", 3, SHORT),
    ("MPE_simple_reference_v3", 2, SHORT),
    ("MPE_simple_speaker_listener_v4", 2, SHORT),
    ("MPE_simple_world_comm_v3", 6, SHORT),
    ("MPE_simple_facmac_3a_v1", 3, {}),
    ("MPE_simple_facmac_6a_v1", 6, {}),
    ("MPE_simple_facmac_9a_v1", 9, {}),
]


def of_agent(name, values, agent):
    """One agent's part, in each form that JaxMARL gives it."""
    if name == "storm":
        values = (
            values | {"inventory": values["inventory"].T} if isinstance(values, dict) else values
        )
        return jax.tree.map(lambda x: x[agent], values)
    return values[agent]


@pytest.mark.filterwarnings("ignore::FutureWarning")  # from within `storm`
@pytest.mark.parametrize(
    ("name", "seats", "options"),
    QUICK_ENVIRONMENTS
    + [pytest.param(*each, marks=pytest.mark.slow) for each in OTHER_ENVIRONMENTS],
)
def test_a_whole_episode_is_that_of_the_environments_own_step(jaxmarl, name, seats, options):
    game, environment = JaxMARL(name, options, agents=seats), jaxmarl.make(name, **options)
    agents, (seen, inner) = environment.agents, environment.reset(KEY)

    @jax.jit
    def play_round(state, key):
        actions = random_actions(game, game.action_masks(state), key)
        return actions, game.step(state, actions, jax.random.split(key)[0])  # as `step` splits it

    state, played, done = jax.jit(game.reset)(KEY), 0, {"__all__": False}
    while not done["__all__"]:
        for row, agent in zip(np.array(game.observe(state)), agents[:seats], strict=True):
            own = np.concatenate(list(map(np.ravel, jax.tree.leaves(of_agent(name, seen, agent)))))
            np.testing.assert_allclose(row, np.pad(own, (0, len(row) - len(own))), atol=1e-4)
        key = jax.random.fold_in(KEY, played)
        actions, result = play_round(state, key)
        # Those without a seat are given another's action, which must not matter.
        given = {agent: np.array(actions)[place % seats] for place, agent in enumerate(agents)}
        if actions.ndim == 2:
            given = {a: x[: environment.action_space(a).shape[0]] for a, x in given.items()}
        seen, inner, paid, done, info = environment.step(
            key, inner, actions if name.startswith("storm") else given
        )
        expected = np.ravel([of_agent(name, paid, agent) for agent in agents[:seats]])
        np.testing.assert_allclose(result.rewards, expected, atol=1e-4)
        assert result.done == done["__all__"]
        for metric, value in info.items():
            value = [value[agent] for agent in agents] if isinstance(value, dict) else value
            np.testing.assert_allclose(result.metrics[metric], np.squeeze(value), atol=1e-4)
        state, played = result.state, played + 1
    can_end_early = name in ("hanabi", "switch_riddle")
    assert played <= game.rounds if can_end_early else played == game.rounds


@pytest.mark.slow
def test_the_slowest_play_of_hanabi_is_not_cut_off():
    game = JaxMARL("hanabi")
    preference = jnp.array([1] * 5 + [0] * 5 + [2] * 10 + [0])  # a hint, or else a discard

    @jax.jit
    def play_round(state):
        return game.step(state, jnp.where(game.action_masks(state), preference, -1).argmax(1), KEY)

    result, played = play_round(game.reset(KEY)), 1
    while not result.done:
        result, played = play_round(result.state), played + 1
    assert 80 < played <= game.rounds


@pytest.mark.slow
def test_a_mask_of_the_wrong_size_is_never_padded(monkeypatch):
    game = JaxMARL("jaxnav", NAVIGATION | {"act_type": "Discrete"})
    masks = jax.jit(lambda: game.action_masks(game.reset(KEY)))()
    assert masks.tolist() == [[True] * 15] * 2

    game = JaxMARL("MPE_simple_push_v3")
    two_flags = dict.fromkeys(game._environment.agents, jnp.ones(2))
    monkeypatch.setattr(game._environment, "get_avail_actions", lambda state: two_flags)
    with pytest.raises(AxisError, match=r"masks of \[2, 2\] flags for \[5, 5\] actions"):
        check_shapes(game)


def test_a_seat_whose_action_is_discarded_has_no_choice():
    game = JaxMARL("MPE_simple_facmac_v1", agents=4)
    masks = jax.jit(lambda: game.action_masks(game.reset(KEY)))()
    assert masks.sum(1).tolist() == [5, 5, 5, 0]


@pytest.mark.slow
def test_overcooked_takes_a_layout_by_name_and_can_pay_its_shaped_reward(jaxmarl):
    layout = jaxmarl.environments.overcooked.overcooked_layouts["asymm_advantages"]
    game = JaxMARL("overcooked", {"layout": "asymm_advantages"}, shaped_reward=0.5)
    assert game.observation_space.layout[0].shape[:2] == (layout["height"], layout["width"])
    play = play_episodes(
        game, Lineup.of(population_for(game, None, NETWORK, None).agents.policy), 8, KEY
    )
    shaped = np.array(play.metrics["shaped_reward"])
    assert shaped.any() and np.isin(play.rewards - 0.5 * shaped, [0, 20]).all()


@pytest.mark.slow
def test_named_scenarios_and_flat_lists_reach_the_environment():
    health = [1, 2, 3, 4, 5, 6]
    game = JaxMARL(
        "HeuristicEnemySMAX", {"scenario": "3s_vs_5z", "unit_type_health": health}, agents=3
    )
    started = jax.jit(game.reset)(KEY).inner.state.unit_health
    assert started.dtype == jnp.float32 and started.tolist() == [3] * 3 + [4] * 5
    assert JaxMARL("hanabi", {"num_cards_of_rank": [2, 2, 2, 2, 1]})._environment.deck_size == 45


@pytest.mark.slow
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
@pytest.mark.slow
def test_the_other_storms_show_each_seat_an_image(name):
    game = JaxMARL(name=name)
    check_structure(game)
    assert (5, 5) in [part.shape[:2] for part in game.observation_space.layout]


@pytest.mark.slow
def test_seats_with_different_actions_keep_to_their_own():
    game = JaxMARL(name="MPE_simple_speaker_listener_v4", rounds=5)
    population = population_for(game, policy=NETWORK, critic=None)
    play = play_episodes(game, Lineup.of(population.agents.policy), 31, KEY)
    assert play.actions.max((1, 2)).tolist() == [2, 4]


@pytest.mark.slow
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


@pytest.mark.parametrize("name", ["coin_game", "storm_2p"])
@pytest.mark.slow
def test_its_factory_and_its_object_play_as_its_registry_does(jaxmarl, name):
    def first_round(game):
        return jax.jit(lambda: game.step(game.reset(KEY), jnp.array([2, 0]), KEY))()

    expected = first_round(JaxMARL(name))
    for game in (JaxMARL("jaxmarl:make", {"env_id": name}), JaxMARL(jaxmarl.make(name))):
        jax.tree.map(np.testing.assert_array_equal, first_round(game), expected)
