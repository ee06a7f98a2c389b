"""Read tables of numbers from files or memory, and field paths from those tables."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ..arrays import Array
from ..documents import FIELD, stack
from ..errors import DataError
from .columns import ColumnSpec, Request
from .conversion import convert_table
from .headers import Table

_TIME_NAMES = ("time", "t", "elapsed time", "elapsed", "timestamp", "seconds", "X_Value", "wf time")
TIME = ColumnSpec("time", "s", _TIME_NAMES)
PATH_SPECS = (  # An exported run has the setpoint, "wanted", and the noisy estimate, "field".
    ColumnSpec("field", "mT", ("wanted", "field", "B", "H", "mu0 H", "μ0 H", ""), "xyz"),
    ColumnSpec("lead_in", "", ("lead in",), required=False),
)


@contextmanager
def open_table(path: str | os.PathLike[str], request: Request) -> Iterator[Table]:
    """Open a file of any supported format. Every failure is a `DataError` that names `path`."""
    from .formats import open_file

    try:
        if not (path := Path(path).expanduser()).is_file():
            raise DataError("It is not a file." if path.exists() else "There is no such file.")
        with ExitStack() as resources:
            yield open_file(path, request, resources)
    except DataError as error:
        raise DataError(f"Cannot read {path}. {error}") from None
    except Exception as error:  # the libraries' errors for damaged files have no common base
        raise DataError(f"Cannot read {path}. It is damaged or unsupported: {error}") from error


def read_path(
    path: str | os.PathLike[str],
    columns: Mapping[str, Any] | Sequence[str] | None = None,
    units: Mapping[str, str] | None = None,
) -> tuple[Array, Array]:
    """Read a field path, and return its times (N, in s, increasing) and fields (N×3, in mT).

    Parameters
    ----------
    path
        A text, xlsx, HDF5, NumPy, MATLAB, TDMS or Parquet file. With no header its columns are
        time, x, y and z. Of an exported run, the setpoints after the lead-in are read.
    columns : dict, optional
        The file's names or indices for ours: ``{"time": 0, "field": ["Bx", "By", "Bz"]}``.
    units : dict, optional
        For columns whose unit the file does not state: ``{"field": "G", "time": "ms"}``.
    """
    request = Request([TIME, *PATH_SPECS], (columns, units), ("time", *FIELD))
    with open_table(path, request) as table:
        rows = convert_path(table, request)
    return rows[:, 0], rows[:, 1:]


def convert_path(table: Table, request: Request) -> Array:
    """Return the rows after any lead-in: time, if `table` has it, then x, y and z."""
    columns = convert_table(table, request)
    first = int(np.argmin(columns["lead_in"])) if "lead_in" in columns else 0
    time = columns.get("time", np.zeros(0))
    for row in first + 1 + np.flatnonzero(np.diff(time[first:]) <= 0)[:1]:
        step = f"from {time[row - 1]:.15g} s to {time[row]:.15g} s"
        raise DataError(f"time goes {step} in data row {row + 1}. It must increase.")
    return stack(columns, [name for name in ("time", *FIELD) if name in columns])[first:]
