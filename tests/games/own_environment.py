"""A donation game in JaxMARL's style, without JaxMARL. Tests also copy it beside an experiment."""

from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp

COST = 1.0


class MultiAgentEnv:
    """Like JaxMARL's, its `step` starts the next episode."""

    @partial(jax.jit, static_argnums=0)
    def step(self, key, state, actions):
        seen, state, paid, done, info = self.step_env(key, state, actions)
        over = state["round"] == self.max_steps
        seen, state = jax.tree.map(partial(jnp.where, over), self.reset(key), (seen, state))
        return seen, state, paid, done, info


class Donations(MultiAgentEnv):
    """Each agent may give to the next. What is not named in `arrays` is a dictionary by agent."""

    def __init__(self, benefit=3.0, arrays=(), agents=("b", "a"), shared_rewards=False):
        self.benefit, self.arrays, self.agents = benefit, arrays, list(agents)
        self.shared_rewards, self.max_steps = shared_rewards, 3

    def action_space(self, agent):
        return SimpleNamespace(n=2)

    def reset(self, key):
        state = {"round": jnp.array(0), "gave": jnp.zeros(len(self.agents))}
        return self.get_obs(state), state

    def get_obs(self, state):
        rows = jnp.stack([state["gave"], jnp.roll(state["gave"], 1)], axis=1)
        return self.in_form("observations", rows)

    def read(self, actions):
        """Read the actions by loops, which would run on either form."""
        if "actions" in self.arrays:
            return jnp.array([*actions], float)
        order = actions if self.agents[0] == 0 else self.agents
        return jnp.array([actions[agent] for agent in order], float)

    def step_env(self, key, state, actions):
        gave = self.read(actions)
        state = {"round": state["round"] + 1, "gave": gave}
        paid = self.benefit * jnp.roll(gave, 1) - COST * gave
        paid = jnp.full_like(paid, paid.sum()) if self.shared_rewards else paid
        over = state["round"] == self.max_steps
        done = self.in_form("done", jnp.full(len(self.agents), over))
        if "done" not in self.arrays:  # `jit` cannot sort numbers with text
            done = {str(agent): flag for agent, flag in done.items()} | {"__all__": over}
        return self.get_obs(state), state, self.in_form("rewards", paid), done, {"gave": gave}

    def in_form(self, what, rows):
        return rows if what in self.arrays else dict(zip(self.agents, rows, strict=True))


def make(**options):
    return Donations(**options)
