"""A trained responder finds what a search finds, and nothing that a real co-player could not."""

from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pola_eqx import (
    GRU,
    MLP,
    Agent,
    Automaton,
    CoinGame,
    Context,
    ContributionGame,
    Game,
    Gaussian,
    Lineup,
    MatrixGame,
    Network,
    ObservationSpace,
    Population,
    Sampled,
    Transition,
    best_response,
    nash_gain,
)
from pola_eqx.evaluation.trained_response import ResponderTraining
from pola_eqx.learners.responder import Critic, reader_of
from pola_eqx.networks.reading import Revealed
from tests.helpers import KEY, SMALL_GRU, population_for, slow

QUICKLY = {"method": "trained", "updates": 300, "batch": 64, "hidden": 32, "episodes": 4000}


def twice(game, strategy):
    return Population.stack([Agent.scripted(game, strategy)] * 2)


@eqx.filter_jit
def searched(game, policy):
    """The most that seat 1 can earn a round, by backward induction over every joint action."""
    joint = jnp.array([[0, 0], [0, 1], [1, 0], [1, 1]])

    def best(state, memory, left):
        if not left:
            return 0.0
        memory, logits = policy(memory, game.observe(state)[0])

        def after(actions):
            result = game.step(state, actions, KEY)
            return result.rewards[1] + best(result.state, memory, left - 1)

        return (jax.nn.softmax(logits) @ jax.vmap(after)(joint).reshape(2, 2)).max()

    return best(game.reset(KEY), policy.initial_memory(), game.rounds) / game.rounds


def lock(word, prize):
    """Tit-for-tat, but for the `prize` rounds after its co-player has played the `word`."""
    moves = "CD" + word[:-1] + "C" * prize

    def following(state, letter):
        if state > len(word):
            return (state + 1) % len(moves)
        matched = max(state - 1, 0)
        return matched + 2 if letter == word[matched] else "CD".index(letter)

    after_c, after_d = ([following(x, letter) for x in range(len(moves))] for letter in "CD")
    return Automaton(moves, after_c, after_d)


def most_against(machine, rounds, discount=1.0):
    values, given = np.zeros(len(machine.actions)), 0.665 * (np.array([*machine.actions]) == "C")
    for _ in range(rounds):
        later = discount * values
        values = given + np.maximum(later[[*machine.after_c]] - 0.335, later[[*machine.after_d]])
    return values[0] / (discount ** np.arange(rounds)).sum()


@pytest.mark.slow
def test_against_recurrent_agents_it_earns_what_a_search_earns():
    game = MatrixGame([[[0, 0], [1, 1]], [[1, 1], [0, 0]]], rounds=7)  # which pays for differing
    population = population_for(game, policy=partial(GRU, hidden=6), critic=None, seed=3)
    # With larger weights, play depends on much of the past.
    policies = jax.tree.map(lambda x: 3 * x, population.agents.policy)
    population = eqx.tree_at(lambda p: p.agents.policy, population, policies)
    best = np.array([searched(game, population[agent].policy) for agent in (0, 1)])
    for name in ("always_defect", "always_cooperate"):  # so no constant action would pass
        lineup = Lineup(population[0].policy, Agent.scripted(game, name).policy, 0)
        assert Sampled(batch=4000).play(game, lineup, KEY).rewards[1].mean() < best[0] - 0.03
    found = best_response(game, population, KEY, **QUICKLY)
    np.testing.assert_allclose(found.responder, best, atol=0.015)


@pytest.mark.slow
def test_it_finds_the_only_sequence_that_exploits_a_machine():
    game, machine = ContributionGame(), lock("DCCDD", prize=3)
    gain = most_against(machine, game.rounds) - 0.33
    assert gain > 0.08  # against tit-for-tat itself, it is 0.007
    found = best_response(game, twice(game, machine), KEY, **QUICKLY | {"updates": 500})
    assert (found.gain > 0.9 * gain).all() and (found.gain < gain + 1e-4).all()


@pytest.mark.slow
def test_it_dares_the_last_round_against_an_agent_that_never_forgives():
    game, grim = ContributionGame(), Automaton("CD", [0, 1], [1, 1])
    found = best_response(game, twice(game, grim), KEY, **QUICKLY | {"updates": 500})
    np.testing.assert_allclose(found.gain, 0.335 / game.rounds, atol=0.002)


@pytest.mark.slow
def test_the_nash_gain_counts_a_sequence_that_no_memory_one_deviator_plays():
    game, machine = ContributionGame(), lock("DCCDD", prize=3)
    gain = most_against(machine, 1000, discount=0.96) - 0.33
    np.testing.assert_allclose(nash_gain(game, twice(game, machine), KEY), gain, rtol=0.15)


class Guessing(Game):
    """Each seat is paid for taking the other's action, and sees a coin of its own."""

    is_public: bool = eqx.field(default=False, static=True)
    unit: float = 1.0
    base: float = 0.0

    @property
    def observation_space(self):
        return ObservationSpace(2)

    @property
    def actions(self):
        return 2

    def reset(self, key):
        return jax.random.bernoulli(key, shape=(2,)).astype(float)

    def observe(self, state):
        return jnp.stack([state, state[::-1]]) * jnp.array([[1, self.is_public]])

    def step(self, state, actions, key):
        paid = self.base + self.unit * (actions[0] == actions[1])
        return Transition(self.reset(key), jnp.full(2, paid))


class PlaysLastCoin(Network):
    def initial_memory(self):
        return jnp.zeros(())

    def __call__(self, memory, observation):
        return observation[0], 30 * jax.nn.one_hot(memory.astype(int), 2)


class PlaysOwnChance(Network):
    def initial_memory(self):
        return Context(), jnp.zeros((), dtype=int)

    def __call__(self, memory, observation):
        drawn = jax.random.bernoulli(memory[0].key).astype(int)
        return (memory[0], drawn), 30 * jax.nn.one_hot(drawn, 2)


@pytest.mark.parametrize(
    ("game", "policy", "share"),
    [
        slow(Guessing(rounds=5, is_public=True), PlaysLastCoin(), 1),
        slow(Guessing(rounds=5, is_public=True, unit=0.01, base=3.0), PlaysLastCoin(), 1),
        slow(Guessing(rounds=5, is_public=True, unit=900.0, base=-2000.0), PlaysLastCoin(), 1),
        slow(Guessing(rounds=5), PlaysLastCoin(), 0.6),  # only the first action is known
        slow(Guessing(rounds=5, is_public=True), PlaysOwnChance(), 0.5),
    ],
)
def test_it_learns_what_its_seat_can_know_at_any_scale_and_no_secret(game, policy, share):
    found = best_response(game, twice(game, policy), KEY, **QUICKLY)
    np.testing.assert_allclose((found.responder - game.base) / game.unit, share, atol=0.015)


@pytest.mark.slow
@pytest.mark.parametrize("dwarfed_by", ["another seat", "its own disaster", "an unplayed disaster"])
def test_it_finds_stakes_that_are_small_beside_those_of_random_play(dwarfed_by):
    payoffs = np.random.default_rng(0).normal(size=(3, 3, 2))
    if dwarfed_by == "another seat":
        payoffs[..., 0] *= 1000
    else:
        payoffs[(slice(None), 2, 1) if dwarfed_by == "its own disaster" else (2, ..., 1)] = -1000
    game = MatrixGame(payoffs, rounds=3)
    population = population_for(game, critic=None)
    tables = population.agents.policy.table.at[..., 2].set(-50)
    population = eqx.tree_at(lambda p: p.agents.policy.table, population, tables)
    exact = best_response(game, population, KEY)
    found = best_response(game, population, KEY, **QUICKLY)
    assert exact.gain[0] > 0.2
    np.testing.assert_allclose(found.responder[0], exact.responder[0], atol=0.03)


class Aiming(Guessing):
    """Pays for a number near 0.5. It clips the number itself, so a wild one costs little."""

    @property
    def action_distribution(self):
        return Gaussian(1)

    actions = Game.actions

    def step(self, state, actions, key):
        return Transition(state, -((jnp.clip(actions[:, 0], -1, 1) - 0.5) ** 2))


@pytest.mark.slow
def test_its_entropy_bonus_does_not_run_away_with_an_unbounded_action():
    game = Aiming(rounds=2)
    population = population_for(game, policy=partial(MLP, depth=0), critic=None)
    found = best_response(game, population, KEY, **QUICKLY)
    assert (found.partners < -0.3).all() and (found.responder > -0.02).all()


def test_the_rounding_of_a_constant_reward_is_not_taken_for_its_spread():
    game = Guessing(rounds=7, unit=0.0, base=-0.3)
    assert eqx.filter_jit(Critic.create)(game, 1, 1, 1, KEY).scale == 1


class Recall(Guessing):
    """Pays each seat for playing the coin that it alone saw a round ago."""

    def reset(self, key):
        return super().reset(key), jnp.zeros(2)

    def observe(self, state):
        return super().observe(state[0])

    def step(self, state, actions, key):
        return Transition((self.reset(key)[0], state[0]), (actions == state[1]).astype(float))


@pytest.mark.slow
def test_it_remembers_what_the_agent_does_not():
    game = Recall(rounds=5)
    found = best_response(game, population_for(game, policy=SMALL_GRU, critic=None), KEY, **QUICKLY)
    assert (found.partners < 0.7).all() and (found.responder > 0.98).all()


@pytest.mark.parametrize(
    ("game", "seat", "role"),
    [(CoinGame(rounds=9), 1, 1), slow(ContributionGame(agents=3, rounds=9), 2, 2)],
)
def test_where_all_is_public_a_reader_has_the_agents_true_memory(game, seat, role):
    policies = population_for(game, policy=SMALL_GRU, critic=None).agents.policy
    policy = jax.tree.map(lambda x: x[(seat + role) % game.agents], policies)

    @eqx.filter_jit
    def read_and_true():
        play = Sampled(batch=9).play(game, Lineup.of(policies), KEY)
        read = play.replay(reader_of(game, policy, seat, role, KEY), seat)
        return read, play.replay(Revealed(policy), (seat + role) % game.agents)

    read, true = read_and_true()
    assert true[:5].std() > 0.01
    np.testing.assert_allclose(read[-len(true) :], true, atol=1e-6)


@pytest.mark.slow
def test_the_chance_that_training_leaves_does_not_hide_a_gain():
    game = ContributionGame(rounds=3)
    briefly = QUICKLY | {"updates": 20, "rate": 0.002}  # after which it only leans to defecting
    found = best_response(game, twice(game, "always_cooperate"), KEY, **briefly)
    np.testing.assert_allclose(found.gain, 0.335, atol=0.002)


class Leaving(Game):
    """Seat 1 earns 0.5 by staying, or 1 by leaving, which ends the episode."""

    observation_space = ObservationSpace(1)
    actions = 2

    def reset(self, key):
        return jnp.zeros(())

    def observe(self, state):
        return jnp.ones((2, 1))

    def step(self, state, actions, key):
        leaves = actions[1] == 1
        return Transition(state, jnp.array([0, jnp.where(leaves, 1, 0.5)]), leaves)


@pytest.mark.slow
def test_it_prefers_the_best_total_to_a_short_episode_with_more_per_round():
    game = Leaving(rounds=20)
    policy = jax.tree.map(
        lambda x: x[0], population_for(game, policy=MLP, critic=None).agents.policy
    )
    place = (game, jax.tree.map(lambda x: x[None], policy), 1, 1)

    @eqx.filter_jit
    def total():  # after so brief a training, it only leans to staying
        seated = ResponderTraining(20, 64, 32, 0.002).train(game, policy, lambda _: place, KEY)
        return Sampled(batch=500).play(game, Lineup(seated(place, KEY), place[1], 1), KEY).returns()

    assert total()[0] > 9.5
