"""The score by which a search is judged, if neither it nor a `success` table is given."""

from collections.abc import Collection

import numpy as np

from pola_eqx.config.experiment import Experiment
from pola_eqx.config.groups import agents_by_group, groups_in, prefix_of
from pola_eqx.config.kinds import AGENT_TABLES
from pola_eqx.errors import SettingError
from pola_eqx.learners.per_agent import learning_agents
from pola_eqx.trials.base import shapers_in_trials


def default_objective(base: Experiment, searched: Collection[str]) -> str:
    """Name the worst reward among the learners whose keys are `searched`.

    A shaper's is what it earns in trials, since `self_play` sees only how it opens one.
    """
    learner, agents = base.setup.learner, base.schedule.agents
    with base.precision():
        learns = np.asarray(learning_agents(learner, agents))
        in_trials = np.asarray(shapers_in_trials(learner, agents))
    groups = agents_by_group(base.settings)
    learning = [name for name, members in groups.items() if learns[members].any()]
    tuned = [name for name in learning if any(_reaches(key, name, base) for key in searched)]
    judged = tuned if len(tuned) == 1 else learning
    prefix = f"{judged[0]}." if judged != learning else ""
    if any(in_trials[groups[name]].any() for name in judged):
        return f"{prefix}worst_vs_learners"
    # Where seats differ, the worst agent is of the poorest role, whoever is being tuned.
    seats = {x.seats and frozenset(x.seats) for x in groups_in(base.settings) if x.name in judged}
    if len(seats) > 1:
        example = f'"{judged[0]}.worst_self_play"'
        raise SettingError(
            "tune.objective", f"groups have seats of their own, so choose one, such as {example}"
        )
    return f"{prefix}worst_self_play"


def _reaches(key: str, group: str, base: Experiment) -> bool:
    """Return False if the key is another group's, or if this one has a value of its own for it."""
    if key.startswith("group."):
        return key.split(".")[1] == group
    if key.partition(".")[0] not in AGENT_TABLES:
        return True
    given = base.resolved.settings
    return given.get(prefix_of(group) + key) == given.get(key)
