"""The ranking of a league's entrants by how they would spread under selection."""

import functools
import itertools
import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

from pola_eqx.analysis.entrants import ANY_SEAT, Entrants, words_of
from pola_eqx.analysis.figures import COLUMN, PAGE, add_legend, figure_of_panels, new_figure
from pola_eqx.analysis.findings import Findings, TextTable, as_texts
from pola_eqx.analysis.heat_maps import HeatMap, draw_heat_maps
from pola_eqx.analysis.league import League
from pola_eqx.analysis.looks import Looks
from pola_eqx.analysis.words import name_in_words
from pola_eqx.core.console import log
from pola_eqx.errors import RunError
from pola_eqx.evaluation.selection import (
    Payoffs,
    log_fixation,
    long_run_shares,
    replicator_path,
    replicator_speed,
)
from pola_eqx.strategies.classics import CLASSICS

Words = Mapping[str, str]  # each entrant's label, and its name in a figure

_MAX_PAIRS = 15
_TIME = 100  # in units of one over the range of the rewards


def check_selection(entrants: Entrants, population: int, are_rules: bool) -> None:
    """Refuse what cannot be ranked, before anything is played."""
    if population < (seats := entrants.game.agents):
        raise RunError(f"--population: must be at least {seats}, got {population}")
    if are_rules and seats > 3:
        raise RunError(
            f"--rules: selection needs every mix of two rules at {seats} seats, but a league of "
            "rules seats only one agent among the other's, which is enough for up to 3"
        )
    if len(entrants.square) < 2:
        raise RunError("selection needs two entrants or more: add a run, or a strategy by --with")


def payoffs_of_agents(entrants: Entrants, league: Findings, episodes: int) -> tuple[Words, Payoffs]:
    """Return the entrants' labels and payoffs, playing whatever their `league` has not."""
    played, seats = League(entrants, episodes), entrants.game.agents
    kinds, table = entrants.square, league.columns
    if (table["seats"] == ANY_SEAT).all():
        cells = table["reward"].reshape(len(kinds), -1)[:, : len(kinds)]
    else:
        log("Playing whole runs, which take every seat equally often ...")
        cells = np.array([[played.cross_play(x.teams, y.teams)[0] for y in kinds] for x in kinds])
    payoffs = _with_ends(cells, seats)
    if seats > 2:
        log("Playing every mix of each two entrants ...")
    for (i, row), (j, column) in itertools.permutations(enumerate(kinds), 2):
        for allies in range(1, seats - 1):
            payoffs[i, j, allies] = played.cross_play(row.teams, column.teams, allies)[0]
    return {kind.label: kind.label for kind in kinds} | words_of(kinds), payoffs


def payoffs_of_rules(league: Findings, seats: int) -> tuple[Words, Payoffs]:
    """Return the labels and the payoffs in a square `league` of rules."""
    table = league.columns
    labels = list(dict.fromkeys(table["rule"].tolist()))
    payoffs = _with_ends(table["reward"].reshape(len(labels), -1), seats)
    if seats == 3:
        payoffs[..., 1] = table["other_reward"].reshape(len(labels), -1).T
    return {x: name_in_words(x) if x in CLASSICS else x for x in labels}, payoffs


def rank(
    league: Findings, entrants: Words, payoffs: Payoffs, population: int, selection: float
) -> Findings:
    """Rank the entrants by their long-run shares, and add that to their `league`."""
    labels, words = list(entrants), list(entrants.values())
    for row, column, _ in np.argwhere(~np.isfinite(payoffs)):
        raise RunError(f"there is no ranking: {labels[row]} has no reward against {labels[column]}")
    log_chances = log_fixation(payoffs, population, selection)
    chances, shares = np.exp(log_chances), long_run_shares(log_chances)
    order = np.argsort(-shares, kind="stable")
    method = f"in a population of {population}, with selection {selection:g}"
    tables = {
        "ranking.csv": [{"entrant": labels[i], "share": shares[i]} for i in order],
        "fixation.csv": [
            {"resident": labels[r], "mutant": labels[m], "chance": chances[r, m]}
            for r, m in itertools.permutations(range(len(labels)), 2)
        ],
    }
    ratios = population * chances
    np.fill_diagonal(ratios, np.nan)
    names = "Relative chance", "Resident", "Mutant"
    note = f"The chance of taking over, relative to a neutral mutant's, {method}."
    invasions = HeatMap("", words, words, ratios, as_texts(ratios, 2), names, "ratio", note=note)
    figures = {
        "invasions.png": functools.partial(draw_heat_maps, invasions),
        "replicator.png": functools.partial(_draw_replicator, words, payoffs),
    }
    if payoffs.shape[2] > 2:
        tables["mixes.csv"] = [
            {"entrant": labels[i], "against": labels[j], "allies": allies, "reward": reward}
            for (i, j, allies), reward in np.ndenumerate(payoffs)
            if i != j
        ]
        figures["schelling.png"] = functools.partial(_draw_schelling, words, payoffs)
    ranking = TextTable(["", "share"], [[labels[i], f"{shares[i]:z.3f}"] for i in order])
    printed = [*league.printed, f"\nThe long-run share of each entrant, {method}:", ranking]
    return Findings(tables | league.tables, {**figures, **league.figures}, printed)


def _with_ends(cells: Float[np.ndarray, "kind kind"], seats: int) -> Payoffs:
    """Take a league's cells for no allies, and its diagonal for any other number."""
    payoffs = np.tile(np.diag(cells)[:, None, None], (1, len(cells), seats))
    payoffs[..., 0] = cells
    return payoffs


def _draw_replicator(labels: list[str], payoffs: Payoffs) -> Any:
    """Draw all the entrants together. With more than two seats, only mixes of two are known."""
    looks = Looks((label, "") for label in labels)
    if payoffs.shape[2] > 2:
        shares = np.linspace(0, 1, 101)
        figure, panels = _figure_of_pairs(labels, "Growth of its share", "Share of the first")
        for axes, (i, j) in panels:
            axes.axhline(0, color="black", linewidth=0.6)
            axes.plot(
                shares, replicator_speed(payoffs, i, j, shares), color=looks.colour(labels[i])
            )
        return figure
    league, figure = payoffs[..., 0], new_figure(COLUMN if len(labels) <= 8 else PAGE, 2.2)
    times = np.linspace(0, _TIME / (np.ptp(league) or 1), 200)
    path_of_shares = replicator_path(league, np.full(len(labels), 1 / len(labels)), times)
    axes = figure.subplots()
    for label, shares in zip(labels, np.transpose(path_of_shares), strict=True):
        axes.plot(times, shares, markevery=0.2, **looks.line(label))
    axes.set(xlabel="Time under the replicator dynamics", ylabel="Share of the population")
    axes.grid(alpha=0.3)
    add_legend(figure, *looks.legend())
    return figure


def _draw_schelling(labels: list[str], payoffs: Payoffs) -> Any:
    """Draw each kind's reward in one seat, as more of the other seats go to the first kind."""
    looks = Looks((label, "") for label in labels)
    figure, panels = _figure_of_pairs(labels, "Reward per round", "Co-players who play the first")
    for axes, (i, j) in panels:
        axes.plot(payoffs[i, j], **looks.line(labels[i], with_markers=True))
        axes.plot(
            payoffs[j, i, ::-1], **looks.line(labels[j], with_markers=True) | {"linestyle": "--"}
        )
        axes.locator_params(axis="x", integer=True)
    add_legend(figure, *looks.legend(with_markers=True))
    return figure


def _figure_of_pairs(labels: list[str], meaning: str, x_label: str) -> tuple[Any, list[Any]]:
    """Return a figure, and each of its panels with the numbers of two entrants."""
    pairs = list(itertools.combinations(range(len(labels)), 2))
    figure = figure_of_panels(min(len(pairs), _MAX_PAIRS), 3.25, 2.6, meaning)
    if len(pairs) > _MAX_PAIRS:
        figure.suptitle(f"The first {_MAX_PAIRS} of {len(pairs)} pairs")
    for axes, (i, j) in (panels := list(zip(figure.axes, pairs, strict=False))):
        first, second = (
            textwrap.fill(x, 32, max_lines=2) for x in (labels[i], f"among {labels[j]}")
        )
        axes.set_title(f"{first}\n{second}", parse_math=False)
        axes.sharey(figure.axes[0])  # on a scale of its own, the rounding in a tie looks large
        axes.set_xlabel(x_label)
        axes.grid(alpha=0.3)
    return figure, panels
