"""One episode of trained agents, as an animation or a picture."""

import io
import operator
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any, SupportsIndex

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int, PyTree, Shaped

from pola_eqx.analysis.figures import add_legend, new_figure, save_figure
from pola_eqx.analysis.society_figure import draw_society, is_society
from pola_eqx.config.experiment import Experiment
from pola_eqx.core.console import log
from pola_eqx.core.graphs import Graph
from pola_eqx.core.keys import WATCHED_TABLE
from pola_eqx.distributions.base import Distribution
from pola_eqx.distributions.categorical import Categorical
from pola_eqx.errors import RunError
from pola_eqx.estimators.episodes import play_episodes
from pola_eqx.estimators.play import Lineup
from pola_eqx.runs.atomic import replacing
from pola_eqx.runs.loading import TrainedRun

MILLISECONDS_A_ROUND = 350
MAX_IN_TITLE = 6
MAX_IN_LEGEND = 10
MAX_PANELS = 8


def watch(
    run: TrainedRun,
    seed: SupportsIndex | None,
    episode: SupportsIndex,
    out: Path | None,
) -> None:
    """Save an animation if the game can be drawn, a society's pairs, or actions and gains."""
    episode = operator.index(episode)
    if not 0 <= episode < 2**31:
        raise RunError(f"--episode: must be from 0 to {2**31 - 1}, got {episode}")
    population, game = run.population(seed), run.game(seed)
    members = _members(run.experiment, run.graph(seed), episode)
    lineup = Lineup.of(population[members].agents.policy)
    table, key = game.at_table(jnp.array(members)), jax.random.key(episode)
    play = play_episodes(table, lineup, 1, key)
    labels = [run.experiment.agent_labels[member] for member in members]
    rounds = int(play.live[:-1].sum())
    assert play.final_observations is not None  # only exact play has none
    seen = play.observations[:, : rounds + 1, 0].at[:, -1].set(play.final_observations[:, 0])
    pictures = jax.vmap(game.picture, in_axes=1)(seen.astype(float))

    path = out or run.folder / ("episode.png" if pictures is None else "episode.gif")
    allowed = [".png"] if pictures is None else [".gif", ".png"]
    if path.suffix.lower() not in allowed:
        raise RunError(f"--out: for this game, name a {' or '.join(allowed)} file")
    if out and out.exists():
        raise RunError(f"{out} exists: choose another --out")
    path.parent.mkdir(parents=True, exist_ok=True)
    totals = np.pad(np.asarray(play.rewards[:, :rounds, 0]).cumsum(1), ((0, 0), (1, 0)))
    if path.suffix.lower() == ".gif":
        are_seats = not run.experiment.schedule.names and len(population) == game.agents
        _animate(path, np.asarray(pictures), totals, [] if are_seats else labels)
    elif is_society(table, play, key):
        draw_society(path, table, play, key, labels)
    else:
        actions = jax.tree.map(lambda each: np.asarray(each[:, :rounds, 0]), play.actions)
        _draw(path, actions, game.action_distribution, totals, labels)
    log(f"Wrote {path}.")


def _members(experiment: Experiment, graph: Graph, episode: int) -> list[int]:
    """Who sits where. In a pool the episodes take the agents in turn, each among its neighbours."""
    agents, seats = experiment.schedule.agents, experiment.setup.game.agents
    if agents == seats:
        return list(range(agents))
    first, key = episode % agents, jax.random.fold_in(jax.random.key(episode), WATCHED_TABLE)
    return [first, *graph.draw(jnp.array(first), seats - 1, agents, key).tolist()]


def _animate(
    path: Path,
    pictures: Float[np.ndarray, "state height width 3"],
    totals: Float[np.ndarray, "agent state"],
    names: Sequence[str],
) -> None:
    from PIL import Image  # slow to import

    figure = new_figure(3.4, 3.8)
    axes = figure.subplots()
    axes.set_axis_off()
    image, frames = axes.imshow(pictures[0]), []
    for number, picture in enumerate(pictures):
        image.set_data(picture)
        earned = [f"{total:zg}" for total in totals[:MAX_IN_TITLE, number]]
        if names:
            earned = [f"{name} {total}" for name, total in zip(names, earned, strict=False)]
        if len(totals) > MAX_IN_TITLE:
            earned.append("...")
        caption = textwrap.fill(f"earned: {', '.join(earned)}", 40)
        axes.set_title(f"round {number}\n{caption}", size=10, parse_math=False)
        figure.savefig(buffer := io.BytesIO(), format="png", dpi=100)
        frames.append(Image.open(buffer).convert("RGB"))
    with replacing(path) as file:
        options = {"append_images": frames[1:], "duration": MILLISECONDS_A_ROUND, "loop": 0}
        frames[0].save(file, format="GIF", save_all=True, **options)


def _draw(
    path: Path,
    actions: PyTree[Shaped[np.ndarray, "agent round ..."]],
    distribution: Distribution,
    totals: Float[np.ndarray, "agent round+1"],
    labels: Sequence[str],
) -> None:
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
    save_figure(figure, path)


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
    actions: Int[np.ndarray, "agent round"],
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
    figure.colorbar(cells, ticks=range(choices), label="action")
    axes.set(ylabel="agent", ylim=(agents - 0.5, -0.5))
    axes.locator_params(axis="y", integer=True)
    if agents <= MAX_IN_LEGEND:
        axes.set_yticks(range(agents), labels, parse_math=False)
        axes.set_ylabel("")
