from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from robust_coin_rule import LOQAFirst

from pola_eqx import (
    GRU,
    MLP,
    ContributionGame,
    Exact,
    Game,
    ObservationSpace,
    ResponseShaping,
    Sampled,
    SelfPlay,
    SettingError,
    TrainState,
    Transition,
    best_response,
    evaluate,
    train,
)
from tests.helpers import KEY, flat, population_for, slow


def trained(game, learner, updates, policy):
    state = TrainState.create(game, learner, population_for(game, None, policy, None), KEY)
    return train(game, learner, state, updates)


class Tolls(Game):
    """Action 1 pays its seat `own[seat]`, and each other seat `others[seat]`."""

    own: tuple = eqx.field(default=(1.0, -1.0, 2.0), static=True)
    others: tuple = eqx.field(default=(-2.0, 2.0, 0.0), static=True)

    @property
    def observation_space(self):
        return ObservationSpace(1)

    @property
    def actions(self):
        return 2

    def reset(self, key):
        return jnp.zeros(())

    def observe(self, state):
        return jnp.ones((self.agents, 1))

    def step(self, state, actions, key):
        given = actions * jnp.array(self.others)
        return Transition(state, actions * jnp.array(self.own) + given.sum() - given)


@pytest.mark.parametrize(
    ("weight", "prosociality", "actions"),
    [slow(0, None, [0, 1, 1]), slow(20, None, [1, 0, 1]), slow(0, 0.0, [1, 0, 1])],
)
def test_each_seat_serves_the_table_among_partners_and_itself_against_responders(
    weight, prosociality, actions
):
    game, estimator = Tolls(agents=3, rounds=2), Sampled(batch=32, prosociality=prosociality)
    rule = ResponseShaping(
        estimator=estimator, response_weight=weight, outer_rate=0.1, hidden=8, restart_every=500
    )
    state, _ = trained(game, rule, 150, partial(MLP, depth=0))
    chances = [
        jax.nn.softmax(state.population[i].policy(None, jnp.ones(1))[1])[1] for i in range(3)
    ]
    np.testing.assert_allclose(chances, actions, atol=0.05)


@pytest.mark.slow
def test_responders_take_turns_and_restart_in_turn_and_their_critics_stay():
    game = ContributionGame(rounds=2)
    rule = ResponseShaping(estimator=Sampled(batch=4), hidden=4, responders=2, restart_every=4)
    state = TrainState.create(game, rule, population_for(game, critic=None), KEY)
    ages = []
    for _ in range(10):
        state, _ = train(game, rule, state, 1)
        responders = state.population[0].learner_state.responders
        ages.append(responders.actor.moments[1].count.tolist())
    assert ages == [[1, 0], [1, 1], [2, 1], [2, 2], [3, 2], [3, 1], [4, 1], [4, 2], [1, 2], [1, 3]]
    assert responders.critic.values.moments[1].count.tolist() == [5, 5]


@pytest.mark.slow
def test_an_agents_own_critic_is_left_as_it_is():
    game, rule = ContributionGame(rounds=2), ResponseShaping(estimator=Sampled(batch=4), hidden=4)
    before = population_for(game)
    after = train(game, rule, TrainState.create(game, rule, before, KEY), 1)[0].population
    assert (flat(after.agents.critic) == flat(before.agents.critic)).all()
    assert (flat(after.agents.policy) != flat(before.agents.policy)).any()


@pytest.mark.slow
def test_recurrent_agents_leave_nothing_to_gain_and_without_responders_they_do():
    game, gains = ContributionGame(rounds=20), []
    for weight in (0.5, 0.0):
        estimator = Sampled(batch=64, gae_lambda=0.8)
        rule = SelfPlay(ResponseShaping(estimator=estimator, hidden=32, response_weight=weight))
        population = trained(game, rule, 1000, partial(GRU, hidden=8))[0].population
        assert (evaluate(game, population, KEY)["self_play"] > 0.32).all()
        response = best_response(game, population, KEY, updates=300, batch=64, hidden=32)
        gains.append(response.gain.max())
    assert gains[0] < 0.04 and gains[1] > 0.2  # tit-for-tat gives away 0.017 in the last round


def test_it_refuses_estimators_whose_losses_it_would_ignore():
    with pytest.raises(SettingError, match="ResponseShaping needs sampled episodes"):
        ResponseShaping(estimator=Exact())
    with pytest.raises(SettingError, match="ResponseShaping learns from a whole batch"):
        ResponseShaping(estimator=Sampled(episodes_at_once=8))


@pytest.mark.slow
def test_robust_coins_rule_takes_loqas_updates_and_then_its_own():
    game = ContributionGame(rounds=2)
    rule = LOQAFirst(estimator=Sampled(batch=4), hidden=4, loqa_updates=2)
    state = TrainState.create(game, rule, population_for(game, rule), KEY)
    counts, critics = [], []
    for _ in range(4):
        state, _ = train(game, rule, state, 1)
        counts.append([int(part.updates) for part in state.population[0].learner_state])
        critics.append(flat(state.population.agents.critic))
    assert counts == [[1, 0], [2, 0], [2, 1], [2, 2]]
    assert (critics[0] != critics[1]).any() and (critics[1] == critics[3]).all()
