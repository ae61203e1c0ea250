"""The estimator behind scores. It is the library's own, so a rule's changes to play never count."""

import jax.numpy as jnp
import numpy as np

from pola_eqx.core.axes import replace_unchecked
from pola_eqx.core.checking import is_tracer
from pola_eqx.core.settings import Scalar
from pola_eqx.estimators.exact import Exact
from pola_eqx.estimators.sampled import Sampled
from pola_eqx.learners.update import Algorithm


def common_discount(learner: Algorithm) -> Scalar:
    """Return the discount of all the learner's rules, or NaN if they have none or differ in it."""
    known = [x.discount for x in learner.parts().estimators if isinstance(x, Sampled | Exact)]
    xp = jnp if any(map(is_tracer, known)) else np  # NumPy compiles nothing
    discounts = xp.concatenate([xp.ravel(each) for each in known or [np.nan]])
    return jnp.asarray(xp.where((discounts == discounts[0]).all(), discounts[0], np.nan), float)


def has_exact_scores(learner: Algorithm, discount: float | Scalar | None = None) -> bool:
    """Return True if all the rules use exact values, and one discount serves to score them."""
    estimators = learner.parts().estimators
    are_exact = bool(estimators) and all(isinstance(each, Exact) for each in estimators)
    return are_exact and (discount is not None or not np.isnan(common_discount(learner)))


def scorer_for(
    learner: Algorithm,
    episodes: int,
    discount: float | Scalar | None = None,
    is_exact: bool | None = None,
) -> Sampled | Exact:
    """Return the scorer of a learner as it now is, by default with its `common_discount`.

    Compiled code cannot compare discounts, so it must say whether the scorer `is_exact`.
    """
    is_exact = has_exact_scores(learner, discount) if is_exact is None else is_exact
    live = common_discount(learner) if discount is None else jnp.asarray(discount, float)
    return replace_unchecked(Exact() if is_exact else Sampled(batch=episodes), discount=live)
