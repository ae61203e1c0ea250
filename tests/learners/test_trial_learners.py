"""The gradients of Good Shepherd, Shaper, M-FOS and COALA-PG, against exact ones."""

import dataclasses
import itertools
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.lax import stop_gradient

from pola_eqx import (
    COALA,
    LOLA,
    MFOS,
    POLA,
    PPO,
    ContributionGame,
    Exact,
    Frozen,
    GoodShepherd,
    MatrixGame,
    MetaPolicy,
    Naive,
    Network,
    Sampled,
    SelfPlay,
    SettingError,
    Shaper,
    Tabular,
    Trial,
)
from pola_eqx.diagnostics.equations import count_equations
from pola_eqx.trials.coala import trial_log_policy
from tests.helpers import KEY, ONE_LOGIT, SMALL_GRU, TABLE, Mixer, flat, population_for, slow, step
from tests.kinds_of_games import Bazaar, Dropout
from tests.learners.test_trial import play

IPD = MatrixGame("prisoners_dilemma", rounds=3)
PLAIN = {"optimizer": "sgd", "outer_rate": 1}


def ascent(rule, game, policy=ONE_LOGIT, critic=None, **options):
    """The change in agent 0's policy, which under `PLAIN` is the gradient that it ascends."""
    before = population_for(game, rule, policy, critic)
    update = eqx.filter_jit(rule.step_agent, **options)
    return flat(update(game, before, 0, KEY)[0][0].policy) - flat(before[0].policy)


def finite_differences(trial):
    """The gradient of the shaper's mean reward per round over a trial."""
    population = population_for(IPD, policy=ONE_LOGIT, critic=None)

    def reward(shift):
        tables = population.agents.policy.table.at[0, :, 0].add(shift)
        shifted = eqx.tree_at(lambda p: p.agents.policy.table, population, tables)
        return play(trial, IPD, shifted).rewards[:, 0].mean()

    return np.array([(reward(shift) - reward(-shift)) / 2e-5 for shift in 1e-5 * np.eye(5)])


@pytest.mark.parametrize(
    "learner",
    [
        lambda: Naive(estimator=Exact(), outer_rate=0.3, keep_optimizer_state=True),
        slow(lambda: POLA(estimator=Exact(), inner_steps=1, inner_rate=1, outer_steps=2, **PLAIN)),
        slow(
            lambda: with_term(
                POLA, lambda x: (jnp.exp(x.anchor) * jax.nn.log_softmax(x.log_policy, 0)).sum()
            )(estimator=Exact(), inner_steps=0, outer_steps=1, **PLAIN)
        ),
    ],
    ids=["Adam", "POLA", "own loss"],
)
def test_backpropagation_gives_the_gradient_of_the_trials_return(float64, learner):
    trial = Trial(learner(), stages=3)
    gradient = ascent(GoodShepherd(trial, method="backpropagation", **PLAIN), IPD)
    np.testing.assert_allclose(0.04 * gradient, finite_differences(trial), rtol=1e-4, atol=1e-7)


def with_term(parent, term, hook="outer_loss"):
    def loss(self, experience):
        return getattr(parent, hook)(self, experience) + term(experience)

    return type("Own", (parent,), {hook: loss})


class Reinforce(Naive):
    def outer_loss(self, experience):
        play, role = experience.play, experience.role
        return -(play.log_probability(experience.log_policy, role) * play.rewards[role]).mean()


@pytest.mark.parametrize(
    ("rule", "estimator", "cause"),
    [
        (with_term(Naive, lambda x: (x.anchor * x.log_policy).sum()), Exact(), "anchor"),
        (with_term(Naive, lambda x: -x.entropy), Exact(), "per_round"),
        slow(with_term(Naive, lambda x: -x.entropy), Sampled(batch=2), "per_round"),
        slow(with_term(LOLA, lambda x: -x.entropy, "inner_loss"), Exact(), "per_round"),
        slow(
            with_term(Naive, lambda x: x.play.returns()[0] * x.log_policy.sum()), Exact(), "returns"
        ),
        (
            with_term(Naive, lambda x: (stop_gradient(x.play.log_policy[0]) * x.log_policy).sum()),
            Exact(),
            "stop_gradient",
        ),
        slow(Reinforce, Sampled(batch=2), "magic_box"),
    ],
)
def test_backpropagation_refuses_a_constant_that_the_shaper_changes(rule, estimator, cause):
    shaper = GoodShepherd(Trial(rule(estimator=estimator), stages=2), method="backpropagation")
    with pytest.raises(SettingError, match=cause):
        eqx.filter_eval_shape(shaper.step, IPD, population_for(IPD, shaper, critic=None), KEY)


@pytest.mark.parametrize("estimator", [slow(Exact()), Sampled(batch=2)], ids=["exact", "sampled"])
@pytest.mark.parametrize("rule", [Naive, slow(LOLA), slow(partial(POLA, outer_steps=2))])
def test_backpropagation_passes_metrics_and_a_networks_fixed_arrays(rule, estimator):
    trial = Trial(rule(estimator=estimator), policy=Mixer, critic=TABLE, stages=2)
    shaper = GoodShepherd(trial, method="backpropagation")
    population = population_for(IPD, shaper, Mixer, None)
    assert "gradient_norm" in eqx.filter_eval_shape(shaper.step, IPD, population, KEY)[1]


@pytest.mark.slow
def test_evolution_estimates_that_gradient(float64):
    trial = Trial(Naive(estimator=Exact(), **PLAIN), stages=3)
    gradient = ascent(GoodShepherd(trial, candidates=20_000, noise=0.01, **PLAIN), IPD)
    expected = finite_differences(trial)
    assert np.linalg.norm(gradient - expected) < 0.05 * np.linalg.norm(expected)


def test_a_learner_that_cannot_learn_gives_the_plain_gradient():
    trial = Trial(Frozen(), estimator=Exact(), stages=3)
    gradient = ascent(GoodShepherd(trial, method="backpropagation", **PLAIN), IPD)
    np.testing.assert_allclose(gradient, ascent(Naive(estimator=Exact(), **PLAIN), IPD), rtol=1e-4)


@pytest.mark.parametrize("fitness", ["standardized", "ranked"])
def test_evolution_leaves_fixed_arrays_alone(fitness):
    rule = GoodShepherd(Trial(Frozen(), estimator=Exact(), stages=1), candidates=4, fitness=fitness)
    before = population_for(IPD, rule, Mixer, None)
    after, _ = step(rule, IPD, before)
    np.testing.assert_array_equal(after.agents.policy.mixing, before.agents.policy.mixing)
    assert (flat(after.agents.policy.layers) != flat(before.agents.policy.layers)).all()


@pytest.mark.slow
def test_shaper_evolves_the_weights_of_its_memory():
    trial = Trial(PPO(estimator=Sampled(batch=2)), policy=TABLE, critic=TABLE, stages=3)
    game, rule = MatrixGame("prisoners_dilemma", rounds=1), Shaper(trial, candidates=16, noise=1)
    before = population_for(game, rule, SMALL_GRU, None)
    after, _ = step(rule, game, before)
    assert (after.agents.policy.cell.weight_hh != before.agents.policy.cell.weight_hh).all()


class Coin(Network):
    """Takes action 1 by one logit, whatever it sees and remembers."""

    logit: jax.Array

    def __init__(self, observation_space, outputs, *, key):
        self.logit = jnp.zeros(outputs - 1)

    def initial_memory(self):
        return jnp.zeros(())

    def __call__(self, memory, observation):
        return memory, jnp.concatenate([jnp.zeros(1), self.logit])


class Clock(Network):
    """A critic whose values differ between stages, and tell nothing."""

    def __init__(self, observation_space, outputs, *, key):
        pass

    def initial_memory(self):
        return jnp.zeros(())

    def __call__(self, memory, observation):
        return memory + 0.1, memory[None]


STAG_HUNT, EPISODES = MatrixGame("stag_hunt", rounds=1), 3


def enumerated_gradient(rate):
    """That of the shaper's mean reward over two stages, summed over all of the first batch."""
    payoffs = np.array(STAG_HUNT.payoffs)

    def reward(logit, their_logit):
        own, theirs = (jax.nn.softmax(jnp.stack([0, each])) for each in (logit, their_logit))
        return own @ payoffs[..., 0] @ theirs

    def trial_reward(logit):
        later = 0
        for batch in itertools.product([0, 1], repeat=2 * EPISODES):
            own, theirs = np.reshape(batch, (2, EPISODES))
            chance = jax.nn.sigmoid(logit * (2 * own - 1)).prod() * 0.5**EPISODES
            their_step = rate * np.mean(payoffs[own, theirs, 1] * (theirs - 0.5))
            later += chance * reward(logit, their_step)
        return (reward(logit, 0.0) + later) / 2

    return float(trial_reward(0.01) - trial_reward(-0.01)) / 0.02


def coala_gradient(gradient, rate):
    learner = Naive(estimator=Sampled(batch=EPISODES), optimizer="sgd", outer_rate=rate)
    trial = Trial(learner, policy=Coin, stages=2)
    rule = COALA(trial, gradient=gradient, scale="equations", trials=60_000, epochs=1, **PLAIN)
    optimised = {"xla_backend_optimization_level": 2}
    return ascent(rule, STAG_HUNT, Coin, Clock, compiler_options=optimised)[0]


@pytest.mark.slow
def test_coala_matches_the_exact_gradient_and_the_other_estimators_miss_it():
    exact, plain = enumerated_gradient(rate=4), enumerated_gradient(rate=0)
    assert coala_gradient("coala", rate=4) == pytest.approx(exact, abs=0.012)
    assert coala_gradient("coala", rate=0) == pytest.approx(plain, abs=0.012)
    for gradient in ("mfos", "ordinary"):
        assert coala_gradient(gradient, rate=4) < exact - 0.06


def test_a_replay_of_a_whole_trial_gives_what_was_played():
    class Both(Dropout):
        def initial_memory(self):
            return super().initial_memory(), jnp.zeros(())

        def __call__(self, memory, observation):
            context, outputs = super().__call__(memory[0], observation + memory[1])
            return (context, 0.5 * memory[1] + observation[0]), outputs

    game, trial = Bazaar(rounds=2), Trial(Frozen(), estimator=Sampled(batch=3), stages=3)
    population = population_for(game, None, partial(Both, hidden=5), None)
    plays = play(trial, game, population, lasting_memory=True).plays
    replayed = eqx.filter_jit(trial_log_policy)(population[0].policy, plays)
    np.testing.assert_allclose(replayed, plays.log_policy[:, 0], atol=1e-5)


def test_mfos_draws_each_table_from_the_policies_as_they_last_played():
    population = population_for(IPD, None, MetaPolicy, None)
    heads = population.agents.policy.actor.layers[-1].bias
    population = eqx.tree_at(  # so narrow that a sample is its mean
        lambda p: p.agents.policy.actor.layers[-1].bias, population, heads.at[:, 5:].set(-30)
    )
    trial = Trial(Naive(estimator=Exact(), **PLAIN), policy=ONE_LOGIT, stages=3)
    lineups = play(trial, IPD, population).lineups
    own, theirs = lineups.focal.strategy.table[..., 0], lineups.others.table[:, 0, :, 0]
    assert (own[0] != population[0].policy.strategy.table[:, 0]).all()
    for stage in (1, 2):
        view = jax.nn.sigmoid(jnp.concatenate([own[stage - 1], theirs[stage - 1]]))
        np.testing.assert_allclose(own[stage], population[0].policy.parameters(view)[:5], atol=1e-4)


@pytest.mark.slow
def test_mfos_learns_to_exploit_learners_that_cannot_answer():
    trial = Trial(Frozen(), policy=ONE_LOGIT, estimator=Exact(), stages=3, learner_share=0.9)
    rule = MFOS(trial, trials=64, outer_rate=0.02)
    population, rewards = population_for(IPD, rule, partial(MetaPolicy, hidden=5), None), []
    for key in jax.random.split(KEY, 40):
        population, metrics = step(rule, IPD, population, key)
        rewards.append(metrics["vs_learners"])
    assert np.all(np.mean(rewards[-5:], 0) > np.mean(rewards[:5], 0) + 0.15)


def test_lola_mixes_its_gradient_after_several_steps_with_the_plain_one(float64):
    settings = {"estimator": Exact(), "inner_rate": 0.5, "unrolled_steps": 3} | PLAIN
    # Its return after K steps is what the stage K + 1 adds to a trial's.
    learner = Naive(estimator=Exact(), optimizer="sgd", outer_rate=0.5)
    longer, shorter = (n * finite_differences(Trial(learner, stages=n)) / 0.04 for n in (4, 3))
    expected = 0.4 * (longer - shorter) + 0.6 * ascent(Naive(estimator=Exact(), **PLAIN), IPD)
    np.testing.assert_allclose(
        ascent(LOLA(shaping_share=0.4, **settings), IPD), expected, atol=1e-5
    )


class Listed(ContributionGame):
    @property
    def observation_space(self):
        shares = [(count / self.agents, 0.0) for count in range(self.agents + 1)]
        return dataclasses.replace(super().observation_space, listing=(*shares, (0.0, 1.0)))


@pytest.mark.parametrize("rule", [slow(Shaper), COALA, slow(MFOS)])
def test_the_program_does_not_grow(rule):
    def equations(agents, stages, count):
        game = Listed(agents=agents, rounds=3, observation="share")
        trial = Trial(Naive(estimator=Sampled(batch=2)), policy=TABLE, stages=stages, shapers=2)
        learner = rule(trial, **{"candidates" if rule is Shaper else "trials": count})
        policy = MetaPolicy if rule is MFOS else SMALL_GRU
        population = eqx.filter_eval_shape(population_for, game, learner, policy, SMALL_GRU)
        program, *_ = eqx.filter_make_jaxpr(learner.step)(game, population, KEY)
        return count_equations(program.jaxpr)

    assert equations(3, 3, 4) == equations(5, 11, 26)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: GoodShepherd(Trial(PPO()), method="backpropagation"), "cannot pass through PPO"),
        (lambda: GoodShepherd(Trial(LOLA(form="taylor")), method="backpropagation"), "Taylor"),
        (lambda: GoodShepherd(Trial(SelfPlay(PPO())), method="backpropagation"), "through PPO"),
        (lambda: Shaper(Trial(Naive()), noise=0.001), "must be at least min_noise"),
        (lambda: Shaper(Trial(Naive()), candidates=3), "come in pairs"),
        (lambda: COALA(Trial(LOLA())), "this LOLA plays batches of its own"),
        (lambda: population_for(IPD, Shaper(Trial(Naive()))), "needs a policy with a memory"),
        (lambda: population_for(IPD, MFOS(Trial(Naive()))), "M-FOS needs a MetaPolicy"),
        (lambda: population_for(IPD, COALA(Trial(Naive())), SMALL_GRU, None), "needs a critic"),
    ],
)
def test_what_cannot_work_is_refused(make, message):
    with pytest.raises(SettingError, match=message):
        make()


class StoppedByTreeMap(Naive):
    def outer_loss(self, experience):
        old = jax.tree.map(jax.lax.stop_gradient, experience.log_policy)
        return super().outer_loss(experience) - (jnp.exp(old) * experience.log_policy).sum()


class Normalised(Tabular):
    def __call__(self, memory, observation):
        memory, outputs = super().__call__(memory, observation)
        return memory, outputs / jax.lax.stop_gradient(1 + (outputs**2).sum())


@pytest.mark.parametrize(
    ("rule", "policy", "cause"),
    [(StoppedByTreeMap, Tabular, "rule"), (Naive, Normalised, "policy")],
)
def test_backpropagation_refuses_a_stop_however_it_is_called(rule, policy, cause):
    trial = Trial(rule(estimator=Exact()), policy=policy, stages=2)
    shaper = GoodShepherd(trial, method="backpropagation")
    with pytest.raises(SettingError, match=f"`stop_gradient` in the learners' {cause}"):
        eqx.filter_eval_shape(shaper.step, IPD, population_for(IPD, shaper, critic=None), KEY)
