"""Writing a file so that it is either whole or untouched."""

import contextlib
import csv
import io
import json
import math
import os
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pola_eqx.errors import RunError

PARTIAL = ".partial"
_ABANDONED_SECONDS = 600


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Any]:
    """A binary file that takes the place of `path` once it is safely on disk."""
    partial = path.with_name(f"{PARTIAL}-{uuid.uuid4().hex}")  # another command may write here too
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise RunError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def remove_abandoned(folder: Path) -> None:
    """Remove what killed commands left half written. A recent file may still have its writer."""
    for partial in folder.glob(f"{PARTIAL}-{'[0-9a-f]' * 32}"):
        with contextlib.suppress(OSError):
            if time.time() - partial.stat().st_mtime > _ABANDONED_SECONDS:
                partial.unlink()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, allow_nan=False) + "\n")


def text_cell(text: str) -> str:
    """`text` for a CSV file, marked as text where a spreadsheet would run it as a formula."""
    return f"'{text}" if text.startswith(tuple("=+-@\t\r")) else text


def cell_text(cell: str) -> str:
    """The opposite of `text_cell`."""
    return cell[1:] if cell == text_cell(cell[1:]) else cell


def write_csv(path: Path, rows: list[dict[str, Any]]) -> None:
    def cell(value: Any) -> Any:
        if isinstance(value, str):
            return text_cell(value)
        return "" if isinstance(value, float | np.floating) and math.isnan(value) else value

    text = io.StringIO()
    columns = list(dict.fromkeys(name for row in rows for name in row))
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writerow({name: text_cell(name) for name in columns})
    writer.writerows({name: cell(value) for name, value in row.items()} for row in rows)
    write_text(path, text.getvalue())


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise RunError(f"{path} is damaged: {error}") from None
