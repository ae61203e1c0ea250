"""One case's search: its space, and the experiment that each trial's values make."""

import abc
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from pola_eqx.config.experiment import Experiment, metric_names
from pola_eqx.config.search import SUCCESS, Space, Values, grid
from pola_eqx.errors import SettingError
from pola_eqx.evaluation.score_names import usual_scores
from pola_eqx.launch.results import Results

_MAX_PROBES = 256

Objective = str | Callable[[Results], Any]


class Trial(NamedTuple):
    """The `values` that take effect. Trials with an equal `identity` train alike."""

    values: Values
    identity: Any


class Loader(abc.ABC):
    """Makes experiments from searched values, with files or with a function."""

    @abc.abstractmethod
    def load(self, values: Values, settings: dict[str, Any]) -> Experiment:
        """Build the experiment under a run's `settings`, or raise if the values are impossible."""

    @abc.abstractmethod
    def trial(self, values: Values, experiment: Experiment) -> Trial:
        """Find the effect of `values` on the `experiment` that they made."""

    def probes(self, space: Space) -> Iterator[tuple[Values, Experiment]]:
        """Yield possible combinations that stand for the space, or refuse one that has none.

        The ends of a range stand for all of it, unless some combination of ends is impossible.
        """
        refusals, possible = [], 0
        for combinations in grid(space, 2), grid(space):
            for values in combinations:
                try:
                    yield values, self.load(values, {})
                    if (possible := possible + 1) == _MAX_PROBES:
                        return
                except SettingError as error:
                    refusals.append(error)
            if not refusals:
                return
        if not possible:
            raise nothing_possible(refusals[0])


def nothing_possible(first: SettingError) -> SettingError:
    """Return the error for a space whose combinations are all impossible."""
    return SettingError(first.key, f"{first.problem}. No other values of the search work either")


@dataclasses.dataclass(frozen=True)
class Case:
    """One search.

    Attributes:
        base: Its experiment before the search, or else with any values that are possible.
        objective: None only if nothing is searched.
        left_out: The reason why each other key of its search is not in the space.
        own_fault: Why the file's own values are impossible, if they are.
    """

    space: Space
    loader: Loader
    base: Experiment
    objective: Objective | None = None
    left_out: dict[str, str] = dataclasses.field(default_factory=dict)
    own_fault: str | None = None

    def experiment(self, values: Values, settings: dict[str, Any]) -> Experiment:
        """Build a trial, judged as `base` is even if a searched key makes it another game."""
        bounds = {f"{SUCCESS}.{name}": bound for name, bound in self.base.success.items()}
        scores = self._with_objective(self.base.report.scores)
        named = {"report.scores": scores} if scores else {}
        return self.loader.load(values, bounds | named | settings)

    def reported(self, values: Values) -> Experiment:
        """Build the chosen experiment, whose report shows the objective beside the usual scores."""
        experiment = self.experiment(values, {})
        if self.base.report.scores or not experiment.report.scores:
            return experiment
        scores = self._with_objective(usual_scores(metric_names(experiment, "score")))
        return self.experiment(values, {"report.scores": scores})

    def _with_objective(self, scores: list[str] | tuple[str, ...]) -> list[str]:
        is_score = isinstance(self.objective, str) and self.objective != SUCCESS
        return list(dict.fromkeys([*scores, *[str(self.objective)] * is_score]))
