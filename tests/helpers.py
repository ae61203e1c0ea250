"""Small populations and a user's own modules, shared by the tests. Sizes are distinct primes."""

import dataclasses
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jaxtyping import Array, Float

from pola_eqx import (
    GRU,
    Game,
    Learner,
    Lineup,
    Network,
    ObservationSpace,
    Population,
    Tabular,
    Transition,
    as_scalar,
)

KEY = jax.random.key(0)
TABLE = partial(Tabular, scale=1.0)
ONE_LOGIT = partial(Tabular, scale=1.0, pin_first_logit=True)
SMALL_GRU = partial(GRU, hidden=5)


def slow(*values, **options):
    """A case of a parametrised test that `make test` leaves out."""
    return pytest.param(*values, marks=pytest.mark.slow, **options)


def slow_except(names, *quick):
    """A case for each name, of which `make test` runs only the `quick` ones."""
    assert set(quick) <= set(names)
    return [name if name in quick else slow(name) for name in names]


def population_for(game, learner=None, policy=TABLE, critic=TABLE, seed=0):
    key = jax.random.key(seed)
    return _create(game, learner, policy, critic, key)


@eqx.filter_jit
def _create(game, learner, policy, critic, key):
    values = learner is not None and getattr(learner, "learner", learner).action_values
    population = Population.create(
        game, policy=policy, critic=critic, action_values=values, key=key
    )
    return population if learner is None else learner.init(game, population, key)


def _own_rows(game):
    """For each seat and joint action in seat order, its row in that seat's own-view table."""
    n, actions = game.agents, game.actions
    rows = np.arange(actions**n).reshape([actions] * n)
    return np.array(
        [[*rows.transpose(np.roll(np.arange(n), seat)).ravel(), actions**n] for seat in range(n)]
    )


def with_seat_ordered(game, logits):
    """One-logit tables, from logits whose states list the seats in order."""
    tables = np.take_along_axis(np.array(logits), np.argsort(_own_rows(game)), axis=1)
    population = population_for(game, policy=ONE_LOGIT, critic=None)
    return eqx.tree_at(lambda p: p.agents.policy.table, population, jnp.array(tables[..., None]))


def seat_ordered(game, population):
    return np.take_along_axis(np.array(population.agents.policy.table[..., 0]), _own_rows(game), 1)


@eqx.filter_jit
def exact_values(game, estimator, policies):
    return estimator.play(game, Lineup.of(policies), KEY).returns()


@eqx.filter_jit
def step(learner, game, population, key=KEY):
    return learner.step(game, population, key)


# For large batches, which take longer to run unoptimised than to compile properly.
@eqx.filter_jit(compiler_options={"xla_backend_optimization_level": 2})
def large_step(learner, game, population, key=KEY):
    return learner.step(game, population, key)


def flat(tree):
    leaves = jax.tree.leaves(eqx.filter(tree, eqx.is_inexact_array))
    return np.concatenate([np.ravel(leaf) for leaf in leaves])


def weights(agents):
    return flat((agents.policy, agents.critic))


class Countdown(Game):
    """Pays each agent its action, and ends after `length` rounds or when all choose 0."""

    length: int = eqx.field(default=3, static=True)
    ends_early: bool = eqx.field(default=False, static=True)

    @property
    def observation_space(self):
        return ObservationSpace(1, self.length + 1, (1,))

    @property
    def actions(self):
        return 3

    def reset(self, key):
        return jnp.zeros((), dtype=int)

    def observe(self, state):
        return jnp.full((self.agents, 1), state, dtype=float)

    def step(self, state, actions, key):
        # Past the end it returns NaN, as a careless game might.
        rewards = jnp.where(state < self.length, actions.astype(float), jnp.nan)
        done = (state + 1 == self.length) | (self.ends_early & (actions == 0).all())
        return Transition(state + 1, rewards, done, {"ones": jnp.ones(self.agents)})


class ShortChanged(Countdown):
    def step(self, state, actions, key):
        return Transition(state, jnp.zeros(self.agents - 1))


class Mixer(Network):
    """Holds a function, a Python number and a fixed array beside its weights."""

    layers: eqx.nn.MLP
    temperature: float
    mixing: Float[Array, "output output"]

    def __init__(self, observation_space, outputs, *, temperature: float = 1.0, key):
        self.layers = eqx.nn.MLP(observation_space.size, outputs, 5, 1, jax.nn.tanh, key=key)
        self.temperature = temperature
        self.mixing = jnp.eye(outputs) + 0.1

    def __call__(self, memory, observation):
        outputs = self.layers(observation) / self.temperature
        return None, jax.lax.stop_gradient(self.mixing) @ outputs


class Boaster(Learner):
    def improve(self, game, agent, others, seat, key):
        return agent, {"self_play": as_scalar(9)}


class Scale(Learner):
    """Multiplies the policy's weights. It compiles in no time, and can be made to overflow."""

    factor: Float[Array, ""] = eqx.field(default=0.5, converter=as_scalar)

    def improve(self, game, agent, others, seat, key):
        table = agent.policy.table * self.factor
        return eqx.tree_at(lambda a: a.policy.table, agent, table), {"size": jnp.abs(table).max()}


class Counter(Learner):
    """Counts its updates, in an array or, by mistake, in a Python number."""

    in_python: bool = False

    def initial_state(self, game, agent, key):
        return 0 if self.in_python else jnp.zeros((), dtype=int)

    def improve(self, game, agent, others, seat, key):
        count = agent.learner_state + 1
        return dataclasses.replace(agent, learner_state=count), {"count": count}


class Branching(Countdown):
    def step(self, state, actions, key):
        return Transition(state, actions if actions[0] else -actions)
