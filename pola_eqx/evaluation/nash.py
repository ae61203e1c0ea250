"""The Nash gain: what a lone deviator gains a round among copies of an agent.

With discount d, a value is the discounted return over the discounted number of rounds, which for
an endless game is 1 / (1 - d). Copies without memory leave the deviator a Markov decision
problem, which policy iteration solves exactly.
"""

import itertools
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import binom
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, Real

from pola_eqx.agents.population import Population
from pola_eqx.agents.roster import may_meet_copies
from pola_eqx.agents.validation import validates_population
from pola_eqx.core.axes import Batched, seats_from, tree_broadcast
from pola_eqx.core.checking import is_tracer
from pola_eqx.core.settings import Scalar
from pola_eqx.core.sharding import shard_agents
from pola_eqx.errors import SettingError
from pola_eqx.estimators.episodes import play_rounds
from pola_eqx.estimators.exact import chain_of, inverse
from pola_eqx.estimators.play import Lineup
from pola_eqx.evaluation.exact_response import Choices, choices_of, lacking_exact_values
from pola_eqx.evaluation.scores import players_of
from pola_eqx.evaluation.trained_response import TRAINING_DISCOUNT, Place, ResponderTraining
from pola_eqx.games.base import Game, logits_of
from pola_eqx.games.chain import precise_product
from pola_eqx.games.last_round import COOPERATE, LastRoundReader
from pola_eqx.games.repeated.base import RepeatedGame
from pola_eqx.learners.table import table_and_policy
from pola_eqx.networks.base import Network, remembers
from pola_eqx.networks.one_of import OneOf
from pola_eqx.networks.replay import replay_policy

NASH_GAIN = "nash_gain"
DISCOUNT = 0.96
MAX_DISCOUNT = 0.9999
_MAX_SEATS_BY_CHAIN = 7  # beyond which a state for each joint action is slow
_MAX_ITERATIONS = 100
_EPISODES, _MIN_ROUNDS = 256, 48
_UPDATES, _BATCH, _HIDDEN = 400, 64, 32  # less than `exploit`, as a run trains one at each score

OwnPolicy = Float[Array, "action state"]


@validates_population
def nash_gain(
    game: Game,
    population: Batched[Population, "agent"],
    key: PRNGKeyArray,
    *,
    discount: Real[ArrayLike, "..."] = DISCOUNT,
) -> Float[Array, " agent"]:
    """Compute what one deviator would gain a round, if every other seat held a copy of an agent.

    It is discounted and has no last round, so it is 0 exactly where the copies are a Nash
    equilibrium.

    For policies without memory it is exact, and the largest gain of any seat. For those with one it
    is a sampled lower bound: the gain, in one of two seats, of a trained responder or of the best
    of the 32 pure memory-one deviators.

    Args:
        game: A game with exact values, or a repeated game with two actions.
        population: The agents, each of which is judged alone.
        key: The source of any sampled episodes.
        discount: The discount per round, below 1: one number, or one for each agent.

    Returns:
        Each agent's gain, or NaN for one that may not take every seat.

    Raises:
        SettingError: If the gain cannot be had for this game and these policies.
    """
    if (may_copy := may_meet_copies(game, population.groups, len(population))) is None:
        problem = "it needs an agent's copies in every seat, and so a game that is symmetric"
        raise SettingError(NASH_GAIN, f"{problem}, or a pool, without listed seats")
    if jnp.shape(discount) not in ((), (len(population),)):
        raise SettingError("discount", "expected one number or one for each agent")
    gains = _gains(game, players_of(population), checked_discount(discount), key)
    return jnp.where(may_copy, gains, jnp.nan)


def checked_discount(discount: Real[ArrayLike, "..."]) -> Float[Array, "..."]:
    """Return `discount` as an array, unless the return of an endless game would have no value."""
    for each in [] if is_tracer(discount) else np.ravel(discount):
        if not 0 <= each <= MAX_DISCOUNT:
            raise SettingError(
                NASH_GAIN, f"needs a discount from 0 to {MAX_DISCOUNT}, got {each:g}"
            )
    return jnp.asarray(discount, dtype=float)


@eqx.filter_jit
def _gains(
    game: Game, population: Population, discount: Float[Array, "..."], key: PRNGKeyArray
) -> Float[Array, " agent"]:
    def of_agent(agent: Int[Array, ""]) -> Scalar:
        table, policy = table_and_policy(game, population, jnp.full(game.agents, agent), 0)
        own = discount[agent] if discount.ndim else discount
        return jnp.maximum(_gain(table.game, policy, own, key), 0)

    return shard_agents(of_agent, jnp.arange(len(population)))


def _gain(game: Game, policy: Network, discount: Scalar, key: PRNGKeyArray) -> Scalar:
    if isinstance(policy, OneOf) and remembers(policy):  # some of them may have exact gains
        gains = [partial(_gain, game, option, discount, key) for option in policy.options]
        return jax.lax.switch(policy.choice, gains)
    if remembers(policy):
        return _sampled_gain(game, policy, discount, key)
    is_large = game.agents > _MAX_SEATS_BY_CHAIN
    if (
        is_large
        and isinstance(game, RepeatedGame)
        and game._is_plain
        and game.observation != "full"
    ):
        return _gain_by_counts(game, policy, discount)
    try:
        chain = chain_of(game)
    except SettingError as error:
        problem = f"it needs exact values, and this {lacking_exact_values(game)} has none"
        advice = ", unless its agents see only counts" if error.key == "agents" else ""
        raise SettingError(NASH_GAIN, problem + advice) from None
    log_policy = jax.vmap(lambda seen: replay_policy(policy, seen[None])[:, 0])(chain.observations)

    def of_seat(seat: Int[Array, ""]) -> Scalar:
        choices = choices_of(chain, seat, log_policy[seats_from(seat, game.agents)[1:]])
        return _best_gain(choices, jnp.exp(log_policy[seat]), discount)

    return jax.lax.map(of_seat, jnp.arange(game.agents)).max()


def _best_gain(choices: Choices, own: OwnPolicy, discount: Scalar) -> Scalar:
    """Policy iteration from the agent's `own` policy. The last state is the start."""
    actions, states = own.shape

    def visits_under(policy: OwnPolicy) -> Float[Array, "state state"]:
        transitions = (policy[..., None] * choices.transitions).sum(0)
        return inverse(jnp.eye(states) - discount * transitions)

    def values_of(policy: OwnPolicy) -> Float[Array, " state"]:
        return precise_product(visits_under(policy), (policy * choices.rewards).sum(0))

    def improve(carry: tuple) -> tuple:
        values, _, iteration = carry
        q = choices.rewards + discount * precise_product(choices.transitions, values)
        better = values_of(jax.nn.one_hot(q.argmax(0), actions, axis=0, dtype=float))
        rounding = 16 * jnp.finfo(values.dtype).eps * jnp.abs(values).max()
        return better, (better > values + rounding).any(), iteration + 1

    as_it_does = values_of(own)
    best, _, _ = jax.lax.while_loop(
        lambda carry: carry[1] & (carry[2] < _MAX_ITERATIONS), improve, (as_it_does, True, 0)
    )
    return (best[-1] - as_it_does[-1]) / visits_under(own)[-1].sum()


def _gain_by_counts(game: RepeatedGame, policy: Network, discount: Scalar) -> Scalar:
    """A state for the deviator's last action a and the number k of copies who cooperated."""
    seats, counts = game.agents, jnp.arange(game.agents, dtype=float)
    a, k = jnp.divmod(jnp.arange(2 * seats), seats)
    joint = jnp.column_stack([a, jnp.arange(seats - 1)[None] < k[:, None]]).astype(int)
    seen, rewards = jax.lax.map(lambda x: (game.observe(x)[0], game.rewards(x)[0]), joint)
    rewards = rewards.reshape(2, seats)
    start = game.observe(game.reset(jax.random.key(0)))[:1]
    cooperates = jnp.exp(replay_policy(policy, jnp.concatenate([seen, start])[None])[COOPERATE, 0])
    p = cooperates[:-1].reshape(2, seats)

    def next_count(a: Int[Array, ""], k: Int[Array, ""]) -> Float[Array, " count"]:
        stay = binom.pmf(counts, k, p[1, k - 1 + a])
        join = binom.pmf(counts, seats - 1 - k, p[0, k + a])
        return jnp.convolve(stay, join, precision="highest")[:seats]

    first = binom.pmf(counts, seats - 1, cooperates[-1])
    following = jnp.concatenate([jax.vmap(next_count)(a, k), first[None]])
    following /= following.sum(1, keepdims=True)  # or its rounding would grow by 1 / (1 - d)
    transitions = jnp.stack(
        [jnp.pad(following, ((0, 0), margins)) for margins in [(0, seats + 1), (seats, 1)]]
    )
    choices = Choices(precise_product(rewards, following.T), transitions)
    gain = _best_gain(choices, jnp.stack([1 - cooperates, cooperates]), discount)
    return jnp.where(_pays_by_counts(game, rewards), gain, jnp.nan)


def _pays_by_counts(game: RepeatedGame, table: Float[Array, "2 count"]) -> Bool[Array, ""]:
    """Check that, with the cooperators scattered, each seat earns what `table` has for seat 0."""
    seats, generator = game.agents, np.random.default_rng(0)
    joint = generator.permuted(np.tile(np.tri(seats + 1, seats, -1, dtype=int), (4, 1)), axis=1)
    expected = table[joint, joint.sum(1, keepdims=True) - joint]
    return jnp.allclose(jax.vmap(game.rewards)(jnp.asarray(joint)), expected, atol=1e-5)


class _Deviator(Network):
    """A pure memory-one strategy: its actions after DD, DC, CD and CC, and then its first."""

    read: LastRoundReader
    table: Int[Array, "5"]

    def initial_memory(self) -> Int[Array, ""]:
        return jnp.zeros((), dtype=int)

    def __call__(
        self, memory: Int[Array, ""], observation: Float[Array, " feature"]
    ) -> tuple[Int[Array, ""], Float[Array, "2"]]:
        last = self.read(observation)
        own = memory if last.own is None else last.own
        all_cooperated = last.cooperators - own >= self.read.agents - 1
        action = self.table[jnp.where(last.is_start, 4, 2 * own + all_cooperated)]
        return action, logits_of(jax.nn.one_hot(action, 2, dtype=float))


def _sampled_gain(game: Game, policy: Network, discount: Scalar, key: PRNGKeyArray) -> Scalar:
    """The deviator is chosen on one batch and scored on another, so that luck is no gain."""
    if (read := game._last_round_reader) is None:
        problem = "with a memory, it needs a repeated game of two actions. Try `pola-eqx exploit`"
        raise SettingError(NASH_GAIN, problem)
    tables = jnp.array(list(itertools.product((0, 1), repeat=5)))
    copies = tree_broadcast(policy, game.agents - 1)
    rounds = max(game.rounds, _MIN_ROUNDS)
    # The last rounds also stand for all those that would follow, in which a punishment goes on.
    last, weights = _MIN_ROUNDS // 2, discount ** jnp.arange(rounds, dtype=float)[:, None]
    weights = weights.at[-last:].add(discount**rounds / (1 - discount) / last)
    choosing, scoring, training = jax.random.split(key, 3)

    def place(seat: Int[Array, ""]) -> Place:
        return game, copies, seat, 1

    responder = ResponderTraining(_UPDATES, _BATCH, _HIDDEN).train(
        game,
        policy,
        lambda key: place(jax.random.randint(key, (), 0, 2)),
        training,
        discount=jnp.minimum(discount, TRAINING_DISCOUNT),
        endless_rounds=rounds,
    )

    def value(focal: Network, seat: Int[Array, ""], key: PRNGKeyArray) -> Scalar:
        play, _ = play_rounds(game, Lineup(focal, copies, seat), None, rounds, _EPISODES, key)
        return (weights * play.rewards[0]).sum() / (weights * play.live[:-1]).sum()

    def of_seat(seat: Int[Array, ""]) -> Scalar:
        values = jax.lax.map(lambda x: value(_Deviator(read, x), seat, choosing), tables)
        simple = value(_Deviator(read, tables[values.argmax()]), seat, scoring)
        network = responder(place(seat), training)
        trial, trained = jax.lax.map(partial(value, network, seat), jnp.stack([choosing, scoring]))
        return jnp.where(trial > values.max(), trained, simple) - value(policy, seat, scoring)

    return jax.lax.map(of_seat, jnp.arange(2)).max()
