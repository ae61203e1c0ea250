"""Turning Ctrl-C and SIGTERM into a request to save and leave."""

import contextlib
import os
import signal
from collections.abc import Iterator, Sequence
from typing import Any

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class StoppedError(Exception):
    """Training was saved and stopped at a signal's request."""

    def __init__(self, signal_number: int, update: int) -> None:
        super().__init__(signal_number, update)
        self.signal_number, self.update = signal_number, update


@contextlib.contextmanager
def catching(signals: Sequence[int]) -> Iterator[list[int]]:
    """Yields the signals received so far. A second Ctrl-C does not wait."""
    received: list[int] = []

    def note(number: int, _: Any) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)
        # Not `print`, whose lock the interrupted code may hold.
        os.write(2, b"\nStopping after this update. Ctrl-C again leaves without saving.\n")

    previous = {number: signal.signal(number, note) for number in signals}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
