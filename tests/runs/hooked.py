"""Hooks and a tracker for the tests, in a module that an experiment can name."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp

from pola_eqx import (
    ContributionGame,
    Exact,
    Hook,
    Modules,
    Naive,
    Population,
    Scalar,
    Tabular,
    Tracker,
    as_scalar,
)


class Drift(Hook):
    """Changes all that a hook can, by chance, and stops when it has done so `limit` times."""

    limit: Scalar = eqx.field(default=100.0, converter=as_scalar)

    def start(self, now):
        population = now.population.annotate(data={"luck": 0.0})
        return dataclasses.replace(now, population=population, state={"changes": 0})

    def change(self, now):
        luck = now.population.agents.data["luck"] + jax.random.normal(now.key, (2,))
        return dataclasses.replace(
            now,
            population=now.population.annotate(data={"luck": luck}),
            game=dataclasses.replace(now.game, factor=now.game.factor + 0.125),
            learner=eqx.tree_at(lambda rule: rule.outer_rate, now.learner, 0),
            state={"changes": now.state["changes"] + 1},
        )

    def measure(self, now):
        return {
            "changes": now.state["changes"],
            "luck": now.population.agents.data["luck"],
            "gap": now.scores["self_play"] - now.scores["vs_always_defect"],
        }

    def stop(self, now):
        return now.scores["changes"][0] >= self.limit


class Updates(Tracker):
    """Writes down which updates it is sent."""

    def __init__(self, file: str = "updates.txt"):
        self.file = file

    def track(self, folder, settings, first_update):
        with (folder / self.file).open("a") as file:
            file.write(f"from {first_update}:")
            yield lambda rows: file.write(f" {rows['update'][0]}")
            file.write(".")


def pair(factor=1.25, rate=1.0, scale=1.0, **fields):
    """Two naive learners with exact values, which compile quickest."""
    game = ContributionGame(agents=2, factor=factor)

    def population(key):
        policy = lambda *sizes, key: Tabular(*sizes, scale=scale, key=key)  # noqa: E731
        return Population.create(game, policy=policy, key=key)

    learner = Naive(estimator=Exact(), optimizer="sgd", outer_rate=jnp.asarray(rate))
    return Modules(**{"game": game, "learner": learner, "population": population} | fields)


class Spoil(Hook):
    """Makes every policy NaN after the third update."""

    def change(self, now):
        table = jnp.where(now.update == 3, jnp.nan, now.population.agents.policy.table)
        population = eqx.tree_at(lambda each: each.agents.policy.table, now.population, table)
        return dataclasses.replace(now, population=population)
