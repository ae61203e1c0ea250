"""Wording the errors of an experiment: which key is at fault, and what was probably meant."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator

from pola_eqx.errors import ArgumentError, SettingError, import_extra  # noqa: F401

MAX_CHOICES_LISTED = 12


def nearest(
    name: str, known: Iterable[str], otherwise: str = "`pola-eqx show` lists the keys"
) -> str:
    """The end of a message about an unknown name: the closest known one, or else all of them."""
    known = list(known)
    # Comparing last parts finds `estimator.batch` from `batch` and from `learner.batch`.
    by_last_part = {option.rpartition(".")[2]: option for option in reversed(known)}
    last_part = name.rpartition(".")[2]
    if last_part in by_last_part and name not in known:
        matches = [option for option in known if option.endswith(last_part)]
    else:
        matches = difflib.get_close_matches(name, known, n=1, cutoff=0.75)
    if not matches:
        close_parts = difflib.get_close_matches(last_part, by_last_part, n=1)
        matches = [by_last_part[part] for part in close_parts]
    if matches:
        return f"did you mean {' or '.join(matches)}?"
    if len(known) > MAX_CHOICES_LISTED:
        return otherwise
    return f"choose from {', '.join(known)}"


@contextlib.contextmanager
def keys_under(prefix: str) -> Iterator[None]:
    """Put `prefix` before the key of any `SettingError`."""
    try:
        yield
    except SettingError as error:
        raise SettingError(prefix + error.key, error.problem) from None


@contextlib.contextmanager
def keys_in(table: str) -> Iterator[None]:
    """Give a constructor's complaint the key as the experiment spells it."""
    try:
        yield
    except SettingError as error:
        is_whole = "." in error.key or error.key in ("agents", table)
        raise SettingError(
            error.key if is_whole else f"{table}.{error.key}", error.problem
        ) from None
    except ArgumentError as error:  # such as an `Algorithm`, where only a `Learner` will do
        raise SettingError(table, str(error)) from None


@contextlib.contextmanager
def keys_in_trial(*tables: str) -> Iterator[None]:
    """Give a complaint about one of these `tables` the key of the trial's, not the shaper's."""
    try:
        yield
    except SettingError as error:
        is_own = error.key.partition(".")[0] in tables
        raise SettingError(f"trial.{error.key}" if is_own else error.key, error.problem) from None
