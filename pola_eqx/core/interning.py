"""One object for equal partials and equal local functions, which Python compares by identity.

Each call of a constructor makes its lambdas anew. Networks that held those could neither be
stacked nor share a compiled program.
"""

import functools
import inspect
from collections.abc import Callable, Hashable
from types import CellType, CodeType, FunctionType
from typing import Any

import jax

MAX_CLOSURE_DEPTH = 4
_made: dict[Hashable, Any] = {}


def interned(leaf: Any, depth: int = 0) -> Any:
    """Return the object that stands for all that equal `leaf`, or else `leaf` itself."""
    if type(leaf).__name__ == "SharedNode":  # a placeholder in `eqx.nn.Shared`: any leaf will do
        return type(leaf)
    if depth == MAX_CLOSURE_DEPTH:  # a function may enclose itself
        return leaf
    inner = functools.partial(interned, depth=depth + 1)
    try:
        if type(leaf) is functools.partial:
            held = _map_in_order(inner, (leaf.func, leaf.args, leaf.keywords))
            identity, copy = None, functools.partial(held[0], *held[1], **held[2])
        elif is_local_function(leaf):
            held = tuple(inner(cell.cell_contents) for cell in leaf.__closure__ or ())
            hash(held)  # a function keeps its own list or array, which may yet change
            identity = leaf.__code__, id(leaf.__globals__)
            copy = local_function(leaf.__code__, leaf.__globals__, held)
        else:
            return leaf
        leaves, structure = jax.tree.flatten(held)
        # The repr tells apart what only `==` takes for one: 0.0 and -0.0, or two orders of keys.
        return _made.setdefault((identity, structure, *leaves, repr(held)), copy)
    except (TypeError, ValueError, AttributeError):  # a part is mutable, or not yet set
        return leaf


def _map_in_order(function: Callable[[Any], Any], tree: Any) -> Any:
    """Map over the leaves as `jax.tree.map` does, which would sort each dictionary."""
    if type(tree) is dict:
        return {name: _map_in_order(function, part) for name, part in tree.items()}
    return jax.tree.map(
        lambda x: _map_in_order(function, x) if type(x) is dict else function(x),
        tree,
        is_leaf=lambda x: type(x) is dict,
    )


def is_local_function(value: Any) -> bool:
    """Return True for a function without a name in its module, and with only code and a closure."""
    if not inspect.isfunction(value) or "<locals>" not in value.__qualname__:
        return False
    has_name = any(each is value for each in value.__globals__.values())
    return not (has_name or value.__defaults__ or value.__kwdefaults__ or vars(value))


def local_function(code: CodeType, names: dict[str, Any], held: tuple) -> Callable[..., Any]:
    """Make the function of `code` with the global `names`, whose closure has the values `held`."""
    return FunctionType(code, names, closure=tuple(map(CellType, held)))
