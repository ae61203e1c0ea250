"""One run's scores against updates, drawn so that a gap between its agents shows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from pola_eqx.analysis.figures import PANELS, Line, Panels, draw_curves

FEW_AGENTS = 8
MAX_SEEDS = 50


def draw_learning_curve(
    updates: Sequence[int],
    scores: dict[str, Float[np.ndarray, "update seed agent"]],
    seeds: range,
    agents: Sequence[str],
    by_seats: dict[str, list[int]],
    levels: dict[str, float],
) -> Any:
    """Draw a row of panels for the agents of each set of seats, under its title in `by_seats`.

    Each agent has a line if they are few, or else their median has a band down to the worst.
    """
    seeds, rows = seeds[:MAX_SEEDS], []
    if are_few := len(agents) <= FEW_AGENTS:
        meaning = "a line for each agent" + (f" of {len(seeds)} seeds" if len(seeds) > 1 else "")
    else:
        meaning = f"median of {len(agents):,} agents" if len(by_seats) == 1 else "median agent"
        meaning += ", shaded down to the worst"
    for title, members in by_seats.items():
        lines = []
        for index, seed in enumerate(seeds):
            own = {name: each[:, index] for name, each in scores.items() if name in PANELS}
            if are_few:
                lines += [
                    Line(agents[agent], updates, {name: x[:, agent] for name, x in own.items()})
                    for agent in members
                ]
            else:
                medians = {name: np.median(x[:, members], axis=1) for name, x in own.items()}
                lows = {name: x[:, members].min(axis=1) for name, x in own.items()}
                lines.append(Line(f"seed {seed}", updates, medians, lows))
        rows.append(Panels(title, lines, levels))
    return draw_curves(rows, f"reward per round\n({meaning})")
