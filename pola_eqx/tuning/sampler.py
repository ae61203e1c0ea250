"""Asking Optuna which values to try next."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

from pola_eqx.config.search import Range, Space

Values = dict[str, Any]
_ATTEMPTS = 200  # at finding values that are new


def propose(
    space: Space, tried: Sequence[tuple[Values, float]], count: int, seed: int
) -> list[Values]:
    """`count` values, given those `tried` and their merits, of which more is better.

    The first are random, and the later ones come from the tree-structured Parzen estimator. None
    is proposed twice while the space has others. The study is made anew from the arguments, so a
    search that was interrupted goes on as it would have.
    """
    import optuna  # slow to import, and only needed here

    distributions = {key: _distribution(axis) for key, axis in space.items()}
    seed = (seed + len(tried)) % 2**32
    informed = optuna.samplers.TPESampler(n_startup_trials=1, multivariate=True, seed=seed)
    random = optuna.samplers.RandomSampler(seed)
    with _quiet():
        study = optuna.create_study(direction="maximize")
        for values, merit in tried:
            params = {key: _as_param(space[key], value) for key, value in values.items()}
            study.add_trial(
                optuna.create_trial(params=params, distributions=distributions, value=merit)
            )
        known = [values for values, _ in tried]

        def ask(sampler: Any, attempts: int) -> Values:
            study.sampler = sampler
            trial = study.ask(distributions)
            values = {key: _as_value(space[key], trial.params[key]) for key in space}
            if values not in known or len(known) >= _size(space) or attempts == 1:
                return values
            study.tell(trial, state=optuna.trial.TrialState.FAIL)
            return ask(random, attempts - 1)

        for _ in range(count):
            known.append(ask(informed if tried else random, _ATTEMPTS))
    return known[len(tried) :]


def _distribution(axis: Range | list[Any]) -> Any:
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    if isinstance(axis, list):  # by their places, since a choice may be a list or a table
        return CategoricalDistribution(range(len(axis)))
    if isinstance(axis.low, int) and isinstance(axis.high, int):
        return IntDistribution(axis.low, axis.high, axis.log)
    return FloatDistribution(axis.low, axis.high, axis.log)


def _size(space: Space) -> int | float:
    def of(axis: Range | list[Any]) -> int | float:
        if isinstance(axis, list):
            return len(axis)
        return axis.high - axis.low + 1 if isinstance(axis.high - axis.low, int) else math.inf

    return math.prod(map(of, space.values()))


def _as_param(axis: Range | list[Any], value: Any) -> Any:
    return axis.index(value) if isinstance(axis, list) else value


def _as_value(axis: Range | list[Any], param: Any) -> Any:
    """A float keeps three digits that matter, so that a paper can state what was trained."""
    if isinstance(axis, list):
        return axis[param]
    if isinstance(param, int):
        return param
    shared_digits = round(math.log10(max(abs(axis.low), abs(axis.high)) / (axis.high - axis.low)))
    return float(min(max(float(f"{param:.{3 + max(shared_digits, 0)}g}"), axis.low), axis.high))


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    import optuna

    before = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(before)
