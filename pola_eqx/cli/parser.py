"""Command-line arguments, derived from a function's signature and docstring."""

import argparse
import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import UnionType
from typing import Annotated, Any, Literal, NoReturn, SupportsIndex, Union, get_args, get_origin

from pola_eqx.errors import RunError
from pola_eqx.launch.tools import league

_FLAGS = {"strategies": "--with", "scores": "--score"}
_METAVARS = {"folder": "DIR", "more": "DIR", "histories": "HISTORY", "out": "PATH"}


class Parser(argparse.ArgumentParser):
    """Raises its errors, so that they are printed like any other."""

    def error(self, message: str) -> NoReturn:
        raise RunError(f"{message} (see `{self.prog} --help`)")


def add_arguments(parser: argparse.ArgumentParser, tool: Callable[..., object]) -> None:
    """Add an argument for each of a tool's parameters. Those that are keywords become flags."""
    meanings = _meanings(league) | _meanings(tool)
    for name, parameter in inspect.signature(tool).parameters.items():
        if name == "quiet":
            continue
        options: dict[str, Any] = {"help": meanings.get(name), "metavar": _METAVARS.get(name)}
        if parameter.kind is parameter.KEYWORD_ONLY:
            flag = _FLAGS.get(name, f"--{name.replace('_', '-')}")
            parser.add_argument(flag, dest=name, **_flag_options(parameter, options))
        elif parameter.kind is parameter.VAR_POSITIONAL:
            parser.add_argument(name, nargs="*", default=[], **options)
        else:
            parser.add_argument(name, **options)


def call_with(tool: Callable[..., object], options: argparse.Namespace) -> None:
    """Call a tool with what was parsed for its `add_arguments`."""
    given = dict(vars(options))
    folder, more = given.pop("folder"), [*given.pop("more", ()), *given.pop("histories", ())]
    tool(folder, *more, **{name: value for name, value in given.items() if value is not None})


def _flag_options(parameter: inspect.Parameter, options: dict[str, Any]) -> dict[str, Any]:
    hints = list(_hints_in(parameter.annotation))
    if bool in hints:
        return {"action": "store_true", "help": options["help"]}
    if choices := [get_args(hint) for hint in hints if get_origin(hint) is Literal]:
        options["choices"] = choices[0]
    elif int in hints or SupportsIndex in hints:
        options |= {"type": int, "metavar": "N"}
    elif float in hints:
        options |= {"type": float, "metavar": "X"}
    else:
        options["metavar"] = options["metavar"] or "NAME"
    if any(get_origin(hint) in (Sequence, Iterable) for hint in hints):
        options |= {"action": "append", "help": f"{options['help']} May be repeated."}
    elif parameter.default is not None:
        options["help"] = f"{options['help']} By default, {parameter.default}."
    return options


def _hints_in(hint: Any) -> Iterator[Any]:
    """Yield an annotation, and the members of any union in it."""
    yield hint
    if get_origin(hint) is Annotated:
        yield from _hints_in(get_args(hint)[0])
    elif get_origin(hint) in (Union, UnionType):
        yield from get_args(hint)


def _meanings(tool: Callable[..., object]) -> dict[str, str]:
    """Read a docstring's `Args`, less those that only refer to another function."""
    section = (inspect.getdoc(tool) or "").partition("Args:\n")[2].partition("\n\n")[0]
    entries = re.findall(r"(?ms)^    \*?(\w+): (.*?)(?=^    \S|\Z)", section)
    return {name: " ".join(text.split()) for name, text in entries if not text.startswith("As for")}
