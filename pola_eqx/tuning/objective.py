"""The score by which a search is judged, if neither it nor a `success` table is given."""

from collections.abc import Collection

from pola_eqx.config.experiment import Experiment
from pola_eqx.config.groups import groups_in
from pola_eqx.errors import SettingError


def default_objective(base: Experiment, searched: Collection[str]) -> str:
    """Name the score for a search of these keys of an experiment."""
    if any(x.seats for x in groups_in(base.settings)):
        raise SettingError("tune.objective", "groups have seats of their own, so choose one")
    return "worst_self_play"
