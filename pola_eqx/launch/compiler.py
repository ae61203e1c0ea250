"""From a function to its compiled program, in as little time as can be."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from jax.stages import Compiled

from pola_eqx.core.compiling import array_bytes, compile_quickly, lower_quickly

# Dividing a smaller array's loop among threads costs more than it gains.
_SMALL_ARRAY_BYTES = 2 * 10**6
# Large programs queue, as two of their compilers would add half a gigabyte to the peak of memory.
_FOR_SMALL, _FOR_LARGE = ThreadPoolExecutor(3), ThreadPoolExecutor(1)

Compiling = Future[Compiled]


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
