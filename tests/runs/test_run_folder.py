import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from tensorboardX.proto.event_pb2 import Event

from pola_eqx import RunError, load_population
from pola_eqx.runs.folder import locked
from tests.helpers import slow
from tests.runs.helpers import TINY, assert_identical, checkpoints, rows, saved_arrays, summary

STORED = Path(__file__).with_name("version_1")


@pytest.fixture
def stored(tmp_path):
    """A copy of the run folder that the first release wrote."""
    return Path(shutil.copytree(STORED, tmp_path / "stored"))


def contents(folder):
    return {p: p.read_bytes() for p in folder.rglob("*") if p.is_file() and p.name != ".lock"}


@pytest.mark.usefixtures("figures")
def test_a_run_leaves_its_experiment_metrics_figure_and_summary(cli, tmp_path):
    printed = cli("run", TINY, "seed=5").out
    (folder,) = (tmp_path / "runs").iterdir()
    table, result = rows(folder), summary(folder)
    index = [(int(row["update"]), int(row["seed"]), int(row["agent"])) for row in table]
    assert index == [(u, s, a) for u in (0, 4, 6) for s in (5, 6, 7) for a in (0, 1)]
    assert {"return", "inner_kl", "outer_kl", "entropy", "gradient_norm", "critic_loss"} < set(
        table[0]
    )
    for name in ("self_play", "vs_always_defect"):
        last = np.reshape([float(row[name]) for row in table[-6:]], (3, 2))
        assert result[name] == pytest.approx(last.mean(1))
        assert all(f"{score:.3f}" in printed for score in result[name])
    assert len(set(result["self_play"])) == 3
    assert result["levels"] == pytest.approx({"always_defect": 0, "always_cooperate": 0.33})
    assert min(result["compile_seconds"], result["train_seconds"]) > 0
    assert (folder / "learning_curve.png").read_bytes().startswith(b"\x89PNG")
    (start,) = json.loads((folder / "run.json").read_text())["starts"]
    assert all(start[name] for name in ("command", "devices", "versions"))

    cli("run", folder / "experiment.toml", "seed=6", "--out", "again")
    assert rows(tmp_path / "again")[:4] == table[2:6]
    table = load_population(folder, seed=6).agents.policy.table
    np.testing.assert_array_equal(table, saved_arrays(folder)["population.agents.policy.table"][1])


def test_extending_a_run_equals_a_longer_run(cli, tmp_path):
    cli("run", TINY, "updates=9", "--out", "long")
    cli("run", TINY, "--out", "extended")
    cli("resume", "extended", "updates=9")
    assert_identical(tmp_path / "extended", tmp_path / "long")
    assert "has finished its 9 updates" in cli("resume", "extended").out


@pytest.mark.slow
def test_training_past_annealing_warns_once(cli, tmp_path):
    ppo = "learner.kind=ppo", "learner.anneal_updates=2"
    assert "anneal_updates" not in cli("run", TINY, *ppo, "updates=2", "--out", "run").out
    annealed = load_population(tmp_path / "run").agents.policy.table
    warning = "PPO learns nothing after anneal_updates=2, when its rates reach 0, but updates=3."
    assert cli("resume", "run", "updates=3").out.count(warning) == 1
    np.testing.assert_array_equal(load_population(tmp_path / "run").agents.policy.table, annealed)
    assert cli("sweep", TINY, *ppo, "updates=3", "seed=0,3").out.count(warning) == 1


@pytest.mark.parametrize(
    "damage",
    [lambda content: content[:-9], lambda content: content[:-1] + b"\x07"],
    ids=["truncated", "one byte changed"],
)
def test_a_damaged_checkpoint_is_reported_and_the_one_before_is_used(cli, tmp_path, damage):
    cli("run", TINY, "updates=9", "--out", "whole")
    cli("run", TINY, "output.checkpoint_seconds=0", "--out", "hurt")
    _, latest = checkpoints(tmp_path / "hurt")
    latest.write_bytes(damage(latest.read_bytes()))
    with pytest.warns(UserWarning, match="is damaged"):
        assert load_population("hurt")[0].updates == 5
    printed = cli("resume", "hurt", "updates=9").out
    assert "is damaged" in printed
    assert "Resuming from update 5" in printed
    assert_identical(tmp_path / "hurt", tmp_path / "whole")


def test_a_stopped_run_can_be_ended_where_it_is(cli, tmp_path):
    cli("run", TINY, "--out", "run")
    expected = summary(tmp_path / "run")["self_play"]
    (tmp_path / "run/summary.json").unlink()
    lines = (tmp_path / "run/metrics.csv").read_text().splitlines(keepends=True)
    (tmp_path / "run/metrics.csv").write_text("".join(lines[:-6]))
    cli("resume", "run")
    assert summary(tmp_path / "run")["self_play"] == expected


@pytest.mark.slow
def test_a_version_1_folder_opens_and_continues(cli, stored):
    population = load_population(stored, seed=1)
    for name, leaf in (
        ("population.agents.policy.cell.weight_hh", population.agents.policy.cell.weight_hh),
        ("population.agents.critic.layers.0.bias", population.agents.critic.layers[0].bias),
    ):
        np.testing.assert_array_equal(leaf, saved_arrays(stored)[name][1])
    before = rows(stored)
    assert f"{np.mean(summary(stored)['self_play']):.3f}" in cli("report", stored).out
    cli("resume", stored, "updates=3")
    assert rows(stored)[: len(before)] == before
    assert load_population(stored).agents.learner_state.count.tolist() == [6, 6]


def test_what_would_change_or_lose_a_run_is_refused(refused, stored, tmp_path):
    before = contents(stored)
    assert "is not empty: continue it with" in refused("run", TINY, "--out", stored)
    assert "learner.outer_rate: cannot change" in refused("resume", stored, "learner.outer_rate=1")
    assert "already had 2" in refused("resume", stored, "updates=1")
    assert "not a run folder" in refused("resume", tmp_path / "typo")
    with locked(stored):
        assert "is busy" in refused("resume", stored)
        assert "is busy" in refused("run", TINY, "--out", stored)
    assert contents(stored) == before
    assert not (tmp_path / "typo").exists()
    with pytest.raises(RunError, match="seeds 0 to 1, and not 2"):
        load_population(stored, seed=2)

    experiment = stored / "experiment.toml"
    experiment.write_text(experiment.read_text().replace("discount = 0.96", "discount = 0.5"))
    assert "estimator.discount: update-0000000002" in refused("resume", stored, "updates=3")


@pytest.mark.parametrize(
    ("name", "edit", "message"),
    [
        ("metrics.csv", lambda text: text.replace(",", ";"), "damaged at line 2"),
        ("metrics.csv", lambda text: text.replace(",,", ",NA,"), "damaged at line 2"),
        ("metrics.csv", lambda text: text[: text.index("\n2,") + 1], "lacks the rows of update 2"),
        ("summary.json", lambda text: "{}", "makes it again"),
    ],
)
def test_a_damaged_file_is_named_before_anything_is_touched(refused, stored, name, edit, message):
    (stored / name).write_text(edit((stored / name).read_text()))
    before = contents(stored)
    assert message in refused("resume", stored, "updates=3")
    assert contents(stored) == before


def test_results_outlive_their_checkpoints_and_keep_their_own_bar(cli, refused, stored):
    shutil.rmtree(stored / "checkpoints")
    with (stored / "experiment.toml").open("a") as file:
        file.write("[success]\nself_play = 0.9\n")
    before = contents(stored)
    assert "already had 2" in refused("resume", stored, "updates=1")
    assert "0.9" not in cli("resume", stored).out.partition("In self-play")[2].split("Compiling")[0]
    assert contents(stored) == before


def test_a_later_format_is_refused_and_not_taken_for_damage(refused, stored):
    safetensors.numpy.save_file(
        saved_arrays(stored), checkpoints(stored)[-1], {"format_version": "2"}
    )
    assert "format version 2" in refused("resume", stored, "updates=3")


def test_a_non_finite_seed_is_reported_and_kept_while_the_others_go_on(cli, tmp_path):
    # At this growth the table overflows in the last update, for the seeds that start largest.
    growth = ["learner.kind=tests.helpers:Scale", "learner.factor=1.3e19", "policy.scale=1"]
    printed = cli("run", TINY, *growth, "updates=2", "seeds=6", "--out", "run").out
    result, arrays = summary(tmp_path / "run"), saved_arrays(tmp_path / "run")
    failed = [failure["seed"] for failure in result["failures"]]
    assert 0 < len(failed) < 6
    for failure in result["failures"]:
        cause = f"non-finite at update 2, in agent {failure['agents'][0]}"
        assert f"Seed {failure['seed']} of run went {cause}" in printed
    assert [score is None for score in result["self_play"]] == [seed in failed for seed in range(6)]
    assert arrays["update"].tolist() == [1 if seed in failed else 2 for seed in range(6)]
    assert np.isfinite(arrays["population.agents.policy.table"]).all()

    assert "every seed went non-finite" in cli("run", TINY, *growth, "seeds=6", status=2).err


@pytest.mark.parametrize(
    "size", ["estimator.batch=2e9", slow("game.rounds=1e7"), "devices.memory_gb=1e-6"]
)
def test_a_run_too_large_for_memory_is_refused_and_frees_its_folder(refused, tmp_path, size):
    message = refused("run", TINY, size, "--out", "run")
    assert "GB of memory" in message
    assert "Lower one of estimator.batch=" in message
    assert "or set estimator.episodes_at_once" in message
    assert {path.name for path in (tmp_path / "run").iterdir()} <= {".lock"}


def test_tensorboard_gets_the_same_scores(cli, tmp_path):
    cli("run", TINY, "output.tensorboard=true", "--out", "run")
    (log,) = (tmp_path / "run/tensorboard").iterdir()
    content, scores = log.read_bytes(), {}
    while content:  # each record is a length, a checksum, an event and a checksum
        length = int.from_bytes(content[:8], "little")
        event, content = Event.FromString(content[12 : 12 + length]), content[16 + length :]
        scores |= {(v.tag, event.step): v.simple_value for v in event.summary.value}
    assert scores["self_play/seed_2", 6] == pytest.approx(summary(tmp_path / "run")["self_play"][2])
