"""The rounds that a program plays are counted from its trace, and equal each rule's formula."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pola_eqx import (
    LOLA,
    MLP,
    POLA,
    PPO,
    ContributionGame,
    Cournot,
    Exact,
    Frozen,
    Lineup,
    Naive,
    PerAgent,
    Pool,
    Population,
    Sampled,
    SelfPlay,
    Shaper,
    Tabular,
    Trial,
)
from pola_eqx.core.counting import RoundCounter
from tests.helpers import KEY, SMALL_GRU, TABLE, population_for, slow

GAME, SAMPLED = ContributionGame(agents=3, rounds=5), Sampled(batch=14)
BATCH = 5 * 14
IN_PARTS = Sampled(batch=14, episodes_at_once=7)


def counter_of(game, learner, policy=TABLE, agents=None):
    def first(key):
        population = Population.create(game, policy=policy, critic=policy, count=agents, key=key)
        return learner.init(game, population, key)

    def update(key):
        return eqx.filter(learner.step(game, first(key), key), eqx.is_array)

    return RoundCounter(jax.jit(update).trace(KEY).jaxpr), update


def rounds_and_outputs(counter, *arguments):
    outputs, count = jax.jit(counter)(*arguments)
    return int(count) * counter.unit, outputs


@pytest.mark.parametrize(
    ("learner", "options", "batches"),
    [
        (Naive(estimator=SAMPLED), {}, 3),
        (PPO(estimator=SAMPLED, epochs=2), {}, 1),
        (POLA(estimator=SAMPLED, inner_steps=3, outer_steps=11), {}, 3 * 11 * (3 + 1)),
        (LOLA(estimator=IN_PARTS), {"policy": SMALL_GRU}, 3 * 2),
        (SelfPlay(LOLA(estimator=SAMPLED)), {}, 2),
        (Pool(LOLA(estimator=SAMPLED)), {"agents": 13}, 13 * 2),
        (LOLA(estimator=Exact()), {}, 0),
        slow(
            Shaper(Trial(Naive(estimator=SAMPLED), stages=3), candidates=4, trials=2),
            {"policy": SMALL_GRU},
            3 * 4 * 2 * 3,
        ),
    ],
)
def test_a_rule_plays_the_batches_of_its_formula(learner, options, batches):
    assert counter_of(GAME, learner, **options)[0].fixed == batches * BATCH


def test_a_continuous_action_is_one_move():
    game = Cournot(rounds=5)
    assert counter_of(game, LOLA(estimator=SAMPLED), MLP)[0].fixed == 2 * 2 * BATCH


@pytest.mark.slow
def test_each_agent_is_charged_for_its_own_rule_and_for_the_steps_that_it_took():
    settling = POLA(
        estimator=SAMPLED, inner_steps=1, outer_steps=50, outer_rate=0.1, outer_tolerance=1e-4
    )
    counter, update = counter_of(GAME, PerAgent([Frozen(), settling, Naive(estimator=SAMPLED)]))
    rounds, outputs = rounds_and_outputs(counter, KEY)
    expected = jax.jit(update)(KEY)
    steps = int(expected[1]["outer_steps"][1])
    assert 1 < steps < 50 and counter.has_open_loop
    assert rounds == (2 * steps + 1) * BATCH
    for ours, theirs in zip(outputs, jax.tree.leaves(expected), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_branches_and_open_loops_are_followed_as_they_run():
    lineup = Lineup.of(population_for(GAME, policy=Tabular, critic=None).agents.policy)

    def play(batch, total):
        return total + Sampled(batch=batch).play(GAME, lineup, KEY).rewards.sum()

    def program(choices, times):
        def step(total, choice):
            return jax.lax.switch(choice, [lambda x: x, lambda x: play(2, x)], total), total

        total, earlier = jax.lax.scan(step, 0.0, choices)
        return jax.lax.fori_loop(0, times, lambda _, x: play(3, x), total), earlier

    arguments = jnp.array([1, 0, 1, 1]), jnp.array(7)
    counter = RoundCounter(jax.jit(program).trace(*arguments).jaxpr)
    rounds, outputs = rounds_and_outputs(counter, *arguments)
    assert (counter.fixed, rounds) == (None, 5 * (3 * 2 + 7 * 3))
    np.testing.assert_equal(jax.device_get(outputs), jax.device_get(list(program(*arguments))))
