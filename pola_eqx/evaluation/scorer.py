"""Choosing the estimator behind scores: the library's own, whatever a rule's does to play."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from pola_eqx.core.checking import is_tracer
from pola_eqx.core.settings import Scalar
from pola_eqx.errors import SettingError
from pola_eqx.estimators.exact import Exact, chain_of
from pola_eqx.estimators.sampled import Sampled
from pola_eqx.games.base import Game
from pola_eqx.games.society.game import Society
from pola_eqx.learners.update import Algorithm


def common_discount(learner: Algorithm) -> Scalar:
    """Return the discount of all the learner's rules, or NaN if they have none or differ in it."""
    known = [x.discount for x in learner.parts().estimators if isinstance(x, Sampled | Exact)]
    xp = jnp if any(map(is_tracer, known)) else np  # NumPy compiles nothing
    discounts = xp.concatenate([xp.ravel(each) for each in known or [np.nan]])
    return jnp.asarray(xp.where((discounts == discounts[0]).all(), discounts[0], np.nan), float)


def has_exact_scores(game: Game, learner: Algorithm, discount: Any = None) -> bool:
    """Return True if all the rules use exact values, and the library's can score them alike."""
    estimators = learner.parts().estimators
    if not (estimators and all(isinstance(each, Exact) for each in estimators)):
        return False
    try:  # a subclass of `Exact` may play a game that the library's cannot
        if not isinstance(game, Society):
            eqx.filter_eval_shape(chain_of, game)
    except SettingError:
        return False
    return discount is not None or not np.isnan(common_discount(learner))
