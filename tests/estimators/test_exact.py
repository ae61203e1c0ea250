import dataclasses
import itertools
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pola_eqx import (
    LOLA,
    MLP,
    POLA,
    AxisError,
    CoinGame,
    ContributionGame,
    Donation,
    Exact,
    Lineup,
    MatrixGame,
    Population,
    Preconditioned,
    Sampled,
    SettingError,
    Society,
    Tabular,
    evaluate,
    probe,
)
from pola_eqx.distributions import log_probs
from tests.helpers import (
    KEY,
    ONE_LOGIT,
    SMALL_GRU,
    exact_values,
    flat,
    large_step,
    population_for,
    step,
)

SGD = {"optimizer": "sgd", "outer_rate": 1.0}


def test_any_payoff_table_has_the_values_of_playing_it_out(float64):
    payoffs = np.random.default_rng(0).normal(size=(3, 3, 3, 3))
    game = MatrixGame(payoffs=payoffs, agents=3)
    policies = population_for(game).agents.policy
    chances = np.array(jax.nn.softmax(policies.table))
    joints = list(itertools.product(range(3), repeat=3))

    def next_round(last):
        rows = [27 if last is None else joints.index(last[i:] + last[:i]) for i in range(3)]
        return [np.prod([chances[i, rows[i], joint[i]] for i in range(3)]) for joint in joints]

    now, onward = np.array(next_round(None)), np.array([next_round(joint) for joint in joints])
    expected = sum(
        0.5**t * now @ np.linalg.matrix_power(onward, t) @ payoffs.reshape(27, 3) for t in range(60)
    )
    np.testing.assert_allclose(exact_values(game, Exact(discount=0.5), policies), expected)


class EveryJointAction(ContributionGame):
    def rewards(self, actions):  # any override loses the chain of counts
        return super().rewards(actions)


@pytest.mark.slow
def test_counting_cooperators_gives_the_update_of_the_full_chain(float64):
    learner = LOLA(estimator=Exact(), inner_rate=1, **SGD)
    games = [kind(agents=5, observation="share") for kind in (ContributionGame, EveryJointAction)]
    assert [game.chain().observations.shape[1] for game in games] == [7, 33]
    before = population_for(games[0], learner, critic=None)
    counted, full = (flat(step(learner, game, before)[0]) for game in games)
    assert np.abs(counted - flat(before)).max() > 0.1
    np.testing.assert_allclose(counted, full, atol=1e-10)


@pytest.mark.slow
def test_64_agents_learn_from_exact_values():
    game = ContributionGame(agents=64, observation="share")
    learner = LOLA(estimator=Exact(), **SGD)
    before = population_for(game, learner, critic=None)
    # Agents who ignore what they see have values in closed form.
    tables = jnp.broadcast_to(before.agents.policy.table[:, :1], before.agents.policy.table.shape)
    before = eqx.tree_at(lambda p: p.agents.policy.table, before, tables)
    paid = np.array(jax.nn.softmax(tables)[:, 0, 1])
    values = exact_values(game, Exact(), before.agents.policy)
    np.testing.assert_allclose(values, (0.665 * paid.sum() - paid) / 0.04, rtol=1e-3)
    assert (large_step(learner, game, before)[1]["outer_kl"] > 0).all()


@pytest.mark.parametrize(
    ("game", "policy", "message"),
    [
        (ContributionGame(agents=11), MLP, r"2\^11 joint actions, and the limit is 1,024"),
        (ContributionGame(), SMALL_GRU, "policies without memory"),
        (CoinGame(), MLP, "CoinGame has no exact values"),
    ],
)
def test_what_has_no_exact_values_is_refused(game, policy, message):
    def score(key):
        return evaluate(
            game, Population.create(game, policy=policy, key=key), key, estimator=Exact()
        )

    with pytest.raises(SettingError, match=message):
        jax.eval_shape(score, KEY)


def test_saturated_policies_give_finite_updates():
    game = ContributionGame()
    learner = POLA(estimator=Exact(), outer_steps=3, outer_tolerance=1e-8, **SGD)
    population = population_for(game, learner, critic=None)
    saturated = 50 * jnp.sign(population.agents.policy.table)
    population = eqx.tree_at(lambda p: p.agents.policy.table, population, saturated)
    assert np.isfinite(flat(step(learner, game, population))).all()


def test_float32_resolves_the_divergence_of_the_stopping_rule():
    old, new = (jax.nn.log_softmax(jnp.array([0, z]))[:, None, None] for z in (0.5, 0.5003))
    variance = jax.nn.sigmoid(0.5) * jax.nn.sigmoid(-0.5)
    np.testing.assert_allclose(
        log_probs.fine_kl_divergence(old, new), variance * 3e-4**2 / 2, rtol=0.01
    )


@pytest.mark.slow
def test_a_converged_pola_update_does_not_depend_on_the_parameterisation(float64):
    game = ContributionGame()
    table, co_player = population_for(game, policy=ONE_LOGIT, critic=None)
    logits = table.policy.table[:, 0]

    # The shaper's policy again, in a skewed basis and as a network.
    skewed = Preconditioned(game.observation_space, 2, key=KEY)
    skewed_weights = (logits + 2 * logits[2]).at[2].set(logits[2])[:, None]
    skewed = eqx.tree_at(lambda p: p.weights.table, skewed, skewed_weights)
    network = MLP(
        game.observation_space, 2, hidden=16, activation="tanh", pin_first_logit=True, key=KEY
    )
    hidden = jnp.tanh(jax.vmap(network.layers[0])(jnp.array(game.observation_space.listing)))
    head = np.linalg.lstsq(hidden, logits)[0]
    network = eqx.tree_at(lambda p: p.layers[1].weight, network, jnp.array(head[None]))

    def policies_after(learner):
        found = []
        for policy in (table.policy, skewed, network):
            population = Population.mix([dataclasses.replace(table, policy=policy), co_player])
            np.testing.assert_allclose(shaper_of(population), jax.nn.sigmoid(logits))
            found.append(shaper_of(step(learner, game, learner.init(game, population, KEY))[0]))
        return np.array(found)

    def shaper_of(population):
        return np.array([each[0] for each in probe(game, population).values()])

    shared = {"estimator": Exact(), "optimizer": "sgd", "inner_rate": 1.0}
    pola = policies_after(
        POLA(**shared, inner_steps=1, outer_steps=9000, outer_rate=0.012, outer_beta=8)
    )
    lola = policies_after(LOLA(**shared, outer_rate=0.1))
    assert np.abs(pola[0] - jax.nn.sigmoid(logits)).max() > 0.03
    assert np.abs(pola[1:] - pola[0]).max() < 1e-4
    assert np.abs(lola[1:] - lola[0]).max(axis=1).min() > 0.03


@pytest.mark.parametrize("agents", [2, 3])
@pytest.mark.slow
def test_the_sampled_shaping_gradient_approaches_the_exact_one(agents):
    game = ContributionGame(agents=agents, rounds=17)  # 0.6 ** 17 is 2e-4
    rule = partial(
        POLA, inner_steps=1, inner_rate=10, inner_beta=0, outer_steps=1, outer_beta=0, **SGD
    )
    before = population_for(game, rule(), critic=None)

    def change(learner, repeats=1):
        afters = [
            large_step(learner, game, before, key)[0] for key in jax.random.split(KEY, repeats)
        ]
        return np.array([flat(after) for after in afters]) - flat(before)

    exact, unshaped = (change(rule(estimator=Exact(discount=0.6), inner_rate=r)) for r in (10, 0))
    small, large = (
        np.linalg.norm(change(rule(estimator=Sampled(batch=size, discount=0.6)), 3) - exact, axis=1)
        for size in (503, 50_021)
    )
    assert large.mean() < small.mean() / 5  # a hundred times the batch should give a tenth
    assert large.max() < 0.2 * np.linalg.norm(exact - unshaped)


def test_values_do_not_depend_on_whose_side_they_are_seen_from():
    game = MatrixGame(payoffs="matching_pennies")
    first, second = population_for(game)
    values = exact_values(game, Exact(), Population.stack([first, second]).agents.policy)
    from_second = Lineup(second.policy, Population.stack([first]).agents.policy, 1)
    play = eqx.filter_jit(Exact().play)(game, from_second, KEY)
    np.testing.assert_allclose(play.returns(), values[::-1], rtol=1e-4)
    assert abs(values[0]) > 0.1


@pytest.mark.slow
@pytest.mark.parametrize(
    "game",
    [ContributionGame(), Society(Donation(), 4, norm="image_scoring", sees_own_label=False)],
    ids=["chain", "society"],
)
def test_reshaped_rewards_are_never_silently_ignored(game):
    play = Exact().play(game, Lineup.of(population_for(game).agents.policy), KEY)

    def gradient(play):
        return jax.grad(lambda own: Exact().policy_loss(play, 0, own, None))(play.log_policy[0])

    with pytest.raises(SettingError, match="cannot follow changes to a play's rewards"):
        dataclasses.replace(play, rewards=2 * play.rewards)
    assert np.isnan(gradient(eqx.tree_at(lambda p: p.rewards, play, 2 * play.rewards))).any()
    unchanged = gradient(dataclasses.replace(play, observations=play.observations + 0))
    assert np.isfinite(unchanged).all() and np.abs(unchanged).max() > 0


SOCIETY = Society(Donation(), 4, norm="image_scoring", sees_own_label=False)


def test_a_mean_in_a_society_weighs_the_labels_of_each_agents_own_partners():
    @jax.jit
    def means(policies):
        play = Exact().play(SOCIETY, Lineup.of(policies), KEY)
        gives = jnp.exp(play.log_policy[:, 1])
        with pytest.raises(AxisError, match="one agent or of all 4"):
            play.per_round(gives[1:])
        each = jax.vmap(lambda role: play.for_role(role).per_round(gives[role]))(jnp.arange(4))
        return play.metrics["cooperation"][:, 0, 0], play.per_round(gives), each

    expected, *found = means(population_for(SOCIETY).agents.policy)
    np.testing.assert_allclose(found, [expected, expected], atol=1e-6)


@pytest.mark.parametrize("game", [ContributionGame(), SOCIETY], ids=["chain", "society"])
def test_the_loss_reads_the_others_log_probabilities_from_the_play(game):
    def loss(policies, change):
        play = Exact().play(game, Lineup.of(policies), KEY)
        changed = dataclasses.replace(play, log_policy=change(play.log_policy))
        return Exact().policy_loss(changed, 0, play.log_policy[0], None)

    @jax.jit
    def results(policies):
        return jax.grad(loss)(policies, jax.lax.stop_gradient).table, loss(policies, jnp.flip)

    gradient, for_other_values = results(population_for(game).agents.policy)
    assert gradient[0].any() and not gradient[1:].any()
    assert np.isnan(for_other_values)


def test_a_play_gives_no_loss_under_another_discount_than_it_was_solved_with():
    game = ContributionGame()
    lineup = Lineup.of(population_for(game, policy=Tabular, critic=None).agents.policy)
    play = Exact(discount=0.5).play(game, lineup, jax.random.key(0))
    same, other = (
        Exact(discount=x).policy_loss(play, 0, play.log_policy[0], None) for x in (0.5, 0.9)
    )
    np.testing.assert_allclose(same, -play.returns()[0], atol=1e-6)
    assert np.isnan(other)
