"""The sizes that the commands on trained runs accept."""

import operator
from typing import SupportsIndex

from pola_eqx.errors import RunError

MAX_COUNT = 1_000_000


def require_count(flag: str, value: SupportsIndex, least: int, most: int = MAX_COUNT) -> int:
    """The number given for `flag`, if it is from `least` to `most`."""
    if (count := operator.index(value)) < least:
        raise RunError(f"{flag}: must be at least {least}, got {count}")
    if count > most:
        raise RunError(f"{flag}: must be at most {most:,}, got {count:,}")
    return count
