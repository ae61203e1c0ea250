"""Checkpoints: the state of every seed as named arrays in a safetensors file."""

import dataclasses
import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from pola_eqx.config.experiment import Experiment
from pola_eqx.config.layers import UNUSED
from pola_eqx.core.state_dict import HostArrays
from pola_eqx.errors import RunError
from pola_eqx.runs.atomic import PARTIAL, replacing

FORMAT_VERSION = 1
CHECKPOINTS = "checkpoints"

# Keys that may change between a checkpoint and its resumption without changing a result.
_FREE_SECTIONS = "output", "devices", "success", "report", "tracker", UNUSED
FREE_KEYS = ("updates", "description", *(f"{section}." for section in _FREE_SECTIONS))


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """Every array leads with a seed axis. `seconds` is the time spent so far, by activity.

    `settings` are those that it was trained with, less the `FREE_KEYS`. `stopped` says that a hook
    ended the run there. `behaviour` is the fingerprint of the game and networks. `costs` has
    each seed's rounds and seconds so far.
    """

    update: int
    arrays: HostArrays
    seconds: dict[str, float]
    settings: dict[str, Any]
    stopped: bool = False
    behaviour: dict[str, Any] | None = None
    costs: list[list[float]] | None = None


class _DamagedError(RunError):
    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"{path} is damaged ({cause})")


def is_fixed(key: str) -> bool:
    """Whether a run that has begun refuses another value for `key`."""
    return not key.startswith(FREE_KEYS) or key.startswith("success.")


def save_checkpoint(folder: Path, checkpoint: Checkpoint) -> None:
    """Write `checkpoint`, keeping the one before it to fall back on."""
    write_checkpoint(folder, checkpoint)
    # Any later file is a damaged one that this run fell back from.
    keep = [other for other in _newest_first(folder) if other <= _path(folder, checkpoint)][:2]
    for other in {*_newest_first(folder), *folder.glob(f"{PARTIAL}*")} - set(keep):
        other.unlink()


def write_checkpoint(folder: Path, checkpoint: Checkpoint) -> None:
    """Write `checkpoint` in `folder`, beside any others."""
    # safetensors silently misreads an array that is not in C order.
    arrays = {name: np.ascontiguousarray(array) for name, array in checkpoint.arrays.items()}
    metadata = {
        "format_version": str(FORMAT_VERSION),
        "update": str(checkpoint.update),
        "seconds": json.dumps(checkpoint.seconds),
        "settings": json.dumps(checkpoint.settings),
        "behaviour": json.dumps(checkpoint.behaviour),
        "costs": json.dumps(checkpoint.costs),
    }
    if checkpoint.stopped:
        metadata["stopped"] = "true"
    metadata["sha256"] = _digest(arrays, metadata)
    folder.mkdir(exist_ok=True)
    with replacing(_path(folder, checkpoint)) as file:
        file.write(safetensors.numpy.save(arrays, metadata))


def newest_whole_checkpoint(folder: Path, warn: Callable[[str], object]) -> Checkpoint | None:
    """The newest checkpoint that is not damaged, whichever experiment it is of."""
    for path in _newest_first(folder):
        try:
            return read_checkpoint(path)
        except _DamagedError as error:
            warn(f"{error}; falling back to the state before it.")
    return None


def saved_updates(folder: Path) -> dict[int, Path]:
    """The files of checkpoints in `folder`, by update."""
    numbers = {path.stem.removeprefix("update-"): path for path in _newest_first(folder)}
    return {int(number): path for number, path in numbers.items() if number.isdecimal()}


def check_version(path: Path, version: Any) -> None:
    """Refuse a file that a later release wrote."""
    if str(version) != str(FORMAT_VERSION):
        raise RunError(
            f"{path} has format version {version}, and this release reads {FORMAT_VERSION}: "
            "upgrade pola_eqx"
        )


def _path(folder: Path, checkpoint: Checkpoint) -> Path:
    return folder / f"update-{checkpoint.update:010d}.safetensors"


def _newest_first(folder: Path) -> list[Path]:
    return sorted(folder.glob("update-*.safetensors"), reverse=True)


def read_checkpoint(path: Path) -> Checkpoint:
    """The checkpoint in one file."""
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
            if "format_version" not in metadata:
                raise _DamagedError(path, "it has no format version")
            check_version(path, metadata["format_version"])
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError:
        raise _DamagedError(path, "it is cut short, or is no safetensors file") from None
    if metadata.pop("sha256", None) != _digest(arrays, metadata):
        raise _DamagedError(path, "its checksum is wrong")
    return Checkpoint(
        update=int(metadata["update"]),
        arrays=arrays,
        seconds=json.loads(metadata["seconds"]),
        settings=json.loads(metadata["settings"]),
        stopped="stopped" in metadata,
        behaviour=json.loads(metadata.get("behaviour", "null")),
        costs=json.loads(metadata.get("costs", "null")),
    )


def _digest(arrays: HostArrays, metadata: dict[str, str]) -> str:
    digest = hashlib.sha256(json.dumps(metadata, sort_keys=True).encode())
    for name in sorted(arrays):
        digest.update(name.encode() + arrays[name].tobytes())
    return digest.hexdigest()


def binding_settings(experiment: Experiment) -> dict[str, Any]:
    """The settings that a run must keep once it has begun. One that is unset is `None`."""
    settings = {k: v for k, v in experiment.settings.items() if not k.startswith(FREE_KEYS)}
    unset = experiment.resolved.arguments.keys() - experiment.resolved.settings.keys()
    return settings | {key: None for key in sorted(unset) if not key.startswith(FREE_KEYS)}


def checked_checkpoint(folder: Path, checkpoint: Checkpoint, experiment: Experiment) -> Checkpoint:
    """`checkpoint`, unless it has other settings or arrays than the experiment of that folder."""
    path, arrays = _path(folder / CHECKPOINTS, checkpoint), checkpoint.arrays
    # Only the saved keys are compared: a later release may have more, or find some to be idle.
    current = experiment.resolved.settings
    for key, value in checkpoint.settings.items():
        if current.get(key) != value:
            raise RunError(
                f"{key}: {path.name} was trained with {value!r}, but the "
                f"run's experiment.toml now says {current.get(key)!r}"
            )
    needed = {
        name: f"{shape.dtype}{[len(experiment.seeds), *shape.shape]}"
        for name, shape in experiment.shapes.items()
    }
    found = {name: f"{array.dtype}{list(array.shape)}" for name, array in arrays.items()}
    for name in sorted(needed | found):
        if needed.get(name) != found.get(name):
            raise RunError(
                f"{path} has {found.get(name, 'nothing')} for {name}, "
                f"where the experiment needs {needed.get(name, 'nothing')}"
            )
    return checkpoint
