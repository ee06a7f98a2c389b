"""Stored runs back to tables, recordings and calibrations."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..documents import Layout
from ..errors import DataError, RefusedError
from ._columns import check_run, name_of, read_columns

# The models take a second to import, which reading a table should not wait for.
if TYPE_CHECKING:
    from ..calibration import Calibration, Recording

_LABELS = dict.fromkeys(("cycle", "loop", "branch"), int) | dict.fromkeys(
    ("lead_in", "discard", "degaussed"), bool
)
_GAP = 60.0  # s: between recordings that are joined


def read_run(
    header: Any,
    calibration: Calibration | str | os.PathLike[str] | None = None,
    stream: str = "primary",
    magnet: str | None = None,
) -> pd.DataFrame:
    """A sweep or a stepped run as a table, with one row a sample.

    Parameters
    ----------
    header
        A run, such as ``db[-1]``.
    calibration
        A Calibration or its file. The field is then estimated anew from the stored Hall volts.
    stream
        The event stream to read.
    magnet
        The device's name, in a run of several magnets.

    Returns
    -------
    pandas.DataFrame
        ``attrs["units"]`` has each column's unit. Another device's data key that collides with
        one of the magnet's columns has ``data.`` in front, as in ``data.theta``.
    """
    check_run(header)
    columns, stretches = read_columns(header, stream, magnet)
    for name, kind in _LABELS.items():
        if name in columns and np.array_equal(columns[name] % 1, np.zeros(len(columns[name]))):
            columns[name] = columns[name].astype(kind)
    if calibration is not None:
        from ._estimate import estimate_anew

        estimate_anew(columns, stretches, header.start, calibration)
    table = pd.DataFrame(columns, copy=False)
    table.attrs["units"] = dict(stretches[0].layout.units)
    return table


def read_recording(*headers: Any) -> Recording:
    """The Recording of one or more `calibrate` runs, to fit again.

    Several runs follow one another in the order given, with a gap in time between them. A run
    that was resumed brings the runs that it went on from. Give a list as ``*db[-2:]``.
    """
    from ..recorded import to_recording

    if not headers:
        raise DataError("Give at least one calibration run, as in read_recording(db[-1]).")
    _check_distinct_runs(headers)
    tables = []
    end = 0.0
    headers = _with_beginnings(headers)
    for header in headers:
        if (reference := header.start.get("reference")) is None:
            raise DataError(f"{name_of(header)} is not a calibration run.")
        table = read_run(header)
        table = table.rename(columns={f"{reference}_{a}": f"reference_{a}" for a in "xyz"})
        table["time"] += end
        end = table["time"].max() + _GAP
        tables.append(table)
    source = ", ".join(header.start["uid"] for header in headers)
    return to_recording(pd.concat(tables, join="inner"), "reference", source)


def _check_distinct_runs(headers: tuple[Any, ...]) -> None:
    """A run given twice would be in the held-out data too, and so understate the error."""
    seen = set()
    for header in headers:
        if isinstance(header, list):
            raise RefusedError("Give the runs one by one, as in read_recording(*db[-2:]).")
        check_run(header)
        if header.start["uid"] in seen:
            raise RefusedError(f"{name_of(header)} is given twice; give each run once.")
        seen.add(header.start["uid"])


def _with_beginnings(headers: tuple[Any, ...]) -> tuple[Any, ...]:
    given = {header.start["uid"] for header in headers}
    earlier = {
        uid: header.db[uid]
        for header in headers
        for uid in header.start.get("plan_args", {}).get("resume", ())
        if uid not in given
    }
    return (*(run for run in earlier.values() if "primary" in run.stream_names), *headers)


def read_calibration(header: Any, magnet: str | None = None) -> Calibration:
    """The Calibration that a `calibrate` run made, or else the one in force during a run.

    `magnet` is the device's name, in a run of several magnets.
    """
    from ..calibration import Calibration

    check_run(header)
    text = ""
    for descriptor in sorted(
        header.descriptors, key=lambda doc: (doc.get("name") == "calibration", doc["time"])
    ):
        if layout := Layout.of(descriptor, magnet, header.start):
            text = layout.settings.get("calibration_data", "")
    if not text:
        raise DataError(f"{name_of(header)} made no calibration and had no calibrated magnet.")
    return Calibration.from_text(text)
