import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pola_eqx import AxisError, CoinGame, ContributionGame, Exact, Lineup, Sampled
from pola_eqx.core.axes import seats_from, tree_index
from pola_eqx.estimators.episodes import play_episodes, select_episodes
from pola_eqx.estimators.play import known_valid
from tests.helpers import KEY, SMALL_GRU, Countdown, ShortChanged, population_for


def lineup_at(population, seat):
    policies = tree_index(population.agents.policy, seats_from(seat, len(population)))
    return Lineup(tree_index(policies, 0), tree_index(policies, slice(1, None)), seat)


@pytest.mark.parametrize(
    "game", [ContributionGame(rounds=7), CoinGame(agents=3, rounds=7)], ids=["ipd", "coin"]
)
def test_each_episode_replayed_alone_gives_the_sampled_probabilities(game):
    population = population_for(game, policy=SMALL_GRU, critic=None)
    play = play_episodes(game, lineup_at(population, 1), 11, KEY)
    for role, seat in enumerate(seats_from(1, game.agents)):
        policy = population[seat].policy
        for episode in (0, 10):
            memory = policy.initial_memory()
            for round_ in range(7):
                memory, logits = policy(memory, play.observations[role, round_, episode])
                np.testing.assert_allclose(
                    play.log_policy[role, :, round_, episode], jax.nn.log_softmax(logits), atol=1e-5
                )


def test_actions_follow_the_probabilities_and_lead_to_the_next_observation():
    game = ContributionGame(agents=3, rounds=5)
    play = play_episodes(game, lineup_at(population_for(game), 2), 20_011, KEY)
    np.testing.assert_allclose(
        np.mean(play.actions, axis=2), np.exp(play.log_policy[:, 1]).mean(2), atol=0.015
    )
    # From the focal agent's side, the blocks of an observation are the roles in order.
    seen = play.observations[0, 1:].reshape(5, -1, 3, 3).argmax(-1)
    np.testing.assert_array_equal(np.moveaxis(seen, -1, 0), play.actions)


@pytest.mark.slow
def test_nothing_crosses_the_end_of_an_episode():
    game = Countdown(rounds=7, length=5, ends_early=True)
    population, estimator = population_for(game), Sampled(batch=101, discount=0.5)
    play = estimator.play(game, lineup_at(population, 0), KEY)
    live = np.array(play.live)
    assert live[0].all()
    assert 0 < live[4].sum() < 101
    assert not live[5:].any()
    assert not np.array(play.rewards)[:, ~live[:-1]].any()
    assert play.per_round(play.metrics["ones"]).tolist() == [1, 1]

    loss, values = estimator.critic_loss(population[0].critic, play, 0)
    rewards, table = np.array(play.rewards[0]), np.array(population[0].critic.table[:5, 0])
    returns = [sum(0.5 ** (k - t) * rewards[k] for k in range(t, 5)) for t in range(5)]
    assert loss == pytest.approx(
        (live[:5] * (returns - table[:, None]) ** 2).sum(0).mean(), rel=1e-5
    )
    for baseline in (values, None):
        slope = jax.grad(lambda own, v=baseline: estimator.policy_loss(play, 0, own, v))(
            play.log_policy[0]
        )
        assert np.array(slope)[:, live[:-1]].any()
        assert not np.array(slope)[:, ~live[:-1]].any()
    moved = jnp.where(play.live[None, :-1], play.log_policy[0], jnp.log(0.1))
    assert estimator.divergence(play, play.log_policy[0], moved) == 0


def test_a_game_that_leaves_a_seat_out_is_refused():
    game = ShortChanged(agents=3)
    with pytest.raises(AxisError, match=r"rewards of shape \(2,\), but 3 agents need \(3,\)"):
        play_episodes(game, lineup_at(population_for(game), 0), 5, KEY)


def test_part_of_a_batch_replays_from_its_own_memories():
    game, estimator = ContributionGame(rounds=7), Sampled(batch=11)
    population = population_for(game, policy=SMALL_GRU, critic=None)
    lineup, chosen = lineup_at(population, 0), jnp.array([7, 2, 5])
    play, _ = estimator.play_on(game, lineup, KEY, estimator.play_on(game, lineup, KEY)[1])
    part = select_episodes(play, chosen)
    for role in (0, 1):
        replayed = part.replay_policy(population[role].policy, role)
        np.testing.assert_allclose(replayed, play.log_policy[role][..., chosen], atol=1e-5)


@pytest.mark.parametrize("estimator", [Sampled(batch=3), Exact()], ids=["sampled", "exact"])
def test_a_traced_role_or_seat_out_of_range_gives_nan(estimator):
    game = ContributionGame(rounds=3)
    population = population_for(game)
    agent, others = population[0], population[1:].agents.policy

    @jax.jit
    def results(index):
        play = estimator.play(game, Lineup(agent.policy, others, 0), KEY)
        return [
            jax.grad(lambda own: estimator.policy_loss(play, index, own, None))(play.log_policy[1]),
            estimator.imitation_loss(play, index, play.log_policy[1]),
            play.replay_policy(agent.policy, index),
            play.replay(agent.critic, index),
            estimator.play(game, Lineup(agent.policy, others, index), KEY).returns(),
        ]

    for index, is_wrong in ((1, False), (-1, False), (2, True), (-3, True)):
        assert [np.isnan(each).any() for each in results(index)] == [is_wrong] * 5


def test_a_traced_role_never_replays_from_another_roles_memory():
    game, estimator = ContributionGame(rounds=2), Sampled(batch=3)
    focal = population_for(game, policy=SMALL_GRU, critic=None)[0].policy
    lineup = Lineup(focal, population_for(game)[1:].agents.policy, 0)

    @jax.jit
    def replayed(role):
        play, _ = estimator.play_on(game, lineup, KEY, estimator.play_on(game, lineup, KEY)[1])
        return play.replay_policy(focal, role), play.log_policy[0]

    np.testing.assert_allclose(*replayed(0), atol=1e-6)
    assert np.isnan(replayed(1)[0]).all()


def test_only_the_very_role_that_is_known_to_be_valid_goes_unguarded():
    game = ContributionGame(rounds=3)
    population = population_for(game)
    play = play_episodes(game, lineup_at(population, 0), 3, KEY)

    def replay(role):
        return play.replay_policy(population[0].policy, role)

    plain = jax.make_jaxpr(replay)(1)
    marked = jax.make_jaxpr(lambda role: replay(known_valid(role)))(1)
    assert len(marked.eqns) < len(plain.eqns)
    assert np.isnan(jax.jit(lambda role: replay(known_valid(role) + 1))(1)).all()
