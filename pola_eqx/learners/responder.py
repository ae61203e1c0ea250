"""A responder: an actor-critic that reads an agent's memory, and learns to exploit it.

`best_response` and `nash_gain` train one to judge an agent, and `ResponseShaping` trains agents
against them. Rewards count in units of their spread under random play, so that no game needs its
own rates.
"""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from pola_eqx.core.axes import Index, stop_gradients, tree_broadcast, tree_index
from pola_eqx.core.settings import Scalar
from pola_eqx.distributions.parts import choice_counts
from pola_eqx.estimators import maths
from pola_eqx.estimators.episodes import Episodes, play_episodes
from pola_eqx.estimators.play import Lineup, distribution_of
from pola_eqx.games.base import Constant, Game
from pola_eqx.learners.optimizer import sgd_step
from pola_eqx.networks.base import Network, prepare
from pola_eqx.networks.gru import GRU
from pola_eqx.networks.mlp import MLP
from pola_eqx.networks.reading import Reader, Revealed, View
from pola_eqx.networks.replay import output_size
from pola_eqx.networks.spaces import ObservationSpace

Features = Float[Array, "feature state episode"]
Advantages = Float[Array, "reward round episode"]
ByRound = Float[Array, "round episode"]

_ADAM = optax.flatten(
    optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam(eps_root=1e-36))
)
_EPISODES_FOR_VIEW, _EPISODES_FOR_SCALE = 16, 128


class Training(eqx.Module):
    """A network and its Adam moments."""

    network: Any
    moments: PyTree[Array]

    @classmethod
    def start(cls, network: eqx.Module) -> "Training":
        return cls(network, _ADAM.init(eqx.filter(network, eqx.is_inexact_array)))

    def step(self, gradient: Any, rate: Scalar) -> "Training":
        direction, moments = _ADAM.update(gradient, self.moments)
        return Training(sgd_step(self.network, direction, rate), moments)


class Critic(eqx.Module):
    """Values of several rewards from given features, in units of the rewards' `scale`."""

    values: Training
    scale: Scalar

    @classmethod
    def create(
        cls, game: Game, features: int, rewards: int, hidden: int, key: PRNGKeyArray
    ) -> "Critic":
        play_key, weights_key = jax.random.split(key)
        play = _random_play(game, _EPISODES_FOR_SCALE, play_key)
        spread = spread_of(play, play.rewards)
        network = MLP(ObservationSpace(features), rewards, hidden=hidden, depth=2, key=weights_key)
        return cls(Training.start(network), jnp.where(spread > 0, spread, 1))

    def learn(
        self,
        play: Episodes,
        features: Features,
        rewards: Float[Array, "reward round episode"],
        discount: Scalar,
        gae_lambda: Scalar,
        rate: Scalar,
        ends: bool = False,
    ) -> tuple["Critic", Advantages]:
        """Estimate GAE, and step towards its targets. Unless play `ends`, it was only cut off."""
        rewards, live = rewards / self.scale, play.live.at[-1].set(False) if ends else play.live
        # The network learns only the departure from the mean reward, however large that is.
        horizon = maths.discounted_returns(live.any(1, keepdims=True).astype(float), discount)
        usual = play.per_round(rewards)[:, None, None] * (horizon if ends else horizon[:1])[None]

        def loss(network: MLP) -> tuple[Scalar, Advantages]:
            values = jnp.where(live[None], _outputs(network, features) + usual, 0)
            gae = jax.vmap(maths.advantages, in_axes=(0, 0, None, None))
            advantages = gae(rewards, values, discount, gae_lambda)
            errors = jax.lax.stop_gradient(advantages + values[:, :-1]) - values[:, :-1]
            return play.per_round(errors**2).mean(), advantages

        gradient, advantages = eqx.filter_grad(loss, has_aux=True)(self.values.network)
        return Critic(self.values.step(gradient, rate), self.scale), advantages


class Actor(eqx.Module):
    """A `head` on what a `Reader` shows, and a small `memory` for games that hide more."""

    memory: Network
    head: MLP


class Responder(eqx.Module):
    """An `Actor`, and a `Critic` of its own reward and of the agent's."""

    actor: Training
    critic: Critic

    @classmethod
    def create(
        cls, game: Game, policy: Network, hidden: int, key: PRNGKeyArray, ends: bool = False
    ) -> "Responder":
        """Create an untrained responder to policies like `policy`."""
        reader = eqx.filter_eval_shape(reader_of, game, policy, 0, 1, key, ends)
        (memory_key, head_key, critic_key), units = jax.random.split(key, 3), max(hidden // 4, 1)
        space = ObservationSpace(output_size(reader, game.observation_space.size) + units)
        outputs = game.action_distribution.outputs
        actor = Actor(
            GRU(game.observation_space, units, hidden=units, encoder_layers=0, key=memory_key),
            MLP(space, outputs, hidden=hidden, depth=2, init="orthogonal", key=head_key),
        )
        return cls(Training.start(actor), Critic.create(game, space.size, 2, hidden, critic_key))

    def policy(self, game: Game, reader: Reader) -> Network:
        """Return the network that plays for it."""
        actor = self.actor.network
        return _Responding(reader, prepare(actor.memory, game.observation_space), actor.head)

    def learn(
        self,
        play: Episodes,
        reader: Reader,
        agent_role: Index,
        *,
        discount: Scalar,
        gae_lambda: Scalar,
        rate: Scalar,
        entropy_bonus: Scalar,
        barrier: float = 0.0,
    ) -> tuple["Responder", Advantages]:
        """Step on a batch that it played in role 0. Return its advantages and the agent's too.

        The bonus includes `barrier` times -KL(random play || π). Unlike entropy, that still pulls
        on an action that has become very unlikely.
        """
        read, rewards = play.replay(reader, 0), play.rewards[jnp.array([0, agent_role])]
        masks = jax.tree.map(lambda x: x[:-1], tree_index(play.masks, 0))
        distribution = distribution_of(play)
        outputs_shape = distribution.outputs, *rewards.shape[1:]

        def log_policy(actor: Actor) -> tuple[Float[Array, "action round episode"], Features]:
            features = jnp.concatenate([read, play.replay(actor.memory, 0)])
            outputs = _outputs(actor.head, features)[:, :-1]
            return distribution._batch_parameters(outputs, masks), features

        def randomness(played: Float[Array, "action round episode"]) -> ByRound:
            at_random = distribution._batch_parameters(jnp.zeros(outputs_shape), masks)
            if choice_counts(distribution) is None:  # a density's entropy may have no limit
                return -distribution._batch_divergence(played, at_random)
            entropy = play.entropy(played)
            if not barrier:
                return entropy
            return entropy - barrier * distribution._batch_divergence(at_random, played)

        played, to_weights, features = eqx.filter_vjp(log_policy, self.actor.network, has_aux=True)
        critic, advantages = self.critic.learn(
            play, features, rewards, discount, gae_lambda, rate, ends=reader.rounds is not None
        )
        (gradient,) = to_weights(
            jax.grad(actor_loss)(played, play, 0, advantages[0], entropy_bonus, randomness)
        )
        return Responder(self.actor.step(gradient, rate), critic), advantages


def actor_loss(
    log_policy: Float[Array, "action round episode"],
    play: Episodes,
    role: Index,
    advantages: ByRound,
    entropy_bonus: Scalar,
    entropy: Callable[[Float[Array, "action round episode"]], ByRound],
) -> Scalar:
    """-mean[A log π(a) + c H], whose gradient is the policy gradient."""
    gain = advantages * play.log_probability(log_policy, role)
    return -play.per_round(gain + entropy_bonus * entropy(log_policy))


def spread_of(play: Episodes, rewards: Float[Array, "reward round episode"]) -> Scalar:
    """Return the rewards' pooled standard deviation, or 0 if that is only rounding."""
    means = play.per_round(rewards)
    spread = jnp.sqrt(play.per_round((rewards - means[:, None, None]) ** 2).mean())
    return jnp.where(spread > 1e-5 * jnp.abs(means).max(), spread, 0)


def reader_of(
    game: Game,
    policy: Network,
    seat: Index,
    agent_role: Index,
    key: PRNGKeyArray,
    ends: bool = False,
) -> Reader:
    """Return what a responder in `seat` reads. If play `ends`, it sees the last round coming."""
    play_key, hash_key = jax.random.split(key)
    seen = jax.lax.collapse(_random_play(game, _EPISODES_FOR_VIEW, play_key).observations, 1, 3)
    view = View.matching(seen[seat], seen[(seat + agent_role) % game.agents], hash_key)
    agent = Revealed(prepare(stop_gradients(policy), game.observation_space))
    return Reader(agent, view, jax.nn.one_hot(seat, game.agents), game.rounds if ends else None)


class _Responding(Network):
    reader: Reader
    memory: Network
    head: MLP

    def initial_memory(self) -> tuple[PyTree[Array], PyTree[Array]]:
        return self.reader.initial_memory(), self.memory.initial_memory()

    def __call__(
        self, memory: tuple[PyTree[Array], PyTree[Array]], observation: Float[Array, " feature"]
    ) -> tuple[tuple[PyTree[Array], PyTree[Array]], Float[Array, " output"]]:
        of_reader, read = self.reader(memory[0], observation)
        own, remembered = self.memory(memory[1], observation)
        return (of_reader, own), self.head(None, jnp.concatenate([read, remembered]))[1]


def _random_play(game: Game, episodes: int, key: PRNGKeyArray) -> Episodes:
    policy = Constant(jnp.zeros(game.action_distribution.outputs))
    return play_episodes(game, Lineup.of(tree_broadcast(policy, game.agents)), episodes, key)


def _outputs(network: MLP, features: Features) -> Float[Array, "output state episode"]:
    """Run an MLP on all the rounds at once."""
    rows = jax.lax.collapse(jnp.moveaxis(features, 0, -1), 0, 2)
    return jax.vmap(network)(None, rows)[1].T.reshape(-1, *features.shape[1:])
