"""The meaning of each of a run's metrics, so that a report tests only like with like."""

from pathlib import Path
from typing import Any

import jax
import numpy as np

from pola_eqx.agents.population import Population
from pola_eqx.analysis.entries import Meaning
from pola_eqx.config.experiment import Experiment
from pola_eqx.config.groups import under
from pola_eqx.config.layers import UNUSED
from pola_eqx.core.definitions import is_of_library
from pola_eqx.core.overrides import defining_class
from pola_eqx.estimators.exact import Exact
from pola_eqx.estimators.sampled import Sampled
from pola_eqx.evaluation.nash import NASH_GAIN
from pola_eqx.evaluation.score_names import is_of_trials
from pola_eqx.evaluation.scores import players_of, scoring_of
from pola_eqx.games.base import Game
from pola_eqx.runs.behaviour import stand_ins
from pola_eqx.runs.computation import digest_of
from pola_eqx.runs.folder import read_record
from pola_eqx.runs.from_python import python_settings
from pola_eqx.runs.history import latest_checkpoint
from pola_eqx.runs.metrics import Metrics
from pola_eqx.runs.origins import stored_settings

OWN_SCORES = "own_scores"  # in the record of a start: the digest of each that a user's game defines


def meanings_of(folder: Path, metrics: Metrics) -> dict[str, Meaning]:
    """Read them without importing any of the run's classes."""
    record = read_record(folder)
    settings = python_settings(record) | stored_settings(folder)
    settings = {key: value for key, value in settings.items() if not key.startswith(UNUSED)}
    is_exact = "evaluation.episodes" not in settings
    hooks = under("hook.", settings) | under("hooks.", settings)
    discounts = _discounts(folder, settings, has_hooks=bool(hooks))
    own_scores = next((start.get(OWN_SCORES, {}) for start in reversed(record["starts"])), {})

    def valuation(metric: str) -> str:
        if metric == NASH_GAIN or is_exact:
            return f"exact, with a discount of {discounts}"
        return f"sampled, with a discount of {discounts}" if metric == "return" else "sampled"

    def definition(metric: str) -> Any:
        if is_of_trials(metric):
            return _sorted(
                {
                    f".{k}".partition(".trial.")[2]: v
                    for k, v in settings.items()
                    if ".trial." in f".{k}"
                }
            )
        if metric in metrics.measures:
            return _sorted(hooks)
        strategy = metric.removeprefix("vs_")
        own = {
            k: v
            for k, v in settings.items()
            if k.split(".")[:2] in (["strategy", strategy], ["strategies", strategy])
        }
        return own_scores.get(metric) or _sorted(own if metric != strategy else {})

    return {name: Meaning(valuation(name), definition(name)) for name in metrics.values}


def own_score_digests(experiment: Experiment) -> dict[str, str]:
    """Return the digest of a game's `scores` under each of their names, if a user wrote them."""
    game, names = experiment.setup.game, []
    if not _has_own_scores(game):
        return {}
    scorer = Exact() if experiment.setup.is_exact else Sampled(batch=1)

    def scores(game: Game, population: Population) -> dict[str, Any]:
        names[:] = found = game.scores(
            scoring_of(game, players_of(population), jax.random.key(0), scorer)
        )
        return found

    with experiment.precision():
        try:  # so that runs with other networks agree
            digest = digest_of(scores, game, stand_ins(game))
        except Exception:  # the user's code may read what only the run's own agents have
            digest = digest_of(scores, game, experiment.abstract_state.population)
    return dict.fromkeys(names, digest)


def _has_own_scores(game: Game) -> bool:
    inner = [each for each in vars(game).values() if isinstance(each, Game)]
    author = defining_class(type(game), "scores") or Game
    return not is_of_library(author.__module__) or any(map(_has_own_scores, inner))


def _discounts(folder: Path, settings: dict[str, Any], has_hooks: bool) -> str:
    """List the discount of the scores, or else those that the rules had in the end."""
    if "evaluation.discount" in settings:
        found = [settings["evaluation.discount"]]
    else:
        saved = has_hooks and latest_checkpoint(folder, lambda _: None)
        changed = under("learner.", saved.arrays) if saved else {}
        found = [
            x for key, x in (changed or settings).items() if key.endswith("estimator.discount")
        ]
    values = sorted({f"{x:.6g}" for each in found for x in np.ravel(each)})
    return " or ".join(values) or "none"


def _sorted(settings: dict[str, Any]) -> str:
    return repr(sorted(settings.items()))
