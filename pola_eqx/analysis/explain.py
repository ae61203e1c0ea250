"""What strategy each trained agent plays: a table, and a summary by kind."""

import math
from pathlib import Path
from typing import Any, SupportsFloat

import jax
import jax.numpy as jnp
import numpy as np

from pola_eqx.agents.population import Population
from pola_eqx.agents.roster import may_meet_copies
from pola_eqx.analysis.automaton_figure import draw_automata
from pola_eqx.analysis.heat_map import HeatMap, draw_heat_maps
from pola_eqx.core.console import log, show_table
from pola_eqx.core.graphs import Graph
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
from pola_eqx.hooks.tracker import Columns
from pola_eqx.networks.base import remembers
from pola_eqx.networks.one_of import OneOf
from pola_eqx.runs.atomic import write_csv
from pola_eqx.runs.trained import TrainedRun, finite_populations

MAX_ROWS = 24
MAX_SEATS = 128
_NEAR = 0.2
_FLAGS = {
    "partner": "it cooperates with a cooperator, and nothing earns more against it",
    "rival": "it never earns less than its co-player",
    "zero_determinant": "it holds the two payoffs to a line, on which only a slope from 0 to 1 "
    "can be extortion",
}

Row = dict[str, Any]


def explain(
    runs: dict[str, TrainedRun], out: Path, discount: SupportsFloat | None = None
) -> Columns:
    """Write `strategies.csv` and its figures in `out`, print a summary, and return the file's."""
    seats = {run.experiment.setup.game.agents for run in runs.values()}
    if len(seats) > 1 or max(seats) > MAX_SEATS:
        raise RunError(f"explain needs one number of seats, up to {MAX_SEATS}: got {sorted(seats)}")
    columns, rows, machines, notes = _table_columns(seats.pop()), [], [], {}
    for label, run in runs.items():
        log(f"Examining the agents of {label} ...")
        own_discount = float(run.experiment.setup.discount if discount is None else discount)
        describer = None
        for seed, population in finite_populations(run).items():
            game = run.game(seed)
            views = _views(game, population, run.graph(seed))
            describer = describer or Describer(game)
            gains = _gains(game, population, own_discount, seed, notes)
            dilemma = _dilemma(game, notes)
            for agent, name in enumerate(population.names):
                policy = population[agent].policy
                policy = policy.chosen if isinstance(policy, OneOf) else policy
                found = describer.describe(policy, views[agent % len(views)])
                row = {"run": label, "seed": seed, "agent": agent, "name": name or ""}
                row |= {name: float(found.chances[outcome]) for name, outcome in columns.items()}
                row |= {"memory": remembers(policy), "table_error": found.table_error}
                row |= {"nearest": found.nearest, "distance": found.distance}
                row |= {"discount": own_discount, NASH_GAIN: gains[agent]}
                rows.append(row | _classes(found, dilemma, own_discount, notes) | _automaton(found))
                machines.append(found.automaton)
    if not rows:
        raise RunError("there is nothing to explain: every seed went non-finite")

    out.mkdir(parents=True, exist_ok=True)
    write_csv(out / "strategies.csv", rows)
    _show(rows, list(columns), out / "strategies.png")
    written = "strategies.csv and strategies.png"
    if any(machines):
        of_each = [(x, row["agreement"]) for x, row in zip(machines, rows, strict=True) if x]
        draw_automata(out / "automata.png", of_each)
        log("With a memory, the table is fitted, and nash_gain tries only simple deviators.")
        written = f"automata.png, {written}"
    for note in notes:
        log(note)
    log(f"Wrote {written} in {out}.")
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def _views(game: Game, population: Population, graph: Graph) -> list[Views]:
    """Return each agent's, as in a probe, or one for all if neither seats nor identities show."""
    try:
        if game.population_size is None and seats_see_alike(game):
            return [views_of(game)]
        agents = map(jnp.asarray, range(len(population)))
        tables = [probed_table(game, population, graph, each) for each in agents]
        return [views_of(table, seat) for table, _, seat in tables]
    except SettingError as error:
        raise RunError(f"these agents cannot be explained: {error.problem}") from None


def _gains(
    game: Game, population: Population, discount: float, seed: int, notes: dict[str, None]
) -> list[float]:
    checked_discount(discount)
    try:
        if game.population_size is not None:
            raise SettingError(
                NASH_GAIN, "copies would show an agent an identity that it never met"
            )
        gains = nash_gain(game, population, jax.random.key(seed), discount=discount).tolist()
    except SettingError as error:
        notes[f"There is no nash_gain: {error.problem}."] = None
        return [math.nan] * len(population)
    may_copy = may_meet_copies(game, population.groups, len(population))
    if not np.isfinite(gains)[np.asarray(may_copy)].all():
        notes[
            "There is no nash_gain: the payoffs depend on who cooperates, and not only how many."
        ] = None
    return gains


def _dilemma(game: Game, notes: dict[str, None]) -> Dilemma | None:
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
    notes["Partners, rivals and zero determinants need a plain prisoner's dilemma for two."] = None
    return None


def _table_columns(seats: int) -> dict[str, int]:
    """The outcome behind each column. In a group, C2 is its own C among two other cooperators."""
    others = "DC" if seats == 2 else range(seats)
    names = [f"{own}{other}" for own in "DC" for other in others]
    return {name: outcome for outcome, name in reversed(list(enumerate([*names, "first"])))}


def _classes(
    found: Description, dilemma: Dilemma | None, discount: float, notes: dict[str, None]
) -> Row:
    is_memory_one = found.table_error <= TOLERANCE and np.isfinite(found.chances).all()
    if dilemma is not None and is_memory_one:
        table, first = found.chances[3::-1], float(found.chances[4])
        classes = classes_of(table, first, dilemma, discount)._asdict()
        return {name: int(x) if name in _FLAGS else x for name, x in classes.items()}
    if dilemma is not None:
        notes["An agent that its table does not fit has no class, such as partner or rival."] = None
    return dict.fromkeys(Classes._fields, math.nan)


def _automaton(found: Description) -> Row:
    if (machine := found.automaton) is None:
        return {"states": math.nan, "agreement": math.nan, "automaton": ""}
    following = f"after_c = {list(machine.after_c)}, after_d = {list(machine.after_d)}"
    text = f'{{ kind = "automaton", actions = "{machine.actions}", {following} }}'
    return {"states": len(machine.actions), "agreement": found.agreement, "automaton": text}


def _show(rows: list[Row], chances: list[str], picture: Path) -> None:
    """A line for each agent, or if there are many, the means of each kind."""
    several_runs = len({row["run"] for row in rows}) > 1
    groups: dict[str, list[Row]] = {}
    for row in rows:
        agent = f"seed {row['seed']}, {row['name'] or 'agent ' + str(row['agent'])}: "
        label = (f"{row['run']}, " if several_runs else "") + agent * (len(rows) <= MAX_ROWS)
        groups.setdefault(label + _kind(row), []).append(row)
    title = "The chance of cooperating, first and after each last round"
    if len(rows) > MAX_ROWS:
        common = sorted(groups.items(), key=lambda group: -len(group[1]))[:MAX_ROWS]
        title += f",\nas means of the {len(common)} commonest kinds among {len(rows)} agents"
        groups = {f"{len(group)} x {kind}": group for kind, group in common}

    def means(columns: list[str]) -> Any:
        return np.array(
            [[np.mean([r[x] for r in each]) for x in columns] for each in groups.values()]
        )

    def texts(values: Any, digits: int) -> list[list[str]]:
        return [[f"{x:z.{digits}f}" if np.isfinite(x) else "-" for x in line] for line in values]

    table = means(chances)
    draw_heat_maps(
        picture, [HeatMap(table, list(groups), chances, title, texts(table, 2), (0.0, 1.0))]
    )
    numbers = ["distance", NASH_GAIN, "slope", "agreement"]
    numbers = [name for name in numbers if any(np.isfinite(row[name]) for row in rows)]
    shown = chances if len(chances) <= 9 else chances[:1]
    log(f"\n{title}:")
    lines = zip(groups, texts(means(shown), 2), texts(means(numbers), 3), strict=True)
    show_table(["nearest classic", *shown, *numbers], [[x, *a, *b] for x, a, b in lines])
    for flag, meaning in _FLAGS.items():
        if any(row[flag] == 1 for row in rows):
            log(f"{flag.replace('_', '-')}: {meaning}.")


def _kind(row: Row) -> str:
    traits = [flag.replace("_", "-") for flag in _FLAGS if row[flag] == 1]
    traits += [f"{row['states']} states"] if row["automaton"] else []
    name = row["nearest"] if row["distance"] <= _NEAR else "like no classic"
    return name + (f" ({', '.join(traits)})" if traits else "")
