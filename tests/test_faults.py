"""Kinds of fault that a library like this one is prone to, each held to its right value."""

import dataclasses
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pola_eqx import (
    GRU,
    LOLA,
    LOQA,
    MLP,
    POLA,
    PPO,
    SOS,
    AxisError,
    CoinGame,
    ContributionGame,
    Exact,
    Frozen,
    Game,
    Learner,
    Lineup,
    MatrixGame,
    Modelling,
    Naive,
    Network,
    ObservationSpace,
    PerAgent,
    Population,
    Preconditioned,
    Sampled,
    SelfPlay,
    Tabular,
    TrainState,
    Transition,
    evaluate,
    probe,
    train,
)
from pola_eqx.core.axes import static_signature
from pola_eqx.distributions import log_probs
from pola_eqx.estimators.sampled import critic_outputs
from pola_eqx.networks.replay import replay
from tests.helpers import KEY, SMALL_GRU, Scale, population_for, slow, step, weights

GAME, SAMPLED = ContributionGame(rounds=3), Sampled(batch=7)
TWO_LOOPS = POLA(estimator=SAMPLED, inner_steps=1, outer_steps=2, outer_tolerance=0)


def trained(game, learner, population, updates=2):
    return train(game, learner, TrainState.create(game, learner, population, KEY), updates)


# One seat's value must not stand for all seats of its kind.


def test_equal_rules_make_the_same_update_as_nearly_equal_ones():
    equal, nearly = (PerAgent([SelfPlay(Scale(0.5)), SelfPlay(Scale(x))]) for x in (0.5, 0.500001))
    one, other = (step(each, GAME, population_for(GAME, each))[0] for each in (equal, nearly))
    np.testing.assert_allclose(weights(one.agents), weights(other.agents), rtol=1e-4)


@pytest.mark.parametrize("agents", [2, 3], ids=["seats", "pool"])
@pytest.mark.parametrize("wrap", [lambda rule: rule, SelfPlay], ids=["alone", "self-play"])
def test_each_agent_of_a_kind_keeps_its_own_number(wrap, agents):
    factors = np.array([2.0, 3.0, 5.0])[:agents]
    learner = PerAgent([wrap(Scale(factor)) for factor in factors])
    start = learner.init(GAME, Population.create(GAME, policy=Tabular, count=agents, key=KEY), KEY)
    end, _ = step(learner, GAME, start)
    expected = factors[:, None, None] * start.agents.policy.table
    np.testing.assert_allclose(end.agents.policy.table, expected, rtol=1e-6)


# Every axis is tied to the game's.


@pytest.mark.slow
def test_a_gru_made_for_two_agents_reads_the_shares_among_six():
    two, six = (ContributionGame(agents=n, rounds=5, observation="own_and_share") for n in (2, 6))
    policies = Population.create(two, policy=SMALL_GRU, count=6, key=KEY).agents.policy
    play = eqx.filter_jit(SAMPLED.play)(six, Lineup.of(policies), KEY)
    policy, seen = Lineup.of(policies).focal, play.seen[0, :, 0]
    assert ((seen[:, -1] > 0) & (seen[:, -1] < 1)).any()
    _, logits = jax.lax.scan(lambda *now: policy(*now), policy.initial_memory(), seen)
    np.testing.assert_allclose(play.log_policy[0, :, :, 0].T, jax.nn.log_softmax(logits), atol=1e-5)


@pytest.mark.parametrize("policy", [Tabular, Preconditioned])
def test_a_table_for_two_agents_is_refused_among_six(policy):
    two, six = (ContributionGame(agents=n, observation="own_and_share") for n in (2, 6))
    population = Population.create(two, policy=policy, count=6, key=KEY)
    with pytest.raises(AxisError, match="table was made for another game"):
        evaluate(six, population, KEY)


@pytest.mark.parametrize("estimator", [SAMPLED, Exact()], ids=["sampled", "exact"])
def test_a_lineup_and_a_role_are_held_to_the_game(estimator):
    policies = population_for(GAME).agents.policy
    lineup = Lineup.of(policies)
    with pytest.raises(AxisError, match="batch of 1 in a game for 2"):
        estimator.play(GAME, Lineup(lineup.focal, policies, 0), KEY)
    with pytest.raises(AxisError, match="focal has one agent axis too many"):
        estimator.play(GAME, Lineup(policies, lineup.others, 0), KEY)
    play = eqx.filter_jit(estimator.play)(GAME, lineup, KEY)
    for use in (
        lambda: estimator.policy_loss(play, 2, play.log_policy[0], None),
        lambda: estimator.imitation_loss(play, 2, play.log_policy[0]),
        lambda: play.replay_policy(lineup.focal, 2),
        lambda: play.replay(lineup.focal, 2),
    ):
        with pytest.raises(AxisError, match="role must be from 0 to 1, got 2"):
            use()


# Minus infinity rules an action out, and never meets a zero.

THREE_ACTIONS = MatrixGame(np.arange(18.0).reshape(3, 3, 2) / 10, rounds=3)


class Masked(Network):
    """Rules out the last of three actions, as a policy and as a Q-network."""

    outputs: jax.Array
    fill: jax.Array

    def __call__(self, memory, observation):
        fill = jax.lax.stop_gradient(self.fill)
        return None, jnp.where(jnp.arange(len(self.outputs)) < 2, self.outputs, fill)


def masked(fill):
    return lambda space, outputs, key: Masked(jax.random.normal(key, (outputs,)), jnp.array(fill))


@pytest.mark.slow
@pytest.mark.parametrize(
    "learner",
    [
        TWO_LOOPS,
        slow(POLA(estimator=Exact(), inner_steps=1, outer_steps=2, outer_tolerance=0)),
        LOQA(estimator=SAMPLED, epochs=2, entropy_bonus=0.1, exploration=0.2),
        slow(
            Modelling(
                Naive(estimator=SAMPLED, optimizer="sgd"),
                policy=masked(-np.inf),
                critic=Tabular,
                batches=1,
            )
        ),
    ],
    ids=["sampled", "exact", "loqa", "modelling"],
)
def test_minus_infinity_trains_as_a_very_low_logit_does(learner):
    results = []
    for fill in (-1e9, -np.inf):
        population = population_for(THREE_ACTIONS, learner, masked(fill), masked(fill))
        state, metrics = trained(THREE_ACTIONS, learner, population)
        assert state.update == 2
        assert np.isfinite(list(metrics.values())).all()
        assert np.all(
            state.population.agents.policy.outputs != population.agents.policy.outputs, 0
        )[0]
        results.append(state.population.agents.policy.outputs)
    np.testing.assert_allclose(*results, rtol=1e-6)


def test_the_formulas_leave_out_an_action_that_is_ruled_out():
    p, q = (jnp.log(jnp.array(x))[:, None, None] for x in ([0.5, 0.5, 0], [0.25, 0.75, 0]))
    assert log_probs.entropy(p).item() == pytest.approx(np.log(2))
    assert log_probs.select_action(p, jnp.zeros((1, 1), int)).item() == pytest.approx(-np.log(2))
    for divergence in (log_probs.kl_divergence, log_probs.fine_kl_divergence):
        assert divergence(p, q).item() == pytest.approx(np.log(4 / 3) / 2, rel=1e-5)
        assert np.isfinite(jax.grad(lambda q, f=divergence: f(p, q).sum())(q)).all()


def test_minus_infinity_in_one_row_of_a_table_leaves_the_others_alone():
    table = jnp.zeros((5, 2)).at[0, 1].set(-jnp.inf)
    population = eqx.tree_at(
        lambda p: p.agents.policy.table, population_for(GAME), jnp.stack([table, table])
    )
    chances = probe(GAME, population, ["DD", "CC"])
    assert (chances["DD"].tolist(), chances["CC"].tolist()) == ([0, 0], [0.5, 0.5])


def test_a_masked_q_network_is_a_baseline_by_the_actions_that_it_allows():
    critic = Masked(jnp.array([1.0, 2.0, 9.0]), jnp.array(-np.inf))
    lineup = Lineup.of(population_for(THREE_ACTIONS).agents.policy)
    play = eqx.filter_jit(SAMPLED.play)(THREE_ACTIONS, lineup, KEY)
    loss, values = SAMPLED.critic_loss(critic, play, 1)
    np.testing.assert_array_equal(values, 1.5)
    assert np.isfinite(loss)
    assert np.isfinite(critic_outputs(critic, play, 1)).all()


# Nothing from after an episode's end reaches a gradient.


class LastOneOut(Game):
    """Ends when no one is left. From then on, all that it shows and pays is `junk`."""

    junk: jax.Array
    observation_space = ObservationSpace(1)
    actions = 2

    def reset(self, key):
        return jnp.ones(2)

    def observe(self, state):
        return jnp.where(state.any(), state, self.junk)[:, None]

    def step(self, state, actions, key):
        alive = state * actions
        rewards = jnp.where(state.any(), alive, self.junk)
        return Transition(alive, rewards, ~alive.any(), {"paid": rewards})


@pytest.mark.parametrize(
    "learner",
    [LOLA(estimator=SAMPLED), LOQA(estimator=SAMPLED, standardize=True, entropy_bonus=0.1)],
    ids=["lola", "loqa"],
)
def test_junk_after_the_end_changes_no_update(learner):
    games = [LastOneOut(jnp.array(junk), rounds=5) for junk in (0.0, np.nan, np.inf)]
    network = partial(MLP, hidden=3)
    start = population_for(games[0], learner, network, network)
    clean, *others = (weights(step(learner, game, start)[0].agents) for game in games)
    assert np.isfinite(clean).all()
    assert (clean != weights(start.agents)).any()
    for updated in others:
        np.testing.assert_array_equal(updated, clean)


# A step keeps each weight's type.


def halved(make):
    def half(space, outputs, key):
        return jax.tree.map(lambda w: w.astype(jnp.bfloat16), make(space, outputs, key=key))

    return half


HALF_TABLE = halved(Tabular)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("learner", "network"),
    [
        (POLA(estimator=SAMPLED, inner_steps=3, outer_steps=2), HALF_TABLE),
        (SOS(estimator=Exact()), halved(partial(MLP, hidden=3))),
        (LOQA(estimator=SAMPLED, exploration=0.1, max_gradient_norm=1), HALF_TABLE),
        (SelfPlay(Naive(estimator=SAMPLED), past_selves=2), halved(SMALL_GRU)),
        (Modelling(PPO(estimator=SAMPLED), policy=HALF_TABLE, critic=HALF_TABLE), HALF_TABLE),
        (Naive(estimator=Sampled(batch=4, episodes_at_once=2)), HALF_TABLE),
        (Scale(), HALF_TABLE),
    ],
    ids=["pola", "sos", "loqa", "self-play", "modelling", "parts", "own rule"],
)
def test_bfloat16_weights_stay_bfloat16(learner, network):
    def update():
        return trained(GAME, learner, population_for(GAME, learner, network, network))

    state, metrics = eqx.filter_eval_shape(update)
    agents = state.population.agents
    assert {str(x.dtype) for x in jax.tree.leaves((agents.policy, agents.critic))} == {"bfloat16"}
    assert {str(x.dtype) for x in metrics.values()} == {"float32"}


def test_a_bfloat16_step_is_the_float32_one_rounded():
    learner = Naive(estimator=Exact(), optimizer="sgd", outer_rate=0.1)
    half = population_for(GAME, learner, HALF_TABLE, None)
    table = half.agents.policy.table
    full = eqx.tree_at(lambda p: p.agents.policy.table, half, table.astype(float))
    got, expected = (step(learner, GAME, each)[0].agents.policy.table for each in (half, full))
    np.testing.assert_allclose(got.astype(float), expected, atol=2e-3)
    assert np.abs(expected - table).max() > 0.02


# NumPy's values serve wherever Python's or JAX's do.


@pytest.mark.parametrize(
    "make",
    [
        lambda n: CoinGame(agents=n(2), rounds=n(3), grid=n(3)),
        lambda n: ContributionGame(factor=n(1.5), observation="share"),
        lambda n: Sampled(batch=n(4), episodes_at_once=n(2), discount=n(0.5), reverse_kl=n(True)),
        lambda n: POLA(inner_steps=n(1), inner_rate=n(1), inner_critic_learns=n(False)),
        lambda n: PPO(epochs=n(2), standardize=n(True), exploration=n(0.5)),
        lambda n: SelfPlay(Frozen(), past_selves=n(2), save_every=n(3)),
        lambda n: Modelling(Naive(), policy=Tabular, batches=n(2), steps=n(3)),
        lambda n: MLP(ObservationSpace(n(3)), n(2), hidden=n(3), depth=n(2), key=KEY),
        lambda n: GRU(ObservationSpace(n(3)), n(2), hidden=n(3), encoder_layers=n(0), key=KEY),
        lambda n: Tabular(
            ObservationSpace(n(2), n(3), n([1, 2])),
            n(2),
            scale=n(0.5),
            pin_first_logit=n(True),
            key=KEY,
        ),
        lambda n: Preconditioned(GAME.observation_space, n(2), pivot=n(1), scale=n(0.5), key=KEY),
        lambda n: Population.create(
            GAME, policy=Tabular, count=n(3), names=n(["a", "b", "c"]), key=KEY
        )[n([2, 0])].replace(n(0), Population.create(GAME, policy=Tabular, key=KEY)[n(1)]),
        lambda n: probe(GAME, population_for(GAME), n(["CC", "DD"])),
        lambda n: trained(GAME, Scale(n(0.5)), population_for(GAME), n(2)),
    ],
)
def test_numpy_values_make_what_python_values_do(make):
    plain, from_numpy = make(lambda value: value), make(lambda value: np.array(value)[()])
    assert static_signature(plain) == static_signature(from_numpy)
    assert eqx.tree_equal(plain, from_numpy)


def test_numpy_weights_and_observations_are_taken():
    population = population_for(GAME)
    on_host = jax.tree.map(np.asarray, population)
    expected, got = (trained(GAME, Scale(), each)[0].population for each in (population, on_host))
    assert eqx.tree_equal(got, expected)
    assert eqx.tree_equal(on_host[[1, 0]].agents.policy.table, population[::-1].agents.policy.table)
    seen = np.array(GAME.observation_space.listing, np.float32)[:, None]
    np.testing.assert_array_equal(
        replay(population[0].policy, seen)[:, 0], population[0].policy.table
    )


# Only a weight that an update ruins counts as divergence.


class Record(Learner):
    """Keeps the best that it has seen, which at first is minus infinity."""

    def initial_state(self, game, agent, key):
        return {"best": jnp.array(-jnp.inf), "unknown": jnp.array(jnp.nan)}

    def improve(self, game, agent, others, seat, key):
        limit = {"limit": jnp.array(jnp.inf)}
        return dataclasses.replace(agent, data=limit), {"best": agent.learner_state["best"]}


def test_an_infinity_in_a_state_in_data_or_in_a_mask_is_no_divergence():
    population = population_for(THREE_ACTIONS, policy=masked(-np.inf)).annotate(data={"limit": 1.0})
    state, metrics = trained(THREE_ACTIONS, Record(), population)
    assert (state.update, state.failed.tolist()) == (2, [False, False])
    assert np.isneginf(metrics["best"]).all()
    assert np.isposinf(state.population.agents.data["limit"]).all()


def test_a_weight_that_overflows_is_divergence():
    state, _ = trained(GAME, PerAgent([Scale(1.0), Scale(1e30)]), population_for(GAME))
    assert (state.update, state.failed.tolist()) == (1, [False, True])
