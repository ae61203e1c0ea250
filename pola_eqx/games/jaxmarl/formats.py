"""Reading the several forms in which JaxMARL's environments give and take their agents' values.

JaxMARL keeps its agents in dictionaries, so the loops over them here cannot be avoided.
"""

import contextlib
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree

from pola_eqx.core.axes import tree_index
from pola_eqx.distributions.base import Distribution
from pola_eqx.distributions.categorical import Categorical
from pola_eqx.distributions.gaussian import Gaussian
from pola_eqx.errors import SettingError


def by_seat(environment: Any, values: Any) -> list[Any]:
    """Each agent's value, from a dictionary by agent, a tuple, or arrays with an agent axis."""
    agents = environment.agents
    if isinstance(values, Mapping) and all(agent in values for agent in agents):
        return [values[agent] for agent in agents]
    if isinstance(values, tuple | list):
        return list(values)
    if type(environment).__name__ == "InTheGrid" and isinstance(values, Mapping):
        values = {**values, "inventory": values["inventory"].T}  # its agent axis comes last
    return [tree_index(values, seat) for seat in range(len(agents))]


def padded_rows(each_seats: list[Any], length: int = 0) -> Float[Array, "agent feature"]:
    """Each seat's arrays as one vector, with zeros up to the longest or to `length`."""
    rows = [
        jnp.concatenate([jnp.ravel(leaf).astype(float) for leaf in jax.tree.leaves(own)])
        for own in each_seats
    ]
    longest = max(length, *map(len, rows))
    return jnp.stack([jnp.pad(row, (0, longest - len(row))) for row in rows])


def action_spaces(environment: Any) -> list[Any]:
    """Each agent's."""
    return [environment.action_space(agent) for agent in environment.agents]


def shared_distribution(name: str, spaces: list[Any]) -> Distribution:
    """One that has room for every agent's actions. The others' are masked down to their own."""
    kinds = {type(space).__name__ for space in spaces}
    if all(hasattr(space, "n") for space in spaces):
        return Categorical(max(map(_size, spaces)))
    if not all(hasattr(space, "low") for space in spaces):
        listed = " and ".join(sorted(kinds))
        raise SettingError("name", f"{name} has {listed} actions; all must be Discrete, or all Box")
    largest = _bounds(max(spaces, key=_size))
    if not all(np.array_equal(_bounds(each), largest[:, : _size(each)]) for each in spaces):
        raise SettingError("name", f"the agents of {name} have different bounds on their actions")
    if np.isinf(largest).all():
        return Gaussian(largest.shape[1])
    if np.isinf(largest).any():
        raise SettingError("name", f"{name} has actions with some bounds but not all")
    return Gaussian(largest.shape[1], *largest)


def allowed(environment: Any, state: PyTree) -> Bool[Array, "agent action"]:
    """The actions that each agent has, less those that the environment rules out in `state`."""
    spaces = action_spaces(environment)
    sizes = np.array(list(map(_size, spaces)))
    own = jnp.asarray(np.arange(sizes.max())[None] < sizes[:, None])
    if not hasattr(spaces[0], "n"):
        return own
    read = getattr(environment, "get_legal_moves", environment.get_avail_actions)
    with contextlib.suppress(NotImplementedError):
        return own & (padded_rows(by_seat(environment, read(state)), int(sizes.max())) > 0)
    return own


def ended(environment: Any, done: Mapping[Any, Any]) -> Bool[Array, " agent"]:
    """Whose episodes are over. Some environments tell only whether everyone's is."""
    return jnp.stack([jnp.all(done.get(agent, done["__all__"])) for agent in environment.agents])


def given_actions(environment: Any, actions: Array) -> Any:
    """The seats' actions, as the environment takes them."""
    each_seats = [
        action if hasattr(space, "n") else action[: _size(space)].reshape(space.shape)
        for action, space in zip(actions, action_spaces(environment), strict=True)
    ]
    if isinstance(environment.agents[0], int):  # STORM, which indexes and unpacks them
        return jnp.stack(each_seats)
    return dict(zip(environment.agents, each_seats, strict=True))


def metrics(environment: Any, before: Any, after: Any) -> dict[str, Float[Array, " agent"]]:
    """In `storm_2p`, the coins of each kind that an agent took, and whether the two interacted."""
    if type(environment).__name__ != "InTheGrid_2p":
        return {}
    held = [jnp.stack([state.red_inventory, state.blue_inventory]) for state in (before, after)]
    taken = jnp.maximum(held[1] - held[0], 0).astype(float)
    return {
        "cooperate_coins": taken[:, 0],
        "defect_coins": taken[:, 1],
        "interactions": jnp.full(2, after.freeze > jnp.maximum(before.freeze, 0), dtype=float),
    }


def _size(space: Any) -> int:
    return int(space.n) if hasattr(space, "n") else math.prod(space.shape)


def _bounds(space: Any) -> Float[np.ndarray, "2 size"]:
    both = [np.broadcast_to(np.asarray(each), space.shape) for each in (space.low, space.high)]
    return np.array(both, dtype=float).reshape(2, -1)
