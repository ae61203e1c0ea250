"""Refusing a run that cannot fit in memory."""

import contextlib
import textwrap
from collections.abc import Iterator
from typing import Any

import jax

from pola_eqx.config.experiment import Experiment, build_experiment
from pola_eqx.config.groups import agents_by_group, prefix_of, within_group
from pola_eqx.config.layers import Layer
from pola_eqx.diagnostics.diagnosis import planned_bytes
from pola_eqx.errors import SettingError, TooLargeError
from pola_eqx.launch.devices import DeviceLayout
from pola_eqx.launch.free_memory import free_host_bytes

_SIZES = (
    "learner.candidates",
    "learner.trials",
    "trial.stages",
    "estimator.batch",
    "estimator.episodes_at_once",
    "evaluation.episodes",
    "game.rounds",
    "policy.hidden",
    "critic.hidden",
    "learner.inner_steps",
    "learner.unrolled_steps",
    "trial.policy.hidden",
    "trial.critic.hidden",
    "trial.learner.inner_steps",
    "trial.learner.outer_steps",
    "agents",
    "seeds",
)
# How XLA, and the C++ library under it, word a failed allocation.
_OUT_OF_MEMORY = ("RESOURCE_EXHAUSTED", "out of memory", "bad_alloc", "cannot allocate memory")


@contextlib.contextmanager
def short_memory_errors(experiment: Experiment | None = None) -> Iterator[None]:
    """Turn a failed allocation into a `TooLargeError`, with advice if there is an `experiment`."""
    try:
        yield
    except (MemoryError, RuntimeError, ValueError) as error:
        is_worded_so = any(words.lower() in str(error).lower() for words in _OUT_OF_MEMORY)
        if not (isinstance(error, MemoryError) or is_worded_so):
            raise
        cause = textwrap.shorten(str(error), 160) or type(error).__name__
        advice = f"\n{_advice(experiment)}" if experiment else ""
        raise TooLargeError(f"ran out of memory ({cause}).{advice}") from None


def check_traced(largest: int, layout: DeviceLayout, experiment: Experiment) -> None:
    """Refuse a program whose `largest` array is too large to hold, and so may not even compile."""
    _check(largest / (layout.mesh.size if layout.by_episode else 1), "at least", layout, experiment)


def check_compiled(compiled: Any, layout: DeviceLayout, experiment: Experiment) -> None:
    """Refuse a program by the compiler's own plan of its buffers."""
    if (plan := compiled.memory_analysis()) is not None:
        _check(planned_bytes(plan), "about", layout, experiment)


def _check(
    per_device: int | float, how_exact: str, layout: DeviceLayout, experiment: Experiment
) -> None:
    statistics = jax.local_devices()[0].memory_stats()
    if statistics and "bytes_limit" in statistics:
        # The limit is the allocator's cap, of which this process may hold some already.
        needed, available = (
            per_device,
            statistics["bytes_limit"] - statistics.get("bytes_in_use", 0),
        )
    else:  # CPU devices share the host's memory
        needed, available = per_device * len(layout.mesh.local_devices), free_host_bytes()
    limit = "free"
    if experiment.devices.memory_gb is not None:
        available, limit = experiment.devices.memory_gb * 1e9, "allowed by devices.memory_gb"
    if needed > available:
        raise TooLargeError(
            f"this run needs {how_exact} {needed / 1e9:,.3f} GB of memory, and "
            f"{available / 1e9:,.3f} GB is {limit}.\n{_advice(experiment)}"
        )


def _advice(experiment: Experiment) -> str:
    settings = experiment.settings
    sizes = [
        f"{key}={value}"
        for size in _SIZES
        for key, value in settings.items()
        if within_group(key) == size and value > 2
    ]
    keys = [f"{prefix_of(name)}estimator.episodes_at_once" for name in agents_by_group(settings)]
    unset = [key for key in keys if key not in settings and _accepts(experiment, key)]
    advice = [f"Lower one of {', '.join(sizes)}" if sizes else "Free some memory"]
    if unset:
        advice.append(f"set {' and '.join(unset)}")
    return ", or ".join(advice)


def _accepts(experiment: Experiment, key: str) -> bool:
    """Whether the experiment could be given a count for `key`, and would heed it."""
    if experiment.agents_of_seed:  # its modules have no keys
        return False
    try:
        changed = build_experiment(
            [Layer(experiment.settings | {key: 1})], experiment.import_folders
        )
    except SettingError:
        return False
    return key in changed.settings
