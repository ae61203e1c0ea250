"""The rules against outputs of their authors' code, on stored weights and episodes.

The `schema` of each file in `tests/reference/` names the code and the commit. COALA-PG has no
released code, so its numbers come from a plain loop over the paper's Algorithm 1.
"""

import json
from pathlib import Path
from types import SimpleNamespace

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
from pola_eqx.trials import evolution
from pola_eqx.trials.stages import lineup_views
from tests.helpers import (
    KEY,
    ONE_LOGIT,
    flat,
    population_for,
    seat_ordered,
    step,
    with_seat_ordered,
)
from tests.learners.test_trial import play as play_trial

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
    state = ActorCriticState(rule.make_optimizer().init(agent), target)  # SGD's holds nothing
    agent, others = replace(agent, learner_state=state), tree_broadcast(other, 1)
    after, _ = rule.learn_from(pe.ContributionGame(), agent, others, play, 0, KEY)
    return jax.tree.map(jnp.subtract, (agent.policy, agent.critic), (after.policy, after.critic))


def test_ppo_equals_jaxmarls():
    record = stored("ppo")
    settings, weights, expected = record["settings"], record["weights"], record["expected"]
    estimator = pe.Sampled(discount=settings.pop("discount"), gae_lambda=settings.pop("gae_lambda"))
    rule = pe.PPO(estimator=estimator, standardize=True, clock=False, **settings)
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
    estimator = pe.Sampled(discount=settings.pop("discount"))
    rule = pe.LOQA(estimator=estimator, clock=False, **settings, **UNIT_STEP)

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


class ReadsTheRound(pe.Network):
    """The authors' critic, whose last input is the round's number."""

    gru: pe.GRU

    def initial_memory(self):
        return pe.Context(), self.gru.initial_memory()

    def __call__(self, memory, observation):
        context, hidden = memory
        hidden, values = self.gru(hidden, jnp.append(observation, context.round))
        return (context, hidden), values


def test_released_loqa_equals_its_authors_code_as_it_is():
    record = stored("loqa")
    settings, weights = record["settings"], record["weights"]
    nets = {name: network(pe.GRU, arrays, encoder_layers=2) for name, arrays in weights.items()}
    agent, other = (
        pe.Agent(nets[f"{who}policy"], ReadsTheRound(nets[f"{who}critic"]), 3, 4)
        for who in ("", "other_")
    )
    estimator = pe.Sampled(discount=settings.pop("discount"))
    rule = pe.ReleasedLOQA(estimator=estimator, **settings, **UNIT_STEP | {"critic_rate": 10})
    play = as_played(record["episodes"], agent.policy, False)
    policy, critic = gradients_of_update(rule, agent, other, play, ReadsTheRound(nets["target"]))
    expected = record["expected"]["released"]
    of_losses = zip(
        expected["actor_loss_gradient_in_critic"], expected["critic_gradient"], strict=True
    )
    assert relative_error(policy, expected["policy_gradient"]) < 1e-10
    assert relative_error(critic, [actor + 10 * np.array(own) for actor, own in of_losses]) < 1e-10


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
    advantages = rule.advantages(errors, jnp.array(True))
    assert relative_error(advantages, record["expected"][gradient]) < 1e-10


def with_tables(game, logits):
    population = population_for(game, policy=ONE_LOGIT, critic=None)
    return eqx.tree_at(lambda p: p.agents.policy.table, population, jnp.array(logits)[..., None])


@pytest.mark.parametrize(
    ("name", "rule", "form"),
    [("look_ahead", pe.LookAhead, {}), ("lola", pe.LOLA, {"form": "taylor"}), ("sos", pe.SOS, {})],
)
def test_an_exact_step_equals_that_of_the_authors_of_sos(name, rule, form):
    record, game = stored("sos"), pe.MatrixGame("prisoners_dilemma")
    rates = {"inner_rate": record["rate"], "outer_rate": record["rate"]}
    learner = rule(estimator=pe.Exact(), optimizer="sgd", **rates, **form)
    assert len(record["cases"]) == 3
    for case in record["cases"].values():
        logits = np.flip(case["logits"], 1)  # our states run from DD to the start
        after, _ = step(learner, game, learner.init(game, with_seat_ordered(game, logits), KEY))
        expected = np.flip(case[name], 1) - logits
        assert relative_error(jnp.array(seat_ordered(game, after) - logits), expected) < 1e-10


@pytest.mark.parametrize(
    ("name", "rule", "settings"),
    [("naive", pe.Naive, {}), ("lola", pe.LOLA, {"form": "taylor", "inner_rate": 1})],
)
def test_a_trial_equals_the_meta_game_of_the_authors_of_mfos(name, rule, settings):
    record, game = stored("mfos"), pe.MatrixGame("prisoners_dilemma")
    learner = rule(estimator=pe.Exact(), optimizer="sgd", outer_rate=1, **settings)
    population = with_tables(game, np.flip([record["shaper"], record["learner"]], 1))
    stages = play_trial(pe.Trial(learner, stages=5), game, population)
    views = eqx.filter_jit(eqx.filter_vmap(lambda x: lineup_views(game, x)))(stages.lineups)[:, 0]
    expected = record["against"][name]
    assert relative_error(stages.rewards, expected["rewards"]) < 1e-10
    assert relative_error(jnp.flip(views.reshape(5, 2, 5), 2), expected["states"]) < 1e-10


class SeeksTarget(pe.Shaper):
    """In place of trials, a candidate earns minus its squared distance from a stored target."""

    lasting_memory = False

    def play_trials(self, agent, table, key):
        misses = agent.policy.table[:, 0] - jnp.array(stored("evolution")["target"])
        rewards = jnp.full((1, 1, 2), -(misses**2).sum())
        return SimpleNamespace(rewards=rewards, is_shaper=jnp.array([[True, False]]))


@pytest.mark.parametrize("fitness", ["centred", "standardized", "ranked"])
def test_shapers_search_equals_the_one_that_its_authors_use(fitness, monkeypatch):
    record, game = stored("evolution"), pe.MatrixGame("prisoners_dilemma")

    def stored_directions(agent, count, key):
        directions = jnp.array(record["directions"])[agent.updates, ..., None]
        return jax.tree.map(lambda _: directions, eqx.filter(agent.policy, eqx.is_inexact_array))

    monkeypatch.setattr(evolution, "_antithetic_directions", stored_directions)
    rule = SeeksTarget(pe.Trial(pe.Naive()), fitness=fitness, **record["settings"])
    population = rule.init(game, with_tables(game, [record["start"]] * 2), KEY)
    for centre in record["centres"][fitness]:
        population, _ = step(rule, game, population)
        moved = population.agents.policy.table[0, :, 0] - jnp.array(record["start"])
        assert relative_error(moved, np.subtract(centre, record["start"])) < 1e-4
