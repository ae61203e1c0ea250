"""PPO, LOQA and Advantage Alignment against outputs of their authors' code, on stored episodes.

The `schema` of each file in `tests/reference/` names the code and the commit. COALA-PG has no
released code, so its numbers come from a plain loop over the paper's Algorithm 1.
"""

import json
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pola_eqx as pe
from pola_eqx.agents.agent import replace
from pola_eqx.core.axes import tree_broadcast
from pola_eqx.learners.ppo import ActorCriticState
from pola_eqx.networks.replay import replay_policy
from tests.helpers import KEY, flat

pytestmark = pytest.mark.usefixtures("float64")

# With these, the change that an update makes is minus its gradient.
UNIT_STEP = {"optimizer": "sgd", "outer_rate": 1, "critic_rate": 1}


def stored(name):
    return json.loads((Path(__file__).parents[1] / f"reference/{name}.json").read_text())


def relative_error(ours, theirs):
    ours, theirs = flat(ours), np.concatenate([np.ravel(part) for part in theirs])
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)


def network(cls, arrays, **settings):
    """A network whose sizes and weights are those of `arrays`, in the order of its leaves."""
    hidden, features = np.shape(arrays[0])
    space, outputs = pe.ObservationSpace(features), len(arrays[-1])
    like = eqx.filter_eval_shape(cls, space, outputs, hidden=hidden, key=KEY, **settings)
    return jax.tree.unflatten(jax.tree.structure(like), [jnp.array(x, float) for x in arrays])


def tanh_mlp(arrays):
    return network(pe.MLP, arrays, depth=len(arrays) // 2 - 1, activation="tanh")


def as_played(record, policy, ends, distribution=None):
    """The stored episodes, with role 0 played by `policy`. No other's log-policy is read."""
    seen = jnp.array(record["observations"])
    log_policy = replay_policy(policy, seen[0, :-1], distribution=distribution)
    return pe.Episodes(
        log_policy=tree_broadcast(log_policy, len(seen)),
        rewards=jnp.array(record["rewards"], float),
        observations=seen,
        metrics={},
        actions=jnp.array(record["actions"]),
        live=jnp.ones(seen.shape[1:3], bool).at[-1].set(not ends),
        distribution=distribution,
        samples=jnp.array(record["samples"]) if "samples" in record else None,
    )


@eqx.filter_jit
def gradients_of_update(rule, agent, other, play, target=None):
    state = ActorCriticState(rule.make_optimizer().init(agent), target)
    agent, others = replace(agent, learner_state=state), tree_broadcast(other, 1)
    after, _ = rule.learn_from(pe.ContributionGame(), agent, others, play, 0, KEY)
    return jax.tree.map(jnp.subtract, (agent.policy, agent.critic), (after.policy, after.critic))


def test_ppo_equals_jaxmarls():
    record = stored("ppo")
    settings, weights, expected = record["settings"], record["weights"], record["expected"]
    estimator = pe.Sampled(discount=settings.pop("discount"), gae_lambda=settings.pop("gae_lambda"))
    rule = pe.PPO(estimator=estimator, standardize=True, **settings)
    agent = pe.Agent(tanh_mlp(weights["policy_that_played"]), tanh_mlp(weights["critic"]), 3, 5)
    play = as_played(record["episodes"], agent.policy, ends=True)
    estimates = eqx.filter_jit(rule.estimate)(agent, play, 0)

    def policy_loss(policy):
        experience = pe.Experience(play, 0, play.replay_policy(policy, 0), None, {})
        return rule.surrogate_loss(experience, estimates.advantages)

    def their_critic_loss(critic):  # which is a quarter of the squared error
        return play.per_round(rule.critic_losses(critic, play, 0, estimates.critic_targets)) / 4

    loss, policy = jax.jit(jax.value_and_grad(policy_loss))(tanh_mlp(weights["policy"]))
    critic = jax.jit(jax.grad(their_critic_loss))(agent.critic)
    assert 0 < expected["share_outside_clip"] < 1
    assert relative_error(estimates.critic_targets, expected["critic_targets"]) < 1e-7
    assert loss == pytest.approx(expected["policy_loss"], rel=1e-6)
    assert relative_error(policy, expected["policy_gradient"]) < 1e-7
    assert relative_error(critic, expected["critic_gradient"]) < 1e-7


def test_loqa_equals_its_authors_where_their_values_are_detached_and_the_episode_ends():
    record = stored("loqa")
    settings, weights = record["settings"], record["weights"]
    rule = pe.LOQA(estimator=pe.Sampled(discount=settings.pop("discount")), **settings, **UNIT_STEP)

    def without_clock(arrays):  # their critic's last input is the round's number
        return [np.array(arrays[0])[:, :-1], *arrays[1:]]

    def gru(arrays):
        return network(pe.GRU, arrays, encoder_layers=2)

    agent, other = (
        pe.Agent(gru(weights[f"{who}policy"]), gru(without_clock(weights[f"{who}critic"])), 3, 4)
        for who in ("", "other_")
    )
    play, target = (
        as_played(record["episodes"], agent.policy, True),
        without_clock(weights["target"]),
    )
    policy, critic = gradients_of_update(rule, agent, other, play, gru(target))
    expected = record["expected"]["detached_terminal"]
    assert relative_error(policy, expected["policy_gradient"]) < 1e-10
    assert relative_error(critic, without_clock(expected["critic_gradient"])) < 1e-10
    assert relative_error(policy, record["expected"]["released_no_clock"]["policy_gradient"]) > 0.1


class Claims(pe.Network):
    """The authors' negotiator: a bounded mean, and one standard deviation for all three items."""

    weight: jax.Array
    bias: jax.Array
    log_std: jax.Array

    def __call__(self, memory, observation):
        means = 2 * jnp.tanh(self.weight @ observation + self.bias)
        return None, jnp.concatenate([means, jnp.repeat(self.log_std, 3)])


def test_advantage_alignment_equals_its_authors_in_their_negotiation_game():
    record = stored("advantage_alignment")
    settings, weights, case = record["settings"], record["weights"], record["negotiation"]["plain"]
    policy = Claims(*map(jnp.array, weights["policy"]))
    agent, other = (
        pe.Agent(policy, tanh_mlp(weights[x]), 4, 6) for x in ("critic", "other_critic")
    )
    play = as_played(case["episodes"], policy, False, pe.Gaussian(3, low=0, high=5))
    rounds = play.rewards.shape[1]
    rule = pe.AdvantageAlignment(
        form="mean",
        shaping_weight=settings.pop("weight") * rounds / (rounds - 1),
        estimator=pe.Sampled(**settings),
        **UNIT_STEP,
    )
    gradient, _ = gradients_of_update(rule, agent, other, play)
    assert relative_error(gradient, case["policy_gradient"]) < 1e-5  # theirs is single precision


def test_advantage_alignments_shaping_term_equals_its_authors_for_three_agents():
    record = stored("advantage_alignment")["three_agents"]
    advantages = jnp.array(record["advantages"])
    estimates = jax.vmap(lambda own: pe.Estimates(own, own, own))(advantages)
    shaping = pe.AdvantageAlignment(form="mean").shaped(estimates) - advantages
    assert relative_error(shaping, record["shaping_term"]) < 1e-5


@pytest.mark.parametrize("gradient", ["coala", "mfos", "ordinary"])
def test_coalas_advantages_equal_its_papers_algorithm(gradient):
    record = stored("coala")
    errors = jnp.array(record["td_errors"])
    rule = pe.COALA(pe.Trial(pe.Naive()), gradient=gradient, **record["settings"])
    # The paper's equations, which this follows, are B times its algorithm.
    scale = errors.shape[2] if gradient == "coala" else 1
    advantages = rule.advantages(errors, jnp.array(True))
    assert relative_error(advantages / scale, record["expected"][gradient]) < 1e-10
