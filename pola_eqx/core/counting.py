"""Counting the rounds that a traced program plays, whichever rule it came from.

A rollout marks each round's actions. The mark computes nothing, but `vmap` makes it larger and a
loop repeats it, so the program itself says how many rounds there are. Only a branch, or a loop
whose length is not fixed, has to be followed as it runs.
"""

import math
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jax.extend.core import JaxprEqn, Literal, jaxpr_as_fun, jaxprs_in_params
from jaxtyping import Array, Float, PyTree

_MARK = "numbers in a round: "
UNCOUNTED = "uncounted"  # the `jax.named_scope` of play that is no part of training
_FIXED_ROUNDS: weakref.WeakKeyDictionary[Any, int | None] = weakref.WeakKeyDictionary()

Counted = tuple[list[Any], Float[Array, ""]]


def marked_as_played(actions: PyTree[Array], episodes: int) -> PyTree[Array]:
    """The actions of one round of so many episodes, unchanged."""
    (first, *rest), structure = jax.tree.flatten(actions)
    return structure.unflatten([checkpoint_name(first, f"{_MARK}{first.size // episodes}"), *rest])


class RoundCounter:
    """Runs a closed jaxpr, and counts its rounds in multiples of `unit`, so that floats are exact.

    Attributes:
        fixed: The rounds of every call, unless they depend on its arguments.
        has_open_loop: Whether they depend on when a loop ends. Otherwise, the compiler can drop
            all the rest of the program where only the count is used.
    """

    def __init__(self, program: Any) -> None:
        self._program, self.fixed = program, _fixed_rounds(program)
        varying = list(_varying(program.eqns))
        self.has_open_loop = any(each.primitive.name == "while" for each in varying)
        parts = [program, *(inner for each in varying for inner in jaxprs_in_params(each.params))]
        self.unit = math.gcd(*(_rounds(each) or 0 for part in parts for each in part.eqns)) or 1

    def __call__(self, *arguments: Any) -> Counted:
        return self._run(self._program, arguments)

    def _run(self, program: Any, arguments: Sequence[Any]) -> Counted:
        if (rounds := _fixed_rounds(program)) is not None:
            return list(jaxpr_as_fun(program)(*arguments)), jnp.float32(rounds // self.unit)
        jaxpr, total = program.jaxpr, jnp.float32(0)
        values = dict(zip(jaxpr.constvars, program.consts, strict=True))
        values |= zip(jaxpr.invars, arguments, strict=True)

        def read(variables: Sequence[Any]) -> list[Any]:
            return [each.val if isinstance(each, Literal) else values[each] for each in variables]

        for equation in jaxpr.eqns:
            outputs, count = self._run_equation(equation, read(equation.invars))
            values |= zip(equation.outvars, outputs, strict=True)
            total += count
        return read(jaxpr.outvars), total

    def _run_equation(self, equation: JaxprEqn, inputs: list[Any]) -> Counted:
        primitive, params, rounds = equation.primitive, equation.params, _rounds(equation)
        match primitive.name if rounds is None else None:
            case "jit":
                return self._run(params["jaxpr"], inputs)
            case "cond":
                branches = [lambda *x, each=each: self._run(each, x) for each in params["branches"]]
                return jax.lax.switch(inputs[0], branches, *inputs[1:])
            case "scan":
                return self._run_scan(params, inputs)
            case "while":
                return self._run_while(params, inputs)
        outputs = primitive.bind(*inputs, **primitive.get_bind_params(params))
        count = jnp.float32(math.nan if rounds is None else rounds // self.unit)
        return list(outputs) if primitive.multiple_results else [outputs], count

    def _run_scan(self, params: dict[str, Any], inputs: list[Any]) -> Counted:
        constants, carry, items = scan_inputs(params, inputs)

        def step(carry: list[Any], item: list[Any]) -> tuple[list[Any], Counted]:
            outputs, count = self._run(params["jaxpr"], [*constants, *carry, *item])
            return outputs[: len(carry)], (outputs[len(carry) :], count)

        last, (stacked, counts) = jax.lax.scan(
            step, carry, items, params["length"], params["reverse"]
        )
        return [*last, *stacked], counts.sum()

    def _run_while(self, params: dict[str, Any], inputs: list[Any]) -> Counted:
        of_test, of_body, carry = while_inputs(params, inputs)

        def step(last: Counted) -> Counted:
            outputs, count = self._run(params["body_jaxpr"], [*of_body, *last[0]])
            return outputs, last[1] + count

        goes_on = jaxpr_as_fun(params["cond_jaxpr"])
        return jax.lax.while_loop(
            lambda last: goes_on(*of_test, *last[0])[0], step, (carry, jnp.float32(0))
        )


def _rounds(equation: JaxprEqn) -> int | None:
    """The rounds that an equation plays, unless they vary or cannot be known."""
    if (rounds := _marked_rounds(equation)) == 0:
        return 0
    # A backward pass may go through its episodes again, in place of storing them.
    scope = str(equation.source_info.name_stack)
    return 0 if UNCOUNTED in scope or "transpose(" in scope else rounds


def _marked_rounds(equation: JaxprEqn) -> int | None:
    name, params = equation.primitive.name, equation.params
    if name == "name" and params["name"].startswith(_MARK):
        actions: Any = equation.outvars[0].aval
        return actions.size // int(params["name"].removeprefix(_MARK))
    inner = {_fixed_rounds(each) for each in jaxprs_in_params(params)}
    if name == "while":
        return 0 if inner == {0} else None
    if len(inner) > 1 or None in inner:
        return None
    return (inner.pop() or 0) * (params["length"] if name == "scan" else 1) if inner else 0


def _fixed_rounds(program: Any) -> int | None:
    if program not in _FIXED_ROUNDS:
        counts = [_rounds(each) for each in program.eqns]
        _FIXED_ROUNDS[program] = None if None in counts else sum(filter(None, counts))
    return _FIXED_ROUNDS[program]


def _varying(equations: Sequence[JaxprEqn]) -> Iterator[JaxprEqn]:
    for equation in equations:
        if _rounds(equation) is None:
            yield equation
            for inner in jaxprs_in_params(equation.params):
                yield from _varying(inner.eqns)


def scan_inputs(params: dict[str, Any], inputs: list[Any]) -> tuple[list[Any], ...]:
    """Split the inputs of a `scan` equation into its constants, its carry and its items."""
    if "ft_in" in params:  # from jax 0.11 on
        return tuple(map(list, params["ft_in"].update(inputs).unpack()))
    return _split(inputs, params["num_consts"], params["num_carry"])


def while_inputs(params: dict[str, Any], inputs: list[Any]) -> tuple[list[Any], ...]:
    """Split those of a `while` into the constants of its test and of its body, and its carry."""
    return _split(inputs, params["cond_nconsts"], params["body_nconsts"])


def _split(items: list[Any], first: int, second: int) -> tuple[list[Any], list[Any], list[Any]]:
    return items[:first], items[first : first + second], items[first + second :]
