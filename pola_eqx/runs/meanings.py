"""The meaning of each of a run's metrics, so that a report tests only like with like."""

import inspect
import re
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
from pola_eqx.evaluation.score_names import OF_SHAPERS, is_reward
from pola_eqx.evaluation.scores import players_of, scoring_of
from pola_eqx.games.base import Game
from pola_eqx.hooks.applying import defines
from pola_eqx.runs.behaviour import stand_ins
from pola_eqx.runs.computation import checksum, digest_of
from pola_eqx.runs.folder import read_record
from pola_eqx.runs.from_python import python_settings
from pola_eqx.runs.history import latest_checkpoint
from pola_eqx.runs.metrics import Metrics
from pola_eqx.runs.origins import stored_settings

OWN_CODE = "own_code"  # the key of `own_code_digests` in the record of a start
_OF_HOOKS = ""  # which is no metric's name


def meanings_of(folder: Path, metrics: Metrics) -> dict[str, Meaning]:
    """Read them without importing any of the run's classes."""
    record = read_record(folder)
    settings = python_settings(record) | stored_settings(folder)
    settings = {key: value for key, value in settings.items() if not key.startswith(UNUSED)}
    is_exact = "evaluation.episodes" not in settings
    hooks, trials = _matching(settings, r"hooks?\."), _matching(settings, r"(.*\.)?trial\.")
    trials += _matching(settings, r"(group\.[^.]+\.)?estimator\.")  # which the learners train with
    of_rules = _discounts(folder, settings, has_hooks=bool(hooks))
    chosen = settings.get("evaluation.discount")
    code = record["starts"][-1].get(OWN_CODE, {}) if record["starts"] else {}

    def meaning(metric: str) -> Meaning:
        discounts = of_rules if chosen is None or metric in OF_SHAPERS else [f"{chosen:.6g}"]
        if metric in OF_SHAPERS:
            definition = trials
        elif metric in metrics.measures:
            definition = hooks, code.get(_OF_HOOKS)
        else:
            name = re.escape(metric.removeprefix("vs_")) if is_reward(metric) else "$"
            definition = _matching(settings, rf"strateg(y|ies)\.{name}(\.|$)"), code.get(metric)
        if is_exact or metric == NASH_GAIN:
            return Meaning(f"exact {discounts}", repr(definition))
        return Meaning(f"sampled {discounts}" if metric == "return" else "", repr(definition))

    return {name: meaning(name) for name in metrics.values}


def own_code_digests(experiment: Experiment) -> dict[str, str]:
    """Return a checksum of the user's code behind each metric that has any."""
    setup = experiment.setup
    authors: dict[str, list[Any]] = {
        f"vs_{name}": [each] for name, each in setup.strategies.items()
    }
    authors[_OF_HOOKS] = [hook for hook in setup.hooks if defines([hook], "measure")]
    sources = {name: "".join(map(_own_source, modules)) for name, modules in authors.items()}
    digests = {name: checksum(text.encode()) for name, text in sources.items() if text}
    return digests | (_digests_of_scores(experiment) if _has_own_scores(setup.game) else {})


def _own_source(module: Any) -> str:
    """A measure's trace would depend on the agents' networks, so its text has to serve."""
    cls = type(module)
    try:
        return "" if is_of_library(cls.__module__) else inspect.getsource(cls)
    except (OSError, TypeError):  # as for a class that was typed at a prompt
        return cls.__name__


def _digests_of_scores(experiment: Experiment) -> dict[str, str]:
    game, names = experiment.setup.game, []
    scorer = Exact() if experiment.setup.is_exact else Sampled(batch=1)

    def scores(game: Game, population: Population) -> dict[str, Any]:
        found = game.scores(scoring_of(game, players_of(population), jax.random.key(0), scorer))
        names[:] = found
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


def _discounts(folder: Path, settings: dict[str, Any], has_hooks: bool) -> list[str]:
    """List the discounts that the rules had in the end."""
    saved = has_hooks and latest_checkpoint(folder, lambda _: None)
    changed = under("learner.", saved.arrays) if saved else {}
    found = [x for key, x in (changed or settings).items() if key.endswith("estimator.discount")]
    return sorted({f"{x:.6g}" for each in found for x in np.ravel(each)})


def _matching(settings: dict[str, Any], start: str) -> list[tuple[str, str]]:
    """Return the settings whose keys begin with the pattern `start`, without it."""
    found = [(re.match(start, key), key, value) for key, value in settings.items()]
    return sorted({(key[match.end() :], repr(value)) for match, key, value in found if match})
