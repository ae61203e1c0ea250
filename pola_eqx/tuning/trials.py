"""The trials of one case: which values are worth training, and which did best."""

import itertools
from collections.abc import Collection, Hashable
from pathlib import Path
from typing import NamedTuple

from pola_eqx.analysis.entries import as_text
from pola_eqx.config.experiment import Experiment, keys_in_case
from pola_eqx.config.search import Protocol, Values
from pola_eqx.core.console import warn
from pola_eqx.errors import SettingError
from pola_eqx.launch.memory import short_memory_errors
from pola_eqx.launch.start import find_start
from pola_eqx.launch.studies import check_groups
from pola_eqx.runs.computation import Computations, modules_signature
from pola_eqx.runs.folder import Run
from pola_eqx.tuning.case import Case, Trial, nothing_possible
from pola_eqx.tuning.judging import Outcome, judge, why_no_evidence
from pola_eqx.tuning.sampler import propose

_REFUSALS_TOLD = 3  # for a batch of one case


class _Entry(NamedTuple):
    """The values as `proposed`, their effect, and the `name` of the run that trains them."""

    proposed: Values
    trial: Trial
    name: str


class Trials:
    """One case's trials so far. `outcomes` has each that was trained, by the name of its run."""

    def __init__(
        self, label: str, case: Case, protocol: Protocol, computations: Computations, empty: Path
    ) -> None:
        """`empty` is a folder that holds no run, in which a start can be checked."""
        self.case, self._label, self._protocol = case, label, protocol
        self.outcomes: dict[str, Outcome] = {}
        self._entries: list[_Entry] = []
        self._computations, self._empty = computations, empty
        self._built: dict[str, tuple[Experiment, Trial]] = {}
        self._passed_over: set[str] = set()
        self._untraceable: dict[Hashable, SettingError] = {}

    def propose(self, count: int) -> list[Values]:
        """Return `count` possible values, which repeat earlier ones only if no others differ."""
        if not self.case.space:
            return []
        seen, refusals = [entry.trial.identity for entry in self._entries], []

        def accept(values: Values) -> bool:
            if repr(values) in self._passed_over:
                return False
            if isinstance(trial := self.examine(values), SettingError):
                refusals.append((values, trial))
            elif trial.identity not in seen:
                seen.append(trial.identity)
                return True
            self._passed_over.add(repr(values))
            self._built.pop(repr(values), None)
            return False

        tried = [(entry.proposed, self.outcomes[entry.name].merit) for entry in self._entries]
        new = propose(self.case.space, tried, count, self._protocol.seed, accept)
        if not (possible := [*(values for values, _ in tried), *new]):
            with keys_in_case(self._label):
                raise nothing_possible(refusals[0][1])
        whose = as_subject(self._label)
        for values, error in refusals[:_REFUSALS_TOLD]:
            warn(f"{whose} skips {as_words(values)}, which is impossible: {error}")
        if more := len(refusals[_REFUSALS_TOLD:]):
            warn(f"{whose} skips {more} more that are impossible.")
        if len(new) < count and len(self.outcomes) == len(self._entries):  # so this is the first
            warn(f"{whose} has no further values that would train differently.")
        return [*new, *itertools.islice(itertools.cycle(possible), count - len(new))]

    def examine(self, values: Values) -> Trial | SettingError:
        """Return the effect of the values, or the error that would stop their training."""
        try:
            experiment, trial = self._build(values)
            check_groups(experiment)
            find_start(Run(self._empty, experiment), self._computations, accept_changes=False)
        except SettingError as error:
            return error
        if (signature := modules_signature(experiment)) not in self._untraceable:
            try:
                with short_memory_errors(experiment):
                    self._computations.of(experiment).row_shapes()  # which training reuses
            except SettingError as error:
                self._untraceable[signature] = error
        return self._untraceable.get(signature, trial)

    def add(self, proposals: list[Values], laid_out: Collection[str]) -> dict[str, Experiment]:
        """Enter a batch, and return the experiments to train by name.

        Those differ from all before, or are `laid_out` by a release that thought they did.
        """
        experiments = {}
        for values in proposals:
            experiment, trial = self._build(values)
            name = f"{self._label} trial {len(self._entries)}".strip()
            twins = (
                entry.name for entry in self._entries if entry.trial.identity == trial.identity
            )
            if name in laid_out or (name_of_twin := next(twins, None)) is None:
                experiments[name] = experiment
            else:
                name = name_of_twin
            self._entries.append(_Entry(values, trial, name))
        self._built.clear()
        return experiments

    def judge(self, runs: dict[str, Run]) -> None:
        """Take the outcomes of this case's trials among some finished runs."""
        for name in dict.fromkeys(entry.name for entry in self._entries if entry.name in runs):
            assert self.case.objective is not None
            self.outcomes[name] = judge(runs[name], self.case.objective)

    def results(self) -> list[tuple[Values, Outcome]]:
        """Return each trial's values that took effect, and its outcome."""
        return [(entry.trial.values, self.outcomes[entry.name]) for entry in self._entries]

    def why_no_best(self) -> str | None:
        """Say why no trial can be chosen, if none can."""
        if any(outcome.is_evidence for outcome in self.outcomes.values()):
            return None
        return why_no_evidence(self.outcomes.values(), self.case.objective)

    def best(self) -> tuple[Values, Outcome]:
        """Return the values of the best trial, and its outcome."""
        entry = max(self._entries, key=lambda each: self.outcomes[each.name].merit)
        return entry.trial.values, self.outcomes[entry.name]

    def has_better(self, chosen: Values) -> bool:
        """Return True if some trial has more merit than the one with the `chosen` values."""
        own = [x for x in self._entries if chosen in (x.proposed, x.trial.values)]
        return any(self.outcomes[x.name].merit < self.best()[1].merit for x in own[:1])

    def _build(self, values: Values) -> tuple[Experiment, Trial]:
        if repr(values) not in self._built:
            seeds = {"seed": self._protocol.seed, "seeds": self._protocol.seeds}
            experiment = self.case.experiment(values, seeds | {"output.curves": False})
            self._built[repr(values)] = experiment, self.case.loader.trial(values, experiment)
        return self._built[repr(values)]


def as_subject(label: str) -> str:
    """Begin a sentence about a case."""
    return f"The case {label!r}" if label else "The tuning"


def as_words(values: Values) -> str:
    """Write values as overrides are typed."""
    return " ".join(f"{key}={as_text(value)}" for key, value in values.items())
