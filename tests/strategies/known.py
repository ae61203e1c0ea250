"""Numbers from other libraries, whose versions the file's `schema` names, and their players."""

import json
from pathlib import Path

from pola_eqx import Agent, Automaton, MemoryOne, Population

REFERENCE = json.loads((Path(__file__).parents[1] / "reference/strategies.json").read_text())

# By their names in Axelrod.
PLAYERS = {
    "Cooperator": "always_cooperate",
    "Defector": "always_defect",
    "TitForTat": "tit_for_tat",
    "Grudger": "grim",
    "WinStayLoseShift": "win_stay_lose_shift",
    "TitFor2Tats": "tit_for_two_tats",
    "TwoTitsForTat": Automaton("CDD", after_c=[0, 2, 0], after_d=[1, 1, 1]),
    "SuspiciousTitForTat": MemoryOne([1, 0, 1, 0], first=0),
    "Alternator": MemoryOne([0, 0, 1, 1]),
    "Fortress3": Automaton("DDC", after_c=[0, 0, 2], after_d=[1, 2, 0]),
}


def population_of(game, strategies):
    return Population.mix([Agent.scripted(game, strategy) for strategy in strategies])
