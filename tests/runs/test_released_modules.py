"""Folders of release 2bffb55 that name classes and fields: `stored.py` made them, to update 2.

`released/ran_on` has what that release made of them by update 4.
"""

import dataclasses
import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

from pola_eqx import Exact, evaluate, load_population, run
from pola_eqx.core.state_dict import to_state_dict
from pola_eqx.runs.loading import open_trained
from pola_eqx.runs.serialization import deserialize
from pola_eqx.runs.upgrade import upgraded_record
from tests.helpers import slow_except
from tests.runs import stored
from tests.runs.helpers import rows, saved_arrays

RELEASED = Path(__file__).with_name("released")
NAMES = [*stored.FROM_PYTHON, "file_hook", "file_trial", "file_ppo"]


@pytest.mark.parametrize("name", NAMES)
def test_it_opens_with_its_learner_state_and_no_warning(name, capsys):
    saved = {
        k: v[0] for k, v in saved_arrays(RELEASED / name).items() if k.startswith("population")
    }
    for population in load_population(RELEASED / name), open_trained(RELEASED / name).population():
        assert jax.tree.leaves(population.agents.learner_state)
        np.testing.assert_equal(to_state_dict({"population": population}), saved)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("name", slow_except(NAMES, "python_equal_rules", "file_ppo"))
def test_it_resumes_to_the_numbers_of_its_release(name, cli, tmp_path):
    folder, expected = tmp_path / name, RELEASED / "ran_on" / name
    shutil.copytree(RELEASED / name, folder)
    if name in stored.FROM_PYTHON:
        stored.train(name, folder, 4)
    else:
        cli("resume", folder, "updates=4")
    ours, theirs = saved_arrays(folder), saved_arrays(expected)
    assert ours.keys() == theirs.keys()
    for key, array in theirs.items():
        # Equal rules were once saved as one.
        array = np.broadcast_to(array, ours[key].shape) if ".kinds." in key else array
        np.testing.assert_allclose(ours[key], array, rtol=1e-3, atol=1e-5, err_msg=key)
    columns = rows(expected)[0].keys() - {"name"}
    if name in ("python_equal_rules", "file_hook"):  # their release ignored the hook's discount
        game, exact = open_trained(folder).game(), Exact(discount=0.96 * 0.9**4)
        scores = evaluate(game, load_population(folder), jax.random.key(0), estimator=exact)
        for column in scores:
            last = [float(row[column]) for row in rows(folder) if row["update"] == "4"]
            np.testing.assert_allclose(last, scores[column], rtol=1e-3, atol=1e-5, err_msg=column)
        columns -= scores.keys()
    for column in columns:
        ours, theirs = ([float(r[column] or "nan") for r in rows(f)] for f in (folder, expected))
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-5, err_msg=column)


@pytest.mark.slow
def test_the_call_that_began_a_run_keeps_its_earlier_defaults_and_says_so(tmp_path, capsys):
    folder = Path(shutil.copytree(RELEASED / "file_ppo", tmp_path / "run"))
    expected = saved_arrays(RELEASED / "ran_on/file_ppo")["population.agents.policy.table"]
    for updates in (3, 4):  # the first call writes the newer keys into the folder
        run(RELEASED / "ppo.toml", {"updates": updates}, out=folder)
        assert "keeps every_seat=False, clock=False" in capsys.readouterr().out
    resumed = saved_arrays(folder)["population.agents.policy.table"]
    np.testing.assert_allclose(resumed, expected, atol=1e-5)

    run(RELEASED / "ppo.toml", {"updates": 4}, out=tmp_path / "new")
    anew = saved_arrays(tmp_path / "new")["population.agents.policy.table"]
    assert np.abs(anew - expected).max() > 0.01


def test_every_class_that_a_folder_can_hold_is_found_with_its_fields():
    for name, stored_fields in json.loads((RELEASED / "classes.json").read_text()).items():
        fields = dataclasses.fields(deserialize(upgraded_record({"name": name})))
        assert set(stored_fields) <= {field.name for field in fields}, name
        for field in fields:
            has_default = (field.default, field.default_factory) != (dataclasses.MISSING,) * 2
            assert field.name in stored_fields or has_default, (name, field.name)
