"""Environments in JaxMARL's style that it has not registered. None of this needs the package."""

import dataclasses
import functools
import itertools
import sys
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pola_eqx as pola
from pola_eqx import GameError, JaxMARL, RunError, SettingError, check_game
from pola_eqx.config.experiment import load_experiment
from pola_eqx.config.importing import imported_afresh
from pola_eqx.runs.computation import modules_signature
from pola_eqx.runs.serialization import deserialize, serialize
from tests.games import own_environment
from tests.games.own_environment import Donations, make
from tests.helpers import KEY, population_for
from tests.runs.helpers import assert_identical, finish, launch, saved_arrays

PARTS = "observations", "actions", "rewards", "done"
MLP = "policy.kind=mlp", "estimator.kind=sampled"
EXPERIMENT = """
updates = 2
game = { kind = "jaxmarl", name = "my_environment:make", options = { benefit = 4 } }
policy = { kind = "mlp", hidden = 3 }
critic.kind = "none"
learner.kind = "naive"
estimator.batch = 8
evaluation.episodes = 8
output.curves = false
"""


@pytest.fixture(autouse=True)
def without_jaxmarl(monkeypatch):
    monkeypatch.setitem(sys.modules, "jaxmarl", None)


@eqx.filter_jit
def first_rounds(game):
    """Three rounds in which only seat 0 gives."""

    def play_round(state, key):
        result = game.step(state, jnp.array([1, 0]), key)
        return result.state, result

    return jax.lax.scan(play_round, game.reset(KEY), jax.random.split(KEY, 3))[1]


def paid(game):
    return first_rounds(game).rewards[0].tolist()


def changed(**parts):
    """An environment in which each function replaces that part of what `step_env` returns."""

    class Changed(Donations):
        def step_env(self, *arguments):
            names = "observations", "state", "rewards", "done", "info"
            result = zip(names, super().step_env(*arguments), strict=True)
            return tuple(parts[name](x) if name in parts else x for name, x in result)

        step = None

    return Changed(arrays=PARTS)


def study(folder, cost="1.0"):
    folder.mkdir(exist_ok=True)
    source = Path(own_environment.__file__).read_text().replace("COST = 1.0", f"COST = {cost}")
    (folder / "my_environment.py").write_text(source)
    (folder / "mine.toml").write_text(EXPERIMENT)
    return folder / "mine.toml"


@pytest.mark.parametrize("agents", [("b", "a"), (0, 1)])
@pytest.mark.parametrize("arrays", [(), PARTS, *itertools.combinations(PARTS, 1)])
def test_each_part_may_be_a_dictionary_or_an_array(agents, arrays):
    result = first_rounds(JaxMARL(Donations(arrays=arrays, agents=agents)))
    assert result.rewards.tolist() == [[-1, 3]] * 3
    assert result.metrics["gave"].tolist() == [[1, 0]] * 3
    assert result.done.tolist() == [False, False, True]
    assert result.state.observations[:2].tolist() == [[[1, 0], [0, 1]]] * 2


@pytest.mark.parametrize(
    ("form", "ended", "done"),
    [
        (lambda done: done[0], [False, False], True),
        (lambda done: done.at[0].set(True), [True, False], True),
        (lambda done: {"b": True, "a": done[1]}, [True, False], True),
        (lambda done: {"a": True, "__all__": done[0]}, [False, True], True),
        (lambda done: done.at[0].set(False), [False, False], False),
    ],
)
def test_the_episode_ends_when_all_agents_have(form, ended, done):
    result = first_rounds(JaxMARL(changed(done=form)))
    assert result.state.ended[0].tolist() == ended
    assert result.done.tolist() == [False, False, done]


def test_a_step_of_its_own_is_not_bypassed_for_step_env():
    class Doubled:
        def __init__(self, inner):
            self.inner = inner

        def __getattr__(self, name):
            return getattr(self.inner, name)

        def step(self, *arguments):
            seen, state, rewards, done, info = self.inner.step(*arguments)
            return seen, state, 2 * rewards, done, info

    result = first_rounds(JaxMARL(Doubled(Donations(arrays=PARTS))))
    assert result.rewards.tolist() == [[-2, 6]] * 3
    assert result.done.tolist() == [False, False, True]


def test_a_base_class_with_jaxmarls_name_is_not_bypassed(monkeypatch):
    def step(self, *arguments):
        seen, state, rewards, done, info = self.step_env(*arguments)
        return seen, state, 2 * rewards, done, info

    step.__qualname__ = "MultiAgentEnv.step"
    monkeypatch.setattr(own_environment.MultiAgentEnv, "step", step)
    assert paid(JaxMARL(Donations(arrays=PARTS))) == [-2, 6]


def test_a_named_factory_is_called_again_after_a_notebook_changed_what_it_reads(monkeypatch):
    name = f"{make.__module__}:make"
    for benefit in (2, 9):
        monkeypatch.setattr(own_environment, "Donations", functools.partial(Donations, benefit))
        with imported_afresh():
            experiment = load_experiment("quick", ["game.kind=jaxmarl", f"game.name={name}", *MLP])
        assert paid(experiment.setup.game) == paid(JaxMARL(name)) == [-1, benefit]


def test_inner_steps_alone_give_the_length():
    vars(environment := Donations())["num_inner_steps"] = 3
    assert JaxMARL(environment).rounds == 3


def test_every_way_to_give_it_plays_alike():
    sources = make, Donations, functools.partial(make, arrays=PARTS), f"{make.__module__}:make"
    for game in [*(JaxMARL(each, {"benefit": 5}) for each in sources), JaxMARL(Donations(5))]:
        assert paid(game) == paid(dataclasses.replace(game, rounds=2)) == [-1, 5]


def test_jit_never_takes_two_environments_for_one(monkeypatch):
    class AllEqual(Donations):
        step, __hash__ = None, None

        def __eq__(self, other):
            return True

    assert [paid(JaxMARL(AllEqual(benefit)))[1] for benefit in (2, 7)] == [2, 7]

    environment = Donations(2)
    before = JaxMARL(environment)
    environment.benefit = 7
    assert [paid(game)[1] for game in (before, JaxMARL(environment))] == [2, 7]

    assert paid(JaxMARL(make)) == [-1, 3]
    monkeypatch.setattr(own_environment, "Donations", functools.partial(Donations, 9))
    assert paid(JaxMARL(make)) == [-1, 9]  # as after a notebook's cell has run again


def shares_by_default(**options):
    return Donations(**{"shared_rewards": True} | options)


def drops_its_options(**options):
    return Donations(shared_rewards=True)


def test_a_schedule_over_training_is_refused():
    environment = Donations()
    vars(environment)["s_interest_schedule"] = jnp.array([1.0, 0.5])
    with pytest.raises(SettingError, match="s_interest_schedule: would never advance"):
        JaxMARL(environment)


def test_shared_rewards_must_be_chosen():
    for source, options in [
        (shares_by_default, {}),
        (shares_by_default, {"shared_rewards": "false"}),
        (drops_its_options, {"shared_rewards": False}),
        (shares_by_default(), {}),
        (shares_by_default(), {"shared_rewards": False}),
    ]:
        with pytest.raises(SettingError, match=r"options\.shared_rewards: .* removes any dilemma"):
            JaxMARL(source, options)
    with pytest.raises(SettingError, match="shares no rewards"):
        JaxMARL(Donations(), {"shared_rewards": True})
    assert paid(JaxMARL(shares_by_default, {"shared_rewards": False})) == [-1, 3]
    for source in (shares_by_default, shares_by_default()):
        assert paid(JaxMARL(source, {"shared_rewards": True})) == [2, 2]


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("no_such_module:make", {}, "name: cannot import no_such_module:make"),
        (f"{make.__module__}:mkae", {}, "has no attribute 'mkae'"),
        (make, {"benefits": 2}, "options: .*:make cannot be made: .* 'benefits'"),
        (Donations(), {"benefit": 2}, "options: .*:Donations is made already, and would ignore"),
        (make, {"benefit": [{0: 2}]}, "options: the keys of a table must be text"),
        (lambda: None, {}, "name: NoneType has no `agents`"),
        (Donations(agents=(2, 1)), {}, "must name its agents, or number them from 0"),
        (3, {}, "name: builtins:int is no environment"),
        (
            changed(state=lambda state: bool(state["round"])),
            {},
            "cannot be played: with a dictionary",
        ),
        (Donations(agents="abc"), {}, "agents: .*:Donations has 3, got 2"),
    ],
)
def test_what_is_no_environment_is_refused(source, options, message):
    with pytest.raises(SettingError, match=message):
        JaxMARL(source, options)


def test_a_run_cannot_name_just_any_function(tmp_path):
    with pytest.raises(SettingError, match="no function of your own"):
        JaxMARL("shutil:copy", {"src": __file__, "dst": str(tmp_path)})
    outline = serialize(JaxMARL(make))
    outline["fields"]["name"]["fields"]["source"] = {"name": "numpy:savetxt"}
    outline["fields"]["options"] = f'{{"fname": "{tmp_path}/written", "X": [1]}}'
    with pytest.raises(SettingError, match="no function of your own"):
        deserialize(outline).reset(KEY)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"rewards": lambda x: x[:1]}, r"a key or a row for each of the agents \['b', 'a'\]"),
        ({"rewards": jnp.sum}, "a key or a row for each"),
        ({"rewards": lambda x: {"b": x[0]}}, "a key or a row for each"),
        ({"observations": lambda x: (x, x[:, :1])}, "an entry or a row for each agent"),
        ({"rewards": jnp.diag}, "pays an agent 2 rewards"),
        ({"done": lambda x: jnp.tile(x, 2)}, "a key or a row for each"),
        ({"state": lambda x: x | {"round": x["round"] / 2}}, "int32.* from reset but float32"),
    ],
)
def test_values_that_do_not_fit_are_never_cut_to_fit(parts, message):
    with pytest.raises(GameError, match=message):
        check_game(JaxMARL(changed(**parts)))


def test_check_game_finds_its_faults():
    check_game(JaxMARL(make))
    with pytest.raises(GameError, match="rewards are not always finite"):
        check_game(JaxMARL(changed(rewards=jnp.log)))


def test_a_sweep_compiles_once_and_two_studies_keep_their_own_modules(tmp_path):
    one, other = str(study(tmp_path / "one")), str(study(tmp_path / "other", cost="2.0"))
    points = [load_experiment(one, [f"learner.outer_rate={rate}"]) for rate in (0.1, 0.2)]
    assert modules_signature(points[0]) == modules_signature(points[1])
    games = load_experiment(other).setup.game, points[0].setup.game
    assert list(map(paid, games)) == [[-2, 4], [-1, 4]]
    with pytest.raises(SettingError, match=r"game\.name: cannot import mine: .* beside the exper"):
        load_experiment(one, ["game.name=mine:make"])
    with pytest.raises(SettingError, match=r"game\.name: cannot import my_environment:mkae"):
        load_experiment(one, ["game.name=my_environment:mkae"])


@pytest.mark.slow
def test_a_files_run_resumes_and_plays_in_a_new_process_and_sees_an_edit(tmp_path):
    file, cache = study(tmp_path / "study"), {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache")}
    whole, halves, edited = (tmp_path / name for name in ("whole", "halves", "edited"))
    finish(launch("run", file, "--out", whole, environment=cache))
    pola.run(file, {"updates": 1}, out=halves, quiet=True)
    finish(launch("resume", halves, "updates=2", environment=cache))
    assert_identical(halves, whole)
    finish(launch("league", whole, environment=cache))

    study(tmp_path / "study", cost="10.0")
    with pytest.raises(RunError, match="its update"):
        pola.run(file, {"updates": 3}, out=whole, quiet=True)
    with pytest.raises(RunError, match=r"the game .* has changed"):
        pola.league(whole)
    assert any((tmp_path / "cache").iterdir())
    finish(launch("run", file, "--out", edited, environment=cache))
    before, after = saved_arrays(whole), saved_arrays(edited)
    assert not all(np.array_equal(before[name], after[name]) for name in before)


def run_from_python(source, out, updates=1):
    game, learner = JaxMARL(source), pola.Naive(estimator=pola.Sampled(batch=8))
    agents = population_for(game, None, functools.partial(pola.MLP, hidden=3), None)
    settings = {"updates": updates, "evaluation.episodes": 8, "output.curves": False}
    return pola.run(pola.Modules(game, learner, agents), settings, out=out, quiet=True)


@pytest.mark.slow
def test_a_factory_from_python_is_found_again_by_a_new_process(tmp_path):
    run_from_python(make, tmp_path / "run")
    finish(launch("watch", tmp_path / "run"))


@pytest.mark.slow
def test_an_objects_run_continues_by_the_same_call_and_its_results_enter_the_tools(tmp_path):
    run_from_python(Donations(4), out := tmp_path / "run")
    with pytest.raises(RunError, match="its update"):
        run_from_python(Donations(5), out, updates=2)
    results = run_from_python(Donations(4), out, updates=2)
    assert saved_arrays(out)["update"].tolist() == [2]
    pola.league(results)
    assert len(pola.load_population(out)) == 2
    with pytest.raises(RunError, match="Donations, which a run's folder cannot store"):
        pola.league(out)


@pytest.mark.slow
def test_a_run_checks_the_environment_before_it_trains(tmp_path):
    with pytest.raises(GameError, match="rewards are not always finite"):
        pola.run(study(tmp_path / "study", cost="jnp.nan"), out=tmp_path / "file", quiet=True)
    with pytest.raises(GameError, match="rewards are not always finite"):
        run_from_python(changed(rewards=jnp.log), tmp_path / "python")
