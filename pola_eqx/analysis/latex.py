"""A table in LaTeX that needs no package, and compiles whatever its cells hold."""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence

from pola_eqx.analysis.words import in_lines

# `\@nodocument` is `\relax` once a document has begun.
_FRAME = r"""% This file compiles by itself, and a paper can \input it.
\expandafter\ifx\csname @nodocument\endcsname\relax \let\endpolatable\relax \else
  \documentclass{article} \pagestyle{empty} \def\endpolatable{\end{document}} \begin{document}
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
_WIDTH, _HEIGHT = 73, 42  # of the text of an `article`, in the table's digits and its lines
_HEADING, _GAP = 14, 1.8  # characters in a line of a heading, and between columns
_NAMES = 50, 28, 14  # characters in a line of a name: the most that leaves room for the numbers
_SMALLER = 0.8  # the width of the type of brackets and notes
_RULE = r"\hline\noalign{\smallskip}"

Sections = Mapping[str, Sequence[Sequence[str]]]


def latex_table(header: Sequence[str], sections: Sections, notes: Sequence[str] = ()) -> str:
    """Rows of a name and then numbers, under each title that is not empty, and then the `notes`.

    To fit a page, names and headings wrap, and what a number has in brackets goes below it. What
    still does not fit goes on in further tables.
    """
    rows = [row for own in sections.values() for row in own]
    fitting = (x for x in _NAMES if sum(_widths(header, rows, x)) <= _WIDTH)
    wrap_at = next(fitting, _NAMES[1])
    for_names, *widths = _widths(header, rows, wrap_at)
    tables = []
    for columns in _filled(dict(enumerate(widths, 1)), _WIDTH - for_names):
        width = max(for_names + sum(widths[column - 1] for column in columns), _WIDTH / 2)
        headings = [_stacked(_escaped_lines(header[x], _HEADING), "br") for x in columns]
        begin = rf"\noindent\begin{{tabular}}{{l{'r' * len(columns)}}} {_RULE}"
        for page in _pages(sections, wrap_at):
            tables.append(lines := [begin, _line([escaped(header[0]), *headings])])
            for title, own in page.items():
                lines += [_RULE, *_spanning(title, r"\itshape", columns, width)]
                lines += [_row(row, columns, wrap_at) for row in own]
            lines.append(_RULE)
        for note in notes if columns[-1] == len(widths) else ():
            tables[-1] += _spanning(note, r"\scriptsize", columns, width / _SMALLER)
    body = "\\par\\bigskip\n".join("\n".join([*lines, r"\end{tabular}"]) for lines in tables)
    return f"{_FRAME}{{\\small\\tabcolsep4pt\n{body}}}\\endpolatable\n"


def _widths(header: Sequence[str], rows: Sequence[Sequence[str]], wrap_at: int) -> list[float]:
    """Estimate each column's width."""

    def digits(text: str) -> float:  # points, commas, brackets and spaces are half as wide
        return len(text) - sum(map(text.count, ".,()[] ")) / 2 + text.count("-") / 2

    def number(cell: str) -> float:
        first, _, rest = cell.partition(" ")
        return max(digits(first), _SMALLER * digits(rest))

    names, *columns = zip(header, *rows, strict=True)
    widths = [max(digits(line) for name in names for line in in_lines(name, wrap_at))]
    for heading, *cells in columns:
        widths.append(max(*map(digits, in_lines(heading, _HEADING)), *map(number, cells)))
    return [width + _GAP for width in widths]


def _pages(sections: Sections, wrap_at: int) -> Iterator[Sections]:
    """Split the rows among pages, each of which repeats the titles that it needs."""
    rows, heights = [], {}
    for title, own in sections.items():
        for number, row in enumerate(own):
            lines = max(len(in_lines(row[0], wrap_at)), 1 + any(" " in cell for cell in row[1:]))
            heights[len(rows)] = lines + (0 if number else 1.5)
            rows.append((title, row))
    for numbers in _filled(heights, _HEIGHT):
        page = {}
        for title, row in map(rows.__getitem__, numbers):
            page.setdefault(title, []).append(row)
        yield page


def _filled(sizes: Mapping[int, float], room: float) -> Iterator[list[int]]:
    """Split the keys in order, into runs whose sizes fit the `room`."""
    run = []
    for key, size in sizes.items():
        if run and sum(sizes[each] for each in run) + size > room:
            yield run
            run = []
        run.append(key)
    yield run


def _escaped_lines(text: str, width: float) -> list[str]:
    return [escaped(line) for line in in_lines(text, int(width))]


def _spanning(text: str, style: str, columns: Sequence[int], width: float) -> list[str]:
    span = rf"\multicolumn{{{1 + len(columns)}}}{{l}}"
    return [rf"{span}{{{style} {line}}} \\" for line in _escaped_lines(text, width) if line]


def _row(row: Sequence[str], columns: Sequence[int], wrap_at: int) -> str:
    first, *rest = _escaped_lines(row[0], wrap_at)
    name = _stacked([first, *(rf"\enspace {line}" for line in rest)], "tl")
    return _line([name, *(_number(row[column]) for column in columns)])


def _line(cells: Sequence[str]) -> str:
    # In braces, or the end of the line before would take a leading [ or * for its own.
    return " & ".join(f"{{{cell}}}" for cell in cells) + r" \\"


def _number(cell: str) -> str:
    signed = "\N{EN DASH}" if cell == "-" else re.sub(r"-(?=\d)", "\N{MINUS SIGN}", cell)
    first, *rest = map(escaped, signed.split(" ", 1))
    return _stacked([first, *(rf"\scriptsize {each}" for each in rest)], "tr")


def _stacked(lines: Sequence[str], alignment: str) -> str:
    """Set lines in one cell. The `alignment` is t or b, and then l or r."""
    if len(lines) == 1:
        return lines[0]
    (row, side), body = alignment, r"\\".join(f"{{{line}}}" for line in lines)
    return rf"\begin{{tabular}}[{row}]{{@{{}}{side}@{{}}}}{body}\end{{tabular}}"


def escaped(text: str) -> str:
    """`text` in ASCII. A character that plain LaTeX cannot set appears as its code point."""
    return "".join(map(_character, " ".join(unicodedata.normalize("NFC", text).split())))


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
