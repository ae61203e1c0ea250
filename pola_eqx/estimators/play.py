"""Who plays, and the record of their play that losses and scores are computed from."""

import abc

import equinox as eqx
from jaxtyping import Array, Float

from pola_eqx.axes import Batched, Index, take
from pola_eqx.network import Network


class Lineup(eqx.Module):
    """The policies in a game, from the side of the `focal` one, which sits at `seat`.

    The `others` follow it in cyclic order. An agent's *role* is its place in that order, so role 0
    is always the focal agent, and one traced function serves every seat.
    """

    focal: Network
    others: Batched[Network, "other"]
    seat: Index

    @classmethod
    def of(cls, policies: Batched[Network, "agent"]) -> "Lineup":
        """Everyone in their own seats, so that roles are seats."""
        return cls(take(policies, 0), take(policies, slice(1, None)), 0)


class Play(eqx.Module):
    """What a lineup did, with the agent axis in the order of roles.

    Only `log_policy` is meant to be differentiated.
    """

    log_policy: Float[Array, "agent action round episode"]
    rewards: Float[Array, "agent round episode"]
    observations: Float[Array, "agent observed episode feature"]
    metrics: dict[str, Float[Array, "agent round episode"]]

    @property
    def seen(self) -> Float[Array, "agent round episode feature"]:
        """The observations that were acted on."""
        return self.observations[:, : self.rewards.shape[1]]

    @abc.abstractmethod
    def per_round(self, values: Float[Array, "*agent round episode"]) -> Float[Array, "*agent"]:
        """The mean of `values` over the rounds of play."""

    @abc.abstractmethod
    def returns(self) -> Float[Array, " agent"]:
        """What each agent earns in an episode."""
