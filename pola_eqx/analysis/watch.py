"""One episode of trained agents, as an animation or a picture."""

import io
from pathlib import Path

import jax
import numpy as np
from jaxtyping import Float, Int

from pola_eqx.analysis.figures import new_figure, save_figure
from pola_eqx.console import say
from pola_eqx.estimators.episodes import play_episodes
from pola_eqx.estimators.play import Lineup
from pola_eqx.runs.atomic import replacing
from pola_eqx.runs.errors import RunError
from pola_eqx.runs.folder import Run
from pola_eqx.runs.loading import load_game, load_population

MILLISECONDS_A_ROUND = 350


def watch(folder: Path, seed: int | None, episode: int, out: Path | None) -> None:
    """Save an animation if the game can be drawn, and otherwise each agent's actions and gains."""
    if not 0 <= episode < 2**31:
        raise RunError(f"--episode: must be from 0 to {2**31 - 1}, got {episode}")
    population = load_population(folder, seed=seed)
    game = load_game(Run.open(folder).experiment)
    play = play_episodes(game, Lineup.of(population.agents.policy), 1, jax.random.key(episode))
    rounds = int(play.live[:-1].sum())
    pictures = jax.vmap(game.picture, in_axes=1)(play.observations[:, : rounds + 1, 0])

    path = out or folder / ("episode.png" if pictures is None else "episode.gif")
    allowed = [".png"] if pictures is None else [".gif", ".png"]
    if path.suffix.lower() not in allowed:
        raise RunError(f"--out: for this game, name a {' or '.join(allowed)} file")
    if out and out.exists():
        raise RunError(f"{out} exists: choose another --out")
    path.parent.mkdir(parents=True, exist_ok=True)
    totals = np.pad(np.asarray(play.rewards[:, :rounds, 0]).cumsum(1), ((0, 0), (1, 0)))
    if path.suffix.lower() == ".gif":
        _animate(path, np.asarray(pictures), totals)
    else:
        _draw(path, np.asarray(play.actions[:, :rounds, 0]), game.actions, totals)
    say(f"Wrote {path}.")


def _animate(
    path: Path,
    pictures: Float[np.ndarray, "state height width 3"],
    totals: Float[np.ndarray, "agent state"],
) -> None:
    from PIL import Image  # slow to import

    figure = new_figure(3.4, 3.8)
    axes = figure.subplots()
    axes.set_axis_off()
    image, frames = axes.imshow(pictures[0]), []
    for number, picture in enumerate(pictures):
        image.set_data(picture)
        earned = ", ".join(f"{total:g}" for total in totals[:6, number])
        axes.set_title(f"round {number}\nearned: {earned}{', ...' * (len(totals) > 6)}", size=10)
        figure.savefig(buffer := io.BytesIO(), format="png", dpi=100)
        frames.append(Image.open(buffer).convert("RGB"))
    with replacing(path) as file:
        options = {"append_images": frames[1:], "duration": MILLISECONDS_A_ROUND, "loop": 0}
        frames[0].save(file, format="GIF", save_all=True, **options)


def _draw(
    path: Path,
    actions: Int[np.ndarray, "agent round"],
    choices: int,
    totals: Float[np.ndarray, "agent round+1"],
) -> None:
    from matplotlib import colormaps

    agents, rounds = actions.shape
    figure = new_figure(9, 5)
    above, below = figure.subplots(2, sharex=True)
    cells = above.pcolormesh(
        np.arange(rounds + 1),
        np.arange(agents + 1) - 0.5,
        actions,
        cmap=colormaps["viridis"].resampled(choices),
        vmin=-0.5,
        vmax=choices - 0.5,
    )
    figure.colorbar(cells, ticks=range(choices), label="action")
    above.set(ylabel="agent", ylim=(agents - 0.5, -0.5))
    above.locator_params(axis="y", integer=True)
    below.plot(totals.T, label=[f"agent {agent}" for agent in range(agents)])
    below.set(xlabel="round", ylabel="reward so far")
    below.locator_params(axis="x", integer=True)
    if agents <= 10:
        below.legend(frameon=False, ncols=2)
    save_figure(figure, path)
