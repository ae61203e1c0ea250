"""A run whose code, devices or versions have changed since it last trained."""

import json
import sys

import numpy as np
import pytest

from pola_eqx import SettingError, load_population
from tests.runs.helpers import TINY, saved_arrays

LEARNER = """
import equinox as eqx
import jax.numpy as jnp

from drift_size import SIZE
from pola_eqx import Learner


class Drift(Learner):
    action_values = True
    speed: float = 1.0

    def initial_state(self, game, agent, key):
        return jnp.zeros(3)

    def improve(self, game, agent, others, seat, key):
        return eqx.tree_at(lambda a: a.policy.table, agent, agent.policy.table + SIZE), {}
"""


@pytest.fixture
def edit(cli, tmp_path, monkeypatch):
    """Trains `run` under a user's learner. Changes a module, as a new process would find it."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        for module in ("drift", "drift_size"):
            sys.modules.pop(module, None)

    def edit(name, text):
        forget()
        if text is None:
            (tmp_path / name).unlink()
        else:
            (tmp_path / name).write_bytes(text.encode())

    edit("drift.py", LEARNER)
    edit("drift_size.py", "SIZE = 0.1")
    own = "group.own.learner.kind=drift:Drift", "learner.kind=frozen"
    cli("run", TINY, *own, "seeds=1", "updates=1", "--out", "run")
    yield edit
    forget()


def test_changed_code_devices_and_versions_are_told_and_recorded(cli, edit, tmp_path):
    record = tmp_path / "run/run.json"
    edit("drift.py", LEARNER.replace("\n", "\r\n"))
    assert "Warning" not in cli("resume", "run", "updates=2").out

    edit("drift_size.py", "SIZE = 0.2")
    content = json.loads(record.read_text())
    content["starts"][-1]["devices"] = ["cpu"] * 7
    content["starts"][-1]["versions"]["jax"] = "0.1"
    record.write_text(json.dumps(content))
    printed = cli("resume", "run", "updates=3").out
    code, environment = json.loads(record.read_text())["starts"][-1]["changes"]
    assert code.startswith(f"{tmp_path / 'drift_size.py'} has changed")
    assert "devices 7 cpu, now " in environment and "jax 0.1, now " in environment
    assert f"Warning: {code}\nWarning: {environment}" in printed


def test_agents_outlive_their_learner(cli, refused, edit, tmp_path, capsys):
    saved = saved_arrays(tmp_path / "run")
    assert load_population("run").agents.learner_state is not None
    for text in (
        LEARNER.replace("speed", "pace"),
        LEARNER.replace("zeros(3)", "zeros(4)"),
        LEARNER + "undefined_name",
        None,
    ):
        edit("drift.py", text)
        agents = load_population("run").agents
        assert "without their learners' state" in capsys.readouterr().out
        assert agents.learner_state is None
        np.testing.assert_array_equal(
            agents.policy.table, saved["population.agents.policy.table"][0]
        )
        assert agents.critic.options[0].table.shape[-1] == 2  # a value for each action
    assert "seed 0, agent 1" in cli("probe", "run").out
    assert "cannot import drift" in refused("resume", "run", "updates=2")

    experiment = tmp_path / "run/experiment.toml"
    experiment.write_text(experiment.read_text().replace('"tabular"', '"gone:Policy"'))
    with pytest.raises(SettingError, match=r"policy\.kind: cannot import gone"):
        load_population("run")
