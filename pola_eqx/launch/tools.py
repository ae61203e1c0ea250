"""The tools on trained runs, as calls from Python."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, SupportsFloat, SupportsIndex

from pola_eqx.analysis import evolve as evolution
from pola_eqx.analysis import explain as explanations
from pola_eqx.analysis import league as leagues
from pola_eqx.analysis import report as reports
from pola_eqx.analysis import rule_league as rule_leagues
from pola_eqx.analysis.guests import Guests
from pola_eqx.core.console import silenced
from pola_eqx.hooks.tracker import Columns
from pola_eqx.launch import calls
from pola_eqx.launch.calls import Folder
from pola_eqx.launch.memory import short_memory_errors
from pola_eqx.launch.results import Results
from pola_eqx.launch.start import require_same_rules
from pola_eqx.runs.folder import output_folder
from pola_eqx.runs.loading import trained_runs
from pola_eqx.runs.trained import TrainedRun

Updates = SupportsIndex | Iterable[SupportsIndex] | None


def report(
    folder: Folder,
    *more: Folder,
    scores: Sequence[str] = (),
    against: Literal["updates", "rounds", "seconds"] = "updates",
    same_game: bool = False,
    out: Folder | None = None,
    quiet: bool = False,
) -> Path:
    """Compare runs and sweeps, finished or not, as `pola-eqx report` does.

    Args:
        folder: A run or a sweep, as its folder or its `Results`.
        *more: Others.
        scores: A list of those to show and to test. By default, the runs' `report.scores`.
        against: The cost along the horizontal axis of the curves.
        same_game: Draw and test all the runs together, though their games' settings differ.
        out: The folder for the tables and figures. By default, a new one under `runs/`.
        quiet: As for `run`.

    Returns:
        That folder.

    Raises:
        RunError: A folder holds no run, or none of the runs has such a score or cost.
    """
    out = output_folder(out, "report")
    scores = [scores] if isinstance(scores, str) else scores
    with silenced(quiet):
        reports.report([Path(each) for each in (folder, *more)], out, scores, against, same_game)
    return out


def league(
    folder: Folder,
    *more: Folder,
    strategies: Guests = (),
    update: Updates = None,
    episodes: SupportsIndex = leagues.EPISODES,
    out: Folder | None = None,
    quiet: bool = False,
    accept_changes: bool = False,
) -> Columns:
    """Play the agents of runs and the scripted ones against each other, as `pola-eqx league` does.

    Args:
        folder: A run or a sweep, as its folder or its `Results`.
        *more: Others, of the same game.
        strategies: More entrants: a list of what `--with` takes, such as `["grim"]`, or a
            dictionary of strategies and networks by name.
        update: The kept update whose agents play, or several, each of which then is an entrant.
            By default, each run's latest.
        episodes: Episodes in each match.
        out: The folder for `league.csv` and `league.png`. By default, a new one under `runs/`.
        quiet: As for `run`.
        accept_changes: Play even if a game or a network no longer behaves as it did in training.

    Returns:
        The columns `entrant`, `against`, `reward` and `standard_error`, as NumPy arrays.

    Raises:
        RunError: A folder has no such update, the games differ, or one has changed.
    """
    with _trained((folder, *more), update, quiet, accept_changes) as runs:
        return leagues.league(runs, output_folder(out, "league"), episodes, strategies)


def rule_league(
    folder: Folder,
    *more: Folder,
    strategies: Guests = (),
    trials: SupportsIndex = rule_leagues.TRIALS,
    stages: SupportsIndex | None = None,
    out: Folder | None = None,
    quiet: bool = False,
    accept_changes: bool = False,
) -> Columns:
    """Let the rules of runs meet in trials, where they go on learning, as `pola-eqx rules` does.

    Args:
        folder: A run or a sweep, as its folder or its `Results`. A rule that was built in Python
            can come only as `Results`.
        *more: Others, of the same game.
        strategies: As for `league`.
        trials: Trials for each pair of rules.
        stages: Stages in a trial. By default, the most that a shaper was trained with, or 100.
        out: The folder for `rules.csv` and `rules.png`. By default, a new one under `runs/`.
        quiet: As for `run`.
        accept_changes: Play even if a game or a network no longer behaves as it did in training.

    Returns:
        The columns of `rules.csv`, as NumPy arrays.

    Raises:
        RunError: The games differ, or a run's rule cannot be rebuilt.
    """
    with _trained((folder, *more), None, quiet, accept_changes) as runs:
        require_same_rules(runs.values(), accept_changes)
        out = output_folder(out, "rules")
        return rule_leagues.rule_league(runs, out, trials, stages, strategies)


def evolve(
    folder: Folder,
    *more: Folder,
    strategies: Guests = (),
    population: SupportsIndex = evolution.POPULATION,
    selection: SupportsFloat = evolution.SELECTION,
    rules: bool = False,
    update: Updates = None,
    episodes: SupportsIndex | None = None,
    out: Folder | None = None,
    quiet: bool = False,
    accept_changes: bool = False,
) -> Columns:
    """Rank the entrants of a league by how they would spread, as `pola-eqx evolve` does.

    Args:
        folder: A run or a sweep, as its folder or its `Results`.
        *more: Others, of the same game.
        strategies: As for `league`.
        population: The number of agents who imitate each other (Z).
        selection: How strongly they favour those who earn more a round (beta).
        rules: Rank a league of rules, in place of one of trained agents.
        update: As for `league`.
        episodes: Episodes in each match of trained agents. By default, as for `league`.
        out: The folder for the tables and figures. By default, a new one under `runs/`.
        quiet: As for `run`.
        accept_changes: As for `league`.

    Returns:
        The columns `entrant` and `share`, as NumPy arrays, with the largest share first.

    Raises:
        RunError: As for `league`, or a number is out of range.
    """
    with _trained((folder, *more), update, quiet, accept_changes) as runs:
        if rules:
            require_same_rules(runs.values(), accept_changes)
        out = output_folder(out, "evolve")
        return evolution.evolve(runs, out, strategies, population, selection, rules, episodes)


def explain(
    folder: Folder,
    *,
    update: Updates = None,
    discount: SupportsFloat | None = None,
    out: Folder | None = None,
    quiet: bool = False,
    accept_changes: bool = False,
) -> Columns:
    """Say which strategy each agent of a run plays, as `pola-eqx explain` does.

    Args:
        folder: A run or a sweep, as its folder or its `Results`.
        update: As for `league`.
        discount: That of `nash_gain` and of the classes. By default, the one of training.
        out: The folder for `strategies.csv` and its figures. By default, a new one under `runs/`.
        quiet: As for `run`.
        accept_changes: As for `league`.

    Returns:
        The columns of `strategies.csv`, as NumPy arrays.

    Raises:
        RunError: The game is no repeated game with two actions.
    """
    with _trained([folder], update, quiet, accept_changes) as runs:
        return explanations.explain(runs, output_folder(out, "explain"), discount)


@contextlib.contextmanager
def _trained(
    folders: Sequence[Folder], update: Updates, quiet: bool, accept_changes: bool
) -> Iterator[dict[str, TrainedRun]]:
    if update is None or isinstance(update, Iterable):
        updates = [] if update is None else list(update)
    else:
        updates = [update]
    results = [each for each in folders if isinstance(each, Results)]
    open_already = [run for each in results for run in each._runs.values()]
    with silenced(quiet), short_memory_errors(), calls.as_the_code_is_now():
        paths = [Path(each) for each in folders]
        yield trained_runs(paths, updates, open_already, accept_changes=accept_changes)
