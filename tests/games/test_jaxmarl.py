"""The adapter, on the real package."""

import tomllib
from functools import partial

import jax
import numpy as np
import pytest

from pola_eqx import LOLA, MLP, JaxMARL, Lineup, Sampled, SettingError, check_game
from pola_eqx.estimators.episodes import draw_randomness, play_episodes
from tests.helpers import KEY, flat, population_for, step
from tests.runs.helpers import finish, launch

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
NETWORK = partial(MLP, hidden=5)


@pytest.fixture(autouse=True)
def jaxmarl():
    # Its environments rely on broadcasting between ranks.
    with jax.numpy_rank_promotion("allow"):
        yield pytest.importorskip("jaxmarl")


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
        ({"name": "MPE_simple_speaker_listener_v4"}, "lack equal, discrete actions"),
        ({"name": "coin_game", "options": {"size": 9}}, "options: coin_game cannot be made"),
    ],
)
def test_what_does_not_fit_is_refused(settings, message):
    with pytest.raises(SettingError, match=message):
        JaxMARL(**settings)


def test_its_greeting_stays_out_of_a_shown_experiment():
    shown = finish(launch("show", "quick", "game.kind=jaxmarl", "game.name=coin_game"))
    assert tomllib.loads(shown)["game"]["name"] == "coin_game"
