"""A table in LaTeX that needs no package, and compiles whatever its cells hold."""

import re
import unicodedata
from collections.abc import Mapping, Sequence

# `\@nodocument` is `\relax` once a document has begun. The page is for looking at the table alone.
_FRAME = r"""% This file compiles by itself, and a paper can \input it.
\expandafter\ifx\csname @nodocument\endcsname\relax \let\endpolatable\relax \else
  \documentclass{article} \pagestyle{empty} \oddsidemargin-0.9in \topmargin-1.3in
  \textwidth=200in \textheight=200in \def\endpolatable{\end{document}}
  \ifdefined\pdfpagewidth \pdfpagewidth=WIDTHin \pdfpageheight=HEIGHTin \fi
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


def latex_table(header: Sequence[str], sections: Mapping[str, Sequence[Sequence[str]]]) -> str:
    """Rows of a name and then numbers, under each title that is not empty.

    To fit a page, what a number has in brackets goes below it, and so does the end of a heading.
    """
    lines = [_line([escaped(header[0]), *map(_heading, header[1:])])]
    for title, rows in sections.items():
        lines.append(r"\hline\noalign{\smallskip}")
        if title:
            lines.append(rf"\multicolumn{{{len(header)}}}{{l}}{{\itshape {escaped(title)}}} \\")
        lines += [_line([escaped(name), *map(_number, cells)]) for name, *cells in rows]
    names = [*sections, *(row[0] for rows in sections.values() for row in rows)]
    width = 0.1 * max(len(escaped(name)) for name in names) + 1.2 * len(header)
    page = _FRAME.replace("WIDTH", f"{min(width, 200):.1f}")
    page = page.replace("HEIGHT", f"{min(0.6 + len(lines) / 3, 200):.1f}")
    begin = rf"{{\small\tabcolsep4pt \begin{{tabular}}{{l{'r' * (len(header) - 1)}}} \hline"
    return page + "\n".join([begin, *lines, r"\hline \end{tabular}}\endpolatable", ""])


def _line(cells: Sequence[str]) -> str:
    # In braces, or the end of the line before would take a leading [ or * for its own.
    return " & ".join(f"{{{cell}}}" for cell in cells) + r" \\"


def _heading(text: str) -> str:
    return _stacked(*map(escaped, re.split(r"(?<=_)|(?= )", text, maxsplit=1)))


def _number(cell: str) -> str:
    first, *rest = map(escaped, re.sub(r"-(?=\d)", "\N{MINUS SIGN}", cell).split(" ", 1))
    return _stacked(first, *(rf"\scriptsize {each}" for each in rest))


def _stacked(first: str, second: str = "") -> str:
    if not second:
        return first
    return rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{{{first}}}\\{{{second}}}\end{{tabular}}"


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
