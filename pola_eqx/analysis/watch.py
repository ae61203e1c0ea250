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
from jaxtyping import Float, PyTree, Shaped

from pola_eqx.agents.draws import draw_table
from pola_eqx.agents.groups import trained_seats
from pola_eqx.analysis.figures import add_legend, new_figure, save_figure
from pola_eqx.analysis.society_figure import draw_society, is_society
from pola_eqx.core.console import log
from pola_eqx.core.keys import WATCHED_TABLE
from pola_eqx.distributions.base import Distribution
from pola_eqx.distributions.categorical import Categorical
from pola_eqx.distributions.composite import Composite
from pola_eqx.distributions.gaussian import Gaussian
from pola_eqx.errors import RunError
from pola_eqx.estimators.episodes import play_episodes
from pola_eqx.evaluation.partners import checked_graph
from pola_eqx.learners.table import table_and_policy
from pola_eqx.runs.atomic import replacing
from pola_eqx.runs.trained import TrainedRun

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
    graph, key = checked_graph(run.graph(seed), game, population), jax.random.key(episode)
    # In a pool the episodes take the agents in turn, each among its neighbours.
    seats, agent = (
        trained_seats(population.groups, len(population), game.agents),
        episode % len(population),
    )
    members, _ = draw_table(seats, graph, jnp.array(agent), jax.random.fold_in(key, WATCHED_TABLE))
    seated, policy = table_and_policy(game, population, members, 0)
    table, members = seated.game, members.tolist()
    play = play_episodes(table, seated.lineup(policy), 1, key)
    names, groups = run.experiment.agent_labels, run.group_names(seed)
    labels = [names[each] + f" ({groups[each]})" * bool(groups[each]) for each in members]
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
        are_seats = labels == [f"agent {seat}" for seat in range(game.agents)]
        _animate(path, np.asarray(pictures), totals, [] if are_seats else labels)
    elif is_society(table, play, key):
        draw_society(path, table, play, key, labels)
    else:
        actions, masks = jax.tree.map(
            lambda x: np.asarray(x[:, :rounds, 0]), (play.actions, play.masks)
        )
        actions = _moves(game.action_distribution, actions, masks)
        _draw(path, actions, game.action_distribution, totals, labels)
    log(f"Wrote {path}.")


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
