"""Keeping what tracing found out, so that the next command need not trace it again.

JAX's compilation cache finds a program by its traced form, so a warm start would still be mostly
tracing. An entry here is found by the structure of the modules that were traced. It holds a stamp
of every source file that the process had loaded, and is stale as soon as one of those changes.

A class from outside the library may read a data file or an environment variable while it is traced,
and no stamp would show that. So nothing is kept for modules that hold one.
"""

import contextlib
import contextvars
import hashlib
import io
import json
import os
import pickle
import sys
import tempfile
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import psutil

FOLDER = "traces"
MAX_ENTRIES = 300
_LIBRARIES = {"pola_eqx", "equinox", "jax", "jaxlib", "numpy", "optax", *sys.stdlib_module_names}

_is_on = contextvars.ContextVar("is_on", default=False)


@contextlib.contextmanager
def caching_traces(is_wanted: bool) -> Iterator[None]:
    """Use the cache in this context. That is safe only where no script can have patched a class."""
    token = _is_on.set(is_wanted)
    try:
        yield
    finally:
        _is_on.reset(token)


def entry_for(subject: Any) -> Path | None:
    """The file for what depends only on `subject` and the source, if it may be kept."""
    settings = jax.config.values
    cache = settings["jax_enable_compilation_cache"] and settings["jax_compilation_cache_dir"]
    if not (_is_on.get() and cache) or "://" in cache or jax.process_count() > 1:
        return None
    devices = [device.device_kind for device in jax.devices()]
    programs = [__file__, jax.__file__, getattr(sys.modules["__main__"], "__file__", None)]
    try:
        text = _pickled((subject, repr(sorted(settings.items())), devices, programs, sys.version))
    except (pickle.PicklingError, TypeError, AttributeError):
        return None
    return Path(cache) / FOLDER / hashlib.sha256(text).hexdigest()


def cached(entry: Path | None, make: Callable[[], bytes]) -> bytes:
    """`make()`, which is not called if `entry` holds its result and no source has changed."""
    if entry is None:
        return make()
    with contextlib.suppress(OSError):
        checksum, _, body = entry.read_bytes().partition(b"\n")
        sources, _, content = body.partition(b"\n")
        if checksum == _checksum(body) and _are_current(json.loads(sources)):
            return content
    content = make()
    with contextlib.suppress(OSError):  # without a cache, the next start is only slower
        _write(entry, content)
    return content


def _write(entry: Path, content: bytes) -> None:
    sources = {name: [file, _stamp(file)] for name, file in _loaded_files().items()}
    started = psutil.Process().create_time() * 1e9
    if any(stamp and stamp[-1] >= started for _, stamp in sources.values()):
        return  # a file was saved while this process ran, which may have loaded the earlier one
    entry.parent.mkdir(parents=True, exist_ok=True)
    body = json.dumps(sources).encode() + b"\n" + content
    with tempfile.NamedTemporaryFile(dir=entry.parent, delete=False) as partial:
        partial.write(_checksum(body) + b"\n" + body)
    Path(partial.name).replace(entry)
    oldest_first = sorted(entry.parent.iterdir(), key=lambda each: each.stat().st_mtime)
    for old in oldest_first[:-MAX_ENTRIES]:
        old.unlink()


def _checksum(body: bytes) -> bytes:
    return hashlib.sha256(body).hexdigest().encode()


def _are_current(sources: dict[str, Any]) -> bool:
    loaded = _loaded_files()
    return all(
        loaded.get(name, file) == file and _stamp(file) == stamp
        for name, (file, stamp) in sources.items()
    )


def _loaded_files() -> dict[str, str]:
    modules = {name: each for name, each in sys.modules.copy().items() if hasattr(each, "__dict__")}
    files = {name: vars(module).get("__file__") for name, module in modules.items()}
    return {name: file for name, file in files.items() if isinstance(file, str)}


def _stamp(file: str) -> list[int] | None:
    """It ends with the time of the last change, which a copy cannot set back as it can `mtime`."""
    try:
        status = os.stat(file)  # noqa: PTH116 (there are thousands, and `Path` is slow to make)
    except OSError:
        return None
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


class _LibraryPickler(pickle.Pickler):
    """Refuses the classes and functions of users."""

    def reducer_override(self, value: Any) -> Any:
        is_definition = isinstance(value, type | types.FunctionType)
        if is_definition and value.__module__.partition(".")[0] not in _LIBRARIES:
            raise pickle.PicklingError(value)
        return NotImplemented


def _pickled(subject: Any) -> bytes:
    """All of `subject`, where its `repr` may leave fields out. It is hashed, and never loaded."""
    pickler = _LibraryPickler(file := io.BytesIO())
    pickler.fast = True  # so that equal values give equal bytes, whether or not they are one object
    pickler.dump(subject)
    return file.getvalue()
