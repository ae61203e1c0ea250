"""Following a NaN back through a traced program, to the line that made it.

JAX's own `jax_debug_nans` stops at the first NaN that it sees, and cannot see into a loop. But most
NaNs and infinities here are harmless: a masked action, the unused side of a `where`, a score that
does not apply. So the library turns that check off, and follows only a NaN that reached a result.
"""

import contextlib
import contextvars
import functools
import types
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import jaxtyping
import numpy as np
from jax.extend.core import JaxprEqn, Literal

from pola_eqx.core.call_stacks import LIBRARY_FOLDER, calls_jax
from pola_eqx.core.compiling import Trace
from pola_eqx.core.counting import scan_inputs, while_inputs
from pola_eqx.core.loops import pack, unpack
from pola_eqx.core.state_dict import dotted_path

Stack = tuple[JaxprEqn, ...]
FINITE, INFINITE, NAN = range(3)
_HIDDEN_FOLDERS = tuple(f"{Path(str(x.__file__)).parent}/" for x in (jax, eqx, jaxtyping))
_CALLS = "jit", "closed_call", "remat2", "checkpoint", "custom_jvp_call", "custom_vjp_call"
_was_asked_to_stop = contextvars.ContextVar("was_asked_to_stop", default=False)


def is_debugging() -> bool:
    """Return True if the user has turned `jax_debug_nans` on."""
    return _was_asked_to_stop.get() or jax.debug_nans.value


@contextlib.contextmanager
def harmless_nans() -> Iterator[None]:
    """Turn JAX's check off, while `is_debugging` still says that it was on."""
    token = _was_asked_to_stop.set(is_debugging())
    try:
        with jax.debug_nans(False):
            yield
    finally:
        _was_asked_to_stop.reset(token)


class Value(NamedTuple):
    """An array in a replay, with a way to find the value that made it non-finite.

    Attributes:
        equations: The equation that computed it, after the loops and calls around that one.
        argument: Its name, if it is an argument of the program.
    """

    array: Any
    equations: Stack = ()
    source: Callable[[], "Value | None"] = lambda: None
    argument: str = ""

    @property
    def frames(self) -> list[types.TracebackType]:
        """The Python calls that traced it, outermost first, less JAX's and the wrappers'."""
        found = []
        for traceback in filter(None, (each.source_info.traceback for each in self.equations)):
            entry = traceback.as_python_traceback()
            while entry:
                found += [] if _file(entry).startswith(_HIDDEN_FOLDERS) else [entry]
                entry = entry.tb_next
        return found

    @property
    def is_in_library(self) -> bool:
        """True unless the line that made it is the user's, or another package's."""
        return all(_file(entry).startswith(LIBRARY_FOLDER) for entry in self.frames[-1:])

    def __str__(self) -> str:
        name = self.equations[-1].params.get("name", self.equations[-1].primitive.name)
        place = [f" at {_file(entry)}:{entry.tb_lineno}" for entry in self.frames[-1:]]
        return "".join([f"`{name.strip('_')}`", *place])


def severity(array: Any) -> int:
    """Return `NAN` if the array has one, or else `INFINITE` if it has an infinity, or `FINITE`."""
    if not eqx.is_array_like(array) or not jnp.issubdtype(jnp.result_type(array), jnp.inexact):
        return FINITE
    return NAN if np.isnan(array).any() else INFINITE if np.isinf(array).any() else FINITE


def replayed(call: eqx.Partial) -> dict[str, Value]:
    """Make a call again, and return a `Value` for each array of the dictionary that it gives."""
    traced = _call.trace(packed := pack(call))  # cached, so other seeds compile nothing
    inputs = [
        Value(array, argument=dotted_path(path[1:]))
        for path, array in jax.tree.leaves_with_path(packed[0])
    ]
    return jax.tree.unflatten(jax.tree.structure(traced.out_info), _run(traced.jaxpr, inputs, ()))


@jax.jit
def _call(packed: Any) -> Any:
    return unpack(packed)()


def lineage(result: Value) -> list[Value]:
    """Return the non-finite values that led to `result`, from the first on.

    An infinity that was given or that the library wrote, such as a mask's, is no fault. So the list
    then begins where it became a NaN.
    """
    values = [result]
    while source := values[0].source():
        values.insert(0, source)
    first, nans = values[0], [value for value in values if severity(value.array) == NAN]
    is_mask = not first.equations and (first.argument or values[1].is_in_library)
    return nans if nans and is_mask else values


def error_at(value: Value, message: str) -> FloatingPointError:
    """Create an error whose traceback ends at the line that made `value`."""
    traceback = None
    for entry in reversed(value.frames):
        traceback = types.TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return FloatingPointError(message).with_traceback(traceback)


def _file(entry: types.TracebackType) -> str:
    return entry.tb_frame.f_code.co_filename


def _run(program: Any, inputs: Sequence[Value], outer: Stack) -> list[Value]:
    """Run a jaxpr. Its loops and calls run whole, until a lineage leads into one."""
    jaxpr, constants = getattr(program, "jaxpr", program), getattr(program, "consts", ())
    _, arrays = _compiled(program)([x.array for x in inputs])
    values = dict(zip(jaxpr.constvars, map(Value, constants), strict=True))
    values |= zip(jaxpr.invars, inputs, strict=True)

    def read(variables: Sequence[Any]) -> list[Value]:
        return [Value(x.val) if isinstance(x, Literal) else values[x] for x in variables]

    for equation, outputs in zip(jaxpr.eqns, arrays, strict=True):
        stack, operands = (*outer, equation), read(equation.invars)
        for index, variable in enumerate(equation.outvars):
            values[variable] = Value(
                outputs[index], stack, partial(_source, operands, stack, index)
            )
    return read(jaxpr.outvars)


def _source(inputs: list[Value], stack: Stack, output: int) -> Value | None:
    """Return the value that spoiled an output of the last equation, or None if that one did."""
    name, params = stack[-1].primitive.name, stack[-1].params
    if name == "cond":
        return _run(params["branches"][int(inputs[0].array)], inputs[1:], stack)[output]
    if name in _CALLS and not calls_jax(stack[-1]):
        return _run(params.get("jaxpr") or params["call_jaxpr"], inputs, stack)[output]
    if name == "while":
        of_test, of_body, carry = while_inputs(params, inputs)
        while _compiled(params["cond_jaxpr"])([x.array for x in (*of_test, *carry)])[0][0]:
            carry = _iterate(params["body_jaxpr"], of_body, carry, [], stack)
        return carry[output]
    if name == "scan":
        (constants, carry, items), steps = scan_inputs(params, inputs), []
        for step in range(params["length"])[:: -1 if params["reverse"] else 1]:
            item = [x._replace(array=x.array[step]) for x in items]
            outputs = _iterate(params["jaxpr"], constants, carry, item, stack)
            carry, steps = outputs[: len(carry)], [*steps, outputs[output]]
        return carry[output] if output < len(carry) else max(steps, key=lambda x: severity(x.array))

    def harm(kept: Value | None) -> int:
        """Return how bad the output is once all other inputs are mended."""
        arrays = [x.array if x is kept or not severity(x.array) else _mended(x) for x in inputs]
        return severity(_apply(stack[-1], arrays)[output])

    suspects = [x for x in inputs if severity(x.array)]
    if [severity(x.array) for x in suspects] in ([], [NAN]):
        return suspects[0] if suspects else None
    return max([None, *suspects], key=harm)


def _iterate(
    body: Any, constants: list[Value], carry: list[Value], item: list[Value], stack: Stack
) -> list[Value]:
    """Run a loop's body. A carry that gets no worse keeps its source, so steps are skipped."""
    inputs, outputs = [*constants, *carry, *item], []
    for index, array in enumerate(_compiled(body)([x.array for x in inputs])[0]):
        if index < len(carry) and severity(carry[index].array) >= severity(array):
            outputs.append(carry[index]._replace(array=array))
        else:
            outputs.append(Value(array, stack, lambda i=index: _run(body, inputs, stack)[i]))
    return outputs


@functools.lru_cache(32)
def _compiled(program: Any) -> Callable[[list[Any]], tuple[list[Any], list[list[Any]]]]:
    """Compile a jaxpr so that it returns its outputs, and those of each of its equations."""
    jaxpr, constants = getattr(program, "jaxpr", program), getattr(program, "consts", ())

    def run(inputs: list[Any]) -> tuple[list[Any], list[list[Any]]]:
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *inputs], strict=True))

        def read(variables: Sequence[Any]) -> list[Any]:
            return [x.val if isinstance(x, Literal) else values[x] for x in variables]

        for equation in jaxpr.eqns:
            values |= zip(equation.outvars, _apply(equation, read(equation.invars)), strict=True)
        return read(jaxpr.outvars), [read(equation.outvars) for equation in jaxpr.eqns]

    shapes = [jax.ShapeDtypeStruct(x.aval.shape, x.aval.dtype) for x in jaxpr.invars]
    return Trace(jax.jit(run), (shapes,), runs_once=True).begin_compiling().result()


def _apply(equation: JaxprEqn, arrays: list[Any]) -> list[Any]:
    primitive = equation.primitive
    outputs = primitive.bind(*arrays, **primitive.get_bind_params(equation.params))
    return outputs if primitive.multiple_results else [outputs]


def _mended(value: Value) -> Any:
    array = np.asarray(value.array, jnp.result_type(value.array))
    return np.where(np.isfinite(array), array, np.asarray(0.5, array.dtype))
