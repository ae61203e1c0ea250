"""A pool's update is the plain one among the co-players that it draws, for every rule."""

import dataclasses
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from benchmarks import list_baseline
from pola_eqx import (
    LOQA,
    POLA,
    PPO,
    SOS,
    Agent,
    Cliques,
    ContributionGame,
    Exact,
    Frozen,
    Modelling,
    Naive,
    PerAgent,
    Pool,
    Population,
    Ring,
    Sampled,
    SettingError,
    TrainState,
    evaluate,
    train,
)
from pola_eqx.diagnostics.equations import count_equations
from tests.helpers import KEY, TABLE, slow_except, step, weights

GAME = ContributionGame(rounds=3)
SMALL = Sampled(batch=7, discount=0.9, gae_lambda=0.7)
MIXTURE = {"past": 2, "scripted": {"tit_for_tat": 1}, "snapshots": 3}


@eqx.filter_jit
def started(learner, agents=5, game=GAME, critic=TABLE, action_values=False):
    population = Population.create(
        game, policy=TABLE, critic=critic, action_values=action_values, count=agents, key=KEY
    )
    return learner.init(game, population, KEY)


@eqx.filter_jit
def plain_outer_step(rule, networks, table, seat, keys):
    slopes = eqx.filter_grad(list_baseline.shaping_loss)(networks, GAME, rule, table, seat, keys)
    return tuple(
        jax.tree.map(lambda weight, slope, rate=rate: weight - rate * slope, network, gradient)
        for network, gradient, rate in zip(
            networks, slopes, (rule.outer_rate, rule.critic_rate), strict=True
        )
    )


@pytest.mark.slow
def test_pola_in_a_pool_equals_a_plain_loop_over_a_list():
    rates = {"inner_rate": 0.5, "outer_rate": 0.3, "critic_rate": 0.05, "optimizer": "sgd"}
    penalties = {"inner_beta": 2.0, "outer_beta": 3.0}
    rule = POLA(estimator=SMALL, inner_steps=2, outer_steps=3, **rates, **penalties)
    pool = Pool(rule, **MIXTURE)
    history = [started(pool)]
    for update in range(2):
        history.append(step(pool, GAME, history[-1], jax.random.key(update + 1))[0])
    after, _ = step(pool, GAME, history[-1])

    listed = [[agent.without_state() for agent in population] for population in history]
    draw, met = eqx.filter_jit(pool.draw), set()
    for index, key in enumerate(jax.random.split(KEY, 5)):
        draw_key, play_key = jax.random.split(key)
        shaper = listed[-1][index]
        networks = shaper.policy, shaper.critic
        for outer, keys in enumerate(jax.random.split(play_key, (3, 3))):
            drawn = draw(GAME, history[-1], jnp.array(index), jax.random.fold_in(draw_key, outer))
            seat, snapshot = int(drawn.seat), int(drawn.snapshots[0])
            if drawn.strategies[0] == 0:
                partner, kind = Agent.scripted(GAME, "tit_for_tat"), "scripted"
            else:
                partner, kind = listed[snapshot][int(drawn.agents[0])], snapshot
            met.add(kind)
            table = [partner, shaper] if seat else [shaper, partner]
            networks = plain_outer_step(rule, networks, table, seat, keys)
        expected = dataclasses.replace(shaper, policy=networks[0], critic=networks[1])
        assert np.abs(weights(expected) - weights(shaper)).max() > 0.01
        np.testing.assert_allclose(weights(after[index]), weights(expected), atol=2e-5)
    assert {"scripted", -1, 0, 1} <= met


@pytest.mark.parametrize(
    ("rule", "agents"),
    [
        (POLA(estimator=SMALL, inner_steps=1, outer_steps=2), 2),
        (PPO(estimator=SMALL), 2),
        (Naive(estimator=SMALL), 5),
    ],
    ids=["pola", "a shared batch", "a larger population"],
)
def test_a_pool_with_no_settings_is_the_rule_itself(rule, agents):
    def program(learner):
        population = started(learner, agents)
        return str(eqx.filter_make_jaxpr(lambda p: learner.step(GAME, p, KEY))(population)[0])

    assert program(Pool(rule)) == program(rule)


def test_a_pool_draws_the_same_present_agents_as_a_bare_rule():
    rule = Naive(estimator=SMALL, outer_rate=0.1)
    pool = Pool(rule, past=0)
    bare, pooled = (step(each, GAME, started(each))[0] for each in (rule, pool))
    np.testing.assert_allclose(weights(pooled.agents), weights(bare.agents), atol=1e-6)


# One rule for each way of using the co-players that are drawn.
RULES = {
    "at each outer step": partial(POLA, estimator=Exact(), inner_steps=1, outer_steps=2),
    "once": partial(SOS, estimator=SMALL),
    "in a batch that it keeps": partial(LOQA, estimator=SMALL),
}


@pytest.mark.parametrize("name", slow_except(RULES, "in a batch that it keeps"))
def test_a_rule_learns_in_a_full_pool(name):
    rule = RULES[name](outer_rate=0.1)
    pool = Pool(rule, graph=Ring(), trembles=0.1, **MIXTURE)
    critic = None if isinstance(rule.estimator, Exact) else TABLE
    before = started(pool, critic=critic, action_values=rule.action_values)
    after, metrics = step(pool, GAME, before)
    moved = np.abs(after.agents.policy.table - before.agents.policy.table).max(axis=(1, 2))
    assert (moved > 0.01).all()
    assert all(np.isfinite(values).all() for values in metrics.values())


def test_an_agent_keeps_its_own_rule_and_rate_in_any_seat():
    rates = [0.1, 0.2, 0.4]
    rules = [Naive(estimator=Exact(), outer_rate=rate) for rate in rates]
    pool = Pool(PerAgent([rules[0], Frozen(), rules[1], Frozen(), rules[2]]), past=1)
    before = started(pool, critic=None)
    after, _ = step(pool, GAME, before)
    moved = np.abs(after.agents.policy.table - before.agents.policy.table).max(axis=(1, 2))
    np.testing.assert_allclose(moved, [0.1, 0, 0.2, 0, 0.4], atol=1e-4)  # Adam's first step


def test_models_under_several_outer_steps_work_in_any_pool():
    pola = POLA(estimator=Exact(), inner_steps=1, outer_steps=2)
    modelling = Modelling(pola, policy=TABLE, batches=1)
    population = started(Pool(modelling, past=1), critic=None)
    for redraw in "step", "update":
        pool = Pool(modelling, past=1, redraw=redraw)
        assert eqx.filter_eval_shape(step, pool, GAME, population)[1]["model_loss"].shape == (5,)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Pool(Naive(), present=0), "no weight at all"),
        (lambda: Pool(Naive(), present=0, past=0, scripted={"tit_for_tat": 0}), "no weight"),
        (lambda: Pool(Naive(), past=-1), "past: must be at least 0"),
        (lambda: Pool(Naive(), scripted={"tit_for_tat": -1}), "tit_for_tat: must be at least 0"),
        (lambda: Pool(Naive(), scripted={"sly": 1}), "pool.scripted.sly: .* tit_for_tat"),
        (lambda: Pool(Naive(), graph=Cliques(2)), "graph: agent 4 has 0 neighbours"),
    ],
)
def test_what_cannot_work_is_refused_by_name(make, message):
    with pytest.raises(SettingError, match=message) as error:
        started(make())
    assert "\n" not in str(error.value)


def test_the_program_is_the_same_size_for_any_pool():
    def equations(agents, snapshots):
        rule = POLA(inner_steps=1, outer_steps=snapshots)
        pool = Pool(rule, **MIXTURE | {"snapshots": snapshots}, graph=Ring(), trembles=0.1)

        def run(key):
            population = Population.create(GAME, policy=TABLE, count=agents, key=key)
            state, _ = train(GAME, pool, TrainState.create(GAME, pool, population, key), 2)
            return evaluate(GAME, state.population, key, graph=pool.graph)

        return count_equations(jax.make_jaxpr(run)(KEY).jaxpr)

    assert equations(5, 3) == equations(211, 37)
