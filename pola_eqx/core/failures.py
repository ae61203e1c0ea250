"""Saying where an update went non-finite. It is replayed for that, so sound ones pay nothing."""

import re
from pathlib import Path

import equinox as eqx

from pola_eqx.core.checking import first_line
from pola_eqx.core.nans import NAN, Value, error_at, lineage, replayed, severity

_POLICY, _CRITIC, _WEIGHTS = "the policy's outputs", "the critic's outputs", "the weights"
# By the `module:function` that computes each. The first among an operation's callers counts.
_QUANTITIES = {
    "a hook's change just before that update": "applying:_changed",
    "the game's observations": ":observation_rows",
    "the game's rewards": ":rewards|:_step_game|:chain_of",
    _POLICY: ":play_episodes|:_apply_policies|:replay_policy|:replay_role|:replay_lineup",
    _CRITIC: ":critic_outputs|play:replay",
    "the critic's loss": ":critic_loss|:critic_losses",
    "the policy's loss": ":policy_loss|:outer_loss|:surrogate_loss|:divergence",
    "the optimiser's moments": r":tree_update_moment\w*",  # in optax
    _WEIGHTS: ":sgd_step|optimizer:step",
}


def failure_error(what: str, *replays: eqx.Partial) -> FloatingPointError:
    """Create the error that says `what` failed and why, and whose traceback ends at the line."""
    try:
        for replay in replays:
            for name, result in replayed(replay).items():
                if severity(result.array):
                    return _explained(what, lineage(result), name)
    except Exception as error:  # such as a lack of memory, which must not end the other seeds
        return FloatingPointError(f"{what} A replay failed: {first_line(error)}")
    return FloatingPointError(f"{what} A replay, which may round otherwise, stayed finite.")


def stop_at_real_nans(score: eqx.Partial) -> None:
    """Raise if the user's arithmetic made a score NaN. A written NaN means "does not apply"."""
    for name, result in replayed(score).items():
        if severity(result.array) == NAN:
            first = (values := lineage(result))[0]
            if first.equations and not first.is_in_library:
                raise _explained(f"The score {name} is NaN.", values, "that score")


def _explained(what: str, values: list[Value], result: str) -> FloatingPointError:
    computed = [value for value in values if value.equations]
    if values[0].argument:
        return error_at(computed[0], f"{what} It began earlier, in {values[0].argument}.")
    quantities = filter(None, map(_quantity, computed))
    if (first := next(quantities, result)) == _WEIGHTS:  # whose they are shows in their next use
        first = next((x for x in quantities if x in (_POLICY, _CRITIC)), result)
        first = first.replace("outputs", "weights")
    made = [f"an infinity from {computed[0]}"] * (severity(computed[0].array) != NAN)
    made += [f"a NaN from {x}" for x in [x for x in computed if severity(x.array) == NAN][:1]]
    return error_at(computed[0], f"{what} It began in {first}: {', then '.join(made)}.")


def _quantity(value: Value) -> str | None:
    if any("transpose(" in str(each.source_info.name_stack) for each in value.equations):
        return "the gradient"
    codes = [entry.tb_frame.f_code for entry in value.frames]
    callers = " ".join(f"{Path(code.co_filename).stem}:{code.co_name}" for code in codes)
    return next(
        (x for x, names in _QUANTITIES.items() if re.search(rf"({names})\b", callers)), None
    )
