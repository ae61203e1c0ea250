"""Sampled play with continuous actions, masks, random keys and long episodes."""

import itertools
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pola_eqx import (
    CNN,
    MLP,
    AxisError,
    ContributionGame,
    Cournot,
    Gaussian,
    Lineup,
    Network,
    ObservationSpace,
    Sampled,
    Trembling,
    evaluate,
    maths,
)
from pola_eqx.estimators.episodes import Episodes
from tests.helpers import KEY, SMALL_GRU, population_for
from tests.kinds_of_games import Bazaar, Dropout, Fenced, Quadratic

NETWORK = partial(MLP, hidden=5)


class Linear(Network):
    """Its mean is a bias plus a slope times what it sees, and its third weight is a log_std."""

    weights: jax.Array

    def __call__(self, memory, observation):
        bias, slope, log_std = self.weights
        return None, jnp.stack([bias + slope * observation[0], log_std])


def lineup_for(game, policy=NETWORK):
    return Lineup.of(population_for(game, policy=policy, critic=None).agents.policy)


@pytest.mark.parametrize("has_critic", [False, True])
def test_the_gaussian_loss_has_the_exact_first_and_second_derivatives(float64, has_critic):
    game, estimator = Quadratic(rounds=2), Sampled(batch=1, discount=0.9)
    weights = jnp.array([[0.2, 0.5, -0.3], [-0.1, -0.7, 0.2]])

    def episode(weights, noise):
        """Actions as functions of the weights, which the sampled loss never uses."""
        state, seen, actions, rewards = game.reset(KEY), [], [], []
        for own_noise in noise:
            seen.append(game.observe(state))
            mean = weights[:, 0] + weights[:, 1] * seen[-1][:, 0]
            state = (mean + jnp.exp(weights[:, 2]) * own_noise)[:, None]
            actions.append(state)
            rewards.append(game.step(state, state, KEY).rewards)
        seen.append(game.observe(state))
        return [jnp.stack(each, axis=1)[:, :, None] for each in (seen, actions, rewards)]

    def exact_loss(weights, noise):
        return -episode(weights, noise)[2][0, :, 0] @ jnp.array([1, 0.9])

    def sampled_loss(weights, noise):
        seen, actions, rewards = episode(jax.lax.stop_gradient(weights), noise)
        outputs = jax.vmap(lambda own, seen: jax.vmap(Linear(own), (None, 0))(None, seen)[1])(
            weights, seen[:, :2, 0]
        )
        log_policy = Gaussian(1)._batch_parameters(outputs.mT[..., None], None)
        live = jnp.ones((3, 1), bool)
        play = Episodes(log_policy, rewards, seen, {}, actions, live, distribution=Gaussian(1))
        values = seen[0, :, :, 0].at[-1].set(0) if has_critic else None
        return estimator.policy_loss(play, 0, log_policy[0], values)

    # Both losses' derivatives are polynomials in the noise, which this rule integrates exactly.
    nodes, masses = np.polynomial.hermite_e.hermegauss(5)
    grid = np.array(list(itertools.product(range(5), repeat=4)))
    noise, masses = jnp.array(nodes[grid].reshape(-1, 2, 2)), (masses / masses.sum())[grid].prod(1)

    def derivatives(loss):
        def mean(weights):
            return jax.vmap(loss, (None, 0))(weights, noise) @ masses

        return jax.jit(lambda x: (jax.grad(mean)(x), jax.hessian(mean)(x)))(weights)

    for sampled, exact in zip(derivatives(sampled_loss), derivatives(exact_loss), strict=True):
        np.testing.assert_allclose(sampled, exact, atol=1e-9)
        assert np.abs(exact).max() > 1


def test_gaussian_play_gives_that_loss_its_samples():
    """The gradient through a real rollout, against the closed form for one round."""
    game, estimator = Quadratic(rounds=1), Sampled(batch=100_000)

    def loss(weights):
        play = estimator.play(game, Lineup.of(Linear(weights)), KEY)
        return estimator.policy_loss(play, 0, play.log_policy[0], None)

    gradient = jax.jit(jax.grad(loss))(jnp.array([[0.2, 0, -1], [-0.3, 0, -1]]))
    expected = [[-0.9, -0.45, 2 * np.exp(-2)], [-0.8, -0.4, 0]]
    np.testing.assert_allclose(gradient, expected, atol=0.02)


class Stubborn(Network):
    """Rules out everything but action 3, which seat 1 lacks and seat 0 may not repeat."""

    logits: jax.Array

    def __init__(self, observation_space, outputs, *, key):
        self.logits = jnp.array([-jnp.inf, -jnp.inf, -jnp.inf, 1e4])

    def __call__(self, memory, observation):
        return None, self.logits


@pytest.mark.parametrize(
    ("game", "policy"),
    [(Fenced(rounds=7), Stubborn), (Trembling(Fenced(rounds=7), 0.5), NETWORK)],
    ids=["stubborn", "trembling"],
)
def test_a_masked_action_is_never_taken(game, policy):
    play = Sampled(batch=101).play(game, lineup_for(game, policy), KEY)
    assert np.isfinite(play.rewards).all()  # the game pays NaN for one
    allowed = np.moveaxis(play.masks[:, :-1], -1, 1)
    assert not np.exp(play.log_policy)[~allowed].any()
    assert play.actions[0].max() == 3 and play.actions[1].max() == 2
    assert play.observations.dtype == np.uint8


def test_each_part_of_an_action_obeys_its_own_mask():
    game = Bazaar(rounds=7)
    play = Sampled(batch=101).play(game, lineup_for(game), KEY)
    stalls, prices = play.actions["stall"], play.actions["prices"]
    assert (stalls[:, 1:] != stalls[:, :-1]).all()
    assert (prices[1, ..., 1] == 1).all() and 1.5 < prices[0, ..., 1].max() <= 2
    shown = game.observation_space.unflatten(play.observations[0, 3, 5])
    assert eqx.tree_equal(shown, {"stall": stalls[0, 2, 5], "prices": prices[0, 2, 5]})


def test_a_replay_draws_the_keys_that_play_did():
    game = ContributionGame(agents=3, rounds=5)
    policies = population_for(game, policy=partial(Dropout, hidden=5), critic=None)
    play = Sampled(batch=7).play(game, Lineup.of(policies.agents.policy), KEY)
    for role, agent in enumerate(policies):
        replayed = play.replay_policy(agent.policy, role)
        np.testing.assert_allclose(replayed, play.log_policy[role], atol=1e-6)
    assert len(set(play.log_policy[0, 0, 0].tolist())) > 3  # all see one start, under other keys


class Clock(ContributionGame):
    def reset(self, key):
        return super().reset(key), 0

    def observe(self, state):
        return super().observe(state[0])

    def step(self, state, actions, key):
        result = super().step(state[0], actions, key)
        return type(result)((result.state, state[1] + 1), jnp.full(self.agents, state[1]))


@pytest.mark.slow
def test_play_goes_on_with_the_games_states_and_the_policies_memories():
    game, estimator = Clock(rounds=3), Sampled(batch=7)
    lineup = lineup_for(game, SMALL_GRU)
    first, carry = estimator.play_on(game, lineup, KEY)
    second, _ = estimator.play_on(game, lineup, jax.random.key(1), carry)
    assert second.rewards[0, :, 0].tolist() == [3, 4, 5]
    np.testing.assert_array_equal(first.actions, estimator.play(game, lineup, KEY).actions)

    memory, expected = lineup.focal.initial_memory(), []
    for seen in np.concatenate([first.seen[0, :, 2], second.seen[0, :, 2]]):
        memory, logits = lineup.focal(memory, jnp.asarray(seen))
        expected.append(jax.nn.log_softmax(logits))
    for log_policy in second.log_policy[0], second.replay_policy(lineup.focal, 0):
        np.testing.assert_allclose(log_policy[..., 2].T, expected[3:], atol=1e-6)
    with pytest.raises(AxisError, match=r"start\.states does not fit"):
        Sampled(batch=5).play_on(game, lineup, KEY, carry)


def test_long_episodes_have_the_same_losses_without_a_square_matrix(monkeypatch):
    log_probs, rewards = jax.random.normal(KEY, (2, 131, 2))
    discount = jnp.array(0.97)

    def terms(log_probs):
        advantages = maths.discounted_returns(rewards, discount) + maths.earlier_sums(
            rewards, discount
        )
        return maths.loaded_dice_loss(log_probs, advantages, discount)

    def derivatives(log_probs):
        return jax.jvp(jax.grad(terms), (log_probs,), (rewards,))

    assert "131,131" not in str(jax.make_jaxpr(lambda x: derivatives(x))(log_probs))
    scanned = jax.jit(lambda x: derivatives(x))(log_probs)
    monkeypatch.setattr(maths, "MAX_ROUNDS_BY_MATRIX", 131)
    assert "131,131" in str(jax.make_jaxpr(lambda x: derivatives(x))(log_probs))
    np.testing.assert_allclose(scanned, jax.jit(derivatives)(log_probs), atol=1e-3)


def test_a_policy_for_other_actions_is_refused_before_compiling():
    game = Cournot()
    with pytest.raises(
        AxisError, match="returns 3 numbers, but the game's Gaussian actions need 2"
    ):
        jax.eval_shape(lambda: evaluate(game, population_for(game, None, _three, None), KEY))
    narrower = population_for(Cournot(max_quantity=50), policy=NETWORK, critic=None)
    with pytest.raises(AxisError, match=r"Gaussian.*50"):
        evaluate(game, narrower, KEY)


def test_a_cnn_for_another_image_of_that_size_is_refused():
    other = ObservationSpace.like(np.zeros((1, 4, 1), np.int64))
    population = population_for(Fenced(), None, lambda _, n, key: CNN(other, n, key=key), None)
    with pytest.raises(AxisError, match=r"made for arrays of \[\(1, 4, 1\)\], but this game"):
        evaluate(Fenced(), population, KEY)


def _three(space, outputs, *, key):
    return MLP(space, 3, key=key)
