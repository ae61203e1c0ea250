"""Printing, writing and drawing the findings of any tool."""

import io
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from pola_eqx.analysis.figures import Figures, paper_style
from pola_eqx.analysis.findings import Findings, TextTable
from pola_eqx.config.layers import RECORD
from pola_eqx.core.console import log, show_table
from pola_eqx.runs.atomic import replacing, write_csv, write_text
from pola_eqx.runs.folder import MEASURES_FIGURE

MILLISECONDS_A_FRAME = 350
DOTS_AN_INCH = 200
# By a tool's main table, the files that it writes only for some runs.
_NOT_ALWAYS_WRITTEN = {
    "table.csv": ("differences.csv", "comparison.png", "measures.png"),
    "strategies.csv": ("automata.png",),
    "ranking.csv": ("mixes.csv", "schelling.png"),
}


class DrawnColumns(dict[str, np.ndarray]):
    """A tool's main table, as arrays by name, with its `figures`. A copy is a plain dictionary."""

    figures: Figures

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class DrawnPath(type(Path())):  # `Path` itself takes subclasses only from Python 3.12
    """The place where a tool has written, with its `figures`."""

    figures: Figures


def drawn_path(path: Path, figures: Figures) -> DrawnPath:
    result = DrawnPath(path)
    result.figures = figures
    return result


def present(findings: Findings, out: Path) -> DrawnColumns:
    """Write the tables and figures in `out`, in place of earlier ones, and print the rest."""
    out.mkdir(parents=True, exist_ok=True)
    for name in _NOT_ALWAYS_WRITTEN.get(next(iter(findings.tables)), ()):
        if not (name == MEASURES_FIGURE and (out / RECORD).exists()):  # which is that run's own
            remove_with_pdf(out / name)
    for name, rows in findings.tables.items():
        write_csv(out / name, rows)
    for name, text in findings.texts.items():
        write_text(out / name, text)
    for each in findings.printed:
        if isinstance(each, TextTable):
            show_table(*each)
        else:
            log(each)
    for name, draw in findings.figures.items():
        save_figure(out / name, draw)
    *names, last = *findings.tables, *findings.texts, *findings.figures
    log(f"Wrote {', '.join(names)} and {last} in {out}, and each figure as a PDF too.")
    columns = DrawnColumns(findings.columns)
    columns.figures = Figures(findings.figures)
    return columns


def save_figure(path: Path, draw: Callable[[], Any]) -> None:
    """Save what `draw` returns: a GIF's frames, or a figure as PNG and PDF unless it is empty."""
    with paper_style():
        if path.suffix.lower() == ".gif":
            return _save_animation(path, draw())
        figure = draw()
    if not (figure.axes or figure.texts or figure.images):
        return remove_with_pdf(path)
    with replacing(path) as file:
        figure.savefig(file, format="png", dpi=DOTS_AN_INCH)
    figure.set_layout_engine(None)  # it is laid out now, which takes half the time of saving
    with replacing(path.with_suffix(".pdf")) as file:
        figure.savefig(file, format="pdf", metadata={"CreationDate": None})


def remove_with_pdf(path: Path) -> None:
    """Remove a file that is out of date, and if it is a figure, its PDF."""
    for each in (path, path.with_suffix(".pdf")) if path.suffix == ".png" else (path,):
        each.unlink(missing_ok=True)


def _save_animation(path: Path, figures: Iterable[Any]) -> None:
    from PIL import Image  # slow to import

    frames = []
    for figure in figures:
        figure.savefig(buffer := io.BytesIO(), format="png", dpi=100)
        frames.append(Image.open(buffer).convert("RGB"))
    with replacing(path) as file:
        options = {"append_images": frames[1:], "duration": MILLISECONDS_A_FRAME, "loop": 0}
        frames[0].save(file, format="GIF", save_all=True, **options)
