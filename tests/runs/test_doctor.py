import re
import sys
from functools import partial
from pathlib import Path

import jax.numpy as jnp
import pytest

from pola_eqx import ContributionGame, Naive, Population, Sampled, assert_does_not_grow, diagnose
from tests.helpers import KEY, Mixer

EXTENDING = (Path(__file__).parents[2] / "docs/extending.md").read_text("utf-8")
PAGE = EXTENDING.split("\n## Quick compiling\n")[1]


class Looping(ContributionGame):
    def rewards(self, actions):
        return jnp.stack([jnp.where(actions[i] > 0, -1.0, 0) for i in range(self.agents)])


def update(kind, agents, rounds=3):
    game, learner = kind(agents=agents, rounds=rounds), Naive(estimator=Sampled(batch=2))
    population = learner.init(game, Population.create(game, policy=Mixer, key=KEY), KEY)
    return learner.step, game, population, KEY


@pytest.mark.slow
def test_a_loop_over_agents_and_a_python_float_are_found():
    found = diagnose(partial(update, Looping), agents=(3, 5), rounds=(3, 5))
    assert {name: growth.grows for name, growth in found.growth.items()} == {
        "agents": True,
        "rounds": False,
    }
    ((file, line),) = found.growth["agents"].lines
    assert "for i in range(self.agents)" in Path(file).read_text().splitlines()[line - 1]
    assert found.python_floats == ["Mixer.temperature"]
    assert found.equations == found.growth["rounds"].equations[0] > 100
    assert found.memory_bytes > 0


def test_the_assertion_fails_only_on_growth():
    assert_does_not_grow(partial(update, ContributionGame), agents=(3, 5))
    with pytest.raises(AssertionError, match=r"for i in range\(self.agents\)"):
        assert_does_not_grow(partial(update, Looping), agents=(3, 5))
    for sizes in ({}, {"agents": (5, 5)}):
        with pytest.raises(ValueError, match="size"):
            assert_does_not_grow(partial(update, Looping), **sizes)


@pytest.mark.slow
def test_the_manuals_faulty_classes_get_the_manuals_diagnosis(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    faulty, own_test = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    (tmp_path / "faulty.py").write_text(faulty)
    (command,) = re.findall(r"\$ pola-eqx (doctor .*)", PAGE)
    printed = cli(*command.split()).out
    assert re.search(r"agents: GROWS.*\n.*faulty.py:\d+ .*for i in range", printed)
    assert "game.rounds: does not grow" in printed
    free, recompiling = printed.split("needs no compiling for")[1].split("compiles anew for")
    assert "learner.outer_rate" in free and "game.factor" not in recompiling
    assert "policy.temperature" in recompiling and "Tempered.temperature" in printed

    names = {}
    exec(own_test, names)
    names["test_the_update_does_not_grow"]()
