"""Errors that are the user's to fix, which the command line prints without a traceback."""

import contextlib
import difflib
import importlib
from collections.abc import Iterable, Iterator
from types import ModuleType

from pola_eqx.settings import SettingError


class RunError(Exception):
    """An experiment file or a run folder cannot be used. The message says why."""


def nearest(
    name: str, known: Iterable[str], otherwise: str = "`pola-eqx show` lists the keys"
) -> str:
    """The end of a message about an unknown name: the closest known one, or else all of them."""
    known = list(known)
    # Comparing last parts finds `estimator.batch` from `batch` and from `learner.batch`.
    tails = {option.rpartition(".")[2]: option for option in reversed(known)}
    if name.rpartition(".")[2] in tails and name not in known:
        matches = [option for option in known if option.endswith(name.rpartition(".")[2])]
    else:
        matches = difflib.get_close_matches(name, known, n=1, cutoff=0.75) or [
            tails[tail] for tail in difflib.get_close_matches(name.rpartition(".")[2], tails, n=1)
        ]
    if matches:
        return f"did you mean {' or '.join(matches)}?"
    if len(known) > 12:
        return otherwise
    return f"choose from {', '.join(known)}"


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the extra that brings it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise RunError(f"{module} is not installed: install the `{extra}` extra") from None


@contextlib.contextmanager
def keys_under(prefix: str) -> Iterator[None]:
    """Put `prefix` before the key of any `SettingError`."""
    try:
        yield
    except SettingError as error:
        raise SettingError(prefix + error.key, error.problem) from None
