"""An optax optimiser from its name, or from text that calls optax's functions.

Text is static and can be stored, so an optimiser in a file needs no code of the user's. It is
parsed, and never executed: it can only give plain values to the functions that optax exports.
"""

import ast
from collections.abc import Callable
from typing import Any

import jax
import optax

from pola_eqx.core.checking import describe, first_line
from pola_eqx.core.settings import Scalar, as_scalar
from pola_eqx.errors import SettingError

OptaxTransform = optax.GradientTransformation | optax.MultiSteps
# A name, such text, or a function from a learning rate to an optax optimiser.
OptimizerSpec = str | Callable[..., Any]


def optax_optimizer(spec: OptimizerSpec, rate: Scalar) -> OptaxTransform:
    """Create the optimiser that `spec` describes, at a learning rate that may be traced."""
    try:
        made = _from_text(spec.strip(), rate) if isinstance(spec, str) else _at_rate(spec, rate)
    except SettingError:
        raise
    except jax.errors.ConcretizationTypeError as error:
        raise SettingError(
            "optimizer",
            "a function in it cannot take a traced rate. Scale the steps instead, as in "
            "chain(adamw(rate), scale_by_schedule(warmup_cosine_decay_schedule(0, 1, 10, 100)))",
        ) from error
    except (SyntaxError, TypeError, ValueError, ArithmeticError, RecursionError) as error:
        raise SettingError("optimizer", f"cannot be made: {first_line(error)}") from error
    if not isinstance(made, OptaxTransform):
        raise SettingError("optimizer", f"must make an optax optimiser, but made {describe(made)}")
    return made


def as_optimizer_spec(spec: Any) -> Any:
    """The converter of a rule's `optimizer`, which refuses one that cannot be made from a rate."""
    if isinstance(spec, OptaxTransform):
        raise SettingError(
            "optimizer",
            "this one has its rate built in. Give a function of the rule's rate, such as "
            "optax.adamw or lambda rate: optax.chain(..., optax.adamw(rate))",
        )
    if not (isinstance(spec, str) or callable(spec)):
        raise SettingError("optimizer", f"expected a name or a function, got {describe(spec)}")
    optax_optimizer(spec, as_scalar(1))  # so that a mistake is named before anything compiles
    return spec


def _at_rate(make: Callable[..., Any], rate: Scalar) -> Any:
    # By name, or a mere part such as `scale_by_adam` would take the rate for its first setting.
    is_of_optax = str(getattr(make, "__module__", "")).startswith("optax.")
    return make(learning_rate=rate) if is_of_optax else make(rate)


def _from_text(text: str, rate: Scalar) -> Any:
    tree = ast.parse(text, mode="eval").body
    if not isinstance(tree, ast.Call):
        return _at_rate(_function(tree), rate)

    def value(node: ast.expr) -> Any:
        match node:
            case ast.Name("rate"):
                return rate
            case ast.Call(function, arguments, keywords):
                named: dict[Any, Any] = {each.arg: value(each.value) for each in keywords}
                return _function(function)(*map(value, arguments), **named)
            case ast.List(items):
                return list(map(value, items))
            case ast.BinOp(factor, ast.Mult(), ast.Name("rate")):
                return float(value(factor)) * rate
        try:
            return ast.literal_eval(node)
        except ValueError:
            expected = "a Python literal, `rate`, `0.1 * rate` or a call of optax"
            raise ValueError(f"expected {expected}, got {ast.unparse(node)}") from None

    return value(tree)


def _function(node: ast.expr) -> Callable[..., Any]:
    name = ast.unparse(node).removeprefix("optax.")
    module = optax.contrib if name.startswith("contrib.") else optax
    found = vars(module).get(name.removeprefix("contrib."))
    if not callable(found) or name.startswith("_"):
        problem = f"optax has no {name!r}: name one of its optimisers, such as 'adamw' or 'rmsprop'"
        raise SettingError("optimizer", problem)
    return found
