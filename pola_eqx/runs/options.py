"""The settings of a run that belong to no game, network or learner."""

from typing import Annotated, Literal

import equinox as eqx

from pola_eqx.evaluation.scores import EPISODES
from pola_eqx.games.base import MOST_AGENTS
from pola_eqx.settings import Setting


class Schedule(eqx.Module):
    """The top-level keys."""

    description: Annotated[str, Setting("One line, for `pola-eqx list`.")] = ""
    agents: Annotated[int, Setting("Number of agents.", 2, MOST_AGENTS)] = 2
    seed: Annotated[int, Setting("The first seed.", 0)] = 0
    seeds: Annotated[int, Setting("How many seeds to run, counting up from seed.", 1, 2**16)] = 1
    updates: Annotated[int, Setting("Updates of every agent.", 1)] = 100


class Evaluation(eqx.Module):
    """The `evaluation` table."""

    episodes: Annotated[int, EPISODES] = 1000
    every: Annotated[int, Setting("Updates between rows of metrics. The last has one too.", 1)] = 1


class Output(eqx.Module):
    """The `output` table."""

    checkpoint_seconds: Annotated[
        float, Setting("Save after the first update that ends this long after the last save.", 0)
    ] = 60.0
    tensorboard: Annotated[bool, Setting("Also log for TensorBoard. Needs that extra.")] = False


class Devices(eqx.Module):
    """The `devices` table."""

    split: Annotated[
        Literal["seeds", "episodes"],
        Setting("Give each device some of the seeds, or a share of every batch."),
    ] = "seeds"
    memory_gb: Annotated[
        float | None, Setting("Refuse a run that needs more. If unset, what is free.", 0)
    ] = None


OPTIONS: dict[str, type] = {
    "": Schedule,
    "evaluation": Evaluation,
    "output": Output,
    "devices": Devices,
}
