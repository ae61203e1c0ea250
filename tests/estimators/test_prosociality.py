"""Learning from a mix of rewards is learning in a game that pays that mix."""

import csv
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pola_eqx as pe

KEY, SHARE = jax.random.key(0), 0.3
GAME = pe.ContributionGame(agents=3, rounds=3, factor=1.6)


class Redistributed(pe.ContributionGame):
    def rewards(self, actions):
        paid = super().rewards(actions)
        return (1 - SHARE) * paid + SHARE * (jnp.roll(paid, 1) + jnp.roll(paid, 2)) / 2


def weights_after(game, rule, **networks):
    population = pe.Population.create(game, **networks, key=KEY)
    state, _ = pe.train(game, rule, pe.TrainState.create(game, rule, population, KEY), 1)
    assert not state.failed.any()
    agents = state.population.agents
    return np.concatenate([x.ravel() for x in jax.tree.leaves((agents.policy, agents.critic))])


def in_a_trial(shaper, **settings):
    def make(estimator, optimizer, outer_rate):
        learner = pe.Naive(estimator=estimator, optimizer=optimizer, outer_rate=outer_rate)
        trial = pe.Trial(learner, policy=pe.Tabular, stages=2)
        return shaper(trial, optimizer=optimizer, outer_rate=outer_rate, **settings)

    return make


SAMPLED, EXACT = partial(pe.Sampled, batch=8), pe.Exact
CASES = {
    "exact lola": (partial(pe.LOLA, inner_rate=0.3), EXACT),
    "pola": (partial(pe.POLA, outer_steps=1, inner_steps=1, inner_rate=0.3), SAMPLED),
    "shared batches": (partial(pe.LOLA, form="taylor"), SAMPLED),
    "advantage alignment": (pe.AdvantageAlignment, SAMPLED),
    "loqa": (pe.LOQA, SAMPLED),
    "evolution": (in_a_trial(pe.GoodShepherd, candidates=4, noise=0.5), EXACT),
    "coala": (in_a_trial(pe.COALA, trials=2, epochs=1), SAMPLED),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_a_rule_learns_as_in_a_game_that_pays_the_mix(name):
    rule, estimator = CASES[name]
    rule = partial(rule, optimizer="sgd", outer_rate=0.5)
    policy = partial(pe.GRU, hidden=3) if name == "coala" else pe.Tabular
    after = partial(weights_after, policy=policy, critic=pe.Tabular, action_values=name == "loqa")
    paying = Redistributed(agents=3, rounds=3, factor=1.6)
    mixed = after(GAME, rule(estimator=estimator(prosociality=SHARE)))
    np.testing.assert_allclose(mixed, after(paying, rule(estimator=estimator())), atol=2e-4)
    # At 0, so that the control needs no compiling.
    assert not np.allclose(mixed, after(GAME, rule(estimator=estimator(prosociality=0))), atol=1e-3)


@pytest.mark.slow
def test_a_society_s_exact_loss_has_the_gradient_of_the_mixed_returns():
    game = pe.Society(pe.Donation(rounds=1), agents=4, norm="image_scoring", sees_own_label=False)
    lineup = pe.Lineup.of(pe.Population.create(game, policy=pe.Tabular, key=KEY).agents.policy)
    estimator = pe.Exact(prosociality=SHARE)

    def play_of(policy):
        return estimator.play(game, pe.Lineup(policy, lineup.others, 0), KEY)

    def loss(policy):
        play = jax.lax.stop_gradient(play_of(policy))
        return estimator.policy_loss(play, 0, play.replay_policy(policy, 0), None)

    def expected(policy):
        returns = play_of(policy).returns()
        return -(1 - SHARE) * returns[0] - SHARE * returns[1:].mean()

    found, wanted = (jax.jit(jax.grad(each))(lineup.focal).table for each in (loss, expected))
    assert abs(wanted).max() > 0.01
    np.testing.assert_allclose(found, wanted, atol=1e-4)


@pytest.mark.slow
def test_a_prosocial_agent_cooperates_with_a_selfish_one_and_scores_stay_the_game_s(tmp_path):
    (file := tmp_path / "kind.toml").write_text(
        "updates = 100\nevaluation.every = 100\noutput.curves = false\ngame.factor = 1.5\n"
        "estimator = { kind = 'exact', prosociality = [0.5, 0] }\npolicy.kind = 'tabular'\n"
        "learner = { kind = 'naive', outer_rate = 0.3, keep_optimizer_state = true }"
    )
    with (pe.run(file, out=tmp_path / "out", quiet=True).folder / "metrics.csv").open() as rows:
        last = list(csv.DictReader(rows))[-2:]
    np.testing.assert_allclose([float(x["self_play"]) for x in last], [-0.25, 0.75], atol=0.01)
