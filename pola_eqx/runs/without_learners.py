"""A run's experiment with its rules left out, for reading agents whose learner has changed."""

import dataclasses
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pola_eqx.config.experiment import Experiment, abstract_state_of, build_experiment
from pola_eqx.config.groups import REST, group_names, prefix_of, seats_by_group, within_group
from pola_eqx.config.kinds import KINDS, RULE_TABLES
from pola_eqx.config.layers import EXPERIMENT, Layer, read_settings
from pola_eqx.core.state_dict import state_dict_shapes
from pola_eqx.learners.frozen import Frozen
from pola_eqx.runs.folder import read_record

_OF_RULES = tuple(f"{table}." for table in (*RULE_TABLES, "model", "tracker"))


def is_of_rules(key: str) -> bool:
    """Whether a key says only how the agents learn, or who watches them do so."""
    return within_group(key).startswith(_OF_RULES)


def experiments_without_learners(folder: Path) -> Iterator[Experiment]:
    """The run's game and networks, under frozen learners.

    A user's learner decides whether its critics give a value for each action, and can no longer be
    asked. So there is an experiment for each possibility, of which a checkpoint fits one.
    """
    saved = read_settings(folder / EXPERIMENT)
    settings = {key: value for key, value in saved.items() if not is_of_rules(key)}
    for prefix in map(prefix_of, [REST, *group_names(saved)]):
        if f"{prefix}scripted" not in saved:
            settings[f"{prefix}learner.kind"] = "frozen"
            settings.setdefault(f"{prefix}critic.kind", "none")  # exact values leave it out
    experiment = build_experiment([Layer(settings)], read_record(folder)["import_folders"])

    choices = [_action_values(saved, prefix_of(name)) for name in seats_by_group(saved)]
    for choice in itertools.product(*choices):
        groups = tuple(
            dataclasses.replace(group, action_values=action_values)
            for group, action_values in zip(experiment.setup.groups, choice, strict=True)
        )
        setup = dataclasses.replace(experiment.setup, learner=Frozen(), groups=groups)
        with experiment.precision():
            abstract_state = abstract_state_of(setup)
            shapes = state_dict_shapes(abstract_state)
        yield dataclasses.replace(
            experiment, setup=setup, abstract_state=abstract_state, shapes=shapes
        )


def _action_values(saved: dict[str, Any], prefix: str) -> list[bool]:
    kind, built_in = saved.get(f"{prefix}learner.kind", "frozen"), KINDS["learner"].built_in
    if kind in built_in:
        return [getattr(built_in[kind], "action_values", False)]
    return [False, True]
