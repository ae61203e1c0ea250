"""Episodes of trained agents: one as an animation or a picture, or many as a table."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from pola_eqx.agents.draws import draw_table
from pola_eqx.agents.population import Population, seats_of
from pola_eqx.analysis.figures import COLUMN, PAGE, add_legend, new_figure
from pola_eqx.analysis.findings import agent_labels, group_names
from pola_eqx.analysis.roles import with_role
from pola_eqx.analysis.timeline import MAX_LINES, Cast, draw_timeline, short, timeline_grid
from pola_eqx.analysis.tracks import has_partners, layers_of, partners_in, tracks_of
from pola_eqx.core.graphs import Graph
from pola_eqx.core.keys import WATCHED_TABLE
from pola_eqx.core.overrides import overridden
from pola_eqx.core.state_dict import dotted_path
from pola_eqx.estimators.episodes import Episodes, play_episodes
from pola_eqx.evaluation.partners import checked_graph
from pola_eqx.games.base import Game
from pola_eqx.games.coin import CoinGame, CoinState, read_state, seat_colours
from pola_eqx.games.wrappers.base import GameWrapper
from pola_eqx.hooks.base import Snapshot
from pola_eqx.hooks.tracker import Columns
from pola_eqx.learners.table import table_and_policy

FRAMES_IN_A_STRIP = 8
_RING = {"marker": "o", "fillstyle": "none", "markersize": 6, "markeredgewidth": 1.5, "ls": ""}


class Film(NamedTuple):
    """A game's own picture of each state, and the Coin Game's states, if the pictures are its."""

    pictures: Float[np.ndarray, "state height width 3"]
    coins: CoinState | None
    grid: int = 0


def _play_episode(
    game: Game, population: Population, graph: Graph, episode: Int[Array, ""]
) -> tuple[Game, Int[Array, " seat"], Episodes]:
    """Play the episode of that number. Return the table's game, who sat there, and the play."""
    # In a pool the episodes take the agents in turn, each among its neighbours.
    seats, agent = seats_of(game, population), episode % len(population)
    key = jax.random.key(episode)
    members, _ = draw_table(seats, graph, agent, jax.random.fold_in(key, WATCHED_TABLE))
    seated, policy = table_and_policy(game, population, members, 0)
    return seated.game, members, play_episodes(seated.game, seated.lineup(policy), 1, key)


@eqx.filter_jit
@eqx.filter_vmap(in_axes=(None, None, None, 0))
def _episode_cells(
    game: Game, population: Population, graph: Graph, episode: Int[Array, ""]
) -> tuple[Array, list[Any]]:
    """Return the rounds that were played, and who did and got what, by round and seat."""
    table, members, play = _play_episode(game, population, graph, episode)
    cells = jax.tree.map(lambda x: x[:, :, 0].swapaxes(0, 1), [play.actions, play.rewards])
    cells.append({name: values[:, :, 0].T for name, values in play.metrics.items()})
    partners = partners_in(table, play, jax.random.key(episode)) if has_partners(game) else None
    return play.live[:-1, 0], [jnp.broadcast_to(members, cells[1].shape), partners, *cells]


def episode_table(now: Snapshot, episodes: int, leading: dict[str, int]) -> Columns:
    """Play the first `episodes`, and return a row for each episode, round and seat."""
    graph = checked_graph(now.graph, now.game, now.population)
    live, cells = _episode_cells(now.game, now.population, graph, jnp.arange(episodes))
    rows = np.nonzero(np.broadcast_to(np.asarray(live)[..., None], cells[0].shape))
    agents, partners, actions, rewards, metrics = jax.tree.map(lambda x: np.asarray(x)[rows], cells)
    table = {name: np.full(len(agents), value) for name, value in leading.items()}
    table |= dict(zip(("episode", "round", "seat"), rows, strict=True)) | {"agent": agents}
    for column, texts in ("name", now.population.names), ("group", group_names(now)):
        table |= {column: np.array([text or "" for text in texts])[agents]} if any(texts) else {}
    table |= {} if partners is None else {"partner_seat": partners}
    for path, values in jax.tree.leaves_with_path({"action": actions}):
        name = dotted_path(path)
        for place in np.ndindex(values.shape[1:]):
            table[".".join([name, *map(str, place)])] = values[:, *place]
    table["reward"] = rewards
    return table | {"game." * (name in table) + name: values for name, values in metrics.items()}


def watch_episode(now: Snapshot, episode: int) -> dict[str, Callable[[], Any]]:
    """Play an episode, and return its drawing for each suffix of a file, the better first."""
    population, game = now.population, now.game
    graph, key = checked_graph(now.graph, game, population), jax.random.key(episode)
    table, members, play = _play_episode(game, population, graph, jnp.array(episode))
    names, groups, members = agent_labels(now), group_names(now), members.tolist()
    labels = [with_role(names[each], groups[each]) for each in members]
    cast, rounds = Cast(labels, [groups[each] for each in members]), int(play.live[:-1].sum())
    assert play.final_observations is not None  # only exact play has none
    seen = play.observations[:, : rounds + 1, 0].at[:, -1].set(play.final_observations[:, 0])
    film = _film(game, seen.astype(float))
    totals = np.pad(np.asarray(play.rewards[:, :rounds, 0]).cumsum(1), ((0, 0), (1, 0)))

    def draw() -> Any:
        tracks = tracks_of(table, play, key)
        rows, _, height = timeline_grid(tracks)
        if film is None:
            draw_timeline(figure := new_figure(PAGE, rows * height), tracks, totals, cast)
            return figure
        heights = [_strip_height(film, len(labels)), rows * height]
        strip, below = (figure := new_figure(PAGE, sum(heights))).subfigures(
            2, height_ratios=heights
        )
        _draw_strip(strip, film, cast)
        draw_timeline(below, tracks, totals, cast._replace(colours=_colours(film, len(labels))))
        return figure

    stills = {".png": draw, ".pdf": draw}
    return stills if film is None else {".gif": lambda: _frames(film, totals, cast), **stills}


def _film(game: Game, seen: Float[Array, "seat state feature"]) -> Film | None:
    if (pictures := jax.vmap(game.picture, in_axes=1)(seen)) is None:
        return None
    *wrappers, inner = layers_of(game)
    is_own = any(overridden(wrapper, GameWrapper, "picture") for wrapper in wrappers)
    if is_own or not isinstance(inner, CoinGame) or overridden(inner, CoinGame, "picture"):
        return Film(np.asarray(pictures), None)
    views = seen[0, :, : inner.observation_space.size]
    states = jax.vmap(lambda view: read_state(view, inner.grid))(views)
    return Film(np.asarray(pictures), jax.device_get(states), inner.grid)


def _colours(film: Film, seats: int) -> list[Any]:
    """Return the seats' colours in the pictures, if they are known and can be told apart."""
    return seat_colours(seats).tolist() if film.coins is not None and seats <= MAX_LINES else []


def _frames(film: Film, totals: Float[np.ndarray, "seat state"], cast: Cast) -> Iterator[Any]:
    """Yield one figure again and again, with each state and what the seats have then earned."""
    from matplotlib.lines import Line2D  # slow to import

    size = 1.25 * COLUMN if len(totals) <= MAX_LINES else PAGE
    axes = (figure := new_figure(size, size)).subplots()
    if len(totals) <= MAX_LINES:
        earners = list(zip(map(short, cast.labels), totals, strict=True))
    else:
        by_group = {x: totals[np.equal(cast.groups, x)].mean(0) for x in cast.groups}
        earners = [(f"mean of {short(group) or 'all'}", own) for group, own in by_group.items()]
    colours = _colours(film, len(totals)) or ["none"] * len(earners)
    handles = [Line2D([], [], color=colour, **_RING) for colour in colours]
    widest = f"{-abs(totals).max():.4g}.0"
    add_legend(figure, handles, [f"{name} has earned {widest}" for name, _ in earners])
    for number in range(len(film.pictures)):
        axes.clear()
        _draw_frame(axes, film, number)
        for text, (name, own) in zip(figure.legends[0].texts, earners, strict=True):
            text.set_text(f"{name} has earned {own[number]:z.4g}")
        yield figure
        figure.set_layout_engine("none")  # or the board would move with the width of the numbers


def _frames_across(film: Film, seats: int) -> int:
    return min(len(film.pictures), FRAMES_IN_A_STRIP if seats <= MAX_LINES else 2)


def _strip_height(film: Film, seats: int) -> float:
    _, height, width, _ = film.pictures.shape
    return min(PAGE / _frames_across(film, seats) * height / width, PAGE / 2) + 0.45


def _draw_strip(figure: Any, film: Film, cast: Cast) -> None:
    """Draw the first states side by side."""
    from matplotlib.lines import Line2D  # slow to import

    panels = figure.subplots(1, _frames_across(film, len(cast.labels)), squeeze=False)
    for number, axes in enumerate(panels.flat):
        _draw_frame(axes, film, number)
    if colours := _colours(film, len(cast.labels)):
        handles = [Line2D([], [], color=colour, **_RING) for colour in colours]
        handles.append(Line2D([], [], color="0.5", marker="o", linestyle=""))
        texts = [*map(short, cast.labels), "coin, in its owner's colour"]
        across = math.ceil(len(texts) / math.ceil(len(texts) / 4))
        key = figure.legend(handles, texts, loc="outside lower center", ncols=across)
        for text in key.get_texts():
            text.set_parse_math(False)


def _draw_frame(axes: Any, film: Film, number: int) -> None:
    """Draw a state. Where colours are too many to tell apart, the seats' numbers are written."""
    axes.imshow(film.pictures[number], extent=(0, film.grid, film.grid, 0) if film.grid else None)
    axes.set_title(f"After round {number}" if number else "Start", size=7)
    axes.set_axis_off()
    if film.coins is None or len(cells := film.coins.cells[number]) <= MAX_LINES:
        return
    look = {"ha": "center", "va": "center", "size": 6, "linespacing": 0.9}
    for cell in np.unique(cells).tolist():
        (row, column), seats = divmod(cell, film.grid), np.flatnonzero(cells == cell)
        box = {"color": "white", "pad": 0.3} if len(seats) > 1 else None
        axes.text(column + 0.5, row + 0.5, "\n".join(map(str, seats)), bbox=box, **look)
    axes.title.set_text(f"{axes.get_title()}, with the coin of seat {film.coins.owner[number]}")
