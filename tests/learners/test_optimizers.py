"""Optax optimisers in every rule, from Python and from a file."""

import dataclasses
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import pola_eqx as pe
from pola_eqx.core.state_dict import to_state_dict
from pola_eqx.learners.optimizer import optimizer_of

KEY, GAME = jax.random.key(0), pe.ContributionGame(rounds=3)
SMALL = partial(pe.MLP, hidden=3)
CHAIN = (
    "chain(clip_by_global_norm(0.5), adamw(linear_schedule(rate, 0.1 * rate, 3), weight_decay=0.1))"
)


def chain(rate):
    schedule = optax.linear_schedule(rate, 0.1 * rate, 3)
    return optax.chain(optax.clip_by_global_norm(0.5), optax.adamw(schedule, weight_decay=0.1))


def assert_close(first, second, atol=1e-6):
    first, second = to_state_dict(first), to_state_dict(second)
    assert first.keys() == second.keys()
    for name, array in first.items():
        np.testing.assert_allclose(array, second[name], atol=atol, rtol=1e-5, err_msg=name)


def trained(rule, updates=3, **networks):
    population = pe.Population.create(GAME, **{"policy": pe.Tabular} | networks, key=KEY)
    state, _ = pe.train(GAME, rule, pe.TrainState.create(GAME, rule, population, KEY), updates)
    assert not state.failed.any()
    return state.population.agents.policy, state.population.agents.critic


def gradient_of(network):
    return jax.tree.map(jnp.cos, eqx.filter(network, eqx.is_inexact_array))


@eqx.filter_jit
def three_steps(optimizer, agent, gradient_of=gradient_of):
    def step(carry, _):
        agent, state = carry
        return optimizer.step(agent, gradient_of((agent.policy, agent.critic)), state), None

    return pe.filter_scan(step, (agent, optimizer.init(agent)), length=3)[0][0]


@eqx.filter_jit
def by_optax_alone(make, rate, network):
    optimizer = make(rate)
    weights, rest = eqx.partition(network, eqx.is_inexact_array)
    leaves, structure = jax.tree.flatten(weights)
    state = optimizer.init(leaves)
    for _ in range(3):
        updates, state = optimizer.update(gradient_of(leaves), state, leaves)
        leaves = optax.apply_updates(leaves, updates)
    return eqx.combine(jax.tree.unflatten(structure, leaves), rest)


@pytest.mark.parametrize(
    ("spec", "make"),
    [
        (CHAIN, chain),
        pytest.param(chain, chain, marks=pytest.mark.slow),
        *(
            pytest.param(name, getattr(optax, name), marks=pytest.mark.slow)
            for name in ("rmsprop", "lamb", "lion", "adafactor", "novograd")
        ),
        ("MultiSteps(sgd(rate), 2)", lambda rate: optax.MultiSteps(optax.sgd(rate), 2)),
        # What the refusals advise.
        pytest.param("chain(rprop(1.0), scale(rate))", optax.rprop, marks=pytest.mark.slow),
        pytest.param(
            "chain(adamw(rate), scale_by_schedule(warmup_cosine_decay_schedule(0, 1, 1, 4)))",
            lambda rate: optax.adamw(optax.warmup_cosine_decay_schedule(0, rate, 1, 4)),
            marks=pytest.mark.slow,
        ),
        pytest.param("contrib.muon", optax.contrib.muon, marks=pytest.mark.slow),
    ],
)
def test_each_network_takes_the_steps_of_optax_at_its_own_rate(spec, make):
    agent = pe.Agent.create(GAME, policy=SMALL, critic=SMALL, key=KEY)
    with jax.numpy_rank_promotion("allow"):
        end = three_steps(pe.Optimizer(spec, pe.as_scalar(0.1), pe.as_scalar(0.03)), agent)
        assert_close(end.policy, by_optax_alone(make, 0.1, agent.policy), atol=1e-4)
        assert_close(end.critic, by_optax_alone(make, 0.03, agent.critic), atol=1e-4)


class Anchored(pe.Network):
    table: jax.Array
    offset: jax.Array
    data: pe.AgentData

    def __init__(self, observation_space, outputs, *, key):
        self.table, self.offset = jnp.array([1.0, -jnp.inf]), jnp.ones(2)
        self.data = pe.AgentData()

    def __call__(self, memory, observation):
        return None, self.table + jax.lax.stop_gradient(self.offset) * self.data["scale"]


def test_weight_decay_leaves_fixed_arrays_masks_and_data():
    agent = pe.Agent.create(GAME, policy=Anchored, data={"scale": 2.0}, key=KEY)
    decay = pe.Optimizer("adamw(rate, weight_decay=1)", pe.as_scalar(0.5), pe.as_scalar(0))
    end = three_steps(decay, agent, partial(jax.tree.map, jnp.zeros_like)).policy
    assert end.table.tolist() == [0.125, -np.inf]
    assert (end.offset.tolist(), end.data["scale"]) == ([1, 1], 2)


def test_a_moment_that_overflows_fails_the_seed():
    agent = pe.Agent.create(GAME, policy=pe.Tabular, key=KEY)
    optimizer = pe.Optimizer("adamw", pe.as_scalar(0.1), pe.as_scalar(0))
    end = three_steps(optimizer, agent, partial(jax.tree.map, lambda x: jnp.full_like(x, 1e30)))
    assert jnp.isnan(end.policy.table).all()


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("adamm", "optax has no 'adamm'"),
        ("__import__('os').getcwd(rate)", "optax has no"),
        ("adam(rate * 2)", r"expected .* `0.1 \* rate` .* got rate \* 2"),
        ("adam(rate", "cannot be made"),
        ("adam(rate, beta=1)", "unexpected keyword argument 'beta'"),
        ("adam(rate, b1=momentum)", "got momentum"),
        ("scale_by_adam", "learning_rate"),
        ("constant_schedule(rate)", "must make an optax optimiser"),
        (optax.adam(0.1), "has its rate built in"),
        (optax.scale_by_adam, "learning_rate"),
        (3, "expected a name or a function"),
    ],
)
def test_a_mistake_is_named(spec, message):
    with pytest.raises(pe.SettingError, match=f"optimizer: .*{message}"):
        pe.PPO(optimizer=spec)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("polyak_sgd(rate)", "cannot step with gradients and weights alone"),
        ("adam(0.1)", "would ignore the rule's rates"),
        (lambda _: optax.adam(0.1), "would ignore the rule's rates"),
        (optax.inject_hyperparams(optax.adam), "would ignore the rule's rates"),
        ("rprop", "would ignore the rule's rates"),
        ("adamw(warmup_cosine_decay_schedule(0, rate, 1, 4))", "Scale the steps instead"),
    ],
)
def test_an_optimiser_that_needs_the_loss_or_cannot_follow_a_traced_rate_is_refused(spec, message):
    agent = pe.Agent.create(GAME, policy=pe.Tabular, key=KEY)
    with pytest.raises(pe.SettingError, match=message):
        optimizer_of(pe.Naive(optimizer=spec)).init(agent)


SAMPLED = {"estimator": pe.Sampled(batch=4)}
TRIAL = pe.Trial(pe.Naive(**SAMPLED, optimizer="sgd"), policy=pe.Tabular, stages=2)
RULES = {
    "pola": partial(pe.POLA, **SAMPLED, inner_steps=1, outer_steps=2, outer_rate_decay=0.5),
    "sos": partial(pe.SOS, **SAMPLED),
    "ppo": partial(pe.PPO, **SAMPLED, epochs=2, anneal_updates=4),
    "released_loqa": partial(pe.ReleasedLOQA, **SAMPLED),
    "mfos": partial(pe.MFOS, TRIAL, trials=3, epochs=2),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", RULES)
def test_optax_s_momentum_free_descent_is_the_built_in_one_in_every_family_of_rules(name):
    networks = {"critic": pe.Tabular, "action_values": "loqa" in name}
    if name == "mfos":
        networks = {"policy": partial(pe.MetaPolicy, hidden=3)}
    rule = partial(RULES[name], outer_rate=0.1)
    assert_close(*(trained(rule(optimizer=x), 2, **networks) for x in (optax.sgd, "sgd")), 1e-5)


@pytest.mark.slow
def test_make_optimizer_may_return_one_which_keeps_its_state_and_takes_the_decay():
    class Own(pe.POLA):
        def make_optimizer(self, share_of_rate=1):
            return optax.adam(self.outer_rate)

    settings = {"estimator": pe.Exact(), "outer_steps": 2, "outer_rate_decay": 0.5}
    settings |= {"inner_steps": 0, "outer_rate": 0.1, "outer_beta": 1}
    kept = trained(pe.POLA(**settings, keep_optimizer_state=True))
    assert_close(trained(Own(**settings)), kept, atol=1e-5)
    assert not jnp.allclose(trained(pe.POLA(**settings))[0].table, kept[0].table, atol=1e-3)


@pytest.mark.slow
def test_agents_that_share_weights_average_their_gradients():
    groups = [pe.Group("all", 2, share_weights=True)]
    rule = partial(pe.Naive, estimator=pe.Exact(), outer_rate=0.1, keep_optimizer_state=True)
    game = pe.MatrixGame("matching_pennies")
    population = pe.Population.create(game, policy=pe.Tabular, groups=groups, key=KEY)
    ends = [
        pe.train(game, each, pe.TrainState.create(game, each, population, KEY), 3)[0]
        for each in (rule(optimizer="adam(rate)"), rule())
    ]
    assert_close(*(end.population.agents.policy for end in ends), atol=1e-5)


@pytest.mark.slow
def test_a_new_rate_is_not_traced_again():
    traces = []

    def counted(rate):
        traces.append(rate)
        return chain(rate)

    rule = pe.Naive(estimator=pe.Exact(), optimizer=counted)
    population = pe.Population.create(GAME, policy=pe.Tabular, key=KEY)
    state = pe.TrainState.create(GAME, rule, population, KEY)
    faster = dataclasses.replace(rule, outer_rate=0.5)
    slow = pe.train(GAME, rule, state, 1)[0]
    traces.clear()
    fast = pe.train(GAME, faster, state, 1)[0]
    assert not traces
    assert not eqx.tree_equal(slow.population.agents.policy, fast.population.agents.policy)


FILE = f"""
updates = 4
game.rounds = 3
estimator.kind = "exact"
policy.kind = "tabular"
learner = {{ kind = "naive", optimizer = "{CHAIN}", outer_rate = 0.3 }}
output.curves = false
"""


@pytest.mark.slow
def test_a_file_s_optimiser_resumes_exactly_and_sweeps(tmp_path):
    (file := tmp_path / "own.toml").write_text(FILE)
    whole = pe.run(file, out=tmp_path / "whole", quiet=True)
    pe.run(file, {"updates": 2}, out=tmp_path / "parts", quiet=True)
    resumed = pe.run(file, out=tmp_path / "parts", quiet=True)
    assert eqx.tree_equal(pe.load_population(resumed.folder), whole.population())
    swept = pe.sweep(file, {"learner.outer_rate": [0.1, 0.3]}, out=tmp_path / "all", quiet=True)
    slow, same = (point.population() for point in swept.points.values())
    assert_close(same, whole.population())
    assert not jnp.allclose(slow.agents.policy.table, same.agents.policy.table, atol=1e-2)
    with pytest.raises(pe.SettingError, match="always keeps its state"):
        pe.run(file, {"learner.keep_optimizer_state": False}, out=tmp_path / "no", quiet=True)


@pytest.mark.slow
def test_a_function_s_optimiser_resumes_exactly_and_its_agents_load(tmp_path):
    def run(name, updates):
        rule = pe.Naive(estimator=pe.Exact(), optimizer=lambda rate: chain(rate), outer_rate=0.3)
        agents = pe.Population.create(GAME, policy=pe.Tabular, key=KEY)
        settings = {"updates": updates, "output.curves": False}
        return pe.run(pe.Modules(GAME, rule, agents), settings, out=tmp_path / name, quiet=True)

    run("parts", 2)
    assert eqx.tree_equal(pe.load_population(run("parts", 4).folder), run("whole", 4).population())
