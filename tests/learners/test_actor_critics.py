"""PPO, LOQA and Advantage Alignment, against their formulas in plain loops over one batch."""

from functools import partial

import equinox as eqx
import numpy as np
import pytest
from scipy.special import softmax

from pola_eqx import (
    LOQA,
    PPO,
    AdvantageAlignment,
    ContributionGame,
    Exact,
    Lineup,
    Sampled,
    SettingError,
)
from pola_eqx.estimators.episodes import play_episodes
from tests.helpers import KEY, TABLE, Countdown, population_for, step, weights

N, T, B, GAMMA, LAMBDA = 3, 5, 7, 0.9, 0.6
GAME = ContributionGame(agents=N, rounds=T)
SHARED = {
    "estimator": Sampled(batch=B, discount=GAMMA, gae_lambda=LAMBDA),
    "optimizer": "sgd",
    "outer_rate": 1,
    "critic_rate": 1,
}


class Batch:
    """The batch of a learner's first update. Arrays are indexed by agent, round and episode."""

    def __init__(self, learner):
        self.before = population_for(GAME, learner)
        self.after = step(learner, GAME, self.before)[0].agents
        self.logits = np.array(self.before.agents.policy.table, dtype=float)
        self.critics = np.array(self.before.agents.critic.table, dtype=float)
        play = play_episodes(GAME, Lineup.of(self.before.agents.policy), B, KEY)
        self.rewards, self.actions = np.array(play.rewards), np.array(play.actions)
        self.states = (np.array(play.observations) @ GAME.observation_space.strides).astype(int)

    def along(self, tables):
        return np.array([tables[i][self.states[i]] for i in range(N)])

    def errors(self, values):
        return self.rewards + GAMMA * values[:, 1:] - values[:, :-1]

    def policy_gradient(self, advantages, logits=None):
        policy, gradient = softmax(self.logits if logits is None else logits, -1), 0 * self.logits
        for i, t, b in np.ndindex(N, T, B):
            state, taken = self.states[i, t, b], np.eye(2)[self.actions[i, t, b]]
            gradient[i, state] += advantages[i, t, b] * (taken - policy[i, state]) / (T * B)
        return gradient

    def assert_follows(self, advantages):
        expected = self.logits + self.policy_gradient(advantages)
        np.testing.assert_allclose(self.after.policy.table, expected, atol=2e-5)


def to_go(terms, decay):
    return np.stack([sum(decay ** (k - t) * terms[:, k] for k in range(t, T)) for t in range(T)], 1)


def shaped(own, term):
    result = own.copy()
    for i, j, t in np.ndindex(N, N, T):
        result[i, t] += sum(term(i, j, t, k) for k in range(t)) if i != j else 0
    return result


@pytest.mark.parametrize("form", ["discounted", "mean", "loqa"])
def test_advantage_alignment(form):
    options = {"form": form, "shaping_weight": 0.7, "standardize": form == "mean"}
    batch = Batch(AdvantageAlignment(shaping_decay=0.8, **options, **SHARED))
    errors = batch.errors(batch.along(batch.critics)[..., 0])
    own, surplus = to_go(errors, GAMMA * LAMBDA), to_go(errors, GAMMA)

    critics = batch.critics.copy()
    for i, t, b in np.ndindex(N, T, B):
        critics[i, batch.states[i, t, b]] += 2 * own[i, t, b] / (T * B)
    np.testing.assert_allclose(batch.after.critic.table, critics, atol=1e-5)

    if form == "mean":
        own = (own - own.mean((1, 2), keepdims=True)) / own.std((1, 2), keepdims=True)
    term = {
        "discounted": lambda i, j, t, k: GAMMA * GAMMA ** (t - k) * own[i, k] * own[j, t],
        "mean": lambda i, j, t, k: own[i, k] / t * own[j, t],
        "loqa": lambda i, j, t, k: GAMMA * surplus[j, t] * (GAMMA * 0.8) ** (t - k - 1) * own[i, k],
    }[form]
    batch.assert_follows(shaped(own, lambda *place: 0.7 * term(*place)))


def test_loqa():
    learner = LOQA(
        shaping_weight=0.7, shaping_decay=0.8, temperature=2, target_decay=0.75, **SHARED
    )
    batch = Batch(learner)
    q = batch.along(batch.critics)
    values = (batch.along(softmax(batch.logits, -1)) * q).sum(-1)
    own = batch.errors(values)
    surplus, p, critics = to_go(own, GAMMA), np.zeros((N, T, B)), batch.critics.copy()
    for i, t, b in np.ndindex(N, T, B):
        action, supposed = batch.actions[i, t, b], q[i, t, b].copy()
        supposed[action] = surplus[i, t, b] + values[i, t, b]
        p[i, t, b] = softmax(supposed / 2)[action]
        later = q[i, t + 1, b, batch.actions[i, t + 1, b]] if t + 1 < T else values[i, T, b]
        error = batch.rewards[i, t, b] + GAMMA * later - q[i, t, b, action]
        critics[i, batch.states[i, t, b], action] += np.clip(error, -1, 1) / (T * B)

    def term(i, j, t, k):
        past = (GAMMA * 0.8) ** (t - k - 1) * (1 - p[j, k]) * own[i, k]
        return 0.7 * GAMMA / 2 * surplus[j, t] * past

    batch.assert_follows(shaped(own, term))
    np.testing.assert_allclose(batch.after.critic.table, critics, atol=1e-5)
    target = batch.after.learner_state.target.table
    np.testing.assert_allclose(target, 0.75 * batch.critics + 0.25 * critics, atol=1e-5)

    # SARSA reads the slow copy, and the advantages do not.
    stale = eqx.tree_at(lambda p: p.agents.learner_state.target.table, batch.before, -target)
    after = step(learner, GAME, stale)[0].agents
    np.testing.assert_array_equal(after.policy.table, batch.after.policy.table)
    assert np.abs(after.critic.table - critics).max() > 0.01


def test_ppo_stops_paying_outside_its_clip():
    batch = Batch(PPO(epochs=2, clip=0.05, **SHARED))
    own = to_go(batch.errors(batch.along(batch.critics)[..., 0]), GAMMA * LAMBDA)
    logits = batch.logits + batch.policy_gradient(own)
    ratios = batch.along(softmax(logits, -1) / softmax(batch.logits, -1))[:, :-1]
    ratios = np.take_along_axis(ratios, batch.actions[..., None], -1)[..., 0]
    clipped = np.where(own > 0, ratios > 1.05, ratios < 0.95)
    assert 0.1 < clipped.mean() < 0.9
    expected = logits + batch.policy_gradient(np.where(clipped, 0, ratios * own), logits)
    np.testing.assert_allclose(batch.after.policy.table, expected, atol=2e-5)


def test_entropy_exploration_and_the_gradient_limit():
    rule = partial(PPO, epochs=1, exploration=0, max_gradient_norm=1e9, **SHARED)
    before = population_for(GAME, rule())

    def change(**settings):
        after = step(rule(**settings), GAME, before)[0]
        return np.array(after.agents.policy.table - before.agents.policy.table)

    np.testing.assert_allclose(
        np.linalg.norm(change(max_gradient_norm=0.01), axis=(1, 2)), 0.01, rtol=1e-3
    )
    assert not change(exploration=1).any()  # the policy then has no say
    gaps = np.diff(before.agents.policy.table, axis=-1)
    evening = np.diff(change(entropy_bonus=1) - change(), axis=-1) * np.sign(gaps)
    assert evening.max() < 1e-6 and evening.min() < -0.01


@pytest.mark.parametrize("rule", [AdvantageAlignment, LOQA])
def test_one_agent_alone_learns_as_it_does_from_the_shared_batch(rule):
    learner = rule(**SHARED)
    before = population_for(GAME, learner)
    alone, _ = eqx.filter_jit(learner.step_agent)(GAME, before, 0, KEY)
    np.testing.assert_allclose(
        weights(alone[0]), weights(step(learner, GAME, before)[0][0]), atol=1e-5
    )


def test_both_rates_fall_linearly_to_zero():
    rule = partial(PPO, epochs=1, **SHARED)
    start = population_for(GAME, rule())

    def change(rule, updates):
        before = eqx.tree_at(lambda p: p.agents.updates, start, start.agents.updates + updates)
        return weights(step(rule, GAME, before)[0].agents) - weights(start.agents)

    whole = change(rule(), 3)
    for updates, share in [(0, 1), (3, 0.25), (4, 0), (9, 0)]:
        np.testing.assert_allclose(
            change(rule(anneal_updates=4), updates), share * whole, atol=1e-6
        )


def blind_estimates(rule, game):
    """A batch, and role 0's estimates from a critic that says 0 whatever it sees."""
    agents = population_for(game, rule, critic=partial(TABLE, scale=0.0))
    play = play_episodes(game, Lineup.of(agents.agents.policy), B, KEY)
    return play, eqx.filter_jit(rule.estimate)(agents[0], play, 0)


@pytest.mark.parametrize("rule", [PPO, LOQA])
def test_where_episodes_end_a_round_is_worth_what_the_other_episodes_earn_from_it_on(rule):
    game = Countdown(length=T, rounds=T, ends_early=True, agents=2)
    play, estimates = blind_estimates(rule(**SHARED), game)
    live, returns = np.array(play.live[:-1]), to_go(np.array(play.rewards), GAMMA)[0]
    assert 1 < live[-1].sum() < B
    values = np.zeros((T + 1, B))
    for t, b in zip(*np.nonzero(live), strict=True):
        values[t, b] = returns[t, live[t] & (np.arange(B) != b)].mean()
    errors = play.rewards[0] + GAMMA * values[1:] - values[:-1]
    advantages = errors if rule is LOQA else to_go(errors[None], GAMMA * LAMBDA)[0]
    np.testing.assert_allclose(estimates.surplus, returns - values[:-1], atol=1e-5)
    np.testing.assert_allclose(estimates.advantages, advantages, atol=1e-5)
    np.testing.assert_allclose(estimates.critic_targets, advantages, atol=1e-5)


@pytest.mark.parametrize(("length", "clock"), [(T + 1, True), (T, False)])
def test_values_ignore_the_round_if_episodes_are_cut_off_or_the_clock_is_off(length, clock):
    play, estimates = blind_estimates(
        PPO(clock=clock, **SHARED), Countdown(length=length, rounds=T)
    )
    returns = to_go(np.array(play.rewards), GAMMA)[0]
    np.testing.assert_allclose(estimates.surplus, returns, atol=1e-5)


def test_mistakes_name_their_cause():
    with pytest.raises(SettingError, match="PPO needs sampled episodes"):
        PPO(estimator=Exact())
    with pytest.raises(SettingError, match="PPO needs a critic"):
        population_for(GAME, PPO(), critic=None)
    with pytest.raises(SettingError, match="action_values=True"):
        LOQA().init(GAME, population_for(GAME), KEY)
