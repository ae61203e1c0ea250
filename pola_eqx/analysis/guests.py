"""The strategies that `--with` adds to a league."""

from collections.abc import Mapping, Sequence

import equinox as eqx

from pola_eqx.config.kinds import is_own_kind
from pola_eqx.config.strategies import strategies_in
from pola_eqx.errors import SettingError
from pola_eqx.games.base import Game
from pola_eqx.networks.base import Network
from pola_eqx.runs.trained import TrainedRun
from pola_eqx.strategies.classics import Strategies, policies_by_name, scripted_strategy

Guests = Sequence[str] | Strategies


def guest_policies(game: Game, runs: dict[str, TrainedRun], guests: Guests) -> dict[str, Network]:
    """By name. A text names a strategy, a TOML file of them, or a `package.module:Class`."""
    if isinstance(guests, Mapping):
        return policies_by_name(game, guests)
    policies = {}
    for text in [guests] if isinstance(guests, str) else dict.fromkeys(guests):
        if text.endswith(".toml") or is_own_kind(text):
            named = policies_by_name(game, strategies_in(text, game))
        else:
            named = {text: _by_name(game, runs, text)}
        if twice := named.keys() & policies.keys():
            raise SettingError("--with", f"two strategies have the name {min(twice)}")
        policies |= named
    return policies


def _by_name(game: Game, runs: dict[str, TrainedRun], name: str) -> Network:
    defined = [run.experiment.setup.strategies for run in runs.values()]
    own = [strategies[name] for strategies in defined if name in strategies]
    if own and not eqx.tree_equal(*own):
        raise SettingError("--with", f"the runs define {name} differently: give a file of it")
    try:
        return scripted_strategy(game, own[0] if own else name)
    except SettingError as error:
        raise SettingError("--with", error.problem) from None
