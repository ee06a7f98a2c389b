"""What a plan has found out, stored as a small table in its run."""

import time
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from bluesky import plan_stubs as bps
from bluesky.utils import MsgGenerator

Row = Mapping[str, str | float]


class _Sheet:
    """Reads as one row at a time."""

    parent = None
    hints: ClassVar[dict[str, list[str]]] = {"fields": []}

    def __init__(self, name: str, row: Row, units: Mapping[str, str]) -> None:
        self.name, self.row, self._units = name, row, units

    def read(self) -> dict[str, Any]:
        now = time.time()
        return {key: {"value": value, "timestamp": now} for key, value in self.row.items()}

    def describe(self) -> dict[str, Any]:
        return {
            key: {
                "source": "plan",
                "dtype": "string" if isinstance(value, str) else "number",
                "shape": [],
                "units": self._units.get(key, ""),
            }
            for key, value in self.row.items()
        }


def store_findings(
    rows: Sequence[Row], units: Mapping[str, str], stream: str = "findings"
) -> MsgGenerator[None]:
    """An event for each row, so that ``db[-1].table("findings")`` is the table."""
    sheet = _Sheet(stream, rows[0], units)
    for sheet.row in rows:
        yield from bps.checkpoint()
        yield from bps.trigger_and_read([sheet], name=stream)


def tabulate(rows: Sequence[Row], columns: Mapping[str, str]) -> str:
    """Lines of text, with a column for each heading. Its value is a template for a row's cell."""
    cells = [list(columns), *([cell.format(**row) for cell in columns.values()] for row in rows)]
    cells = [["–" if "nan" in cell else cell for cell in line] for line in cells]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(map(str.ljust, line, widths, strict=True)).rstrip() for line in cells
    )
