"""`jax.lax` loops over modules that also hold non-array leaves, such as activation functions."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import equinox as eqx
import jax

Carry = TypeVar("Carry")
Output = TypeVar("Output")


class _Static(eqx.Module):
    """Hands non-array leaves out of a loop body as part of the tree's structure."""

    leaves: tuple[Any, ...] = eqx.field(static=True)
    structure: Any = eqx.field(static=True)


def pack(tree: Any) -> tuple[Any, _Static]:
    """Make the non-array leaves of `tree` static, so that any JAX transformation takes it."""
    arrays, rest = eqx.partition(tree, eqx.is_array)
    leaves, structure = jax.tree.flatten(rest)
    return arrays, _Static(tuple(leaves), structure)


def unpack(packed: tuple[Any, _Static]) -> Any:
    """Undo `pack`."""
    arrays, static = packed
    return eqx.combine(arrays, jax.tree.unflatten(static.structure, static.leaves))


def filter_scan(
    body: Callable[[Carry, Any], tuple[Carry, Output]],
    carry: Carry,
    inputs: Any = None,
    length: int | None = None,
) -> tuple[Carry, Output]:
    """`jax.lax.scan`, keeping non-array leaves static."""

    def packed_body(packed_carry: Any, packed_input: Any) -> tuple[Any, Any]:
        new_carry, output = body(unpack(packed_carry), unpack(packed_input))
        return pack(new_carry), pack(output)

    packed_carry, packed_outputs = jax.lax.scan(packed_body, pack(carry), pack(inputs), length)
    return unpack(packed_carry), unpack(packed_outputs)


def filter_map(body: Callable[[Any], Output], inputs: Any) -> Output:
    """`jax.lax.map`, keeping non-array leaves static."""
    return filter_scan(lambda _, item: (None, body(item)), None, inputs)[1]


def filter_while(
    condition: Callable[[Carry], Any], body: Callable[[Carry], Carry], carry: Carry
) -> Carry:
    """`jax.lax.while_loop`, keeping non-array leaves static."""
    return unpack(
        jax.lax.while_loop(
            lambda packed: condition(unpack(packed)),
            lambda packed: pack(body(unpack(packed))),
            pack(carry),
        )
    )


def filter_switch(index: Any, branches: Sequence[Callable[[], Output]]) -> Output:
    """`jax.lax.switch`, keeping non-array leaves static."""
    return unpack(jax.lax.switch(index, [lambda b=branch: pack(b()) for branch in branches]))


def remat(body: Callable[..., Output]) -> Callable[..., Output]:
    """Checkpoint a loop's `body`, so that its derivatives recompute its activations."""
    # Each derivative uses up one checkpoint, and shaping takes two.
    return jax.checkpoint(jax.checkpoint(body, prevent_cse=False), prevent_cse=False)
