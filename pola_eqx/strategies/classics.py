"""The strategies that have names, and finding any strategy by its name."""

from collections.abc import Mapping, Sequence

import numpy as np

from pola_eqx.core.overrides import defining_class, voided_by
from pola_eqx.errors import SettingError
from pola_eqx.games.base import Game
from pola_eqx.networks.base import Network
from pola_eqx.networks.fixed import fixed
from pola_eqx.strategies.base import Automaton, MemoryOne, Strategy

Strategies = Mapping[str, Strategy | Network]


class _ProportionalTitForTat(Strategy):
    """Cooperates with the share of its co-players who just did."""

    def policy(self, game: Game) -> Network:
        return MemoryOne(np.tile(np.linspace(1, 0, game.agents), 2)).policy(game)


class _AllOrNone(Strategy):
    """Cooperates if everyone just did the same."""

    def policy(self, game: Game) -> Network:
        return MemoryOne([1, *[0] * (2 * game.agents - 2), 1]).policy(game)


# Where two are the same, `explain` gives the earlier name.
CLASSICS: dict[str, Strategy] = {
    "always_defect": MemoryOne([0, 0, 0, 0], first=0),
    "always_cooperate": MemoryOne([1, 1, 1, 1]),
    "tit_for_tat": _ProportionalTitForTat(),
    "grim": MemoryOne([1, 0, 0, 0]),
    "win_stay_lose_shift": _AllOrNone(),
    "generous_tit_for_tat": MemoryOne([1, 1 / 3, 1, 1 / 3]),
    "tit_for_two_tats": Automaton("CCD", after_c=[0, 0, 0], after_d=[1, 2, 2]),
    "extortion": MemoryOne([0.9, 0, 0.9, 0], first=0),
    "all_or_none": _AllOrNone(),
    "proportional_tit_for_tat": _ProportionalTitForTat(),
}


def known_strategies(game: Game, own: Strategies | None = None) -> dict[str, Strategy | Network]:
    """The user's `own`, the game's, and the classics if it can play them. Earlier ones win."""
    classics = {} if game._last_round_reader is None else CLASSICS
    return {**classics, **game.scripted(), **(own or {})}


def lost_strategies(game: Game) -> str:
    """Say which override has cost a game any of its parent's strategies, or else nothing."""
    rules = voided_by(game, "scripted")
    if not rules or defining_class(type(game), "scripted") is Game:
        return ""
    remedy = 'if they still hold, give the class keeps=["scripted"]'
    return f"{rules[0]} leaves out strategies that it may have changed: {remedy}"


def scripted_strategy(
    game: Game, strategy: str | Strategy | Network, own: Strategies | None = None
) -> Network:
    """The policy of a strategy, which may be given by a name in `known_strategies`."""
    if isinstance(strategy, str):
        known = known_strategies(game, own)
        if strategy not in known:
            choices = f"choose from {', '.join(known)}" if known else "it has none"
            hint = lost_strategies(game) or choices
            raise SettingError("scripted", f"the game has no strategy {strategy!r}; {hint}")
        strategy = known[strategy]
    return fixed(strategy.policy(game) if isinstance(strategy, Strategy) else strategy)


def policies_by_name(game: Game, strategies: Sequence[str] | Strategies) -> dict[str, Network]:
    """The policy of each strategy, given as a list of known names or as a dictionary."""
    if isinstance(strategies, str):
        strategies = [strategies]
    named = strategies if isinstance(strategies, Mapping) else {name: name for name in strategies}
    return {name: scripted_strategy(game, strategy) for name, strategy in named.items()}
