"""What a run prints."""

import contextlib
import contextvars
import datetime
import time
from collections.abc import Callable, Iterator, Sequence

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Table

SECONDS_BETWEEN_LINES = 10

# Markup is off, so that a user's brackets and colons stay text.
console = Console(markup=False, highlight=False, emoji=False)
_is_silenced = contextvars.ContextVar("is_silenced", default=False)


@contextlib.contextmanager
def silenced(is_quiet: bool) -> Iterator[None]:
    """If `is_quiet`, print nothing but warnings from this thread."""
    token = _is_silenced.set(is_quiet)
    try:
        yield
    finally:
        _is_silenced.reset(token)


def log(text: str) -> None:
    """Print a line as it is, without wrapping it."""
    if not _is_silenced.get():
        warn(text)


def warn(text: str) -> None:
    """`log` what even a quiet run must tell."""
    console.print(text, soft_wrap=True)


def show_table(header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int = 1) -> None:
    """Print a table, its first `text_columns` aligned left and the rest right."""
    if _is_silenced.get():
        return
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for index, name in enumerate(header):
        table.add_column(name, justify="left" if index < text_columns else "right", overflow="fold")
    for row in rows:
        table.add_row(*row)
    if not console.is_terminal:  # a pipe has no width to fit
        console.width = 1000
    console.print(table)


@contextlib.contextmanager
def progress(first: int, total: int) -> Iterator[Callable[[int, str], None]]:
    """Yields `report(update, note)`: a bar on a terminal, and a line now and then in a pipe."""
    began, printed, reports = time.monotonic(), -float("inf"), 0
    columns = BarColumn(bar_width=16), TextColumn("{task.description}", markup=False)
    bar = Progress(*columns, console=console)
    task = bar.add_task(f"update {first}/{total}", total=total, completed=first)

    def report(update: int, note: str) -> None:
        nonlocal began, first, printed, reports
        now = time.monotonic()
        seconds_an_update = (now - began) / (update - first)
        left = datetime.timedelta(seconds=round(seconds_an_update * (total - update)))
        line = f"update {update}/{total}, {left} left, {note}"
        if (reports := reports + 1) == 1 and update < total:  # its time is mostly warming up
            began, first, line = now, update, f"update {update}/{total}, {note}"
        bar.update(task, completed=update, description=line)
        if not console.is_interactive and (
            update == total or now - printed > SECONDS_BETWEEN_LINES
        ):
            log(line)
            printed = now

    with bar if console.is_interactive and not _is_silenced.get() else contextlib.nullcontext():
        yield report
