"""Compiling in less time and memory."""

import ctypes
import os
import sys

import jax
from jax.stages import Compiled, Lowered, Traced

# These spare a third of the time, and the programs run as fast without the passes they skip.
_QUICK_ON_CPU = {"xla_backend_optimization_level": 1, "xla_llvm_disable_expensive_passes": True}
# The library to which XLA hands its sums is slow on many short axes, which a batch of trials has.
_SHORT_AXES_ON_CPU = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_DOT"}


def compile_quickly(program: Traced | Lowered, *, short_axes: bool = False) -> Compiled:
    """`program`, compiled with options that yield to those in `XLA_FLAGS`."""
    options = {}
    if jax.default_backend() == "cpu":
        options = _QUICK_ON_CPU | (_SHORT_AXES_ON_CPU if short_axes else {})
    chosen = os.environ.get("XLA_FLAGS", "")
    _release_freed_memory()
    lowered = program.lower() if isinstance(program, Traced) else program
    compiled = lowered.compile({k: v for k, v in options.items() if k not in chosen})
    _release_freed_memory()
    return compiled


def _release_freed_memory() -> None:
    """glibc keeps the 400 MB or so that the compiler has freed, where no large array can use it."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)
