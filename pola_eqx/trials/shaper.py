"""Shaper (Khan et al., 2024).

A recurrent policy φ keeps its memory h for a whole trial, so it can tell how far the learners have
come, and change its play to suit. Episode b of each stage goes on from episode b of the last:

    h_b, action ← φ(h_b, observation)    in every round of every stage

φ is trained on its mean reward over the trial, by the search of `evolution.py`.
"""

from typing import ClassVar

from pola_eqx.trials.evolution import Evolving


class Shaper(Evolving):
    """Evolves a policy whose memory lasts the trial. It needs sampled play, and no critic."""

    lasting_memory: ClassVar[bool] = True
