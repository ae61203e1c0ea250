"""The best response to policies without memory, by dynamic programming on a game's chain."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from pola_eqx.core.axes import Batched, seats_from
from pola_eqx.core.settings import Scalar
from pola_eqx.errors import SettingError
from pola_eqx.estimators.exact import chain_of
from pola_eqx.estimators.play import replay_lineup
from pola_eqx.games.base import Game, logits_of
from pola_eqx.games.chain import Chain, StatePolicy, precise_product, total_of
from pola_eqx.games.wrappers.base import GameWrapper
from pola_eqx.learners.table import Table
from pola_eqx.networks.base import Network, remembers

# Below this chance of a next state, it is taken for a rounding error.
NEGLIGIBLE = 1e-6


class Choices(NamedTuple):
    """A Markov decision problem: what each way to play a round pays, and where it leads."""

    rewards: Float[Array, "choice state"]
    transitions: Float[Array, "choice state state"]


def obstacle_to_exact_response(game: Game, policies: Batched[Network, "agent"]) -> str | None:
    """Say why `exact_response` would not be the best response, or return None."""
    if remembers(policies):
        return "the policies have a memory"
    try:
        chain = chain_of(game)
    except SettingError:
        return f"{lacking_exact_values(game)} has no exact values"
    if not _reveals_state(chain, int(game.actions)):
        return "a responder cannot see the game's state"
    return None


def lacking_exact_values(game: Game) -> str:
    """The name of the innermost game or wrapper that leaves `game` without exact values."""
    if isinstance(game, GameWrapper):
        try:
            chain_of(game.game)
        except SettingError:
            return lacking_exact_values(game.game)
    return type(game).__name__


def exact_response(table: Table, policy: Network) -> tuple[Scalar, Scalar]:
    """Return the rewards per round in the table's seat: of a best responder, and of `policy`."""
    game, lineup = table.game, table.lineup(policy)
    chain, seats = game.chain(), seats_from(table.seat, game.agents)
    log_policy = replay_lineup(lineup, chain.observations[seats, None])[:, :, 0]
    any_action = choices_of(chain, table.seat, log_policy[1:])
    as_it_does = choices_of(chain, table.seat, log_policy[1:], log_policy[:1])
    return _best_reward(any_action, game.rounds), _best_reward(as_it_does, game.rounds)


def _best_reward(choices: Choices, rounds: int) -> Scalar:
    """Backward induction: V_t(s) = max_a [r(a, s) + sum_s' P(s' | a, s) V_t+1(s')]."""
    states = jnp.arange(choices.rewards.shape[1])

    # From each state to the episode's end: the expected reward, and number of rounds.
    def one_round_earlier(_: int | Int[Array, ""], to_go: tuple) -> tuple:
        reward, length = to_go
        rewards = choices.rewards + precise_product(choices.transitions, reward)
        lengths = 1 + precise_product(choices.transitions, length)
        best = rewards.argmax(axis=0)
        return rewards[best, states], lengths[best, states]

    nothing = jnp.zeros_like(choices.rewards[0])
    reward, length = jax.lax.fori_loop(0, rounds, one_round_earlier, (nothing, nothing))
    return reward[-1] / length[-1]  # the last state is the start


def choices_of(
    chain: Chain,
    seat: Int[Array, ""],
    co_players: Float[Array, "other action state"],
    options: Float[Array, "choice action state"] | None = None,
) -> Choices:
    """Return `seat`'s problem, given log-policies. By default, its `options` are the pure ones."""
    others = total_of(chain, seats_from(seat, len(co_players) + 1)[1:], co_players)
    if options is None:
        _, actions, states = co_players.shape
        certain = jax.vmap(logits_of)(jnp.eye(actions))
        options = jnp.broadcast_to(certain[..., None], (actions, actions, states))

    def outcome(log_policy: StatePolicy) -> tuple[Array, Array]:
        total = jax.tree.map(jnp.add, others, chain.term(seat, log_policy))
        return chain.rewards(seat, log_policy, total), chain.transitions(total)

    return Choices(*jax.vmap(outcome)(options))


@eqx.filter_jit
def _reveals_state(chain: Chain, actions: int) -> Bool[Array, ""]:
    """Return True if every seat always knows the state, given a memory.

    It knows the start. So it does if no state and action of its own can lead to two states that
    it sees alike, whatever the others do.
    """
    agents, states, _ = chain.observations.shape
    anything = jnp.full((agents - 1, actions, states), -jnp.log(actions))

    def is_ever_unsure(seat: Int[Array, ""]) -> Bool[Array, ""]:
        reached = choices_of(chain, seat, anything).transitions > NEGLIGIBLE
        seen = chain.observations[seat]
        alike = (seen[:, None] == seen[None]).all(-1) & ~jnp.eye(states, dtype=bool)
        return (reached & (precise_product(reached.astype(float), alike.astype(float)) > 0)).any()

    return ~jax.lax.map(is_ever_unsure, jnp.arange(agents)).any()
