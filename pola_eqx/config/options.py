"""The settings of a run that belong to no game, network or learner."""

import collections
import unicodedata
from typing import Annotated, Any, Literal

import equinox as eqx

from pola_eqx.core.settings import Setting
from pola_eqx.errors import SettingError
from pola_eqx.evaluation.scores import EPISODES
from pola_eqx.games.base import MAX_AGENTS


class Schedule(eqx.Module):
    """The top-level keys."""

    description: Annotated[str, Setting("One line, for `pola-eqx list`.")] = ""
    agents: Annotated[int, Setting("Number of agents in the population.", 2, MAX_AGENTS)] = 2
    seats: Annotated[
        int | None, Setting("Agents at one table. If unset, they all sit at one.", 2, MAX_AGENTS)
    ] = None
    names: Annotated[Any, Setting("A list with a name for each agent.")] = ()
    seed: Annotated[int, Setting("The first seed.", 0)] = 0
    seeds: Annotated[int, Setting("How many seeds to run, counting up from seed.", 1, 2**16)] = 1
    updates: Annotated[int, Setting("Updates of every agent.", 1)] = 100
    float64: Annotated[bool, Setting("Compute in double precision.")] = False

    def __check_init__(self) -> None:
        if self.seed + self.seeds > 2**31:
            raise SettingError("seed", f"the last seed must be below {2**31}")
        if self.names == ():
            return
        if not _is_list_of_texts(self.names):
            raise SettingError("names", 'expected a list of texts in quotes, such as ["a", "b"]')
        if len(self.names) != self.agents:
            raise SettingError(
                "names", f"expected one for each of {self.agents} agents, got {len(self.names)}"
            )
        for name, count in collections.Counter(self.names).items():
            if count > 1:
                raise SettingError("names", f"{name!r} is listed twice")
            if not name.strip() or any(unicodedata.category(each) == "Cc" for each in name):
                raise SettingError("names", f"expected one line of text, got {name!r}")


class Identities(eqx.Module):
    """The `identities` table."""

    shown: Annotated[bool, Setting("Add each co-player's identity to the observation.")] = False
    tag_size: Annotated[
        int | None, Setting("Numbers in an identity's tag. If unset, it is one-hot.", 1, 1024)
    ] = None


class Evaluation(eqx.Module):
    """The `evaluation` table."""

    episodes: Annotated[int, Setting("Episodes behind each score.", 1)] = EPISODES
    every: Annotated[int, Setting("Updates between rows of metrics. The last has one too.", 1)] = 1
    discount: Annotated[
        float | None, Setting("Of exact scores and nash_gain. If unset, the rules' own.", 0, 0.9999)
    ] = None


class Output(eqx.Module):
    """The `output` table."""

    checkpoint_seconds: Annotated[
        float, Setting("Save after the first update that ends this long after the last save.", 0)
    ] = 60.0
    keep_every: Annotated[
        int | None, Setting("Keep the agents of every Nth update, in history/.", 1)
    ] = None
    curves: Annotated[bool, Setting("End by drawing learning_curve.png and measures.png.")] = True
    tensorboard: Annotated[bool, Setting("Also log for TensorBoard. Needs that extra.")] = False


class Devices(eqx.Module):
    """The `devices` table."""

    split: Annotated[
        Literal["seeds", "episodes", "agents"],
        Setting("Give each device some of the seeds, a share of every batch, or some agents."),
    ] = "seeds"
    memory_gb: Annotated[
        float | None, Setting("Refuse a run that needs more. If unset, what is free.", 0)
    ] = None


class Report(eqx.Module):
    """The `report` table."""

    scores: Annotated[Any, Setting("A list of scores for the curves and the final tables.")] = ()
    probes: Annotated[Any, Setting("A list of histories for probes.png, such as 'CC CD'.")] = ()
    league: Annotated[bool, Setting("End with a league of the trained agents.")] = False
    rules: Annotated[bool, Setting("End with a league of the rules, which learn as they meet.")] = (
        False
    )

    def __check_init__(self) -> None:
        for name in ("scores", "probes"):
            if not _is_list_of_texts(getattr(self, name)):
                raise SettingError(f"report.{name}", "expected a list of texts in quotes")


class GroupOptions(eqx.Module):
    """The keys of a `group.NAME` table, beside the tables of its agents."""

    count: Annotated[int, Setting("Number of its agents.", 1, MAX_AGENTS)] = 1
    seats: Annotated[Any, Setting("A list of the only seats that they take.")] = None
    share_weights: Annotated[bool, Setting("Hold one policy, which learns from them all.")] = False
    scripted: Annotated[str | None, Setting("The name of a strategy, to play it.")] = None
    from_run: Annotated[str | None, Setting("A run folder, to start from its agents.")] = None
    from_seed: Annotated[
        int | None, Setting("A seed of that run. If unset, seeds pair up in order.", 0)
    ] = None
    from_agent: Annotated[int, Setting("The first of the agents to take from it.", 0)] = 0
    from_data: Annotated[
        Any, Setting("The shape of each key of data to take from it. If unset, all are taken.")
    ] = None


def _is_list_of_texts(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, str) for item in value)


OPTIONS: dict[str, type] = {
    "": Schedule,
    "identities": Identities,
    "evaluation": Evaluation,
    "report": Report,
    "output": Output,
    "devices": Devices,
}
