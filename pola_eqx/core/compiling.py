"""Compiling in less time and memory."""

import contextlib
import ctypes
import math
import os
import sys
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
from jax.extend.core import Jaxpr, jaxprs_in_params
from jax.stages import Compiled, Lowered, Traced

# How much of Python's stack each operation notes. XLA spends up to half its time copying these.
_FRAMES = "jax_traceback_in_locations_limit"
NO_TRACEBACKS = _FRAMES, int(os.environ.get(_FRAMES.upper(), "0"))
_ON_CPU = {
    # These spare a third of the time, and the programs run as fast without the passes they skip.
    "xla_backend_optimization_level": 1,
    "xla_llvm_disable_expensive_passes": True,
    # The library to which XLA hands its products is slow at sums over short axes.
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_DOT",
    "xla_cpu_prefer_vector_width": 512,
}
_SMALL_ON_CPU = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
# A third of the compiler's time, for code that is several times slower.
_CHEAPEST_ON_CPU: dict[str, Any] = {"xla_backend_optimization_level": 0}
if jax.__version_info__ < (0, 11):
    _CHEAPEST_ON_CPU["xla_cpu_use_fusion_emitters"] = False
# Dividing a smaller array's loop among threads costs more than it gains.
_SMALL_ARRAY_BYTES = 2 * 10**6
# Large programs queue, as two of their compilers would add half a gigabyte to the peak of memory.
_FOR_SMALL, _FOR_LARGE = ThreadPoolExecutor(3), ThreadPoolExecutor(1)

Compiling = Future[Compiled]


def compiler_options(is_small: bool = False, runs_once: bool = False) -> dict[str, Any]:
    """The options that suit a program on this backend, less those that `XLA_FLAGS` sets."""
    if jax.default_backend() != "cpu":
        return {}
    options = _ON_CPU | (_SMALL_ON_CPU if is_small else {})
    options |= _CHEAPEST_ON_CPU if is_small and runs_once else {}
    chosen = os.environ.get("XLA_FLAGS", "")
    return {name: value for name, value in options.items() if name not in chosen}


@contextlib.contextmanager
def jax_setting(name: str, value: Any) -> Iterator[None]:
    """Give one of JAX's global settings another value for a while."""
    before = jax.config.values[name]
    jax.config.update(name, value)
    try:
        yield
    finally:
        jax.config.update(name, before)


def lower_quickly(program: Traced, **options: Any) -> Lowered:
    """`program` as XLA reads it, without tracebacks unless the environment asks for them."""
    with jax_setting(*NO_TRACEBACKS):
        return program.lower(**options)


def compile_quickly(
    program: Traced | Lowered, *, is_small: bool = False, runs_once: bool = False
) -> Compiled:
    """`program`, compiled with `compiler_options`. If it `is_small`, no loop uses threads."""
    lowered = lower_quickly(program) if isinstance(program, Traced) else program
    compiled = lowered.compile(compiler_options(is_small, runs_once))
    _release_freed_memory()
    return compiled


def _release_freed_memory() -> None:
    """glibc keeps the 400 MB or so that the compiler has freed, where no large array can use it."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)


def array_bytes(jaxpr: Jaxpr) -> Iterator[int]:
    """The size of each array that a program makes. One in a loop's body counts once."""
    for equation in jaxpr.eqns:
        for variable in equation.outvars:
            value: Any = variable.aval
            if hasattr(value, "shape"):
                yield math.prod(value.shape) * value.dtype.itemsize
        for inner in jaxprs_in_params(equation.params):
            yield from array_bytes(inner)


class Trace:
    """A traced program, and the size of the largest array that it makes."""

    def __init__(self, jitted: Any, shapes: tuple[Any, ...], runs_once: bool = False) -> None:
        self._program, self._runs_once = jitted.trace(*shapes), runs_once
        self.largest_bytes = max(array_bytes(self._program.jaxpr.jaxpr), default=0)
        self.is_small = self.largest_bytes < _SMALL_ARRAY_BYTES
        self._compiling: Compiling | None = None

    def begin_compiling(self) -> Compiling:
        """Compile it once, in another thread, which leaves Python free for other work."""
        if self._compiling is None:
            lowered = lower_quickly(self._program)  # here, since JAX's settings belong to a thread
            self._compiling = (_FOR_SMALL if self.is_small else _FOR_LARGE).submit(
                compile_quickly, lowered, is_small=self.is_small, runs_once=self._runs_once
            )
        return self._compiling
