"""Games, a policy and a rule whose numbers tell who sat where, and who was shown to whom.

A policy's move is a hash of its signature and all that it sees. A seat's pay is a hash of the moves
in cyclic order, and of the seat if seats differ. So any other seating gives another number.
"""

import equinox as eqx
import jax
import jax.numpy as jnp

import pola_eqx as pe
from pola_eqx.games.repeated.base import RepeatedGame

PRIME, PRIZE = 1009, 0.5
NAME, SIGNATURE = "always_defect", 123  # of the scripted strategy, and so a society's `defector`
WATCHED = []  # the moves of each frame that `pola-eqx watch` has drawn


def move(signature, seen):
    """Hash a signature and an observation, of which the first number does not count."""
    return (signature + sum(7 * place**2 * x for place, x in enumerate(seen))) % PRIME


def pay(seat, moves):
    """Hash a seat, and the moves from its own on, to a number from 0 to 1."""
    total = 31 * seat + 17
    for each in moves:
        total = (total * total + 57 * total * each + 401 * each + 5) % PRIME
    return total / PRIME


def chance(move):
    """The chance of cooperating that stands for a move, in a game of two actions."""
    return (move + 1) / (PRIME + 1)


class Certain(pe.Distribution):
    """The policy's one output is the action. Without draws, there is less to compile."""

    outputs = 1

    def parameters(self, outputs, mask):
        return outputs

    def sample(self, parameters, key):
        return parameters[0].round().astype(int)

    def log_probability(self, parameters, sample):
        return jnp.zeros(())

    def divergence(self, first, second):
        return jnp.zeros(())

    def entropy(self, parameters):
        return jnp.zeros(())


class Signed(pe.Network):
    """A policy that plays its signature. `tally` is a weight for `Reporter` to move."""

    signature: jax.Array
    tally: jax.Array
    outputs: int = eqx.field(static=True)

    def __init__(self, observation_space, outputs, *, key):
        self.signature = (jax.random.key_data(key)[0] % PRIME).astype(float)
        self.tally, self.outputs = jnp.zeros(()), outputs

    def __call__(self, memory, observation):
        own = self.signature + observation @ (7.0 * jnp.arange(len(observation)) ** 2)
        if self.outputs == 1:
            return None, own[None]
        return None, jnp.log(jnp.stack([1 - chance(own % PRIME), chance(own % PRIME)]))


class Defector(pe.Strategy):
    """The games' scripted strategy, by value."""

    def policy(self, game):
        return game.scripted()[NAME]


def _scripted(game):
    blank = Signed(None, game.actions, key=jax.random.key(0))
    return {NAME: eqx.tree_at(lambda policy: policy.signature, blank, pe.as_scalar(SIGNATURE))}


class Witness(pe.Game):
    """Each seat sees its own last move, and its number if seats differ."""

    prize: pe.Scalar = eqx.field(default=1.0, converter=pe.as_scalar)
    alike: bool = eqx.field(default=True, static=True)

    @property
    def symmetric(self):
        return self.alike

    @property
    def observation_space(self):
        return pe.ObservationSpace(2)

    @property
    def action_distribution(self):
        return Certain()

    def reset(self, key):
        return jnp.zeros(self.agents, int)

    def observe(self, state):
        return jnp.column_stack([state, _seats(self)]).astype(float)

    def step(self, state, actions, key):
        return pe.Transition(actions % PRIME, _paid(self, actions % PRIME))

    def scripted(self):
        return _scripted(self)

    def picture(self, observations):
        jax.debug.callback(lambda moves: WATCHED.append(moves.tolist()), observations[:, 0])
        return jnp.zeros((1, 1, 3))


def _seats(game):
    return jnp.arange(game.agents) * (not game.alike)


def _paid(game, moves):
    return game.prize * pay(_seats(game), [jnp.roll(moves, -role) for role in range(game.agents)])


class Polled(RepeatedGame):
    """The witness with two actions and exact values, as probes and best responses need."""

    prize: pe.Scalar = eqx.field(default=1.0, converter=pe.as_scalar)
    alike: bool = eqx.field(default=True, static=True)
    actions = 2

    @property
    def observation_space(self):
        return pe.ObservationSpace(3 * self.agents + 1)

    def observe(self, state):
        return jnp.column_stack([super().observe(state), _seats(self)])

    def rewards(self, actions):
        return _paid(self, actions)

    def scripted(self):
        return _scripted(self)


def _with_weight(tree, name, change):
    """Change the array `name`, whatever wrappers are around it."""
    return jax.tree.map_with_path(lambda path, x: change(x) if name in str(path) else x, tree)


class Reporter(pe.Learner):
    """Reports on the table that it was given, and adds its seat to its policy's `tally`."""

    def improve(self, game, agent, others, seat, key):
        play = pe.Sampled(batch=1).play(game, pe.Lineup(agent.policy, others.policy, seat), key)
        lag = agent.updates - others.updates.min()
        agent = _with_weight(agent, "tally", lambda tally: tally + seat)
        return agent, {"earned": play.rewards[0].sum(), "seat": seat, "lag": lag}


class Prize(pe.Hook):
    def start(self, now):
        return _with_weight(now, "prize", lambda _: pe.as_scalar(PRIZE))


class Selection(pe.Hook):
    """Makes the agent `heir` a copy of the first."""

    heir: int = eqx.field(static=True)

    def change(self, now):
        return now.copy_agents(jnp.arange(len(now.population)).at[self.heir].set(0))


# The classes below must change no number.


class Idle(pe.Hook):
    def change(self, now):
        return now


class SubWitness(Witness):
    def step(self, state, actions, key):
        return super().step(state, actions, key)


class SubPolled(Polled):
    def rewards(self, actions):
        return super().rewards(actions)


class SubPool(pe.Pool):
    def draw(self, game, population, index, key):
        return super().draw(game, population, index, key)


class Delegate(pe.Algorithm):
    learner: pe.Algorithm

    def init(self, game, population, key):
        return self.learner.init(game, population, key)

    def step(self, game, population, key):
        return self.learner.step(game, population, key)
