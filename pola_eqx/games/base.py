"""The interface of a game: the rules of one episode, for all its seats."""

import abc
import dataclasses
from typing import Annotated, Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, PyTree, Shaped

from pola_eqx.core.checking import is_tracer
from pola_eqx.core.definitions import is_of_library
from pola_eqx.core.overrides import (
    OWN_HELPERS,
    as_written,
    claim,
    fallback,
    not_a_rule,
    overridden,
    replaced_rules,
    voided_by,
)
from pola_eqx.core.settings import Configured, Setting, as_count
from pola_eqx.distributions.base import Distribution
from pola_eqx.distributions.categorical import Categorical
from pola_eqx.errors import AxisError, SettingError
from pola_eqx.games.chain import Chain
from pola_eqx.games.equivalence import same_actions, same_meaning, same_moves, same_play, same_start
from pola_eqx.games.last_round import LastRoundReader
from pola_eqx.games.scoring import Drawing, Scoring
from pola_eqx.networks.base import Network
from pola_eqx.networks.spaces import ObservationSpace

MAX_AGENTS = 4096
# The rules that change neither what can be observed nor what an action means.
PAYOFF_RULES = "rewards", "at_table", "action_masks"
OBSERVATION_RULES = "reset", "observe"
ACTION_RULES = "actions", "action_distribution"

Flag = bool | Bool[Array, ""]  # an array only if it depends on traced arrays

# The annotations of `rounds`, in a game that could go on and in one that ends then.
CutOff = Annotated[int, Setting("Rounds after which an episode is cut off.", minimum=1)]
Length = Annotated[int, Setting("Rounds after which an episode ends.", minimum=1)]


def _as_array(value: Any, name: str, expected: str) -> Array:
    try:
        return jnp.asarray(value)
    except (TypeError, ValueError):
        raise AxisError(f"{name} must be {expected}, got a {type(value).__name__}") from None


def _as_done(done: Any) -> Bool[Array, ""] | None:
    if done is None:
        return None
    flag = _as_array(done, "done", "one flag for the whole episode")
    if flag.shape != ():
        raise AxisError(f"done must be one flag for the whole episode, got a shape of {flag.shape}")
    return flag.astype(bool)


def _as_seat_values(values: Any, name: str = "rewards") -> Float[Array, " agent"]:
    array = _as_array(values, name, "an array with an entry for each seat")
    if array.ndim != 1:
        raise AxisError(f"{name} must have an entry for each seat, got a shape of {array.shape}")
    return jnp.asarray(array, dtype=float)


def _as_metrics(metrics: Any) -> dict[str, Float[Array, "_"]]:
    if not (isinstance(metrics, dict) and all(isinstance(name, str) for name in metrics)):
        raise AxisError("metrics must be a dictionary from names to arrays")
    return {
        name: _as_seat_values(values, f"the metric {name!r}") for name, values in metrics.items()
    }


def bool_unless_traced(flag: Bool[ArrayLike, ""]) -> Flag:
    """Convert a flag to a Python bool, unless it is traced."""
    return jnp.asarray(flag) if is_tracer(flag) else bool(flag)


def as_state(state: Any) -> PyTree[Array]:
    """Convert each leaf of a state to an array, or raise a short error."""
    expected = "an array (or a number, or a tuple, dictionary or eqx.Module of them)"
    return jax.tree.map(lambda leaf: _as_array(leaf, "each part of a state", expected), state)


class Transition(eqx.Module):
    """The outcome of one round, as `Game.step` returns it.

    Attributes:
        state: The next state, with the structure, shapes and types of the one from `reset`.
        rewards: Each seat's reward, of shape `(agent,)`.
        done: One flag, true if this round ended the episode. Nothing after that counts, and
            no value is bootstrapped past it. A game that never ends leaves it out.
        metrics: The game's own measures by name, each of shape `(agent,)`. They are reported as
            means per round.
    """

    state: PyTree[Array] = eqx.field(converter=as_state)
    rewards: Float[Array, " agent"] = eqx.field(converter=_as_seat_values)
    done: Bool[Array, ""] | None = eqx.field(default=None, converter=_as_done)
    metrics: dict[str, Float[Array, " agent"]] = eqx.field(
        default_factory=dict, converter=_as_metrics
    )


def _without_listing(space: ObservationSpace) -> ObservationSpace:
    return dataclasses.replace(space, listing=None)


class Game(Configured):
    """A simultaneous-move game, or environment. Write it for one episode: batches are added.

    A subclass must define `observation_space`, `reset`, `observe`, `step`, and either `actions`
    or `action_distribution`. The other methods are optional.

    `symmetric`, `chain`, `scripted`, `observe_history`, `picture` and the space's `listing` are
    claims about the rules. A subclass that replaces a rule that one relies on loses it, unless it
    defines that claim too.

    Attributes:
        agents: The number of seats. A population of more agents than that is a pool.
        rounds: The number of rounds, or timesteps, after which an episode is cut off.
    """

    agents: Annotated[int, Setting("Number of agents.", 2, MAX_AGENTS)] = eqx.field(
        default=2, converter=as_count, static=True, kw_only=True
    )
    rounds: CutOff = eqx.field(default=50, converter=as_count, static=True, kw_only=True)

    @property
    @abc.abstractmethod
    @claim(
        survives=PAYOFF_RULES,
        otherwise=lambda game, _: _without_listing(as_written(game, "observation_space")),
    )
    def observation_space(self) -> ObservationSpace:
        """The size of one agent's observation, and how tables may number observations."""

    @property
    def actions(self) -> int:
        """The number of actions that each agent chooses from. They are numbered from 0.

        A game that defines `action_distribution` leaves this out. It is then the number of
        outputs that a policy has.
        """
        if not self._has_own_distribution:
            raise AxisError(f"{type(self).__name__} must define actions or action_distribution")
        return self.action_distribution.outputs

    @property
    def action_distribution(self) -> Distribution:
        """The action space, such as `Gaussian(3, low=0, high=5)`. By default, one of `actions`."""
        return Categorical(self.actions)

    @abc.abstractmethod
    def reset(self, key: PRNGKeyArray) -> PyTree[Array]:
        """Start an episode.

        Args:
            key: The source of any chance.

        Returns:
            The first state: an array, or any tree of arrays.
        """

    @abc.abstractmethod
    def observe(self, state: PyTree[Array]) -> PyTree[Shaped[Array, "agent ..."]]:
        """Return each seat's observation. Show it itself first, so any agent can take any seat.

        Args:
            state: A state from `reset` or `step`.

        Returns:
            One array with a row of `observation_space.size` numbers for each seat. If the space
            is from `ObservationSpace.like`, its image or dictionary, with the seats on a first
            axis of every array.
        """

    def action_masks(self, state: PyTree[Array]) -> PyTree[Bool[Array, "agent ..."]]:
        """Return each seat's legal actions. Masks also give seats different actions, or none.

        Args:
            state: A state from `reset` or `step`.

        Returns:
            A row for each seat, with a flag for each action that is true if it is allowed. Each
            `Distribution` says what its masks are. The default, `None`, allows everything.
        """
        return None

    @abc.abstractmethod
    def step(
        self, state: PyTree[Array], actions: PyTree[Shaped[Array, "agent ..."]], key: PRNGKeyArray
    ) -> Transition:
        """Play one round.

        Args:
            state: The state before the round.
            actions: Each seat's action, of shape `(agent,)`. Continuous actions have the shape
                `(agent, size)`, and composite ones are a dictionary of such arrays.
            key: The source of any chance.

        Returns:
            The next state and the rewards, and optionally whether the episode ended and metrics.
        """

    @fallback(
        survives=(*PAYOFF_RULES, "reset"),
        survives_if={
            "step": same_moves,
            "action_distribution": same_actions,
            OWN_HELPERS: same_play,
        },
    )
    def scripted(self) -> dict[str, Network]:
        """Return fixed policies to evaluate against and to train with.

        Figures draw the self-play scores of `always_cooperate` and `always_defect` as levels.

        Returns:
            The policies by name. Each gives every agent a score `vs_<name>`.
        """
        return self._open_loop_strategies()

    @fallback(survives=("at_table",))
    def chain(self) -> Chain:
        """Return the game as a Markov chain, which exact values need.

        Returns:
            A chain that agrees with `reset`, `observe` and `step`.

        Raises:
            SettingError: If the game has no exact values, as by default.
        """
        for rule in voided_by(self, "chain"):
            advice = "use 'sampled', or give the class a `chain` of its own"
            raise SettingError("estimator.kind", f"exact values would skip {rule}: {advice}")
        raise SettingError(
            "estimator.kind", f"{type(self).__name__} has no exact values: use 'sampled'"
        )

    @property
    @fallback(survives=ACTION_RULES)
    def symmetric(self) -> Flag:
        """True if moving everyone up a seat moves observations, masks and rewards with them.

        Tools may then put an agent in a seat that it was not trained in. `check_game` tests the
        claim. The default is false, which is always safe. An answer that depends on the game's
        arrays is a traced scalar while those are traced.
        """
        return False

    @property
    @not_a_rule
    def population_size(self) -> int | None:
        """The number of agents that a population must have, or None if any number will do."""
        return None

    def at_table(self, identities: Int[Array, " seat"]) -> "Game":
        """Return the game as it is when certain members of the population play it.

        Args:
            identities: The population index of the agent in each seat, or -1 for a scripted
                partner. It may be traced.

        Returns:
            A game that differs from this one in its arrays at most. By default, this one.
        """
        return self

    @not_a_rule
    def scores(self, scoring: Scoring) -> dict[str, Float[Array, " agent"]]:
        """Compute the game's own scores of a population, which `evaluate` adds to its result.

        It is compiled with the rest of `evaluate`, so loop with `jax.lax.map`.

        Args:
            scoring: The population's policies, its self-play scores, and a way to play it.

        Returns:
            Scores by name, each with an entry for each of the population's `scoring.agents`.
        """
        return {}

    @not_a_rule
    def figures(self) -> dict[str, Drawing]:
        """Return the game's own figures, which are saved in a run's folder when it ends.

        Returns:
            For each file name, such as "ranks.png", a function `draw(figure, scorings)`. It is
            given an empty matplotlib `Figure` to draw on, and a dictionary from each seed's
            number to the `Scoring` of its last population. A figure left empty is not saved.
        """
        return {}

    @fallback(survives=PAYOFF_RULES)
    def observe_history(self, history: str) -> Float[Array, "round feature"]:
        """Return seat 0's observations along a history, after which `probe` asks for action 1.

        Args:
            history: The text that the user gave, such as "CC CD".

        Returns:
            The observation at the start, and then the one after each round of the history.

        Raises:
            SettingError: If the text is no history, or the game has no probes, as by default.
        """
        for rule in voided_by(self, "observe_history"):
            raise SettingError("probes", f"would skip {rule}: give the class an `observe_history`")
        raise SettingError(
            "probes",
            f"{type(self).__name__} has none: they need a repeated game with two actions, or "
            "a game that defines `observe_history`",
        )

    @fallback(survives=(*PAYOFF_RULES, *ACTION_RULES, "reset", "step"))
    def picture(
        self, observations: Float[Array, "agent feature"]
    ) -> Float[Array, "height width 3"] | None:
        """Draw one round, as a frame for `pola-eqx watch`.

        Args:
            observations: Every seat's observation in that round, as the vectors that networks read.

        Returns:
            Red, green and blue from 0 to 1, or None if the game cannot be drawn.
        """
        return None

    @fallback(
        survives=(*PAYOFF_RULES, *OBSERVATION_RULES),
        survives_if={"step": same_meaning, "action_distribution": same_actions},
    )
    def _open_loop_strategies(self) -> dict[str, Network]:
        """Return the scripted strategies that read no observation, and so survive `observe`."""
        return {}

    @property
    @fallback(survives=PAYOFF_RULES, survives_if={"reset": same_start, "step": same_moves})
    def _last_round_reader(self) -> LastRoundReader | None:
        """The decoder of last actions that strategies such as `grim` need, if the game has one."""
        return None

    @property
    @not_a_rule
    def _scored_against(self) -> list[str]:
        """The scripted strategies that give every agent a score without being asked for."""
        return list(self.scripted())

    @property
    def _has_own_distribution(self) -> bool:
        return bool(overridden(self, Game, "action_distribution"))


def guard_listing(game: Game, space: ObservationSpace) -> ObservationSpace:
    """Drop a built-in game's listing if a user's class may show other observations.

    A class that builds its own space on its parent's has not thereby vouched for the listing.
    """
    built_in = next(cls for cls in type(game).__mro__ if is_of_library(cls.__module__))
    return _without_listing(space) if replaced_rules(game, built_in, PAYOFF_RULES) else space


def require_two_seats(game: Game, name: str) -> None:
    """Refuse any other number of seats, in a game for two."""
    if game.agents != 2:
        problem = f"{name} has 2 seats, got {game.agents}"
        raise SettingError("agents", f"{problem}: more agents play it in a pool or a society")


class Unconditional(Network):
    """The scripted strategy that always plays the same action.

    Attributes:
        action: The action that it plays.
        actions: The number of actions in the game.
    """

    action: int = eqx.field(converter=as_count, static=True)
    actions: int = eqx.field(converter=as_count, static=True)

    def __call__(
        self, memory: None, observation: Float[Array, " feature"]
    ) -> tuple[None, Float[Array, " action"]]:
        return None, logits_of(jax.nn.one_hot(self.action, self.actions, dtype=float))


class Constant(Network):
    """The scripted strategy that always takes one action, of any kind.

    Attributes:
        outputs: The result of `Distribution.outputs_for` for that action. They are never trained.
    """

    outputs: Float[Array, "..."]

    def __call__(
        self, memory: None, observation: Float[Array, " feature"]
    ) -> tuple[None, Float[Array, " output"]]:
        return None, jax.lax.stop_gradient(self.outputs)


def constant_strategies(game: Game, actions: dict[str, Any]) -> dict[str, Network]:
    """Return a strategy for each action, or none if the distribution cannot tell its outputs."""
    if voided_by(distribution := game.action_distribution, "outputs_for"):
        return {}
    return {name: Constant(distribution.outputs_for(action)) for name, action in actions.items()}


class Prefixed(Network):
    """A strategy of an inner game, which is shown only the first `size` numbers."""

    strategy: Network
    size: int = eqx.field(static=True)

    def initial_memory(self) -> PyTree[Array]:
        return self.strategy.initial_memory()

    def __call__(
        self, memory: PyTree[Array], observation: Float[Array, " feature"]
    ) -> tuple[PyTree[Array], Float[Array, " action"]]:
        return self.strategy(memory, observation[: self.size])


def own_view_first(per_seat: Float[Array, "agent feature"]) -> Float[Array, "agent agent feature"]:
    """Return, for each seat, its own features and then the others' in cyclic order."""
    seats = jnp.arange(len(per_seat))
    return per_seat[(seats[:, None] + seats[None, :]) % len(per_seat)]


def logits_of(probabilities: Float[Array, " action"]) -> Float[Array, " action"]:
    """Return finite logits, low enough that an action of probability 0 is never drawn."""
    return jnp.log(jnp.maximum(probabilities, 1e-30))
