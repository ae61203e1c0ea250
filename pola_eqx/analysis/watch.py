"""One episode of trained agents, as an animation or a picture."""

import functools
import textwrap
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree, Shaped

from pola_eqx.agents.draws import draw_table
from pola_eqx.agents.population import seats_of
from pola_eqx.analysis.figures import add_legend, new_figure
from pola_eqx.analysis.findings import agent_labels, group_names
from pola_eqx.core.axes import tree_index
from pola_eqx.core.keys import WATCHED_TABLE
from pola_eqx.distributions.base import Distribution
from pola_eqx.distributions.categorical import Categorical
from pola_eqx.distributions.composite import Composite
from pola_eqx.distributions.gaussian import Gaussian
from pola_eqx.estimators.episodes import Episodes, draw_randomness, play_episodes
from pola_eqx.evaluation.partners import checked_graph
from pola_eqx.games.base import Game, as_state
from pola_eqx.games.society.game import COOPERATION, SocietyState
from pola_eqx.hooks.base import Snapshot
from pola_eqx.learners.table import table_and_policy

MAX_IN_TITLE = 6
MAX_IN_LEGEND = 10
MAX_PANELS = 8
MAX_LABELLED = 32


def watch_episode(now: Snapshot, episode: int) -> dict[str, Callable[[], Any]]:
    """Play an episode, and return its drawing for each suffix of a file, the better first."""
    population, game = now.population, now.game
    graph, key = checked_graph(now.graph, game, population), jax.random.key(episode)
    # In a pool the episodes take the agents in turn, each among its neighbours.
    seats, agent = seats_of(game, population), jnp.array(episode % len(population))
    members, _ = draw_table(seats, graph, agent, jax.random.fold_in(key, WATCHED_TABLE))
    seated, policy = table_and_policy(game, population, members, 0)
    table, members = seated.game, members.tolist()
    play = play_episodes(table, seated.lineup(policy), 1, key)
    names, groups = agent_labels(now), group_names(now)
    labels = [names[each] + f" ({groups[each]})" * bool(groups[each]) for each in members]
    rounds = int(play.live[:-1].sum())
    assert play.final_observations is not None  # only exact play has none
    seen = play.observations[:, : rounds + 1, 0].at[:, -1].set(play.final_observations[:, 0])
    pictures = jax.vmap(game.picture, in_axes=1)(seen.astype(float))
    totals = np.pad(np.asarray(play.rewards[:, :rounds, 0]).cumsum(1), ((0, 0), (1, 0)))

    def draw() -> Any:
        if _is_society(table, play, key):
            return _draw_society(table, play, key, labels)
        played = jax.tree.map(lambda x: np.asarray(x[:, :rounds, 0]), (play.actions, play.masks))
        distribution = game.action_distribution
        return _draw(_moves(distribution, *played), distribution, totals, labels)

    if pictures is None:
        return {".png": draw}
    shown = [] if labels == [f"agent {seat}" for seat in range(game.agents)] else labels
    return {".gif": functools.partial(_frames, np.asarray(pictures), totals, shown), ".png": draw}


def _moves(distribution: Distribution, actions: PyTree, masks: PyTree) -> PyTree:
    """Return the actions as floats, with NaN wherever the masks left a seat no choice."""
    if isinstance(distribution, Composite):
        return {
            name: _moves(part, actions[name], (masks or {}).get(name))
            for name, part in distribution.parts
        }
    if masks is not None and isinstance(distribution, Categorical | Gaussian):
        has_choice = masks.sum(axis=-1) > 1 if isinstance(distribution, Categorical) else masks
        return np.where(has_choice, actions, np.nan)
    return jax.tree.map(lambda each: each.astype(float), actions)


def _frames(
    pictures: Float[np.ndarray, "state height width 3"],
    totals: Float[np.ndarray, "agent state"],
    names: Sequence[str],
) -> Iterator[Any]:
    figure = new_figure(3.4, 3.8)
    axes = figure.subplots()
    axes.set_axis_off()
    image = axes.imshow(pictures[0])
    for number, picture in enumerate(pictures):
        image.set_data(picture)
        earned = [f"{total:zg}" for total in totals[:MAX_IN_TITLE, number]]
        if names:
            earned = [f"{name} {total}" for name, total in zip(names, earned, strict=False)]
        if len(totals) > MAX_IN_TITLE:
            earned.append("...")
        caption = textwrap.fill(f"earned: {', '.join(earned)}", 40)
        axes.set_title(f"round {number}\n{caption}", size=10, parse_math=False)
        yield figure


def _draw(
    actions: PyTree[Shaped[np.ndarray, "agent round ..."]],
    distribution: Distribution,
    totals: Float[np.ndarray, "agent round+1"],
    labels: Sequence[str],
) -> Any:
    panels = dict(list(_by_number(actions).items())[:MAX_PANELS])
    figure = new_figure(9, 3.4 + 1.6 * len(panels))
    *above, below = figure.subplots(len(panels) + 1, sharex=True)
    for axes, (name, values) in zip(above, panels.items(), strict=True):
        if isinstance(distribution, Categorical):
            _draw_choices(figure, axes, values, distribution.count, labels)
        else:
            axes.plot(np.arange(values.shape[1]) + 0.5, values.T, marker=".")
            axes.set_ylabel(name, parse_math=False)
    lines = below.plot(totals.T)
    below.set(xlabel="round", ylabel="reward so far")
    below.locator_params(axis="x", integer=True)
    if len(totals) <= MAX_IN_LEGEND:
        add_legend(figure, lines, list(labels))
    return figure


def _by_number(actions: PyTree) -> dict[str, Shaped[np.ndarray, "agent round"]]:
    """Each number of an action, under a name for its panel."""
    panels = {}
    for path, values in jax.tree.leaves_with_path(actions):
        name = jax.tree_util.keystr(path, simple=True, separator=".") or "action"
        numbers = np.moveaxis(values.reshape(*values.shape[:2], -1), -1, 0)
        for place, each in enumerate(numbers):
            panels[name if len(numbers) == 1 else f"{name} {place}"] = each
    return panels


def _draw_choices(
    figure: Any,
    axes: Any,
    actions: Float[np.ndarray, "agent round"],
    choices: int,
    labels: Sequence[str],
) -> None:
    from matplotlib import colormaps

    agents, rounds = actions.shape
    cells = axes.pcolormesh(
        np.arange(rounds + 1),
        np.arange(agents + 1) - 0.5,
        actions,
        cmap=colormaps["viridis"].resampled(choices),
        vmin=-0.5,
        vmax=choices - 0.5,
    )
    figure.colorbar(
        cells,
        ticks=range(choices),
        label="action" + " (blank: no move)" * bool(np.isnan(actions).any()),
    )
    axes.set(ylabel="agent", ylim=(agents - 0.5, -0.5))
    axes.locator_params(axis="y", integer=True)
    if agents <= MAX_IN_LEGEND:
        axes.set_yticks(range(agents), labels, parse_math=False)
        axes.set_ylabel("")


def _is_society(game: Game, play: Episodes, key: PRNGKeyArray) -> bool:
    """Return True if the game has pairs and labels to draw, however it is wrapped."""
    return "good" in play.metrics and bool(_societies_in(jax.eval_shape(game.reset, key)))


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


def _draw_society(game: Game, play: Episodes, key: PRNGKeyArray, labels: Sequence[str]) -> Any:
    """Draw a row for each agent and a column for each round. An arc joins partners."""
    from matplotlib.collections import LineCollection  # slow to import

    partners = np.asarray(partners_in(game, play, key))
    metrics = jax.device_get(tree_index(jax.tree.map(lambda x: x.T, play.metrics), 0))
    rounds, agents = partners.shape
    figure = new_figure(min(3 + 0.5 * rounds, 24), min(2.5 + 0.2 * agents, 16))
    axes = figure.subplots()
    edges = np.arange(rounds + 1), np.arange(agents + 1) - 0.5
    cells = axes.pcolormesh(*edges, metrics["good"].T, cmap="RdYlBu", vmin=-0.4, vmax=1.4)
    colours = figure.colorbar(cells, ticks=[0, 1], boundaries=np.linspace(0, 1, 11), shrink=0.5)
    colours.set_ticklabels(["bad", "good"])

    when, who = np.nonzero(partners != np.arange(agents)[None])
    whom, along = partners[when, who], np.linspace(0, 1, 17)[None]
    bulge = (0.15 + 0.55 * abs(whom - who)[:, None] / agents) * np.sin(np.pi * along)
    arcs = when[:, None] + 0.2 + bulge, who[:, None] + (whom - who)[:, None] * along
    axes.add_collection(LineCollection(list(np.stack(arcs, axis=-1)), colors="black", lw=0.5))
    gave = metrics.get(COOPERATION, np.ones(partners.shape))[when, who] > 0.5
    marks = [
        axes.scatter(when[chosen] + 0.2, who[chosen], 18, colour, edgecolors="black", zorder=3)
        for chosen, colour in ((gave, "black"), (~gave, "white"))
    ]
    if COOPERATION in metrics:
        add_legend(figure, marks, ["cooperates", "defects"])
    axes.set(xlabel="round", ylabel="agent", ylim=(agents - 0.5, -0.5))
    axes.locator_params(integer=True)
    if agents <= MAX_LABELLED:
        axes.set_yticks(range(agents), labels, parse_math=False)
        axes.set_ylabel("")
    return figure
