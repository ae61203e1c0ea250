"""From a function to its compiled program, in as little time as can be."""

import concurrent.futures
from typing import Any, NamedTuple

import jax
from jax.stages import Compiled, Traced

from pola_eqx import trace_cache
from pola_eqx.compiling import compile_quickly
from pola_eqx.equations import array_bytes

# Dividing a smaller array's loop among threads costs more than it gains.
_SMALL_ARRAY_BYTES = 2 * 10**6
_HEADER_BYTES = 32

Compiling = concurrent.futures.Future[Compiled]


class Trace(NamedTuple):
    """A traced program, and the size of the largest array that it makes."""

    program: Traced
    largest_bytes: int

    def begin_compiling(self) -> Compiling:
        """Compile in another thread, which leaves Python free to trace the next program.

        A large program is waited for. Its run is long anyway, and two compilers at once would add
        half a gigabyte to the peak of memory.
        """
        lowered = self.program.lower()  # here, since JAX's settings belong to a thread
        thread = concurrent.futures.ThreadPoolExecutor(1)
        is_small = self.largest_bytes < _SMALL_ARRAY_BYTES
        compiling = thread.submit(compile_quickly, lowered, is_small=is_small)
        thread.shutdown(wait=not is_small)
        return compiling


def trace(jitted: Any, shapes: tuple[Any, ...], subject: Any, **jit_options: Any) -> Trace:
    """`jitted.trace(*shapes)`, or the same program from the trace cache.

    `subject` is all that the function closes over, without its arrays' values. `jit_options` are
    those with which it was jitted.
    """

    def anew() -> Trace:
        program = jitted.trace(*shapes)
        return Trace(program, max(array_bytes(program.jaxpr.jaxpr), default=0))

    def exported() -> bytes:
        header = anew().largest_bytes.to_bytes(_HEADER_BYTES)
        return header + jax.export.export(jitted)(*shapes).serialize()

    entry = trace_cache.entry_for((jitted.__name__, subject, repr(shapes)))
    if entry is None:
        return anew()
    # A cold start goes this way too, so that it compiles the very program that a warm one seeks.
    content = trace_cache.cached(entry, exported)
    kept = jax.export.deserialize(bytearray(content[_HEADER_BYTES:]))

    def call(*arguments: Any) -> Any:
        return kept.call(*arguments)

    call.__name__ = jitted.__name__
    program = jax.jit(call, **jit_options).trace(*shapes)
    return Trace(program, int.from_bytes(content[:_HEADER_BYTES]))
