"""Reading another agent's memory, with no more information than one's own seat has.

A policy's memory and the game's observation are together a Markov state, which makes a best
response far easier to learn. But the true memory may hold secrets: private observations, or the
agent's own random numbers. So a `Reader` runs its own copy of the policy, on as much of the agent's
observation as its own observation shows. It remains a policy that a real co-player could follow.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree, Shaped

from pola_eqx.core.state_dict import is_key
from pola_eqx.networks.base import Network, NetworkWrapper
from pola_eqx.networks.context import Context, is_context

_STATES = 16  # a whole number in a memory is also shown one-hot, if it is below this
_BOUND = 8  # on other numbers, since a logit may be infinite


class Revealed(NetworkWrapper):
    """A `policy` whose outputs are its memory and its action probabilities, as one vector."""

    def __call__(
        self, memory: PyTree[Array], observation: Float[Array, " feature"]
    ) -> tuple[PyTree[Array], Float[Array, " output"]]:
        memory, outputs = self.policy(memory, observation)
        leaves = jax.tree.leaves(memory, is_leaf=is_context)
        numbers = [jnp.ravel(x) for x in leaves if not (is_context(x) or is_key(x))]
        states = [jax.nn.one_hot(x, _STATES).ravel() for x in numbers if x.dtype.kind in "iu"]
        parts = [*numbers, *states, outputs, jax.nn.softmax(outputs)]
        features = jnp.concatenate(parts, dtype=float)
        return memory, jnp.clip(jnp.nan_to_num(features), -_BOUND, _BOUND)


class View(eqx.Module):
    """Another seat's observation, as far as one's own shows it.

    Attributes:
        sources: For each of its features, one's own that always equals it, or -1.
        guess: One of its observations, which supplies the remaining features.
    """

    sources: Int[Array, " feature"]
    guess: Float[Array, " feature"]

    @classmethod
    def matching(
        cls,
        own: Shaped[Array, "sample feature"],
        theirs: Shaped[Array, "sample feature"],
        key: PRNGKeyArray,
    ) -> "View":
        """Match the features that are equal in all the samples. Hashes avoid trying every pair."""
        weights = jax.random.bits(key, (len(own), 1), jnp.uint32)

        def hashes(samples: Array) -> Shaped[Array, " feature"]:
            bits = jax.lax.bitcast_convert_type(samples.astype(jnp.float32), jnp.uint32)
            return ((bits ^ bits >> 16) * weights).sum(0, dtype=jnp.uint32)

        order = jnp.argsort(hashes(own))
        places = jnp.searchsorted(hashes(own)[order], hashes(theirs), method="sort")
        sources = order[jnp.minimum(places, len(order) - 1)]
        is_equal = (own[:, sources] == theirs).all(0)
        return cls(jnp.where(is_equal, sources, -1), theirs[0].astype(float))

    def __call__(self, observation: Float[Array, " feature"]) -> Float[Array, " feature"]:
        return jnp.where(self.sources < 0, self.guess, observation[self.sources])


class Reader(Network):
    """Outputs a responder's inputs: its observation and seat, the time, and the agent's state.

    Attributes:
        agent: The copy of the agent's policy.
        view: The agent's observation from the responder's.
        seat: The responder's seat, one-hot.
        rounds: The length of an episode, or `None` if the responder is not to see its end coming.
    """

    agent: Revealed
    view: View
    seat: Float[Array, " seat"]
    rounds: int | None = eqx.field(static=True)

    def initial_memory(self) -> tuple[Context, PyTree[Array]]:
        return Context(), self.agent.initial_memory()

    def __call__(
        self, memory: tuple[Context, PyTree[Array]], observation: Float[Array, " feature"]
    ) -> tuple[tuple[Context, PyTree[Array]], Float[Array, " output"]]:
        context, copied = memory
        copied, state = self.agent(copied, self.view(observation))
        clock = jnp.zeros(0)
        if self.rounds is not None:  # unlike the share that has passed, it tells the last apart
            played = 0 if context.round is None else context.round
            clock = jnp.exp((played - self.rounds) / jnp.array([1.0, 4.0, 16.0]))
        return (context, copied), jnp.concatenate([observation, self.seat, clock, state])
