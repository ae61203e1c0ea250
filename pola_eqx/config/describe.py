"""Writing an experiment as a TOML file that explains itself."""

import json

import tomli_w

from pola_eqx.config.experiment import Experiment
from pola_eqx.config.values import choices


def describe_cases(cases: dict[str, Experiment]) -> str:
    """The first case in full, after a list of them all if there are several."""
    listing = [f"#   {json.dumps(label, ensure_ascii=False)}\n" for label in cases]
    heading = "# This is the first of these cases. Choose another with case=NAME.\n"
    return "".join([heading, *listing, "\n"] * (len(cases) > 1)) + describe(
        next(iter(cases.values()))
    )


def describe(experiment: Experiment) -> str:
    """Every setting with its meaning. Running this text runs the same experiment."""
    lines, current_table, settings = [], "", experiment.settings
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
        elif isinstance(settings[key], dict):
            # As an item of an array, tomli_w writes a table inline.
            inline = tomli_w.dumps({"_": [[settings[key]]]}).partition("=")[2].strip("[], \n")
            entry = f"{name} = {inline}"
        elif isinstance(settings[key], list) and "{" not in (
            inline := json.dumps(settings[key], ensure_ascii=False, default=str)
        ):
            entry = f"{name} = {inline}"  # tomli_w would give every number its own line
        else:
            entry = tomli_w.dumps({name: settings[key]}).strip()
        lines.append(f"{entry:<30} # {meaning}" if meaning else entry)
    return "\n".join(lines) + "\n"
