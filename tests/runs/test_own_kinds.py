import sys

import jaxtyping
import pytest

from pola_eqx import load_population
from tests.runs.helpers import TINY, rows

MISSHAPEN = """
import jax.numpy as jnp
from jaxtyping import Array, Float

from pola_eqx import Network


class Policy(Network):
    def __init__(self, observation_space, outputs, *, key):
        pass

    def __call__(self, memory: None, observation: Float[Array, "99"]):
        return None, jnp.zeros(2)
"""


@pytest.mark.slow
def test_a_users_game_policy_and_learner_run_from_a_file(cli, refused, tmp_path):
    own = [
        "game.kind=tests.helpers:Countdown",
        "game.length=2",
        "critic.kind=tests.helpers:Mixer",
        "critic.temperature=2",
        "learner.kind=tests.helpers:Scale",
        "learner.factor=0",
    ]
    cli("run", TINY, *own, "--out", "own")
    assert {(row["ones"], row["size"]) for row in rows(tmp_path / "own")} == {
        ("1.0", ""),
        ("1.0", "0.0"),
    }
    assert load_population("own")[0].critic.temperature == 2
    assert "game.length: expected a whole number" in refused("run", TINY, own[0], "game.length=x")
    assert "takes no estimator" in refused("run", TINY, *own, "estimator.batch=3")
    assert "rewards of shape (1,)" in refused("run", TINY, "game.kind=tests.helpers:ShortChanged")


OWN_LEARNERS = """
from __future__ import annotations

import dataclasses
from typing import Annotated

import equinox as eqx

from pola_eqx import Learner, Sampled, Scalar, Setting, as_scalar


class Forgetful(Learner):
    estimator: Sampled
    rate: Annotated[Scalar, Setting("", 0)] = eqx.field(default=1.0, converter=as_scalar)

    def improve(self, game, agent, others, seat, key):
        return dataclasses.replace(agent, learner_state=self.rate), {}


class Unconverted(Forgetful):
    care: Scalar = 1.0
"""


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("learner.rate=-1", "learner.rate: must be at least 0"),
        ("estimator.kind=exact", "takes only Sampled"),
        ("updates=1", "initial_state"),
        ("learner.kind=own_learners:Unconverted", "learner.care: is an array"),
    ],
)
def test_mistakes_around_a_users_learner(refused, tmp_path, monkeypatch, override, message):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "own_learners.py").write_text(OWN_LEARNERS)
    (tmp_path / "own.toml").write_text(
        'learner.kind = "own_learners:Forgetful"\npolicy.kind = "tabular"'
    )
    assert message in refused("run", "own.toml", override)


def test_a_users_metric_cannot_replace_a_score(refused):
    assert "'self_play' is taken" in refused("run", TINY, "learner.kind=tests.helpers:Boaster")


def test_a_users_module_is_shape_checked(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "misshapen.py").write_text(MISSHAPEN)
    with pytest.raises(jaxtyping.TypeCheckError, match=r"Policy\.__call__: observation must be"):
        cli("show", TINY, "policy.kind=misshapen:Policy")


def test_a_users_learner_keeps_state_in_arrays_only(cli, refused, tmp_path):
    counter = "learner.kind=tests.helpers:Counter"
    cli("run", TINY, counter, "--out", "counted")
    assert rows(tmp_path / "counted")[-1]["count"] == "6.0"
    assert "learner_state, which must be an array" in refused(
        "run", TINY, counter, "learner.in_python=true"
    )


def test_a_users_game_is_checked_before_anything_traces_it(refused):
    assert "use jnp.where" in refused("run", TINY, "game.kind=tests.helpers:Branching")
