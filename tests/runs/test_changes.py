"""A run whose devices or versions have changed since it last trained, or whose learner is gone."""

import json
import sys

import equinox as eqx
import numpy as np
import pytest

from pola_eqx import SettingError, load_population
from tests.helpers import slow
from tests.runs.helpers import TINY, saved_arrays

LEARNER = """
import equinox as eqx
import jax.numpy as jnp

from pola_eqx import Learner


class Drift(Learner):
    action_values = True
    speed: float = 1.0

    def initial_state(self, game, agent, key):
        return jnp.zeros(3)

    def improve(self, game, agent, others, seat, key):
        return eqx.tree_at(lambda a: a.policy.table, agent, agent.policy.table + 0.1), {}
"""


@pytest.fixture
def edit(cli, tmp_path, monkeypatch):
    """Trains `run` under a user's learner. Changes a module, as a new process would find it."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        sys.modules.pop("drift", None)

    def edit(name, text):
        forget()
        if text is None:
            (tmp_path / name).unlink()
        else:
            (tmp_path / name).write_bytes(text.encode())

    edit("drift.py", LEARNER)
    own = "group.own.learner.kind=drift:Drift", "learner.kind=frozen"
    cli("run", TINY, *own, "seeds=1", "updates=1", "--out", "run")
    yield edit
    forget()


@pytest.mark.slow
def test_other_devices_and_versions_are_told_and_recorded(cli, tmp_path):
    cli("run", TINY, "updates=1", "--out", "run")
    assert "Warning" not in cli("resume", "run", "updates=2").out

    record = tmp_path / "run/run.json"
    content = json.loads(record.read_text())
    content["starts"][-1]["devices"] = ["cpu"] * 7
    content["starts"][-1]["versions"]["jax"] = "0.1"
    record.write_text(json.dumps(content))
    printed = cli("resume", "run", "updates=3").out
    (environment,) = json.loads(record.read_text())["starts"][-1]["changes"]
    assert "devices 7 cpu, now " in environment and "jax 0.1, now " in environment
    assert f"Warning: {environment}" in printed


@pytest.mark.slow
@pytest.mark.parametrize("has_outlines", [True, slow(False)], ids=["new folder", "released folder"])
def test_agents_outlive_their_learner(cli, refused, edit, tmp_path, capsys, has_outlines):
    saved, record = saved_arrays(tmp_path / "run"), tmp_path / "run/run.json"
    if not has_outlines:
        content = json.loads(record.read_text())
        del content["outlines"]
        record.write_text(json.dumps(content))
    state = load_population("run").agents.learner_state
    assert state is not None
    for text in (
        LEARNER.replace("speed", "pace"),
        LEARNER.replace("zeros(3)", "zeros(4)"),
        LEARNER + "undefined_name",
        None,
    ):
        edit("drift.py", text)
        agents = load_population("run").agents
        assert ("without their learners' state" in capsys.readouterr().out) != has_outlines
        assert eqx.tree_equal(agents.learner_state, state if has_outlines else None)
        np.testing.assert_array_equal(
            agents.policy.table, saved["population.agents.policy.table"][0]
        )
        assert agents.critic.options[0].table.shape[-1] == 2  # a value for each action
    assert "seed 0, agent 1" in cli("probe", "run").out
    assert "cannot import drift" in refused("resume", "run", "updates=2")

    if not has_outlines:
        experiment = tmp_path / "run/experiment.toml"
        experiment.write_text(experiment.read_text().replace('"tabular"', '"gone:Policy"'))
        with pytest.raises(SettingError, match=r"policy\.kind: cannot import gone"):
            load_population("run")
