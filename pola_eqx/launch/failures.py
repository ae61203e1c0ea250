"""Telling why a run's seeds failed, and stopping at real NaNs under `jax_debug_nans`."""

import shlex
from typing import Any

import equinox as eqx
import jax
import numpy as np

from pola_eqx.core.console import warn
from pola_eqx.core.failures import failure_error, stop_at_real_nans
from pola_eqx.core.nans import is_debugging
from pola_eqx.core.state_dict import HostArrays, from_state_dict
from pola_eqx.runs.folder import Run, read_record
from pola_eqx.runs.summary import failures

MAX_REPLAYS = 8  # of one run's seeds, since each takes a while


def report_failures(run: Run, arrays: HostArrays, told: list[dict[str, Any]]) -> None:
    """Warn of each failure that is not yet in `told`, or raise them all under `jax_debug_nans`."""
    experiment, last = run.experiment, None
    for failure in [each for each in failures(experiment, arrays) if each not in told]:
        told.append(failure)
        seed, agents = failure["seed"], [experiment.agent_labels[x] for x in failure["agents"]]
        what = f"Seed {seed} of {run.folder} went non-finite at update {failure['update']}"
        what += f", in {', '.join(agents)}."
        if len(told) > MAX_REPLAYS:
            warn(f"{what} It keeps its last good state.")
            continue
        with experiment.precision():
            error = failure_error(what, *experiment.setup.replays(seed, _state(run, arrays, seed)))
        if is_debugging():
            error.__context__, last = last, error
        elif "python" in read_record(run.folder):
            how = "repeat the call inside `with jax.debug_nans(True):`"
            warn(f"{error} It keeps its last good state. To replay that update, {how}")
        else:
            how = f"JAX_DEBUG_NANS=1 pola-eqx resume {shlex.quote(str(run.folder))}"
            warn(f"{error} It keeps its last good state. To replay that update: {how}")
    if last:
        raise last


def check_scores(run: Run, arrays: HostArrays, seed: int) -> None:
    """Raise if one of a seed's scores is NaN by a fault in the user's code."""
    score, state = run.experiment.setup.score, _state(run, arrays, seed)
    stop_at_real_nans(eqx.Partial(score, seed=np.int32(seed), state=state))


def _state(run: Run, arrays: HostArrays, seed: int) -> Any:
    own = jax.tree.map(lambda x: x[run.experiment.seeds.index(seed), ...], arrays)
    return from_state_dict(run.experiment.abstract_state, own)
