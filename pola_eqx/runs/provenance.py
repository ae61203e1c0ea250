"""What produced a run: versions, commit, the user's code, devices and command."""

import collections
import datetime
import functools
import importlib.metadata
import json
import platform
import subprocess
import sys
from pathlib import Path
from typing import Any

import jax

from pola_eqx.config.experiment import Experiment
from pola_eqx.runs.own_code import own_code

_PACKAGES = ("pola_eqx", "jax", "jaxlib", "equinox", "optax", "jaxtyping", "numpy")


def provenance(experiment: Experiment, update: int) -> dict[str, Any]:
    """The record of a process that starts training `experiment` at `update`."""
    return {
        "time": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "update": update,
        "command": [Path(sys.argv[0]).name, *sys.argv[1:]],
        "commit": _commit(),
        "versions": {"python": platform.python_version()} | {p: _version(p) for p in _PACKAGES},
        "platform": platform.platform(),
        "devices": [device.device_kind for device in jax.devices()],
        "processes": jax.process_count(),
        "split": experiment.devices.split,
        "own_code": own_code(experiment),
    }


def changes_between(earlier: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """A sentence on each difference between two records that can change a run's numbers."""
    changes = [
        f"{file} has changed since the run last trained, so the run now mixes two versions of "
        "that code."
        for file in changed_code(earlier, now["own_code"])
    ]
    before, after = _environment(earlier), _environment(now)
    differences = [
        f"{name} {before[name]}, now {after[name]}"
        for name in after
        if name in before and before[name] != after[name]
    ]
    if differences:
        changes.append(
            f"the devices or versions differ from the last start's ({'; '.join(differences)}), "
            "so the numbers may differ from an unbroken run's."
        )
    return changes


def changed_code(earlier: dict[str, Any], code: dict[str, dict[str, str]]) -> list[str]:
    """The files among `code` that are not as the record of an `earlier` start has them."""
    if "own_code" not in earlier:  # the first release did not record it
        return []
    return [
        source["file"]
        for module, source in code.items()
        if source["sha256"] != earlier["own_code"].get(module, {}).get("sha256")
    ]


def _environment(record: dict[str, Any]) -> dict[str, Any]:
    counts = collections.Counter(record["devices"])
    devices = ", ".join(f"{count} {kind}" for kind, count in counts.items())
    others = {name: record[name] for name in ("processes", "split", "commit") if name in record}
    return {"devices": devices} | others | record["versions"]


@functools.cache
def _version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


@functools.cache
def _commit() -> str | None:
    """The library's commit, from its checkout or from the git URL that pip installed it from."""
    checkout = Path(__file__).parents[2]
    try:
        if (checkout / ".git").exists():
            command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            return subprocess.check_output(
                command, cwd=checkout, text=True, stderr=subprocess.DEVNULL
            ).strip()
        origin = importlib.metadata.distribution("pola_eqx").read_text("direct_url.json")
    except (OSError, subprocess.CalledProcessError, importlib.metadata.PackageNotFoundError):
        return None
    return json.loads(origin or "{}").get("vcs_info", {}).get("commit_id")
