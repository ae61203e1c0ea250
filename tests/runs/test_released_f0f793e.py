"""Folders that release f0f793e made of `released/f0f793e/files`, and by update 4 in `ran_on`.

They were made in `/study`. So `from_run` names `/study/tiny`, until `copy` fills in the real path.
"""

import dataclasses
import json
import re
import shutil

import jax
import numpy as np
import pytest

from pola_eqx import load_population
from pola_eqx.core.state_dict import to_state_dict
from pola_eqx.runs.checkpoint import read_checkpoint, write_checkpoint
from pola_eqx.runs.computation import Computations
from pola_eqx.runs.folder import Run
from pola_eqx.runs.loading import open_trained
from pola_eqx.runs.origins import origins_of
from pola_eqx.runs.sameness import require_unchanged
from tests.helpers import slow, slow_except
from tests.runs import stored
from tests.runs.helpers import checkpoints, rows, saved_arrays
from tests.runs.stored import LAST

NAMES = sorted(folder.name for folder in (LAST / "ran_on").iterdir())
OWN_RULES = "selection", "subclasses"
# Scores that have been mended since: of a pool with three seats, and against a copy in `Jobs`.
MENDED = {
    "pool_groups": ("self_play", "vs_", "return", "entropy", "cooperation"),
    "own_game": ("vs_copy",),
}


def copy(name, tmp_path):
    folder = shutil.copytree(LAST / name, tmp_path / name)
    if name == "from_run":
        shutil.copytree(LAST / "tiny", tmp_path / "tiny")
        stored.move_source(folder, "/study", str(tmp_path))
    return folder


def unwrapped(arrays):
    """The arrays under the names that they had before `Fixed` held a game's own strategies."""
    return {re.sub(r"(options\.\d)\.policy", r"\1", name): array for name, array in arrays.items()}


@pytest.mark.parametrize("name", slow_except(NAMES, "own_game", "own_strategy", "python_strategy"))
def test_it_opens_whole_and_without_a_warning(name, capsys):
    saved = {k: v[0] for k, v in saved_arrays(LAST / name).items() if k.startswith("population")}
    trained = open_trained(LAST / name)
    for population in load_population(LAST / name), trained.population():
        assert jax.tree.leaves(population.agents.learner_state)
        np.testing.assert_equal(unwrapped(to_state_dict({"population": population})), saved)
    require_unchanged(trained, accept_changes=False)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("name", slow_except(NAMES, "own_game"))
def test_it_resumes_to_the_weights_of_its_release(name, cli, tmp_path):
    folder, expected = copy(name, tmp_path), LAST / "ran_on" / name
    origins = origins_of(folder)
    if name == "python_strategy":
        stored.train_with_coin(folder, 4)
    else:
        cli("resume", folder, "updates=4", *["--accept-changes"] * (name in OWN_RULES))
    assert origins_of(folder) == origins
    ours, theirs = unwrapped(saved_arrays(folder)), saved_arrays(expected)
    assert ours.keys() == theirs.keys()
    reloaded = to_state_dict({"population": load_population(folder)})
    np.testing.assert_equal(unwrapped(reloaded), {key: ours[key][0] for key in unwrapped(reloaded)})
    for key, array in theirs.items():
        np.testing.assert_allclose(ours[key], array, rtol=1e-3, atol=1e-5, err_msg=key)
    assert (
        (folder / "metrics.csv").read_text().startswith((LAST / name / "metrics.csv").read_text())
    )
    for column in (x for x in rows(expected)[0] if not x.startswith(MENDED.get(name, ()))):
        ours, theirs = ([float(r[column] or "nan") for r in rows(f)] for f in (folder, expected))
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-5, err_msg=column)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_the_tools_open_it(name, cli, tmp_path):
    folder = copy(name, tmp_path)
    cli("report", folder, "--out", "report")
    assert {row["update"] for row in rows(tmp_path / "report", "table.csv")} == {"2"}
    cli("league", folder, "--episodes", 8, "--out", "league")
    rewards = [float(row["reward"]) for row in rows(tmp_path / "league", "league.csv")]
    assert rewards and np.isfinite(rewards).all()


def with_other_digests(folder, *parts):
    """Spoil those parts of the digest, as another wording of the same programs does."""
    record = json.loads((folder / "run.json").read_text())
    record["starts"][0]["computation"]["digest"] |= dict.fromkeys(parts, "other")
    (folder / "run.json").write_text(json.dumps(record))
    return folder


@pytest.mark.parametrize("name", [slow("tiny"), slow("own_strategy"), "own_game"])
def test_without_an_own_rule_only_numbers_and_behaviour_must_match(name, cli, refused, tmp_path):
    folder = with_other_digests(copy(name, tmp_path), "start", "update", "score")
    printed = cli("resume", folder).out
    assert printed.count("of an earlier release: the changelog") == 1
    assert "has finished" in printed and "Warning" not in printed

    saved = read_checkpoint(checkpoints(folder)[-1])
    behaviour = saved.behaviour | {"game": [x + 1 for x in saved.behaviour["game"]]}
    write_checkpoint(folder / "checkpoints", dataclasses.replace(saved, behaviour=behaviour))
    with_other_digests(folder, "numbers")
    assert "learner or hooks and its game" in refused("resume", folder)


@pytest.mark.slow
def test_rules_take_an_earlier_run_whose_next_start_is_checked_in_full(cli, refused, tmp_path):
    folder = with_other_digests(copy("tiny", tmp_path), "update")
    assert "earlier release" in cli("rules", folder, "--trials", 2, "--stages", 2).out
    assert "earlier release" in cli("resume", folder, "updates=3").out
    assert "earlier release" not in cli("resume", folder).out
    record = folder / "run.json"
    record.write_text(record.read_text().replace('"update": "', '"update": "0'))
    assert "changed its update" in refused("resume", folder)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "own"), [("selection", "Takeover"), ("subclasses", "Resampled")])
def test_own_training_code_needs_equal_digests_or_acceptance(name, own, cli, refused, tmp_path):
    folder = with_other_digests(copy(name, tmp_path), "update")
    assert f"whether tests.runs.stored:{own} has changed" in refused("resume", folder, "updates=3")
    assert "That was accepted" in cli("resume", folder, "--accept-changes").out

    experiment = Run.open(folder).experiment
    record = json.loads((folder / "run.json").read_text())
    record["starts"][0]["computation"]["digest"] |= Computations().digest(experiment)
    (folder / "run.json").write_text(json.dumps(record))
    assert "Warning" not in cli("resume", folder).out


def test_a_score_against_a_copy_stays_empty_where_a_new_run_is_refused_it(cli, refused, tmp_path):
    printed = cli("resume", copy("own_game", tmp_path), "updates=3").out
    assert "cells of vs_copy" in printed and "declare `symmetric`" in printed
    assert {(x["update"], bool(x["vs_copy"])) for x in rows(tmp_path / "own_game")} == {
        ("0", True),
        ("1", True),
        ("2", True),
        ("3", False),
    }
    assert "declare `symmetric`" in refused("run", LAST / "files/own_game.toml", "--out", "new")
