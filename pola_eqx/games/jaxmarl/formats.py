"""Reading the several forms in which JaxMARL's environments give and take their agents' values.

JaxMARL keeps its agents in dictionaries, so the loops over them here cannot be avoided.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree

from pola_eqx.core.axes import tree_index
from pola_eqx.distributions.base import Distribution
from pola_eqx.distributions.categorical import Categorical
from pola_eqx.distributions.gaussian import Gaussian
from pola_eqx.errors import AxisError, SettingError


def by_seat(environment: Any, values: Any) -> list[Any]:
    """Each agent's value, from a dictionary by agent, a tuple, or arrays with an agent axis."""
    agents = environment.agents
    if isinstance(values, Mapping) and all(agent in values for agent in agents):
        return [values[agent] for agent in agents]
    if type(values) in (tuple, list) and len(values) == len(agents):
        shapes = [jnp.shape(leaf) for leaf in jax.tree.leaves(values)]
        if {x[:1] for x in shapes} == {(len(agents),)} and max(map(len, shapes)) > 1:
            raise AxisError(f"{shapes} may have an entry or a row for each agent: use a dictionary")
        return list(values)
    if type(environment).__name__ == "InTheGrid" and isinstance(values, Mapping):
        values = {**values, "inventory": values["inventory"].T}  # its agent axis comes last
    if {jnp.shape(leaf)[:1] for leaf in jax.tree.leaves(values)} != {(len(agents),)}:
        shapes = jax.tree.map(jnp.shape, values)
        raise AxisError(f"expected a key or a row for each of the agents {agents}, got {shapes}")
    return [tree_index(values, seat) for seat in range(len(agents))]


def padded_rows(each_seats: list[Any]) -> Float[Array, "agent feature"]:
    """Each seat's arrays as one vector, with zeros up to the longest."""
    rows = [
        jnp.concatenate([jnp.ravel(leaf).astype(float) for leaf in jax.tree.leaves(own)])
        for own in each_seats
    ]
    longest = max(map(len, rows))
    return jnp.stack([jnp.pad(row, (0, longest - len(row))) for row in rows])


def action_spaces(environment: Any) -> list[Any]:
    """Each agent's."""
    return [environment.action_space(agent) for agent in environment.agents]


def shared_distribution(name: object, spaces: list[Any]) -> Distribution:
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


def players(environment: Any) -> int:
    """How many agents' actions count. They come first: FACMAC's prey follow a built-in policy."""
    is_facmac = type(environment).__name__ == "SimpleFacmacMPE"
    return environment.num_adversaries if is_facmac else len(environment.agents)


def episode_length(name: object, environment: Any) -> int:
    """The most rounds that an episode can last."""
    if hasattr(environment, "num_inner_steps"):
        return environment.num_inner_steps * getattr(environment, "num_outer_steps", 1)
    if name == "hanabi":
        # A turn uses up a card or a hint, and a discard or a finished colour gives a hint back.
        turns = environment.deck_size - environment.num_agents * (environment.hand_size - 1) + 1
        return int(2 * turns + environment.max_info_tokens + environment.num_colors)
    limit = getattr(environment, "max_steps", getattr(environment, "episode_length", None))
    if limit is None:
        raise SettingError("rounds", f"must be set, since {name} does not tell its length")
    # The others test their limit before they count the step.
    is_exact = name in ("overcooked", "overcooked_v2", "jaxnav", "switch_riddle")
    return math.ceil(limit) + (0 if is_exact else 1)


def allowed(environment: Any, state: PyTree) -> Bool[Array, "agent action"]:
    """The actions that each agent has, less those that the environment rules out in `state`."""
    spaces, name = action_spaces(environment), type(environment).__name__
    sizes = np.array(list(map(_size, spaces)))
    sizes[players(environment) :] = 0
    own = jnp.asarray(np.arange(sizes.max())[None] < sizes[:, None])
    # JaxNav allows everything, and says so with two flags however many actions it has.
    offer = getattr(environment, "get_legal_moves", getattr(environment, "get_avail_actions", None))
    if offer is None or not hasattr(spaces[0], "n") or name == "JaxNav":
        return own
    try:
        offered = offer(state)
    except NotImplementedError:
        return own
    masks = by_seat(environment, offered)
    if (given := [np.size(mask) for mask in masks]) != sizes.tolist():
        raise AxisError(f"{name} gives masks of {given} flags for {sizes.tolist()} actions")
    return padded_rows(masks) > 0


def ended(environment: Any, done: Any) -> tuple[Bool[Array, " agent"], Bool[Array, ""]]:
    """Return each agent's end and the episode's. An environment may tell only one of the two."""
    if not isinstance(done, Mapping | tuple | list) and jnp.size(done) == 1:
        done = {"__all__": done}
    if isinstance(done, Mapping) and "__all__" in done:
        flags = [done.get(x, done.get(str(x), done["__all__"])) for x in environment.agents]
        return jnp.stack(list(map(jnp.all, flags))), jnp.all(done["__all__"])
    each = jnp.stack(list(map(jnp.all, by_seat(environment, done))))
    return each, each.all()


def step_function(environment: Any) -> Callable[..., Any]:
    """Return `step`, or `step_env` if all that `step` adds is to start the next episode.

    That start does no harm, as nothing after an episode's end counts, but it costs time.
    """
    step = getattr(environment, "step", None)
    package = str(getattr(step, "__module__", "")).partition(".")[0]
    is_known = package in ("jaxmarl", "socialjax")  # a user's class of that name may do more
    only_resets = is_known and getattr(step, "__qualname__", "") == "MultiAgentEnv.step"
    return environment.step_env if step is None or only_resets else step


def in_type_of(old: Any, new: Any) -> Any:
    """Give a part of a state its earlier type. A fraction stays, for `check_game` to report."""
    is_lossy = eqx.is_inexact_array(new) and not jnp.issubdtype(jnp.result_type(old), jnp.inexact)
    return new if is_lossy else jnp.asarray(new, jnp.result_type(old))


def given_actions(environment: Any, as_array: bool, actions: Array) -> Any:
    """The seats' actions, as the environment takes them. It wants some for those without a seat."""
    if unseated := len(environment.agents) - len(actions):
        actions = jnp.pad(actions, ((0, unseated), (0, 0)))
    each_seats = [
        action if hasattr(space, "n") else action[: _size(space)].reshape(space.shape)
        for action, space in zip(actions, action_spaces(environment), strict=True)
    ]
    if as_array:
        return jnp.stack(each_seats)
    return dict(zip(environment.agents, each_seats, strict=True))


def info_metrics(environment: Any, info: Mapping[Any, Any]) -> dict[str, Float[Array, " agent"]]:
    """The entries of `info` that are one number, or one for each agent."""
    found, agents = {}, environment.agents
    for name, value in info.items():
        if isinstance(value, Mapping) and not all(agent in value for agent in agents):
            found |= {f"{name}_{key}": x for key, x in info_metrics(environment, value).items()}
            continue
        numbers = by_seat(environment, value) if isinstance(value, Mapping) else [value]
        if all(map(eqx.is_array_like, numbers)):
            row = jnp.concatenate([jnp.ravel(jnp.asarray(each, float)) for each in numbers])
            if len(row) in (1, len(agents)):
                found[str(name)] = jnp.broadcast_to(row, len(agents))
    return found


def storm_metrics(environment: Any, before: Any, after: Any) -> dict[str, Float[Array, " agent"]]:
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
