"""The interface of a strategy, and the two kinds that a user can write down."""

import abc
from typing import Annotated, Any

import equinox as eqx
import numpy as np

from pola_eqx.core.settings import Configured, Setting
from pola_eqx.errors import SettingError
from pola_eqx.games.base import Game
from pola_eqx.games.last_round import LastRoundReader
from pola_eqx.games.players import MachinePlayer, table_player
from pola_eqx.networks.base import Network


class Strategy(Configured):
    """A fixed way to play, apart from any game. `MemoryOne` and `Automaton` are two kinds.

    Wherever the library takes a strategy, it also takes a `Network` that fits the game.
    """

    @abc.abstractmethod
    def policy(self, game: Game) -> Network:
        """The strategy as it is played in one game.

        Args:
            game: The game, whose observations it will read.

        Returns:
            A network that is never trained.

        Raises:
            SettingError: If the strategy has no meaning in that game.
        """


def _as_numbers(values: Any) -> tuple[Any, ...]:
    items = tuple(np.asarray(values, dtype=object).ravel().tolist())
    return tuple(x.item() if isinstance(x, np.generic) else x for x in items)


class MemoryOne(Strategy):
    """Cooperates with a chance that depends on the last round alone.

    `MemoryOne([1, 0, 1, 0])` is tit-for-tat.

    Attributes:
        table: The chances after CC, CD, DC and DD, with its own action first. In a larger game,
            the co-players count as C only if all of them cooperated. Or else give 2N chances for
            N seats: after its own C with N - 1 cooperating co-players down to none, and then the
            same after its own D.
    """

    table: Annotated[Any, Setting("The chances of cooperating after CC, CD, DC and DD.")] = (
        eqx.field(converter=_as_numbers, static=True)
    )
    first: Annotated[float, Setting("The chance of cooperating in the first round.", 0, 1)] = (
        eqx.field(default=1.0, converter=float, static=True)
    )

    def __check_init__(self) -> None:
        if not all(type(x) in (int, float) and 0 <= x <= 1 for x in self.table):
            raise SettingError("table", "expected a list of chances from 0 to 1")

    def policy(self, game: Game) -> Network:
        seats, table = game.agents, np.array(self.table, dtype=float)
        if len(table) == 2 * seats:
            chances = table.reshape(2, seats)[::-1, ::-1]
        elif len(table) == 4:
            chances = table.reshape(2, 2)[::-1, np.where(np.arange(seats) == seats - 1, 0, 1)]
        else:
            sizes = "4" if seats == 2 else f"4 or {2 * seats}"
            raise SettingError("table", f"expected {sizes} chances, got {len(table)}")
        return table_player(reader_of(game), chances, self.first)


class Automaton(Strategy):
    """A finite-state machine, which starts in state 0 and moves on its co-player's action.

    `Automaton("CCD", after_c=[0, 0, 0], after_d=[1, 2, 2])` is tit-for-two-tats. In a larger game,
    the co-players count as C only if all of them cooperated.
    """

    actions: Annotated[str, Setting("For each state, the letter C or D that it plays.")] = (
        eqx.field(static=True)
    )
    after_c: Annotated[Any, Setting("For each state, the next if the co-player cooperates.")] = (
        eqx.field(converter=_as_numbers, static=True)
    )
    after_d: Annotated[Any, Setting("For each state, the next if the co-player defects.")] = (
        eqx.field(converter=_as_numbers, static=True)
    )

    def __check_init__(self) -> None:
        if not self.actions or set(self.actions) - set("CD"):
            raise SettingError("actions", f"expected letters C and D, got {self.actions!r}")
        states = len(self.actions)
        for name, following in (("after_c", self.after_c), ("after_d", self.after_d)):
            are_states = all(type(x) is int and 0 <= x < states for x in following)
            if len(following) != states or not are_states:
                raise SettingError(name, f"expected {states} states, each from 0 to {states - 1}")

    def policy(self, game: Game) -> Network:
        cooperates = tuple(int(letter == "C") for letter in self.actions)
        return MachinePlayer(reader_of(game), cooperates, (self.after_d, self.after_c))


def reader_of(game: Game) -> LastRoundReader:
    """How strategies read `game`, or an error that says why they cannot."""
    if (reader := game._last_round_reader) is None:
        problem = "a repeated game with the library's own observations and two plain actions"
        raise SettingError("game", f"this needs {problem}, which {type(game).__name__} is not")
    return reader
