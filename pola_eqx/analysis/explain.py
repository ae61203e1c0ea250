"""The strategy that each trained agent plays: a table, and a summary by kind."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from pola_eqx.agents.roster import may_meet_copies
from pola_eqx.analysis.figures import add_legend, figure_of_panels
from pola_eqx.analysis.findings import (
    Findings,
    Row,
    Snapshots,
    TextTable,
    agent_rows,
    as_texts,
    group_names,
    grouped,
    means_of,
)
from pola_eqx.analysis.heat_maps import HeatMap, draw_heat_maps
from pola_eqx.analysis.looks import COLOURS
from pola_eqx.analysis.roles import roles_of, with_role, without_empty
from pola_eqx.analysis.words import name_in_words
from pola_eqx.core.console import log
from pola_eqx.errors import RunError, SettingError
from pola_eqx.evaluation.classes import TOLERANCE, Classes, Dilemma, classes_of
from pola_eqx.evaluation.description import Describer, Description
from pola_eqx.evaluation.nash import NASH_GAIN, checked_discount, nash_gain
from pola_eqx.evaluation.probes import probed_table
from pola_eqx.evaluation.responses import Views, views_of
from pola_eqx.games.base import Game
from pola_eqx.games.repeated.base import RepeatedGame
from pola_eqx.games.repeated.histories import seats_see_alike
from pola_eqx.games.wrappers.identified import Identified
from pola_eqx.hooks.base import Snapshot
from pola_eqx.learners.update import Algorithm
from pola_eqx.networks.base import remembers
from pola_eqx.networks.one_of import OneOf
from pola_eqx.strategies.base import Automaton

Discounts = Callable[[Algorithm, int], Float[Array, " agent"]]  # of a learner's agents, or NaN

MAX_ROWS = 24
MAX_SEATS = 128
_NEAR = 0.2
_FLAGS = {
    "partner": "it cooperates with a cooperator, and nothing earns more against it",
    "rival": "it never earns less than its co-player",
    "zero_determinant": "it holds the two payoffs to a line, on which only a slope from 0 to 1 "
    "can be extortion",
}
MAX_MACHINES = 6
_COLOURS = {"C": COLOURS[0], "D": COLOURS[1]}
_STYLES: dict[str, Any] = {"C": "-", "D": "--"}


def explain_agents(
    runs: Snapshots, discount: float | None, discounts_of: Mapping[str, Discounts]
) -> Findings:
    """Describe each agent, under `discount` or else under that which its run gives it."""
    seats = {now.game.agents for seeds in runs.values() for now in seeds.values()}
    if len(seats) > 1 or max(seats) > MAX_SEATS:
        raise RunError(f"explain needs one number of seats, up to {MAX_SEATS}: got {sorted(seats)}")
    columns, rows, machines, notes = _table_columns(seats.pop()), [], [], []
    roles = {}
    for run, seeds in runs.items():
        log(f"Examining the agents of {run} ...")
        describer = None
        for seed, now in seeds.items():
            views, describer = _views(now), describer or Describer(now.game)
            if discount is None:
                discounts = discounts_of[run](now.learner, len(now.population)).tolist()
            else:
                discounts = [float(discount)] * len(now.population)
            gains, dilemma = _gains(now, discounts, seed, notes), _dilemma(now.game, notes)
            roles[run, seed] = roles_of(now)
            for agent, row in enumerate(agent_rows(run, seed, now, {"group": group_names(now)})):
                policy = now.population[agent].policy
                policy = policy.chosen if isinstance(policy, OneOf) else policy
                found = describer.describe(policy, views[agent % len(views)])
                row |= {name: float(found.chances[outcome]) for name, outcome in columns.items()}
                row |= {"memory": remembers(policy), "table_error": found.table_error}
                row |= {"nearest": found.nearest, "distance": found.distance}
                row |= {"discount": discounts[agent], NASH_GAIN: gains[agent]}
                rows.append(
                    row | _classes(found, dilemma, row["discount"], notes) | _automaton(found)
                )
                machines += [found] if found.automaton else []

    heat_map, printed = _summary(rows, roles, list(columns))
    figures = {"strategies.png": functools.partial(draw_heat_maps, heat_map)}
    if machines:
        figures["automata.png"] = functools.partial(_draw_automata, machines)
        printed += ["With a memory, the table is fitted, and nash_gain is only a lower bound."]
    tables = {"strategies.csv": without_empty(rows, "group")}
    return Findings(tables, figures, [*printed, *dict.fromkeys(notes)])


def _views(now: Snapshot) -> list[Views]:
    """Return each agent's, as in a probe, or one for all if neither seats nor identities show."""
    try:
        if now.game.population_size is None and seats_see_alike(now.game):
            return [views_of(now.game)]
        agents, graph = map(jnp.asarray, range(len(now.population))), now.graph
        tables = [probed_table(now.game, now.population, graph, each) for each in agents]
        return [views_of(table, seat) for table, _, seat in tables]
    except SettingError as error:
        raise RunError(f"these agents cannot be explained: {error.problem}") from None


def _gains(now: Snapshot, discounts: list[float], seed: int, notes: list[str]) -> list[float]:
    """Return each agent's Nash gain, or NaN if it has none, or no discount."""
    game, population = now.game, now.population
    by_agent = checked_discount(np.nan_to_num(discounts))
    if (is_unknown := np.isnan(discounts)).any():
        notes.append("Agents without a discount have no nash_gain or class: --discount gives one.")
    try:
        if game.population_size is not None:
            problem = "copies would show an agent an identity that it never met"
            raise SettingError(NASH_GAIN, problem)
        gains = nash_gain(game, population, jax.random.key(seed), discount=by_agent).tolist()
    except SettingError as error:
        notes.append(f"There is no nash_gain: {error.problem}.")
        return [math.nan] * len(population)
    may_copy = may_meet_copies(game, population.groups, len(population))
    if not np.isfinite(gains)[np.asarray(may_copy)].all():
        problem = "the payoffs depend on who cooperates, and not only how many"
        notes.append(f"There is no nash_gain: {problem}.")
    return np.where(is_unknown, np.nan, gains).tolist()


def _dilemma(game: Game, notes: list[str]) -> Dilemma | None:
    """The payoffs, if the game is a plain prisoner's dilemma."""
    plain = game.game if type(game) is Identified else game
    if (
        isinstance(plain, RepeatedGame)
        and plain.agents == 2
        and plain._is_plain
        and plain.symmetric
    ):
        joint = jnp.array([[1, 1], [1, 0], [0, 1], [0, 0]])
        if (dilemma := Dilemma(*jax.vmap(plain.rewards)(joint)[:, 0].tolist())).is_prisoners:
            return dilemma
    notes.append("Partners, rivals and zero determinants need a plain prisoner's dilemma for two.")
    return None


def _table_columns(seats: int) -> dict[str, int]:
    """The outcome behind each column. In a group, C2 is its own C among two other cooperators."""
    others = "DC" if seats == 2 else range(seats)
    names = [f"{own}{other}" for own in "DC" for other in others]
    return {name: outcome for outcome, name in reversed(list(enumerate([*names, "first"])))}


def _classes(found: Description, dilemma: Dilemma | None, discount: float, notes: list[str]) -> Row:
    is_memory_one = found.table_error <= TOLERANCE and np.isfinite(found.chances).all()
    if dilemma is not None and not is_memory_one:
        notes.append("An agent that its table does not fit has no class, such as partner or rival.")
    if dilemma is None or not is_memory_one or math.isnan(discount):
        return dict.fromkeys(Classes._fields, math.nan)
    classes = classes_of(found.chances[3::-1], float(found.chances[4]), dilemma, discount)
    return {name: int(x) if name in _FLAGS else x for name, x in classes._asdict().items()}


def _automaton(found: Description) -> Row:
    if (machine := found.automaton) is None:
        return {"states": math.nan, "agreement": math.nan, "automaton": ""}
    following = f"after_c = {list(machine.after_c)}, after_d = {list(machine.after_d)}"
    text = f'{{ kind = "automaton", actions = "{machine.actions}", {following} }}'
    return {"states": len(machine.actions), "agreement": found.agreement, "automaton": text}


def _summary(
    rows: list[Row], roles: Mapping[tuple[str, int], list[str]], chances: list[str]
) -> tuple[HeatMap, list[str | TextTable]]:
    """Draw and print a line for each agent, or if there are many, for each kind in each role."""
    several_runs, note = len({row["run"] for row in rows}) > 1, ""

    def label(row: Row, spell: Callable[[str], str] = str) -> str:
        who = roles[row["run"], row["seed"]][row["agent"]]
        if len(rows) <= MAX_ROWS:
            who = with_role(
                f"seed {row['seed']}, {row['name'] or 'agent ' + str(row['agent'])}", who
            )
        return f"{row['run']}, " * several_runs + f"{who}: " * bool(who) + _kind(row, spell)

    groups = grouped(rows, label)
    words = {name: label(own[0], name_in_words) for name, own in groups.items()}
    title = "The chance of cooperating, first and after each last round"
    if len(rows) > MAX_ROWS:
        common = sorted(groups.items(), key=lambda group: -len(group[1]))[:MAX_ROWS]
        note = f"Means of the {len(common)} commonest kinds among {len(rows)} agents."
        groups = {f"{len(group)} x {kind}": group for kind, group in common}
        words = {
            f"{len(x)} x {kind}": f"{len(x)} \N{MULTIPLICATION SIGN} {words[kind]}"
            for kind, x in common
        }

    table = means_of(groups, chances)
    after = "own action first" if "CC" in chances else "own action, others who cooperated"
    names = "Chance of cooperating", "Nearest classic", f"Last round ({after})"
    cells = list(groups), chances, table, as_texts(table, 2)
    heat_map = HeatMap(title, *cells, names, "chance", words | {"first": "start"}, note=note)
    numbers = ["distance", NASH_GAIN, "slope", "agreement"]
    numbers = [name for name in numbers if any(np.isfinite(row[name]) for row in rows)]
    shown = chances if len(chances) <= 9 else chances[:1]
    texts = as_texts(table[:, : len(shown)], 2), as_texts(means_of(groups, numbers))
    lines = zip(groups, *texts, strict=True)
    text = TextTable(["nearest classic", *shown, *numbers], [[x, *a, *b] for x, a, b in lines])
    flags = [flag for flag in _FLAGS if any(row[flag] == 1 for row in rows)]
    legend = [f"{flag.replace('_', '-')}: {_FLAGS[flag]}." for flag in flags]
    return heat_map, [f"\n{title}:", text, *filter(None, [note]), *legend]


def _kind(row: Row, spell: Callable[[str], str]) -> str:
    traits = [flag.replace("_", "-") for flag in _FLAGS if row[flag] == 1]
    traits += [f"{row['states']} states"] if row["automaton"] else []
    name = spell(row["nearest"]) if row["distance"] <= _NEAR else "like no classic"
    return name + (f" ({', '.join(traits)})" if traits else "")


def _draw_automata(found: list[Description]) -> Any:
    """Draw the commonest of the agents' machines."""
    from matplotlib.lines import Line2D  # slow to import

    by_machine: dict[Any, list[Description]] = grouped(found, lambda each: each.automaton)
    common = sorted(by_machine.items(), key=lambda group: -len(group[1]))[:MAX_MACHINES]
    figure = figure_of_panels(len(common), 3.25, 3.25, "")
    for axes, (machine, own) in zip(figure.axes, common, strict=True):
        _draw_machine(axes, machine)
        share, agreement = f"{len(own)} of {len(found)}", np.mean([x.agreement for x in own])
        axes.set_title(f"{share} agents,\nagreeing in {agreement:.1%} of rounds")
    handles = [Line2D([], [], color=_COLOURS[x], linestyle=style) for x, style in _STYLES.items()]
    handles.append(Line2D([], [], color="black", ls="", marker="o", ms=7, mew=2, mfc="none"))
    add_legend(figure, handles, ["after the co-player's C", "after its D", "first state"])
    return figure


def _draw_machine(axes: Any, machine: Automaton) -> None:
    from matplotlib.patches import Circle, FancyArrowPatch  # slow to import

    states = len(machine.actions)
    places = np.exp(1j * np.pi * (1 - 2 * np.arange(states) / states))
    radius = min(0.22, 2 / states)
    for state, (place, letter) in enumerate(zip(places, machine.actions, strict=True)):
        look = {"fill": False, "color": _COLOURS[letter], "linewidth": 0.8 if state else 2.2}
        axes.add_patch(Circle((place.real, place.imag), radius, **look))
        axes.text(place.real, place.imag, letter, ha="center", va="center")
        for move, following, bend in (("C", machine.after_c, 0.15), ("D", machine.after_d, 0.35)):
            target = places[following[state]]
            if following[state] == state:  # a loop, which points outwards
                side = place * np.exp(0.7j if move == "C" else -0.7j)
                start, end = (place + radius * side * np.exp(turn) for turn in (-0.6j, 0.6j))
                bend = 2.2
            else:
                toward = radius * (target - place) / abs(target - place)
                start, end = (
                    place + toward * np.exp(-2j * bend),
                    target - toward * np.exp(2j * bend),
                )
            arrow = FancyArrowPatch(
                (start.real, start.imag),
                (end.real, end.imag),
                arrowstyle="-|>",
                mutation_scale=9,
                connectionstyle=f"arc3,rad={bend}",
                color=_COLOURS[move],
                linestyle=_STYLES[move],
            )
            axes.add_patch(arrow)
    axes.set(xlim=(-1.6, 1.6), ylim=(-1.6, 1.6), aspect="equal")
    axes.set_axis_off()
