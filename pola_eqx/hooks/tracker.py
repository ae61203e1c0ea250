"""The interface of a tracker, which passes a run's rows of metrics on."""

import abc
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from jaxtyping import Shaped
from numpy import ndarray

# A table as its columns, which is a form that pandas and Polars both take.
Columns = dict[str, Shaped[ndarray, "..."]]


class Tracker(abc.ABC):
    """Receives a run's rows of metrics as they are made, and sends them where you like.

    It is plain Python, and has no effect on the results. One tracker serves all the points of a
    sweep, which may train at the same time, so what belongs to one run stays inside `track`.
    """

    @abc.abstractmethod
    def track(
        self, folder: Path, settings: dict[str, Any], first_update: int
    ) -> Iterator[Callable[[Columns], object]]:
        """Follow one run. Open what you need, `yield` a function once, and then clean up.

        The function is called for each scored update with its rows, as a dictionary of columns
        like that of `load_metrics`. Clean up by `with` or `finally`, as a run may be interrupted.

        Args:
            folder: The run's folder.
            settings: Its settings, by dotted key.
            first_update: The first update that rows can come for: 0, unless the run is resumed.
                Any rows from there on that were sent before a crash come again.

        Yields:
            The function that takes the rows.
        """
