"""Giving a group that comes `from_run` the architecture and the keys of data that it has there."""

from pathlib import Path
from typing import Any

from pola_eqx.config.groups import (
    agents_by_group,
    data_shapes,
    group_names,
    prefix_of,
    under,
    within_group,
)
from pola_eqx.config.layers import EXPERIMENT, FROM_PYTHON, Layer, is_of_a_run, read_settings
from pola_eqx.config.values import interpret
from pola_eqx.core.settings import Argument, Setting
from pola_eqx.errors import SettingError

_TEXT, _SEAT = Argument(str, None, Setting()), Argument(int, 0, Setting(minimum=0))


def with_sources(layers: list[Layer]) -> list[Layer]:
    """`layers`, with the networks and data shapes of every `from_run`, and its path made absolute.

    A group that names its policy's kind is left as it is. So a run's own `experiment.toml` opens
    without the runs that its agents came from.
    """
    given = {key: value for layer in layers for key, value in layer.settings.items()}
    files = {key: layer.path for layer in layers for key in layer.settings}
    networks, kept, paths = {}, {}, {}
    for prefix in map(prefix_of, group_names(given)):
        if (key := f"{prefix}from_run") not in given:
            continue
        file = files[key]
        base = file.parent if file else Path()
        folder = (base / Path(interpret(key, given[key], _TEXT)).expanduser()).resolve()
        paths[key] = str(folder)
        if f"{prefix}policy.kind" not in given:
            seat = interpret(f"{prefix}from_agent", given.get(f"{prefix}from_agent", 0), _SEAT)
            networks |= {prefix + k: v for k, v in _networks(folder, seat, prefix).items()}
        if f"{prefix}from_data" not in given and not is_of_a_run(file):
            kept |= _data(folder, prefix)
    if given.get("critic.kind") == "none":
        networks = {k: v for k, v in networks.items() if within_group(k).startswith("policy.")}
    if not paths:
        return layers
    # The groups must keep their order, which is that of their first keys.
    counts = {f"{prefix_of(name)}count": 1 for name in group_names(given)}
    return [Layer(counts | networks | kept), *layers, Layer(paths)]


def _data(folder: Path, prefix: str) -> dict[str, Any]:
    if not (folder / EXPERIMENT).is_file():
        return {}
    shapes = data_shapes(read_settings(folder / EXPERIMENT))
    return {f"{prefix}from_data": shapes} if shapes else {}


def _networks(folder: Path, seat: int, prefix: str) -> dict[str, Any]:
    if not (folder / EXPERIMENT).is_file():
        raise SettingError(f"{prefix}from_run", f"{folder} is not the folder of a single run")
    settings = read_settings(folder / EXPERIMENT)
    if FROM_PYTHON in settings and "policy.kind" not in settings:
        raise SettingError(f"{prefix}policy.kind", f"must be set, as {folder} was made in Python")
    for name, seats in agents_by_group(settings).items():
        own = under(prefix_of(name), settings)
        if seat in seats and "policy.kind" in own:
            tables = ("policy.",) if own.get("critic.kind") == "none" else ("policy.", "critic.")
            return {key: value for key, value in own.items() if key.startswith(tables)}
    raise SettingError(f"{prefix}from_agent", f"{folder} has no trained agent {seat}")
