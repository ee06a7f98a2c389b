"""Any path at all, from an array, a table or a file."""

import math
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from numbers import Integral
from typing import Any

import numpy as np
from bluesky.utils import MsgGenerator, plan

from ..arrays import Array, finite, number
from ..documents import FIELD
from ..errors import DataError, RefusedError
from ..paths import geometry
from ..tables import PATH_SPECS, TIME, convert_path, open_table
from ..tables.columns import Request
from ..tables.headers import Table, get_column_names
from .measuring import Method
from .metadata import described
from .protocols import Magnet, Metadata, PerStep, Vector

_REQUEST = Request([TIME._replace(required=False), *PATH_SPECS], None, ("time", *FIELD), FIELD)
_COUNTER_TITLE = re.compile(r"(?i)\W*(index|i|id|n|n[or]|number|point|step|row|unnamed.*)?\W*")


@plan
def follow_path(
    detectors: Sequence[Any],
    magnet: Magnet,
    path: Sequence[Vector] | str | os.PathLike[str],
    *,
    time: Sequence[float] | None = None,
    rate: float | None = None,
    stepped: bool = False,
    settle: float | None = None,
    per_step: PerStep = None,
    md: Metadata = None,
) -> MsgGenerator[str]:
    """Take the field through the given points, in straight lines.

    Parameters
    ----------
    detectors : list
        For a sweep, signals on the magnet's clock and flyers. If `stepped`, any detectors.
    magnet : Hexapole
    path : array, table or file name
        Rows of x, y, z in mT; rows of time, x, y, z; or a file of either. The columns of a file,
        a DataFrame, a dict or a structured array are found by name and unit, and time is optional.
    time : list, optional
        Seconds at which to pass each point. Without times, the path is taken at `rate`.
    rate : float, optional
        In mT/s. If the path has times, this is the rate of the lead-in alone.
    stepped : bool
        Stop at each point and read the detectors, ignoring any times.
    settle : float, optional
        Seconds to wait at each point.
    per_step : callable, optional
        Bluesky's hook, ``per_step(detectors, step, pos_cache)``.
    md : dict, optional
    """
    if not all(isinstance(name, Integral) for name in get_column_names(path)):
        path = _convert_named_table(path).tolist()  # which the start document can store
    md = described("follow_path", locals())
    times, field = _load_path(path, time, stepped)
    method = Method.choose(magnet, math.inf, rate, 1.0 if stepped else None, settle, per_step)
    whole = geometry.polyline(field, times, None if stepped else method.pace)
    if times is not None and not stepped:
        speeds = np.linalg.norm(np.diff(field, axis=0), axis=1) / np.diff(times)
        name = f"The path's rate after {times[speeds.argmax()]:g} s"
        number(speeds.max(), name, "mT/s", high=magnet.max_rate)
    return (yield from method.run(detectors, [whole], md))


def _convert_named_table(table: Any) -> Array:
    from ..tables.formats import open_named

    try:
        return convert_path(open_named(table), _REQUEST)
    except ValueError as error:
        raise RefusedError(f"Cannot read the path. {error}") from None


def _check_no_unrecognized_time(table: Table) -> None:
    """Reject a file that would be swept at `rate` although another column could be its time."""
    located = _REQUEST.locate_columns(table.headers)
    for index, header in enumerate(table.headers):
        values = np.zeros(2)
        if index not in located and not _COUNTER_TITLE.fullmatch(header.title):
            with suppress(DataError):  # a column of text
                values = table.read_columns({index: "time"}, [])[0][index]
        if (np.diff(values) > 0).all():
            raise DataError(
                f"It has no time column, but {header.title!r} increases like one. Name that "
                "column time, or remove it to sweep at `rate`."
            )


def _load_path(path: Any, time: Any, stepped: bool) -> tuple[Any, Any]:
    """Return the times in s, or None, and the fields in mT."""
    if isinstance(path, str | os.PathLike):
        with open_table(path, _REQUEST) as table:
            path = convert_path(table, _REQUEST)
            if path.shape[1] == 3 and time is None and not stepped:
                _check_no_unrecognized_time(table)
    rows = finite(path, "path", "mT")
    has_time = rows.ndim == 2 and rows.shape[1] == 4
    if has_time and hasattr(path, "m_as"):
        raise RefusedError(
            f"path has 4 columns, all in {path.units}. Give three, and the times as `time`."
        )
    own_time, field = (rows[:, 0], rows[:, 1:]) if has_time else (None, rows)
    if time is None:
        return own_time, field
    if own_time is not None:
        raise RefusedError("The path has times of its own; leave out `time`.")
    return finite(time, "time", "s"), field
