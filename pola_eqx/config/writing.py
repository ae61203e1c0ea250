"""Writing an experiment as a TOML file that explains itself."""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any

import tomli_w

from pola_eqx.config.assemble import NO_SEATS
from pola_eqx.config.experiment import Experiment
from pola_eqx.config.groups import within_group
from pola_eqx.config.kinds import own_kinds
from pola_eqx.config.layers import IMPORT_FOLDERS, OPTIONAL_TABLES, UNUSED
from pola_eqx.config.values import choices

# An optional table is present only if it has a key.
_ALWAYS_WRITTEN = [f"{table}.kind" for table in ("learner", *OPTIONAL_TABLES)]


def cases_to_toml(cases: dict[str, Experiment]) -> str:
    """The first case in full, after a list of them all if there are several."""
    first = to_toml(experiment := next(iter(cases.values())))
    if dropped := experiment.resolved.describe_dropped():
        first = f"# {' '.join(dropped.split())}.\n{first}"
    if len(cases) == 1:
        return first
    heading = "# This is the first of these cases. Choose another with case=NAME.\n"
    listing = "".join(f"#   {json.dumps(label, ensure_ascii=False)}\n" for label in cases)
    return f"{heading}{listing}\n{first}"


def to_toml(experiment: Experiment, is_record: bool = False) -> str:
    """Every setting with its meaning. Running this text runs the same experiment.

    Values without effect come last, since a hook or a later command may read them. Unless the text
    `is_record`, those that are defaults are left out.
    """
    settings = experiment.settings
    lines, current_table = [], ""
    for key, argument in experiment.resolved.arguments.items():
        table, _, name = key.rpartition(".")
        if table != current_table:
            lines.append(f"\n[{table}]")
            current_table = table
        meaning = " ".join(argument.setting.meaning.split())
        if options := choices(argument):
            meaning += f" ({' | '.join(map(str, options))})"
        if key in experiment.ignored:
            entry, meaning = f"# {name}", f"No effect here: {experiment.ignored[key]}."
        elif key not in settings:
            entry = f"# {name}"
        else:
            entry = _assignment(name, settings[key])
        lines.append(f"{entry:<30} # {meaning}" if meaning else entry)
    resolved = experiment.resolved
    unused = [
        _assignment(json.dumps(key), value)
        for key, value in resolved.settings.items()
        if experiment.ignored.get(key, NO_SEATS) != NO_SEATS
        and (is_record or value != resolved.arguments[key].default)
    ]
    if unused:
        lines += [f"\n[{UNUSED}]  # The values of the settings that have no effect here.", *unused]
    return "\n".join(lines) + "\n"


def brief_toml(cases: dict[str, Experiment], shown: Mapping[str, Collection[str]]) -> str:
    """All the cases as one file that extends none. Of the defaults, it has only those `shown`."""
    sections = {label: _sections(each, shown[label]) for label, each in cases.items()}
    first, *others = sections.values()
    # A case that changes the game would lose the success and the report of the top level.
    shared = [
        heading
        for heading, lines in first.items()
        if not any(own.get(heading) != lines for own in others)
        and ("" in cases or heading not in ("success", "report", UNUSED))
    ]
    lines = [line for heading in shared for line in first[heading]]
    folders = [
        x for each in cases.values() if own_kinds(each.settings) for x in each.import_folders
    ]
    if folders:
        lines.append(_assignment(IMPORT_FOLDERS, list(dict.fromkeys(folders))))
    if any(each.given for each in cases.values()):
        lines.insert(0, "# This lacks the hooks that were given from Python.")
    for label, own in sections.items():
        if label:
            lines.append(f"\n[cases.{_key_part(label)}]")
            lines += [line for heading in own if heading not in shared for line in own[heading]]
    return "\n".join(lines) + "\n"


def _sections(experiment: Experiment, shown: Collection[str]) -> dict[str, list[str]]:
    """The assignments that the experiment needs, by the first part of their keys."""
    resolved, written, sections = experiment.resolved, set(), {}
    for key, value in resolved.settings.items():
        is_default = value == resolved.arguments[key].default
        # A group would inherit what the top level says, and vanish if it said nothing.
        is_needed = within_group(key) in {*written, "count"} or key in (*shown, *_ALWAYS_WRITTEN)
        if experiment.ignored.get(key) != NO_SEATS and (is_needed or not is_default):
            written.add(key)
            parts = [UNUSED, key] if key in experiment.ignored else key.split(".")
            line = _assignment(".".join(map(_key_part, parts)), value)
            sections.setdefault(parts[0], []).append(line)
    return sections


def _key_part(name: str) -> str:
    if re.fullmatch(r"[A-Za-z0-9_-]+", name):
        return name
    return tomli_w.dumps({name: 0}).removesuffix(" = 0\n")


def _assignment(name: str, value: Any) -> str:
    """`name = value` in TOML, on one line where possible."""
    if isinstance(value, dict):
        # As an item of an array, tomli_w writes a table inline.
        inline = tomli_w.dumps({"_": [[value]]}).partition("=")[2].strip("[], \n")
        return f"{name} = {inline}"
    if isinstance(value, list):
        # tomli_w would give every number its own line. JSON is TOML too, but for its tables.
        inline = json.dumps(value, ensure_ascii=False, default=str)
        if "{" not in inline:
            return f"{name} = {inline}"
    return name + tomli_w.dumps({"_": value}).strip().removeprefix("_")
