"""Printing, writing and drawing the findings of any tool."""

import io
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from pola_eqx.analysis.figures import paper_style
from pola_eqx.analysis.findings import Findings, TextTable
from pola_eqx.core.console import log, show_table
from pola_eqx.hooks.tracker import Columns
from pola_eqx.runs.atomic import replacing, write_csv, write_text

MILLISECONDS_A_FRAME = 350


def present(findings: Findings, out: Path, with_pdfs: bool = False) -> Columns:
    """Write the tables and figures in `out`, print the rest, and return the main table."""
    out.mkdir(parents=True, exist_ok=True)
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
        save_figure(out / name, draw, with_pdfs)
    *names, last = *findings.tables, *findings.texts, *findings.figures
    log(f"Wrote {', '.join(names)} and {last} in {out}.")
    return findings.columns


def save_figure(path: Path, draw: Callable[[], Any], with_pdf: bool = False) -> None:
    """Save what `draw` returns: the frames of a GIF, or a figure as a PNG unless it is empty."""
    with paper_style():
        if path.suffix.lower() == ".gif":
            return _save_animation(path, draw())
        figure = draw()
    if not (figure.axes or figure.texts or figure.images):
        return None
    with replacing(path) as file:
        figure.savefig(file, format="png", dpi=200)
    if with_pdf:
        with replacing(path.with_suffix(".pdf")) as file:
            figure.savefig(file, format="pdf", metadata={"CreationDate": None})


def _save_animation(path: Path, figures: Iterable[Any]) -> None:
    from PIL import Image  # slow to import

    frames = []
    for figure in figures:
        figure.savefig(buffer := io.BytesIO(), format="png", dpi=100)
        frames.append(Image.open(buffer).convert("RGB"))
    with replacing(path) as file:
        options = {"append_images": frames[1:], "duration": MILLISECONDS_A_FRAME, "loop": 0}
        frames[0].save(file, format="GIF", save_all=True, **options)
