"""Write `api.md` from the docstrings and the settings of all that `pola_eqx` exports."""

import ast
import functools
import inspect
import itertools
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pola_eqx
from pola_eqx.config.values import choices
from pola_eqx.core.settings import arguments_of

PAGE = Path(__file__).with_name("api.md")
INTRODUCTION = """\
# API reference

All that `pola_eqx` exports. `make docs` writes this page from the docstrings, so edit those.
A subclass lists only what it adds to its parent. The [glossary](glossary.md) defines the terms.

Signatures use these short names for types, which you need not import:

| Name | Stands for |
|---|---|
| `LogPolicy`, `StatePolicy` | log-probabilities by action, round and episode; by action and state |
| `ByRound`, `Values` | floats by round and episode; the same, with one more after the last round |
| `Parameters` | the vector of a `Distribution`'s parameters |
| `Index` | an `int`, or one that is traced |
| `Columns` | a table, as a dictionary of NumPy arrays |
| `DrawnColumns`, `DrawnPath` | such a table, or a `Path`, that also has `figures` |
| `Figures` | [Matplotlib figures](figures.md#changing-a-figure) by name |
| `Strategies`, `Guests` | a dictionary of strategies by name; that, or a list of names |
| `Updates` | the number of a kept update, or several |
| `NetworkMaker` | a `Network` class, or a partial of one |
| `Drawing` | a function of a Matplotlib figure and a `Scoring` for each seed |
"""
# Each section has the names whose module begins in one of these ways.
SECTIONS = {
    "Agents and networks": ("agents", "network"),
    "Games": ("games",),
    "Strategies": ("strategies", "analysis"),
    "Estimators": ("estimators",),
    "Learners": ("learners", "trials"),
    "Pools, graphs and wrappers": ("matchmaking", "core.graphs"),
    "Training and scoring": ("training", "evaluation"),
    "Runs and hooks": ("launch", "tuning", "runs", "config", "hooks"),
    "Types, settings and diagnosis": ("",),
}
# Aliases have no docstrings.
ALIASES = {
    "CoPlayers": "A function from the number of an outer step to that step's `Table`.",
    "Neighbours": "What `Graph.neighbours` returns: indices, and a mask of those that count.",
    "Scalar": '`Float[Array, ""]`: one number, as an array.',
}
PUBLIC = {name: getattr(pola_eqx, name) for name in sorted(pola_eqx.__all__, key=str.lower)}


def page() -> str:
    """The text of `api.md`."""
    index, entries, described = [], [], {}
    for section in SECTIONS:
        names = [name for name in PUBLIC if section_of(name) == section]
        index.append(f"- **{section}:** " + ", ".join(f"[{n}](#{n.lower()})" for n in names))
        entries.append(f"## {section}")
        for name in names:
            entries += entry(name, described)
    return "\n\n".join([INTRODUCTION.strip(), "\n".join(index), *entries]) + "\n"


def section_of(name: str) -> str:
    module = getattr(inspect.getmodule(PUBLIC[name]), "__name__", "").removeprefix("pola_eqx.")
    module = "" if name in ALIASES else module
    return next(section for section, starts in SECTIONS.items() if module.startswith(starts))


def entry(name: str, described: dict[ast.FunctionDef, str]) -> Iterator[str]:
    """The paragraphs about one name. `described` collects the anchors of methods, to link to."""
    yield f"### {name}"
    if name in ALIASES:
        yield ALIASES[name]
        return
    value = PUBLIC[name]
    if inspect.ismodule(value):
        yield as_markdown(tree := module_tree(value.__name__))
        for function in tree.body:
            if isinstance(function, ast.FunctionDef) and not function.name.startswith("_"):
                yield signature(function, f"{name}.{function.name}")
                yield as_markdown(function)
        return
    node = definition(value)
    if isinstance(node, ast.FunctionDef):
        yield signature(node, name)
        yield as_markdown(node)
        return
    ancestors = [cls for cls in value.__mro__[1:] if cls.__module__.startswith("pola_eqx.")]
    parent = next((cls for cls in ancestors if cls in PUBLIC.values()), object)
    if parent is not object:
        yield f"A subclass of [{parent.__name__}](#{parent.__name__.lower()})."
    yield as_code(constructor(value))
    yield as_markdown(node)
    if table := settings_table(value, parent):
        yield table
    own = [value, *(cls for cls in ancestors if cls not in parent.__mro__)]
    methods = documented_methods(own)
    if shared := [f"[{m.name}](#{described[m]})" for m in methods if m in described]:
        yield f"It shares {', '.join(shared)}."
    for method in methods:
        if method not in described:
            described[method] = (name + method.name).lower()
            yield f"#### {name}.{method.name}"
            yield signature(method, method.name)
            yield as_markdown(method)


def constructor(cls: type) -> str:
    """The names of its arguments. Their meanings and defaults follow it."""
    if not inspect.isfunction(cls.__init__):
        return cls.__name__
    _, *parameters = inspect.signature(cls.__init__).parameters.values()
    bare = [each.replace(annotation=each.empty, default=each.empty) for each in parameters]
    return f"{cls.__name__}{inspect.Signature(bare)}"


def definition(value: Any) -> Any:
    """The source's own syntax tree, whose annotations read as they were written."""
    kinds = ast.ClassDef, ast.FunctionDef
    nodes = ast.walk(module_tree(value.__module__))
    return next(node for node in nodes if isinstance(node, kinds) and node.name == value.__name__)


@functools.cache
def module_tree(module: str) -> ast.Module:
    return ast.parse(inspect.getsource(sys.modules[module]))


def documented_methods(classes: list[type]) -> list[ast.FunctionDef]:
    methods: dict[str, ast.FunctionDef] = {}
    for node in itertools.chain.from_iterable(definition(cls).body for cls in classes):
        if isinstance(node, ast.FunctionDef) and ast.get_docstring(node):
            methods.setdefault(node.name, node)
    return [node for name, node in methods.items() if name.endswith("__") or name[0] != "_"]


def signature(node: ast.FunctionDef, name: str) -> str:
    returns = "" if node.returns is None else f" -> {ast.unparse(node.returns)}"
    arguments = re.sub(r"^(self|cls)\b(, )?", "", ast.unparse(node.args))
    is_property = "property" in map(ast.unparse, node.decorator_list)
    return as_code(name + returns if is_property else f"{name}({arguments}){returns}")


def as_code(text: str) -> str:
    return "```text\n" + textwrap.fill(text, 100, subsequent_indent="    ") + "\n```"


def as_markdown(node: Any) -> str:
    """A docstring, with its sections of arguments and results as lists."""
    paragraphs = []
    for paragraph in (ast.get_docstring(node) or "").split("\n\n"):
        heading, _, body = paragraph.partition(":\n")
        if heading in ("Args", "Attributes", "Raises", "Warns"):
            items = re.sub(r"^(\S+):", r"- `\1`:", textwrap.dedent(body), flags=re.MULTILINE)
            paragraphs.append(f"*{heading}*\n\n{items}")
        elif heading in ("Returns", "Yields"):
            paragraphs.append(f"*{heading}:* {textwrap.dedent(body)}")
        else:
            paragraphs.append(paragraph)
    return "\n\n".join(paragraphs)


def settings_table(cls: type, parent: type) -> str:
    """The constructor's arguments that have a `Setting`, and that `parent` does not describe."""
    if issubclass(cls, BaseException) or not inspect.isfunction(cls.__init__):
        return ""
    inherited = arguments_of(parent) if inspect.isfunction(parent.__init__) else {}
    rows = []
    for name, argument in arguments_of(cls).items():
        if argument.setting.meaning and inherited.get(name) != argument:
            is_required = argument.default is inspect.Parameter.empty
            default = "" if is_required else f"`{argument.default!r}`"
            meaning = argument.setting.meaning.replace("|", r"\|")
            if options := choices(argument):
                meaning += f" One of {', '.join(f'`{option}`' for option in options)}."
            rows.append(f"| `{name}` | {default} | {meaning} |")
    return "\n".join(["| Setting | Default | Meaning |", "|---|---|---|", *rows]) if rows else ""


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
