"""What produced a run: versions, commit, devices and command."""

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
from pola_eqx.runs.upgrade import DIGEST_VERSION

_PACKAGES = ("pola_eqx", "jax", "jaxlib", "equinox", "optax", "jaxtyping", "numpy", "jaxmarl")
# JAX's settings that change what a program computes.
_OF_CHANCE = "jax_default_prng_impl", "jax_threefry_partitionable"
_SETTINGS = "jax_default_matmul_precision", *_OF_CHANCE


def provenance(experiment: Experiment, update: int) -> dict[str, Any]:
    """The record of a process that starts training `experiment` at `update`."""
    return {
        "time": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "update": update,
        "command": [Path(sys.argv[0]).name, *sys.argv[1:]],
        "commit": _commit(),
        "versions": {"python": platform.python_version()} | {p: _version(p) for p in _PACKAGES},
        "jax_settings": {name: str(jax.config.values[name]) for name in _SETTINGS},
        "platform": platform.platform(),
        "devices": [device.device_kind for device in jax.devices()],
        "processes": jax.process_count(),
        "split": experiment.devices.split,
    }


def tracing_environment() -> str:
    """Describe all but the user's code that decides how a program is traced."""
    versions = [_version(package) for package in ("jax", "equinox", "jaxmarl")]
    settings = [jax.config.values[name] for name in _OF_CHANCE]
    return json.dumps([DIGEST_VERSION, *versions, *settings])


def other_environment(earlier: dict[str, Any], now: dict[str, Any]) -> str:
    """How the devices, versions and settings of two records differ. It is empty if they do not."""
    before, after = _environment(earlier), _environment(now)
    differences = "; ".join(
        f"{name} {before[name]}, now {after[name]}"
        for name in after
        if name in before and before[name] != after[name]
    )
    return differences and f"the environment differs from the last start's ({differences})"


def _environment(record: dict[str, Any]) -> dict[str, Any]:
    counts = collections.Counter(record["devices"])
    devices = ", ".join(f"{count} {kind}" for kind, count in counts.items())
    others = {name: record[name] for name in ("processes", "split", "commit") if name in record}
    return {"devices": devices} | others | record["versions"] | record.get("jax_settings", {})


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
