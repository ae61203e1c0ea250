"""Pytree helpers for the agent axis: annotating it, and stacking and indexing along it."""

import copy
import dataclasses
import functools
import textwrap
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, get_origin, no_type_check

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Int, PyTree, Shaped

from pola_eqx.core.checking import describe, is_tracer
from pola_eqx.errors import AxisError, SettingError

Tree = TypeVar("Tree")
Index = int | Int[Array, ""]


class _BatchedMeta(type):
    inner: type
    leaf: type
    unbatched: dict[str, None]  # the fields of `inner` that are marked as having no such axis

    # The import hook would give a checked method its own axis scope, and then "agent"
    # here would no longer have to equal "agent" in the signature being checked.
    @no_type_check
    def __instancecheck__(cls, module: object) -> bool:
        if not isinstance(module, cls.inner):
            return False
        batched = replace_unchecked(module, **cls.unbatched) if cls.unbatched else module
        return all(isinstance(x, cls.leaf) for x in jax.tree.leaves(batched) if eqx.is_array(x))

    @no_type_check
    @functools.cache  # noqa: B019 (the classes are meant to live as long as the process)
    def __getitem__(cls, item: tuple[type, str]) -> type:
        inner, axes = item
        inner = get_origin(inner) or getattr(inner, "__bound__", None) or inner
        name = f"Batched[{getattr(inner, '__name__', inner)}, {axes!r}]"
        fields = getattr(inner, "__dataclass_fields__", {}).values()
        unbatched = dict.fromkeys(x.name for x in fields if x.metadata.get("unbatched"))
        leaf = Shaped[Array, f"{axes} ..."]
        return _BatchedMeta(name, (), {"inner": inner, "leaf": leaf, "unbatched": unbatched})


if TYPE_CHECKING:
    from typing import Annotated as Batched
else:

    class Batched(metaclass=_BatchedMeta):
        """`Batched[Agent, "agent"]` is an `Agent` whose every array leads with that axis.

        Axis names are jaxtyping's, so they must agree with the arrays in the same signature. To a
        static type checker it is plainly an `Agent`.
        """


def agent_count(module: PyTree) -> int:
    """Return the size of the leading axis that all the arrays of `module` share."""
    shapes = {
        jax.tree_util.keystr(path): leaf.shape
        for path, leaf in jax.tree.leaves_with_path(module)
        if eqx.is_array(leaf)
    }
    name = type(module).__name__
    if not shapes or not all(shapes.values()):
        raise AxisError(
            f"this {name} has no 'agent' axis: use Population.create or Population.stack"
        )
    (first, first_shape), *rest = shapes.items()
    for path, shape in rest:
        if shape[0] != first_shape[0]:
            raise AxisError(
                f"the 'agent' axis is {first_shape[0]} in {name}{first} but {shape[0]} in "
                f"{name}{path}"
            )
    return first_shape[0]


def tree_index(batched: Tree, index: Index | Int[ArrayLike, "..."] | slice) -> Tree:
    """Index the leading axis of every array."""
    return jax.tree.map(lambda leaf: leaf[index] if eqx.is_array(leaf) else leaf, batched)


def tree_set(batched: Tree, index: Index, single: Tree) -> Tree:
    """Return a copy of `batched` with `single` at `index` of the leading axis."""
    require_alike(tree_index(batched, 0), single)

    def put(leaf: Any, new: Any) -> Any:
        return jnp.asarray(leaf).at[index].set(new) if eqx.is_array(leaf) else leaf

    return jax.tree.map(put, batched, single)


def stack(modules: Sequence[Tree]) -> Tree:
    """Join modules of one architecture along a new leading axis."""
    if not modules:
        raise AxisError("there is nothing to stack")
    for module in modules[1:]:
        require_alike(modules[0], module)
    return jax.tree.map(
        lambda *leaves: jnp.stack(leaves) if eqx.is_array(leaves[0]) else leaves[0], *modules
    )


def concatenate(batches: Sequence[Tree]) -> Tree:
    """Join batched modules of one architecture along their leading axis."""
    return jax.tree.map(
        lambda *leaves: jnp.concatenate(leaves) if eqx.is_array(leaves[0]) else leaves[0], *batches
    )


def replace_unchecked(module: Tree, **fields: Any) -> Tree:
    """`dataclasses.replace` without the constructor, which refuses a batch and resets fields."""
    changed = copy.copy(module)
    vars(changed).update(fields)
    return changed


def same_shapes(first: PyTree, second: PyTree) -> bool:
    """Return True if two trees have one structure, and leaves of the same shapes."""
    return jax.tree.map(jnp.shape, first) == jax.tree.map(jnp.shape, second)


def static_signature(module: PyTree) -> Hashable:
    """Return all of a module but its arrays' values: the key under which it is compiled."""
    leaves, structure = jax.tree.flatten(module)
    return structure, tuple((x.shape, x.dtype) if hasattr(x, "shape") else x for x in leaves)


def tree_broadcast(module: Tree, count: int) -> Tree:
    """Return `count` copies of `module` along a new leading axis."""
    return jax.tree.map(
        lambda leaf: jnp.broadcast_to(leaf, (count, *leaf.shape)) if eqx.is_array(leaf) else leaf,
        module,
    )


def map_agents(function: Callable[..., Tree], *batched: PyTree) -> Tree:
    """Map `function` over the agent axis, as `eqx.filter_vmap` does.

    A single agent runs unbatched, so that it shares the compiled kernels of the focal agent.
    """
    if agent_count(batched) == 1:
        return tree_broadcast(function(*tree_index(batched, 0)), 1)
    return eqx.filter_vmap(function)(*batched)


def tree_where(condition: Shaped[Array, ""], if_true: Tree, if_false: Tree) -> Tree:
    """`jnp.where` over two modules of one architecture."""
    return jax.tree.map(
        lambda a, b: jnp.where(condition, a, b) if eqx.is_array(a) else a, if_true, if_false
    )


def stop_gradients(module: Tree) -> Tree:
    """`jax.lax.stop_gradient` for a module that may hold leaves other than arrays."""
    weights, rest = eqx.partition(module, eqx.is_inexact_array)
    return eqx.combine(jax.lax.stop_gradient(weights), rest)


def from_start(index: Int[Array, "*shape"], count: int) -> Int[Array, "*shape"]:
    """Convert negative indices as Python does. One that is out of range stays so."""
    return jnp.where((index < 0) & (index >= -count), index + count, index)


def guard_index(name: str, index: Index, count: int, result: Tree) -> Tree:
    """Return `result`, but raise if `index` is out of range, or give NaN if it is traced."""
    if is_tracer(index):  # a product, so that gradients are NaN too
        is_valid = (index >= -count) & (index < count)
        return jax.tree.map(lambda x: x * jnp.where(is_valid, 1, jnp.nan), result)
    if not -count <= int(index) < count:
        raise AxisError(f"{name} must be from 0 to {count - 1}, got {int(index)}")
    return result


def nan_unless_in_range(
    indices: Int[ArrayLike, "..."], count: int | Int[Array, "..."], tree: Tree
) -> Tree:
    """Return `tree`, whose floats are all NaN unless every index is from 0 to below `count`."""
    return nan_unless(jnp.all(jnp.greater_equal(indices, 0) & jnp.less(indices, count)), tree)


def nan_unless(is_valid: Shaped[ArrayLike, ""], tree: Tree) -> Tree:
    """Return `tree`, whose floats are all NaN unless `is_valid`.

    JAX clamps a wrong index, and a callback that raised would turn the compilation cache off.
    This way the seed fails, and does not train on with the wrong agent.
    """
    return jax.tree.map(
        lambda leaf: jnp.where(is_valid, leaf, jnp.nan) if eqx.is_inexact_array(leaf) else leaf,
        tree,
    )


def seats_from(seat: Index, agents: int) -> Int[Array, " agent"]:
    """Return every seat in cyclic order, starting at `seat`."""
    return (seat + jnp.arange(agents)) % agents


def in_seat_order(by_role: Int[Array, " agent"], seat: Index) -> Int[Array, " agent"]:
    """Reorder entries by role, which start at `seat`, into the order of seats."""
    return jnp.roll(by_role, seat)


def require_alike(
    first: Any, second: Any, path: str = "", subject: str = "agents in one population"
) -> None:
    """Name the first field in which two trees differ by more than their arrays' values."""
    path = path or type(first).__name__
    if type(first) is type(second) and (parts := _parts(first)).keys() == _parts(second).keys():
        for name, other in _parts(second).items():
            require_alike(parts[name], other, path + name, subject)
        if parts:
            return
    shapes = [
        jax.tree.map(lambda x: f"shape {x.shape}" if hasattr(x, "shape") else x, tree)
        for tree in (first, second)
    ]
    if not eqx.tree_equal(*shapes):
        one, other = map(_describe_shapes, shapes)
        if one == other and type(first) is not type(second):
            other = f"another class named {other}. If it was defined anew, make the agents anew"
        raise AxisError(f"{subject} must match in {path}: got {one} and {other}")


def _parts(node: Any) -> dict[str, Any]:
    if isinstance(node, eqx.Module):
        return {f".{x.name}": getattr(node, x.name) for x in dataclasses.fields(node)}  # pyright: ignore[reportArgumentType]
    if isinstance(node, dict):
        return {f".{name}": part for name, part in node.items()}
    return {f"[{i}]": part for i, part in enumerate(node)} if isinstance(node, tuple) else {}


def _describe_shapes(shapes: Any) -> str:
    if isinstance(shapes, eqx.Module):
        return type(shapes).__name__
    return textwrap.shorten(str(shapes), 100)


def require_like(before: Tree, after: Tree, owner: str, name: str, advice: str = "") -> Tree:
    """Cast `after` to the types of `before`, or raise if more than arrays' values changed."""
    if jax.tree.structure(before) != jax.tree.structure(after):
        problem = (
            f"changed the structure or a size of the {name}, but only arrays' values can change"
        )
        raise SettingError(owner, f"{problem}; {advice}" if advice else problem)

    def like(path: tuple, old: Any, new: Any) -> Any:
        where = name + jax.tree_util.keystr(path)
        if not eqx.is_array(old):
            if eqx.is_array(new) or new != old:
                problem = "which must be an array: use jnp.array, or converter=as_scalar on a field"
                raise SettingError(owner, f"changed {where}, {problem}")
            return old
        if eqx.is_array_like(new) and jnp.shape(new) == old.shape:
            if isinstance(new, Array) and new.dtype == old.dtype and not jax.typeof(new).weak_type:
                return new
            if jnp.can_cast(jnp.result_type(new), old.dtype, "same_kind"):
                return jnp.asarray(new, dtype=old.dtype)
        raise SettingError(owner, f"{where} was {describe(old)}, and is now {describe(new)}")

    return jax.tree.map_with_path(like, before, after)
