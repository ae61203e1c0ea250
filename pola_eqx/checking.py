"""The type checker behind the import hook. It is the one module that is not checked itself."""

import functools
from collections.abc import Callable
from typing import Any

from beartype import beartype

CHECKER = f"{__name__}.beartype_on_first_call"


def beartype_on_first_call(function: Callable[..., Any]) -> Callable[..., Any]:
    """`beartype`, whose work on functions that are never called would double the import's time."""
    checked = functools.cache(lambda: beartype(function))
    return lambda *arguments, **keywords: checked()(*arguments, **keywords)
