"""Who plays, and the record of their play that losses and scores are computed from."""

import abc
import contextlib
from typing import TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from pola_eqx.agents.fit import check_numbering
from pola_eqx.axes import AxisError, Batched, Index, agent_count, take
from pola_eqx.checking import is_tracer
from pola_eqx.games.base import Game
from pola_eqx.network import Network, ObservationSpace, replay, replay_policy, step_episodes


def _as_index(index: Index) -> Index:
    return index if isinstance(index, jax.Array) else int(index)


class Lineup(eqx.Module):
    """The policies at a table, from the side of one of them.

    An agent's *role* is its place in the order focal, others. So role 0 is always the focal agent,
    and one traced function serves every seat.

    Attributes:
        focal: One policy.
        others: Its co-players' policies as a batch, in cyclic order from the next seat on.
        seat: Where the focal policy sits. It may be traced.
    """

    focal: Network
    others: Batched[Network, "other"]
    seat: Index = eqx.field(converter=_as_index)

    @classmethod
    def of(cls, policies: Batched[Network, "agent"]) -> "Lineup":
        """Everyone in their own seats, so that roles are seats.

        Args:
            policies: One for each seat, such as `population.agents.policy`.

        Returns:
            The lineup from the side of seat 0.
        """
        return cls(take(policies, 0), take(policies, slice(1, None)), 0)


class Play(eqx.Module):
    """What a lineup did. The agent axis is in the order of roles.

    Attributes:
        log_policy: The log-probability of every action. It alone is meant to be differentiated.
        rewards: What each agent earned.
        observations: What each agent saw.
        metrics: The game's own measures, by name.
        space: The space in which all the observations are known to lie, if any.
    """

    log_policy: Float[Array, "agent action round episode"]
    rewards: Float[Array, "agent round episode"]
    observations: Float[Array, "agent observed episode feature"]
    metrics: dict[str, Float[Array, "agent round episode"]]
    # Set only by `with_space`, so that a copy with other observations has none.
    space: ObservationSpace | None = eqx.field(default=None, init=False, static=True)

    @property
    def seen(self) -> Float[Array, "agent round episode feature"]:
        """The observations that were acted on."""
        return self.observations[:, : self.rewards.shape[1]]

    @abc.abstractmethod
    def per_round(self, values: Float[Array, "*agent round episode"]) -> Float[Array, "*agent"]:
        """Average over the rounds of play.

        Args:
            values: A number for each round and episode, perhaps after an agent axis.

        Returns:
            Their mean, without the rounds after an episode's end.
        """

    @abc.abstractmethod
    def returns(self) -> Float[Array, " agent"]:
        """What each agent earns in an episode."""

    def replay_policy(self, policy: Network, role: Index) -> Float[Array, "action round episode"]:
        """Run a policy along what one agent saw.

        Args:
            policy: Any one policy.
            role: That agent's place in the lineup.

        Returns:
            The log-probability of every action, indexed by action, round and episode.
        """
        self.check_role(role)
        return replay_policy(policy, self.seen[role], self.space)

    def replay(self, network: Network, role: Index) -> Float[Array, "output observed episode"]:
        """Run a network along all that one agent saw, the state after the last round included.

        Args:
            network: Any one network, such as a critic.
            role: That agent's place in the lineup.

        Returns:
            Its outputs, indexed by output, observation and episode.
        """
        self.check_role(role)
        return jnp.moveaxis(replay(network, self.observations[role], self.space), -1, 0)

    def check_role(self, role: Index) -> None:
        """Refuse a role that nobody has, which JAX would silently clamp.

        Args:
            role: A place in the lineup. A traced one passes.
        """
        _check_index("role", role, len(self.rewards))


AnyPlay = TypeVar("AnyPlay", bound=Play)


def with_space(play: AnyPlay, space: ObservationSpace | None) -> AnyPlay:
    """A copy of `play` whose observations are known to lie in `space`."""
    copy = object.__new__(type(play))
    vars(copy).update(vars(play) | {"space": space})
    return copy


def check_lineup(game: Game, lineup: Lineup) -> None:
    """Refuse a lineup that does not fill the game's seats with policies that fit it."""
    _check_index("seat", lineup.seat, game.agents)
    has_arrays = any(map(eqx.is_array, jax.tree.leaves(lineup.others)))
    if has_arrays and (count := agent_count(lineup.others)) != game.agents - 1:
        raise AxisError(
            f"a lineup's others must be a batch of {game.agents - 1} in a game for {game.agents}, "
            f"got a leading axis of {count}"
        )
    space = game.observation_space
    check_numbering("focal policy", lineup.focal, space)
    check_numbering("other policy", lineup.others, space)
    # Only tracing is needed, which `filter_jit` remembers.
    eqx.filter_eval_shape(_check_policies, lineup.focal, lineup.others, space.size, game.actions)


@eqx.filter_jit
def _check_policies(focal: Network, others: Network, features: int, actions: int) -> None:
    for name, policy in (("focal", focal), ("others", take(others, 0))):
        try:
            logits = _logits(policy, features)
        except (TypeError, ValueError, IndexError):
            if _is_batch(policy, features):
                raise AxisError(f"a lineup's {name} has one agent axis too many") from None
            raise
        if logits != actions:
            raise AxisError(f"the policy returns {logits} logits for {actions} actions")


def _logits(policy: Network, features: int) -> int:
    memories = jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], policy.initial_memory())
    return step_episodes(policy, memories, jnp.zeros((1, features)))[1].shape[1]


def _is_batch(policy: Network, features: int) -> bool:
    with contextlib.suppress(TypeError, ValueError, IndexError):
        return _logits(take(policy, 0), features) > 0
    return False


def _check_index(name: str, index: Index, agents: int) -> None:
    if not is_tracer(index) and not -agents <= int(index) < agents:
        raise AxisError(f"{name} must be from 0 to {agents - 1}, got {int(index)}")
