"""The compiled programs of a batch of runs that differ only in their arrays."""

import functools
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun
from jax.stages import Compiled
from jaxtyping import Array, Bool, Float, Int

from pola_eqx.config.experiment import Experiment
from pola_eqx.core.compiling import Trace
from pola_eqx.core.counting import RoundCounter
from pola_eqx.errors import RunError
from pola_eqx.evaluation.score_names import is_reward
from pola_eqx.hooks.applying import defines
from pola_eqx.launch.devices import DeviceLayout
from pola_eqx.launch.memory import check_compiled, check_traced
from pola_eqx.runs.computation import Arrays, Computation, modules_signature, numbers_of
from pola_eqx.runs.metrics import GROUP, LEARNS, NAME
from pola_eqx.runs.summary import taken_names


class Updated(NamedTuple):
    """The state after some updates, the learner's metrics from the last, and how many were made.

    `played` counts their rounds, in multiples of `Programs.rounds_unit`.
    """

    state: Arrays
    learned: Arrays
    made: Int[Array, "*replica"]
    played: Float[Array, "*replica"]


def program_signature(experiment: Experiment) -> Hashable:
    """Equal for experiments that one program can train together."""
    return modules_signature(experiment), experiment.devices


class Programs:
    """Updates and scores every seed of `experiments`, in that order, as one batch of replicas.

    Rates, payoffs and seeds are arguments, never constants, so the compilation cache can serve
    any run that differs only in them. The update begins to compile at once.

    Attributes:
        scorer_can_wait: Whether the first update is quick, so that it may come before the scorer's
            compiling. A scorer that does not fit in memory is then still refused soon.
    """

    def __init__(
        self, experiments: Sequence[Experiment], computation: Computation | None = None
    ) -> None:
        first, replicas = experiments[0], []
        computation = computation or Computation(first)
        for experiment in experiments:
            numbers = numbers_of(experiment)
            replicas += [{"seed": np.int32(seed)} | numbers for seed in experiment.seeds]
        self.layout = layout = DeviceLayout(
            len(replicas), first.devices.split, first.devices.memory_gb
        )
        self._first, self._computation = first, computation
        self._arguments = layout.shapes(replicas[0]), layout.shapes(first.shapes)
        # Work that is shared among devices, or done on many agents at once, is traced otherwise.
        self._is_as_traced = first.devices.split == "seeds" and not layout.agent_bytes

        key = len(replicas), first.devices, layout.agent_bytes
        if key not in computation.compiled:
            computation.compiled[key] = self._traces()
        self._programs: dict[str, Trace] = computation.compiled[key]
        self._programs["update"].begin_compiling()
        self.scorer_can_wait = self._programs["update"].is_small
        self.can_stop = "stop" in computation.names
        self.rounds_unit = self._counter.unit

        scores, (_, learned) = (computation.traced(name).out_info for name in ("score", "update"))
        has_names = any(experiment.schedule.names for experiment in experiments)
        self.columns = _columns(list(scores), list(learned), has_names)
        self.measures = _measures(first, scores)
        self._numbers = layout.put(
            {name: np.stack([m[name] for m in replicas]) for name in replicas[0]}
        )

    def wait(self, names: Sequence[str] | None = None) -> None:
        """Compile those programs, or else all, unless one would not fit in memory."""
        begun = [self._programs[name].begin_compiling() for name in names or self._programs]
        for compiling in begun:
            check_compiled(compiling.result(), self.layout, self._first)

    def update(self, state: Arrays, count: int = 1) -> Updated:
        """Make `count` updates. A replica stops at the one in which it fails."""
        counts = self.layout.put({"count": np.full(self.layout.replicas, count, np.int32)})
        return Updated(**self._compiled("update")(self._numbers, state, counts["count"]))

    def update_text(self) -> str:
        """The optimised program of `update`, in XLA's notation."""
        return self._compiled("update").as_text() or ""

    def score(self, state: Arrays) -> Arrays:
        """Each agent's scores."""
        return self._compiled("score")(self._numbers, state)

    def stop(self, state: Arrays, scores: Arrays) -> Bool[np.ndarray, " replica"]:
        """Whether each replica has trained enough, given its scores and its learner's metrics."""
        return self.layout.get(self._compiled("stop")(self._numbers, state, scores))["stop"]

    def _compiled(self, name: str) -> Compiled:
        return self._programs[name].begin_compiling().result()

    def _traces(self) -> dict[str, Trace]:
        def traced(function: Callable[..., Any], *more_shapes: Any) -> Trace:
            result = Trace(self.layout.spread(function), (*self._arguments, *more_shapes))
            check_traced(result.largest_bytes, self.layout, self._first)
            return result

        count = self.layout.shapes({"count": np.int32(1)})["count"]
        traces = {"update": traced(self._updates(), count), "score": traced(self._program("score"))}
        if "stop" in self._computation.names:
            row = self.layout.shapes(self._computation.row_shapes())
            traces["stop"] = traced(self._program("stop"), row)
        return traces

    def _program(self, name: str) -> Callable[..., Any]:
        own, method = self._computation.traced(name), getattr(self._computation, name)

        @functools.wraps(method)
        def replay_trace(*arguments: Any) -> Any:
            outputs = jaxpr_as_fun(own.jaxpr)(*jax.tree.leaves(arguments))
            return jax.tree.unflatten(jax.tree.structure(own.out_info), outputs)

        return replay_trace if self._is_as_traced else method

    @functools.cached_property
    def _counter(self) -> RoundCounter:
        return RoundCounter(self._computation.traced("update").jaxpr)

    def _updates(self) -> Callable[..., Any]:
        """The program behind `update`, for one replica."""
        computation, counter = self._computation, self._counter

        def counted_update(*arguments: Arrays) -> tuple[Any, Float[Array, ""]]:
            outputs, played = counter(*jax.tree.leaves(arguments))
            if self._is_as_traced:
                structure = jax.tree.structure(computation.traced("update").out_info)
                return jax.tree.unflatten(structure, outputs), played
            # Only a second, unshared update could tell where an open loop ends.
            unknown = jnp.float32(jnp.nan)
            return computation.update(*arguments), unknown if counter.has_open_loop else played

        def update(numbers: Arrays, state: Arrays, count: Int[Array, ""]) -> dict[str, Any]:
            def advance(last: Updated) -> Updated:
                (state, learned), played = counted_update(numbers, last.state)
                return Updated(state, learned, last.made + 1, last.played + played)

            def goes_on(last: Updated) -> Bool[Array, ""]:
                return (last.made < count) & ~last.state["failed"].any()

            _, learned = computation.traced("update").out_info
            nothing = jax.tree.map(jnp.zeros_like, (learned, count, jnp.float32(0)))
            start = Updated(state, *nothing)
            return jax.lax.while_loop(goes_on, advance, start)._asdict()

        return update


def _measures(experiment: Experiment, scores: Collection[str]) -> list[str]:
    """Those of `scores` that come from hooks."""
    if not defines(experiment.setup.hooks, "measure"):
        return []
    plain = eqx.filter_eval_shape(
        experiment.setup.plain_scores, jnp.int32(0), experiment.abstract_state
    )
    return [name for name in scores if name not in (*plain, GROUP, LEARNS)]


def _columns(scores: list[str], learned: list[str], has_names: bool) -> list[str]:
    """The metrics in the order of `metrics.csv`: rewards, other scores, and the learner's."""
    for name in taken_names(scores, learned, [NAME] if has_names else []):
        raise RunError(
            f"the metric name {name!r} is taken: rename it in your game, learner or hook"
        )
    leading = ["self_play", *filter(is_reward, scores), "return"]
    return list(dict.fromkeys([*leading, *scores, *learned]))
