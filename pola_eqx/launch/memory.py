"""Refusing a run that cannot fit in memory."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import psutil
from jax.extend.core import Jaxpr, jaxprs_in_params

from pola_eqx.config.experiment import Experiment
from pola_eqx.diagnosis import planned_bytes
from pola_eqx.launch.devices import Layout
from pola_eqx.learners.gradient import GradientLearner
from pola_eqx.runs.errors import RunError

_SIZES = (
    "estimator.batch",
    "estimator.episodes_at_once",
    "evaluation.episodes",
    "game.rounds",
    "policy.hidden",
    "critic.hidden",
    "learner.inner_steps",
    "agents",
    "seeds",
)


def check_traced(jaxpr: Jaxpr, layout: Layout, experiment: Experiment) -> None:
    """Refuse a program with one array too large to hold, which may not even compile."""
    largest = max(_array_bytes(jaxpr), default=0)
    _check(largest / (layout.mesh.size if layout.by_episode else 1), "at least", layout, experiment)


def check_compiled(compiled: Any, layout: Layout, experiment: Experiment) -> None:
    """Refuse a program by the compiler's own plan of its buffers."""
    if (plan := compiled.memory_analysis()) is not None:
        _check(planned_bytes(plan), "about", layout, experiment)


def _array_bytes(jaxpr: Jaxpr) -> Iterator[int]:
    for equation in jaxpr.eqns:
        for variable in equation.outvars:
            value: Any = variable.aval
            if hasattr(value, "shape"):
                yield math.prod(value.shape) * value.dtype.itemsize
        for inner in jaxprs_in_params(equation.params):
            yield from _array_bytes(inner)


def _check(per_device: int | float, how_exact: str, layout: Layout, experiment: Experiment) -> None:
    statistics = jax.local_devices()[0].memory_stats()
    if statistics and "bytes_limit" in statistics:
        needed, available = per_device, statistics["bytes_limit"]
    else:  # CPU devices share the host's memory
        needed, available = per_device * len(layout.mesh.local_devices), _free_host_bytes()
    limit = "free"
    if experiment.devices.memory_gb is not None:
        available, limit = experiment.devices.memory_gb * 1e9, "allowed by devices.memory_gb"
    if needed > available:
        settings = experiment.settings
        sizes = ", ".join(f"{key}={settings[key]}" for key in _SIZES if settings.get(key, 0) > 2)
        can_part = isinstance(experiment.setup.learner, GradientLearner)
        if can_part and "estimator.batch" in settings and "episodes_at_once" not in sizes:
            sizes += ", or set estimator.episodes_at_once"
        raise RunError(
            f"this run needs {how_exact} {needed / 1e9:,.3f} GB of memory, and "
            f"{available / 1e9:,.3f} GB is {limit}.\nLower one of {sizes}"
        )


def _free_host_bytes() -> int:
    """Free memory, within the limits that a container or a Slurm job sets on Linux."""
    limits = [psutil.virtual_memory().available]
    with contextlib.suppress(OSError):
        group = Path(Path("/proc/self/cgroup").read_text().strip().rpartition("::")[2])
        for level in (group, *group.parents):
            with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
                limits.append(int(Path(f"/sys/fs/cgroup{level}/memory.max").read_text()))
    return min(limits)
