"""Finite-state machines as circles and arrows."""

from pathlib import Path
from typing import Any

import numpy as np

from pola_eqx.analysis.figures import figure_of_panels, save_figure
from pola_eqx.strategies.base import Automaton

MAX_MACHINES = 6
_COLOURS = {"C": "tab:blue", "D": "tab:red"}


def draw_automata(path: Path, of_each: list[tuple[Automaton, float]]) -> None:
    """The commonest of the agents' machines, each of which comes with its agreement."""
    agreements: dict[Automaton, list[float]] = {}
    for machine, agreement in of_each:
        agreements.setdefault(machine, []).append(agreement)
    common = sorted(agreements, key=lambda machine: -len(agreements[machine]))[:MAX_MACHINES]
    figure = figure_of_panels(len(common), 3.8, 3.6, "")
    for axes, machine in zip(figure.axes, common, strict=True):
        _draw_machine(axes, machine)
        share, agreement = f"{len(agreements[machine])} of {len(of_each)}", agreements[machine]
        axes.set_title(f"{share} agents, agreeing in {np.mean(agreement):.1%} of rounds", size=10)
    figure.suptitle(
        "A circle plays its letter, and the bold one starts.\n"
        "Blue arrows follow the co-player's C, and dashed red ones its D.",
        size=10,
    )
    save_figure(figure, path)


def _draw_machine(axes: Any, machine: Automaton) -> None:
    from matplotlib.patches import Circle, FancyArrowPatch  # slow to import

    states = len(machine.actions)
    places = np.exp(1j * np.pi * (1 - 2 * np.arange(states) / states))
    radius = min(0.22, 2 / states)
    for state, (place, letter) in enumerate(zip(places, machine.actions, strict=True)):
        look = {"fill": False, "color": _COLOURS[letter], "linewidth": 1 if state else 3}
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
                mutation_scale=12,
                connectionstyle=f"arc3,rad={bend}",
                color=_COLOURS[move],
                linestyle="-" if move == "C" else "--",
            )
            axes.add_patch(arrow)
    axes.set(xlim=(-1.6, 1.6), ylim=(-1.6, 1.6), aspect="equal")
    axes.set_axis_off()
