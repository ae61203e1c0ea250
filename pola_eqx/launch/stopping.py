"""Turning signals, such as Ctrl-C, into requests to save and leave."""

import contextlib
import dataclasses
import os
import signal
from collections.abc import Iterator, Sequence
from typing import Any

_HANG_UP = (signal.SIGHUP,) if hasattr(signal, "SIGHUP") else ()


@dataclasses.dataclass(frozen=True)
class Signals:
    """Which signals make a run save after the update under way, and then `stop` or go on.

    With `patience_seconds`, a stop signal's earlier handler gets it after that long, regardless.
    """

    stop: tuple[int, ...] = ()
    save: tuple[int, ...] = ()
    patience_seconds: float | None = None


NO_SIGNALS = Signals()  # for a library call, which leaves every handler as it is
FROM_A_TERMINAL = Signals(stop=(signal.SIGINT, signal.SIGTERM, *_HANG_UP))


@dataclasses.dataclass
class Requests:
    """What the signals received so far ask for. `stop_signal` is 0 until one asks to stop."""

    stop_signal: int = 0
    save: bool = False


@contextlib.contextmanager
def catching(signals: Signals) -> Iterator[Requests]:
    """Yields the requests, which change as signals arrive. A second Ctrl-C does not wait."""
    requests, received = Requests(), set()
    earlier = {number: signal.getsignal(number) for number in signals.stop}

    def request_stop(number: int, _: Any) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        if signals.patience_seconds and not received:
            signal.setitimer(signal.ITIMER_REAL, signals.patience_seconds)
        received.add(number)
        requests.stop_signal = max(received)
        hint = b" Ctrl-C again leaves without saving." if signal.SIGINT in signals.stop else b""
        # Not `print`, whose lock the interrupted code may hold.
        with contextlib.suppress(OSError):  # the terminal may be gone
            os.write(2, b"\nStopping after this update." + hint + b"\n")

    def request_save(*_: Any) -> None:
        requests.save = True

    def lose_patience(*_: Any) -> None:
        signal.signal(requests.stop_signal, earlier[requests.stop_signal])
        signal.raise_signal(requests.stop_signal)

    with contextlib.ExitStack() as stack:
        if signals.patience_seconds:
            stack.enter_context(_handled_by(lose_patience, [signal.SIGALRM]))
            stack.callback(signal.setitimer, signal.ITIMER_REAL, 0)
        stack.enter_context(_handled_by(request_stop, signals.stop))
        stack.enter_context(_handled_by(request_save, signals.save))
        yield requests


@contextlib.contextmanager
def leaving_at_once(signals: Signals) -> Iterator[None]:
    """For when there is nothing to save. JAX can swallow a `KeyboardInterrupt` while it traces."""
    # Any other signal keeps its handler, such as the one that requeues a job.
    with _handled_by(signal.SIG_DFL, [n for n in signals.stop if n in FROM_A_TERMINAL.stop]):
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
