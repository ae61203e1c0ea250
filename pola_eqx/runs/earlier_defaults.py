"""A stored run keeps the behaviour that it began with, where a default has changed since."""

import dataclasses
from typing import Any

import jax

from pola_eqx.config.experiment import Experiment
from pola_eqx.core.axes import Tree, replace_unchecked
from pola_eqx.learners.ppo import PPO
from pola_eqx.learners.taylor import FirstOrderLearner
from pola_eqx.matchmaking.self_play import SelfPlay
from pola_eqx.trials.coala import COALA

# `run.json` and `sweep.json` have this, unless they are from before the settings below existed.
DEFAULTS = {"defaults_version": 2}
_EARLIER: dict[type, dict[str, Any]] = {
    PPO: {"clock": False},
    FirstOrderLearner: {"share_batches": False},
    SelfPlay: {"every_seat": False},
    COALA: {"scale": "equations"},
}


def as_begun(experiment: Experiment, record: dict[str, Any]) -> Experiment:
    """`experiment` as the release that wrote `record` would have made it."""
    if DEFAULTS.keys() <= record.keys():
        return experiment
    resolved = experiment.resolved
    settings = resolved.settings | earlier_settings(experiment)
    return dataclasses.replace(
        experiment,
        resolved=dataclasses.replace(resolved, settings=settings),
        setup=_with_earlier_fields(experiment.setup),
        abstract_state=_with_earlier_fields(experiment.abstract_state),
        given=_with_earlier_fields(experiment.given),
    )


def kept_defaults(experiment: Experiment, record: dict[str, Any]) -> list[str]:
    """What `as_begun` holds an experiment to, in words."""
    layers = [] if DEFAULTS.keys() <= record.keys() else experiment.setup.learner.parts().layers
    kept = {name: x for layer in layers for name, x in _earlier_fields(type(layer)).items()}
    return [f"{name}={value!r}" for name, value in kept.items()]


def earlier_settings(experiment: Experiment) -> dict[str, Any]:
    """The value that each newer key of `experiment` stands for, in a folder that lacks it."""
    return {
        key: value
        for table, cls in experiment.resolved.classes.items()
        for name, value in _earlier_fields(cls).items()
        if (key := f"{table}.{name}") in experiment.resolved.arguments
    }


def _earlier_fields(cls: type | None) -> dict[str, Any]:
    return next((x for base, x in _EARLIER.items() if cls and issubclass(cls, base)), {})


def _with_earlier_fields(tree: Tree) -> Tree:
    def changed(node: Any) -> Any:
        if not (fields := _earlier_fields(type(node))):
            return node
        inner = {field.name: getattr(node, field.name) for field in dataclasses.fields(node)}
        return replace_unchecked(node, **_with_earlier_fields(inner) | fields)

    return jax.tree.map(changed, tree, is_leaf=lambda node: isinstance(node, tuple(_EARLIER)))
