"""An adapter for the environments of JaxMARL (Rutherford et al., 2024)."""

import contextlib
import functools
import json
from collections.abc import Callable
from typing import Annotated, Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree, Shaped

from pola_eqx.core.axes import tree_broadcast
from pola_eqx.core.checking import first_line
from pola_eqx.core.overrides import overridden, replaced_rules
from pola_eqx.core.settings import Scalar, Setting, as_optional_count, as_optional_scalar
from pola_eqx.distributions.base import Distribution
from pola_eqx.distributions.categorical import Categorical
from pola_eqx.errors import AxisError, SettingError
from pola_eqx.games.base import ACTION_RULES, PAYOFF_RULES, Game, Transition
from pola_eqx.games.jaxmarl import formats
from pola_eqx.games.jaxmarl.loading import BAD_OPTION, make_environment
from pola_eqx.games.jaxmarl.own import OwnEnvironment, as_source
from pola_eqx.networks.spaces import ObservationSpace

Source = str | OwnEnvironment


class JaxMARLState(eqx.Module):
    """Observations are kept, because not every environment can derive them from its state."""

    inner: PyTree
    observations: Float[Array, "agent feature"]
    ended: Bool[Array, " agent"]


def _keys(options: dict) -> set[Any]:
    paths = (path for path, _ in jax.tree.leaves_with_path(options))
    return {part.key for path in paths for part in path if hasattr(part, "key")}


def _as_json(options: Any) -> str:
    """A static field must be hashable, which a dictionary is not."""
    if isinstance(options, dict):
        with contextlib.suppress(TypeError):
            text = json.dumps(options, sort_keys=True)
            if _keys(json.loads(text)) != _keys(options):
                raise SettingError("options", "the keys of a table must be text")
            return text
    elif isinstance(options, str) and options.startswith("{"):  # from `dataclasses.replace`
        return options
    raise SettingError("options", "must be a table of plain values")


class JaxMARL(Game):
    """An environment of JaxMARL or in its style, with discrete or continuous actions.

    Images and dictionaries keep their form, if every agent's has the same. Otherwise observations
    are flattened, and padded with zeros to the longest. An agent is allowed the actions that it
    has and that the environment's mask leaves, and after its own end it has no choice. An episode
    ends when all are done, and is never reset in mid-batch.

    Each number in the environment's `info` is a metric. FACMAC's prey follow a built-in policy, so
    only its predators need seats. A seat for a prey has no choice.

    Attributes:
        name: A registered environment, such as "coin_game". Or one from elsewhere, which needs no
            JaxMARL: "module:factory", the function or class itself, or the environment object.
        options: A dictionary of the environment's own arguments. Give Overcooked's `layout` and
            SMAX's `scenario` by name. An environment whose `shared_rewards` is true is refused
            unless they say so too.
        rounds: The number of rounds after which an episode is cut off. By default none is, since
            this becomes the length of the environment's longest episode.
        shaped_reward: If set, this many times the `shaped_reward` in Overcooked's `info` is added
            to the reward.
    """

    name: Annotated[Any, Setting("A registered name, such as coin_game, or module:factory.")] = (
        eqx.field(static=True)
    )
    options: Annotated[Any, Setting("A table of the environment's own arguments.")] = eqx.field(
        default_factory=dict, converter=_as_json, static=True
    )
    rounds: Annotated[  # pyright: ignore[reportIncompatibleVariableOverride]
        int | None,
        Setting("Rounds after which an episode is cut off. If unset, none is.", minimum=1),
    ] = eqx.field(default=None, converter=as_optional_count, static=True, kw_only=True)
    shaped_reward: Annotated[
        Scalar | None, Setting("Weight of the environment's shaped reward. If unset, it is unpaid.")
    ] = eqx.field(default=None, converter=as_optional_scalar, kw_only=True)

    def __post_init__(self) -> None:
        self.name = as_source(self.name)
        if self.rounds is None:
            environment = make_environment(self.name, _as_json(self.options))
            try:
                self.rounds = formats.episode_length(self.name, environment)
            except TypeError:
                raise SettingError("options", "the episode's length must be a number") from None

    def __check_init__(self) -> None:
        seats = formats.players(self._environment)
        if seats < 2:
            raise SettingError("name", f"{self.name} has only one agent, and a game needs two")
        if self.agents not in (seats, len(self._environment.agents)):
            raise SettingError("agents", f"{self.name} has {seats}, got {self.agents}")
        _distribution(self.name, self.options)
        _takes_array(self.name, self.options)
        if self.options != "{}" or self.shaped_reward is not None:
            self._check_options()

    @property
    def observation_space(self) -> ObservationSpace:
        if not replaced_rules(self, JaxMARL, survives=(*PAYOFF_RULES, *ACTION_RULES, "step")):
            return _observation_space(self.name, self.options)
        seen = jax.eval_shape(lambda: self.observe(self.reset(jax.random.key(0))))
        return ObservationSpace(seen.shape[1])

    @property
    def action_distribution(self) -> Distribution:
        if overridden(self, JaxMARL, *ACTION_RULES) == ["actions"]:
            return super().action_distribution
        return _distribution(self.name, self.options)

    @property
    def actions(self) -> int:
        if overridden(self, JaxMARL, *ACTION_RULES) == ["action_distribution"]:
            return super().actions
        return _distribution(self.name, self.options).outputs

    def reset(self, key: PRNGKeyArray) -> JaxMARLState:
        observations, inner = self._environment.reset(key)
        return JaxMARLState(inner, self._as_rows(observations), jnp.zeros(self.agents, dtype=bool))

    def observe(self, state: JaxMARLState) -> Float[Array, "agent feature"]:
        return state.observations

    def action_masks(self, state: PyTree) -> Bool[Array, "agent action"] | None:
        # The environment's masks say nothing about a subclass's own state or actions.
        has_own_actions = overridden(self, JaxMARL, "actions", "action_masks") == ["actions"]
        if has_own_actions or not isinstance(state, JaxMARLState):
            return None
        allowed = formats.allowed(self._environment, state.inner)[: self.agents]
        after_the_end = jnp.zeros_like(allowed)
        if isinstance(self.action_distribution, Categorical):
            after_the_end = allowed & (jnp.cumsum(allowed, axis=1) == 1)  # the first it may take
        return jnp.where(state.ended[:, None], after_the_end, allowed)

    def step(
        self, state: JaxMARLState, actions: Shaped[Array, "{self.agents} ..."], key: PRNGKeyArray
    ) -> Transition:
        environment = self._environment
        observations, inner, rewards, done, info = formats.step_function(environment)(
            key, state.inner, _in_its_form(self.name, self.options, actions)
        )
        inner = jax.tree.map(formats.in_type_of, state.inner, inner)
        ended, done = formats.ended(environment, done)
        metrics = formats.info_metrics(environment, info)
        metrics |= formats.storm_metrics(environment, state.inner, inner)
        metrics = {name: values[: self.agents] for name, values in metrics.items()}
        rewards = self._as_rows(rewards)
        if rewards.shape[1] != 1:
            raise AxisError(f"{self.name} pays an agent {rewards.shape[1]} rewards, and not one")
        rewards = rewards[:, 0]
        if self.shaped_reward is not None:
            rewards += self.shaped_reward * metrics["shaped_reward"]
        state = JaxMARLState(inner, self._as_rows(observations), state.ended | ended[: self.agents])
        return Transition(state, rewards, done, metrics)

    @property
    def _environment(self) -> Any:
        return make_environment(self.name, self.options)

    def _as_rows(self, values: Any) -> Float[Array, "agent feature"]:
        return formats.padded_rows(formats.by_seat(self._environment, values))[: self.agents]

    def _check_options(self) -> None:
        """An environment takes most options unseen, and fails on a wrong one in its first round."""
        try:
            info = _info_shapes(self.name, self.options)
        except BAD_OPTION as error:
            problem = f"{self.name} cannot be played with these: {first_line(error)}"
            raise SettingError("options", problem) from None
        if self.shaped_reward is not None and "shaped_reward" not in info:
            raise SettingError("shaped_reward", f"would be ignored: {self.name} has none")


@functools.cache
def _distribution(name: Source, options: str) -> Distribution:
    spaces = formats.action_spaces(make_environment(name, options))
    return formats.shared_distribution(name, spaces)


@functools.cache
def _observation_space(name: Source, options: str) -> ObservationSpace:
    # The declared spaces are not always those of the observations.
    environment = make_environment(name, options)
    seen = jax.eval_shape(
        lambda: formats.by_seat(environment, environment.reset(jax.random.key(0))[0])
    )
    spaces = set(map(ObservationSpace.like, seen))
    if len(spaces) == 1 and getattr(seen[0], "ndim", None) not in (0, 1):
        return spaces.pop()
    return ObservationSpace(max(space.size for space in spaces))


@functools.cache
def _takes_array(name: Source, options: str) -> bool:
    """Return True if the environment takes its actions as an array, and not as a dictionary."""
    environment = make_environment(name, options)
    agents = list(environment.agents)
    is_numbered = agents == list(range(len(agents)))
    if isinstance(name, str):
        return is_numbered  # STORM
    if not (is_numbered or all(isinstance(agent, str) for agent in agents)):
        raise SettingError("name", f"{name} must name its agents, or number them from 0")

    def fault(in_form: Callable[[Array], Any]) -> str | None:
        try:
            _trace_a_round(name, options, in_form)
        except BAD_OPTION as error:
            return f"{type(error).__name__}: {first_line(error)}"
        return None

    # Where agents have numbers, keys could pass for actions. So they get an array, unless the
    # environment loops over a dictionary: it then takes any keys, and needs their values.
    first = is_numbered and bool(
        fault(lambda x: dict(enumerate(x, len(x)))) or not fault(lambda _: dict.fromkeys(agents))
    )
    faults = []
    for as_array in (first, not first):
        if not (found := fault(functools.partial(formats.given_actions, environment, as_array))):
            return as_array
        faults.append(f"with {'an array' if as_array else 'a dictionary'} of actions, {found}")
    raise SettingError("name", f"{name} cannot be played: {'; '.join(faults)}")


def _in_its_form(name: Source, options: str, actions: Array) -> Any:
    environment = make_environment(name, options)
    return formats.given_actions(environment, _takes_array(name, options), actions)


@functools.cache  # since each point of a sweep makes the game again
def _info_shapes(name: Source, options: str) -> dict[str, Any]:
    return _trace_a_round(name, options, functools.partial(_in_its_form, name, options))


def _trace_a_round(name: Source, options: str, in_form: Callable[[Array], Any]) -> dict[str, Any]:
    """Return the shapes of the environment's `info`."""
    environment, distribution = make_environment(name, options), _distribution(name, options)

    def one_round(key: PRNGKeyArray) -> Any:
        sample = distribution._draw(jnp.zeros(distribution.outputs), None, key)
        actions = in_form(tree_broadcast(sample, len(environment.agents)))
        step = formats.step_function(environment)
        _, _, _, _, info = step(key, environment.reset(key)[1], actions)
        return info

    return jax.eval_shape(one_round, jax.random.key(0))
