"""The manual's Python runs."""

import re
import subprocess
import sys

import numpy as np
import pytest

from pola_eqx.config.experiment import load_cases
from tests.runs.helpers import ROOT, make_experiment, summary


def blocks(page, language="python"):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def python_in(page):
    (code,) = blocks(page)
    return code


def test_the_readme_example_trains_three_agents(capsys):
    names = {}
    exec(python_in("README.md"), names)
    assert names["state"].update == 5
    assert np.all(names["metrics"]["outer_kl"] > 0)
    assert len(capsys.readouterr().out.splitlines()[0].strip("[]").split()) == 3


def test_the_own_classes_are_typed_and_learn_under_make(tmp_path):
    for code in [*blocks("docs/extending.md"), *blocks("docs/extending.md", "toml")]:
        (tmp_path / code.split()[1]).write_text(code)
    modules = list(tmp_path.glob("*.py"))
    assert len(modules) == 3
    pyright = [sys.executable, "-m", "pyright", "--pythonpath", sys.executable, *modules]
    subprocess.run(pyright, cwd=ROOT, check=True)

    result = make_experiment(tmp_path / "own.toml", f"--out {tmp_path / 'run'}")
    assert result.returncode == 0, result.stderr
    assert min(summary(tmp_path / "run")["self_play"]) > 1.9  # of a prize of 2


def test_the_list_and_the_population_make_the_same_update():
    start, before, after = blocks("docs/from_a_list.md")
    names = {}
    exec(start, names)
    first = names["population"].agents.policy.table
    exec(before + after, names)
    tables = names["population"].agents.policy.table
    np.testing.assert_allclose(
        [each["policy"].table for each in names["states"]], tables, atol=1e-5
    )
    assert np.abs(tables - first).max() > 0.01


def test_the_mixed_example_trains_all_but_the_scripted_agent():
    names = {}
    exec(python_in("docs/populations.md"), names)
    assert (names["metrics"]["outer_kl"][-1] > 0).tolist() == [True, True, True, False]


@pytest.mark.parametrize("page", ["experiments", "populations", "games"])
def test_the_example_files_load(tmp_path, page):
    examples = blocks(f"docs/{page}.md", "toml")
    standalone = [each for each in examples if "from_run" not in each and "jaxmarl" not in each]
    assert standalone
    for example in standalone:
        (tmp_path / "example.toml").write_text(example)
        assert load_cases(str(tmp_path / "example.toml"))
