"""Recordings in files."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from ..documents import DRIVE, FIELD, HALL, stack
from ..errors import DataError
from ..tables import TIME, open_table
from ..tables.columns import ColumnSpec, Request
from ..tables.conversion import convert_table
from ..tables.writing import HDF5_SUFFIXES, title, write_hdf5, write_text
from .recording import Recording

_FIELD = ColumnSpec("field", "mT", ("reference", "ref", "field", "B", ""), "xyz")
_SPECS = (
    TIME,
    ColumnSpec("hall", "V", ("hall", "hall probe", "V hall", "hall voltage"), "abc"),
    _FIELD,
    ColumnSpec("drive", "V", ("drive", "V drive", "drive voltage"), "abc", required=False),
    ColumnSpec("degaussed", "", ("degaussed",), required=False),
)
_UNITS = {name: spec.unit for spec in _SPECS for name in spec.components}


def read_recording(path: str | os.PathLike[str], columns: Any, units: Any) -> Recording:
    """See `Recording.read`."""
    request = Request(_SPECS, (columns, units))
    with open_table(path, request) as source:
        table = convert_table(source, request)
    keys = {key for header in source.headers for key in header.keys}
    exported = {"uncertainty", "fieldx"} <= keys
    if exported and not keys & {"referencex", "refx"} and not request.has_explicit_columns(_FIELD):
        raise DataError(
            f"{path} is an exported run with no reference_x column. Its field was estimated from "
            "the Hall probes, so it cannot calibrate them. If the reference probe has another "
            "name, give it with the columns option."
        )
    marks = table.get("degaussed", np.zeros(0))
    if (bad := np.flatnonzero((marks != 0) & (marks != 1))).size:
        raise DataError(
            f"In {path}, degaussed is {marks[bad[0]]:g} in row {bad[0] + 1} of the numbers; it "
            "must be 0 or 1."
        )
    return Recording(
        time=table["time"].copy(),  # it may be a view of a memory-mapped file
        hall=stack(table, HALL),
        field=stack(table, FIELD),
        drive=stack(table, DRIVE) if DRIVE[0] in table else None,
        degaussed=np.flatnonzero(marks).tolist(),
        source=Path(path).name,
    )


def write_recording(recording: Recording, path: str | os.PathLike[str]) -> None:
    """See `Recording.write`. The file appears whole or not at all."""
    path = Path(path).expanduser()
    columns = {"time": recording.time}
    for names, values in (
        (HALL, recording.hall),
        (FIELD, recording.field),
        (DRIVE, recording.drive),
    ):
        if values is not None:
            columns |= dict(zip(names, values.T, strict=True))
    if recording.degaussed:
        columns["degaussed"] = np.isin(np.arange(len(recording)), recording.degaussed).astype(float)
    if path.suffix.lower() in HDF5_SUFFIXES:
        write_hdf5(path, columns, _UNITS, {"recording_format": 1})
    else:
        delimiter = "\t" if path.suffix.lower() == ".tsv" else ","
        # Arrow would put each title in quotes.
        titles = delimiter.join(title(name, _UNITS[name]) for name in columns)
        write_text(path, columns, f"{titles}\n", delimiter, titled=False)
