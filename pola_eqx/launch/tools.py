"""The tools on runs. Each function's signature and docstring also make its command."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, ParamSpec, SupportsIndex, TypeVar, get_args

import equinox as eqx

from pola_eqx.analysis.comparison import draw_score
from pola_eqx.analysis.evolve import check_selection, payoffs_of_agents, payoffs_of_rules, rank
from pola_eqx.analysis.explain import explain_agents
from pola_eqx.analysis.exploit import exploit_agents
from pola_eqx.analysis.figures import COLUMN, Figures, new_figure, paper_style, wrapped
from pola_eqx.analysis.league import play_league
from pola_eqx.analysis.probing import probe_agents
from pola_eqx.analysis.rule_league import TRIALS
from pola_eqx.analysis.watch import watch_episode
from pola_eqx.core.console import log, silenced
from pola_eqx.core.nans import harmless_nans
from pola_eqx.errors import RunError
from pola_eqx.evaluation import playing
from pola_eqx.evaluation.probes import LAST_ROUNDS
from pola_eqx.evaluation.scores import EPISODES
from pola_eqx.launch import analysing, calls
from pola_eqx.launch.analysing import Guests, Runs
from pola_eqx.launch.calls import Folder
from pola_eqx.launch.memory import short_memory_errors
from pola_eqx.launch.output import DrawnColumns, DrawnPath, drawn_path, present, save_figure
from pola_eqx.launch.results import Results
from pola_eqx.launch.start import require_same_rules
from pola_eqx.runs.entries import read_entries
from pola_eqx.runs.folder import output_folder
from pola_eqx.runs.loading import open_trained, trained_runs
from pola_eqx.runs.sameness import require_unchanged
from pola_eqx.runs.trained import as_trained

Updates = SupportsIndex | Iterable[SupportsIndex] | None
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Between(NamedTuple):
    """The range of a tool's number, in its annotation."""

    least: int
    most: int = 1_000_000

    def checked(self, flag: str, value: Any) -> Any:
        """Return `value`, as Python's own number if it is an array's, unless it is out of range."""
        if eqx.is_array(value) and not value.ndim:
            value = value.item()
        if isinstance(value, int) and value < self.least:
            raise RunError(f"{flag}: must be at least {self.least}, got {value}")
        if isinstance(value, int) and value > self.most:
            raise RunError(f"{flag}: must be at most {self.most:,}, got {value:,}")
        if isinstance(value, float) and not self.least <= value <= self.most:
            raise RunError(f"{flag}: must be from {self.least} to {self.most:,}, got {value:g}")
        return value


def _tool(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Hold the arguments to their ranges, obey `quiet`, and shorten errors of memory."""

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        for name, value in keywords.items():
            for part in get_args(function.__annotations__.get(name)):
                if isinstance(part, Between):
                    keywords[name] = part.checked(f"--{name}", value)
        with silenced(keywords.get("quiet", False)), short_memory_errors(), harmless_nans():
            return function(*arguments, **keywords)

    return call


@_tool
def report(
    folder: Folder,
    *more: Folder,
    scores: Sequence[str] = (),
    against: Literal["updates", "rounds", "seconds"] = "updates",
    same_game: bool = False,
    out: Folder | None = None,
    quiet: bool = False,
) -> DrawnPath:
    """Compare runs and sweeps, finished or not.

    Args:
        folder: A run or a sweep. From Python, its `Results` serve too.
        *more: Others.
        scores: Those to draw, show and test, such as worst_self_play. They are the columns of
            `table.tex`, which may also be success, rounds_played and device_seconds. By default,
            the runs' `report.scores`.
        against: The cost along the horizontal axis of the curves.
        same_game: Draw and test all the runs together, though their games differ.
        out: The folder for the tables and figures. By default, a new one under `runs/`.
        quiet: As for `run`.

    Returns:
        That folder, with the `figures`.

    Raises:
        RunError: A folder holds no run, or none of the runs has such a score or cost.
    """
    out, scores = output_folder(out, "report"), [scores] if isinstance(scores, str) else scores
    findings = analysing.report_of(list(map(Path, (folder, *more))), scores, against, same_game)
    return drawn_path(out, present(findings, out).figures)


def plot_curves(
    folder: Folder,
    *more: Folder,
    score: str = "self_play",
    against: Literal["updates", "rounds", "seconds"] = "updates",
    axes: Any = None,
) -> Any:
    """Draw one score of runs and sweeps in one panel, as a report does, and write no file.

    Args:
        folder: As for `report`.
        *more: Others. They share the panel even if their games or their seats differ.
        score: Any score or metric, such as `cooperation` or `investors.worst_self_play`.
        against: As for `report`.
        axes: The Matplotlib axes to draw on. By default, those of a new figure for one column.

    Returns:
        The Matplotlib figure that holds the axes.

    Raises:
        RunError: As for `report`.
    """
    entries, _ = read_entries(list(map(Path, (folder, *more))), [score])
    if axes is not None:
        draw_score(axes, entries, score, against)
        return axes.get_figure(root=True)
    with paper_style():
        axes = (figure := new_figure(COLUMN, 2.3)).subplots()
        draw_score(axes, entries, score, against)
        axes.set_ylabel(wrapped(axes.get_ylabel(), 1.9))
    return figure


@_tool
def league(
    folder: Folder,
    *more: Folder,
    strategies: Guests = (),
    update: Updates = None,
    episodes: Annotated[int, Between(2)] = playing.EPISODES,
    out: Folder | None = None,
    quiet: bool = False,
    accept_changes: bool = False,
) -> DrawnColumns:
    """Play the agents of runs and the scripted ones against each other.

    Args:
        folder: A run or a sweep. From Python, its `Results` serve too.
        *more: Others, of the same game.
        strategies: More entrants, each a name such as grim, a TOML file of strategies, or
            `module:Class`. From Python, also a dictionary of strategies and networks by name.
        update: The kept update whose agents to take, or several, each of which then counts as a
            run. By default, the latest.
        episodes: Episodes in each match.
        out: The folder for the tables and figures. By default, a new one under `runs/`.
        quiet: As for `run`.
        accept_changes: Go on even if a run's code has changed since it trained.

    Returns:
        The columns of `league.csv`, as NumPy arrays, with the `figures`.

    Raises:
        RunError: A folder has no such update, the games differ, or one has changed.
    """
    with _opened((folder, *more), update, accept_changes) as runs:
        findings = play_league(analysing.league_entrants(runs, strategies), episodes)
        return present(findings, output_folder(out, "league"))


@_tool
def rule_league(
    folder: Folder,
    *more: Folder,
    strategies: Guests = (),
    trials: Annotated[int, Between(2)] = TRIALS,
    stages: Annotated[int | None, Between(1)] = None,
    out: Folder | None = None,
    quiet: bool = False,
    accept_changes: bool = False,
) -> DrawnColumns:
    """Let the rules of runs meet in trials, where they go on learning.

    Args:
        folder: A run or a sweep. A rule that was built in Python can come only as `Results`.
        *more: Others, of the same game.
        strategies: As for `league`.
        trials: Trials for each pair of rules.
        stages: Stages in a trial. By default, the most that a shaper was trained with, or 100,
            but no more than any rule's `anneal_updates`.
        out: As for `league`.
        quiet: As for `run`.
        accept_changes: As for `league`.

    Returns:
        The columns of `rules.csv`, as NumPy arrays, with the `figures`.

    Raises:
        RunError: The games differ, or a run's rule cannot be rebuilt or would stop learning.
    """
    with _opened((folder, *more), None, accept_changes) as runs:
        require_same_rules(runs.values(), accept_changes)
        entrants = analysing.league_entrants(runs, strategies, are_rules=True)
        findings = analysing.rules_league(runs, entrants, trials, stages)
        return present(findings, output_folder(out, "rules"))


@_tool
def evolve(
    folder: Folder,
    *more: Folder,
    strategies: Guests = (),
    population: Annotated[int, Between(2, 10_000)] = 100,
    selection: Annotated[float, Between(0)] = 1.0,
    rules: bool = False,
    update: Updates = None,
    episodes: Annotated[int | None, Between(2)] = None,
    out: Folder | None = None,
    quiet: bool = False,
    accept_changes: bool = False,
) -> DrawnColumns:
    """Rank the entrants of a league by how they would spread in a population.

    Args:
        folder: As for `league`.
        *more: Others, of the same game.
        strategies: As for `league`.
        population: The number of agents who imitate each other (Z).
        selection: How strongly they favour those who earn more a round (beta).
        rules: Rank a league of rules, in place of one of trained agents.
        update: As for `league`.
        episodes: Episodes in each match of trained agents. By default, as many as in `league`.
        out: As for `league`.
        quiet: As for `run`.
        accept_changes: As for `league`.

    Returns:
        The columns `entrant` and `share`, as NumPy arrays, with the `figures`. The largest share
        is first.

    Raises:
        RunError: As for `league`, or a number is out of range.
    """
    if rules and episodes is not None:
        raise RunError("--episodes: would be ignored, as rules play the batches of their own runs")
    with _opened((folder, *more), update, accept_changes) as runs:
        entrants = analysing.league_entrants(runs, strategies, are_rules=rules)
        check_selection(entrants, population, rules)
        if rules:
            require_same_rules(runs.values(), accept_changes)
            played = analysing.rules_league(runs, entrants, is_square=True)
            payoffs = payoffs_of_rules(played, entrants.game.agents)
        else:
            played = play_league(entrants, episodes := episodes or playing.EPISODES)
            payoffs = payoffs_of_agents(entrants, played, episodes)
        return present(rank(played, *payoffs, population, selection), output_folder(out, "evolve"))


@_tool
def explain(
    folder: Folder,
    *,
    update: Updates = None,
    discount: Annotated[float | None, Between(0, 1)] = None,
    out: Folder | None = None,
    quiet: bool = False,
    accept_changes: bool = False,
) -> DrawnColumns:
    """Say which strategy each agent of a run plays, and whether it is an equilibrium.

    Args:
        folder: As for `league`.
        update: As for `league`.
        discount: That of `nash_gain` and of the classes. By default, the run's
            `evaluation.discount`, or else that of each agent's rule.
        out: As for `league`.
        quiet: As for `run`.
        accept_changes: As for `league`.

    Returns:
        The columns of `strategies.csv`, as NumPy arrays, with the `figures`.

    Raises:
        RunError: The game is no repeated game with two actions.
    """
    with _opened([folder], update, accept_changes) as runs:
        discounts_of = {label: run.experiment.setup.discounts for label, run in runs.items()}
        findings = explain_agents(analysing.snapshots_of(runs), discount, discounts_of)
        return present(findings, output_folder(out, "explain"))


@_tool
def probe_run(
    folder: Folder,
    *histories: str,
    update: Updates = None,
    out: Folder | None = None,
    quiet: bool = False,
    accept_changes: bool = False,
) -> DrawnColumns:
    """Show how likely a run's agents are to cooperate after chosen histories.

    Args:
        folder: As for `league`.
        *histories: Such as start, CD or 'CC CD'. By default, start and each last round.
        update: As for `league`.
        out: As for `league`.
        quiet: As for `run`.
        accept_changes: As for `league`.

    Returns:
        The columns of `probes.csv`, as NumPy arrays, with the `figures`.

    Raises:
        RunError: A folder has no such update, or its code has changed.
        SettingError: The game has no probes, or no such history.
    """
    with _opened([folder], update, accept_changes) as runs:
        asked = dict.fromkeys(runs, histories or LAST_ROUNDS)
        findings = probe_agents(analysing.snapshots_of(runs), asked)
        return present(findings, output_folder(out, "probe"))


probe = probe_run  # the command's name, which among the exports is that of a population's probe


@_tool
def exploit(
    folder: Folder,
    *,
    method: Literal["exact", "trained"] | None = None,
    steps: Annotated[int | None, Between(1)] = None,
    episodes: Annotated[int, Between(1)] = EPISODES,
    update: Updates = None,
    out: Folder | None = None,
    quiet: bool = False,
    accept_changes: bool = False,
) -> DrawnColumns:
    """Show how much a best response gains against each of a run's agents.

    Args:
        folder: As for `league`.
        method: By default, exact where that can be.
        steps: Steps of training for each responder. By default, 1,500.
        episodes: Episodes behind each sampled reward.
        update: As for `league`.
        out: As for `league`.
        quiet: As for `run`.
        accept_changes: As for `league`.

    Returns:
        The columns of `exploit.csv`, as NumPy arrays, with the `figures`.

    Raises:
        RunError: A folder has no such update, its code has changed, or `steps` would be ignored.
    """
    with _opened([folder], update, accept_changes) as runs:
        findings = exploit_agents(analysing.snapshots_of(runs), method, steps, episodes)
        return present(findings, output_folder(out, "exploit"))


@_tool
def watch(
    folder: Folder,
    *,
    seed: int | None = None,
    update: int | None = None,
    episode: Annotated[int, Between(0, 2**31 - 1)] = 0,
    out: Folder | None = None,
    quiet: bool = False,
    accept_changes: bool = False,
) -> DrawnPath:
    """Save an episode of a run's agents as an animation or a picture.

    Args:
        folder: A run. From Python, its `Results` serve too.
        seed: One of the run's seeds. By default, its first.
        update: A kept update. By default, the latest.
        episode: The number of the episode.
        out: A new .gif, .png or .pdf file. By default, one in the run's folder.
        quiet: As for `run`.
        accept_changes: As for `league`.

    Returns:
        That file, whose `figures` hold the picture, even if the file is the animation.

    Raises:
        RunError: The run has no such seed or update, its code has changed, or `out` exists.
    """
    if isinstance(folder, Results):
        run = as_trained(folder._run("watch"), update)
    else:
        run = open_trained(Path(folder), update)
    require_unchanged(run, accept_changes)
    with run.experiment.precision():
        drawings = watch_episode(run.at(seed), episode)
        path = Path(out or run.folder / f"episode{next(iter(drawings))}")
        if (suffix := path.suffix.lower()) not in drawings:
            raise RunError(f"--out: for this game, name a {' or '.join(drawings)} file")
        files = [path, path.with_suffix(".pdf")] if suffix == ".png" else [path]
        if out and (taken := [file for file in files if file.exists()]):
            raise RunError(f"{taken[0]} exists: choose another --out")
        path.parent.mkdir(parents=True, exist_ok=True)
        save_figure(path, drawings[suffix])
    log(f"Wrote {' and '.join(map(str, files))}.")

    def picture() -> Any:
        with run.experiment.precision():
            return drawings[".png"]()

    return drawn_path(path, Figures({"episode.png": picture}))


@contextlib.contextmanager
def _opened(folders: Sequence[Folder], update: Updates, accept_changes: bool) -> Iterator[Runs]:
    """Open the runs by label, under the code as it now is and in their precision."""
    if update is None or isinstance(update, Iterable):
        updates = [] if update is None else list(update)
    else:
        updates = [update]
    results = [each for each in folders if isinstance(each, Results)]
    open_already = [run for each in results for run in each._runs.values()]
    with calls.as_the_code_is_now():
        paths = [Path(each) for each in folders]
        runs = trained_runs(paths, updates, open_already, accept_changes=accept_changes)
        with analysing.widest_precision(runs):
            yield runs
