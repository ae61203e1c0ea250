"""An episode as tables by seat and round: moves, labels, partners, gifts and the like."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from pola_eqx.analysis.words import capitalised, name_in_words
from pola_eqx.distributions.base import Distribution
from pola_eqx.distributions.categorical import Categorical
from pola_eqx.distributions.composite import Composite
from pola_eqx.distributions.gaussian import Gaussian
from pola_eqx.distributions.parts import INNER
from pola_eqx.estimators.episodes import Episodes, draw_randomness
from pola_eqx.games.base import Game, as_state
from pola_eqx.games.chicken import Chicken
from pola_eqx.games.chicken_coop import ChickenCoop
from pola_eqx.games.coin import CoinGame
from pola_eqx.games.last_round import COOPERATION
from pola_eqx.games.repeated.base import RepeatedGame
from pola_eqx.games.society.game import Society, SocietyState
from pola_eqx.games.wrappers.base import GameWrapper
from pola_eqx.games.wrappers.identified import Identified
from pola_eqx.games.wrappers.side_actions import Gifts, Messages, Punishment

Cells = Float[np.ndarray, "seat round"]
Partners = Int[np.ndarray, "seat round"]  # a seat without a partner has its own number
Links = Int[np.ndarray, "link 3"]  # a round, the seat that a link leaves, and that which it reaches

MAX_KINDS = 10  # of a discrete action, beyond which it is shown as a number
_BLUE, _PALE_BLUE, _RED, _PALE_RED = "#3D85C0", "#B5D7F0", "#DD6B20", "#F9D3A8"
_GREEN, _AMBER, _PURPLE, _GREY, _DARK = "#2BAE85", "#F0B429", "#B584C9", "#E8E8E8", "#707070"
_TRANSFERS = {
    Gifts: ("gift", "Gifts", "gives", "receives", _GREEN),
    Punishment: ("punish", "Fines", "punishes", "is fined", _AMBER),
}
_KEEP_ACTIONS = Society, Identified, Gifts, Punishment, Messages  # as an inner game gets them


class Track(NamedTuple):
    """One thing that each seat did in each round, or NaN where it had no part.

    Attributes:
        kinds: The meanings of the values 0, 1 and so on. Without any, the values are amounts.
        colours: One for each of the `kinds`, if they have customary ones.
        links: Who did it with whom, or to whom.
        linked: A word for those whom the links reach.
    """

    title: str
    values: Cells
    kinds: Sequence[str] = ()
    colours: Sequence[str] = ()
    links: Links | None = None
    linked: str = "partners"


def tracks_of(game: Game, play: Episodes, key: PRNGKeyArray) -> list[Track]:
    """Describe the one episode that `key` played: in words where the game is known to mean them."""
    rounds, layers = int(play.live[:-1].sum()), list(layers_of(game))
    actions, masks, metrics = jax.tree.map(
        lambda x: np.asarray(x[:, :rounds, 0]), (play.actions, play.masks, play.metrics)
    )
    chosen = dict(_chosen(INNER, game.action_distribution, actions, masks))
    # Any other wrapper may change an action on its way in, as a tremble does.
    direct = list(itertools.takewhile(lambda layer: type(layer) in _KEEP_ACTIONS, layers))
    partners, tracks = None, []
    if "good" in metrics and has_partners(game):
        partners = np.asarray(partners_in(game, play, key)).T[:, :rounds]
        tracks += _of_society(metrics, partners)
        tracks += _partings(metrics, partners, chosen, Society in map(type, direct))
    elif isinstance(layers[-1], RepeatedGame) and COOPERATION in metrics:
        tracks += [_moves(metrics[COOPERATION], "defects", "cooperates")]
    elif isinstance(layers[-1], Chicken | ChickenCoop) and "hawk_rate" in metrics:
        tracks += [_moves(1 - metrics["hawk_rate"], "hawk", "dove")]
    if isinstance(layers[-1], RepeatedGame | Chicken | ChickenCoop) and INNER in chosen:
        _replace_by_moves(tracks, chosen)
    if isinstance(layers[-1], CoinGame) and {"own_coins", "stolen_coins"} <= metrics.keys():
        taken = metrics["own_coins"] + 2 * metrics["stolen_coins"]
        tracks += [Track("Coins", taken, ["", "takes its own", "steals"], [_GREY, _BLUE, _RED])]
    if type(layers[-1]) is CoinGame and len(direct) == len(layers) - 1:
        chosen[INNER] = chosen[INNER]._replace(kinds=["right", "left", "down", "up"])
    for place, layer in enumerate(layers):
        if type(layer) in _TRANSFERS:
            outer = [each for each in layers[:place] if isinstance(each, Society)]
            is_direct = place < len(direct) and len(outer) <= (partners is not None)
            tracks += _transfers(layer, metrics, chosen, partners, outer, is_direct)
    return tracks + list(chosen.values())


def layers_of(game: Game) -> Iterator[Game]:
    """Yield a game and each that it wraps, from the outside in."""
    yield game
    if isinstance(game, GameWrapper | Society):
        yield from layers_of(game.game)


def has_partners(game: Game) -> bool:
    """Return True if the game's state holds a society's pairs."""
    return bool(_societies_in(jax.eval_shape(game.reset, jax.random.key(0))))


def partners_in(game: Game, play: Episodes, key: PRNGKeyArray) -> Int[Array, "round agent"]:
    """Each agent's partner in the one episode that `key` played, which a `Play` does not keep."""
    keys = draw_randomness(game, 1, key)[1][:, 0]
    actions = jax.tree.map(lambda each: each[:, :, 0].swapaxes(0, 1), play.actions)

    # The wrappers are replayed too, as they may change the actions and keys that the society gets.
    def again(state: PyTree[Array], turn: PyTree[Array]) -> tuple[PyTree[Array], Array]:
        return game.step(state, *turn).state, _societies_in(state)[0].pairs.partner

    return jax.lax.scan(again, as_state(game.reset(keys[0])), (actions, keys[1:]))[1]


def _societies_in(state: PyTree) -> list[SocietyState]:
    parts = jax.tree.leaves(state, is_leaf=lambda part: isinstance(part, SocietyState))
    return [part for part in parts if isinstance(part, SocietyState)]


def _chosen(
    name: str, distribution: Distribution, actions: PyTree, masks: PyTree
) -> Iterator[tuple[str, Track]]:
    """Yield each number of an action by name, with NaN wherever the masks left no choice."""
    if isinstance(distribution, Composite):
        for part, own in distribution.parts:
            path = part if name == INNER else f"{name} {part}"
            yield from _chosen(path, own, actions[part], (masks or {}).get(part))
        return
    is_discrete = isinstance(distribution, Categorical)
    if masks is not None and (is_discrete or isinstance(distribution, Gaussian)):
        actions = np.where(masks.sum(axis=-1) > 1 if is_discrete else masks, actions, np.nan)
    count = distribution.count if is_discrete and distribution.count <= MAX_KINDS else 0
    leaves = [x.reshape(*x.shape[:2], -1) for x in jax.tree.leaves(actions)]
    numbers = np.moveaxis(np.concatenate(leaves, axis=-1).astype(float), -1, 0)
    for place, values in enumerate(numbers):
        number = f" {place}" * (len(numbers) > 1)
        title = f"{capitalised(name_in_words(name))}{number} chosen"
        yield name + number, Track(title, values, list(map(str, range(count))))


def _moves(is_kind: Cells, harsh: str, kind: str) -> Track:
    return Track("Moves", is_kind, [harsh, kind], [_RED, _BLUE])


def _replace_by_moves(tracks: list[Track], chosen: dict[str, Track]) -> None:
    """Drop the chosen action for what was carried out, which is blank where that is."""
    if tracks and tracks[0].title == "Moves":
        had_no_move = np.isnan(chosen.pop(INNER).values)
        tracks[0] = tracks[0]._replace(values=np.where(had_no_move, np.nan, tracks[0].values))


def _of_society(metrics: dict[str, Cells], partners: Partners) -> Iterator[Track]:
    """Yield the moves within the pairs, and the labels unless all are always good."""
    good, is_paired = metrics["good"], _is_paired(partners)
    has_labels, gave = (good < 1).any(), (metrics.get(COOPERATION, good) > 0.5).astype(float)
    if COOPERATION not in metrics:
        track = Track("Pairs", np.zeros(good.shape), [""], [_GREY])
    elif has_labels and "partner_good" in metrics:
        kinds = "refuses good", "refuses bad", "helps good", "helps bad"
        moves = 2 * gave + 1 - metrics["partner_good"]
        track = Track("Moves", moves, kinds, [_RED, _PALE_RED, _BLUE, _PALE_BLUE])
    else:
        track = _moves(gave, "defects", "cooperates")
    values = np.where(is_paired, track.values, np.nan)
    yield track._replace(values=values, links=_links(is_paired, partners))
    if not np.isin(good, (0, 1)).all():
        yield Track("Share who think it good", good)
    elif has_labels:
        yield Track("Label as the round begins", good, ["bad", "good"], [_DARK, _GREY])


def _partings(
    metrics: dict[str, Cells], partners: Partners, chosen: dict[str, Track], is_direct: bool
) -> Iterator[Track]:
    """Yield what came of the choices about partners, and take those out of `chosen`."""
    if "chosen" in metrics and "partner" in chosen:
        del chosen["partner"]  # a place among candidates, which says nothing by itself
        times = np.minimum(metrics["chosen"], 3)
        colours = [_GREY, "#A9DFCD", _GREEN, "#0B5D45"]
        yield Track("Times chosen", times, ["0", "1", "2", "3 or more"], colours)
    if "stays" not in metrics:
        return
    parts, kinds = 1 - metrics["stays"], ["stays", "parts"]
    ways = [chosen.pop(x) for x in ("leave_defector", "leave_cooperator", "leave") if x in chosen]
    if is_direct:
        gave = metrics.get(COOPERATION, np.ones(parts.shape)) > 0.5
        leaves = np.where(np.take_along_axis(gave, partners, 0), ways[-1].values, ways[0].values)
        parts, kinds = parts * (2 - leaves), ["stays", "leaves", "is left"]
    values = np.where(_is_paired(partners), parts, np.nan)
    yield Track("Pair after the round", values, kinds, [_GREY, _PURPLE, _AMBER][: len(kinds)])


def _transfers(
    layer: Game,
    metrics: dict[str, Cells],
    chosen: dict[str, Track],
    partners: Partners | None,
    societies: Sequence[Society],
    is_direct: bool,
) -> Iterator[Track]:
    """Yield who gave or punished, and whom if that is known, and take that out of `chosen`."""
    part, title, does, undergoes, colour = _TRANSFERS[type(layer)]
    if part not in metrics or part not in chosen:
        return
    acts, steps = metrics[part] > 0, chosen.pop(part).values
    if not is_direct:
        yield Track(title, acts.astype(float), ["", does], [_GREY, _PURPLE])
        return
    if not societies or partners is None:
        links = _links(acts, (np.indices(acts.shape)[0] + steps.astype(int)) % len(acts))
    else:
        links = _links(acts, partners)
        if societies[0].partners == "choose":  # an action also serves against all who chose one
            backwards = _links(np.take_along_axis(acts, partners, 0), partners)[:, [0, 2, 1]]
            links = np.concatenate([links, backwards])
    is_reached = np.zeros(acts.shape)
    is_reached[links[:, 2], links[:, 0]] = 1
    kinds, colours = ["", does, undergoes, "both"], [_GREY, _PURPLE, colour, _DARK]
    yield Track(title, acts + 2 * is_reached, kinds, colours, links, "recipients")


def _is_paired(partners: Partners) -> Bool[np.ndarray, "seat round"]:
    return partners != np.indices(partners.shape)[0]


def _links(acts: Bool[np.ndarray, "seat round"], targets: Partners) -> Links:
    seats, rounds = np.nonzero(acts)
    return np.column_stack([rounds, seats, targets[seats, rounds]])
