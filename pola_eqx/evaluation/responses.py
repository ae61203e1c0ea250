"""A policy's responses along made-up play of a repeated game with two actions.

A round's *outcome* is numbered `own action × seats + cooperating co-players`, and the start comes
after the last of those.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from pola_eqx.core.axes import Index, tree_broadcast
from pola_eqx.errors import SettingError
from pola_eqx.games.base import Game
from pola_eqx.games.last_round import COOPERATE
from pola_eqx.games.repeated.histories import history_seen
from pola_eqx.games.shapes import has_plain_actions
from pola_eqx.games.wrappers.base import GameWrapper
from pola_eqx.networks.base import Network
from pola_eqx.networks.context import Context
from pola_eqx.networks.replay import step_episodes

Views = Float[Array, "outcome feature"]
_history_seen = eqx.filter_jit(history_seen)  # traced once for all the agents of a run


def views_of(game: Game, seat: Index | None = None) -> Views:
    """Return what `seat`, or seat 0, sees after each outcome. The next co-players cooperate."""
    if not isinstance(views := _views_or_problem(game, seat), str):
        return views
    # A wrapper is not to blame for a problem that its inner game has too.
    while isinstance(game, GameWrapper) and eqx.tree_equal(
        _views_or_problem(game.game, seat), views
    ):
        game = game.game
    raise SettingError("game", views.format(name=type(game).__name__))


def _views_or_problem(game: Game, seat: Index | None) -> Views | str:
    if not has_plain_actions(game) or game.actions != 2:
        return "a strategy needs a choice of two actions without masks, which {name} lacks"
    seats = game.agents
    rounds = [own + "C" * k + "D" * (seats - 1 - k) for own in "DC" for k in range(seats)]
    try:
        seen = _history_seen(game, " ".join([*rounds, *reversed(rounds)]), seat)
    except SettingError:
        return "{name} has no histories of C and D to show them"
    if jnp.isnan(seen).any():
        return "{name} tells what seat 0 sees after a history, but is not symmetric"
    first, again = seen[1 : 2 * seats + 1], seen[: 2 * seats : -1]
    if not jnp.array_equal(first, again):
        return "{name} shows more than the last round"
    return jnp.concatenate([first, seen[:1]])


def respond(
    policy: Network,
    views: Views,
    cooperators: Int[np.ndarray, "round episode"],
    draws: Float[np.ndarray, "round episode"] | None = None,
    slips: Bool[np.ndarray, "round episode"] | None = None,
) -> tuple[Int[np.ndarray, "round episode"], Float[np.ndarray, "round episode"]]:
    """Play against co-players of whom so many cooperate in each round, whatever the policy does.

    It cooperates where its chance is above the draw: by default, where that is likelier. A slip
    turns its action into the other. Return the outcome before each round, and the chance in it.
    """
    draws = np.full(cooperators.shape, 0.5) if draws is None else draws
    slips = np.zeros(cooperators.shape, dtype=bool) if slips is None else slips
    given = jax.device_put((cooperators, draws, slips))
    return jax.device_get(_respond(policy, views, *given))


@eqx.filter_jit
def _respond(
    policy: Network, views: Views, cooperators: Array, draws: Array, slips: Array
) -> tuple[Array, Array]:
    (rounds, episodes), start = cooperators.shape, len(views) - 1
    seeds = jnp.arange(episodes, dtype=jnp.uint32)

    def play_round(carry: tuple, given: tuple) -> tuple[tuple, tuple]:
        (memories, outcomes), (number, cooperators, draws, slips) = carry, given
        contexts = Context(None, seeds, jnp.full(episodes, number))
        memories, logits = step_episodes(policy, memories, views[outcomes], contexts)
        chances = jax.nn.softmax(logits)[:, COOPERATE]
        following = ((draws < chances) ^ slips) * (start // 2) + cooperators
        return (memories, following.astype(int)), (outcomes, chances)

    first = tree_broadcast(policy.initial_memory(), episodes), jnp.full(episodes, start, dtype=int)
    return jax.lax.scan(play_round, first, (jnp.arange(rounds), cooperators, draws, slips))[1]
