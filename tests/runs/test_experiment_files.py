import tomllib

import pytest

from pola_eqx.config.cases import expand_cases
from pola_eqx.config.experiment import load_cases, load_experiment
from pola_eqx.config.layers import read_layers, read_settings, shipped_experiments
from pola_eqx.config.resolve import resolve
from pola_eqx.config.search import protocol_of, tuning_keys
from pola_eqx.config.writing import cases_to_toml
from tests.helpers import slow_except


@pytest.mark.parametrize("name", shipped_experiments())
def test_every_case_of_a_shipped_experiment_has_valid_keys(name):
    path = shipped_experiments()[name]
    cases = expand_cases(read_layers(path))
    assert cases
    for layers in cases.values():
        plain = [layer.without(*tuning_keys(layer)) for layer in layers]
        resolved = resolve(plain, [str(path.parent)])
        assert resolved.settings["description"] and protocol_of(layers).trials


@pytest.mark.parametrize("name", slow_except(shipped_experiments(), "ipd", "invariance"))
def test_show_prints_an_experiment_that_resolves_to_itself(cli, tmp_path, request, name):
    if read_settings(shipped_experiments()[name]).get("game.kind") == "jaxmarl":
        request.getfixturevalue("jaxmarl")
    cases = load_cases(name)
    (tmp_path / "shown.toml").write_text(text := cases_to_toml(cases))
    assert load_experiment("shown.toml").settings == next(iter(cases.values())).settings
    assert all("#" in line for line in text.splitlines() if "=" in line)
    assert tomllib.loads(text)["description"][:20] in cli("list").out


@pytest.mark.parametrize("name", ["", "ipdd"])
def test_without_a_valid_name_the_experiments_are_listed(cli, name):
    printed = cli("run", name, status=2)
    assert "ipd_naive" in printed.out
    assert ("did you mean ipd?" in printed.err) == bool(name)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("learner.iner_rate=1", "learner.iner_rate: unknown key; did you mean learner.inner_rate?"),
        ("batch=1", "batch: unknown key; did you mean estimator.batch?"),
        ("game=coin", "game: is a table; did you mean game.kind?"),
        ("seeds=two", "seeds: expected a whole number, got the text 'two'"),
        ("seeds=1.5", "seeds: expected a whole number, got 1.5"),
        ("seeds=true", "seeds: expected a whole number, got true"),
        ("agents=1", "agents: must be at least 2, got 1"),
        ("seed=1e12", "seed: 1000000000000.0 is too large"),
        ("seed=2147483647", "seed: the last seed must be below"),
        ("learner.outer_rate=nan", "learner.outer_rate: must be finite, got nan"),
        ("learner.outer_rate=0,1", "learner.outer_rate: expected a number"),
        ("game.factor=1e99", "game.factor: 1e+99 is too large"),
        ("estimator.discount=1.5", "estimator.discount: must be at most 1, got 1.5"),
        ("estimator.reverse_kl=1", "estimator.reverse_kl: expected true or false"),
        ("learner.order=turn", "learner.order: the text 'turn' is not a choice; did"),
        ("learner.optimizer=adamm", "learner.optimizer: optax has no 'adamm'"),
        ("learner.inner_beta=1", "learner.inner_beta: would be ignored: it acts from the second"),
        ("learner.kind=naive learner.inner_rate=1", "learner.inner_rate: would be ignored"),
        ("critic.kind=none learner.critic_rate=1", "learner.critic_rate: would be ignored"),
        ("policy.hidden=3", "policy.hidden: would be ignored: the policy 'tabular'"),
        ("learner.kind=polla", "did you mean pola?"),
        ("game.kind=nowhere:Game", "game.kind: cannot import nowhere"),
        ("game.kind=nowhere.py:Game", "leave out .py"),
        ("game.kind=pola_eqx:POLA", "game.kind: pola_eqx has no subclass of Game named POLA"),
        ("game.kind=pola_eqx:Game", "game.kind: Game does not define observation_space"),
        ("game.kind=coin agents=9", "game.grid: 3 x 3 cells are too few"),
        ("agents=64", "policy.kind: this game has more observations"),
        (
            "success.selfplay=1",
            "success.selfplay: there is no score 'selfplay'; did you mean self_play?",
        ),
        ("seeds", "expected key=value, got 'seeds'"),
        ("seeds=1 seeds=2", "seeds: given twice"),
    ],
)
def test_a_bad_value_is_refused_by_key_and_leaves_no_folder(refused, tmp_path, overrides, message):
    assert message in refused("run", "ipd", *overrides.split())
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "has no settings"),
        (b"seeds = ", "not valid TOML"),
        (b"seeds = 1\nseeds = 2\n", "line 2"),
        ("seeds = 1".encode("utf-16"), "not UTF-8"),
        (b'seeds = "2"', "seeds: expected a whole number, got the text '2'"),
        (b'"game.rounds" = 2\n[game]\nrounds = 3', "game.rounds: set twice"),
        (b'extends = "mine.toml"', "extends: a cycle, mine.toml -> mine.toml"),
        (b'extends = "gone.toml"', "extends: there is no experiment file"),
        (b'extends = ["ipd"]', "extends: expected one name"),
        (b"[game]\nupdates = 3", "game.updates: unknown key; did you mean updates?"),
        (b"[learner]\ninner_steps = 1\ninner_beta = 1", "learner.inner_beta: would be ignored"),
        pytest.param(b"seeds = " + b"[" * 9999 + b"]" * 9999, "nest at most 24", id="deep"),
        pytest.param(b"#" * 300_000, "at most 256 KiB", id="large"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(refused, tmp_path, content, message):
    (tmp_path / "mine.toml").write_bytes(content)
    assert message in refused("show", "mine.toml", "seed=1")


def test_files_work_as_people_save_them(tmp_path):
    folder = tmp_path / "mes expériences"
    folder.mkdir()
    base = '\ufeffextends = "ipd"\r\nupdates = 1e3\r\n[learner]\r\nouter_rate = 1\r\n'
    (folder / "la base.toml").write_bytes(base.encode())
    (folder / "dérivée.toml").write_text('extends = "la base.toml"\nestimator.batch = 1_024')
    settings = load_experiment(str(folder / "dérivée.toml"), ["learner.inner_rate=.5"]).settings
    keys = "updates", "learner.outer_rate", "estimator.batch", "learner.inner_rate", "policy.kind"
    assert repr([settings[key] for key in keys]) == "[1000, 1.0, 1024, 0.5, 'tabular']"


def test_inherited_settings_may_fall_out_of_use():
    settings = load_experiment("ipd", ["learner.kind=naive", "critic.kind=none"]).settings
    assert settings["learner.outer_rate"] == load_experiment("ipd").settings["learner.outer_rate"]
    assert not {"learner.inner_rate", "learner.critic_rate", "critic.scale"} & settings.keys()


def test_changing_agents_keeps_the_dilemma_and_drops_the_two_agent_bar():
    experiment = load_experiment("ipd", ["agents=5"])
    assert experiment.setup.game.factor == pytest.approx(0.665 * 5)
    assert not experiment.success
    assert load_experiment("ipd", ["agents=2"]).success


def test_the_bounds_that_another_game_drops_are_named(cli):
    assert "dropped" not in cli("show", "ipd").out
    first = cli("show", "ipd", "agents=3", "success.cooperation=0.5").out.splitlines()[0]
    assert all(f"success.{name}" in first for name in load_experiment("ipd").success)
    assert "dropped" in first and "success.cooperation" not in first
