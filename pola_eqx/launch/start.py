"""Where a run goes on from, and whether it still computes what it did."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from pola_eqx.agents.groups import members_by_name
from pola_eqx.agents.roster import may_meet_copies
from pola_eqx.config.experiment import Experiment
from pola_eqx.config.modules import fingerprints_of
from pola_eqx.config.score_names import asks_for
from pola_eqx.core.axes import replace_unchecked
from pola_eqx.core.console import log, warn
from pola_eqx.errors import ChangedError, RunError, SettingError
from pola_eqx.evaluation.nash import NASH_GAIN, checked_discount
from pola_eqx.evaluation.score_names import FROM_EVERY_SEAT, OF_SHAPERS, find_score
from pola_eqx.learners.per_agent import learning_agents
from pola_eqx.matchmaking.wrapper import check_graph_is_known, check_wrapper_order
from pola_eqx.runs.checkpoint import CHECKPOINTS, Checkpoint
from pola_eqx.runs.computation import PARTS, Computations, checksum_of_sources
from pola_eqx.runs.folder import HISTORY, METRICS, Run, read_record
from pola_eqx.runs.history import latest_checkpoint
from pola_eqx.runs.meanings import OWN_CODE, own_code_digests
from pola_eqx.runs.metrics import rows_by_update
from pola_eqx.runs.origins import ORIGINS, describe_origins, recorded_origins
from pola_eqx.runs.provenance import other_environment, provenance
from pola_eqx.runs.sameness import are_close, changed_parts, fingerprint_of, numbers_in
from pola_eqx.runs.trained import fitted_checkpoint
from pola_eqx.runs.upgrade import (
    DIGEST_VERSION,
    NOT_OF_PROGRAMS,
    has_earlier_digest,
    own_playing_code,
    own_training_code,
)
from pola_eqx.trials.base import shapers_in_trials


@dataclasses.dataclass(frozen=True)
class Start:
    """A run that is about to train, from `checkpoint` or else from its first weights.

    `changes` say how this process differs from the one before, whose digest was `earlier_digest`.
    """

    run: Run
    checkpoint: Checkpoint | None
    changes: list[str]
    earlier_digest: dict[str, Any]

    def record(self, computations: Computations) -> dict[str, Any]:
        """What the run's folder keeps of this process."""
        experiment, folder = self.run.experiment, self.run.folder
        computation = {
            "digest": _digest(experiment, computations, self.earlier_digest),
            "optional_scores": experiment.setup.optional_scores,
            "numbers": _numbers(experiment),
        }
        now = provenance(experiment, self.checkpoint.update if self.checkpoint else 0)
        now[OWN_CODE] = own_code_digests(experiment)
        now |= {"computation": computation, "changes": self.changes} | DIGEST_VERSION
        if self.checkpoint:
            return now | {ORIGINS: recorded_origins(folder)}
        make = experiment.agents_of_seed
        return now | {ORIGINS: describe_origins(folder, now, make and fingerprints_of(make(0)))}


def find_start(run: Run, computations: Computations, accept_changes: bool) -> Start:
    """How `run` goes on. Nothing is written, and a run that would lose results is refused."""
    checkpoint = _resume_point(run)
    _require_named_scores(run, is_begun=checkpoint is not None)
    if checkpoint is None:
        _require_agents_with_scores(run.experiment)
        check_wrapper_order(run.experiment.setup.learner)
        check_graph_is_known(run.experiment.setup.learner)
        return Start(run, None, [], {})
    changes, digest = [], {}
    # A start that was killed before it saved has left nothing in the run. One may have saved at 0.
    starts = read_record(run.folder)["starts"]
    for earlier in [start for start in starts if start["update"] < max(checkpoint.update, 1)][-1:]:
        digest = earlier.get("computation", {}).get("digest", {})
        changes = accepted_changes(run, earlier, computations, accept_changes)
        if environment := other_environment(earlier, provenance(run.experiment, 0)):
            changes.append(f"{environment}, so the numbers may differ from an unbroken run's.")
    return Start(run, checkpoint, changes, digest)


def accepted_changes(
    run: Run, earlier: dict[str, Any], computations: Computations, accept_changes: bool
) -> list[str]:
    """Refuse a run that computes something else than at an `earlier` start, or say what it is."""
    if (before := earlier.get("computation")) is None:
        return []
    # Which scores are reported may change on resuming, and decides whether these are computed.
    optional_scores = tuple(before["optional_scores"])
    setup = replace_unchecked(run.experiment.setup, optional_scores=optional_scores)
    now = _digest(dataclasses.replace(run.experiment, setup=setup), computations, before["digest"])
    parts = {
        k: words for k, words in PARTS.items() if k in now and before["digest"].get(k) != now[k]
    }
    if "numbers" in before and are_close(before["numbers"], _numbers(run.experiment)):
        parts.pop("numbers", None)
    own_code = []
    if has_earlier_digest(earlier):
        log(f"{run.folder} is of an earlier release: the changelog lists the scores mended since.")
        if parts.keys() - NOT_OF_PROGRAMS:
            own_code = own_training_code(setup)
            if (acting := _changed_behaviour(run)) is None:
                own_code += own_playing_code(run.folder, read_record(run.folder))
            parts = {k: parts[k] for k in NOT_OF_PROGRAMS if k in parts}
            parts |= {part: f"its {part}" for part in acting or ()}
    if parts:
        changed = " and ".join(parts.values())
        change = f"{run.folder} was trained with other code, data or flags, which changed {changed}"
        environment = other_environment(earlier, provenance(run.experiment, 0))
        advice = f"{environment and f'; {environment}'}.\nUndo the change, or start a new run"
    elif own_code:
        change = (
            f"{run.folder} was trained by a release that traced its programs otherwise, so "
            f"nothing shows whether {own_code[0]} has changed"
        )
        advice = ""
    else:
        return []
    if accept_changes:
        return [f"{change}. That was accepted."]
    raise ChangedError(f"{change}{advice}. {ChangedError.REMEDY}")


def require_same_rules(runs: Iterable[Run], accept_changes: bool) -> None:
    """A league of rules trains agents anew, so it must find each rule as its run had it."""
    computations = Computations()
    for run in filter(lambda run: run.experiment.has_rules, runs):
        for last in read_record(run.folder)["starts"][-1:]:
            for change in accepted_changes(run, last, computations, accept_changes):
                warn(f"Warning: {change} These results are of the code as it is now.")


def _changed_behaviour(run: Run) -> list[str] | None:
    """Name the parts that act otherwise than at the latest checkpoint, if that can be told."""
    saved = latest_checkpoint(run.folder, lambda _: None)
    return saved and changed_parts(
        saved.behaviour, fingerprint_of(run, fitted_checkpoint(run, saved))
    )


def _require_named_scores(run: Run, is_begun: bool) -> None:
    """Refuse a new run that names a score which it cannot have. A stored one goes on without."""
    experiment, setup = run.experiment, run.experiment.setup
    reasons = {}
    if NASH_GAIN in setup.optional_scores:
        with experiment.precision():
            discounts = np.asarray(setup.discounts(setup.learner, experiment.schedule.agents))
            checked_discount(np.nan_to_num(discounts))
        if np.isnan(discounts).any():
            reasons[NASH_GAIN] = "an agent's rule has no discount; set evaluation.discount"
    if may_meet_copies(setup.game, tuple(setup.groups), experiment.schedule.agents) is None:
        why = "it would put agents in seats that they may not take"
        why += "; if all seats are alike, declare `symmetric` in the game"
        reasons |= dict.fromkeys(FROM_EVERY_SEAT, why)
    for name in filter(lambda name: asks_for(name, experiment.settings), reasons):
        if not is_begun:
            raise SettingError(name, reasons[name])
        warn(f"New cells of {name} in {run.folder} stay empty, as {reasons[name]}.")


def _require_agents_with_scores(experiment: Experiment) -> None:
    """Refuse a bound or a group's score that would stay empty, so that no seed could succeed."""
    setup, agents = experiment.setup, experiment.schedule.agents
    for name in experiment.named_scores:
        score = find_score(name, [*FROM_EVERY_SEAT, *OF_SHAPERS])
        if score is None or not (score.group or name in experiment.success):
            continue
        counted = members_by_name(setup.groups, agents).get(score.group, np.arange(agents))
        if not score.group and (learns := np.asarray(learning_agents(setup.learner, agents))).any():
            counted = np.flatnonzero(learns)
        if score.metric in OF_SHAPERS:
            shapers = np.asarray(shapers_in_trials(setup.learner, agents))
            if shapers.any() and not shapers[counted].any():  # or the metric is a user's own
                raise SettingError(name, "none of these agents plays trials")
        elif not np.asarray(may_meet_copies(setup.game, tuple(setup.groups), agents))[
            counted
        ].all():
            raise SettingError(
                name, "some of these agents may not take every seat: name a group that may"
            )


def _numbers(experiment: Experiment) -> list[float]:
    """List a file's numbers, to tell rounding from a change. Those of `Modules` are outlined."""
    return [] if experiment.agents_of_seed else numbers_in(experiment.setup)


def _digest(experiment: Experiment, computations: Computations, before: dict) -> dict[str, Any]:
    """A run outlives those that its agents came from, and then keeps their checksum of `before`."""
    sources = checksum_of_sources(experiment) or before.get("sources")
    return computations.digest(experiment) | {"sources": sources}


def _resume_point(run: Run) -> Checkpoint | None:
    experiment, metrics = run.experiment, run.folder / METRICS
    if checkpoint := latest_checkpoint(run.folder, warn):
        checkpoint = fitted_checkpoint(run, checkpoint)
    rows = rows_by_update(metrics)
    reached = max([checkpoint.update if checkpoint else 0, *rows])
    if reached > experiment.schedule.updates:
        raise RunError(f"updates: {run.folder} has already had {reached}")
    if checkpoint is None:
        if reached:
            warn(f"{run.folder} has no usable checkpoint, so it trains again from update 0.")
    elif (update := _first_incomplete(experiment, checkpoint, rows)) is not None:
        raise RunError(
            f"{metrics} lacks the rows of update {update}: restore it, or delete "
            f"{CHECKPOINTS}/ and any {HISTORY}/ to train again from update 0"
        )
    return checkpoint


def _first_incomplete(
    experiment: Experiment, checkpoint: Checkpoint, rows: dict[int, int]
) -> int | None:
    last_good = checkpoint.arrays["update"]  # seeds get no rows from their failure on
    for update in range(0, int(last_good.max()) + 1, experiment.evaluation.every):
        if rows.get(update, 0) < experiment.schedule.agents * (last_good >= update).sum():
            return update
    return None
