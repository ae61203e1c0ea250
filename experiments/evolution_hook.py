"""The hook of the experiment `evolution`."""

import dataclasses
from typing import Annotated

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import ArrayLike

from pola_eqx import Hook, Setting, SettingError, Snapshot


class Selection(Hook):
    """Replaces the poorest agents by copies of the richest, and keeps each agent's lineage."""

    replaced: Annotated[int, Setting("Agents that are replaced each time.", 1)] = eqx.field(
        default=1, static=True
    )

    def start(self, now: Snapshot) -> Snapshot:
        if 2 * self.replaced > len(now.population):
            raise SettingError("replaced", "must be at most half of the agents")
        places = jnp.arange(len(now.population))
        lineage = {"id": places, "parent": -1, "founder": places, "generation": 0}
        return dataclasses.replace(now, population=now.population.annotate(data=lineage))

    def change(self, now: Snapshot) -> Snapshot:
        places, ranked = jnp.arange(len(now.population)), jnp.argsort(now.scores["self_play"])
        poorest, richest = ranked[: self.replaced], ranked[-self.replaced :]
        now = now.copy_agents(places.at[poorest].set(richest))
        data = now.population.agents.data
        lineage = {
            "id": data["id"].at[poorest].set(now.update * len(places) + poorest),
            "parent": data["parent"].at[poorest].set(data["id"][poorest]),
            "generation": data["generation"].at[poorest].add(1),
        }
        return dataclasses.replace(now, population=now.population.annotate(data=lineage))

    def measure(self, now: Snapshot) -> dict[str, ArrayLike]:
        data = now.population.agents.data  # `is_pola` is 1 or 0, so its mean is that kind's share
        return {f"share_{key[3:]}": data[key] for key in data if key.startswith("is_")}
