"""The entries of a report, read from run folders without any of a user's classes."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pola_eqx.agents.groups import has_listed_seats, members_by_name, trained_seats
from pola_eqx.analysis.entries import Entry, Variant
from pola_eqx.config.groups import groups_in, under
from pola_eqx.config.kinds import own_kinds
from pola_eqx.config.options import Report
from pola_eqx.config.score_names import why_unknown
from pola_eqx.core.console import log
from pola_eqx.core.definitions import is_of_library
from pola_eqx.errors import RunError, SettingError
from pola_eqx.evaluation.score_names import find_score
from pola_eqx.runs.budget import read_budget
from pola_eqx.runs.folder import METRICS, Run, read_record
from pola_eqx.runs.history import latest_checkpoint
from pola_eqx.runs.meanings import meanings_of
from pola_eqx.runs.metrics import GROUP, Metrics, read_header, read_metrics
from pola_eqx.runs.origins import origins_of, stored_settings
from pola_eqx.runs.sameness import SYMMETRIC, game_numbers
from pola_eqx.runs.serialization import deserialize, names_in
from pola_eqx.runs.summary import read_summary, succeeded
from pola_eqx.runs.upgrade import has_earlier_digest
from pola_eqx.runs.variation import variants_in


def read_entries(folders: Sequence[Path], scores: Sequence[str]) -> tuple[list[Entry], list[str]]:
    """Return the entries of runs and sweeps, and `scores` or else those that the runs choose."""
    runs = [(variant, stored_settings(variant.folder)) for variant in variants_in(folders)]
    chosen, in_success = list(scores), []
    for _, settings in runs:
        in_success += under("success.", settings)
        if not scores:
            chosen += Report(scores=settings.get("report.scores", ())).scores
    entries, games = [], game_numbers([x.folder for x, _ in runs], [repr(x.game) for x, _ in runs])
    for (variant, settings), game in zip(runs, games, strict=True):
        entries += _entries_of(variant, settings, [*chosen, *in_success], game)
    if not entries:
        raise RunError("none of these runs has any metrics yet")
    known = list(dict.fromkeys(name for entry in entries for name in entry.curves))
    for name in scores:
        if name not in known:
            groups = list(dict.fromkeys(entry.group for entry in entries if entry.group))
            raise RunError(f"--score: in these runs, {why_unknown(name, known, groups)}")
    return entries, list(dict.fromkeys(chosen))


def seats_of_groups(folder: Path, metrics: Metrics) -> dict[str, str]:
    """Say where each group of a run sits, as in "seats 0, 1". That is empty for anywhere."""
    settings = stored_settings(folder)
    groups, agents = groups_in(settings), settings["agents"]
    trained = trained_seats(groups, agents, settings.get("seats") or agents)
    may_move = ~has_listed_seats(groups, agents) & (bool(groups) and _was_symmetric(folder))
    titles = {}
    for name, members in members_by_name(groups, agents).items():
        if name in metrics.groups:  # a copy takes the seats of the place that it is put in
            is_in = metrics.groups[name]
            members = is_in[-1].any(axis=0) if is_in[-1].any() else is_in.any(axis=(0, 1))
        own = trained[members].any(axis=0)
        told = f"seat{'s' * int(own.sum() > 1)} {', '.join(map(str, np.flatnonzero(own)))}"
        titles[name] = "" if own.all() or may_move[members].all() else told
    return titles


def _entries_of(
    variant: Variant, settings: dict[str, Any], scores: list[str], game: int
) -> Iterator[Entry]:
    """Read a run's entries, which have every metric and those of `scores` that can be had."""
    folder, seeds = variant.folder, range(settings["seed"], settings["seed"] + settings["seeds"])
    summary, record, metrics = read_summary(folder), read_record(folder), read_metrics(folder)
    if not metrics.updates:
        log(f"{folder} has no metrics yet, and is left out.")
        return
    final = metrics.final(summary.get("updates", metrics.updates[-1]))
    # Seeds that go non-finite get no more rows.
    has_failed = np.isnan(final.values["self_play"][-1]).all(axis=-1)
    # Under hooks, earlier releases recorded only the places of groups.
    has_hooks = any(key.startswith(("hook.", "hooks.")) for key in variant.settings)
    is_earlier = any(map(has_earlier_digest, record["starts"][:1]))
    is_followed = GROUP in read_header(folder / METRICS)
    places = "places of " if has_hooks and is_earlier and not is_followed else ""
    origins, meanings = origins_of(folder), meanings_of(folder, metrics)
    costs, seats = read_budget(folder, metrics.updates, seeds), seats_of_groups(folder, metrics)
    homes = {x: _home(x, metrics) for x in metrics.curves(scores)}
    parsed = {x: score for x in homes if (score := find_score(x, metrics.values))}
    is_mixed = len(final.groups) > 1
    for group in [*final.groups, ""] if is_mixed else [""]:
        own = [x for x, home in homes.items() if home == group or (group and home is None)]
        verdicts = _verdicts(summary.get("success", {}), metrics, final, group)
        if not own and not verdicts:
            continue
        suffix = group and f" / {places}{group}"
        names: dict[str, Any] = {x: vars(variant)[x] + suffix for x in ("label", "contender")}
        curves = dataclasses.replace(metrics, own_group=group).curves(own)
        parts = [group] if group else list(final.groups)
        counted = final.groups[group] if group else final.learns | is_mixed
        yield Entry(
            **vars(variant) | names,
            group=group,
            suffix=suffix,
            seeds=seeds,
            updates=metrics.updates,
            metrics=list(metrics.values),
            curves={x: curves[x] for x in own},
            meanings={x: meanings[score.metric] for x, score in parsed.items()},
            costs=costs,
            summary=summary,
            succeeded=verdicts,
            learns=bool(np.any(metrics.learns & metrics.groups.get(group, True))),
            failed=len(summary["failures"]) if summary else int(has_failed.sum()),
            is_lost=has_failed | ~np.atleast_3d(counted)[-1].any(axis=-1),
            seats=seats[parts[0]] if len(parts) == 1 else "",
            trainings=[" ".join(origins[seed][x].training for x in parts) for seed in seeds],
            game_number=game,
            measures=record.get("measures", []),
        )


def _home(name: str, metrics: Metrics) -> str | None:
    """Return the group whose score this is: "" for the whole run, or None if each has its own."""
    score = find_score(name, metrics.values)
    if score is None or len(metrics.groups) == 1:
        return ""
    if score.group:
        return score.group if score.group in metrics.groups else ""
    return "" if score.metric in metrics.measures else None


def _verdicts(
    success: dict[str, float], metrics: Metrics, final: Metrics, group: str
) -> list[bool] | None:
    """Judge the seeds of `group`, or of the whole run, if the bounds are about it."""
    homes = {name: _home(name, final) for name in success}
    places = set(homes.values())
    if None not in places:
        home = places.pop() if len(places) == 1 else ""
        return succeeded(success, final) if group == home else None
    if not group:
        return None
    own = {name: bound for name, bound in success.items() if homes[name] is None}
    for score in filter(None, (find_score(name, metrics.values) for name in own)):
        has_value = np.isfinite(metrics.values[score.metric])
        if has_value.any() and not has_value[metrics.groups[group]].any():
            return None  # as only shapers have a `vs_learners`
    others = {name: bound for name, bound in success.items() if name not in own}
    verdicts = succeeded(own, final.by_group()[group]), succeeded(others, final)
    return np.all(list(filter(None, verdicts)), axis=0).tolist()


def _was_symmetric(folder: Path) -> bool:
    """Read whether a run's game is. Of an earlier release's, only a built-in one can be asked."""
    record, saved = read_record(folder), latest_checkpoint(folder, lambda _: None)
    if saved and saved.behaviour and SYMMETRIC in saved.behaviour:
        return saved.behaviour[SYMMETRIC]
    with contextlib.suppress(RunError, SettingError):  # it may need a package that is not here
        if outline := record.get("outlines", {}).get("game"):
            is_built_in = all(is_of_library(x.partition(":")[0]) for x in names_in(outline))
            return is_built_in and bool(deserialize(outline).symmetric)
        if not own_kinds(stored_settings(folder)):
            return bool(Run.open(folder).experiment.setup.game.symmetric)
    return False
