"""Find a text table's delimiter, header, units and first data row."""

import csv
import re
from statistics import mode

from ..errors import DataError
from ..units import get_base_unit
from .columns import Request
from .headers import Header, Scope, build_keys, check_limit, split_unit
from .numbers import ERROR_VALUE, is_value

MAX_COLUMNS = 1000
MAX_PREAMBLE_CELLS = 100_000
_COMMENT = rf'[ \t"]*+(?!{ERROR_VALUE})(?:#|%|//)'
_NO_ROW_NUMBER = r'(?![ \t"]*#(?:\w*\d\w*"?[\s,;|]| \d+"?[\t,;|]))'  # neither "#1" nor "# 1"
_THREE_NUMBERS = r'\d["\s,;|]++[-+.\d][\d.eE+-]*+["\s,;|]++[-+.\d]'
_WORD = re.compile(r"""(?:"[^"]*"|\S+)(?:\s+[(\[][^\s)\]]*[)\]](?!\S))?""")  # "Bx [G]" is one
_PREFIX = re.compile(r"(?i)^ *[#%/]* *(?:units?\s*[:=] *)?")
_ORIGIN_LABEL = re.compile(r"(?i)long name|units?|comments?")
type Rows = dict[int, list[str]]  # cells, by line index


class Layout:
    """The structure that the first `lines` of a file show."""

    def __init__(self, lines: list[str], request: Request) -> None:
        self._comment = _find_comment_pattern(lines)
        self.delimiter = _find_delimiter([line for line in lines if not self._comment.match(line)])
        rows = dict(enumerate(map(self.split_row, lines)))
        if not (data := {index: cells for index, cells in rows.items() if count_values(cells)}):
            reason = (
                f"has no row of numbers up to line {len(lines):,}" if any(lines) else "is empty"
            )
            raise DataError(f"It {reason}.")
        self.width = width = mode(map(len, reversed(data.values())))
        check_limit(width, MAX_COLUMNS, "columns")
        indices = [i for i in range(max(data)) if i not in data and re.search(r"\w", lines[i])]
        text = {index: self._split_text(lines[index]) for index in indices}
        check_limit(sum(map(len, text.values())), MAX_PREAMBLE_CELLS, "cells above the data")

        header = self._find_header(text, rows, min(data), request)
        if any(count_values(data[i]) >= max(min(4, width), width - 1) for i in data if i < header):
            raise DataError(f"Line {header + 1} is a header, but there are rows of data above it.")
        incomplete = [i for i, cells in rows.items() if len(cells) == width and is_value(cells[0])]
        self.first_row = min(index for index in (*data, *incomplete) if index > header)
        titles = text.pop(header, [""] * width)
        if header < 0 and _is_numbered_header(data):
            titles[0] = "" if rows[self.first_row][0] else "index"
            self.first_row += 1
        while not (titles[-1] or any(any(data[i][len(titles) - 1 :]) for i in data if i > header)):
            titles.pop()  # a delimiter at the end of each line adds no column
        preamble = {index: cells for index, cells in text.items() if index < self.first_row}
        self.headers = self._build_headers(titles, header, preamble, lines)

    def _build_headers(
        self, titles: list[str], header: int, preamble: Rows, lines: list[str]
    ) -> list[Header]:
        """Classify each `preamble` line as a row of units or a remark, which may label groups."""
        unit_rows, remarks, labels = list[list[str]](), dict[str, list[str]](), list[str]()
        for index, cells in preamble.items():
            is_next = (
                0 <= header < index and not unit_rows and self.split_row(lines[index]) == cells
            )
            if units := self.find_unit_row(lines[index], is_next):
                unit_rows.append(units)
            else:
                remarks[f"Line {index + 1}"] = [lines[index]]
                labels = cells if index < header and self.delimiter != " " else labels
        headers = []
        for column, title in enumerate(titles):
            own = {"units": [cells[column] for cells in unit_rows if column < len(cells)]}
            scopes = [(title, own), _find_group(labels, column), ("", remarks)]
            headers.append(Header(title, build_keys(title), scopes, header < 0 and not title))
        return headers

    def split_row(self, line: str) -> list[str]:
        """Split `line`, or return one empty cell for a comment."""
        return [""] if self._comment.match(line) else _split_line(line, self.delimiter)

    def find_unit_row(self, line: str, is_below_header: bool = False) -> list[str]:
        """Return the cells of `line` if it gives a unit for each column."""
        cells = self._split_text(line)
        is_aligned = len(cells) == self.width or (self.delimiter != " " and len(cells) > 1)
        if is_below_header and is_aligned:  # some units may be unknown or left out
            return cells if max(map(len, cells)) <= 4 or any(map(get_base_unit, cells)) else []
        for cells in (self._split_text(line, mark) for mark in self.delimiter + ", "):
            is_aligned = len(cells) >= min(self.width, max(4, self.width - 1))
            if is_aligned and _are_units(cells) and not any(cells[self.width :]):
                return cells
        return []

    def _split_text(self, line: str, delimiter: str = "") -> list[str]:
        """Split `line` without its comment mark and row label, which may be inside quotes."""
        first, *cells = _split_line(_PREFIX.sub("", line), delimiter or self.delimiter)
        if _ORIGIN_LABEL.fullmatch(first) and (first.lower() == "long name" or _are_units(cells)):
            return cells if len(cells) >= self.width else ["", *cells]
        return [_PREFIX.sub("", first), *cells]

    def _find_header(self, text: Rows, rows: Rows, first_row: int, request: Request) -> int:
        """Return the line with most known names, else the last that could be a header, else -1."""
        scores, fallback, is_below_units = {}, -1, False
        for index, cells in text.items():
            if len(cells) >= self.width / 2:
                headers = [Header(cell, build_keys(cell), []) for cell in cells]
                scores[index] = request.count_name_matches(headers)
            is_below_units |= fallback >= 0 and _are_units(cells)  # as Origin's comments are
            has_clue = any(split_unit(cell)[1] or cell.lower() in ("t", "time") for cell in cells)
            fits = self.width - sum(map(bool, cells)) in (0, 1) and (has_clue or any(rows[index]))
            if fits and index < first_row and not (is_below_units or _are_units(cells)):
                fallback = index
        best = max(scores, key=scores.__getitem__, default=-1)
        return best if scores.get(best, 0) >= 2 else fallback


def count_values(cells: list[str]) -> int:
    """Count the numbers in the first 100 cells, or return 0 if they are too few for a data row."""
    count = 0 if _ORIGIN_LABEL.fullmatch(cells[0]) else sum(map(is_value, cells[:100]))
    return count if count >= max(2, sum(map(bool, cells[:100])) / 3) else 0


def _split_line(line: str, delimiter: str) -> list[str]:
    """Split one line to classify it. The values of data rows come from pandas."""
    if delimiter == " ":
        return [word.strip('"') for word in _WORD.findall(line[:100_000])] or [""]
    cells = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip() for cell in cells] or [""]


def _find_comment_pattern(lines: list[str]) -> re.Pattern[str]:
    """If the first column is not numeric, "#1" is a row label and not a comment."""
    rows = [row for row in lines if re.search(_THREE_NUMBERS, row) and not re.match(_COMMENT, row)]
    is_numeric = any(re.match(r'[ \t"]*[-+.\d]', row) for row in rows[-3:])
    return re.compile(_COMMENT if is_numeric else _NO_ROW_NUMBER + _COMMENT)


def _find_delimiter(lines: list[str]) -> str:
    lines = [line for line in lines if line.strip()]
    sample = lines[-3:] + lines[len(lines) // 2 :: 1 + len(lines) // 40]  # below any titles
    counts = {m: sum(count_values(_split_line(line, m)) for line in sample) for m in "\t;|, "}
    # "0,5;1;2;3" also gives numbers when split at commas, so an earlier delimiter wins a near tie.
    return next(mark for mark, count in counts.items() if count >= 0.7 * max(counts.values()))


def _are_units(cells: list[str]) -> bool:
    filled_count = sum(map(bool, cells))  # a title such as "Sample,G" has one unit by chance
    unit_count = sum(bool(get_base_unit(cell)) for cell in cells)
    return unit_count >= max(1, min(3, filled_count), filled_count / 3)


def _is_numbered_header(data: Rows) -> bool:
    """Detect pandas' default header: 0,1,2,3, after an empty cell if the index was saved."""
    first, *rows = data.values()
    labels = [cell for cell in first if cell]
    if not rows or labels != [str(number) for number in range(len(labels))]:
        return False
    is_integer = [cells[0].lstrip("-").isdigit() for cells in rows]
    is_header = not first[0] or len(labels) > 4 or rows[0][0] == "0" or not any(is_integer)
    if not is_header and all(is_integer):  # pandas never mixes 1 and 0.5 in a column
        cause = f"Line {min(data) + 1}, {' '.join(labels)}, could be column numbers or data"
        raise DataError(f"{cause}. Put a header of names in its place or above it.")
    return is_header


def _find_group(labels: list[str], column: int) -> Scope:
    """Return the label above `column` in a two-row header, such as ``Field (G)`` above By."""
    starts = [index for index, label in enumerate(labels[: column + 1]) if label]
    if not starts or not any(labels[1:]) or any(map(is_value, labels)):
        return "", {}
    # A merged cell is saved in its first column, so nothing shows that it is wider than a vector.
    label, is_near = labels[starts[-1]], column <= starts[-1] + 2
    return (label, {}) if is_near else ("", {f"The label {label!r}": [split_unit(label)[1]]})
