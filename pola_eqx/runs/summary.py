"""`summary.json`: how a run ended."""

import math
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from pola_eqx.config.experiment import Experiment
from pola_eqx.core.state_dict import HostArrays, to_state_dict
from pola_eqx.errors import RunError
from pola_eqx.evaluation.nash import NASH_GAIN
from pola_eqx.evaluation.score_names import LOWER_BOUNDS, find_score, is_upper_bound
from pola_eqx.evaluation.scores import scripted_self_play
from pola_eqx.networks.base import remembers
from pola_eqx.runs.budget import ROUNDS, SECONDS, Cost
from pola_eqx.runs.checkpoint import FORMAT_VERSION, Checkpoint
from pola_eqx.runs.folder import SUMMARY, Run, read_versioned
from pola_eqx.runs.metrics import GROUP, INDEX, LEARNS, Metrics, read_metrics

STOPPED = "stopped_by_hook"
_REQUIRED_KEYS = {
    "format_version",
    "seeds",
    "updates",
    "success",
    "succeeded",
    "failures",
    "levels",
    "groups",
}
# Scores stand beside these, so no metric may have one of their names.
_SUMMARY_KEYS = {
    *_REQUIRED_KEYS,
    "agent_names",
    "agent_scores",
    STOPPED,
    ROUNDS,
    SECONDS,
    LOWER_BOUNDS,
}


def taken_names(
    scores: Collection[str], learned: Collection[str], more: Collection[str] = ()
) -> list[str]:
    """Return the names of scores and of a learner's metrics that a run has another use for."""
    reserved = {*INDEX, *_SUMMARY_KEYS, *more}
    taken = [name for name in scores if name in reserved]
    return taken + [name for name in learned if name in {*reserved, *scores, GROUP, LEARNS}]


def summarize(experiment: Experiment, metrics: Metrics, checkpoint: Checkpoint) -> dict[str, Any]:
    """The summary of a run whose last checkpoint is `checkpoint`."""
    updates = checkpoint.update if checkpoint.stopped else experiment.schedule.updates
    final = metrics.final(updates)
    costs = checkpoint.costs or [Cost()] * len(experiment.seeds)
    policies = experiment.abstract_state.population.agents.policy
    return {
        "format_version": FORMAT_VERSION,
        "seeds": list(experiment.seeds),
        "updates": updates,
        STOPPED: checkpoint.stopped,
        **_judged(experiment.named_scores, experiment.success, final),
        LOWER_BOUNDS: [NASH_GAIN] if NASH_GAIN in final.values and remembers(policies) else [],
        "failures": failures(experiment, checkpoint.arrays),
        "levels": _levels(experiment, checkpoint),
        **{f"{name}_seconds": spent for name, spent in checkpoint.seconds.items()},
        ROUNDS: _with_nulls(np.array(costs)[:, 0]),
        SECONDS: _with_nulls(np.array(costs)[:, 1]),
        "agent_names": list(experiment.schedule.names) or None,
        "agent_scores": {
            name: [_with_nulls(by_agent) for by_agent in values[-1]]
            for name, values in final.values.items()
        },
    }


def with_named_scores(run: Run) -> dict[str, Any]:
    """A finished run's summary, with every score that its experiment now names, and its own bar."""
    summary = read_summary(run.folder)
    final, success = read_metrics(run.folder).final(summary["updates"]), summary["success"]
    return summary | _judged([*run.experiment.named_scores, *success], success, final)


def failures(experiment: Experiment, state: HostArrays) -> list[dict[str, Any]]:
    """The seeds that went non-finite, each with the update and the agents."""
    found = []
    for index, seed in enumerate(experiment.seeds):
        agents = np.flatnonzero(state["failed"][index]).tolist()
        if not agents:
            continue
        failure = {"seed": seed, "update": int(state["update"][index]) + 1, "agents": agents}
        if names := experiment.schedule.names:
            failure["names"] = [names[agent] for agent in agents]
        found.append(failure)
    return found


def read_summary(folder: Path) -> dict[str, Any]:
    """A run's summary, which is empty until it finishes."""
    if not (folder / SUMMARY).exists():
        return {}
    try:
        return read_versioned(folder / SUMMARY, _REQUIRED_KEYS)
    except RunError as error:
        raise RunError(f"{error}. Without that file, `pola-eqx resume` makes it again") from None


def is_finished(run: Run) -> bool:
    """Whether the folder has the results of the run's last update, or of a hook's stop."""
    summary = read_summary(run.folder)
    return summary.get(STOPPED, False) or summary.get("updates") == run.experiment.schedule.updates


def _judged(names: Sequence[str], success: dict[str, float], final: Metrics) -> dict[str, Any]:
    """Return the summary's scores, those of each group, and its verdict on each seed."""

    def scores(metrics: Metrics, names: Sequence[str]) -> dict[str, list[float | None]]:
        return {name: _with_nulls(curve[-1]) for name, curve in metrics.curves(names).items()}

    plain = [name for name in names if (x := find_score(name, final.values)) and not x.group]
    groups = final.by_group() if len(final.groups) > 1 else {}
    return scores(final, names) | {
        "groups": {name: scores(own, plain) for name, own in groups.items()},
        "success": success,
        "succeeded": succeeded(success, final),
    }


def succeeded(success: dict[str, float], final: Metrics) -> list[bool] | None:
    """Whether each seed's `final` scores meet all the bounds, if there are any."""
    if not success:
        return None
    scores = final.curves(success)
    reached = [
        (np.less_equal if is_upper_bound(name) else np.greater_equal)(scores[name][-1], bound)
        for name, bound in success.items()
    ]
    return np.all(reached, axis=0).tolist()


def _levels(experiment: Experiment, checkpoint: Checkpoint) -> dict[str, float]:
    game, scorer = (setup := experiment.setup).game, setup.scorer_for(setup.learner)
    # These levels do not hold in a game, or under a discount, that a hook has changed.
    for name, first in to_state_dict({"game": game, "learner": setup.learner}).items():
        matters = name.startswith("game.") or (setup.is_exact and name.endswith(".discount"))
        if matters and (checkpoint.arrays.get(name, first) != np.asarray(first)).any():
            return {}
    return {
        name: float(scripted_self_play(game, scorer, strategy, jax.random.key(0)))
        for name, strategy in game.scripted().items()
        if name in ("always_cooperate", "always_defect")
    }


def _with_nulls(values: Float[np.ndarray, " _"]) -> list[float | None]:
    """JSON has no NaN."""
    return [value if math.isfinite(value) else None for value in values.tolist()]
