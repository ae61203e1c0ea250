"""One view of an algorithm, through any wrappers around its rules."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pola_eqx.core.checking import is_tracer
from pola_eqx.core.graphs import Graph
from pola_eqx.core.settings import Scalar
from pola_eqx.estimators.base import Estimator
from pola_eqx.estimators.exact import Exact
from pola_eqx.estimators.sampled import Sampled


@dataclasses.dataclass(frozen=True)
class Parts:
    """The rules, graph and estimators inside an algorithm, as `Algorithm.parts` returns them.

    Under a `PerAgent`, rules that differ only in their numbers are one entry of `rules`, `layers`
    and `estimators`, whose arrays have a leading axis.

    Attributes:
        rules: The learning rules inside any `Pool`, `PerAgent`, `SelfPlay` or `Modelling`.
        layers: The algorithm and all that it holds, wrappers and rules alike, outermost first.
        rule_of: `rule_of(agent)` is the `Learner` of the agent with that index, with its
            `Modelling` if it has one. It raises a `SettingError` if there is no rule for one agent.
        estimator: The `estimator` of the rule itself, if all the agents follow one rule.
        graph: Who may meet whom, if a `Pool` draws the co-players.
        shares_weights: True if self-play gives all the agents one set of weights.
        only_self_play: True if every agent meets only its own copies.
    """

    rules: list[Any]
    layers: list[Any]
    rule_of: Callable[[Any], Any]
    estimator: Estimator | None = None
    graph: Graph | None = None
    shares_weights: bool = False
    only_self_play: bool = False

    @property
    def estimators(self) -> list[Estimator]:
        """The estimators of all the rules, those of their trials included."""
        leaves = jax.tree.leaves(self.layers[0], is_leaf=lambda x: isinstance(x, Estimator))
        return [leaf for leaf in leaves if isinstance(leaf, Estimator)]

    @property
    def discount(self) -> Scalar:
        """The discount of all those estimators, or NaN if there is none or they differ in it."""
        known = [x.discount for x in self.estimators if isinstance(x, Sampled | Exact)]
        xp = jnp if any(map(is_tracer, known)) else np  # NumPy compiles nothing
        values = xp.concatenate([xp.ravel(each) for each in known or [np.nan]])
        return jnp.asarray(xp.where((values == values[0]).all(), values[0], np.nan), float)

    def inside(self, wrapper: Any, **changes: Any) -> "Parts":
        """Return the parts of a `wrapper` around this algorithm, with `changes` to the fields."""
        return dataclasses.replace(self, layers=[wrapper, *self.layers], **changes)
