"""From a function to its compiled program, in as little time as can be."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from jax.stages import Compiled, Traced

from pola_eqx.core.compiling import array_bytes, compile_quickly, lower_quickly

# Dividing a smaller array's loop among threads costs more than it gains.
_SMALL_ARRAY_BYTES = 2 * 10**6
# Large programs queue, as two of their compilers would add half a gigabyte to the peak of memory.
_FOR_SMALL, _FOR_LARGE = ThreadPoolExecutor(3), ThreadPoolExecutor(1)

Compiling = Future[Compiled]


class Trace(NamedTuple):
    """A traced program, and the size of the largest array that it makes."""

    program: Traced
    largest_bytes: int

    def begin_compiling(self, runs_once: bool = False) -> Compiling:
        """Compile in another thread, which leaves Python free to trace the next program."""
        lowered = lower_quickly(self.program)  # here, since JAX's settings belong to a thread
        is_small = self.largest_bytes < _SMALL_ARRAY_BYTES
        threads = _FOR_SMALL if is_small else _FOR_LARGE
        return threads.submit(compile_quickly, lowered, is_small=is_small, runs_once=runs_once)


def trace(jitted: Any, shapes: tuple[Any, ...]) -> Trace:
    """`jitted.trace(*shapes)`, measured."""
    program = jitted.trace(*shapes)
    return Trace(program, max(array_bytes(program.jaxpr.jaxpr), default=0))
