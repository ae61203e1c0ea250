"""The interface of a game: the rules of one episode, for all its seats."""

import abc
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, no_type_check

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from pola_eqx.axes import AxisError
from pola_eqx.games.chain import Chain
from pola_eqx.games.scoring import Drawing, Scoring
from pola_eqx.network import Network, ObservationSpace
from pola_eqx.settings import Configured, Setting, SettingError, as_count

MAX_AGENTS = 4096


def _as_array(value: Any, name: str, expected: str) -> Array:
    try:
        return jnp.asarray(value)
    except (TypeError, ValueError):
        raise AxisError(f"{name} must be {expected}, got a {type(value).__name__}") from None


def _as_flag(done: Any) -> Bool[Array, ""] | None:
    if done is None:
        return None
    flag = _as_array(done, "done", "one flag for the whole episode")
    if flag.shape != ():
        raise AxisError(f"done must be one flag for the whole episode, got a shape of {flag.shape}")
    return flag.astype(bool)


def _by_seat(values: Any, name: str = "rewards") -> Float[Array, " agent"]:
    array = _as_array(values, name, "an array with an entry for each seat")
    if array.ndim != 1:
        raise AxisError(f"{name} must have an entry for each seat, got a shape of {array.shape}")
    return jnp.asarray(array, dtype=float)


def _as_metrics(metrics: Any) -> dict[str, Float[Array, "_"]]:
    if not (isinstance(metrics, dict) and all(isinstance(name, str) for name in metrics)):
        raise AxisError("metrics must be a dictionary from names to arrays")
    return {name: _by_seat(values, f"the metric {name!r}") for name, values in metrics.items()}


def _as_state(state: Any) -> PyTree[Array]:
    expected = "an array (or a number, or a tuple, dictionary or eqx.Module of them)"
    return jax.tree.map(lambda leaf: _as_array(leaf, "each part of a state", expected), state)


class Transition(eqx.Module):
    """What one round did: the result of `Game.step`.

    Attributes:
        state: The next state, with the structure, shapes and types of the one from `reset`.
        rewards: Each seat's reward, of shape `(agent,)`.
        done: One flag, true if this round ended the episode. Nothing after that counts, and
            no value is bootstrapped past it. A game that never ends leaves it out.
        metrics: The game's own measures by name, each of shape `(agent,)`. They are reported as
            means per round.
    """

    state: PyTree[Array] = eqx.field(converter=_as_state)
    rewards: Float[Array, " agent"] = eqx.field(converter=_by_seat)
    done: Bool[Array, ""] | None = eqx.field(default=None, converter=_as_flag)
    metrics: dict[str, Float[Array, " agent"]] = eqx.field(
        default_factory=dict, converter=_as_metrics
    )


class Game(Configured):
    """A simultaneous-move game. Write it for one episode: the library adds the batch.

    A subclass must define `observation_space`, `actions`, `reset`, `observe` and `step`. The
    other methods are optional.

    Attributes:
        agents: The number of seats. A population of more agents than that is a pool.
        rounds: The number of rounds after which an episode is cut off.
    """

    agents: Annotated[int, Setting("Number of agents.", 2, MAX_AGENTS)] = eqx.field(
        default=2, converter=as_count, static=True, kw_only=True
    )
    rounds: Annotated[int, Setting("Rounds after which an episode is cut off.", minimum=1)] = (
        eqx.field(default=50, converter=as_count, static=True, kw_only=True)
    )

    @property
    @abc.abstractmethod
    def observation_space(self) -> ObservationSpace:
        """What each agent observes: the size of its vector, and how tables may number them."""

    @property
    @abc.abstractmethod
    def actions(self) -> int:
        """How many actions each agent chooses from. They are numbered from 0."""

    @abc.abstractmethod
    def reset(self, key: PRNGKeyArray) -> PyTree[Array]:
        """Start an episode.

        Args:
            key: The source of any chance.

        Returns:
            The first state: an array, or any tree of arrays.
        """

    @abc.abstractmethod
    def observe(self, state: PyTree[Array]) -> Float[Array, "agent feature"]:
        """What the seats see. Show each one itself first, so that any agent can take any seat.

        Args:
            state: A state from `reset` or `step`.

        Returns:
            One array with a row of `observation_space.size` numbers for each seat.
        """

    @abc.abstractmethod
    def step(
        self, state: PyTree[Array], actions: Int[Array, " agent"], key: PRNGKeyArray
    ) -> Transition:
        """Play one round.

        Args:
            state: The state before the round.
            actions: Each seat's action, of shape `(agent,)`.
            key: The source of any chance.

        Returns:
            The next state and the rewards, and optionally whether the episode ended and metrics.
        """

    def scripted(self) -> dict[str, Network]:
        """Fixed policies to evaluate against and to train with.

        Figures draw the self-play scores of `always_cooperate` and `always_defect` as levels.

        Returns:
            The policies by name. Each gives every agent a score `vs_<name>`.
        """
        return {}

    def chain(self) -> Chain:
        """The game as a Markov chain, which is what exact values need.

        Returns:
            A chain that restates `reset`, `observe` and `step`.

        Raises:
            SettingError: If the game has no exact values, as by default.
        """
        raise SettingError(
            "estimator.kind", f"{type(self).__name__} has no exact values: use 'sampled'"
        )

    @property
    def symmetric(self) -> bool:
        """Whether all seats play the same game, so that a league may move agents between them."""
        return True

    @property
    def population_size(self) -> int | None:
        """The number of agents that a population must have, or None if any number will do."""
        return None

    def at_table(self, identities: Int[Array, " seat"]) -> "Game":
        """The game as it is when certain members of the population play it.

        Args:
            identities: The population index of the agent in each seat, or -1 for a scripted
                partner. It may be traced.

        Returns:
            A game that differs from this one in its arrays at most. By default, this one.
        """
        return self

    def scores(self, scoring: Scoring) -> dict[str, Float[Array, " agent"]]:
        """The game's own scores of a population, which `evaluate` adds to its result.

        It is compiled with the rest of `evaluate`, so loop with `jax.lax.map`.

        Args:
            scoring: The population's policies, its self-play scores, and a way to play it.

        Returns:
            Scores by name, each with an entry for each of the population's `scoring.agents`.
        """
        return {}

    def figures(self) -> dict[str, Drawing]:
        """The game's own figures, which are saved in a run's folder when it ends.

        Returns:
            For each file name, such as "ranks.png", a function `draw(figure, scorings)`. It is
            given an empty matplotlib `Figure` to draw on, and a dictionary from each seed's
            number to the `Scoring` of its last population. A figure left empty is not saved.
        """
        return {}

    def observe_history(self, history: str) -> Float[Array, "round feature"]:
        """What seat 0 sees along a probe's history. `probe` tells how likely action 1 is next.

        Args:
            history: The text that the user gave, such as "CC CD".

        Returns:
            The observation at the start, and then the one after each round of the history.

        Raises:
            SettingError: If the text is no history, or the game has no probes, as by default.
        """
        raise SettingError(
            "probes",
            f"{type(self).__name__} has none: they need a repeated game with two actions, or "
            "a game that defines `observe_history`",
        )

    def picture(
        self, observations: Float[Array, "agent feature"]
    ) -> Float[Array, "height width 3"] | None:
        """Draw one round, as a frame for `pola-eqx watch`.

        Args:
            observations: What every seat sees in that round.

        Returns:
            Red, green and blue from 0 to 1, or None if the game cannot be drawn.
        """
        return None

    if not TYPE_CHECKING:

        @no_type_check
        def __getattribute__(self, name: str) -> Any:
            # A subclass may compute these with NumPy, and they go on to serve as static sizes.
            value = super().__getattribute__(name)
            if name in ("actions", "symmetric", "population_size"):
                return value.item() if isinstance(value, np.generic) else value
            return value


class Unconditional(Network):
    """The scripted strategy that always plays the same action.

    Attributes:
        action: The action that it plays.
        actions: How many actions the game has.
    """

    action: int = eqx.field(converter=as_count, static=True)
    actions: int = eqx.field(converter=as_count, static=True)

    def __call__(
        self, memory: None, observation: Float[Array, " feature"]
    ) -> tuple[None, Float[Array, " action"]]:
        return None, logits_of(jax.nn.one_hot(self.action, self.actions, dtype=float))


def check_shapes(game: Game) -> None:
    """Refuse a game that cannot be played, in a line, where JAX would fill a page or say nothing.

    Raises:
        AxisError: If the game's sizes or arrays are not what `Game` asks for.
    """
    check_sizes(game)

    def one_round() -> tuple[PyTree[Array], Transition]:
        key = jax.random.key(0)
        start = _as_state(game.reset(key))
        result = game.step(start, jnp.zeros(game.agents, dtype=int), key)
        if not isinstance(result, Transition):
            raise AxisError(f"step must return a Transition, got a {type(result).__name__}")
        checked_observations(game, start)
        return start, result

    try:
        start, result = jax.eval_shape(one_round)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        first_line = str(error).partition("\n")[0]
        raise AxisError(
            f"{type(game).__name__} needs a traced value in Python (use jnp.where): {first_line}"
        ) from error
    for name, array in (result.metrics | {"rewards": result.rewards}).items():
        _require_shape(game, name, array.shape, (game.agents,))
    if not _can_follow(start, result):
        raise AxisError(next(state_changes(start, result.state), "step changes the state's class"))


def check_sizes(game: Game) -> None:
    """Refuse a game whose `observation_space` or `actions` is not what `Game` asks for."""
    if not isinstance(game.observation_space, ObservationSpace):
        raise AxisError("observation_space must be a @property that returns an ObservationSpace")
    if not isinstance(game.actions, int):
        raise AxisError("actions must be a @property that returns a Python or NumPy integer")


def checked_observations(game: Game, state: PyTree) -> Float[Array, "agent feature"]:
    """`game.observe(state)` as floats, or a short error if it is not a row for each seat."""
    observations = game.observe(state)
    if not eqx.is_array(observations):
        raise AxisError(
            f"{type(game).__name__}.observe must return one array, with a row for each seat, but "
            f"returns a {type(observations).__name__}: join its parts with jnp.concatenate"
        )
    shape = game.agents, game.observation_space.size
    _require_shape(game, "observations", observations.shape, shape)
    return jnp.asarray(observations, dtype=float)


def state_changes(before: PyTree, after: PyTree) -> Iterator[str]:
    """A line for each part of a state whose type or shape `step` changes."""
    first, second = (
        {
            jax.tree_util.keystr(path): f"{leaf.dtype}{list(leaf.shape)}"
            for path, leaf in jax.tree.leaves_with_path(state)
        }
        for state in (before, after)
    )
    for name in first | second:
        if first.get(name) != second.get(name):
            yield f"state{name} is {first.get(name)} from reset but {second.get(name)} from step"


def _can_follow(start: PyTree, result: Transition) -> bool:
    """Whether a loop over rounds can carry the state. It converts a type that it can widen to."""
    if jax.tree.structure(start) != jax.tree.structure(result.state):
        return False
    for before, after in zip(jax.tree.leaves(start), jax.tree.leaves(result.state), strict=True):
        if before.shape != after.shape:
            return False
        if before.dtype == after.dtype or before.weak_type:
            continue
        # In a game that ends, `jnp.where` chooses between the old state and the new.
        if result.done is None or jnp.result_type(before, after) != before.dtype:
            return False
    return True


def _require_shape(game: Game, name: str, shape: tuple[int, ...], needed: tuple[int, ...]) -> None:
    if shape != needed:
        raise AxisError(
            f"{type(game).__name__} returns {name} of shape {shape}, but "
            f"{game.agents} agents need {needed}"
        )


def own_view_first(per_seat: Float[Array, "agent feature"]) -> Float[Array, "agent agent feature"]:
    """For each seat, its own features and then the others' in cyclic order."""
    seats = jnp.arange(len(per_seat))
    return per_seat[(seats[:, None] + seats[None, :]) % len(per_seat)]


def logits_of(probabilities: Float[Array, " action"]) -> Float[Array, " action"]:
    """Finite logits, low enough that an action of probability 0 is never drawn."""
    return jnp.log(jnp.maximum(probabilities, 1e-30))
