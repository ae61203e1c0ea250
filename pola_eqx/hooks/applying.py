"""Calling a run's hooks for one seed, and holding them to what they may do."""

import dataclasses
import inspect
import traceback
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NoReturn, get_args

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from pola_eqx.agents.population import restore_groups
from pola_eqx.agents.validation import validate_population
from pola_eqx.core.axes import require_like, tree_where
from pola_eqx.core.checking import describe
from pola_eqx.core.keys import HOOKS
from pola_eqx.core.loops import filter_switch
from pola_eqx.core.overrides import overridden
from pola_eqx.errors import SettingError
from pola_eqx.games.base import Game
from pola_eqx.hooks.base import Hook, Snapshot, find_founders
from pola_eqx.learners.per_agent import rule_ids
from pola_eqx.learners.update import Algorithm
from pola_eqx.training.loop import TrainState, joined_weights

Method = Literal["start", "change", "measure", "stop"]
METHODS: tuple[Method, ...] = get_args(Method)
Scores = dict[str, Float[Array, " agent"]]

_NEEDS_VALUES = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
)


class HookedState(TrainState):
    """The state of a run whose hooks change things, and which must therefore save them too."""

    game: Game
    learner: Algorithm
    hook_states: tuple[Any, ...]


class _NoSuchScoreError(KeyError):
    pass


@jax.tree_util.register_pytree_node_class
class _Scores(dict):
    """Tells a mistaken name of a score from any other `KeyError` in a hook."""

    def __missing__(self, name: str) -> NoReturn:
        raise _NoSuchScoreError(name)

    def tree_flatten(self) -> tuple[tuple, tuple]:
        return tuple(self.values()), tuple(self)

    @classmethod
    def tree_unflatten(cls, names: tuple, values: Iterable) -> "_Scores":
        return cls(zip(names, values, strict=True))


def defines(hooks: Sequence[Hook], *methods: Method) -> bool:
    """Return True if any of `hooks` has one of `methods` of its own."""
    return any(overridden(hook, Hook, *methods) for hook in hooks)


def check_hook(hook: Any, key: str = "hooks") -> None:
    """Refuse what is no hook, or a hook of which something would be ignored."""
    if not isinstance(hook, Hook):
        raise SettingError(key, f"expected instances of Hook, got {describe(hook)}")
    name = type(hook).__name__
    if not defines([hook], *METHODS):
        raise SettingError(key, f"{name} defines none of {', '.join(METHODS)}")
    if hook.every != 1 and not defines([hook], "change"):
        raise SettingError(
            "every", f"would be ignored: {name} has no change; evaluation.every times the rest"
        )


class SeedHooks(eqx.Module):
    """The `hooks` of a run, for the `seed` that began with this `game` and `learner`."""

    hooks: tuple[Hook, ...]
    game: Game
    learner: Algorithm
    seed: int | Int[Array, ""]

    def modules(self, state: TrainState) -> tuple[Game, Algorithm]:
        """The game and the learner, with their numbers as they are in `state`."""
        holder = state if isinstance(state, HookedState) else self
        return holder.game, holder.learner

    def start(self, state: TrainState) -> TrainState:
        """`state`, after every hook's `start`."""
        if not defines(self.hooks, "start", "change"):
            return state
        state = HookedState(
            **vars(state),
            game=self.game,
            learner=self.learner,
            hook_states=(None,) * len(self.hooks),
        )
        for index in self._having("start"):
            state = self._changed(index, "start", state, {})
        return state

    def change(self, state: TrainState, score: Callable[[TrainState], Scores]) -> TrainState:
        """`state`, after every `change` that is due. Scores that no hook reads cost nothing."""
        for index in self._having("change"):
            is_due = (state.update % self.hooks[index].every == 0) & ~state.failed.any()

            def changed(index: int = index, state: TrainState = state) -> TrainState:
                new = self._changed(index, "change", state, score(state))
                # Unlike an update, a hook may make a weight infinite, to mask an action.
                failed = jnp.isnan(joined_weights(new.population)).any(axis=1)
                return dataclasses.replace(tree_where(failed.any(), state, new), failed=failed)

            state = filter_switch(is_due.astype(int), [lambda state=state: state, changed])
        return state

    def nans_of_changes(self, state: TrainState, scores: Scores) -> dict[str, Array]:
        """Return any NaN that each `change` which is due would put in the weights, by its name."""
        found = {}
        for index in self._having("change"):
            weights = joined_weights(self._changed(index, "change", state, scores).population)
            is_due = state.update % self.hooks[index].every == 0
            found[f"hook {index}"] = jnp.where(is_due & jnp.isnan(weights), weights, 0)
        return found

    def measure(self, state: TrainState, scores: Scores) -> Scores:
        """`scores`, with every hook's measures."""
        scores, agents = dict(scores), len(state.population)
        for index in self._having("measure"):
            method = self._name(index, "measure")
            measured = self._call(index, "measure", self._snapshot(index, "measure", state, scores))
            if not (isinstance(measured, dict) and all(isinstance(k, str) for k in measured)):
                raise SettingError(method, f"must return a dictionary, got {describe(measured)}")
            for name, values in measured.items():
                if name in scores:
                    raise SettingError(method, f"the metric name {name!r} is taken")
                if not eqx.is_array_like(values) or jnp.shape(values) not in ((), (agents,)):
                    problem = f"must be one number or {agents}, got {describe(values)}"
                    raise SettingError(method, f"{name!r} {problem}")
                scores[name] = jnp.broadcast_to(jnp.asarray(values, dtype=float), (agents,))
        return scores

    def stop(self, state: TrainState, scores: Scores) -> Bool[Array, ""]:
        """Return True if any hook says that this seed has trained enough."""
        is_done = jnp.array(False)
        for index in self._having("stop"):
            answer = self._call(index, "stop", self._snapshot(index, "stop", state, scores))
            is_one_value = eqx.is_array_like(answer) and not jnp.shape(answer)
            if not (is_one_value and jnp.result_type(answer) == jnp.bool_):
                problem = f"must return one truth value, got {describe(answer)}"
                raise SettingError(self._name(index, "stop"), problem)
            is_done |= answer
        return is_done

    def _having(self, method: Method) -> list[int]:
        return [index for index, hook in enumerate(self.hooks) if defines([hook], method)]

    def _name(self, index: int, method: Method) -> str:
        return f"{type(self.hooks[index]).__name__}.{method}"

    def _snapshot(self, index: int, method: Method, state: TrainState, scores: Scores) -> Snapshot:
        key = jax.random.key(self.seed)
        for number in (HOOKS, index, METHODS.index(method), state.update):
            key = jax.random.fold_in(key, number)
        own = state.hook_states[index] if isinstance(state, HookedState) else None
        game, learner = self.modules(state)
        founders = find_founders(rule_ids(self.learner), rule_ids(learner), len(state.population))
        return Snapshot(
            state.population, game, learner, own, state.update, key, _Scores(scores), founders
        )

    def _call(self, index: int, method: Method, now: Snapshot) -> Any:
        try:
            return getattr(self.hooks[index], method)(now)
        except _NEEDS_VALUES as error:
            line = _line_in(getattr(self.hooks[index], method), error)
            raise SettingError(
                self._name(index, method),
                f"is compiled, so it cannot read an array's value{line}: use jnp.where in place "
                "of if and of masks, and jax.numpy in place of NumPy",
            ) from error
        except _NoSuchScoreError as error:
            has = ", ".join(now.scores) or "none"
            problem = f"there is no score {error.args[0]!r}; it gets {has}"
            raise SettingError(self._name(index, method), problem) from None

    def _changed(self, index: int, method: Method, state: Any, scores: Scores) -> HookedState:
        name, before = self._name(index, method), self._snapshot(index, method, state, scores)
        after = self._call(index, method, before)
        if not isinstance(after, Snapshot):
            raise SettingError(name, f"must return a Snapshot, got {describe(after)}")
        game = require_like(before.game, after.game, name, "game")
        learner = require_like(before.learner, after.learner, name, "learner")
        if after.update is not before.update:
            raise SettingError(name, "cannot change update; for a run to end early, define stop")
        population = validate_population(game, after.population)
        if len(population) != len(before.population):
            raise SettingError(name, f"must keep the number of agents, {len(before.population)}")
        population = restore_groups(before.population, population, name)
        if method == "start":
            own = jax.tree.map(_as_array, after.state)
        else:
            advice = "make new arrays in start"
            own = require_like(before.state, after.state, name, "state", advice)
            population = require_like(before.population, population, name, "population", advice)
        states = (*state.hook_states[:index], own, *state.hook_states[index + 1 :])
        return dataclasses.replace(
            state, population=population, game=game, learner=learner, hook_states=states
        )


def _as_array(leaf: Any) -> Any:
    """A number as an array with a type of its own, since only arrays can change and be saved."""
    if isinstance(leaf, bool | int | float) or getattr(leaf, "weak_type", False):
        return jnp.asarray(leaf, dtype=jnp.result_type(leaf))
    return jnp.asarray(leaf) if eqx.is_array(leaf) else leaf


def _line_in(method: Any, error: Exception) -> str:
    """Where in the file of `method` the error arose, as part of a sentence."""
    file = inspect.unwrap(method).__code__.co_filename
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == file]
    return f", as line {frames[-1].lineno} does" if frames else ""
