"""An environment from outside JaxMARL's registry: a factory, or the object itself."""

import copy
import dataclasses
import functools
import pkgutil
from typing import Any

from pola_eqx.core.definitions import is_own_module
from pola_eqx.errors import SettingError


@dataclasses.dataclass(frozen=True, eq=False)
class OwnEnvironment:
    """A factory or an environment. It equals only itself, so `jit` never takes two for one."""

    source: Any

    def __str__(self) -> str:
        named = self.source if hasattr(self.source, "__name__") else type(self.source)
        return f"{named.__module__}:{named.__name__}"

    def make(self, options: dict[str, Any]) -> Any:
        """Return the environment, unless it lacks a member or shares its rewards unasked."""
        environment = self.source
        if isinstance(environment, type) or not hasattr(environment, "reset"):
            environment = self._trusted_factory()(**options)
        elif unread := options.keys() - {"shared_rewards"}:
            raise SettingError("options", f"{self} is made already, and would ignore {min(unread)}")
        step = "step_env" if hasattr(environment, "step_env") else "step"
        for member in ("agents", "action_space", "reset", step):
            if not hasattr(environment, member):
                raise SettingError("name", f"{type(environment).__name__} has no `{member}`")
        if getattr(environment, "s_interest_schedule", None) is not None:  # as in SocialJax
            problem = "would never advance, since an environment is not told the training step"
            raise SettingError("options.s_interest_schedule", problem)
        # The environment is asked, since a factory's signature may hide the default or drop it.
        shares = bool(getattr(environment, "shared_rewards", options.get("shared_rewards")))
        if options.get("shared_rewards", False) is not shares:
            does = "shares rewards, which removes any dilemma" if shares else "shares no rewards"
            advice = f"make it with shared_rewards = {not shares}, or set this option to {shares}"
            raise SettingError(
                "options.shared_rewards", f"the environment {does}: {advice.lower()}"
            )
        return environment

    def _trusted_factory(self) -> Any:
        """A received run names a factory and its arguments, which must not be `os.system`."""
        factory = self.source.func if isinstance(self.source, functools.partial) else self.source
        module, name = getattr(factory, "__module__", ""), getattr(factory, "__name__", "")
        is_class = hasattr(factory, "reset") and hasattr(factory, "action_space")
        if is_own_module(module) or name == "make" or is_class:
            return self.source
        problem = "is no environment, no function of your own, and no package's `make`"
        raise SettingError("name", f"{self} {problem}")


def as_source(name: Any) -> str | OwnEnvironment:
    """Convert anything but a registered name to an `OwnEnvironment`."""
    if isinstance(name, str) and ":" in name:
        try:
            name = pkgutil.resolve_name(name)
        except (ImportError, AttributeError, ValueError) as error:
            raise SettingError("name", f"cannot import {name}: {error}") from None
    if isinstance(name, str | OwnEnvironment):
        return name
    # The copy keeps today's settings. Copying a wrapper that forwards attributes never ends.
    return OwnEnvironment(name if hasattr(type(name), "__getattr__") else copy.copy(name))
