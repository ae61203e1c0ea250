"""Writing an experiment as a TOML file that explains itself."""

import json
from typing import Any

import tomli_w

from pola_eqx.config.assemble import NO_SEATS
from pola_eqx.config.experiment import Experiment
from pola_eqx.config.layers import UNUSED
from pola_eqx.config.values import choices


def cases_to_toml(cases: dict[str, Experiment]) -> str:
    """The first case in full, after a list of them all if there are several."""
    first = to_toml(next(iter(cases.values())))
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
