"""A hook that moves one of a rule's numbers during a run."""

import dataclasses
from typing import Annotated

import equinox as eqx
import jax.numpy as jnp

from pola_eqx import Hook, Scalar, Setting, SettingError, Snapshot, as_scalar


class Fade(Hook):
    """Moves a setting of the rule in a straight line, from the value that it began with."""

    setting: Annotated[str, Setting("Its name, such as entropy_bonus.")] = eqx.field(static=True)
    to: Annotated[Scalar, Setting("Its last value.")] = eqx.field(converter=as_scalar)
    begin: Annotated[int, Setting("The update at which it starts to move.", 0)]
    end: Annotated[int, Setting("The update at which it arrives.", 1)]

    def start(self, now: Snapshot) -> Snapshot:
        if self.end <= self.begin:
            raise SettingError("end", f"must be after begin, which is {self.begin}")
        if not eqx.is_inexact_array(first := getattr(now.rule, self.setting, None)):
            raise SettingError("setting", f"the rule has no number named {self.setting!r}")
        return dataclasses.replace(now, state=first)

    def change(self, now: Snapshot) -> Snapshot:
        progress = jnp.clip((now.update - self.begin) / (self.end - self.begin), 0, 1)
        value = (1 - progress) * now.state + progress * self.to
        return eqx.tree_at(lambda now: getattr(now.rule, self.setting), now, value)
