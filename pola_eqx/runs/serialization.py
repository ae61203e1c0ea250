"""Modules as JSON, so that a run made from Python can be recognised and read without a pickle.

An *outline* names each class and function, and holds each field. Rebuilding one imports those
names, and calls none of them but the constructors of linen modules. It holds no code: a lambda is
found again by its place in the function that made it.
"""

import base64
import dataclasses
import enum
import functools
import inspect
import math
import operator
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import CodeType
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from pola_eqx.config.importing import import_own
from pola_eqx.config.layers import plain_value
from pola_eqx.core.definitions import (
    LIBRARY,
    is_flax,
    is_flax_class,
    is_of_library,
    is_own_module,
    library_definitions,
)
from pola_eqx.core.interning import MAX_CLOSURE_DEPTH, interned, is_local_function, local_function
from pola_eqx.errors import RunError


def serialize(value: Any, depth: int = 0) -> Any:
    """`value` in a form that JSON holds. What cannot be rebuilt is at least described."""
    inner = functools.partial(serialize, depth=depth)
    if value is None or type(value) in (bool, int, str):
        return value
    if type(value) is float:
        return value if math.isfinite(value) else {"float": repr(value)}
    if eqx.is_array(value) or isinstance(value, jax.ShapeDtypeStruct):
        return _outline_of_array(value)
    if type(value) in (list, tuple):
        return {type(value).__name__: [inner(item) for item in value]}
    if type(value) is dict:
        return {"dict": [[inner(key), inner(item)] for key, item in value.items()]}
    if is_flax(value, "linen.Module"):  # whose defaults, such as initialisers, may have no names
        given = [x for x in dataclasses.fields(value) if x.init and x.name != "parent"]
        held = [(x.name, getattr(value, x.name), x.default) for x in given]
        fields = {k: inner(v) for k, v, default in held if not (v is default and callable(v))}
        return {"class": _name_of(type(value)), "fields": fields}
    if (names := _field_names(type(value))) is not None:
        if _derives_attributes(type(value)):
            names += [x for x in vars(value) if x not in names and not hasattr(type(value), x)]
        fields = {name: inner(getattr(value, name)) for name in names if hasattr(value, name)}
        return {"class": _name_of(type(value)), "fields": fields}
    if isinstance(value, functools.partial):
        return {"partial": [inner(value.func), inner(value.args), inner(value.keywords)]}
    if isinstance(value, enum.Enum) and value.name in type(value).__members__:
        return {"name": f"{_name_of(type(value))}.{value.name}"}
    if isinstance(value, Path):
        return {"path": str(value)}
    if isinstance(value, np.dtype):
        return {"dtype": value.name}
    if name := _importable_name(value):
        return {"name": name}
    holds = {name: serialize(item, depth + 1) for name, item in _enclosed(value, depth).items()}
    name = _name_of(value if inspect.isroutine(value) else type(value))
    return {"opaque": name, "fields": holds} | _place_of(value)


def deserialize(node: Any, folders: Sequence[str] = ()) -> Any:
    """The value that `node` outlines, with the user's classes from `folders`, or a `RunError`."""
    inner = functools.partial(deserialize, folders=folders)
    match node:
        case {"float": text}:
            return float(text)
        case {"array": _}:
            return _rebuild_array(node)
        case {"list": items}:
            return [inner(item) for item in items]
        case {"tuple": items}:
            return tuple(inner(item) for item in items)
        case {"dict": entries}:
            return {inner(key): inner(item) for key, item in entries}
        case {"class": name, "fields": fields}:
            return _instance(
                name,
                _imported(name, folders),
                {field: inner(item) for field, item in fields.items()},
            )
        case {"partial": [function, arguments, keywords]}:
            return interned(_partial(inner(function), inner(arguments), inner(keywords)))
        case {"path": text}:
            return Path(text)
        case {"dtype": name}:
            return jnp.dtype(name)
        case {"name": name}:
            return _harmless(name, _imported(name, folders))
        case {"opaque": name, "place": [index, count], "fields": holds}:
            home, _, path = name.partition(":")
            _imported(name.partition(".<locals>")[0], folders)
            codes = _local_codes(sys.modules[home], path) if is_own_module(home) else []
            if len(codes) != count or set(codes[index].co_freevars) != holds.keys():
                raise RunError(f"it holds a {name} that has changed, or encloses more than data")
            cells = tuple(inner(holds[each]) for each in codes[index].co_freevars)
            return interned(local_function(codes[index], vars(sys.modules[home]), cells))
        case {"opaque": name}:
            raise RunError(f"it holds a {name}, which a run's folder cannot store")
    return node


class Container(str):
    """In a flattened outline, the description of a list or a table, which is no setting itself."""


def flattened(node: Any, path: str) -> dict[str, Any]:
    """Each number, text and class in an outline, by its dotted path, as a setting would be."""
    match node:
        case {"array": dtype, "shape": shape, **content}:
            return {
                path: plain_value(path, _values(node)) if "bytes" in content else f"{dtype}{shape}"
            }
        case {"list": items} | {"tuple": items} | {"partial": items}:
            if not any(isinstance(item, dict) for item in items):
                return {path: items}
            own, parts = Container(f"a list of {len(items)}"), dict(enumerate(items))
        case {"dict": entries}:
            parts = {str(key): item for key, item in entries}
            own = Container(f"a table of {sorted(parts)}")
        case {"class": name, "fields": parts} | {"opaque": name, "fields": parts}:
            own = name.partition(":")[2]
        case {"name": name}:
            return {path: name.partition(":")[2]}
        case {"float": text} | {"dtype": text} | {"path": text}:
            return {path: text}
        case _:
            return {path: node}
    entries = {path: own}
    for name, part in parts.items():
        entries |= flattened(part, f"{path}.{name}")
    return entries


def names_in(node: Any, kinds: Sequence[str] = ("class", "opaque", "name")) -> Iterator[str]:
    """Every class and function that an outline names, as `module:name`."""
    if isinstance(node, dict):
        yield from (node[kind] for kind in kinds if kind in node)
        node = list(node.get("fields", node).values())
    for item in node if isinstance(node, list) else ():
        yield from names_in(item, kinds)


def _outline_of_array(array: Any) -> dict[str, Any]:
    is_key = jnp.issubdtype(array.dtype, jax.dtypes.prng_key)
    node = {"array": "key" if is_key else array.dtype.name, "shape": list(array.shape)}
    if isinstance(array, jax.ShapeDtypeStruct):
        return node
    values = np.asarray(jax.random.key_data(array) if is_key else array)
    return node | {"bytes": base64.b64encode(values.tobytes()).decode()}


def _rebuild_array(node: dict[str, Any]) -> Any:
    is_key = node["array"] == "key"
    if "bytes" not in node:
        dtype = jax.eval_shape(jax.random.key, 0).dtype if is_key else jnp.dtype(node["array"])
        return jax.ShapeDtypeStruct(tuple(node["shape"]), dtype)
    values = jnp.asarray(_values(node))
    return jax.random.wrap_key_data(values) if is_key else values


def _values(node: dict[str, Any]) -> Any:
    content = base64.b64decode(node["bytes"])
    if node["array"] == "key":
        return np.frombuffer(content, np.uint32).reshape(*node["shape"], -1)
    return np.frombuffer(content, jnp.dtype(node["array"])).reshape(node["shape"])


def _field_names(cls: type) -> list[str] | None:
    if dataclasses.is_dataclass(cls):
        return [field.name for field in dataclasses.fields(cls)]
    return list(cls._fields) if issubclass(cls, tuple) and hasattr(cls, "_fields") else None  # pyright: ignore[reportAttributeAccessIssue]


def _derives_attributes(cls: type) -> bool:
    """Return True for a user's plain dataclass whose `__post_init__` may set more than fields."""
    is_plain = not issubclass(cls, eqx.Module) and not hasattr(cls, "__slots__")
    return is_plain and hasattr(cls, "__post_init__") and is_own_module(cls.__module__)


def _instance(name: str, cls: Any, values: dict[str, Any]) -> Any:
    if not isinstance(cls, type) or (names := _field_names(cls)) is None:
        raise RunError(f"{name} is no longer a module")
    if issubclass(cls, getattr(sys.modules.get("flax.linen"), "Module", ())):
        try:
            return cls(**values)  # as Flax itself copies a module for each call
        except TypeError as error:
            raise RunError(f"{name} has other fields now: {error}") from None
    if dataclasses.is_dataclass(cls):  # a field that was added since then keeps its default
        for field in dataclasses.fields(cls):
            if field.name not in values and field.default is not dataclasses.MISSING:
                values[field.name] = field.default
            elif field.name not in values and field.default_factory is not dataclasses.MISSING:
                values[field.name] = field.default_factory()
    if changed := set(names) - set(values) if _derives_attributes(cls) else {*names} ^ {*values}:
        raise RunError(f"{name} has gained or lost the field {min(changed)}")
    if issubclass(cls, tuple):
        return tuple.__new__(cls, [values[field] for field in names])
    instance = object.__new__(cls)
    for field, value in values.items():
        object.__setattr__(instance, field, value)
    return instance


def _name_of(value: Any) -> str:
    module = getattr(value, "__module__", None)
    if is_of_library(module) and library_definitions().get(value.__qualname__) is value:
        module = LIBRARY
    return f"{module}:{value.__qualname__}"


def _importable_name(value: Any) -> str | None:
    """Where a class or a function is to be found. A lambda may have a name in its module."""
    module = sys.modules.get(getattr(value, "__module__", None) or "")
    if module is None or not hasattr(value, "__qualname__"):
        return None
    owner: Any = module
    for part in value.__qualname__.split("."):
        owner = getattr(owner, part, None)
    if owner is value or _is_imported_again(owner, value):
        return _name_of(value)
    names = [name for name, item in vars(module).items() if item is value]
    return f"{module.__name__}:{names[0]}" if names else None


def _is_imported_again(now: Any, value: Any) -> bool:
    """Return True if `now` is what became of a class or a function as its module was reloaded."""
    if inspect.isfunction(now) and inspect.isfunction(value):
        return now.__code__ == value.__code__ and not value.__closure__
    return isinstance(now, type) and isinstance(value, type) and _name_of(now) == _name_of(value)


def _imported(name: str, folders: Sequence[str]) -> Any:
    module, _, path = name.partition(":")
    if is_of_library(module) and path in library_definitions():
        return library_definitions()[path]
    try:
        return operator.attrgetter(path)(import_own(module, folders))
    except (ImportError, AttributeError) as error:
        if module == "__main__" or "<locals>" in path:
            where = "in a function" if "<locals>" in path else "in a script or a notebook"
            raise RunError(
                f"{path.rpartition('.')[2]} was defined {where}, and cannot be imported"
            ) from None
        raise RunError(f"cannot import {name}: {error}") from None


def _harmless(name: str, value: Any) -> Any:
    """A network calls the functions that it holds, so a received folder must not name `exec`."""
    package = str(getattr(value, "__module__", "")).partition(".")[0]
    is_for_numbers = package in ("math", "_operator") or any(value is x for x in (bool, int, float))
    if package in sys.stdlib_module_names and not (is_for_numbers or isinstance(value, enum.Enum)):
        raise RunError(f"it holds {name}, which a run's folder may not name")
    return value


def _partial(function: Any, arguments: tuple, keywords: dict[str, Any]) -> functools.partial:
    """Text could be code or a pickle's path, so it may go only to a module or the user's own."""
    has_text = any(isinstance(x, str | Path) for x in jax.tree.leaves((arguments, keywords)))
    is_module = isinstance(function, type) and issubclass(function, eqx.Module)
    module = str(getattr(function, "__module__", ""))
    if has_text and not (is_module or is_flax_class(function) or is_own_module(module)):
        raise RunError(f"it gives text to a function of {module}, which a run's folder may not")
    return functools.partial(function, *arguments, **keywords)


def _place_of(function: Any) -> dict[str, list[int]]:
    """Number one of the user's local functions among those of its name, and count them."""
    if not (is_local_function(function) and is_own_module(function.__module__)):
        return {}
    codes = _local_codes(sys.modules[function.__module__], function.__qualname__)
    own = function.__code__
    return {"place": [codes.index(own), len(codes)]} if own in codes else {}


def _local_codes(module: Any, name: str) -> list[CodeType]:
    """List the code of each local function that has this qualified name, in the source's order."""
    outer = functools.reduce(
        lambda owner, part: getattr(owner, part, None),
        name.partition(".<locals>")[0].split("."),
        module,
    )
    codes = [outer.__code__] if inspect.isfunction(outer := inspect.unwrap(outer)) else []
    for code in codes:
        codes += [each for each in code.co_consts if isinstance(each, CodeType)]
    return [code for code in codes if code.co_qualname == name]


def _enclosed(function: Any, depth: int) -> dict[str, Any]:
    """The numbers and functions that a closure holds, such as the rate in `optax.adam(0.1)`."""
    if not inspect.isfunction(function) or depth == MAX_CLOSURE_DEPTH:
        return {}
    return {
        name: item
        for name, item in inspect.getclosurevars(function).nonlocals.items()
        if eqx.is_array_like(item) or isinstance(item, str | tuple) or inspect.isfunction(item)
    }
