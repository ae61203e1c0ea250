"""A table in LaTeX that needs no package, and compiles whatever its cells hold."""

import re
import unicodedata
from collections.abc import Sequence

# `\@nodocument` is `\relax` once a document has begun.
_FRAME = r"""% This file compiles by itself, and a paper can \input it.
\expandafter\ifx\csname @nodocument\endcsname\relax \let\endpolatable\relax \else
  \documentclass{article} \pagestyle{empty} \oddsidemargin-0.8in \topmargin-1in
  \textwidth=40in \textheight=ROWSin \def\endpolatable{\end{document}}
  \expandafter\ifx\csname pdfpagewidth\endcsname\relax \else
    \pdfpagewidth=WIDTHin \pdfpageheight=ROWSin \fi
  \begin{document}
\fi
"""
_SPECIAL = {
    **{character: f"\\{character}" for character in "#%&{}"},
    # As codes of the typewriter font, which has the ASCII characters that the others lack.
    **{character: rf"\texttt{{\char{ord(character)}}}" for character in '\\^~"$'},
    **{character: f"${character}$" for character in "<>|"},
    **{"_": r"\_", "-": "-{}", "`": "{}`", "ß": r"\ss{}", "ø": r"\o{}", "æ": r"\ae{}"},
    **{"±": r"$\pm$", "\N{MULTIPLICATION SIGN}": r"$\times$", "≤": r"$\le$", "≥": r"$\ge$"},
    **{"\N{EN DASH}": "--", "\N{EM DASH}": "---", "\N{MINUS SIGN}": "$-$"},
}
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0308\u030a\u030c\u0327", "`'^~=\"rvc", strict=True)
)
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
MAX_CELL = 200  # characters, beyond which a table would soon be wider than TeX allows


def latex_table(header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int) -> str:
    """The first `text_columns` are aligned left. The rest hold numbers, and are aligned right."""

    def line(cells: Sequence[str], texts: int) -> str:
        written = [*map(escaped, cells[:texts]), *map(_with_minus_signs, cells[texts:])]
        # In braces, or the end of the line before would take a leading [ or * for its own.
        return " & ".join(f"{{{cell}}}" for cell in written) + r" \\"

    columns = "l" * text_columns + "r" * (len(header) - text_columns)
    characters = sum(
        min(max(map(len, each)), MAX_CELL) + 3 for each in zip(header, *rows, strict=True)
    )
    page = _FRAME.replace("ROWS", f"{min(1.5 + len(rows) / 6, 200):.1f}")
    return "\n".join(
        [
            page.replace("WIDTH", f"{min(1 + characters / 13, 200):.1f}")
            + rf"\begin{{tabular}}{{{columns}}}",
            *(r"\hline", line(header, len(header)), r"\hline"),
            *(line(row, text_columns) for row in rows),
            *(r"\hline", r"\end{tabular}%", "\\endpolatable\n"),
        ]
    )


def escaped(text: str) -> str:
    """`text` in ASCII. A character that plain LaTeX cannot set appears as its code point."""
    text = " ".join(unicodedata.normalize("NFC", text).split())
    return "".join(map(_character, text if len(text) <= MAX_CELL else f"{text[:MAX_CELL]}..."))


def _character(character: str) -> str:
    letter, *marks = unicodedata.normalize("NFD", character)
    if character in _SPECIAL:
        return _SPECIAL[character]
    if character.isascii() and character.isprintable():
        return character
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    if character in _GREEK:
        name = unicodedata.name(character).split()[-1].lower().replace("lamda", "lambda")
        return f"$\\{name if character.islower() else name.title()}$"
    return f"[U+{ord(character):04X}]"


def _with_minus_signs(cell: str) -> str:
    return escaped(re.sub(r"-(?=\d)", "\N{MINUS SIGN}", cell))
