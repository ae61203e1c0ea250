"""Running a network over a batch of episodes: a round at a time, by a scan, or by look-up."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree, Shaped, UInt32

from pola_eqx.core.axes import tree_broadcast
from pola_eqx.core.loops import remat
from pola_eqx.core.sharding import shard_episodes
from pola_eqx.distributions.base import Distribution
from pola_eqx.distributions.categorical import Categorical
from pola_eqx.networks.base import Network, checked_call, prepare, remembers
from pola_eqx.networks.central import holds_central
from pola_eqx.networks.context import Context, has_context
from pola_eqx.networks.spaces import SHORT_TABLE, ObservationSpace, read_rows

# With so few episodes, a loop over rounds costs more than their arithmetic.
_FEW_EPISODES = 8


def step_episodes(
    network: Network,
    memories: PyTree[Array],
    observations: Shaped[Array, "episode feature"],
    contexts: Context | None = None,
) -> tuple[PyTree[Array], Float[Array, "episode output"]]:
    """Run one round of a batch of episodes. The arrays of `contexts` lead with the episode."""

    def step(
        memory: PyTree[Array], observation: Array, context: Context | None
    ) -> tuple[PyTree[Array], Array]:
        if not eqx.is_inexact_array(observation):
            observation = observation.astype(float)
        memory, outputs = checked_call(network, memory, observation, context)
        return memory, outputs.astype(float)  # losses keep full precision, whatever the weights'

    contexts = contexts if has_context(memories) else None
    # Recomputing a round is faster than storing its activations.
    return remat(jax.vmap(step))(memories, observations, contexts)


class Conditions(NamedTuple):
    """The inputs, beside one agent's observations, that a replay must restore.

    Attributes:
        masks: Its action masks, if the game has any.
        seeds: The source of its `Context.key` in each episode.
        memories: Its memories before the first round, if that did not start the episodes.
        others: Its co-players' observations, if the network is a central critic.
    """

    masks: PyTree[Shaped[Array, "round episode ..."]] = None
    seeds: UInt32[Array, " episode"] | None = None
    memories: PyTree[Shaped[Array, "episode ..."]] = None
    others: Shaped[Array, "round episode *other feature"] | None = None


_EPISODE_AXES = Conditions(masks=1, seeds=0, memories=0, others=1)  # pyright: ignore[reportArgumentType]


@eqx.filter_jit  # so that the replays of one update share a trace
def replay(
    network: Network,
    observations: Shaped[Array, "round episode feature"],
    space: ObservationSpace | None = None,
    conditions: Conditions | None = None,
) -> Float[Array, "round episode output"]:
    """Run `network` along recorded episodes, whose observations lie in `space`."""
    conditions = conditions or Conditions()
    if conditions.seeds is None:
        conditions = conditions._replace(seeds=jnp.arange(observations.shape[1], dtype=jnp.uint32))
        if conditions.others is None and holds_central(network):  # a probe, without a play
            conditions = conditions._replace(others=observations)

    def unroll(network: Network, observations: Array, conditions: Conditions) -> Array:
        network, (rounds, episodes, _) = prepare(network, space), observations.shape
        memories, contexts = conditions.memories, None
        if memories is None:
            memories = tree_broadcast(network.initial_memory(), episodes)
        if memories is None and episodes <= _FEW_EPISODES:
            _, outputs = step_episodes(network, None, jax.lax.collapse(observations, 0, 2))
            return outputs.reshape(rounds, episodes, -1)
        if has_context(memories):
            timesteps = jnp.broadcast_to(jnp.arange(rounds)[:, None], (rounds, episodes))
            seeds = tree_broadcast(conditions.seeds, rounds)
            contexts = Context(conditions.masks, seeds, timesteps, conditions.others)
        _, outputs = jax.lax.scan(
            lambda memories, given: step_episodes(network, memories, *given),
            memories,
            (observations, contexts),
        )
        return outputs

    return shard_episodes(
        unroll, network, (observations, conditions), in_axes=(1, _EPISODE_AXES), out_axes=1
    )


def output_size(network: Network, observation_size: int) -> int:
    """Count a network's outputs, without running it."""
    return eqx.filter_eval_shape(replay, network, jnp.zeros((1, 1, observation_size))).shape[-1]


def replay_policy(
    policy: Network,
    observations: Shaped[Array, "round episode feature"],
    distribution: Distribution | None = None,
) -> Float[Array, "parameter round episode"]:
    """Return a policy's parameters along recorded episodes: by default, log-probabilities."""
    outputs = jnp.moveaxis(replay(policy, observations), -1, 0)
    return (distribution or Categorical(len(outputs)))._batch_parameters(outputs, None)


class ObservationRows(eqx.Module):
    """Observations as indices into `space.listing`, so that none can lie outside it."""

    rows: Int[Array, "..."]
    space: ObservationSpace = eqx.field(static=True)

    def vectors(self) -> Float[Array, "... feature"]:
        """Return the observations themselves."""
        return jnp.take(self.space._listed(), self.rows, axis=0, mode="clip")


def can_look_up(network: Network, space: ObservationSpace) -> bool:
    """Return True if `network`, or a batch of networks, can be replayed by look-up."""
    return 0 < space._listed_count <= SHORT_TABLE and not remembers(network)


def replay_by_lookup(
    network: Network, seen: ObservationRows, distribution: Distribution | None = None
) -> Float[Array, "output round episode"]:
    """Return the network's outputs along `seen`, or with a `distribution` its parameters.

    A batch of the prisoner's dilemma has thousands of decisions, but only five observations. So the
    network and its derivatives run on those five, and each decision reads its row of the results.
    """
    listing, rows = seen.space._listed(), seen.rows
    # A network may give NaN for an observation that never came, which would spoil its gradient.
    is_row = rows[None] == jnp.arange(len(listing))[:, None, None]
    listing = jnp.where(is_row.any(axis=(1, 2))[:, None], listing, listing[rows[0, 0], None])

    network = prepare(network)
    memories = tree_broadcast(network.initial_memory(), len(listing))
    table = step_episodes(network, memories, listing)[1].T[:, :, None]
    if distribution is not None:
        table = distribution._batch_parameters(table, None)
    return read_rows(table[:, :, 0], rows)
