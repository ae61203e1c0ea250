"""The global JAX settings of a process that trains. Importing the library changes none."""

import contextlib
import functools
import gc
import os
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import psutil

from pola_eqx.core.compiling import NO_TRACEBACKS
from pola_eqx.errors import RunError

MAX_CACHE_BYTES = 2 * 10**9
_DAMAGED_ENTRY = re.compile(r"Error reading persistent compilation cache entry for '(\w+)'")


def configure_jax() -> None:
    """Set this process up as `pola-eqx` sets up its own. Call it before making any array.

    It makes each CPU core a device, so that seeds train side by side, turns JAX's compilation
    cache on, leaves Python's tracebacks out of compiled programs, and lets Python collect garbage
    less often. A JAX setting that you have chosen stays.

    Raises:
        RunError: JAX has started already, so that its devices can no longer be set.
    """
    _use_every_core()
    # Tracing makes many long-lived objects, which the collector would go over again and again.
    gc.freeze()
    gc.set_threshold(100_000)
    if jax.config.values["jax_compilation_cache_dir"] is None:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        jax.config.update("jax_compilation_cache_dir", str(cache / "pola_eqx"))
    _limit_cache()
    warnings.showwarning = functools.partial(_mend_cache_or_show, warnings.showwarning)
    jax.config.update(*NO_TRACEBACKS)
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def _use_every_core() -> None:
    # Small batches cannot keep two cores busy, but two seeds can.
    chosen = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if not chosen and jax.config.values["jax_num_cpu_devices"] < 0:
        try:
            jax.config.update("jax_num_cpu_devices", _usable_cores())
        except RuntimeError:
            raise RunError(
                "configure_jax: JAX has started already; call it before making any array or module"
            ) from None


def _limit_cache() -> None:
    chosen = "JAX_COMPILATION_CACHE_MAX_SIZE" in os.environ
    if not chosen and jax.config.values["jax_compilation_cache_max_size"] == -1:
        jax.config.update("jax_compilation_cache_max_size", MAX_CACHE_BYTES)
    # JAX keeps no time of use for what it caches without a limit, and under a limit one such entry
    # makes every write fail. An empty time counts as the oldest.
    with contextlib.suppress(OSError):
        for entry in Path(jax.config.values["jax_compilation_cache_dir"]).glob("*-cache"):
            entry.with_name(f"{entry.name.removesuffix('-cache')}-atime").touch()


def _mend_cache_or_show(show: Callable[..., None], message: Any, *rest: Any, **more: Any) -> None:
    """JAX never writes over a damaged entry of its cache, and names only the entry's program."""
    if damaged := _DAMAGED_ENTRY.match(str(message)):
        for file in Path(jax.config.values["jax_compilation_cache_dir"]).glob(f"{damaged[1]}-*"):
            file.unlink(missing_ok=True)
    else:
        show(message, *rest, **more)


def _usable_cores() -> int:
    process = psutil.Process()
    if hasattr(process, "cpu_affinity"):
        return len(process.cpu_affinity() or ()) or 1
    return os.cpu_count() or 1


def join_hosts(coordinator: str, processes: int | None, process_id: int | None) -> None:
    """Join the other processes of a run. With 'auto', the cluster says who they are."""
    if coordinator == "auto":
        try:
            return jax.distributed.initialize()
        except ValueError:
            raise RunError("--coordinator auto found no cluster: give HOST:PORT") from None
    host, _, port = coordinator.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise RunError(f"--coordinator: expected HOST:PORT or auto, got {coordinator!r}")
    if processes is None or process_id is None or not 0 <= process_id < processes:
        raise RunError("--coordinator needs --processes N and a --process-id from 0 to N - 1")
    # JAX would otherwise listen on every interface.
    return jax.distributed.initialize(
        coordinator,
        processes,
        process_id,
        coordinator_bind_address=coordinator,
        cluster_detection_method="deactivate",
    )
