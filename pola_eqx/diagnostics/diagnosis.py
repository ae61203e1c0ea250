"""Why a program is slow to compile, found without running it."""

import dataclasses
import linecache
import operator
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, SupportsIndex

import equinox as eqx
import jax
import numpy as np
from jax.experimental.compilation_cache import compilation_cache

from pola_eqx.core.compiling import compile_quickly, lower_quickly
from pola_eqx.diagnostics.equations import count_equations, equations_by_line

# Takes sizes by keyword, and returns a function and then its arguments.
ProgramMaker = Callable[..., tuple]
SizePair = Sequence[SupportsIndex] | np.ndarray
MAX_LINES = 5


@dataclasses.dataclass(frozen=True)
class Growth:
    """A program's equations at two values of one size, and what each source line added."""

    sizes: tuple[int, int]
    equations: tuple[int, int]
    lines: dict[tuple[str, int], int]

    @property
    def grows(self) -> bool:
        return self.equations[1] > self.equations[0]

    def __str__(self) -> str:
        (small, large), (before, after) = self.sizes, self.equations
        if not self.grows:
            return f"does not grow from {small} to {large}"
        culprits = [
            f"\n    +{added:,} {file}:{line}  {linecache.getline(file, line).strip()}"
            for (file, line), added in list(self.lines.items())[:MAX_LINES]
        ]
        growth = f"GROWS from {before:,} equations at {small} to {after:,} at {large}"
        return growth + "".join(culprits)


@dataclasses.dataclass(frozen=True)
class Diagnosis:
    """Print it to read it. `memory_bytes` is the compiler's plan of its buffers.

    `python_floats` are the places in the arguments where a new number compiles the program anew.
    """

    equations: int
    trace_seconds: float
    compile_seconds: float
    memory_bytes: int | None
    growth: dict[str, Growth]
    python_floats: list[str]

    def __str__(self) -> str:
        memory = (
            "" if self.memory_bytes is None else f", and needs {self.memory_bytes / 1e6:,.1f} MB"
        )
        lines = [
            f"The program has {self.equations:,} equations. It traces in "
            f"{self.trace_seconds:.1f} s, compiles in {self.compile_seconds:.1f} s{memory}.",
            *(f"  {name}: {growth}" for name, growth in self.growth.items()),
        ]
        if self.python_floats:
            lines.append(
                "These are Python floats, so each new value compiles anew. Make them arrays:"
            )
            lines += [f"  {place}" for place in self.python_floats]
        return "\n".join(lines)


def diagnose(make: ProgramMaker, **sizes: SizePair) -> Diagnosis:
    """Tell what a program costs to compile, and which sizes make it grow, without running it.

    It is compiled as a run's update is, but past every cache. JAX's in-memory caches are cleared.

    Args:
        make: Takes the sizes by keyword, as in `make(agents=3)`, and returns a tuple of a
            function and then its arguments.
        **sizes: A smaller and a larger value for each size, as in `agents=(3, 7)`. The program
            is measured at the smaller ones. Each size in turn is then raised to its larger one.

    Returns:
        The program's equations, times and memory, its growth with each size, and the Python
        floats among its arguments. Print it to read it.

    Raises:
        ValueError: A size is not two whole numbers, the smaller first.
    """
    growth = _growth_by_size(make, sizes)
    return measure(make(**{name: each.sizes[0] for name, each in growth.items()}), growth)


def assert_does_not_grow(make: ProgramMaker, **sizes: SizePair) -> None:
    """For tests: fail if a program has more equations at a larger size. Nothing is compiled.

    Args:
        make: Takes the sizes by keyword, and returns a tuple of a function and then its arguments.
        **sizes: A smaller and a larger value for each size, as in `agents=(3, 7)`.

    Raises:
        AssertionError: The program grows. The message names the source lines that add equations.
        ValueError: There is no size, or one is not two whole numbers, the smaller first.
    """
    if not sizes:
        raise ValueError("name a size to vary, such as agents=(3, 7)")
    by_size = _growth_by_size(make, sizes)
    growing = [f"{name}: {growth}" for name, growth in by_size.items() if growth.grows]
    if growing:
        raise AssertionError("\n".join(growing))


def measure(program: tuple, growth: dict[str, Growth]) -> Diagnosis:
    """Trace and compile a function and its arguments, past every cache."""
    jax.clear_caches()
    began = time.perf_counter()
    traced = _trace(program)
    lowered, traced_at = lower_quickly(traced), time.perf_counter()
    was_caching = jax.config.values["jax_enable_compilation_cache"]
    jax.config.update("jax_enable_compilation_cache", False)
    try:
        compilation_cache.reset_cache()
        plan = compile_quickly(lowered).memory_analysis()
    finally:
        jax.config.update("jax_enable_compilation_cache", was_caching)
        compilation_cache.reset_cache()
    return Diagnosis(
        equations=count_equations(traced.jaxpr.jaxpr),
        trace_seconds=traced_at - began,
        compile_seconds=time.perf_counter() - traced_at,
        memory_bytes=None if plan is None else planned_bytes(plan),
        growth=growth,
        python_floats=list(dict.fromkeys(_python_floats(program[1:], "an argument"))),
    )


def growth_between(sizes: tuple[int, int], small: tuple, large: tuple) -> Growth:
    """Measure how the program `large` exceeds `small`."""
    before, after = (equations_by_line(_trace(program).jaxpr.jaxpr) for program in (small, large))
    return Growth(sizes, (before.total(), after.total()), dict((after - before).most_common()))


def planned_bytes(plan: Any) -> int:
    """Sum all the buffers in a compiled program's `memory_analysis`."""
    return plan.temp_size_in_bytes + plan.argument_size_in_bytes + plan.output_size_in_bytes


def _growth_by_size(make: ProgramMaker, sizes: dict[str, SizePair]) -> dict[str, Growth]:
    pairs = {}
    for name, pair in sizes.items():
        problem = f"{name}: expected a smaller size and then a larger, got {pair}"
        try:
            small, large = map(operator.index, pair)
        except (TypeError, ValueError):
            raise ValueError(problem) from None
        if small >= large:
            raise ValueError(problem)
        pairs[name] = small, large
    smallest = {name: small for name, (small, _) in pairs.items()}
    return {
        name: growth_between(pair, make(**smallest), make(**smallest | {name: pair[1]}))
        for name, pair in pairs.items()
    }


def _trace(program: tuple) -> Any:
    """Trace as `eqx.filter_jit` would, but shapes may stand for arrays."""
    arrays, static = eqx.partition(
        program, lambda leaf: eqx.is_array(leaf) or isinstance(leaf, jax.ShapeDtypeStruct)
    )

    def call(arrays: tuple) -> Any:
        function, *arguments = eqx.combine(arrays, static)
        return eqx.filter(function(*arguments), eqx.is_array)

    return jax.jit(call).trace(arrays)


def _python_floats(value: Any, place: str) -> Iterator[str]:
    if type(value) is float:
        yield place
    elif isinstance(value, eqx.Module):
        for field in dataclasses.fields(value):
            yield from _python_floats(
                getattr(value, field.name), f"{type(value).__name__}.{field.name}"
            )
    elif isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _python_floats(item, place)
