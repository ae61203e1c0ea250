"""The manual's Python runs."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest

from pola_eqx.runs.experiment import load_cases, load_experiment

ROOT = Path(__file__).parents[1]


def python_in(page):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    return code


def test_the_readme_example_trains_three_agents(capsys):
    names = {}
    exec(python_in("README.md"), names)
    assert names["state"].update == 5
    assert np.all(names["metrics"]["outer_kl"] > 0)
    assert len(capsys.readouterr().out.splitlines()[0].strip("[]").split()) == 3


def test_the_example_game_loads_from_an_experiment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "matching.py").write_text(python_in("docs/experiments.md"))
    setup = load_experiment("ipd", ["game.kind=matching:Matching", "game.prize=2"]).setup
    # Two agents who choose at random match half the time.
    np.testing.assert_allclose(setup.score(0, setup.start(0))["self_play"], 1, atol=0.05)


def test_the_mixed_example_trains_all_but_the_scripted_agent():
    names = {}
    exec(python_in("docs/populations.md"), names)
    assert (names["metrics"]["outer_kl"][-1] > 0).tolist() == [True, True, True, False]


@pytest.mark.parametrize("page", ["experiments", "populations", "games"])
def test_the_example_files_load(tmp_path, page):
    text = (ROOT / f"docs/{page}.md").read_text("utf-8")
    examples = re.findall(r"```toml\n(.*?)```", text, re.DOTALL)
    standalone = [each for each in examples if "from_run" not in each and "jaxmarl" not in each]
    assert standalone
    for example in standalone:
        (tmp_path / "example.toml").write_text(example)
        assert load_cases(str(tmp_path / "example.toml"))
