"""Small games with masks, images, dictionaries and actions of several parts."""

import equinox as eqx
import jax
import jax.numpy as jnp

from pola_eqx import (
    MLP,
    Categorical,
    Composite,
    Context,
    Distribution,
    Game,
    Gaussian,
    ObservationSpace,
    Transition,
)


class Fenced(Game):
    """Shows an image. A seat may not repeat its action, and only seat 0 has action 3."""

    @property
    def observation_space(self):
        return ObservationSpace.like(jnp.zeros((2, 2, 1), jnp.uint8))

    @property
    def actions(self):
        return 4

    def reset(self, key):
        return jax.random.randint(key, (self.agents,), 0, 3)

    def observe(self, state):
        return jax.nn.one_hot(state, 4, dtype=jnp.uint8).reshape(-1, 2, 2, 1)

    def action_masks(self, state):
        return (state[:, None] != jnp.arange(4)[None]).at[1:, 3].set(False)

    def step(self, state, actions, key):
        allowed = self.action_masks(state)[jnp.arange(self.agents), actions]
        rewards = jnp.where(allowed, actions - 0.4 * actions.sum(), jnp.nan)
        return Transition(actions, rewards, (actions == 1).all())


class Bazaar(Game):
    """Shows a dictionary. Each seat picks a stall and two prices, but seat 1 only one price."""

    @property
    def observation_space(self):
        return ObservationSpace.like({"stall": jnp.zeros((), int), "prices": jnp.zeros(2)})

    @property
    def action_distribution(self):
        return Composite({"stall": Categorical(3), "prices": Gaussian(2, low=0, high=[1, 2])})

    def reset(self, key):
        return {"stall": jnp.zeros(self.agents, int), "prices": jnp.zeros((self.agents, 2))}

    def observe(self, state):
        return state

    def action_masks(self, state):
        return {
            "stall": state["stall"][:, None] != jnp.arange(3)[None],
            "prices": jnp.ones((self.agents, 2), bool).at[1, 1].set(False),
        }

    def step(self, state, actions, key):
        prices = actions["prices"].sum(1)
        return Transition(actions, prices * (actions["stall"] - prices.mean()))


class Quadratic(Game):
    """Pays x (1 - x - y) + y in each round, and shows the co-player's last number y."""

    @property
    def observation_space(self):
        return ObservationSpace(1)

    @property
    def action_distribution(self):
        return Gaussian(1)

    def reset(self, key):
        return jnp.full((2, 1), 0.5)

    def observe(self, state):
        return state[::-1]

    def step(self, state, actions, key):
        own, other = actions[:, 0], actions[::-1, 0]
        return Transition(actions, own * (1 - own - other) + other)


class Exponential(Distribution):
    """A fork's distribution, whose one parameter is the logarithm of its rate."""

    @property
    def outputs(self):
        return 1

    def parameters(self, outputs, mask):
        return outputs

    def sample(self, parameters, key):
        return jax.random.exponential(key, (1,)) * jnp.exp(-parameters)

    def log_probability(self, parameters, sample):
        return (parameters - jnp.exp(parameters) * sample).sum()

    def divergence(self, first, second):
        return (first - second + jnp.expm1(second - first)).sum()

    def entropy(self, parameters):
        return 1 - parameters.sum()


class Waiting(Quadratic):
    @property
    def action_distribution(self):
        return Exponential()


class Dropout(MLP):
    def initial_memory(self):
        return Context()

    def __call__(self, memory, observation):
        kept = eqx.nn.Dropout(0.5)(observation + 1, key=memory.key)
        return memory, super().__call__(None, kept)[1]
