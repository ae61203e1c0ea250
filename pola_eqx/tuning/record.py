"""`tuning.json`: which tuning a folder holds, and how far it has come."""

import importlib.metadata
import os
import shutil
from pathlib import Path
from typing import Any

from pola_eqx.config.layers import RECORD, SWEEP, TUNING
from pola_eqx.core.console import warn
from pola_eqx.errors import RunError
from pola_eqx.runs.checkpoint import CHECKPOINTS, FORMAT_VERSION
from pola_eqx.runs.folder import read_versioned
from pola_eqx.runs.upgrade import DEFAULTS
from pola_eqx.tuning.plan import Plan, has_source, recorded_spaces

TRIALS, BEST = "trials", "best.toml"
_FIELDS = {"identity", "source", "proposed", "spaces", "objective"}
# A record without this is of a release that made other spaces and objectives from the same call.
_SEARCH_VERSION = {"search_version": 2}


def read_tuning(folder: str | os.PathLike | None) -> dict[str, Any] | None:
    """Return the record of the tuning in `folder`, if there is one."""
    if folder is None or not Path(folder, TUNING).exists():
        return None
    return read_versioned(Path(folder, TUNING), _FIELDS)


def is_searching(folder: Path) -> bool:
    """Return True if `folder` holds a tuning that has not yet laid out its reported runs."""
    return (folder / TUNING).exists() and not any((folder / x).exists() for x in (RECORD, SWEEP))


def stored_plan(folder: Path) -> Plan:
    """Return the plan of the tuning in `folder`."""
    if (record := read_versioned(folder / TUNING, _FIELDS))["source"] is None:
        raise RunError(f"{folder} was begun from Python: make the same call again to continue it")
    return Plan.of_record(record)


def open_record(plan: Plan, folder: Path) -> tuple[Plan, dict[str, Any]]:
    """Return the plan to follow in `folder` and its record, unless another tuning is there."""
    if record := read_tuning(folder):
        # A release with other keys gives the same files another identity.
        if record["identity"] == plan.identity or has_source(record, plan.source):
            return plan.as_recorded(record), record
        if _is_earlier_form(plan, record):
            warn(f"{folder} is of an earlier release, and keeps the search that {TUNING} has.")
            return plan.as_recorded(record), record
        if "best" in record or has_trained(folder / TRIALS / "0"):
            more = f", or train its choice anew by running {BEST}" if "best" in record else ""
            raise RunError(f"{folder} holds a different tuning: choose another folder{more}")
        # It was refused before it had trained, which should not block the corrected command.
        shutil.rmtree(folder / TRIALS / "0", ignore_errors=True)
    return plan, {
        "format_version": FORMAT_VERSION,
        "identity": plan.identity,
        "tuner": f"Optuna {importlib.metadata.version('optuna')}: random, then TPE",
        **plan.description,
        "source": plan.source,
        "proposed": [],
        **DEFAULTS,
        **_SEARCH_VERSION,
    }


def has_trained(batch: Path) -> bool:
    """Return True if any trial in a batch's folder has saved its agents."""
    return any(batch.glob(f"*/{CHECKPOINTS}"))


def _is_earlier_form(plan: Plan, record: dict[str, Any]) -> bool:
    """Recognise a call from Python for which a release had fewer keys, or another default."""
    spaces, is_earlier = recorded_spaces(record), not _SEARCH_VERSION.keys() <= record.keys()
    if record["source"] or not is_earlier or spaces.keys() != plan.cases.keys():
        return False
    if plan.objective and record["objective"] != plan.description["objective"]:
        return False
    for label, space in spaces.items():
        if any(plan.cases[label].space.get(key) != axis for key, axis in space.items()):
            return False
    return plan.as_recorded(record).identity == record["identity"]
