"""A Flax module, or a pair of `init` and `apply`, as a network."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from pola_eqx.core.axes import require_alike
from pola_eqx.core.checking import describe, first_line
from pola_eqx.core.definitions import is_flax
from pola_eqx.core.settings import Setting
from pola_eqx.errors import AxisError, SettingError
from pola_eqx.networks.base import Network
from pola_eqx.networks.layer_state import find_state, state_error
from pola_eqx.networks.spaces import ObservationSpace


class Adapter(Network):
    """A Flax linen module, a Flax nnx module, or a pair of `init` and `apply`, as a network.

    The module is called as `module(observation) -> outputs`, or with `memory` as
    `module(carry, observation) -> (carry, outputs)`. The observation has the game's form, without
    a batch axis. A pair's `init` takes a key before those arguments, and its `apply` the `params`.

    Args:
        observation_space: The space of its inputs.
        outputs: The number of actions for a policy, and 1 for a critic.
        module: A Flax class, or a function that makes a module or a pair. It is given those of
            `inputs`, `outputs`, `memory` and `rngs` that it has as arguments. A linen module or a
            pair may also come ready-made.
        params: Weights to start from, in place of random ones: what `init` returns, its entry
            "params", or an nnx module or its state.
        key: Draws the first weights.
        **settings: Other arguments of `module`.

    Attributes:
        params: The weights, as `apply` or `nnx.update` takes them.
    """

    params: PyTree[Array]
    module: Any = eqx.field(static=True)
    memory: Any = eqx.field(static=True)
    observation_space: ObservationSpace = eqx.field(static=True)

    def __init__(
        self,
        observation_space: ObservationSpace,
        outputs: int,
        *,
        module: Any,
        memory: Annotated[
            Any, Setting("The carry's size, or a list of sizes as for an LSTM. It starts at 0.", 1)
        ] = None,
        params: Any = None,
        key: PRNGKeyArray,
        **settings: Any,
    ) -> None:
        self.observation_space = ObservationSpace(
            observation_space.size, layout=observation_space.layout
        )
        if is_flax(module, "nnx.Module"):
            raise SettingError("module", "give an nnx module's class, and the module as params")
        is_factory = callable(module) and not is_flax(module, "linen.Module")
        if memory is None and is_factory and (own := parameters_of(module).get("memory")):
            memory = None if own.default is own.empty else own.default
        self.memory = tuple(memory) if isinstance(memory, list) else memory
        if is_factory:
            sizes = {"inputs": observation_space.size, "outputs": outputs, "memory": self.memory}
            module = _bound(module, sizes, settings)
        elif settings:
            raise SettingError(min(settings), "would be ignored: the module is already made")
        self.module = module

        try:
            init, apply = _init_and_apply(module)
            inputs = self._inputs(self.initial_memory(), jnp.zeros(observation_space.size))

            def draw(key: PRNGKeyArray) -> PyTree[Array]:
                return _as_arrays(init(key, *inputs))

            program, shapes = jax.make_jaxpr(draw, return_shape=True)(key)
            is_linen = is_flax(getattr(init, "__self__", None), "linen.Module")
            if is_linen and (others := shapes.keys() - {"params"}):
                raise state_error("module", f"the collection {min(others)!r}")
            result = jax.eval_shape(apply, shapes, *inputs)
        except SettingError:
            raise
        except Exception as error:  # such as that of a Dropout, which gets no key
            call = "(observation)" if memory is None else "(carry, observation)"
            raise SettingError(
                "module", f"cannot be made and called on {call}: {first_line(error)}"
            ) from error
        last = result[-1] if memory is not None and isinstance(result, tuple) else result
        if getattr(last, "shape", None) not in ((outputs,), () if outputs == 1 else (outputs,)):
            wanted = f"{'' if memory is None else 'its carry and '}an array of shape [{outputs}]"
            raise SettingError("module", f"must return {wanted}, got {describe(result)}")

        if params is not None:
            params = _as_arrays(params)
            if isinstance(shapes, dict) and "params" in shapes and "params" not in params:
                params = {"params": params}
            require_alike(shapes, params, "params", "the module's weights and the given ones")
        elif " qr[" in str(program):  # batched orthogonal initialisers can deadlock XLA
            params = jax.custom_batching.sequential_vmap(draw)(key)
        else:
            params = draw(key)
        self.params = params

    def initial_memory(self) -> PyTree[Array]:
        return jax.tree.map(jnp.zeros, self.memory)

    def __call__(
        self, memory: PyTree[Array], observation: Float[Array, " feature"]
    ) -> tuple[PyTree[Array], Float[Array, " output"]]:
        _, apply = _init_and_apply(self.module)
        result = apply(self.params, *self._inputs(memory, observation))
        memory, outputs = (None, result) if self.memory is None else result
        return memory, jnp.atleast_1d(outputs)

    def _inputs(self, memory: PyTree[Array], observation: Float[Array, " feature"]) -> tuple:
        seen = self.observation_space.unflatten(observation)
        return (seen,) if self.memory is None else (memory, seen)

    def _check_space(self, role: str, space: ObservationSpace) -> None:
        if (own := self.observation_space.layout) != space.layout:
            made, shown = (", ".join(map(str, x or ["a vector"])) for x in (own, space.layout))
            raise AxisError(f"the {role} was made for {made}, but this game shows {shown}")


def parameters_of(make: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """Return the arguments of a function, a class or a partial of either."""
    if isinstance(make, functools.partial):
        return {k: v for k, v in parameters_of(make.func).items() if k not in make.keywords}
    # The metaclass of nnx hides a class's own signature.
    constructor = functools.partial(make.__init__, None) if isinstance(make, type) else make
    return dict(inspect.signature(constructor).parameters)


def _bound(make: Any, sizes: dict[str, Any], settings: dict[str, Any]) -> functools.partial:
    """Bind plain defaults too, as a file does, so that its agents equal those from Python."""
    plain = bool | int | float | str
    offered = parameters_of(make)
    defaults = {k: v.default for k, v in offered.items() if isinstance(v.default, plain)}
    arguments = defaults | {k: sizes[k] for k in sizes if k in offered} | settings
    return functools.partial(make, **dict(sorted(arguments.items())))


def _init_and_apply(module: Any) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Make the module anew for each call, so that a run's folder need store only its name."""
    if isinstance(module, functools.partial) and "rngs" in parameters_of(module):
        from flax import nnx

        def apply(params: PyTree[Array], *inputs: Any) -> Any:
            nnx.update(made := nnx.eval_shape(lambda: module(rngs=nnx.Rngs(0))), params)
            return made(*inputs)

        return lambda key, *_: module(rngs=nnx.Rngs(key)), apply
    made = module() if isinstance(module, functools.partial) else module
    match made:
        case object(init=init, apply=apply) | (init, apply):
            return init, apply
    problem = "expected a linen module, a pair of init and apply, or an nnx class that takes rngs"
    raise SettingError("module", f"{problem}, got {describe(made)}")


def _as_arrays(params: Any) -> PyTree[Array]:
    """Convert Flax's containers to plain dictionaries, and numbers to arrays of a fixed type."""
    if is_flax(params, "nnx.Module") or is_flax(params, "nnx.State"):
        from flax import nnx

        variables = params if isinstance(params, nnx.State) else nnx.state(params)
        if state := find_state(variables, only_params=True):
            raise state_error("module", state)
        params = nnx.to_pure_dict(variables)
    if state := find_state(params):
        raise state_error("module", state)
    if isinstance(params, Mapping):
        return {name: _as_arrays(part) for name, part in params.items()}
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), params)
