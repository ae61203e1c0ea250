"""An adapter for the environments of JaxMARL (Rutherford et al., 2024)."""

import contextlib
import functools
import importlib
import io
import json
import sys
from typing import Annotated, Any
from unittest import mock

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from pola_eqx.games.base import Game, Transition
from pola_eqx.network import ObservationSpace
from pola_eqx.settings import Setting, SettingError


class JaxMARLState(eqx.Module):
    """Observations are kept, because not every environment can derive them from its state."""

    inner: PyTree
    observations: Float[Array, "agent feature"]


def _as_json(options: Any) -> str:
    """A static field must be hashable, which a dictionary is not."""
    if isinstance(options, dict):
        with contextlib.suppress(TypeError):
            return json.dumps(options, sort_keys=True)
    elif isinstance(options, str) and options.startswith("{"):  # from `dataclasses.replace`
        return options
    raise SettingError("options", "must be a table of plain values")


class JaxMARL(Game):
    """`jaxmarl.make(name, **options)`, if all its agents have the same discrete actions.

    Observations are flattened, and padded with zeros to the longest. An episode ends when the
    environment says that all are done, and is never reset in mid-batch.

    Attributes:
        name: A registered environment, such as "coin_game".
        options: A dictionary of the environment's own arguments.
    """

    name: Annotated[str, Setting("A registered environment, such as coin_game.")] = eqx.field(
        static=True
    )
    options: Annotated[Any, Setting("A table of the environment's own arguments.")] = eqx.field(
        default_factory=dict, converter=_as_json, static=True
    )

    def __check_init__(self) -> None:
        environment = self._environment
        if len(environment.agents) != self.agents:
            raise SettingError(
                "agents", f"{self.name} has {len(environment.agents)}, got {self.agents}"
            )
        counts = {getattr(space, "n", None) for space in self._action_spaces}
        if len(counts) > 1 or None in counts:
            raise SettingError("name", f"the agents of {self.name} lack equal, discrete actions")

    @property
    def observation_space(self) -> ObservationSpace:
        # The declared spaces are not always those of the observations.
        seen = jax.eval_shape(lambda: self.observe(self.reset(jax.random.key(0))))
        return ObservationSpace(seen.shape[1])

    @property
    def actions(self) -> int:
        return int(self._action_spaces[0].n)

    @property
    def symmetric(self) -> bool:
        return False  # nothing tells whether it is

    def reset(self, key: PRNGKeyArray) -> JaxMARLState:
        observations, inner = self._environment.reset(key)
        return JaxMARLState(inner, self._as_rows(observations))

    def observe(self, state: JaxMARLState) -> Float[Array, "agent feature"]:
        return state.observations

    def step(
        self, state: JaxMARLState, actions: Int[Array, " {self.agents}"], key: PRNGKeyArray
    ) -> Transition:
        by_name = dict(zip(self._environment.agents, actions, strict=True))
        # Unlike `step`, `step_env` does not start the next episode.
        observations, inner, rewards, done, _ = self._environment.step_env(
            key, state.inner, by_name
        )
        inner = jax.tree.map(
            lambda new, old: jnp.asarray(new, jnp.result_type(old)), inner, state.inner
        )
        return Transition(
            JaxMARLState(inner, self._as_rows(observations)),
            self._as_rows(rewards)[:, 0],
            jnp.all(done["__all__"]),
        )

    @property
    def _environment(self) -> Any:
        return _make(self.name, self.options)

    @property
    def _action_spaces(self) -> list[Any]:
        return [self._environment.action_space(agent) for agent in self._environment.agents]

    def _as_rows(self, by_name: dict[str, Any]) -> Float[Array, "agent feature"]:
        # JaxMARL keeps its agents in a dictionary, so this one loop over them cannot be avoided.
        rows = [jnp.ravel(by_name[agent]).astype(float) for agent in self._environment.agents]
        longest = max(map(len, rows))
        return jnp.stack([jnp.pad(row, (0, longest - len(row))) for row in rows])


@functools.cache
def _make(name: str, options: str) -> Any:
    try:
        # It greets standard output, where `pola-eqx show` prints an experiment, and it sets both
        # streams back to the process's own.
        with (
            mock.patch.multiple(sys, stdout=(unread := io.StringIO()), __stdout__=unread),
            contextlib.redirect_stderr(sys.stderr),
        ):
            jaxmarl = importlib.import_module("jaxmarl")
    except ImportError:
        raise SettingError(
            "kind", "jaxmarl is not installed: install the `jaxmarl` extra"
        ) from None
    if name not in jaxmarl.registered_envs:
        raise SettingError("name", f"choose from {', '.join(jaxmarl.registered_envs)}")
    try:
        with jax.ensure_compile_time_eval():  # the cached environment must hold no tracer
            return jaxmarl.make(name, **json.loads(options))
    except (TypeError, ValueError, AssertionError, ImportError) as error:
        raise SettingError("options", f"{name} cannot be made: {error}") from None
