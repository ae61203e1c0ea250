"""The training that each seed's agents came from, read without any of a user's classes.

A training is known by a hash of its seed and of all that decides it. So it is the same in a copied
folder, after more or fewer updates, and in a run with an overlapping range of seeds.
"""

import hashlib
import json
from pathlib import Path
from typing import Any

from pola_eqx.analysis.entrants import Origin
from pola_eqx.config.groups import agents_by_group, prefix_of, under, within_group
from pola_eqx.config.kinds import own_kinds
from pola_eqx.config.layers import EXPERIMENT, FROM_PYTHON, read_settings
from pola_eqx.config.modules import FIRST_WEIGHTS
from pola_eqx.config.resolve import resolve_options
from pola_eqx.core.definitions import is_of_library
from pola_eqx.errors import RunError
from pola_eqx.runs.checkpoint import CHECKPOINTS, FREE_KEYS, newest_whole_checkpoint
from pola_eqx.runs.folder import read_record
from pola_eqx.runs.from_python import python_settings
from pola_eqx.runs.serialization import deserialize, names_in

ORIGINS = "origins"  # the key of `describe_origins` in the record of a start

_IDLE_KEYS = "seed", "seeds", "names", FROM_PYTHON, "from_run", "from_seed"
_IDLE_TABLES = *FREE_KEYS, "evaluation.", "arguments.", "strategies."


def stored_settings(folder: Path) -> dict[str, Any]:
    """Read a run's settings without importing its classes, as `Run.open` would."""
    settings = read_settings(folder / EXPERIMENT)
    return settings | resolve_options(settings).table("")


def describe_origins(
    folder: Path,
    start: dict[str, Any],
    first_weights: dict[str, float] | None = None,
    heirs: tuple[Path, ...] = (),
) -> dict[str, Any]:
    """Return all that a run's origins follow from, for a record that outlives its sources.

    Args:
        folder: The run's folder.
        start: The record of the start that trained it from update 0.
        first_weights: For agents from Python, the fingerprints of those that seed 0 would have.
        heirs: The runs that take agents from this one, and are being described.
    """
    record, settings = read_record(folder), stored_settings(folder)
    # A newer key is unset or false by default, so that earlier folders hash alike without it.
    deciding = {
        key: value
        for key, value in (python_settings(record) | settings).items()
        if value and within_group(key) not in _IDLE_KEYS and not key.startswith(_IDLE_TABLES)
    }
    modules = [name.partition(":")[0] for name in names_in(record.get("python"))]
    if own_kinds(settings) or not all(map(is_of_library, modules)):
        deciding["digest"] = start.get("computation", {}).get("digest", {}).get("update")
    if first_weights is None and settings["seed"] == 0:
        first_weights = deserialize(record.get("python", {}).get(FIRST_WEIGHTS))
    weights = [f"{x:.4g}" for key, x in (first_weights or {}).items() if "labels." not in key]
    sources = {
        name: _sources(own, (*heirs, folder.resolve()))
        for name in agents_by_group(settings)
        if "from_run" in (own := under(prefix_of(name), settings))
    }
    return {"recipe": _hash(deciding, sorted(weights)), "sources": sources}


def recorded_origins(folder: Path, heirs: tuple[Path, ...] = ()) -> dict[str, Any]:
    """Return the latest `describe_origins` in a run's record, or derive an earlier release's."""
    starts = read_record(folder)["starts"]
    if recorded := [start[ORIGINS] for start in starts if ORIGINS in start]:
        return recorded[-1]
    first = next((start for start in reversed(starts) if start["update"] == 0), {})
    return describe_origins(folder, first, heirs=heirs)


def origins_of(folder: Path, heirs: tuple[Path, ...] = ()) -> dict[int, dict[str, Origin]]:
    """Return the origin of each group of a run, by seed and then by the group's name."""
    described, settings = recorded_origins(folder, heirs), stored_settings(folder)
    groups, origins = agents_by_group(settings), {}
    for index in range(settings["seeds"]):
        seed = settings["seed"] + index
        taken = {name: each[index % len(each)] for name, each in described["sources"].items()}
        trainings = {name: source["training"] for name, source in taken.items()}
        own = _hash(seed, described["recipe"], trainings)
        met = frozenset([own]).union(*(source["met"] for source in taken.values()))
        origins[seed] = {name: Origin(trainings.get(name, own), met) for name in groups}
    return origins


def _sources(group: dict[str, Any], heirs: tuple[Path, ...]) -> list[dict[str, Any]]:
    """The origins that a `from_run` group's seeds take in turn, or one for all if that is lost."""
    folder, origins = Path(group["from_run"]), []
    try:
        saved = newest_whole_checkpoint(folder / CHECKPOINTS, lambda _: None)
        if saved and folder.resolve() not in heirs:  # a run may have been moved over its source
            agents = agents_by_group(stored_settings(folder))
            names = [name for name, own in agents.items() if group.get("from_agent", 0) in own]
            by_seed = zip(origins_of(folder, heirs).items(), saved.arrays["failed"], strict=False)
            origins = [
                groups[name]
                for (seed, groups), failed in by_seed
                for name in names
                if not failed.any() and seed == group.get("from_seed", seed)
            ]
    except RunError:  # a damaged source tells no more than a deleted one
        pass
    unknown = Origin(_hash(str(folder)), frozenset([_hash(str(folder))]))
    return [{"training": each.training, "met": sorted(each.met)} for each in origins or [unknown]]


def _hash(*parts: Any) -> str:
    text = json.dumps(parts, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]
