"""An adapter for the environments of JaxMARL (Rutherford et al., 2024)."""

import contextlib
import functools
import json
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
from pola_eqx.errors import SettingError
from pola_eqx.games.base import ACTION_RULES, PAYOFF_RULES, Game, Transition
from pola_eqx.games.jaxmarl import formats
from pola_eqx.games.jaxmarl.loading import BAD_OPTION, make_environment
from pola_eqx.networks.spaces import ObservationSpace


class JaxMARLState(eqx.Module):
    """Observations are kept, because not every environment can derive them from its state."""

    inner: PyTree
    observations: Float[Array, "agent feature"]
    ended: Bool[Array, " agent"]


def _as_json(options: Any) -> str:
    """A static field must be hashable, which a dictionary is not."""
    if isinstance(options, dict):
        with contextlib.suppress(TypeError):
            return json.dumps(options, sort_keys=True)
    elif isinstance(options, str) and options.startswith("{"):  # from `dataclasses.replace`
        return options
    raise SettingError("options", "must be a table of plain values")


class JaxMARL(Game):
    """`jaxmarl.make(name, **options)`, with discrete or continuous actions.

    Images and dictionaries keep their form, if every agent's has the same. Otherwise observations
    are flattened, and padded with zeros to the longest. An agent is allowed the actions that it
    has and that the environment's mask leaves, and after its own end it has no choice. An episode
    ends when all are done, and is never reset in mid-batch.

    Each number in the environment's `info` is a metric. FACMAC's prey follow a built-in policy, so
    only its predators need seats. A seat for a prey has no choice.

    Attributes:
        name: A registered environment, such as "coin_game".
        options: A dictionary of the environment's own arguments. Give Overcooked's `layout` and
            SMAX's `scenario` by name.
        rounds: The number of rounds after which an episode is cut off. By default none is, since
            this becomes the length of the environment's longest episode.
        shaped_reward: If set, this many times the `shaped_reward` in Overcooked's `info` is added
            to the reward.
    """

    name: Annotated[str, Setting("A registered environment, such as coin_game.")] = eqx.field(
        static=True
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
        # Unlike `step`, `step_env` does not start the next episode.
        observations, inner, rewards, done, info = environment.step_env(
            key, state.inner, formats.given_actions(environment, actions)
        )
        inner = jax.tree.map(
            lambda new, old: jnp.asarray(new, jnp.result_type(old)), inner, state.inner
        )
        ended = state.ended | formats.ended(environment, done)[: self.agents]
        metrics = formats.info_metrics(environment, info)
        metrics |= formats.storm_metrics(environment, state.inner, inner)
        metrics = {name: values[: self.agents] for name, values in metrics.items()}
        rewards = self._as_rows(rewards)[:, 0]
        if self.shaped_reward is not None:
            rewards += self.shaped_reward * metrics["shaped_reward"]
        state = JaxMARLState(inner, self._as_rows(observations), ended)
        return Transition(state, rewards, jnp.all(done["__all__"]), metrics)

    @property
    def _environment(self) -> Any:
        return make_environment(self.name, self.options)

    def _as_rows(self, values: Any) -> Float[Array, "agent feature"]:
        return formats.padded_rows(formats.by_seat(self._environment, values))[: self.agents]

    def _check_options(self) -> None:
        """An environment takes most options unseen, and fails on a wrong one in its first round."""
        try:
            info = _trace_a_round(self.name, self.options)
        except BAD_OPTION as error:
            problem = f"{self.name} cannot be played with these: {first_line(error)}"
            raise SettingError("options", problem) from None
        if self.shaped_reward is not None and "shaped_reward" not in info:
            raise SettingError("shaped_reward", f"would be ignored: {self.name} has none")


@functools.cache
def _distribution(name: str, options: str) -> Distribution:
    return formats.shared_distribution(name, formats.action_spaces(make_environment(name, options)))


@functools.cache
def _observation_space(name: str, options: str) -> ObservationSpace:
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
def _trace_a_round(name: str, options: str) -> dict[str, Any]:
    """The shapes of the environment's `info`."""
    environment, distribution = make_environment(name, options), _distribution(name, options)

    def one_round(key: PRNGKeyArray) -> Any:
        sample = distribution._draw(jnp.zeros(distribution.outputs), None, key)
        actions = formats.given_actions(
            environment, tree_broadcast(sample, len(environment.agents))
        )
        return environment.step_env(key, environment.reset(key)[1], actions)

    return jax.eval_shape(one_round, jax.random.key(0))[-1]
