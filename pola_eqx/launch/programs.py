"""The compiled programs of a batch of runs that differ only in their arrays."""

import dataclasses
from collections.abc import Collection, Hashable, Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool

from pola_eqx.axes import static_signature
from pola_eqx.compiling import compile_quickly
from pola_eqx.config.experiment import Experiment
from pola_eqx.config.score_names import is_reward
from pola_eqx.config.setup import Setup
from pola_eqx.hooks.applying import defines
from pola_eqx.launch.devices import Layout
from pola_eqx.launch.memory import check_compiled, check_traced
from pola_eqx.learners.trial import plays_trials
from pola_eqx.named import from_named, to_named
from pola_eqx.runs.errors import RunError
from pola_eqx.runs.metrics import INDEX, NAME
from pola_eqx.runs.summary import SUMMARY_KEYS

Arrays = dict[str, jax.Array]


def program_signature(experiment: Experiment) -> Hashable:
    """Equal for experiments that one program can train together."""
    setup = experiment.setup
    modules = _without_groups(setup), experiment.blank
    return static_signature(modules), experiment.evaluation, experiment.devices


class Programs:
    """Updates and scores every seed of `experiments`, in that order, as one batch of members.

    Rates, payoffs and seeds are arguments, never constants, so the compilation cache can serve
    any run that differs only in them.
    """

    def __init__(self, experiments: Sequence[Experiment]) -> None:
        first = experiments[0]
        setup, blank = _without_groups(first.setup), first.blank
        members = []
        for experiment in experiments:
            settings = jax.device_get(to_named(_without_groups(experiment.setup)))
            members += [{"seed": np.int32(seed)} | settings for seed in experiment.seeds]
        self.layout = layout = Layout(len(members), first.devices.split)

        def update(numbers: Arrays, state: Arrays) -> tuple[Arrays, Arrays]:
            own = from_named(setup, numbers)
            new_state, learned = own.update(numbers["seed"], from_named(blank, state))
            return to_named(new_state), learned

        def score(numbers: Arrays, state: Arrays) -> Arrays:
            return from_named(setup, numbers).score(numbers["seed"], from_named(blank, state))

        def stop(numbers: Arrays, state: Arrays, scores: Arrays) -> Arrays:
            own = from_named(setup, numbers)
            return {"stop": own.stop(numbers["seed"], from_named(blank, state), scores)}

        shapes = layout.shapes(members[0]), layout.shapes(first.shapes)
        traced_update = layout.spread(update).trace(*shapes)
        traced_score = layout.spread(score).trace(*shapes)
        for program in (traced_update, traced_score):
            check_traced(program.jaxpr.jaxpr, layout, first)
        _, learned = traced_update.out_info
        has_names = any(experiment.schedule.names for experiment in experiments)
        self.columns = _columns(list(traced_score.out_info), list(learned), has_names)
        self.measures = _measures(first, traced_score.out_info)
        self.can_stop = defines(setup.hooks, "stop")
        if self.can_stop:
            row = traced_score.out_info | learned
            one = {name: jax.ShapeDtypeStruct(x.shape[1:], x.dtype) for name, x in row.items()}
            self._stop = compile_quickly(layout.spread(stop).trace(*shapes, layout.shapes(one)))

        self._update = compile_quickly(traced_update, short_axes=plays_trials(setup.learner))
        self._score = compile_quickly(traced_score)
        for compiled in (self._update, self._score):
            check_compiled(compiled, layout, first)
        self._numbers = layout.put(
            {name: np.stack([m[name] for m in members]) for name in members[0]}
        )

    def update(self, state: Arrays) -> tuple[Arrays, Arrays]:
        """The state after one update, and the learner's metrics."""
        return self._update(self._numbers, state)

    def update_text(self) -> str:
        """The optimised program of `update`, in XLA's notation."""
        return self._update.as_text() or ""

    def score(self, state: Arrays) -> Arrays:
        """Each agent's scores."""
        return self._score(self._numbers, state)

    def stop(self, state: Arrays, scores: Arrays) -> Bool[np.ndarray, " member"]:
        """Whether each member has trained enough, given its scores and its learner's metrics."""
        return self.layout.get(self._stop(self._numbers, state, scores))["stop"]


def _measures(experiment: Experiment, scores: Collection[str]) -> list[str]:
    """Those of `scores` that come from hooks."""
    if not defines(experiment.setup.hooks, "measure"):
        return []
    plain = eqx.filter_eval_shape(experiment.setup.plain_scores, jnp.int32(0), experiment.blank)
    return [name for name in scores if name not in plain]


def _columns(scores: list[str], learned: list[str], has_names: bool) -> list[str]:
    """The metrics in the order of `metrics.csv`: rewards, other scores, and the learner's."""
    reserved = {*INDEX, *SUMMARY_KEYS}
    if has_names:
        reserved.add(NAME)
    for name in [*scores, *learned]:
        if name in reserved or (name in scores and name in learned):
            raise RunError(
                f"the metric name {name!r} is taken: rename it in your game, learner or hook"
            )
    leading = ["self_play", *filter(is_reward, scores), "return"]
    return list(dict.fromkeys([*leading, *scores, *learned]))


def _without_groups(setup: Setup) -> Setup:
    """Groups only make the first state, and may differ among the members of one program."""
    return dataclasses.replace(setup, groups=())
