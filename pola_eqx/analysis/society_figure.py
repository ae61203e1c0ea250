"""One episode of a society: who was paired with whom, and who was good."""

from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray, PyTree

from pola_eqx.analysis.figures import add_legend, new_figure, save_figure
from pola_eqx.core.axes import tree_index
from pola_eqx.estimators.episodes import Episodes, draw_randomness
from pola_eqx.games.base import Game, as_state
from pola_eqx.games.society.game import COOPERATION, SocietyState

MAX_LABELLED = 32


def is_society(game: Game, play: Episodes, key: PRNGKeyArray) -> bool:
    """Whether the game has pairs and labels to draw, however it is wrapped."""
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


def draw_society(
    path: Path, game: Game, play: Episodes, key: PRNGKeyArray, labels: Sequence[str]
) -> None:
    """A row for each agent and a column for each round. An arc joins partners."""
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
    save_figure(figure, path)
