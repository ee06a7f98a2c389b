"""The representation of a table in every format, and the parsing of its column titles."""

import re
import unicodedata
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ..errors import DataError
from ..units import UNIT_WORD, get_base_unit

MAX_ROWS = 10_000_000
# In "Hall (A)" the letter is the probe's; in "drive_a (A)" it is a unit.
_LETTERED = re.compile(r"(?i)(.*[^abcxyz123\W_])?[\W_]*[(\[{][abcxyz][)\]}]")
_BRACKETED = re.compile(r"(.*?)\s*[(\[{]\s*(?:in )?([^()\[\]{}]*)[)\]}]")
_SUFFIXED = re.compile(rf"(?i)(.+?)(?: in |[\s_/,.-]{{1,3}})({UNIT_WORD})")
type Attributes = dict[str, list[str]]  # Comment lines and columns of text are attributes too.
type Scope = tuple[str, Attributes]  # the title and attributes of a column, a group or the file


class Header(NamedTuple):
    title: str
    keys: set[str]  # the normalized names that select this column
    scopes: list[Scope]  # the column's own, then those of its groups, the nearest first
    is_positional: bool = False


class Table(NamedTuple):
    """`read_columns(numeric, others)` returns arrays by index, and the text among the rows."""

    headers: list[Header]
    read_columns: Callable[[dict[int, str], list[int]], tuple[dict[int, Any], Attributes]]
    advice: str = ""  # appended to the error for a missing column


def check_limit(count: int, limit: int, noun: str) -> None:
    if count > limit:
        raise DataError(f"It has {count:,} {noun}; the limit is {limit:,}.")


def split_unit(title: str) -> tuple[str, str]:
    """Split ``Bx (mT)``, ``Bx [mT]``, ``Bx / mT`` or ``Bx_mT`` into a name and a unit."""
    if match := _BRACKETED.fullmatch(unicodedata.normalize("NFKC", title[:200])):
        return (title, "") if _LETTERED.fullmatch(match[0]) else (match[1], match[2].strip())
    match = _SUFFIXED.fullmatch(title[:200])
    return (match[1], match[2]) if match and get_base_unit(match[2]) else (title, "")


def normalize_name(name: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def build_keys(*parts: str) -> set[str]:
    """Return the normalized name that `parts` form, with and without their units."""
    names = [split_unit(part)[0] for part in parts]
    return {normalize_name("".join(parts)), normalize_name("".join(names))} - {""}


def get_column_names(table: Any) -> list[Any]:
    """Return the column names of a mapping, a structured array, a DataFrame or an Arrow table."""
    fields = getattr(getattr(table, "dtype", None), "names", None)
    names = table if isinstance(table, Mapping) else fields
    return list(names or getattr(table, "column_names", getattr(table, "columns", ())))
