"""Which runs hold the same training."""

import json
import shutil

import pytest

from pola_eqx import run, sweep
from pola_eqx.runs.origins import origins_of
from tests.runs import stored
from tests.runs.helpers import PAIR
from tests.runs.hooked import pair

SMALL = {"updates": 1, "seeds": 2, "output.curves": False}


def trainings(folder, group="others"):
    return [groups[group].training for groups in origins_of(folder).values()]


def edited(folder, copy, old, new):
    text = (shutil.copytree(folder, copy) / "experiment.toml").read_text()
    assert old in text
    (copy / "experiment.toml").write_text(text.replace(old, new))
    return copy


@pytest.mark.slow
def test_a_training_is_its_seed_and_what_decides_it(tmp_path):
    vary = {"updates": [1, 2], "seed": [0, 1], "learner.outer_rate": [0.1, 0.2]}
    settings = {"seeds": 2, "output.curves": False}
    points = sweep(PAIR, vary, settings, out=tmp_path, quiet=True).points
    found = {
        (seed, label.rpartition("=")[2], origin["others"].training)
        for label, point in points.items()
        for seed, origin in origins_of(point.folder).items()
    }
    assert len(found) == len({training for *_, training in found}) == 3 * 2


@pytest.mark.slow
def test_modules_are_told_apart_by_their_first_weights_whatever_their_seeds(tmp_path):
    def train(name, seed, scale):
        run(pair(scale=scale), SMALL | {"seed": seed}, out=tmp_path / name, quiet=True)
        return trainings(tmp_path / name)

    first, later, wider = train("a", 0, 1.0), train("b", 1, 1.0), train("c", 1, 2.0)
    assert first[1] == later[0]
    assert len({*first, *later, *wider}) == 5
    record = json.loads((tmp_path / "a/run.json").read_text())
    del record["starts"][0]["origins"]  # as an earlier release left it
    (tmp_path / "a/run.json").write_text(json.dumps(record))
    assert trainings(tmp_path / "a") == first


@pytest.mark.slow
def test_agents_keep_their_training_through_runs_that_are_deleted(tmp_path):
    def train(name, **group):
        settings = SMALL | {f"group.old.{key}": value for key, value in group.items()}
        return origins_of(run(PAIR, settings, out=tmp_path / name, quiet=True).folder)

    first = train("first")
    second = train("second", from_run=str(tmp_path / "first"))
    shutil.rmtree(tmp_path / "first")
    third = train("third", from_run=str(tmp_path / "second"), from_seed=1)
    shutil.rmtree(tmp_path / "second")
    assert origins_of(tmp_path / "third") == third
    for seed in (0, 1):
        assert second[seed]["old"].training == first[seed]["others"].training
        assert third[seed]["old"].training == first[1]["others"].training
        met = {each["others"].training for each in (first[1], second[1], third[seed])}
        assert third[seed]["old"].met == third[seed]["others"].met == met


def test_an_earlier_folder_asks_its_source_or_else_has_one_training(tmp_path):
    source = shutil.copytree(stored.LAST / "tiny", tmp_path / "tiny")
    heir = shutil.copytree(stored.LAST / "from_run", tmp_path / "heir")
    stored.move_source(heir, "/study", str(tmp_path))
    first, second = trainings(stored.LAST / "tiny")
    assert trainings(heir, "veteran") == [first, second, first]
    assert len({first, second, *trainings(heir)}) == 5
    shutil.rmtree(source)
    assert len(set(trainings(heir, "veteran"))) == 1
    assert len(set(trainings(heir.rename(source), "veteran"))) == 1


def test_scoring_is_no_part_of_a_training_but_own_code_is(tmp_path):
    folder = stored.LAST / "subclasses"
    scored_more = edited(folder, tmp_path / "copy", "episodes = 8", "episodes = 9")
    assert trainings(scored_more) == trainings(folder)
    record = scored_more / "run.json"
    record.write_text(record.read_text().replace('"update": "', '"update": "0'))
    assert set(trainings(scored_more)).isdisjoint(trainings(folder))


@pytest.mark.slow
def test_this_release_repeats_the_training_of_an_earlier_one(tmp_path):
    run(stored.LAST / "files/constant.toml", {"updates": 1}, out=tmp_path, quiet=True)
    assert origins_of(tmp_path) == origins_of(stored.LAST / "constant")
