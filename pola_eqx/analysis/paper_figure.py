"""The class of every figure. Import it only to draw, as Matplotlib is slow to import."""

import io
from typing import Any

import matplotlib
from matplotlib.figure import Figure


class PaperFigure(Figure):
    """A figure that a notebook shows without pyplot, and whose PDF a publisher accepts."""

    def savefig(self, fname: Any, **options: Any) -> None:
        # TrueType fonts, as publishers refuse the default Type 3.
        with matplotlib.rc_context({"pdf.fonttype": 42, "ps.fonttype": 42}):
            super().savefig(fname, **options)

    def _repr_png_(self) -> bytes:
        self.savefig(image := io.BytesIO(), format="png", dpi=150)
        return image.getvalue()
