"""Norms: how an action changes the donor's reputation (Ohtsuki and Iwasa, 2004)."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from pola_eqx.core.settings import Scalar, Setting
from pola_eqx.errors import SettingError
from pola_eqx.games.repeated.matrix import as_table

# The chance of a good label. On every axis, 0 is bad or refusing and 1 is good or giving.
Norm = Float[Array, "donor=2 recipient=2 action=2"]
# Public labels have one observer. With private ones, every agent is an observer.
Labels = Bool[Array, "observer agent"]


def _leading(good_gives: int, bad_gives: int, bad_refuses: int) -> list[list[list[int]]]:
    """One of the leading eight. They differ only in how they judge a meeting with the bad."""
    return [[[bad_refuses, bad_gives], [0, 1]], [[1, good_gives], [0, 1]]]


NORMS = {
    "none": [[[1, 1], [1, 1]]] * 2,
    "stern_judging": _leading(0, 0, 1),
    "simple_standing": _leading(1, 1, 1),
    "image_scoring": [[[0, 1], [0, 1]]] * 2,
    "shunning": [[[0, 0], [0, 1]]] * 2,
    "L1": _leading(1, 1, 0),
    "L2": _leading(0, 1, 0),
    "L3": _leading(1, 1, 1),
    "L4": _leading(1, 0, 1),
    "L5": _leading(0, 1, 1),
    "L6": _leading(0, 0, 1),
    "L7": _leading(1, 0, 0),
    "L8": _leading(0, 0, 0),
}


def as_norm(norm: Any) -> Norm:
    """The table of a norm, which may be given by name."""
    table = as_table(norm, "norm", NORMS)
    if table.shape != (2, 2, 2):
        expected = "2 x 2 x 2 chances, by [donor][recipient][action]"
        raise SettingError("norm", f"expected {expected}, got a shape of {list(table.shape)}")
    Setting(minimum=0, maximum=1).check("norm", table)
    return table


def with_errors(norm: Norm, assessment_error: Scalar) -> Norm:
    """The chance of a good label, if a verdict is by chance turned round."""
    return assessment_error + (1 - 2 * assessment_error) * norm


def opinions(labels: Labels, about: Int[Array, "agent _"]) -> Bool[Array, "agent _"]:
    """The label that each agent has for those in its row of `about`."""
    return labels[0][about] if len(labels) == 1 else jnp.take_along_axis(labels, about, axis=1)


def assess(
    norm: Norm,
    labels: Labels,
    recipients: Int[Array, " agent"],
    gave: Bool[Array, " agent"],
    key: PRNGKeyArray,
) -> Labels:
    """Each observer's verdict on each donor, from its own labels of the donor and the recipient."""
    verdicts = labels, labels[:, recipients], jnp.broadcast_to(gave, labels.shape)
    donor, recipient, action = (each.astype(int) for each in verdicts)
    return jax.random.uniform(key, labels.shape) < norm.ravel()[4 * donor + 2 * recipient + action]
