"""Asking Optuna which values to try next."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pola_eqx.config.search import MAX_TRIALS, Axis, Space, Values, grid, size

_ATTEMPTS = 200  # at drawing values that are accepted


def propose(
    space: Space,
    tried: Sequence[tuple[Values, float]],
    count: int,
    seed: int,
    accept: Callable[[Values], bool] = lambda _: True,
) -> list[Values]:
    """Return `count` new values, given those `tried` and their merits, of which more is better.

    The first are random, and the later ones come from the tree-structured Parzen estimator. They
    are fewer if no more are found that `accept` takes. The study is made anew from the arguments,
    so a search that was interrupted goes on as it would have.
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
        known, proposed = {repr(values) for values, _ in tried}, []

        def candidates() -> Iterator[Values]:
            for attempt in range(_ATTEMPTS):
                if len(known) >= size(space):
                    return
                study.sampler = informed if tried and attempt == 0 else random
                trial = study.ask(distributions)
                yield {key: _as_value(space[key], trial.params[key]) for key in space}
                study.tell(trial, state=optuna.trial.TrialState.FAIL)
            if size(space) <= MAX_TRIALS:  # chance may miss the last few
                yield from grid(space)

        def is_accepted(values: Values) -> bool:
            if repr(values) in known:
                return False
            known.add(repr(values))
            return accept(values)

        for _ in range(count):
            if (values := next(filter(is_accepted, candidates()), None)) is None:
                break
            proposed.append(values)
    return proposed


def _distribution(axis: Axis) -> Any:
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    if isinstance(axis, list):  # by their places, since a choice may be a list or a table
        return CategoricalDistribution(range(len(axis)))
    if axis.is_whole:
        return IntDistribution(int(axis.low), int(axis.high), axis.log)
    return FloatDistribution(axis.low, axis.high, axis.log)


def _as_param(axis: Axis, value: Any) -> Any:
    return axis.index(value) if isinstance(axis, list) else value


def _as_value(axis: Axis, param: Any) -> Any:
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
