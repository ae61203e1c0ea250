"""`pola-eqx doctor`: what an experiment costs to compile, and why."""

import textwrap
from typing import Any

from pola_eqx.config.experiment import Experiment, build_experiment
from pola_eqx.config.groups import REST, agents_by_group, under, within_group
from pola_eqx.config.layers import Layer
from pola_eqx.core.console import log
from pola_eqx.diagnostics.diagnosis import Growth, growth_between, measure
from pola_eqx.errors import AxisError, GameError, SettingError
from pola_eqx.launch.programs import program_signature
from pola_eqx.runs.checkpoint import FREE_KEYS
from pola_eqx.training.loop import train

# Each starts above the small cases that have a shortcut. Agents are even, as some games need.
_SIZES = {
    "agents": (4, 6),
    "game.rounds": (3, 5),
    "learner.outer_steps": (2, 3),
    "learner.inner_steps": (3, 4),
    "learner.epochs": (2, 3),
    "opponents.batches": (2, 3),
    "opponents.steps": (2, 3),
}


def doctor(experiment: Experiment) -> None:
    """Print the diagnosis of one seed's update."""
    settings = experiment.settings
    growth, fixed = {}, []
    grouped = sum(len(seats) for name, seats in agents_by_group(settings).items() if name != REST)
    log("Tracing and compiling one update, without training ...")
    with experiment.precision():
        for key in settings:
            name = within_group(key)
            if name in _SIZES:
                extra = grouped + grouped % 2 if key == "agents" else 0
                try:
                    growth[key] = _growth(experiment, key, *(extra + size for size in _SIZES[name]))
                except (SettingError, AxisError, GameError) as error:
                    fixed.append(f"{key} cannot be varied here, since {error}")
        log(str(measure(_update(experiment), growth)))
    for note in fixed:
        log(note)

    free, recompiling = ["updates"], []
    for key, value in settings.items():
        if key.startswith(FREE_KEYS) or key.endswith(("from_run", "from_agent", "from_data")):
            continue
        if _recompiles(experiment, key, value):
            recompiling.append(key)
        else:
            free.append(key)
    log(_listed("A new value needs no compiling for", free))
    log(_listed("A new value compiles anew for", recompiling))


def _update(experiment: Experiment) -> tuple:
    return train, experiment.setup.game, experiment.setup.learner, experiment.abstract_state, 1


def _changed(experiment: Experiment, key: str, value: Any) -> Experiment:
    settings = experiment.settings | {key: value}
    if key == "agents":  # of what each agent has, there would be too few or too many
        settings.pop("names", None)
        for name, entries in under("data.", settings).items():
            if isinstance(entries, list):
                settings[f"data.{name}"] = entries[:1] * value
    return build_experiment([Layer(settings)], experiment.import_folders)


def _growth(experiment: Experiment, key: str, small: int, large: int) -> Growth:
    programs = [_update(_changed(experiment, key, size)) for size in (small, large)]
    return growth_between((small, large), *programs)


def _recompiles(experiment: Experiment, key: str, value: Any) -> bool:
    """Found by trying another value. Choices, seats and the number of seeds always do."""
    if key == "seeds" or within_group(key) == "seats" or isinstance(value, bool | str | dict):
        return True
    if isinstance(value, list):  # of numbers, which become an array
        return False
    others = (value + 1, value - 1) if isinstance(value, int) else (value / 2 + 0.25, value + 1)
    for other in others:
        try:
            if other != value:
                changed = _changed(experiment, key, other)
                return program_signature(changed) != program_signature(experiment)
        except (SettingError, AxisError, GameError):
            continue
    return True


def _listed(heading: str, keys: list[str]) -> str:
    return f"{heading}:\n" + textwrap.fill(
        ", ".join(keys), 100, initial_indent="  ", subsequent_indent="  "
    )
