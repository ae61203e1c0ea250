"""The interface of a game: the rules of one episode, for all its seats."""

import abc
from typing import Annotated, Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from pola_eqx.axes import AxisError
from pola_eqx.games.chain import Chain
from pola_eqx.network import Network, ObservationSpace
from pola_eqx.settings import Configured, Setting, SettingError, as_count

MAX_AGENTS = 4096


def _as_flag(done: Any) -> Bool[Array, ""] | None:
    if done is not None and (shape := jnp.asarray(done).shape) != ():
        raise AxisError(f"done must be one flag for the whole episode, got a shape of {shape}")
    return None if done is None else jnp.asarray(done, dtype=bool)


def _by_seat(values: Any, name: str = "rewards") -> Float[Array, " agent"]:
    if (array := jnp.asarray(values, dtype=float)).ndim != 1:
        raise AxisError(f"{name} must have an entry for each seat, got a shape of {array.shape}")
    return array


def _as_metrics(metrics: dict[str, Any]) -> dict[str, Float[Array, "_"]]:
    return {name: _by_seat(values, f"the metric {name!r}") for name, values in metrics.items()}


def _as_arrays(state: Any) -> PyTree[Array]:
    return jax.tree.map(jnp.asarray, state)


class Transition(eqx.Module):
    """What one round did.

    `done` ends the episode, and nothing after it counts; a game that never ends leaves it out.
    `metrics` are the game's own, with an entry for each seat, and are reported as means per round.
    """

    state: PyTree[Array] = eqx.field(converter=_as_arrays)
    rewards: Float[Array, " agent"] = eqx.field(converter=_by_seat)
    done: Bool[Array, ""] | None = eqx.field(default=None, converter=_as_flag)
    metrics: dict[str, Float[Array, " agent"]] = eqx.field(
        default_factory=dict, converter=_as_metrics
    )


class Game(Configured):
    """A simultaneous-move game. Write it for one episode: the library adds the batch."""

    agents: Annotated[int, Setting("Number of agents.", 2, MAX_AGENTS)] = eqx.field(
        default=2, converter=as_count, static=True, kw_only=True
    )
    rounds: Annotated[int, Setting("Rounds after which an episode is cut off.", minimum=1)] = (
        eqx.field(default=50, converter=as_count, static=True, kw_only=True)
    )

    @property
    @abc.abstractmethod
    def observation_space(self) -> ObservationSpace:
        """What each agent observes."""

    @property
    @abc.abstractmethod
    def actions(self) -> int:
        """How many actions each agent chooses from."""

    @abc.abstractmethod
    def reset(self, key: PRNGKeyArray) -> PyTree[Array]:
        """The state in which an episode starts."""

    @abc.abstractmethod
    def observe(self, state: PyTree[Array]) -> Float[Array, "agent feature"]:
        """Each seat's view, showing itself first, so that any agent can take any seat."""

    @abc.abstractmethod
    def step(
        self, state: PyTree[Array], actions: Int[Array, " agent"], key: PRNGKeyArray
    ) -> Transition:
        """Play one round."""

    def scripted(self) -> dict[str, Network]:
        """Fixed policies to evaluate against, by name.

        Figures draw the self-play scores of `always_cooperate` and `always_defect` as levels.
        """
        return {}

    def chain(self) -> Chain:
        """The game as a Markov chain, if it has exact values."""
        raise SettingError(
            "estimator.kind", f"{type(self).__name__} has no exact values: use 'sampled'"
        )

    @property
    def symmetric(self) -> bool:
        """Whether all seats play the same game, so that a league may move agents between them."""
        return True

    def picture(
        self, observations: Float[Array, "agent feature"]
    ) -> Float[Array, "height width 3"] | None:
        """One round in red, green and blue from 0 to 1, if the game can be drawn."""
        return None


class Unconditional(Network):
    """The strategy that always plays `action`."""

    action: int = eqx.field(static=True)
    actions: int = eqx.field(static=True)

    def __call__(
        self, memory: None, observation: Float[Array, " feature"]
    ) -> tuple[None, Float[Array, " action"]]:
        return None, logits_of(jax.nn.one_hot(self.action, self.actions, dtype=float))


def check_shapes(game: Game) -> None:
    """Refuse a game whose arrays lack a seat, which JAX's indexing would silently paper over."""

    def one_round() -> dict[str, Array]:
        key = jax.random.key(0)
        state = game.reset(key)
        result = game.step(state, jnp.zeros(game.agents, dtype=int), key)
        if not isinstance(result, Transition):
            raise AxisError(f"step must return a Transition, got a {type(result).__name__}")
        return result.metrics | {"observations": game.observe(state), "rewards": result.rewards}

    for name, array in jax.eval_shape(one_round).items():
        features = (game.observation_space.size,) if name == "observations" else ()
        if array.shape != (game.agents, *features):
            raise AxisError(
                f"{type(game).__name__} returns {name} of shape {array.shape}, but "
                f"{game.agents} agents need {(game.agents, *features)}"
            )


def own_view_first(per_seat: Float[Array, "agent feature"]) -> Float[Array, "agent agent feature"]:
    """For each seat, its own features and then the others' in cyclic order."""
    seats = jnp.arange(len(per_seat))
    return per_seat[(seats[:, None] + seats[None, :]) % len(per_seat)]


def logits_of(probabilities: Float[Array, " action"]) -> Float[Array, " action"]:
    """Finite logits, low enough that an action of probability 0 is never drawn."""
    return jnp.log(jnp.maximum(probabilities, 1e-30))
