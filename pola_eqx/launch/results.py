"""The results of `run` and `sweep`."""

import contextlib
import dataclasses
import functools
from pathlib import Path
from typing import Any, SupportsIndex

import jax.numpy as jnp

from pola_eqx.agents.population import Population
from pola_eqx.analysis.figures import Figures
from pola_eqx.analysis.watch import episode_table
from pola_eqx.core.nans import harmless_nans
from pola_eqx.core.settings import checked_count
from pola_eqx.errors import RunError
from pola_eqx.games.base import Game
from pola_eqx.hooks.base import Snapshot
from pola_eqx.hooks.tracker import Columns
from pola_eqx.launch.analysing import report_of
from pola_eqx.launch.final_scores import curve_figures, game_figures, scores_as_text
from pola_eqx.runs.folder import Run
from pola_eqx.runs.history import kept_updates
from pola_eqx.runs.metrics import read_metrics
from pola_eqx.runs.sameness import require_unchanged
from pola_eqx.runs.summary import read_summary
from pola_eqx.runs.tidy import load_metrics
from pola_eqx.runs.trained import as_trained, with_needed_groups


class Results:
    """A finished run or sweep, which reads its folder when asked. `run` and `sweep` make it.

    It serves wherever a folder does, as in `load_metrics(first, second)`. Of a sweep, the summary,
    the agents and the game are those of its `points`.

    Attributes:
        folder: Where everything is, the figures included.
    """

    def __init__(self, folder: Path, runs: dict[str, Run]) -> None:
        self.folder, self._runs = folder, runs

    @property
    def points(self) -> dict[str, "Results"]:
        """Each point of a sweep, by a label such as `game.factor=1.2`. A run is its only point."""
        return {
            label or run.folder.resolve().name: Results(run.folder, {"": run})
            for label, run in self._runs.items()
        }

    @property
    def metrics(self) -> Columns:
        """Every row of metrics, as the tidy table of `load_metrics`."""
        return load_metrics(self.folder)

    @property
    def summary(self) -> dict[str, Any]:
        """The content of `summary.json`: `summary["self_play"]` has each seed's final mean."""
        return read_summary(self._run("summary").folder)

    @functools.cached_property
    def figures(self) -> Figures:
        """Matplotlib figures by name: a run's own, or those of a sweep's report."""
        if run := self._runs.get(""):
            return Figures(curve_figures(run, read_summary(run.folder)) | game_figures(run))
        return Figures(report_of([self.folder]).figures)

    @property
    def kept_updates(self) -> list[int]:
        """The updates that `at`, `population` and `game` take, in order."""
        return kept_updates(self._run("kept_updates").folder)

    @harmless_nans()
    def at(
        self, seed: SupportsIndex | None = None, update: SupportsIndex | None = None
    ) -> Snapshot:
        """Read one seed as it was after an update, with whatever hooks had changed by then.

        Args:
            seed: Which of the run's seeds. By default, its first.
            update: One of `kept_updates`. By default, the last.

        Returns:
            Its game, learner, population and groups, in the precision that JAX now has. It has
            `scores` if that update was scored, and no hook's `state`.
        """
        run = as_trained(self._run("at()"), update)
        now, metrics, seeds = run.at(seed), read_metrics(run.folder), run.experiment.seeds
        if int(now.update) not in metrics.updates:
            return now
        row = metrics.updates.index(int(now.update)), 0 if seed is None else seeds.index(int(seed))
        scores = {name: jnp.asarray(values[row]) for name, values in metrics.values.items()}
        return dataclasses.replace(now, scores=scores)

    def population(
        self, *, seed: SupportsIndex | None = None, update: SupportsIndex | None = None
    ) -> Population:
        """The trained agents. Unlike `load_population`, this needs no class to be importable.

        Args:
            seed: Which of the run's seeds. By default, its first.
            update: One of `kept_updates`. By default, the last.

        Returns:
            The population, in the precision that JAX now has.
        """
        trained = as_trained(self._run("population()"), update)
        return with_needed_groups(trained.population(seed))

    def game(
        self, *, seed: SupportsIndex | None = None, update: SupportsIndex | None = None
    ) -> Game:
        """The game, with any numbers that a hook had changed by then.

        Args:
            seed: Which of the run's seeds. By default, its first.
            update: One of `kept_updates`. By default, the last.

        Returns:
            The game, in the precision that JAX now has.
        """
        return as_trained(self._run("game()"), update).game(seed)

    @harmless_nans()
    def episodes(
        self,
        count: SupportsIndex = 1,
        *,
        seed: SupportsIndex | None = None,
        update: SupportsIndex | None = None,
        accept_changes: bool = False,
    ) -> Columns:
        """Play the trained agents, and return a tidy table with the form of `metrics`.

        Args:
            count: How many episodes. Number n is the one that `watch(episode=n)` draws.
            seed: Which of the run's seeds. By default, its first.
            update: One of `kept_updates`. By default, the last.
            accept_changes: Go on even if the run's code has changed since it trained.

        Returns:
            A row for each `episode`, `round` and `seat` that was played, with the `seed`, `update`,
            `agent`, any `name`, `group` and `partner_seat`, the `action`, the `reward` and the
            game's metrics. An action of several numbers has columns such as `action.0` or
            `action.gift`. A metric whose name is taken is `game.NAME`.
        """
        run = as_trained(self._run("episodes()"), update)
        require_unchanged(run, accept_changes)
        with run.experiment.precision():
            now, seed = run.at(seed), run.experiment.seeds[0] if seed is None else int(seed)
            leading = {"seed": seed, "update": int(now.update)}
            return episode_table(now, checked_count("count", count), leading)

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        title = f"{type(self).__name__} in {self.folder}"
        with contextlib.suppress(RunError, OSError):  # the folder may be gone, or training again
            return f"{title}\n{scores_as_text(self._runs)}"
        return title

    def _run(self, wanted: str) -> Run:
        if "" not in self._runs:
            example = f"points[{next(iter(self._runs))!r}].{wanted}"
            raise RunError(f"{self.folder} is a sweep: ask one of its points, as in {example}")
        return self._runs[""]
