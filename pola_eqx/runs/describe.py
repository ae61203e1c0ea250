"""Writing an experiment as a TOML file that explains itself."""

import tomli_w

from pola_eqx.runs.experiment import Experiment
from pola_eqx.runs.values import choices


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
        else:
            entry = tomli_w.dumps({name: settings[key]}).strip()
        lines.append(f"{entry:<30} # {meaning}" if meaning else entry)
    return "\n".join(lines) + "\n"
