"""The hook of the experiment `negotiation`."""

import dataclasses
from typing import Annotated, Any

import equinox as eqx
import jax.numpy as jnp

from pola_eqx import (
    AdvantageAlignment,
    Hook,
    Scalar,
    Setting,
    SettingError,
    Snapshot,
    as_scalar,
)


class Annealing(Hook):
    """Moves Advantage Alignment from learning to reciprocate to learning to cooperate.

    A large shaping weight teaches reciprocity, but then also punishes mere bad luck. So the weight
    falls, while the discount rises and the policy's rate falls, all geometrically.
    """

    begin: Annotated[int, Setting("The update at which the settings start to move.", 0)] = 1500
    end: Annotated[int, Setting("The update at which they arrive.", 1)] = 7000
    shaping_weight: Annotated[Scalar, Setting("The last weight.", 1e-6)] = eqx.field(
        default=3.0, converter=as_scalar
    )
    discount: Annotated[Scalar, Setting("The last discount.", 1e-6, 1)] = eqx.field(
        default=0.8, converter=as_scalar
    )
    outer_rate: Annotated[Scalar, Setting("The policy's last rate.", 1e-9)] = eqx.field(
        default=0.002, converter=as_scalar
    )

    def start(self, now: Snapshot) -> Snapshot:
        if self.end <= self.begin:
            raise SettingError("end", f"must be after begin, which is {self.begin}")
        if not isinstance(now.rule, AdvantageAlignment):
            raise SettingError("kind", "it anneals Advantage Alignment")
        return dataclasses.replace(now, state=jnp.stack(_annealed(now)))

    def change(self, now: Snapshot) -> Snapshot:
        first, last = now.state, jnp.stack([self.shaping_weight, self.discount, self.outer_rate])
        progress = jnp.clip((now.update - self.begin) / (self.end - self.begin), 0, 1)
        return eqx.tree_at(_annealed, now, list(first ** (1 - progress) * last**progress))


def _annealed(now: Snapshot) -> list[Any]:
    return [now.rule.shaping_weight, now.rule.estimator.discount, now.rule.outer_rate]
