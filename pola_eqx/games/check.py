"""Telling the author of a game what is wrong with it."""

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import PurePath

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree, TypeCheckError

from pola_eqx.core.axes import tree_index
from pola_eqx.core.checking import first_line
from pola_eqx.core.definitions import is_of_library
from pola_eqx.core.failures import failure_error
from pola_eqx.core.nans import harmless_nans, is_debugging
from pola_eqx.distributions.categorical import Categorical, describe_misfit
from pola_eqx.errors import AxisError, GameError, SettingError
from pola_eqx.games.base import Game, as_state
from pola_eqx.games.shapes import (
    check_shapes,
    check_sizes,
    checked_masks,
    checked_observations,
    has_masks,
    random_actions,
    state_changes,
)
from pola_eqx.games.symmetry import asymmetries
from pola_eqx.networks.base import Network
from pola_eqx.networks.spaces import ObservationSpace

EPISODES = 64
MAX_ROUNDS = 100


@harmless_nans()
def check_game(game: Game) -> None:
    """Look for mistakes in a game, by playing a few random episodes.

    What a game shows and pays after its episode has ended may be anything, NaN included. If the
    game claims to be `symmetric`, it is also played with everyone moved up a seat.

    Args:
        game: The game to check.

    Raises:
        GameError: With a line for each fault that shows.
    """
    check_structure(game)  # whose faults the episodes would only stumble over again
    searches = _distribution_faults(game), _mask_faults(game), _faults_in_play(game)
    _report(game, itertools.chain(*searches, _symmetry_faults(game)))


def check_structure(game: Game) -> None:
    """The part of `check_game` that needs no compiling."""
    # A game that has only exact values says so when it is stepped.
    with contextlib.suppress(SettingError):
        _report(
            game,
            itertools.chain(_structural_faults(game), _scripted_faults(game), _figure_faults(game)),
        )


def check_figures(game: Game) -> None:
    """Raise a `GameError` unless `game.figures` gives drawings under plain names of PNG files."""
    _report(game, _figure_faults(game))


def _report(game: Game, search: Iterator[str]) -> None:
    faults = []
    try:
        faults.extend(search)
    except (AxisError, TypeCheckError) as error:
        faults.append(first_line(error))
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        faults.append(f"it needs a traced value in Python (use jnp.where): {first_line(error)}")
    if faults:
        raise GameError("\n  - ".join([f"{type(game).__name__} is not a valid game:", *faults]))


def _structural_faults(game: Game) -> Iterator[str]:
    check_sizes(game)
    space = game.observation_space
    if game.actions < 2 and not game._has_own_distribution:
        raise AxisError(f"actions must be at least 2, got {game.actions}")
    if (claim := np.asarray(game.symmetric)).shape or claim.dtype != bool:
        raise AxisError("symmetric must be a @property that returns one bool")
    if not isinstance(game.population_size, int | np.integer | None):
        raise AxisError("population_size must be a @property that returns an integer or None")
    for name in ("scripted", "figures", "scores", "at_table", "action_masks"):
        if not callable(getattr(game, name)):
            raise AxisError(f"{name} must be a method, not a @property or a field")
    if space.strides is not None and (space.count is None or len(space.strides) != space.size):
        yield f"strides need a count, and an entry for each of the {space.size} features"
    if space.listing is not None and (space.strides is None or len(space.listing) != space.count):
        yield "a listing needs strides, and `count` observations"
    start, result = check_shapes(game)
    yield from state_changes(start, result.state)
    if not isinstance(eqx.filter_eval_shape(game.at_table, jnp.arange(game.agents)), Game):
        yield "at_table must return a Game"


def _distribution_faults(game: Game) -> Iterator[str]:
    distribution = game.action_distribution
    if type(distribution) is Categorical:
        return
    name, keys = type(distribution).__name__, jax.random.split(jax.random.key(0), 3)

    @jax.jit
    def measure() -> dict[str, Array]:
        p, q = (
            distribution.parameters(jax.random.normal(key, (distribution.outputs,)), None)
            for key in keys[:2]
        )
        return {
            "log_probability": distribution.log_probability(p, distribution.sample(p, keys[2])),
            "entropy": distribution.entropy(p),
            "divergence": distribution.divergence(p, q),
            "from itself": distribution.divergence(p, p),
        }

    measured = jax.device_get(measure())
    from_itself = measured.pop("from itself")
    for method, value in measured.items():
        if np.ndim(value) or not np.isfinite(value):
            yield f"{name}.{method} must return one finite number, got {value}"
    if np.any(abs(from_itself) > 1e-4) or np.any(measured["divergence"] < 0):
        yield f"{name}.divergence must be zero between equal parameters, and never negative"


def _mask_faults(game: Game) -> Iterator[str]:
    """Only a distribution of the user's can fail here, as the library's all read their masks."""
    distribution = game.action_distribution
    if is_of_library(type(distribution).__module__) or not has_masks(game):
        return
    masks = tree_index(checked_masks(game, game.reset(jax.random.key(0))), 0)
    outputs = jnp.linspace(-1, 1, distribution.outputs)
    # Each flag is cleared in turn, since a mask that forbids nothing would show nothing.
    flags, as_masks = ravel_pytree(masks)
    parameters = jax.vmap(lambda allowed: distribution.parameters(outputs, as_masks(allowed)))(
        ~jnp.eye(len(flags) + 1, len(flags), dtype=bool)
    )
    if (parameters == parameters[-1:]).all():
        yield f"{type(distribution).__name__}.parameters ignores the mask that action_masks gives"


def _faults_in_play(game: Game) -> Iterator[str]:
    keys = jax.random.split(jax.random.key(0), EPISODES)
    # Two separate traces, so that chance from outside JAX comes out differently in them.
    first, second = (
        jax.device_get(jax.jit(jax.vmap(lambda key: _random_episode(game, key)))(keys))
        for _ in range(2)
    )
    if not all(np.array_equal(first[name], second[name], equal_nan=True) for name in first):
        yield "the same key gave two different episodes: draw all chance from `key`"
    live = first.pop("live")
    # The observation after the last round counts, since a critic bootstraps from it.
    played = {name: values[:, :-1][live[:, :-1]] for name, values in first.items()}
    played["observations"] = first["observations"][live].astype(float)
    if played.pop("too large").any():
        yield "observations hold whole numbers too large for the floats that networks read"
    for name, values in played.items():
        if not np.isfinite(values).all():
            if is_debugging():
                replay = eqx.Partial(_while_live, game=game, keys=keys, name=name)
                raise failure_error(f"The game's {name} are not always finite.", replay)
            yield f"{name} are not always finite"
    seen = played["observations"].reshape(-1, game.observation_space.size)
    if np.isfinite(seen).all():
        yield from _numbering_faults(game.observation_space, seen)


def _while_live(game: Game, keys: Array, name: str) -> dict[str, Array]:
    played = jax.vmap(lambda key: _random_episode(game, key))(keys)
    live = played["live"] if name == "observations" else played["live"].at[:, -1].set(False)
    return {
        f"the game's {name}": jnp.where(live[..., None], played[name].reshape(*live.shape, -1), 0)
    }


def _symmetry_faults(game: Game) -> Iterator[str]:
    if game.symmetric and (names := asymmetries(game, min(game.rounds, MAX_ROUNDS))):
        yield f"symmetric is true, but moving everyone up a seat changes their {', '.join(names)}"


def _numbering_faults(
    space: ObservationSpace, seen: Float[np.ndarray, "observation feature"]
) -> Iterator[str]:
    if space.strides is None or space.count is None:
        return
    distinct = np.unique(seen, axis=0)
    numbers = distinct @ np.array(space.strides, dtype=float)
    rows = np.round(numbers).astype(int)
    if (wrong := (abs(numbers - rows) > 0.01) | (rows < 0) | (rows >= space.count)).any():
        yield (
            f"observation @ strides must be a whole number from 0 to {space.count - 1}, "
            f"but is {numbers[wrong][0]:g} for {distinct[wrong][0].tolist()}"
        )
    elif len(set(rows)) < len(rows):
        yield "strides give different observations the same number"
    elif space.listing and not np.allclose(np.array(space.listing)[rows], distinct):
        yield "the listing does not give each observation at its own number"


def _scripted_faults(game: Game) -> Iterator[str]:
    seen, strategies = jnp.zeros(game.observation_space.size), game.scripted()
    if not isinstance(strategies, dict):
        raise AxisError("scripted must return a dictionary from names to Networks")
    for name, strategy in strategies.items():
        if not isinstance(strategy, Network):
            yield f"the scripted strategy {name} must be a Network, got a {type(strategy).__name__}"
            continue
        try:
            answer = jax.eval_shape(lambda s=strategy: s(s.initial_memory(), seen))
        except SettingError:  # it refuses to play, which must not hide the faults of others
            continue
        if not (isinstance(answer, tuple) and len(answer) == 2):
            yield f"{name} must return a pair: its memory and its logits"
        elif answer[1].ndim != 1:
            yield f"{name} returns outputs of shape {answer[1].shape}, and not a vector"
        elif answer[1].size != game.actions:
            yield f"{name} returns {describe_misfit(answer[1].size, game.action_distribution)}"


def _figure_faults(game: Game) -> Iterator[str]:
    figures = game.figures()
    if not (isinstance(figures, dict) and all(map(callable, figures.values()))):
        raise AxisError("figures must return a dictionary from file names to functions")
    for name in figures:
        if not (isinstance(name, str) and name.endswith(".png") and PurePath(name).name == name):
            yield f"a figure's name must end in .png and have no folder, got {name!r}"


def _random_episode(game: Game, key: PRNGKeyArray) -> dict[str, Array]:
    def play_round(now: tuple, key: PRNGKeyArray) -> tuple[tuple, dict[str, Array]]:
        state, live = now
        action_key, step_key = jax.random.split(key)
        actions = random_actions(game, checked_masks(game, state), action_key)
        result = game.step(state, actions, step_key)
        record = {f"the metrics {name!r}": value for name, value in result.metrics.items()}
        record["observations"] = checked_observations(game, state)
        record["too large"] = _loses_digits(game.observe(state))
        record |= {"rewards": result.rewards, "live": live}
        return (result.state, live if result.done is None else live & ~result.done), record

    keys = jax.random.split(key, 2 + min(game.rounds, MAX_ROUNDS))
    start = as_state(game.reset(keys[0])), jnp.array(True)
    return jax.lax.scan(play_round, start, keys[1:])[1]


def _loses_digits(observations: PyTree) -> Bool[Array, ""]:
    whole = [x for x in jax.tree.leaves(observations) if jnp.issubdtype(x.dtype, jnp.integer)]
    return jnp.array([(x.astype(float).astype(x.dtype) != x).any() for x in whole], bool).any()
