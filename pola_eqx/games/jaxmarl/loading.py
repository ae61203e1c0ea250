"""Making one of JaxMARL's environments, or saying in a line why it cannot be made."""

import contextlib
import functools
import importlib.util
import inspect
import io
import json
import pkgutil
import sys
from typing import Any
from unittest import mock

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from pola_eqx.core.checking import first_line
from pola_eqx.errors import SettingError
from pola_eqx.games.jaxmarl.own import OwnEnvironment

# The environments that JaxMARL registers even when the package behind them is missing.
_NEEDS_PACKAGE = {
    "JaxRobotarium_": "jaxrobotarium",
    **dict.fromkeys(("ant_", "halfcheetah_", "hopper_", "humanoid_", "walker2d_"), "brax"),
}
# The options that take an object, and where JaxMARL keeps those objects by name.
_NAMED_OBJECTS = {
    ("overcooked", "layout"): "overcooked:overcooked_layouts",
    ("SMAX", "scenario"): "smax.smax_env:MAP_NAME_TO_SCENARIO",
    ("HeuristicEnemySMAX", "scenario"): "smax.smax_env:MAP_NAME_TO_SCENARIO",
}
# What an environment raises over an argument that it cannot use.
BAD_OPTION = (
    TypeError,
    ValueError,
    AssertionError,
    ImportError,
    LookupError,
    AttributeError,
    NotImplementedError,
)


@functools.cache
def make_environment(name: str | OwnEnvironment, options: str) -> Any:
    """Return the user's environment, or that of `jaxmarl.make`, given the options as JSON."""
    if isinstance(name, OwnEnvironment):
        try:
            with jax.ensure_compile_time_eval():
                return name.make(json.loads(options))
        except SettingError:
            raise
        except BAD_OPTION as error:
            raise SettingError("options", f"{name} cannot be made: {first_line(error)}") from error
    jaxmarl = _import_jaxmarl()
    if name not in jaxmarl.registered_envs:
        raise SettingError(
            "name", f"choose from {', '.join(jaxmarl.registered_envs)}, or module:factory"
        )
    if name == "LearnedPolicyEnemySMAX":
        raise SettingError("name", f"{name} needs a trained Flax network, which is no plain option")
    try:
        with jax.ensure_compile_time_eval():  # the cached environment must hold no tracer
            arguments = {key: _as_argument(name, key, x) for key, x in json.loads(options).items()}
            environment = jaxmarl.make(name, **arguments)
    except BAD_OPTION as error:
        package = next((v for k, v in _NEEDS_PACKAGE.items() if name.startswith(k)), None)
        if package and not importlib.util.find_spec(package):
            raise SettingError("name", f"{name} needs {package}, which is not installed") from None
        raise SettingError("options", f"{name} cannot be made: {first_line(error)}") from None
    if name.startswith("MPE_") and (unread := arguments.keys() - _names_read(type(environment))):
        raise SettingError("options", f"{name} would ignore {min(unread)!r}")
    return environment


def _names_read(cls: type) -> set[Any]:
    """The particle environments take any keyword, and look for some by name among the rest."""
    constructors = [vars(base).get("__init__") for base in cls.__mro__]
    codes = [each.__code__ for each in constructors if inspect.isfunction(each)]
    return {name for code in codes for name in (*inspect.getargs(code).args, *code.co_consts)}


def _as_argument(name: str, key: str, value: Any) -> Any:
    """An option in the form that the environment wants: an array, or the object that it names."""
    if isinstance(value, str) and (name, key) in _NAMED_OBJECTS:
        known = pkgutil.resolve_name(f"jaxmarl.environments.{_NAMED_OBJECTS[name, key]}")
        if value not in known:
            raise ValueError(f"{key} must be one of {', '.join(known)}, got {value!r}")
        return known[value]
    if not isinstance(value, list) or not value:
        return value
    if isinstance(value[0], list):  # a table, such as STORM's payoffs
        with contextlib.suppress(TypeError, ValueError):
            return jnp.asarray(value)
    # Some flat lists must stay lists, so each takes the form of its default.
    elif eqx.is_array(default := getattr(make_environment(name, "{}"), key, None)):
        dtype = float if eqx.is_inexact_array(default) else None
        return (np if isinstance(default, np.ndarray) else jnp).asarray(value, dtype)
    return value


def _import_jaxmarl() -> Any:
    try:
        # It greets standard output, where `pola-eqx show` prints an experiment, and it sets both
        # streams back to the process's own.
        with (
            mock.patch.multiple(sys, stdout=(unread := io.StringIO()), __stdout__=unread),
            contextlib.redirect_stderr(sys.stderr),
        ):
            return importlib.import_module("jaxmarl")
    except ImportError:
        raise SettingError(
            "kind", "jaxmarl is not installed: install the `jaxmarl` extra"
        ) from None
