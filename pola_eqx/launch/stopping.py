"""Turning Ctrl-C, SIGTERM and a hang-up into a request to save and leave."""

import contextlib
import os
import signal
from collections.abc import Iterator, Sequence
from typing import Any

_HANG_UP = (signal.SIGHUP,) if hasattr(signal, "SIGHUP") else ()
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, *_HANG_UP)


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
        with contextlib.suppress(OSError):  # the terminal may be gone
            os.write(2, b"\nStopping after this update. Ctrl-C again leaves without saving.\n")

    with _handled_by(note, signals):
        yield received


@contextlib.contextmanager
def leaving_at_once(signals: Sequence[int]) -> Iterator[None]:
    """For when there is nothing to save. JAX can swallow a `KeyboardInterrupt` while it traces."""
    with _handled_by(signal.SIG_DFL, signals):
        yield


@contextlib.contextmanager
def _handled_by(handler: Any, signals: Sequence[int]) -> Iterator[None]:
    # A hang-up that nohup has set to be ignored must stay so.
    ignored = [n for n in signals if n in _HANG_UP and signal.getsignal(n) == signal.SIG_IGN]
    previous = {n: signal.signal(n, handler) for n in signals if n not in ignored}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)
