"""Holding a rule to what compiled code can do, and refusing overrides that would be skipped."""

from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from pola_eqx.agents.agent import Agent, replace
from pola_eqx.core.checking import describe
from pola_eqx.core.overrides import bypassed_by, defining_class
from pola_eqx.core.settings import Scalar, as_scalar
from pola_eqx.distributions.categorical import Categorical
from pola_eqx.errors import SettingError
from pola_eqx.games.base import Game

# The methods of a `Learner` that see the whole population, which a wrapper does not pass on.
POPULATION_HOOKS = ("init", "step", "step_agent", "improve_all", "improve_seat")


def checked_update(before: Agent, result: Any) -> tuple[Agent, dict[str, Scalar]]:
    """What `improve` returned, with float metrics and with arrays of the types that they had."""
    is_pair = isinstance(result, tuple) and len(result) == 2
    if not (is_pair and isinstance(result[0], Agent) and isinstance(result[1], Mapping)):
        problem = f"improve must return an agent and a dict of metrics, got {describe(result)}"
        raise SettingError("learner", problem)
    after, metrics = result
    if jax.tree.structure(before.learner_state) != jax.tree.structure(after.learner_state):
        problem = "improve must keep the kind of state that initial_state makes"
        raise SettingError("learner", problem)
    after = replace(after)  # shows the networks any change to the data
    if jax.tree.structure(before) != jax.tree.structure(after):
        problem = "improve must keep the agent's architecture, labels and keys of data"
        raise SettingError("learner", problem)
    for name, value in metrics.items():
        if not eqx.is_array_like(value) or jnp.ndim(value):
            problem = f"the metric {name!r} must be one number, got {describe(value)}"
            raise SettingError("learner", problem)
    after = jax.tree.map_with_path(_checked_leaf, before, after)
    return after, {name: as_scalar(1.0 * value) for name, value in metrics.items()}


def checked_loss(method: str, loss: Any) -> Scalar:
    """What a subclass's `method` returned, if that can be descended."""
    if not eqx.is_array_like(loss) or jnp.ndim(loss):
        raise SettingError("learner", f"{method} must return one number, got {describe(loss)}")
    return as_scalar(loss)


def require_discrete(game: Game, key: str, subject: str) -> None:
    """Refuse a game in which an action is not one of several."""
    if not isinstance(distribution := game.action_distribution, Categorical):
        raise SettingError(
            key,
            f"{subject} needs discrete actions, but those of {type(game).__name__} are "
            f"{type(distribution).__name__}",
        )


def own_hooks(learner: object, *hooks: str) -> list[str]:
    """Those of `hooks` in which `learner` does more than apply its `improve` to each agent."""
    owners = {hook: defining_class(type(learner), hook) for hook in hooks}
    return [hook for hook, cls in owners.items() if not vars(cls).get("_improve_says_all")]


def refuse_skipped_hooks(wrapper: str, learner: object) -> None:
    """Refuse a learner whose own handling of the population `wrapper` would skip."""
    if hooks := own_hooks(learner, *POPULATION_HOOKS):
        raise SettingError(
            "learner",
            f"{type(learner).__name__} has its own {' and '.join(hooks)}, which cannot run under "
            f"{wrapper}: that calls only initial_state and improve, for one agent at a time",
        )


def refuse_one_table_hooks(learner: object, *hooks: str, instead: str) -> None:
    """Refuse a subclass with its own `improve`, which `improve_in_pool` would go around."""
    if skipped := bypassed_by("improve_in_pool", learner, "improve", *hooks):
        raise SettingError(
            "learner",
            f"{type(learner).__name__} has its own {skipped[0]}, which keeps one table for a whole "
            f"update, but a pool draws one at each outer step. Override {instead}, or set "
            "pool.redraw to 'update'",
        )


def _checked_leaf(path: tuple, old: Any, new: Any) -> Any:
    place = f"agent{jax.tree_util.keystr(path)}"
    if not eqx.is_array(old):
        if eqx.is_array(new) or new != old:
            raise SettingError("learner", f"it changes {place}, which must therefore be an array")
        return new
    new = new if eqx.is_array(new) else jnp.asarray(new)
    if new.shape != old.shape:
        problem = f"it changes the shape of {place} from {old.shape} to {new.shape}"
        raise SettingError("learner", problem)
    if eqx.is_inexact_array(old):
        return new.astype(old.dtype)
    if eqx.is_inexact_array(new):
        raise SettingError("learner", f"it turns {place} into floats, so it must start as floats")
    return new
