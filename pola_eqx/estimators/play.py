"""Who plays, and the record of their play that losses and scores are computed from."""

import abc
import contextlib
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree, Shaped, UInt32

from pola_eqx.core.axes import (
    Batched,
    Index,
    agent_count,
    concatenate,
    map_agents,
    same_shapes,
    tree_broadcast,
    tree_index,
)
from pola_eqx.core.checking import is_tracer
from pola_eqx.distributions.base import Distribution
from pola_eqx.distributions.categorical import Categorical, describe_misfit
from pola_eqx.errors import AxisError
from pola_eqx.estimators import by_observation
from pola_eqx.games.base import Game
from pola_eqx.networks.base import Network
from pola_eqx.networks.replay import Conditions, replay, replay_policy, step_episodes
from pola_eqx.networks.spaces import ObservationSpace


def _as_index(index: Index) -> Index:
    return index if isinstance(index, jax.Array) else int(index)


class Lineup(eqx.Module):
    """A policy and its opponents at a table, from the side of that policy.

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
        return cls(tree_index(policies, 0), tree_index(policies, slice(1, None)), 0)


class Memories(NamedTuple):
    """Hidden states: what the policies of a lineup remember, in each episode of a batch."""

    focal: PyTree[Shaped[Array, "episode ..."]]
    others: PyTree[Shaped[Array, "other episode ..."]]


class Play(eqx.Module):
    """The trajectories of a rollout: what a lineup did. The agent axis is in the order of roles.

    To change its observations, use `dataclasses.replace`. `eqx.tree_at` would keep `space`, in
    which replays look observations up.

    Attributes:
        log_policy: The parameters of each decision's distribution, which for discrete actions are
            the log-probabilities of all of them. It alone is meant to be differentiated.
        rewards: What each agent earned.
        observations: What each agent saw, as vectors. Images of small whole numbers keep their
            type here, and are turned into floats as networks read them.
        metrics: The game's own measures, by name.
        space: The space in which all the observations are known to lie, if any.
        distribution: The game's `action_distribution`. `None` stands for a `Categorical`.
        masks: The game's action masks by agent, observation and episode, if it has any.
        seeds: The sources of each agent's `Context.key`, if the play was sampled.
        memories: The policies' memories before the first round, if it went on from earlier play.
    """

    log_policy: Float[Array, "agent action round episode"]
    rewards: Float[Array, "agent round episode"]
    observations: Shaped[Array, "agent observed episode feature"]
    metrics: dict[str, Float[Array, "agent round episode"]]
    # Set by `replace_unchecked`, so that a user's copy, whose observations may differ, has none.
    space: ObservationSpace | None = eqx.field(default=None, init=False, static=True)
    distribution: Distribution | None = eqx.field(default=None, static=True, kw_only=True)
    masks: PyTree[Array] = eqx.field(default=None, kw_only=True)
    seeds: UInt32[Array, "agent episode"] | None = eqx.field(default=None, kw_only=True)
    memories: Memories | None = eqx.field(default=None, kw_only=True)

    @property
    def seen(self) -> Shaped[Array, "agent round episode feature"]:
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

    def entropy(
        self, log_policy: Float[Array, "*agent action round episode"]
    ) -> Float[Array, "*agent round episode"]:
        """How random each decision is, with any kind of action.

        Args:
            log_policy: One agent's parameters, or all the agents'.

        Returns:
            The entropy in nats, by round and episode.
        """
        return distribution_of(self)._batch_entropy(log_policy)

    def replay_policy(self, policy: Network, role: Index) -> Float[Array, "action round episode"]:
        """Run a policy along what one agent saw.

        Args:
            policy: Any one policy.
            role: That agent's place in the lineup.

        Returns:
            What `log_policy[role]` would be for it, under the masks and keys of this play.
        """
        return replay_role(self, policy, role, self.rewards.shape[1])

    def replay(self, network: Network, role: Index) -> Float[Array, "output observed episode"]:
        """Run a network along all that one agent saw, the state after the last round included.

        Args:
            network: Any one network, such as a critic.
            role: That agent's place in the lineup.

        Returns:
            Its outputs, indexed by output, observation and episode.
        """
        self.check_role(role)
        if self.space and by_observation.can_replay(network, self.space):
            return by_observation.replay_outputs(network, self.observations[role], self.space)
        conditions = Conditions(*tree_index((self.masks, self.seeds), role))
        return jnp.moveaxis(replay(network, self.observations[role], self.space, conditions), -1, 0)

    def check_role(self, role: Index) -> None:
        """Refuse a role that nobody has, which JAX would silently clamp.

        Args:
            role: A place in the lineup. A traced one passes.
        """
        _check_index("role", role, len(self.rewards))


def distribution_of(play: Play) -> Distribution:
    """The distribution whose parameters are `play.log_policy`."""
    return play.distribution or Categorical(play.log_policy.shape[1])


def replay_lineup(
    lineup: Lineup, seen: Float[Array, "agent round episode feature"]
) -> Float[Array, "agent action round episode"]:
    """Each role's log-probabilities along its own observations."""
    own = replay_policy(lineup.focal, seen[0])
    return jnp.concatenate([own[None], map_agents(replay_policy, lineup.others, seen[1:])])


def replay_role(
    play: Play, policy: Network, role: Index, rounds: int
) -> Float[Array, "action {rounds} episode"]:
    """A policy's parameters along the first `rounds` observations of one agent."""
    play.check_role(role)
    seen, masks = jax.tree.map(lambda x: x[:, :rounds][role], (play.observations, play.masks))
    if masks is None and play.space and by_observation.can_replay(policy, play.space):
        return by_observation.replay_outputs(policy, seen, play.space, distribution_of(play))
    conditions = Conditions(
        masks, tree_index(play.seeds, role), _first_memories(play, policy, role)
    )
    return replay_policy(policy, seen, play.space, conditions, play.distribution)


def _first_memories(play: Play, policy: Network, role: Index) -> PyTree[Array]:
    """What that role's policy remembered when the play went on, for one of its architecture."""
    if play.memories is None or not jax.tree.leaves(policy.initial_memory()):
        return None
    own, (focal, others) = policy.initial_memory(), play.memories
    is_like_focal = same_shapes(own, tree_index(focal, 0))
    is_like_others = same_shapes(own, tree_index(tree_index(others, 0), 0))
    if is_like_focal and is_like_others:
        return tree_index(concatenate([tree_broadcast(focal, 1), others]), role)
    if is_like_focal and (is_tracer(role) or role == 0):
        return focal
    if is_like_others and (is_tracer(role) or role != 0):
        return tree_index(others, role % len(play.rewards) - 1)
    raise AxisError(
        f"this play went on from earlier rounds, of which a {type(policy).__name__} has no "
        "memory: replay a policy with the architecture of the one that played"
    )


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
    lineup.focal._check_space("focal policy", space)
    lineup.others._check_space("other policy", space)
    # Only tracing is needed, which `filter_jit` remembers.
    distribution = game.action_distribution
    eqx.filter_eval_shape(_check_policies, lineup.focal, lineup.others, space.size, distribution)


@eqx.filter_jit
def _check_policies(
    focal: Network, others: Network, features: int, distribution: Distribution
) -> None:
    for name, policy in (("focal", focal), ("others", tree_index(others, 0))):
        try:
            logits = _logits(policy, features)
        except (TypeError, ValueError, IndexError):
            if _is_batch(policy, features):
                raise AxisError(f"a lineup's {name} has one agent axis too many") from None
            raise
        if logits != distribution.outputs:
            raise AxisError(f"the policy returns {describe_misfit(logits, distribution)}")


def _logits(policy: Network, features: int) -> int:
    memories = jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], policy.initial_memory())
    return step_episodes(policy, memories, jnp.zeros((1, features)))[1].shape[1]


def _is_batch(policy: Network, features: int) -> bool:
    with contextlib.suppress(TypeError, ValueError, IndexError):
        return _logits(tree_index(policy, 0), features) > 0
    return False


def _check_index(name: str, index: Index, agents: int) -> None:
    if not is_tracer(index) and not -agents <= int(index) < agents:
        raise AxisError(f"{name} must be from 0 to {agents - 1}, got {int(index)}")
