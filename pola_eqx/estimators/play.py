"""The policies at a table, and their trajectories, from which losses and scores are computed."""

import abc
import contextlib
import weakref
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree, Shaped, UInt32

from pola_eqx.core.axes import (
    Batched,
    Index,
    agent_count,
    concatenate,
    guard_index,
    map_agents,
    nan_unless,
    same_shapes,
    seats_from,
    tree_broadcast,
    tree_index,
)
from pola_eqx.core.checking import is_tracer
from pola_eqx.distributions.base import Distribution
from pola_eqx.distributions.categorical import Categorical, describe_misfit
from pola_eqx.errors import AxisError
from pola_eqx.games.base import Game
from pola_eqx.networks import replay
from pola_eqx.networks.base import Network
from pola_eqx.networks.central import holds_central
from pola_eqx.networks.replay import ObservationRows
from pola_eqx.networks.spaces import ObservationSpace

AnyIndex = TypeVar("AnyIndex", bound=Index)
_KNOWN_VALID: weakref.WeakValueDictionary[int, object] = weakref.WeakValueDictionary()  # by `id`


def _as_index(index: Index) -> Index:
    return index if isinstance(index, jax.Array) else int(index)


class Lineup(eqx.Module):
    """The policies at a table, ordered from the point of view of one of them.

    An agent's *role* is its place in the order focal, others. So role 0 is always the focal agent,
    and one traced function serves every seat.

    Attributes:
        focal: One policy.
        others: Its co-players' policies as a batch, in cyclic order from the next seat on.
        seat: The focal policy's seat. It may be traced.
    """

    focal: Network
    others: Batched[Network, "other"]
    seat: Index = eqx.field(converter=_as_index)

    @classmethod
    def of(cls, policies: Batched[Network, "agent"]) -> "Lineup":
        """Put everyone in their own seat, so that roles are seats.

        Args:
            policies: One for each seat, such as `population.agents.policy`.

        Returns:
            The lineup from the side of seat 0.
        """
        return cls(tree_index(policies, 0), tree_index(policies, slice(1, None)), 0)


class Memories(NamedTuple):
    """The hidden states of a lineup's policies, in each episode of a batch."""

    focal: PyTree[Shaped[Array, "episode ..."]]
    others: PyTree[Shaped[Array, "other episode ..."]]


class _ObservationField:
    """The descriptor of `Play.observations`, which decodes them if they are stored as rows."""

    def __get__(self, play: "Play | None", owner: type) -> object:
        if play is None:
            raise AttributeError  # which tells `dataclasses` that the field has no default
        if not isinstance(stored := vars(play)["observations"], ObservationRows):
            return stored
        if eqx.is_array(stored.rows):
            return stored.vectors()
        if isinstance(stored.rows, jax.ShapeDtypeStruct | None):
            return jax.eval_shape(lambda x: None if x.rows is None else x.vectors(), stored)
        raise AxisError(
            "this play stores its observations as row numbers, so eqx.tree_at cannot reach them: "
            "use dataclasses.replace(play, observations=...)"
        )

    def __set__(self, play: "Play", observations: object) -> None:
        vars(play)["observations"] = observations


class Play(eqx.Module):
    """The trajectories of a rollout. The agent axis is in the order of roles.

    Change its fields with `dataclasses.replace`. Observations that the game lists are stored as
    row numbers, so `eqx.tree_at` refuses to change them.

    Attributes:
        log_policy: The parameters of each decision's distribution, which for discrete actions are
            the log-probabilities of all of them. It alone is meant to be differentiated.
        rewards: Each agent's rewards.
        observations: Each agent's observations, as vectors. Images of small whole numbers keep
            their type here, and are turned into floats as networks read them.
        metrics: The game's own measures, by name.
        distribution: The game's `action_distribution`. `None` stands for a `Categorical`.
        masks: The game's action masks by agent, observation and episode, if it has any.
        seeds: The sources of each agent's `Context.key`, if the play was sampled.
        memories: The policies' memories before the first round, if it went on from earlier play.
    """

    log_policy: Float[Array, "agent action round episode"]
    rewards: Float[Array, "agent round episode"]
    observations: Shaped[Array, "agent observed episode feature"]
    metrics: dict[str, Float[Array, "agent round episode"]]
    distribution: Distribution | None = eqx.field(default=None, static=True, kw_only=True)
    masks: PyTree[Array] = eqx.field(default=None, kw_only=True)
    seeds: UInt32[Array, "agent episode"] | None = eqx.field(default=None, kw_only=True)
    memories: Memories | None = eqx.field(default=None, kw_only=True)

    if not TYPE_CHECKING:  # which would take it for a default
        observations = _ObservationField()

    @property
    def space(self) -> ObservationSpace | None:
        """The space whose `listing` is known to hold all the observations, if any."""
        stored = vars(self)["observations"]
        return stored.space if isinstance(stored, ObservationRows) else None

    @property
    def seen(self) -> Shaped[Array, "agent round episode feature"]:
        """The observations that were acted on."""
        return self.observations[:, : self.rewards.shape[1]]

    @abc.abstractmethod
    def per_round(self, values: Float[Array, "*agent round episode"]) -> Float[Array, "*agent"]:
        """Average over the rounds of play.

        Args:
            values: A number for each round and episode, perhaps after an agent axis. Without
                that axis they are the focal agent's, or after `for_role` that role's.

        Returns:
            Their mean, without the rounds after an episode's end.
        """

    @abc.abstractmethod
    def returns(self) -> Float[Array, " agent"]:
        """Return each agent's expected return in an episode."""

    def for_role(self, role: Index) -> "Play":
        """Return the play in which `per_round` averages over the rounds of one agent.

        Args:
            role: That agent's place in the lineup.

        Returns:
            This play, except in a society's exact values, where each agent meets other labels.
        """
        return self

    def entropy(
        self, log_policy: Float[Array, "*agent action round episode"]
    ) -> Float[Array, "*agent round episode"]:
        """Return the entropy of each decision, with any kind of action.

        Args:
            log_policy: One agent's parameters, or all the agents'.

        Returns:
            The entropy in nats, by round and episode.
        """
        return distribution_of(self)._batch_entropy(log_policy)

    def replay_policy(self, policy: Network, role: Index) -> Float[Array, "action round episode"]:
        """Run a policy over one agent's observations.

        Args:
            policy: Any one policy.
            role: That agent's place in the lineup.

        Returns:
            Its `log_policy[role]`, under the masks and keys of this play.
        """
        return replay_role(self, policy, role, self.rewards.shape[1])

    def replay(self, network: Network, role: Index) -> Float[Array, "output observed episode"]:
        """Run a network over one agent's observations, including the one after the last round.

        Args:
            network: Any one network, such as a critic.
            role: That agent's place in the lineup.

        Returns:
            Its outputs, indexed by output, observation and episode.
        """
        return _replay(self, network, role, slice(None))

    def check_role(self, role: Index) -> None:
        """Refuse a role that is out of range, which JAX would silently clamp.

        Args:
            role: A place in the lineup. A traced one passes, and makes losses and replays NaN.
        """
        guard_index("role", role, len(self.rewards), None)


def known_valid(index: AnyIndex) -> AnyIndex:
    """Mark a traced role or seat that cannot be out of range, so that `guard` adds no equations.

    The mark is on this very tracer. An index that a subclass computes from it is guarded again.
    """
    if is_tracer(index):
        _KNOWN_VALID[id(index)] = index
    return index


def guard(name: str, index: Index, seats: int, result: Array) -> Array:
    """Return `result`, unless `index` is out of range: then raise, or if it is traced give NaN."""
    return result if id(index) in _KNOWN_VALID else guard_index(name, index, seats, result)


def guard_role(play: Play, role: Index, result: Array) -> Array:
    """`guard` a role of `play`."""
    return guard("role", role, len(play.rewards), result)


def distribution_of(play: Play) -> Distribution:
    """Return the distribution whose parameters are `play.log_policy`."""
    return play.distribution or Categorical(play.log_policy.shape[1])


def replay_lineup(
    lineup: Lineup, seen: Float[Array, "agent round episode feature"]
) -> Float[Array, "agent action round episode"]:
    """Return each role's log-probabilities along its own observations."""
    own = replay.replay_policy(lineup.focal, seen[0])
    theirs = map_agents(replay.replay_policy, lineup.others, seen[1:])
    return guard("seat", lineup.seat, len(seen), jnp.concatenate([own[None], theirs]))


def replay_role(
    play: Play, policy: Network, role: Index, rounds: int
) -> Float[Array, "action {rounds} episode"]:
    """Return a policy's parameters along the first `rounds` observations of one agent."""
    memories = _initial_memories(play, policy, role)
    return _replay(play, policy, role, slice(rounds), distribution_of(play), memories)


def _replay(
    play: Play,
    network: Network,
    role: Index,
    rounds: slice,
    distribution: Distribution | None = None,
    memories: PyTree[Array] = None,
) -> Float[Array, "output round episode"]:
    """Return the outputs along one agent's `rounds`, or with a `distribution` its parameters."""
    play.check_role(role)
    seen, masks = jax.tree.map(lambda x: x[role, rounds], (vars(play)["observations"], play.masks))
    if isinstance(seen, ObservationRows):
        if (masks is None or distribution is None) and replay.can_look_up(network, seen.space):
            return guard_role(play, role, replay.replay_by_lookup(network, seen, distribution))
        seen = seen.vectors()
    others = None
    if distribution is None and holds_central(network):  # a policy never sees them
        co_players = seats_from(role, len(play.rewards))[1:]
        others = jnp.moveaxis(play.observations[co_players, rounds], 0, 2)
    conditions = replay.Conditions(masks, tree_index(play.seeds, role), memories, others)
    outputs = jnp.moveaxis(replay.replay(network, seen, play.space, conditions), -1, 0)
    if distribution is not None:
        outputs = distribution._batch_parameters(outputs, masks)
    return guard_role(play, role, outputs)


def _initial_memories(play: Play, policy: Network, role: Index) -> PyTree[Array]:
    """Return the hidden states with which `role` began this play, if `policy` has any."""
    if play.memories is None or not jax.tree.leaves(policy.initial_memory()):
        return None
    own, (focal, others) = policy.initial_memory(), play.memories
    is_like_focal = same_shapes(own, tree_index(focal, 0))
    is_like_others = same_shapes(own, tree_index(tree_index(others, 0), 0))
    if is_like_focal and is_like_others:
        return tree_index(concatenate([tree_broadcast(focal, 1), others]), role)
    role = role % len(play.rewards)
    if is_like_focal and (is_tracer(role) or role == 0):
        return nan_unless(role == 0, focal)
    if is_like_others and (is_tracer(role) or role != 0):
        return nan_unless(role != 0, tree_index(others, role - 1))
    raise AxisError(
        f"this play went on from earlier rounds, of which a {type(policy).__name__} has no "
        "memory: replay a policy with the architecture of the one that played"
    )


def check_lineup(game: Game, lineup: Lineup) -> None:
    """Refuse a lineup that does not fill the game's seats with policies that fit it."""
    guard_index("seat", lineup.seat, game.agents, None)
    has_arrays = any(map(eqx.is_array, jax.tree.leaves(lineup.others)))
    if has_arrays and (count := agent_count(lineup.others)) != game.agents - 1:
        raise AxisError(
            f"a lineup's others must be a batch of {game.agents - 1} in a game for {game.agents}, "
            f"got a leading axis of {count}"
        )
    space = game.observation_space
    lineup.focal._check_space("focal policy", space)
    lineup.others._check_space("other policy", space)
    distribution = game.action_distribution
    # The check only needs tracing, and `filter_jit` caches that.
    eqx.filter_eval_shape(_check_policies, lineup.focal, lineup.others, space.size, distribution)


@eqx.filter_jit
def _check_policies(
    focal: Network, others: Network, features: int, distribution: Distribution
) -> None:
    for name, policy in (("focal", focal), ("others", tree_index(others, 0))):
        try:
            outputs = _output_size(policy, features)
        except (TypeError, ValueError, IndexError):
            if _is_batch(policy, features):
                raise AxisError(f"a lineup's {name} has one agent axis too many") from None
            raise
        if outputs != distribution.outputs:
            raise AxisError(f"the policy returns {describe_misfit(outputs, distribution)}")


def _output_size(policy: Network, features: int) -> int:
    memories = jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], policy.initial_memory())
    return replay.step_episodes(policy, memories, jnp.zeros((1, features)))[1].shape[1]


def _is_batch(policy: Network, features: int) -> bool:
    with contextlib.suppress(TypeError, ValueError, IndexError):
        return _output_size(tree_index(policy, 0), features) > 0
    return False
