"""What produced a run: versions, commit, devices and command."""

import datetime
import importlib.metadata
import json
import platform
import subprocess
import sys
from pathlib import Path
from typing import Any

import jax

_PACKAGES = ("pola_eqx", "jax", "jaxlib", "equinox", "optax", "jaxtyping", "numpy")


def provenance(update: int) -> dict[str, Any]:
    """The record of a process that starts training at `update`."""
    return {
        "time": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "update": update,
        "command": [Path(sys.argv[0]).name, *sys.argv[1:]],
        "commit": _commit(),
        "versions": {"python": platform.python_version()} | {p: _version(p) for p in _PACKAGES},
        "platform": platform.platform(),
        "devices": [device.device_kind for device in jax.devices()],
        "processes": jax.process_count(),
    }


def _version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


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
