"""A result belongs to the code and the settings that it names."""

import dataclasses
import json
import shutil
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pola_eqx as pe
from pola_eqx.config.experiment import load_experiment
from pola_eqx.evaluation.score_names import Score
from pola_eqx.launch import process
from pola_eqx.launch.analysing import common_game
from pola_eqx.runs.atomic import replacing
from pola_eqx.runs.behaviour import behaviour_of
from pola_eqx.runs.computation import Computations
from pola_eqx.runs.folder import Run, locked
from pola_eqx.runs.sameness import changed_parts
from pola_eqx.runs.serialization import deserialize
from pola_eqx.runs.sweep import Sweep
from tests.helpers import population_for
from tests.runs.helpers import PAIR, finish, python, rows
from tests.runs.hooked import pair

GAME = """import jax.numpy as jnp
from pola_eqx import ContributionGame
from helper import PAY
class Flat(ContributionGame):
    def rewards(self, actions):
        return jnp.full(self.agents, PAY)
"""
STUDY = """updates = 1
game = { kind = "my_game:Flat", rounds = 2 }
policy.kind = "tabular"
critic.kind = "none"
learner.kind = "frozen"
evaluation.episodes = 2
"""


@pytest.fixture(autouse=True)
def real_tracing(unshared, monkeypatch):
    """Other tests share traces among their runs, which is what these show to be safe without."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)


def write_study(folder, pay):
    folder.mkdir(exist_ok=True)
    for name, text in {"my_game.py": GAME, "helper.py": f"PAY = {pay}", "s.toml": STUDY}.items():
        (folder / name).write_text(text)
    return folder / "s.toml"


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_an_edit_is_refused_by_every_command_until_it_is_accepted(cli, refused, tmp_path):
    study, out = write_study(tmp_path / "study", 1.0), tmp_path / "out"
    cli("run", study, "--out", out)
    (study.parent / "my_game.py").write_text(f"# a comment\n{GAME}")
    assert "has finished" in cli("resume", out).out

    write_study(study.parent, 100.0)
    before = files_of(out)
    for command in ["resume", out], ["resume", out, "updates=2"]:
        assert "changed its scores" in refused(*command)
    for command in "league", "exploit", "probe", "watch":
        assert "the game of" in (message := refused(command, out)) and "--accept-changes" in message
    with pytest.raises(pe.RunError, match="accept_changes=True"):
        pe.run(study, out=out)
    assert files_of(out) == before
    assert len(pe.load_population(out)) == 2

    assert "as it is now" in cli("probe", out, "--accept-changes").out
    assert "those of the earlier code" in cli("resume", out, "--accept-changes").out
    assert "changed its scores" in refused("resume", out)
    cli("resume", out, "updates=2", "--accept-changes")
    assert [float(row["self_play"]) for row in rows(out)][::2] == [1, 1, 100]
    record = json.loads((out / "run.json").read_text())
    assert "accepted" in record["starts"][-1]["changes"][0] and record["accepted"]
    assert "has finished" in cli("resume", out).out


@pytest.mark.slow
def test_two_studies_each_train_their_own_modules_of_one_name(tmp_path):
    studies = [write_study(tmp_path / name, pay) for name, pay in (("a", 1.0), ("b", 100.0))]
    games = [load_experiment(str(study)).setup.game for study in [*studies, studies[0]]]
    assert [game.rewards(jnp.zeros(2, int))[0] for game in games] == [1, 100, 1]
    for name in "my_game.py", "helper.py":
        (studies[1].parent / name).unlink()
    with pytest.raises(pe.SettingError, match="cannot import my_game"):
        load_experiment(str(studies[1]))


PAYOFFS = {"table": np.array([[0.0, 3.0], [-1.0, 2.0]])}


class Global(pe.ContributionGame):
    def rewards(self, actions):
        return jnp.asarray(PAYOFFS["table"])[actions, actions[::-1]]


@pytest.mark.slow
def test_a_notebook_that_changes_a_global_gets_no_old_trace(tmp_path, monkeypatch):
    def train(out):
        modules = pair(game=Global(rounds=2), learner=pe.Naive(estimator=pe.Sampled(batch=2)))
        return pe.run(modules, {"updates": 1}, out=tmp_path / out, quiet=True).summary["self_play"]

    (first,) = train("first")
    monkeypatch.setitem(PAYOFFS, "table", PAYOFFS["table"] + 100)
    with pytest.raises(pe.RunError, match="changed its update and its scores"):
        train("first")
    assert train("second") == pytest.approx([first + 100], abs=1)


SCRIPT = """import sys
import pola_eqx as pe

class Flat(pe.ContributionGame):
    def rewards(self, actions):
        return 0 * actions + PAY

game = Flat(rounds=2)
agents = lambda key: pe.Population.create(game, policy=pe.Tabular, key=key)
settings = {"updates": 1, "evaluation.episodes": 2}
try:
    pe.run(pe.Modules(game, pe.Frozen(), agents), settings, out=sys.argv[1])
except pe.RunError as error:
    sys.exit(str(error))
"""


@pytest.mark.slow
def test_a_script_is_known_again_by_another_process_until_it_is_edited(tmp_path):
    def run(pay, status=0):
        (tmp_path / "script.py").write_text(SCRIPT.replace("PAY", pay))
        return finish(python(tmp_path / "script.py", tmp_path / "out"), status)

    run("1.0")
    assert "has finished" in run("1.0  # a comment")
    assert "changed its scores" in run("2.0", status=1)


@pytest.mark.slow
def test_the_digest_ignores_devices_and_caches_and_sees_numbers():
    def digest(*overrides):
        return Computations().digest(load_experiment(str(PAIR), overrides))

    first = digest()
    assert digest("devices.split=agents", "seeds=3", "updates=7") == first
    jax.clear_caches()
    assert digest() == first
    changed = digest("game.factor=1.5").items() - first.items()
    assert [part for part, _ in changed] == ["numbers"]


@pytest.mark.slow
def test_behaviour_sees_what_is_done_and_not_how():
    class Doubled(pe.ContributionGame):
        def rewards(self, actions):
            return (2 * super().rewards(actions)) / 2

    class Bonus(pe.ContributionGame):
        def rewards(self, actions):
            return super().rewards(actions) + 0.01 * (actions == 1).all()

    class Louder(pe.Tabular):
        def __call__(self, memory, observation):
            return None, 1.01 * super().__call__(memory, observation)[1]

    def behaviour(game=pe.ContributionGame, policy=pe.Tabular):
        game = game(agents=5, rounds=3)
        return behaviour_of(game, population_for(game, policy=policy, critic=None))

    before = behaviour()
    assert changed_parts(before, behaviour(Doubled)) == []
    assert changed_parts(before, behaviour(Bonus)) == ["game"]
    assert changed_parts(before, behaviour(policy=Louder)) == ["networks"]
    assert changed_parts(before | {"chance": [0.0]}, behaviour(Bonus)) is None


class Mine(pe.AdvantageAlignment):
    def shaped(self, estimates):
        return self.shaping_decay * estimates.advantages


def test_the_record_keeps_settings_without_effect_and_a_subclass_may_use_any(tmp_path):
    base = tmp_path / "base.toml"
    base.write_text(
        'learner = { kind = "advantage_alignment", form = "loqa", shaping_decay = 0.5 }'
    )
    experiment = load_experiment(str(base), ["learner.form=mean"])
    assert "learner.shaping_decay" in experiment.ignored
    Sweep({"": experiment}).create(tmp_path / "run")
    copy = shutil.copy(tmp_path / "run/experiment.toml", tmp_path / "copy.toml")
    for again in Run.open(tmp_path / "run").experiment, load_experiment(str(copy)):
        assert again.setup.learner.shaping_decay == 0.5
        assert again.resolved.settings == experiment.resolved.settings

    given = ["learner.form=mean", "learner.shaping_decay=0.25"]
    with pytest.raises(pe.SettingError, match="shaping_decay: would be ignored"):
        load_experiment(str(base), given)
    own = load_experiment(str(base), [f"learner.kind={__name__}:Mine", *given])
    assert own.settings["learner.shaping_decay"] == 0.25


class Links(pe.Graph):
    partner: jax.Array

    def neighbours(self, agent, agents):
        return self.partner[agent][None], jnp.ones(1, bool)


class Rewire(pe.Hook):
    def change(self, now):
        parts = jnp.array([2, 3, 0, 1]), jnp.array(1.5)
        return eqx.tree_at(lambda now: (now.learner.graph.partner, now.game.factor), now, parts)


@pytest.mark.slow
def test_scores_and_tools_see_the_graph_and_the_game_that_a_hook_left(tmp_path):
    game = pe.ContributionGame(rounds=2, factor=1.25)

    def two_cooperators_and_two_defectors(key):
        population = pe.Population.create(game, policy=pe.Tabular, count=4, key=key)
        table = jnp.zeros((4, 5, 2)).at[:2, :, 1].set(30).at[2:, :, 0].set(30)
        return eqx.tree_at(lambda each: each.agents.policy.table, population, table)

    pool = pe.Pool(pe.Frozen(), graph=Links(jnp.array([1, 0, 3, 2])))
    modules = pe.Modules(game, pool, two_cooperators_and_two_defectors, hooks=[Rewire()])
    settings = {"updates": 1, "evaluation.episodes": 8, "output.keep_every": 1}
    results = pe.run(modules, settings, out=tmp_path / "run", quiet=True)
    scores = results.summary["agent_scores"]["self_play"][0]
    assert scores == pytest.approx([-0.25, -0.25, 0.75, 0.75], abs=1e-4)
    for update, expected in (0, 0.125), (1, 0.25):
        table = pe.league(results.folder, update=update, episodes=2, out=tmp_path, quiet=True)
        own = table["reward"][table["against"] == "own seed"][0]
        assert own == pytest.approx(expected, abs=1e-4)


def test_a_hook_cannot_set_the_update(tmp_path):
    class Rewind(pe.Hook):
        def start(self, now):
            return dataclasses.replace(now, update=now.update + 5)

    with pytest.raises(pe.SettingError, match=r"Rewind\.start: cannot change update"):
        pe.run(pair(), hooks=[Rewind()], out=tmp_path)


@pytest.mark.parametrize(
    ("kind", "import_folder"),
    [("theirs:G", None), ("theirs:G", "sent"), ("theirs:G", "{}/sent"), ("sent.theirs:G", None)],
)
def test_a_received_folder_runs_none_of_its_code(
    kind, import_folder, refused, tmp_path, monkeypatch
):
    sent = tmp_path / "sent"
    Sweep({"": load_experiment(str(PAIR))}).create(sent)
    code = "open('ran', 'w').close()\nfrom pola_eqx import ContributionGame as G"
    (sent / "theirs.py").write_text(code)
    file = sent / "experiment.toml"
    file.write_text(file.read_text().replace('"contribution"', f'"{kind}"'))
    record = json.loads((sent / "run.json").read_text())
    record["import_folders"] = [import_folder.format(tmp_path)] if import_folder else []
    (sent / "run.json").write_text(json.dumps(record))
    for command in ["show", file], ["resume", sent], ["doctor", file]:
        assert "If you trust that code" in refused(*command)
    assert not (tmp_path / "ran").exists()

    monkeypatch.syspath_prepend(sent)
    load_experiment(str(PAIR), ["game.kind=theirs:G"])
    assert (tmp_path / "ran").exists()
    del sys.modules["theirs"]


def test_a_record_cannot_name_a_function_that_runs_text():
    def partial(name, *arguments):
        return {"partial": [{"name": name}, {"tuple": list(arguments)}, {"dict": []}]}

    for node in {"name": "builtins:exec"}, partial("os:system"), partial("numpy:load", "a.npy"):
        with pytest.raises(pe.RunError, match="a run's folder may not"):
            deserialize(node)
    assert deserialize(partial("jax.numpy:maximum", 0.5))(0.0) == 0.5


def test_two_writers_in_one_folder_keep_their_own_files(tmp_path):
    with replacing(tmp_path / "a") as first, replacing(tmp_path / "b") as second:
        first.write(b"first")
        with locked(tmp_path):  # which removes only what was abandoned
            second.write(b"second")
    (tmp_path / ".lock").unlink(missing_ok=True)
    assert files_of(tmp_path) == {tmp_path / "a": b"first", tmp_path / "b": b"second"}


class Formula(pe.Hook):
    def measure(self, now):
        return {"=$x^$": 1.0}


@pytest.mark.slow
def test_rows_and_names_survive_an_editor_and_a_resume(tmp_path):
    def train(updates):
        settings = {"updates": updates, "output.tensorboard": True}
        return pe.run(pair(), settings, hooks=[Formula()], out=tmp_path, quiet=True)

    train(2)
    file = tmp_path / "metrics.csv"
    whole = file.read_text()
    assert ",'=$x^$," in whole.partition("\n")[0]
    file.write_text(whole[: whole.rstrip("\n").rindex("\n") + 1])
    with pytest.raises(pe.RunError, match="lacks the rows of update 2"):
        train(3)

    file.write_text(whole.rstrip("\n"))
    for log in (tmp_path / "tensorboard").iterdir():
        log.write_bytes(b"")  # as a crash leaves it
    assert train(3).metrics["=$x^$"].tolist() == [1] * 8
    assert file.read_text().startswith(whole)
    logged = b"".join(log.read_bytes() for log in (tmp_path / "tensorboard").iterdir())
    assert logged.count(b"self_play/seed_0") == 4


def test_a_statistic_is_of_the_agents_that_have_the_metric():
    values = np.array([[1.0, np.nan, 3.0], [np.nan] * 3])
    for statistic, expected in {"mean": 2, "worst": 1, "best": 3, "q50": 3}.items():
        found = Score("gradient_norm", statistic).over_agents(values)
        np.testing.assert_equal(found, [expected, np.nan])
    assert np.isnan(Score("self_play").over_agents(values)).all()


@pytest.mark.slow
def test_a_later_case_gets_its_own_report(cli, tmp_path):
    cases = '[cases.a]\n[cases.b]\nreport.probes = ["CD"]\n'
    (tmp_path / "cases.toml").write_text(f"updates = 1\n{PAIR.read_text()}{cases}")
    cli("run", "cases.toml", "--out", "out")
    assert {row["run"] for row in rows(tmp_path / "out", "probes.csv")} == {"b"}


CHAIN = "[cases.c0]\n" + "".join(f'[cases.c{i + 1}]\nextends = "c{i}"\n' for i in range(900))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CHAIN, "a chain of more than 16 cases"),
        ("".join(f"[cases.c{i}]\n" for i in range(5000)), "at most 1000"),
        (".".join(["a"] * 20_000) + " = 1", "nest at most"),
        (f"seeds = 65536\n{PAIR.read_text()}", "at most 10,000"),
        (f'devices.split = "episodes"\n{PAIR.read_text()}', "split: would be ignored"),
    ],
    ids=["chain", "cases", "key", "seeds", "split"],
)
def test_what_is_absurd_or_idle_is_refused(text, message, refused, tmp_path):
    (tmp_path / "file.toml").write_text(text)
    assert message in refused("run", "file.toml")


def test_a_damaged_entry_of_the_cache_is_removed(tmp_path):
    for name in "jit_update-1-cache", "jit_score-1-cache":
        (tmp_path / name).touch()
    shown, cache = [], jax.config.values["jax_compilation_cache_dir"]
    jax.config.update("jax_compilation_cache_dir", str(tmp_path))
    try:
        for text in "Error reading persistent compilation cache entry for 'jit_update': x", "other":
            process._mend_cache_or_show(shown.append, text)
    finally:
        jax.config.update("jax_compilation_cache_dir", cache)
    assert ([path.name for path in tmp_path.iterdir()], shown) == (["jit_score-1-cache"], ["other"])


@pytest.mark.slow
def test_an_edit_is_refused_where_only_update_0_was_saved(tmp_path):
    study, out = write_study(tmp_path / "study", 1.0), tmp_path / "out"
    pe.run(study, {"output.keep_every": 1}, out=out, quiet=True)
    for file in [*(out / "checkpoints").iterdir(), out / "summary.json"]:
        file.unlink()
    shutil.copy(min((out / "history").iterdir()), out / "checkpoints")
    write_study(study.parent, 100.0)
    with pytest.raises(pe.ChangedError):
        pe.run(study, out=out, quiet=True)


@pytest.mark.slow
def test_accepting_a_change_keeps_a_finished_runs_league(tmp_path):
    study, out = write_study(tmp_path / "study", 1.0), tmp_path / "out"
    pe.run(study, {"report.league": True}, out=out, quiet=True)
    before = (out / "league.csv").read_text()
    write_study(study.parent, 100.0)
    pe.run(study, {"report.league": True}, out=out, quiet=True, accept_changes=True)
    assert (out / "league.csv").read_text() == before


@pytest.mark.slow
@pytest.mark.parametrize("helper", ["at import", "in a method"])
def test_a_later_call_reads_a_modules_data_again(helper, tmp_path):
    data = tmp_path / "pay"
    study = write_study(tmp_path / "study", f"float(__import__('numpy').loadtxt({str(data)!r}))")
    if helper == "in a method":
        lazy = GAME.replace("from helper import PAY\n", "")
        lazy = lazy.replace("        return", "        from helper import PAY\n        return")
        (study.parent / "my_game.py").write_text(lazy)
    (study.parent / "sweep.json").write_text('{"method": "another tool"}')
    data.write_text("1")
    pe.run(study, out=tmp_path / "out", quiet=True)
    data.write_text("100")
    with pytest.raises(pe.ChangedError):
        pe.run(study, out=tmp_path / "out", quiet=True)


@pytest.mark.slow
def test_a_league_takes_copies_of_a_study_only_if_their_games_compute_the_same(tmp_path):
    pays = {"a": 1.0, "copy": 1.0, "other": 2.0}
    files = [write_study(tmp_path / name, pay) for name, pay in pays.items()]
    a, copy, other = (load_experiment(str(file)).setup.game for file in files)
    assert type(a) is not type(copy)
    assert type(common_game({"a": a, "copy": copy})) is type(a)
    with pytest.raises(pe.RunError, match="different games"):
        common_game({"a": a, "other": other})


@pytest.mark.slow
def test_a_run_is_refused_while_its_source_has_other_agents(cli, tmp_path):
    study, source = write_study(tmp_path / "study", 1.0), tmp_path / "source"

    def train(updates=1):
        settings = {"group.old.from_run": str(source), "updates": updates}
        pe.run(study, settings, out=tmp_path / "out", quiet=True)

    pe.run(study, {"policy.scale": 1}, out=source, quiet=True)
    train()
    train()
    shutil.rmtree(source)
    cli("resume", tmp_path / "out", "updates=2")
    pe.run(study, {"policy.scale": 1, "seed": 5}, out=source, quiet=True)
    with pytest.raises(pe.ChangedError, match="takes from another run"):
        train(updates=2)


RULE = """from pola_eqx import Learner
class Grow(Learner):
    def improve(self, game, agent, others, seat, key):
        return agent, {{"size": {} * agent.policy.table.sum()}}
"""


@pytest.mark.slow
def test_a_league_of_rules_refuses_a_rule_that_was_edited(cli, refused, tmp_path):
    study = write_study(tmp_path / "study", 1.0)
    (study.parent / "rule.py").write_text(RULE.format(2))
    cli("run", study, "learner.kind=rule:Grow", "--out", "out")
    (study.parent / "rule.py").write_text(RULE.format(30))
    assert "changed its update" in refused("rules", "out")
    with pytest.raises(pe.ChangedError):
        pe.rule_league("out", quiet=True)
