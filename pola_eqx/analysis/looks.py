"""Colours that tell rules apart, and lines and markers that tell groups apart."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from pola_eqx.analysis.findings import grouped

# Okabe and Ito's without their yellow, then three of Tol's. Both are made for the colour-blind.
COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"),
    *("#882255", "#999933", "#332288"),
)
_MARKERS = "os^Dv<>pPX*h"
_DASHES = ((), (4, 1.5), (1, 1.2), (5, 1.2, 1, 1.2), (8, 2), (4, 1, 1, 1, 1, 1))
_NEUTRAL = "0.3"
_LIGHTEST, _DARKEST = 0.5, -0.5  # the share of white in a shade, or if negative of black


class Looks:
    """The look of each (label, group): a colour for the label, and a line for the group.

    Labels of one of the `families`, such as a rule at several rates, have shades of its colour.
    Colours tell the groups apart too if there is only one label. Markers take over where colours or
    lines run out. Figures that share one `Looks` draw each rule alike. The first `taken` colours
    are left to other curves.
    """

    def __init__(
        self, pairs: Iterable[tuple[str, str]], families: Mapping[str, str] = {}, taken: int = 0
    ) -> None:
        self._pairs, self._taken = list(dict.fromkeys(pairs)), taken
        self._labels = list(dict.fromkeys(label for label, _ in self._pairs))
        self._groups = sorted(dict.fromkeys(group for _, group in self._pairs), key=bool)
        self._families = list(grouped(self._labels, lambda x: families.get(x, x)).values())
        self._shades = max(map(len, self._families), default=1)

    def colour(self, label: str, group: str = "") -> str:
        from matplotlib.colors import to_hex, to_rgb  # slow to import

        hue, shade = self._hue_and_shade(label, group)
        white = np.linspace(_LIGHTEST, _DARKEST, self._shades)[shade] * (self._shades > 1)
        pure = np.array(to_rgb(COLOURS[hue % len(COLOURS)]))
        return to_hex(tuple((1 - abs(white)) * pure + max(white, 0)))

    def marker(self, label: str, group: str = "") -> str:
        """The shape of dots, which tells the shade, or else the group, as dots have no line."""
        hue, shade = self._hue_and_shade(label, group)
        by_group = self._groups.index(group), len(self._groups)
        place, places = (shade, self._shades) if self._shades > 1 else by_group
        return _MARKERS[(hue // len(COLOURS) * places + place) % len(_MARKERS)]

    def line(self, label: str, group: str = "", with_markers: bool = False) -> dict[str, Any]:
        """Return the keywords of `axes.plot`."""
        (hue, _), place = self._hue_and_shade(label, group), self._groups.index(group)
        dashes = _DASHES[place % len(_DASHES)]
        look = {"color": self.colour(label, group), "linestyle": (0, dashes) if dashes else "-"}
        if with_markers or self._shades > 1 or hue >= len(COLOURS) or place >= len(_DASHES):
            look |= {"marker": self.marker(label, group), "markersize": 3}
        return look

    def legend(
        self, drawn: Iterable[tuple[str, str]] = (), with_markers: bool = False
    ) -> tuple[list[Any], list[str]]:
        """Return handles and texts: for each pair, or if that is shorter, each label and group.

        If only some of the pairs are `drawn`, the others are left out.
        """
        from matplotlib.lines import Line2D  # slow to import

        pairs = list(dict.fromkeys(drawn)) or self._pairs
        labels = list(dict.fromkeys(label for label, _ in pairs))
        groups = list(dict.fromkeys(group for _, group in pairs if group))
        if len(self._families) == 1 or len(pairs) <= len(labels) + len(groups):
            is_alone = len(self._labels) == 1 and len(groups) == len(pairs)
            texts = [" / ".join(filter(None, pair[is_alone:])) or "whole run" for pair in pairs]
            looks = [self.line(*pair, with_markers) for pair in pairs]
        else:
            texts, plain = [*labels, *groups], min((x for _, x in pairs), key=self._groups.index)
            looks = [self.line(label, plain) for label in labels]
            by_group = (self.line(labels[0], group, with_markers) for group in groups)
            neutral = {"color": _NEUTRAL} | ({"marker": ""} if self._shades > 1 else {})
            looks += [look | neutral for look in by_group]
        return [Line2D([], [], **look) for look in looks], texts

    def _hue_and_shade(self, label: str, group: str) -> tuple[int, int]:
        hue = next(index for index, family in enumerate(self._families) if label in family)
        shade = self._families[hue].index(label)
        return self._taken + (hue if len(self._families) > 1 else self._groups.index(group)), shade
