"""Read a delimited text table with pandas, and account for every line that is not a data row."""

import io
import re
import reprlib
from contextlib import suppress
from functools import partial
from typing import Any, TextIO

import numpy as np
import pandas as pd

from ..errors import DataError
from ..units import UNIT_WORD, get_base_unit
from .columns import Request
from .headers import MAX_ROWS, Attributes, Table, check_limit
from .layout import Layout, count_values
from .numbers import infer_marks, is_value, parse_number

SAMPLE_SIZE = 1024**2  # for the encoding, layout and decimal marks; also the limit of a line
CHUNK_SIZE = 2 * 1024**2
MAX_PREAMBLE_LINES = 1000


def open_text(file: TextIO, request: Request) -> Table:
    """Return the table in `file`, which is read in chunks and must stay open."""
    reader = _TextReader(file, request)
    return Table(reader.headers, reader.read_columns)


class _TextReader:
    def __init__(self, file: TextIO, request: Request) -> None:
        self._file, self._request, self._line_number = file, request, 1
        lines = self._read_chunk(SAMPLE_SIZE).split("\n")
        self._layout = layout = Layout(lines[: MAX_PREAMBLE_LINES + 2], request)
        self.headers, self._delimiter = layout.headers, layout.delimiter
        self._width, self._min_width = len(self.headers), min(len(self.headers), layout.width)
        self._preamble = {row for row in lines[: layout.first_row] if any(map(str.isalpha, row))}
        rows = lines[layout.first_row :]
        if self._delimiter == ",":  # only a quoted cell can have a comma
            rows = rows[:100] + [row for row in rows if '"' in row]
        cells = (cell for row in rows for cell in layout.split_row(row))
        self._marks = infer_marks(cells, self._delimiter)

    def read_columns(self, numeric: dict[int, str], others: list[int]) -> tuple[Any, Attributes]:
        self._numeric, self._text, self._footer = numeric, dict[str, list[str]](), ""
        capacity = min(self._file.seek(0, io.SEEK_END), MAX_ROWS)  # only written rows use memory
        values = np.empty((len(numeric), capacity))
        self._file.seek(0)
        for _ in range(self._layout.first_row):
            self._file.readline()
        self._line_number, row_count = self._layout.first_row + 1, 0
        words: dict[int, dict[str, None]] = {index: {} for index in others}
        while chunk := self._read_chunk(CHUNK_SIZE):
            has_text = self._footer or any(mark in chunk for mark in "#%/")
            if has_text or (frame := self._parse_plain(chunk)) is None:
                frame = self._parse_rows(self._select_rows(chunk))
            start, row_count = row_count, row_count + len(frame)
            check_limit(row_count, MAX_ROWS, "rows or more")
            values[:, start:row_count] = frame[list(numeric)].to_numpy().T
            for index in (i for i in others if i in frame and frame[i].dtype.kind == "O"):
                words[index] |= dict.fromkeys(frame[index].unique()[:100])
            self._line_number += chunk.count("\n")
        for index, cells in words.items():
            self._add_text_column(index, [cell for cell in map(str, cells) if cell[:1].isalpha()])
        return dict(zip(numeric, values[:, :row_count], strict=True)), self._text

    def _add_text_column(self, index: int, words: list[str]) -> None:
        title = self.headers[index].title
        if title.lower() in ("unit", "units") and not any(map(get_base_unit, words)):
            title += f" of {self.headers[index - 1].title}"  # whatever unknown unit it has
        self._text[f"Column {index}, {title!r},"] = words

    def _read_chunk(self, size: int) -> str:
        """Read `size` characters and the rest of the last line."""
        chunk = self._file.read(size) + self._file.readline(SAMPLE_SIZE + 1)
        check_limit(len(chunk) - size, SAMPLE_SIZE, "characters or more in one line")
        if "\0" in chunk:
            number = self._line_number + chunk.count("\n", 0, chunk.index("\0"))
            cause = f"Line {number} has a NUL character, so it is not text or a supported format"
            raise DataError(f"{cause}. UTF-16 needs a byte order mark.")
        return chunk.removeprefix("\ufeff").removesuffix("\x1a")

    def _read_csv(self, text: str, **options: Any) -> Any:
        options |= {"sep": self._delimiter.replace(" ", r"\s+"), "skipinitialspace": " " in text}
        return pd.read_csv(io.BytesIO(text.encode()), na_filter=False, low_memory=False, **options)

    def _parse_plain(self, text: str) -> Any:
        """Parse complete rows of plain numbers. Return None if `text` has anything else."""
        # With no proven decimal mark, a mark that no cell has sends fractions to `parse_number`.
        decimal = next((mark for mark in ".," if self._marks.get(mark) == mark), "\a")
        with suppress(ValueError, KeyError):
            dtypes = dict.fromkeys(self._numeric, float)
            frame = self._read_csv(text, header=None, dtype=dtypes, decimal=decimal)
            # pandas pads a short row, so the last cell or the delimiter count must show it whole.
            is_valid = frame[self._min_width - 1].ne("").all() or (
                self._delimiter != " " and text.count(self._delimiter) == frame.size - len(frame)
            )
            is_valid &= '"' not in text or len(frame) == text.count("\n")  # no merged lines
            is_valid &= all(frame[index].eq("").all() for index in frame.columns[self._width :])
            if is_valid and np.isfinite(frame[list(dtypes)].to_numpy()).all():
                return frame
        return None

    def _parse_rows(self, rows: dict[int, str]) -> Any:
        """Parse `rows`, keyed by line number, cell by cell if they are not plain."""
        if (frame := self._parse_plain(text := "\n".join([*rows.values(), ""]))) is not None:
            return frame
        names = self._delimiter.join(map(str, indices := range(self._width)))
        frame = self._read_csv(f"{names}\n{text}", dtype=object, index_col=False, usecols=indices)
        frame.columns = indices
        for index, name in self._numeric.items():
            parse = partial(parse_number, marks=self._marks, unit=self._request.specs[name].unit)
            cells = zip(rows, frame[index], strict=True)
            frame[index] = [parse(cell, f"Line {number}: {name}") for number, cell in cells]
        return frame

    def _select_rows(self, chunk: str) -> dict[int, str]:
        """Return the data rows by line number. Other text may only follow the last of them."""
        rows = {}
        for number, line in enumerate(chunk.split("\n"), self._line_number):
            line = line.replace('"', "") if line.count('"') % 2 else line  # it would merge lines
            if line in self._preamble:  # a repeated header
                continue
            cells = self._layout.split_row(line)
            if not (is_value(cells[0]) or count_values(cells) or self._is_marker_row(cells)):
                self._skip_line(line, number, cells)
            elif self._footer:
                advice = "Start a comment with #, and keep a quoted cell on one line."
                raise DataError(f"{self._footer} is not a row of numbers. {advice}")
            elif any(cells[self._width :]) or (len(cells) < self._min_width and "\t" not in line):
                cause = f"Line {number} has {len(cells)} cells, but the table has {self._width}."
                raise DataError(f"{cause} Decimal commas need semicolons or tabs between columns.")
            else:
                rows[number] = line
        return rows

    def _skip_line(self, line: str, number: int, cells: list[str]) -> None:
        """Record where the footer starts, and keep a line that names a unit as a remark."""
        if any(map(str.isalnum, "".join(cells))) and not self._footer:
            self._footer = f"Line {number}, {reprlib.repr(line)},"
        if any(map(get_base_unit, re.findall(UNIT_WORD, line))):
            if self._layout.find_unit_row(line):
                raise DataError(f"Line {number}, {line!r}, changes the units. Split the file.")
            self._text[f"Line {number}"] = [line]

    def _is_marker_row(self, cells: list[str]) -> bool:
        """Detect one word in every numeric column, such as OVLD, but not a rule such as -----."""
        marker, *others = [(cells + [""] * self._width)[index] for index in self._numeric]
        return set(others) == {marker} and not re.fullmatch(r"([-=_:+*~]{3,})?", marker)
