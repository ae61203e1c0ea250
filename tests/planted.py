"""A game, a network, losses and a hook, each with a NaN on a line that ends in "planted"."""

import dataclasses
import traceback

import equinox as eqx
import jax
import jax.numpy as jnp

from pola_eqx import ContributionGame, Hook, Naive, Sampled, Tabular


class BadGame(ContributionGame):
    def rewards(self, actions):
        return jnp.log(super().rewards(actions) - 0.1)  # planted


class RareGame(ContributionGame):
    """Its NaN is so rare that `check_game` misses it, as would any replay with other keys."""

    def step(self, state, actions, key):
        result, is_rare = super().step(state, actions, key), jax.random.uniform(key) > 0.9995
        rewards = jnp.where(is_rare, jnp.nan, result.rewards)  # planted
        return dataclasses.replace(result, rewards=rewards)


class Unscored(ContributionGame):
    """A sound game, with a score that does not apply."""

    def scores(self, scoring):
        return {"sometimes": jnp.where(self.factor > 9, jnp.log(-jnp.ones(2)), jnp.nan)}


class BadNetwork(Tabular):
    def __call__(self, memory, observation):
        memory, outputs = super().__call__(memory, observation)
        return memory, outputs + jnp.sqrt(-1 - outputs**2)  # planted


class BadLoss(Naive):
    def outer_loss(self, experience):
        loss = super().outer_loss(experience)
        return loss * jnp.log(-1 - loss**2)  # planted


class BadGradient(Naive):
    """Its loss is finite, but the derivative overflows."""

    def outer_loss(self, experience):
        return 1e30 * (1e30 * (1e-30 * (1e-30 * super().outer_loss(experience))))  # planted


class BadCriticLoss(Sampled):
    def critic_loss(self, critic, play, role):
        loss, values = super().critic_loss(critic, play, role)
        return loss * jnp.exp(1000 + loss), values  # planted


class BadHook(Hook):
    def change(self, now):
        table = jnp.sqrt(-1 - now.population.agents.policy.table**2)  # planted
        return eqx.tree_at(lambda x: x.population.agents.policy.table, now, table)


class BadMeasure(Hook):
    def measure(self, now):
        return {"root": jnp.sqrt(-1.0 - now.update)}  # planted


def last_line(error):
    """Return the source of the line at which an error's traceback ends."""
    return traceback.extract_tb(error.__traceback__)[-1].line
