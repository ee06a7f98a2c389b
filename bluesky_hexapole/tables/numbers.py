"""Numbers that pandas does not accept: thousands separators, typeset signs, dates and flags."""

import math
import re
import reprlib
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime

from ..errors import DataError

ERROR_VALUE = r"#(?:N(?:/?A|V|/[BD])\b|[A-Z/0]+[!?]|#+[,;\t]#)"  # as spreadsheets write them
_MISSING = rf"{ERROR_VALUE}.*|(?i:[+-]?(na[nt]|inf(inity)?|1[.,]#\w+)|<?n/?a>?|null)"
_DATE = r"\d{4}-\d\d-\d\d[T ]\d.*"
_TRANSLATION = str.maketrans("−–\uff0d\uff0edD\u00a0\u202f\u2009\u2019", "---.ee   '")
_PATTERNS = {
    mark: rf"[+-]?(?:(?:\d++(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?"
    rf"|[1-9]\d{{0,2}}(?:[{separator} ']\d{{3}})+(?:[{mark}]\d*)?)"
    for mark, separator in (".,", ",.")
}
_VALUE = re.compile("|".join([*_PATTERNS.values(), _DATE, _MISSING]))


def is_value(cell: str) -> bool:
    """Return whether `cell` is a number, a date or a marker for a missing number."""
    return bool(_VALUE.fullmatch(cell) or _VALUE.fullmatch(cell.translate(_TRANSLATION)))


def parse_candidates(cell: str) -> dict[str, float]:
    """Return the value of `cell` for each decimal mark with which it is a number."""
    cell = cell.translate(_TRANSLATION)
    marks = [mark for mark, pattern in _PATTERNS.items() if re.fullmatch(pattern, cell)]
    return {mark: float(re.sub(rf"[^\deE+{mark}-]", "", cell).replace(",", ".")) for mark in marks}


def infer_marks(cells: Iterable[str], delimiter: str) -> dict[str, str]:
    """Map the mark in an ambiguous cell, 1,234 or 1.234, to the decimal mark to parse it with."""
    # A decimal comma does not prove that a point groups thousands: some instruments mix marks.
    roles: dict[str, set[str]] = {".": set(), ",": set()}
    shapes = "\n".join(cells).translate(str.maketrans("23456789", "1" * 8))
    for cell in set(re.sub(r"\d{4,}", "1111", shapes).split("\n")):
        if len(candidates := parse_candidates(cell)) == 1:
            roles |= {mark: roles[mark] | set(candidates) for mark in roles if mark in cell}
    if "," not in roles[","] and delimiter != ";":
        roles[","] |= roles["."] if delimiter == "," else set()
        roles["."].add(".")
    return {mark: min(each) for mark, each in roles.items() if len(each) == 1}


def parse_number(cell: str, source: str, marks: dict[str, str], unit: str) -> float:
    """Return the finite value of `cell`, in a column with the base `unit`. A date is Unix time."""
    # A flag, which has no unit, may be written only in the rows where it is set.
    cell = cell.strip() or ("" if unit else "0")
    if unit == "s" and re.fullmatch(_DATE, cell):
        with suppress(ValueError):
            date = datetime.fromisoformat(cell)
            return date.replace(tzinfo=date.tzinfo or UTC).timestamp()
    candidates = parse_candidates({"true": "1", "false": "0"}.get(cell.lower(), cell))
    mark = marks.get("," if "," in cell else ".", "")
    values = {candidates[mark]} if mark in candidates else set(candidates.values())
    if len(values) > 1:
        raise DataError(
            f"{source} is {cell!r}, which could be {max(values):g} or {min(values):g}: the file "
            "has mixed decimal marks, or no other number shows the mark. Save it with decimal "
            "points, commas between the columns and no thousands separators."
        )
    if not math.isfinite(value := min(values, default=math.nan)):
        shown = reprlib.repr(cell) if cell else "empty"
        raise DataError(f"{source} is {shown}; it must be a finite number.")
    return value
