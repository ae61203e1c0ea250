"""Proximal Policy Optimization (Schulman et al., 2017), the baseline that shapes no one."""

from typing import Annotated

import equinox as eqx
from jaxtyping import Array, Float

from pola_eqx.axes import Batched
from pola_eqx.learners.actor_critic import ActorCritic, Estimates
from pola_eqx.settings import Setting, as_count


class PPO(ActorCritic):
    """Each agent follows its own advantages. Every epoch is one step on the whole batch."""

    epochs: Annotated[int, Setting("Steps on each batch.", 1)] = eqx.field(
        default=4, converter=as_count, static=True, kw_only=True
    )

    def shaped(self, estimates: Batched[Estimates, "agent"]) -> Float[Array, "agent round episode"]:
        return estimates.advantages
