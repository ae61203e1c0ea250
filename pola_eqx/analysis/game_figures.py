"""The figures that a game draws of a run's last populations."""

import jax

from pola_eqx.analysis.figures import new_figure, save_figure
from pola_eqx.core.state_dict import from_state_dict, to_state_dict
from pola_eqx.evaluation.scores import scoring_of
from pola_eqx.games.check import check_figures
from pola_eqx.runs.folder import Run
from pola_eqx.runs.trained import as_trained, finite_populations, load_game

INCHES = 6.0, 4.5  # unless a drawing sets its own


def draw_game_figures(run: Run) -> None:
    """Save each of `game.figures()` in the run's folder, from the seeds that stayed finite."""
    game, setup = load_game(run.experiment), run.experiment.setup
    check_figures(game)
    drawings = game.figures()
    if not drawings:
        return
    run = as_trained(run)
    populations = finite_populations(run)
    if not populations:
        return
    # In the precision that JAX now has, as the game and the agents are.
    scorer = from_state_dict(setup.scorer, jax.device_get(to_state_dict(setup.scorer)))
    scorings = {
        seed: scoring_of(run.game(seed), population, jax.random.key(seed), scorer, run.graph(seed))
        for seed, population in populations.items()
    }
    for name, draw in drawings.items():
        figure = new_figure(*INCHES)
        draw(figure, scorings)
        if figure.axes or figure.texts or figure.images:
            save_figure(figure, run.folder / name)
