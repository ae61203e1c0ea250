"""A critic that reads every seat's observations."""

from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pola_eqx as pe
from pola_eqx.config.experiment import load_experiment
from pola_eqx.networks.one_of import OneOf

KEY = jax.random.key(0)
SMALL = partial(pe.MLP, hidden=8)


class Secrets(pe.Game):
    """Each seat sees a coin of its own, and is paid that of the next seat."""

    @property
    def observation_space(self):
        return pe.ObservationSpace(1, count=2, strides=(1,), listing=[[0], [1]])

    @property
    def actions(self):
        return 2

    def reset(self, key):
        return jax.random.bernoulli(key, shape=(self.agents,)).astype(float)

    def observe(self, state):
        return state[:, None]

    def step(self, state, actions, key):
        return pe.Transition(self.reset(key), jnp.roll(state, -1), done=jnp.array(True))


class Echo(pe.Network):
    def __init__(self, observation_space, outputs, *, key):
        pass

    def __call__(self, memory, observation):
        return None, observation


GAME = Secrets(agents=3, rounds=2)


def central(network, seats=3):
    return partial(pe.Central, network=network, seats=seats)


def a_play(game=GAME, seat=1):
    agents = pe.Population.create(game, policy=SMALL, key=KEY).agents
    lineup = pe.Lineup.of(agents.policy)
    return pe.Sampled(batch=11).play(game, pe.Lineup(lineup.focal, lineup.others, seat), KEY)


@pytest.mark.parametrize("role", [0, 2])
def test_it_reads_its_own_observation_and_then_the_others_in_cyclic_order(role):
    play, critic = a_play(), central(Echo)(GAME.observation_space, 1, key=KEY)
    expected = np.roll(play.observations[..., 0], -role, axis=0)
    assert expected.std(0).any()
    np.testing.assert_array_equal(play.replay(critic, role), expected)
    np.testing.assert_array_equal(eqx.filter_jit(play.replay)(critic, jnp.array(role)), expected)


def test_in_a_mixed_population_each_critic_reads_what_it_was_made_for():
    play, space = a_play(), GAME.observation_space
    critics = central(SMALL)(space, 1, key=KEY), SMALL(space, 1, key=KEY)
    for choice, own in enumerate(critics):
        mixed = OneOf(critics, jnp.array(choice))
        np.testing.assert_allclose(play.replay(mixed, 1), play.replay(own, 1), atol=1e-6)


def test_images_get_the_seats_as_channels():
    space = pe.ObservationSpace.like({"map": jnp.zeros((2, 3, 2)), "purse": jnp.zeros(2)})
    critic = central(partial(pe.CNN, hidden=4, channels=2))(space, 1, key=KEY)
    seen = jax.random.normal(KEY, (3, space.size))
    echo = central(Echo)(space, 1, key=KEY)
    _, vector = echo((pe.Context(others=seen[1:]), None), seen[0])
    joint, each = (
        critic.network.observation_space.unflatten(vector),
        jax.vmap(space.unflatten)(seen),
    )
    np.testing.assert_array_equal(joint["map"], np.moveaxis(each["map"], 0, -1))
    np.testing.assert_array_equal(joint["purse"], each["purse"].T.ravel())


def test_it_is_refused_as_a_policy_and_at_a_table_of_another_size():
    with pytest.raises(pe.AxisError, match="cannot be a policy"):
        agents = pe.Population.create(GAME, policy=central(SMALL), key=KEY).agents
        pe.Sampled(batch=3).play(GAME, pe.Lineup.of(agents.policy), KEY)
    with pytest.raises(pe.AxisError, match="made for 2 seats, not 3"):
        a_play().replay(central(SMALL, seats=2)(GAME.observation_space, 1, key=KEY), 0)


@pytest.mark.slow
@pytest.mark.parametrize("rule", [partial(pe.PPO, clock=False), pe.Naive])
def test_only_a_central_critic_learns_what_another_seat_sees(rule):
    def last_loss(critic):
        learner = rule(estimator=pe.Sampled(batch=64), critic_rate=0.3, optimizer="sgd")
        population = pe.Population.create(GAME, policy=pe.Tabular, critic=critic, key=KEY)
        state = pe.TrainState.create(GAME, learner, population, KEY)
        return pe.train(GAME, learner, state, 100)[1]["critic_loss"][-10:].mean(0)

    np.testing.assert_allclose(last_loss(pe.Tabular), 0.25, atol=0.02)  # a coin's variance
    np.testing.assert_allclose(last_loss(central(pe.Tabular)), 0, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        ["learner.kind=loqa", "opponents.kind=self_play", "opponents.past_selves=2"],
        ["learner.kind=lola", "learner.form=taylor", "learner.optimizer=adamw"],
        ["learner.kind=pola", "learner.outer_steps=1", "opponents.kind=modelling"],
        ["learner.kind=coala", "learner.trials=2", "trial.stages=2", "trial.critic.central=true"],
    ],
    ids=lambda settings: settings[0],
)
def test_the_built_in_rules_train_it_from_a_file(tmp_path, settings):
    (file := tmp_path / "central.toml").write_text(
        "game.rounds = 3\nestimator.batch = 4\npolicy.hidden = 4\n"
        "critic = { kind = 'mlp', hidden = 4, central = true }"
    )
    setup = load_experiment(str(file), settings).setup
    before = setup.start(jnp.array(0))
    after, _ = pe.train(setup.game, setup.learner, before, 1)
    old, new = (x.population.agents.critic for x in (before, after))
    assert isinstance(new, pe.Central) and not after.failed.any()
    assert not eqx.tree_equal(old, new)
