"""Flax modules, pairs of functions and tied weights: made, refused, stored and used by tools."""

import importlib
import json
import sys
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pola_eqx
from pola_eqx import (
    Adapter,
    AxisError,
    ChangedError,
    ContributionGame,
    Modules,
    Network,
    ObservationSpace,
    Population,
    RunError,
    SettingError,
)
from pola_eqx.config.kinds import find_kind
from pola_eqx.core.axes import static_signature, stop_gradients
from pola_eqx.networks.layer_state import require_no_trained_state
from pola_eqx.networks.one_of import OneOf
from pola_eqx.runs.serialization import deserialize, serialize
from tests.runs.helpers import PAIR, assert_identical, finish, python

flax = pytest.importorskip("flax")
nn, nnx = flax.linen, importlib.import_module("flax.nnx")
own = importlib.import_module("tests.runs.own_networks")

GAME, KEY, SEEN = ContributionGame(rounds=2), jax.random.key(0), jnp.array([0.0, 0, 1, 0, 1, 0])
adapt = partial(Adapter, GAME.observation_space, 2, key=KEY)


def through_json(value):
    return deserialize(json.loads(json.dumps(serialize(value))))


def shapes_of(make):
    return eqx.filter_eval_shape(make, GAME.observation_space, 2, key=KEY)


@pytest.mark.parametrize("name", own.MAKERS)
def test_a_network_equals_itself_when_made_again_or_rebuilt(name):
    first, second = shapes_of(own.MAKERS[name]), shapes_of(own.MAKERS[name])
    assert static_signature(first) == static_signature(second)
    assert static_signature(through_json(first)) == static_signature(first)


def test_a_files_network_equals_the_one_from_python():
    kind = find_kind("policy", "tests.runs.own_networks:LinenMLP", [])
    from_file = shapes_of(partial(kind, hidden=3, activation="relu"))
    assert static_signature(from_file) == static_signature(shapes_of(own.MAKERS["linen"]))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["linen", "nnx", "pair", "shared"])
def test_a_new_seed_or_rate_is_not_traced_again(name):
    traces = []

    @eqx.filter_jit
    def step(learner, population):
        traces.append(name)
        return learner.step(GAME, learner.init(GAME, population, KEY), KEY)

    for seed, rate in enumerate([0.1, 0.2]):
        population = Population.create(GAME, policy=own.MAKERS[name], key=jax.random.key(seed))
        step(pola_eqx.Naive(estimator=pola_eqx.Exact(), outer_rate=rate), population)
    assert len(traces) == 1


def test_lambdas_that_enclose_other_values_stay_apart():
    class Scaled(Network):
        scale: object

        def __call__(self, memory, observation):
            return None, self.scale(observation)

    def scaled(factor):
        return Scaled(lambda x: x * factor)

    assert scaled(2).scale is scaled(2).scale
    assert [repr(scaled(each)(None, 3)[1]) for each in (2, 2.0, 3)] == ["6", "6.0", "9"]
    growing = scaled(items := [0])
    items.append(1)
    assert growing(None, 1)[1] == [0, 1]


def test_values_that_only_compare_equal_stay_apart():
    def enclosing(value):
        return Holding(lambda: value).layer

    for value in (0.0, -0.0, float("nan"), own.Temperature(1), own.Temperature(1.0)):
        assert repr(enclosing(value)()) == repr(value)
    for value in (0.0, -0.0, [{"a": 1, "b": 2}], [{"b": 2, "a": 1}], {1: 0}, {True: 0}):
        assert Holding(partial(repr, value)).layer() == repr(value)


def test_a_modules_own_default_for_its_memory_is_used():
    def module(outputs, memory=2):
        return own.fading_pair(outputs)

    assert adapt(module=module).initial_memory().tolist() == [0, 0]


def test_a_lambda_is_not_taken_for_another_after_an_edit():
    node = serialize(shapes_of(own.Tied).layers.where)
    with pytest.raises(RunError, match="that has changed"):
        deserialize(node | {"place": [0, node["place"][1] - 1]})


def test_a_folder_cannot_give_text_to_a_function_that_is_not_the_users():
    with pytest.raises(RunError, match="gives text"):
        through_json(partial(np.load, file="weights.npy"))
    with pytest.raises(SettingError, match="has no subclass of Network"):
        pola_eqx.run(PAIR, {"policy.kind": "textwrap:dedent"})


@pytest.mark.parametrize("form", [dict, flax.core.freeze, lambda variables: variables["params"]])
def test_given_linen_weights_give_the_modules_outputs(form):
    module = own.LinenMLP(2)
    variables = module.init(jax.random.key(7), SEEN)
    network = adapt(module=module, params=form(variables))
    assert eqx.tree_equal(network.params, variables)
    np.testing.assert_array_equal(network(None, SEEN)[1], module.apply(variables, SEEN))


@pytest.mark.slow
@pytest.mark.parametrize("form", [lambda x: x, nnx.state, lambda x: nnx.to_pure_dict(nnx.state(x))])
def test_given_nnx_weights_give_the_modules_outputs_and_go_back(form):
    module, other = (own.NnxMLP(6, 2, rngs=nnx.Rngs(seed)) for seed in (7, 8))
    network = adapt(module=own.NnxMLP, params=form(module))
    nnx.update(other, network.params)
    np.testing.assert_array_equal(network(None, SEEN)[1], module(SEEN))
    np.testing.assert_array_equal(other(SEEN), module(SEEN))


def test_a_module_sees_the_games_own_observation_and_refuses_another():
    example = {"image": jnp.zeros((2, 2)), "time": jnp.zeros(2)}
    functions = lambda key, seen: {}, lambda params, seen: seen["image"][1] + seen["time"]
    network = Adapter(ObservationSpace.like(example), 2, module=functions, key=KEY)
    assert network(None, jnp.arange(6.0))[1].tolist() == [6, 8]
    with pytest.raises(AxisError, match=r"made for image float32\[2, 2\].* shows a vector"):
        network._check_space("policy", GAME.observation_space)


def nnx_with(layer):
    return lambda inputs, rngs: nnx.Sequential(layer(rngs), nnx.Linear(inputs, 2, rngs=rngs))


NORMED = nn.Sequential([nn.BatchNorm(use_running_average=True), nn.Dense(2)])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"module": NORMED}, "the collection 'batch_stats'"),
        ({"module": own.LinenCounter()}, "the collection 'counts'"),
        ({"module": (NORMED.init, NORMED.apply)}, "the collection 'batch_stats'"),
        ({"module": nn.Sequential([nn.Dropout(0.5, deterministic=False)])}, "PRNG for .dropout"),
        ({"module": nnx_with(lambda x: nnx.BatchNorm(6, rngs=x))}, "BatchStat at layers.0.mean"),
        ({"module": nnx_with(lambda x: nnx.Dropout(0.5, rngs=x))}, "RngCount at layers.0.rngs"),
        ({"module": nnx_with(lambda x: nnx.Dropout(0.5))}, "rngs.* Dropout"),
        ({"module": nnx.Sequential(nnx.relu)}, "give an nnx module's class"),
        ({"module": nn.Dense(3)}, r"must return an array of shape \[2\], got .*\[3\]"),
        ({"module": own.LinenLSTM}, r"called on \(observation\)"),
        ({"module": own.LinenMLP, "hiden": 2}, "hiden"),
        ({"module": nn.Dense(2), "hidden": 2}, "hidden: would be ignored"),
        ({"module": "nets:Actor"}, "expected a linen module"),
    ],
)
def test_a_module_that_would_train_wrongly_is_refused(arguments, message):
    with pytest.raises(SettingError, match=message):
        adapt(**arguments)


def test_given_weights_must_fit():
    wider = jax.eval_shape(own.LinenMLP(2, hidden=4).init, KEY, SEEN)
    with pytest.raises(AxisError, match=r"Dense_0\.kernel: got shape \(3, 2\) and shape \(4, 2"):
        adapt(module=own.LinenMLP, params=jax.tree.map(lambda x: np.zeros(x.shape), wider))


class Reading(Network):
    layer: object
    frozen: bool = eqx.field(default=False, static=True)

    def __call__(self, memory, observation):
        layer = eqx.filter(self.layer, eqx.is_array)
        layer = stop_gradients(layer) if self.frozen else layer
        return None, observation[:2] * sum(x.sum() for x in jax.tree.leaves(layer))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: eqx.nn.BatchNorm(2, "batch", mode="ema"), "StateIndex at layer.ema_state"),
        (lambda: eqx.nn.State(eqx.nn.StateIndex(jnp.zeros(2))), "State at layer,"),
        (lambda: NORMED.init(KEY, SEEN), "the collection 'batch_stats'"),
        (lambda: nnx.BatchNorm(2, rngs=nnx.Rngs(0)), "BatchStat at layer.mean"),
    ],
)
def test_a_layers_state_is_refused_only_if_it_would_be_trained(make, message):
    def check(wrap):
        eqx.filter_eval_shape(lambda: require_no_trained_state(wrap(make()), 6))

    for wrap in (Reading, lambda x: OneOf((Holding(None), Reading(x)), jnp.array(1))):
        with pytest.raises(SettingError, match=f"Reading: holds {message}"):
            check(wrap)
    check(Holding)
    check(partial(Reading, frozen=True))


def test_a_step_refuses_state_that_it_would_train():
    learner = pola_eqx.Naive(estimator=pola_eqx.Exact())
    agents = learner.init(GAME, Population.create(GAME, policy=own.Spectral, key=KEY), KEY)
    with pytest.raises(SettingError, match="Spectral: holds StateIndex"):
        learner.step(GAME, agents, KEY)


def test_a_dropouts_own_key_is_refused():
    class Noisy(Holding):
        def __call__(self, memory, observation):
            return None, jax.random.normal(self.layer.default.key[...], (2,))

    with pytest.raises(SettingError, match="Noisy: holds RngKey"):
        require_no_trained_state(Noisy(nnx.Rngs(0)), 6)


def test_a_dictionary_of_weights_may_have_an_entry_named_params():
    weights = {"params": {"w": jnp.zeros(2)}, "head": {"b": jnp.ones(2)}}
    require_no_trained_state(Reading(weights), 6)
    network = adapt(module=(lambda *_: weights, lambda params, _: params["head"]["b"]))
    assert network(None, SEEN)[1].tolist() == [1, 1]


@pytest.mark.slow
def test_a_stateful_network_is_refused_but_an_earlier_run_of_it_opens(tmp_path, monkeypatch):
    settings = {"updates": 1, "policy.kind": "tests.runs.own_networks:Spectral"}
    with pytest.raises(SettingError, match=r"Spectral: holds StateIndex at head\.uv_index"):
        pola_eqx.run(PAIR, settings, out=tmp_path / "refused")
    with monkeypatch.context() as earlier:
        earlier.setattr("pola_eqx.networks.layer_state.find_state", lambda _: None)
        results = pola_eqx.run(PAIR, settings, out=tmp_path / "run")
    stored, made = pola_eqx.load_population(results.folder), results.population()
    assert eqx.tree_equal(*(jax.tree.leaves(x.agents.policy) for x in (stored, made)))
    assert np.isfinite(pola_eqx.probe_run(results.folder, "start")["start"]).all()


class Holding(Network):
    layer: object

    def __call__(self, memory, observation):
        return None, observation[:2]


@pytest.mark.slow
def test_a_run_that_could_not_be_loaded_says_so_before_it_trains(tmp_path, capsys):
    layer = object()
    agents = Population.create(GAME, policy=lambda *_, key: Holding(layer), key=KEY)
    modules = Modules(GAME, pola_eqx.Naive(estimator=pola_eqx.Exact()), agents)
    pola_eqx.run(modules, {"updates": 1}, out=tmp_path)
    assert "it holds a builtins:object" in capsys.readouterr().out.splitlines()[0]
    with pytest.raises(RunError, match="it holds a builtins:object"):
        pola_eqx.load_population(tmp_path)


@pytest.mark.slow
def test_importing_the_library_imports_no_flax():
    finish(python("-c", "import sys, pola_eqx; assert 'flax' not in sys.modules"))


def train(folder, updates):
    def agents(key):
        critic = partial(Adapter, module=own.LinenValue)
        return Population.create(GAME, policy=own.Ensemble, critic=critic, key=key)

    learner = pola_eqx.Naive(estimator=pola_eqx.Sampled(batch=4), keep_optimizer_state=True)
    settings = {"updates": updates, "evaluation.episodes": 2, "output.keep_every": 2}
    return pola_eqx.run(Modules(GAME, learner, agents), settings, out=folder, quiet=True)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return train(tmp_path_factory.mktemp("trained"), 2)


def first_outputs(policy, seen=SEEN):
    return eqx.filter_jit(lambda policy: policy(policy.initial_memory(), seen)[1])(policy)


LOADING = """
import json, sys, jax, pola_eqx
policy = pola_eqx.load_population(sys.argv[1])[1].policy
outputs = jax.jit(lambda seen: policy(policy.initial_memory(), seen)[1])
print(outputs(jax.numpy.array(json.loads(sys.argv[2]))).tolist())
"""


@pytest.mark.slow
def test_all_kinds_train_resume_and_load_in_a_new_process(trained, tmp_path, capsys):
    train(tmp_path, 1)
    train(tmp_path, 2)
    assert capsys.readouterr().out == ""
    assert_identical(tmp_path, trained.folder)
    first, last = trained.population(update=0)[1], trained.population()[1]
    for name in own.MAKERS:
        assert not eqx.tree_equal(first.policy.members[name], last.policy.members[name]), name
    assert not eqx.tree_equal(first.critic, last.critic)
    printed = finish(python("-c", LOADING, trained.folder, json.dumps(SEEN.tolist())))
    np.testing.assert_allclose(json.loads(printed), first_outputs(last.policy), rtol=1e-4)


@pytest.mark.slow
def test_the_tools_take_all_kinds(trained, tmp_path, monkeypatch):
    monkeypatch.setattr("pola_eqx.evaluation.nash._UPDATES", 1)
    folder, start = trained.folder, GAME.observe(GAME.reset(KEY))[0]
    expected = jax.nn.softmax(first_outputs(trained.population()[0].policy, start))[1]
    assert pola_eqx.probe_run(folder, "start")["start"][0] == pytest.approx(float(expected), 1e-4)
    assert np.isfinite(pola_eqx.league(folder, episodes=2)["reward"]).any()
    assert folder.name in pola_eqx.evolve(folder, episodes=2)["entrant"]
    assert folder.name in pola_eqx.rule_league(trained, trials=2, stages=2)["rule"]
    assert np.isfinite(pola_eqx.exploit(folder, steps=1, episodes=2)["gain"]).sum() == 2
    assert pola_eqx.explain(folder)["agent"].tolist() == [0, 1]
    assert pola_eqx.watch(folder, out=tmp_path / "episode.png").exists()
    assert pola_eqx.report(folder).exists()


POOL = """
agents = 3
seats = 2
updates = 1
game.rounds = 2
critic.kind = "none"
estimator.batch = 4
evaluation.episodes = 2
"""
GROUPS = {
    "nnx": '{ kind = "tests.runs.own_networks:NnxMLP", hidden = 2 }',
    "pair": '{ kind = "tests.runs.own_networks:fading_pair", memory = 2, decay = 0.25 }',
    "tied": '{ kind = "tests.runs.own_networks:Tied", depth = 3 }',
}


@pytest.mark.slow
def test_a_file_mixes_kinds_in_a_pool_and_another_takes_them_over(tmp_path):
    def run(name, lines):
        (tmp_path / f"{name}.toml").write_text(POOL + "\n".join(["learner.kind = 'naive'", *lines]))
        settings = {"output.keep_every": 1}
        return pola_eqx.run(tmp_path / f"{name}.toml", settings, out=tmp_path / name)

    first = run("first", [f"group.{name}.policy = {table}" for name, table in GROUPS.items()])
    heirs = [
        f"group.{x} = {{ from_run = 'first', from_agent = {i} }}" for i, x in enumerate(GROUPS)
    ]
    begun = first.population(update=0), pola_eqx.load_population(first.folder)
    for old, new, heir in zip(*begun, run("heirs", heirs).population(update=0), strict=True):
        assert not eqx.tree_equal(old.policy.chosen, new.policy.chosen)
        assert eqx.tree_equal(new.policy.chosen, heir.policy.chosen)


EDITED = """
import dataclasses
import flax.linen as nn

class Actor(nn.Module):
    outputs: int
    config: dict = dataclasses.field(default_factory=dict)

    @nn.compact
    def __call__(self, x):
        return nn.Dense(self.outputs)(x) / 1.0
"""


@pytest.mark.slow
@pytest.mark.usefixtures("unshared")
def test_an_edit_of_the_module_is_seen(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    (file := tmp_path / "own.toml").write_text(f'extends = "{PAIR}"\npolicy.kind = "edited:Actor"')
    (tmp_path / "edited.py").write_text(EDITED)
    pola_eqx.run(file, {"updates": 1}, out=tmp_path / "run")
    (tmp_path / "edited.py").write_text(EDITED.replace("1.0", "2.25"))
    with pytest.raises(ChangedError, match=r"changed .*its update"):
        pola_eqx.run(file, {"updates": 2}, out=tmp_path / "run")
