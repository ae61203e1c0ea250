"""What a run computes: its programs as they are traced, and a digest by which to know them again.

The digest covers constants too, so it sees a change in any code or data that a trace has read, and
no change that leaves the programs as they were.
"""

import functools
import hashlib
import re
import sys
import time
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.stages import Traced

from pola_eqx.config.experiment import Experiment
from pola_eqx.config.groups import under
from pola_eqx.config.setup import Setup
from pola_eqx.core.axes import replace_unchecked, static_signature
from pola_eqx.core.chunks import budget
from pola_eqx.core.compiling import jax_setting, lower_quickly
from pola_eqx.core.state_dict import HostArrays, from_state_dict, to_state_dict
from pola_eqx.errors import RunError
from pola_eqx.hooks.applying import defines
from pola_eqx.learners.frozen import is_frozen
from pola_eqx.runs.checkpoint import CHECKPOINTS, newest_whole_checkpoint
from pola_eqx.runs.metrics import GROUP, LEARNS
from pola_eqx.runs.upgrade import numbers_in_digest

Arrays = dict[str, jax.Array]

# The parts of a digest, and what an error calls them.
PARTS = {
    "start": "the way that its agents begin",
    "update": "its update",
    "score": "its scores",
    "stop": "the rule by which a hook stops it",
    "numbers": "a number in its game, learner or hooks",
    "sources": "the agents that it takes from another run",
}
_NAME = r'@("[^"]*"|[\w.$-]+)'
_LARGEST_CONSTANT = "jax_embedded_constants_max_bytes"  # JAX leaves larger ones out of the text
_SEED = {"seed": np.int32(0)}


class Computation:
    """The programs of one seed, which serve any experiment that differs only in its numbers.

    Each takes those numbers and a state, as dictionaries of arrays. They are traced for one
    device, whatever the run then uses.
    """

    def __init__(self, experiment: Experiment) -> None:
        self._setup, self._state = without_agents(experiment.setup), experiment.abstract_state
        self._arguments = numbers_of(experiment) | _SEED, experiment.shapes
        self._precision, self._traced = experiment.precision, {}
        self.names = ["update", "score", *(["stop"] if defines(self._setup.hooks, "stop") else [])]
        self.compiled: dict[Hashable, Any] = {}  # by the way that replicas are laid out
        self.seconds = 0.0  # of tracing, since a run last counted them

    def traced(self, name: str) -> Traced:
        """One of `names`, which is traced when it is first asked for."""
        if name not in self._traced:
            row = [self.row_shapes()] if name == "stop" else []
            began = time.monotonic()
            with self._precision():
                self._traced[name] = _trace(getattr(self, name), *self._arguments, *row)
            self.seconds += time.monotonic() - began
        return self._traced[name]

    def row_shapes(self) -> dict[str, Any]:
        """Those of the scores and of the learner's metrics."""
        return self.traced("score").out_info | self.traced("update").out_info[1]

    def update(self, numbers: Arrays, state: Arrays) -> tuple[Arrays, Arrays]:
        """The next state, and the learner's metrics."""
        new_state, learned = self._call("update", numbers, state)
        return to_state_dict(new_state), learned

    def score(self, numbers: Arrays, state: Arrays) -> Arrays:
        scores = self._call("score", numbers, state)
        for name in scores.keys() & {GROUP, LEARNS}:
            raise RunError(f"the metric name {name!r} is taken: rename it in your game or hook")
        setup, now = from_state_dict(self._setup, numbers), from_state_dict(self._state, state)
        if len(setup.groups) > 1 and defines(setup.hooks, "change"):
            scores[GROUP] = setup.groups_now(now)
        if len(set(map(is_frozen, setup.learner.parts().rules))) > 1:
            scores[LEARNS] = setup.learners_now(now).astype(int)
        return scores

    def stop(self, numbers: Arrays, state: Arrays, scores: Arrays) -> Arrays:
        return {"stop": self._call("stop", numbers, state, scores)}

    @functools.cached_property
    def digests(self) -> dict[str, str]:
        return {name: _digest_of_program(self.traced(name)) for name in self.names}

    def _call(self, method: str, numbers: Arrays, state: Arrays, *more: Any) -> Any:
        setup = from_state_dict(self._setup, numbers)
        return getattr(setup, method)(numbers["seed"], from_state_dict(self._state, state), *more)


class Computations:
    """Traces each computation once, however many of a sweep's points have it."""

    def __init__(self) -> None:
        self._computations: dict[Hashable, Computation] = {}
        self._starts: dict[Hashable, str] = {}

    def of(self, experiment: Experiment) -> Computation:
        signature = modules_signature(experiment), experiment.schedule.float64
        if signature not in self._computations:
            self._computations[signature] = Computation(experiment)
        return self._computations[signature]

    def digest(self, experiment: Experiment) -> dict[str, str]:
        """A checksum for each of `PARTS` that the experiment has."""
        setup = experiment.setup
        with experiment.precision():
            if (signature := static_signature(setup)) not in self._starts:
                start = _trace(functools.partial(_start, setup), to_state_dict(setup) | _SEED)
                self._starts[signature] = _digest_of_program(start)
            programs = {"start": self._starts[signature]} | self.of(experiment).digests
            if experiment.agents_of_seed:  # whose outlines compare the numbers, within rounding
                return programs
            numbers = jax.device_get(numbers_in_digest(setup))
        return programs | {"numbers": checksum(*(x.tobytes() for _, x in sorted(numbers.items())))}


def checksum_of_sources(experiment: Experiment) -> str | None:
    """Of the agents that each `from_run` now holds, unless there are none or one is gone."""
    folders = [Path(x) for key, x in experiment.settings.items() if key.endswith(".from_run")]
    saved = [newest_whole_checkpoint(each / CHECKPOINTS, lambda _: None) for each in folders]
    if not saved or None in saved:
        return None
    agents = [under("population.", checkpoint.arrays) for checkpoint in filter(None, saved)]
    return checksum(*(x.tobytes() for arrays in agents for _, x in sorted(arrays.items())))


def digest_of(function: Callable[..., Any], *modules: Any) -> str:
    """Return a checksum of all that `function` computes from the arrays of `modules`."""
    traced = _trace(lambda x: function(*from_state_dict(modules, x)), to_state_dict(modules))
    return _digest_of_program(traced)


def modules_signature(experiment: Experiment) -> Hashable:
    """Equal for experiments whose updates and scores differ only in their numbers."""
    return static_signature((without_agents(experiment.setup), experiment.abstract_state))


def numbers_of(experiment: Experiment) -> HostArrays:
    """The rates, payoffs and other arrays that its programs are given."""
    return jax.device_get(to_state_dict(without_agents(experiment.setup)))


def without_agents(setup: Setup) -> Setup:
    """The first agents only make the first state, and may differ among a program's replicas."""
    return replace_unchecked(setup, population=None)


def _start(setup: Setup, numbers: Arrays) -> Arrays:
    return to_state_dict(from_state_dict(setup, numbers).start(numbers["seed"]))


def _trace(function: Callable[..., Any], *arguments: Any) -> Traced:
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(jnp.shape(x), x.dtype), arguments)
    # One agent at a time, as on a CPU. Unused arguments stay, so that each keeps its number.
    with budget(0 if jax.default_backend() != "cpu" else budget.value):
        return jax.jit(function, keep_unused=True).trace(*shapes)


def _digest_of_program(traced: Traced) -> str:
    """Each function stands for its body, since its name and its copies depend on JAX's caches."""
    with jax_setting(_LARGEST_CONSTANT, sys.maxsize):
        text = lower_quickly(traced, lowering_platforms=("cpu",)).as_text().removesuffix("}\n")
    bodies = dict(re.findall(rf"(?s)func\.func \w+ {_NAME}(.*?)(?=\n  func\.func |\Z)", text))

    @functools.cache
    def digest(name: str) -> str:
        body = re.sub(rf"\bcall {_NAME}", lambda call: digest(call[1]), bodies[name])
        return checksum(body.strip().encode())

    return digest("main")


def checksum(*parts: bytes) -> str:
    """Return a short hash of the bytes."""
    return hashlib.sha256(b"".join(parts)).hexdigest()[:32]
