"""The trial against plain loops, and what resets and persists at its boundaries."""

import dataclasses
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pola_eqx import (
    LOLA,
    LOQA,
    MFOS,
    POLA,
    PPO,
    SOS,
    Agent,
    ContributionGame,
    Exact,
    Frozen,
    Learner,
    Lineup,
    MatrixGame,
    MetaPolicy,
    Modelling,
    Naive,
    Network,
    PerAgent,
    Population,
    Sampled,
    SettingError,
    Table,
    Trial,
)
from pola_eqx.core.axes import tree_broadcast, tree_index
from pola_eqx.trials.stages import training_rewards
from tests.helpers import KEY, ONE_LOGIT, SMALL_GRU, TABLE, flat, population_for, slow
from tests.kinds_of_games import Bazaar, Dropout

IPD, SMALL = MatrixGame("prisoners_dilemma", rounds=3), Sampled(batch=4)


@eqx.filter_jit
def play(trial, game, population, seat=0, key=KEY, **options):
    others = tree_index(population.agents, (seat + np.arange(1, game.agents)) % game.agents)
    return trial.play(population[seat], Table(game, others, jnp.array(seat)), key, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("game", "rule"),
    [
        (MatrixGame("matching_pennies"), Naive(estimator=Exact(), keep_optimizer_state=True)),
        (ContributionGame(agents=3), LOLA(estimator=Exact(), optimizer="sgd", outer_rate=0.3)),
    ],
    ids=["from the stage's play", "by improve"],
)
def test_a_trial_equals_a_plain_loop_over_its_stages(game, rule):
    population, seat = population_for(game, policy=ONE_LOGIT, critic=None), 1
    stages = play(Trial(rule, stages=4), game, population, seat)

    improve = eqx.filter_jit(rule.improve)
    agents = [
        dataclasses.replace(agent, learner_state=rule.initial_state(game, agent, KEY))
        for agent in population
    ]
    for rewards in stages.rewards:
        everyone = Population.stack(agents)
        played = eqx.filter_jit(Exact().play)(game, Lineup.of(everyone.agents.policy), KEY)
        expected = np.roll(played.per_round(played.rewards), -seat)
        np.testing.assert_allclose(rewards, expected, atol=1e-5)
        for index in set(range(game.agents)) - {seat}:
            others = everyone[(index + np.arange(1, game.agents)) % game.agents].agents
            agents[index], _ = improve(game, agents[index], others, jnp.array(index), KEY)
    assert np.abs(stages.rewards[0] - stages.rewards[-1]).max() > 1e-3


def test_learners_learn_from_the_very_batch_that_the_shaper_played():
    rule = PPO(estimator=SMALL, outer_rate=0.3, epochs=2)
    population = population_for(IPD)
    stages = play(Trial(rule, stages=3), IPD, population)
    learner = dataclasses.replace(
        population[1], learner_state=rule.initial_state(IPD, population[1], KEY)
    )
    for stage in range(3):
        played = tree_index(stages.lineups, stage).others
        np.testing.assert_allclose(flat(played), flat(learner.policy), atol=1e-5)
        learner, _ = eqx.filter_jit(rule.learn_from)(
            IPD, learner, population[:1].agents, tree_index(stages.plays, stage), 1, KEY
        )


class Counting(Network):
    """Its second logit is a tenth of the number of observations that it has read."""

    def __init__(self, observation_space, outputs, *, key):
        pass

    def initial_memory(self):
        return jnp.zeros(())

    def __call__(self, memory, observation):
        return memory + 1, jnp.stack([0, memory / 10])


def counts(log_policy):
    return np.round(10 * (log_policy[..., 1, :, 0] - log_policy[..., 0, :, 0])).tolist()


class Witness(Learner):
    """Has a state that counts its updates, and keeps what it saw of the shaper in its table."""

    def initial_state(self, game, agent, key):
        return jnp.zeros(())

    def improve(self, game, agent, others, seat, key):
        played = SMALL.play(game, Lineup(agent.policy, others.policy, seat), key)
        count = 10 * (played.log_policy[1, 1, 0, 0] - played.log_policy[1, 0, 0, 0])
        table = agent.policy.table.at[0].set(jnp.stack([agent.learner_state + 1, count]))
        agent = eqx.tree_at(lambda agent: agent.policy.table, agent, table)
        return dataclasses.replace(agent, learner_state=agent.learner_state + 1), {}


@pytest.mark.parametrize(("lasting", "starts"), [(True, [0, 4, 8]), (False, [0, 0, 0])])
def test_what_a_stage_resets_and_what_it_keeps(lasting, starts):
    trial = Trial(Witness(), policy=TABLE, estimator=SMALL, stages=3)
    stages = play(trial, IPD, population_for(IPD, None, Counting, None), lasting_memory=lasting)
    assert counts(stages.plays.log_policy[:, 0]) == [[n, n + 1, n + 2] for n in starts]
    assert (stages.plays.observations[:, 0, 0, 0] == IPD.observe(IPD.reset(KEY))[0, None]).all()
    # A learner's state and weights persist, and its own batches meet the shaper's present memory.
    witnessed = stages.lineups.others.table[1:, 0, 0]
    np.testing.assert_allclose(witnessed, [[1, starts[0]], [2, starts[1]]], atol=1e-4)


def test_each_trial_has_new_learners_whose_memories_last_one_episode():
    population, trial = (
        population_for(IPD),
        Trial(Frozen(), policy=TABLE, estimator=SMALL, stages=2),
    )
    first, second = (play(trial, IPD, population, key=key) for key in jax.random.split(KEY))
    assert (first.lineups.others.table != second.lineups.others.table).all()
    assert (first.lineups.focal.table == population[0].policy.table[None]).all()

    game = ContributionGame(agents=4, rounds=2)
    trial = Trial(Frozen(), policy=Counting, estimator=SMALL, stages=2, shapers=2)
    stages = play(trial, game, population_for(game, None, Counting, None), lasting_memory=True)
    assert stages.is_shaper[0] and stages.is_shaper.sum() == 2
    expected = [[3, 4] if is_shaper else [0, 1] for is_shaper in stages.is_shaper]
    assert counts(stages.plays.log_policy[1]) == expected


def test_the_share_of_trials_with_learners_falls_as_set():
    trial = Trial(
        Frozen(), estimator=Exact(), stages=1, learner_share=0.8, learner_share_decay=0.05
    )
    population = population_for(IPD, critic=None)

    def share(updates):
        aged = eqx.tree_at(lambda p: p.agents.updates, population, jnp.full(2, updates))
        flags = jax.vmap(lambda key: play(trial, IPD, aged, key=key).is_shaper[1])
        return 1 - flags(jax.random.split(KEY, 2000)).mean()

    np.testing.assert_allclose([share(0), share(10), share(20)], [0.8, 0.3, 0], atol=0.03)


@pytest.mark.parametrize(
    ("game", "rule"),
    [
        slow(IPD, POLA(estimator=SMALL, inner_steps=1, outer_steps=2)),
        slow(IPD, SOS(estimator=SMALL)),
        (ContributionGame(agents=3, rounds=2), LOQA(estimator=SMALL)),
        slow(
            IPD,
            Modelling(PPO(estimator=SMALL, exploration=0.1), policy=TABLE, critic=TABLE, batches=1),
        ),
        slow(Bazaar(rounds=2), Naive(estimator=SMALL)),
    ],
    ids=lambda each: type(each).__name__,
)
def test_any_rule_can_be_the_learner(game, rule):
    network = partial(Dropout, hidden=3) if isinstance(game, Bazaar) else TABLE
    trial = Trial(rule, policy=network, critic=network, stages=2)
    stages = play(trial, game, population_for(game, None, SMALL_GRU, None), lasting_memory=True)
    before, after = (flat(tree_index(stages.lineups.others, stage)) for stage in range(2))
    assert np.isfinite(after).all() and (before != after).any()


def test_a_trial_reports_the_games_rewards_and_not_an_estimators():
    class Bonus(Sampled):
        def play(self, game, lineup, key):
            play = super().play(game, lineup, key)
            return dataclasses.replace(play, rewards=play.rewards + 10)

    plain, private = (
        play(Trial(Frozen(), estimator=each(batch=3), stages=2), IPD, population_for(IPD))
        for each in (Sampled, Bonus)
    )
    np.testing.assert_array_equal(private.rewards, plain.rewards)
    trained_on = training_rewards(Bonus(batch=3), tree_broadcast(private, 1))[0]
    np.testing.assert_allclose(trained_on, plain.rewards + 10, rtol=1e-6)


def test_an_override_of_improve_is_not_skipped():
    class Idle(Naive):
        def improve(self, game, agent: Agent, others, seat, key):
            return agent, {}

    stages = play(Trial(Idle(estimator=Exact()), stages=2), IPD, population_for(IPD, critic=None))
    np.testing.assert_array_equal(*stages.lineups.others.table)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Trial(Frozen()), "estimator: is needed to play the stages"),
        (lambda: Trial(Naive(), estimator=SMALL), "estimator: would be ignored"),
        (lambda: Trial(Naive(), critic=TABLE), "critic: would be ignored"),
        (lambda: Trial(Naive(estimator=Sampled(episodes_at_once=2))), "plays its batch whole"),
        (lambda: play(Trial(Naive(), shapers=2), IPD, population_for(IPD)), "leave a learner one"),
    ],
)
def test_what_cannot_work_is_refused(make, message):
    with pytest.raises(SettingError, match=message):
        make()


class Recites(Learner):
    """Sets its table to the number that its first state holds."""

    number: jax.Array = eqx.field(converter=jnp.asarray)

    def initial_state(self, game, agent, key):
        return self.number

    def improve(self, game, agent, others, seat, key):
        table = jnp.full_like(agent.policy.table, agent.learner_state)
        return eqx.tree_at(lambda each: each.policy.table, agent, table), {}


@pytest.mark.parametrize(("seat", "learners_number"), [(0, 5), (1, -5)])
def test_each_seats_own_rule_makes_its_first_state(seat, learners_number):
    rules = PerAgent([Recites(number=-5.0), Recites(number=5.0)])
    trial = Trial(rules, policy=TABLE, estimator=SMALL, stages=2)
    stages = play(trial, IPD, population_for(IPD, critic=None), seat)
    assert (stages.lineups.others.table[1] == learners_number).all()


def test_mfos_refuses_a_policy_that_would_not_play_what_it_drew():
    class Sharp(MetaPolicy):
        def playing(self, logits):
            return super().playing(3 * logits)

    rule = MFOS(Trial(Frozen(), policy=TABLE, estimator=Exact(), stages=2))
    with pytest.raises(SettingError, match="`playing` cannot be overridden"):
        population_for(IPD, rule, partial(Sharp, hidden=3), None)
