"""A run as a file for other programs."""

import json
import os
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..documents import FOREIGN_PREFIX, Layout
from ..errors import RefusedError
from ..serialization import plain
from ..tables.writing import HDF5_SUFFIXES, check_destination, title, write_hdf5, write_text
from ._columns import check_run
from ._tidy import read_run
from ._values import split_rows, stack_values

FORMAT = 1

_FORMULA = r'[\s"]*[-=+@]'
_NUMBER = r"-[\d.]+(?:e[-+]?\d+)?"


def export_run(
    header: Any,
    path: str | os.PathLike[str],
    calibration: Any = None,
    stream: str = "primary",
    magnet: str | None = None,
    *,
    overwrite: bool = False,
) -> None:
    """Write a run's table, with units and metadata, as CSV or HDF5.

    Parameters
    ----------
    header, calibration, stream, magnet
        As for `read_run`. A stream with no magnet in it is written as its `table`.
    path
        Ends in .csv, .h5 or .hdf5. The file appears whole or not at all.
    overwrite
        Whether an existing file may be replaced.
    """
    check_run(header)
    path = Path(path).expanduser()
    if (suffix := path.suffix.lower()) not in (".csv", *HDF5_SUFFIXES):
        raise RefusedError(f"The file name {path.name!r} must end in .csv, .h5 or .hdf5.")
    check_destination(path)
    if path.exists() and not overwrite:
        raise RefusedError(f"{path} exists. Give another name, or ask to overwrite it.")
    events = header.v2[stream]
    layout = Layout.of(events.descriptors[0], magnet, header.start)
    if calibration is None and magnet is None and layout is None:
        table = _as_table(events)
    else:
        table = read_run(header, calibration, stream, magnet)
    metadata = {
        "export_format": FORMAT,
        "stream": stream,
        "estimated_anew": calibration is not None,
        **({"frame": layout.frame} if layout else {}),
        **{f"start.{key}": value for key, value in header.start.items()},
        **{f"stop.{key}": value for key, value in (header.stop or {}).items()},
    }
    write = _write_csv if suffix == ".csv" else _write_hdf5
    write(path, table, {key: _text(value) for key, value in metadata.items()})


def _as_table(events: Any) -> pd.DataFrame:
    """A row an event, without what detectors keep in files of their own."""
    data_keys = events.descriptors[0]["data_keys"]
    keys = (key for key, data_key in data_keys.items() if not data_key.get("external"))
    dataset = events.read(keys)
    arrays = {name: dataset[name].to_numpy() for name in ("time", *dataset)}
    table = pd.DataFrame({name: split_rows(array) for name, array in arrays.items()})
    table.attrs["units"] = {name: it.attrs.get("units", "") for name, it in dataset.items()}
    table.attrs["units"]["time"] = "s"
    return table


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(plain(value), ensure_ascii=False)


def _deduplicate_titles(titles: dict[str, str]) -> dict[str, str]:
    """Prepend `FOREIGN_PREFIX` to each title until it is unique. Shorter column names go first."""
    unique: dict[str, str] = {}
    for name in sorted(titles, key=len):
        candidate = titles[name]
        while candidate in unique:
            candidate = FOREIGN_PREFIX + candidate
        unique[candidate] = name
    return {name: candidate for candidate, name in unique.items()}


def _write_csv(path: Path, table: pd.DataFrame, metadata: dict[str, str]) -> None:
    units = table.attrs["units"]
    headings = _deduplicate_titles(
        {name: _inert(_clean(title(name, units[name]))) for name in table}
    )
    columns = {}
    for name, column in table.items():
        if column.dtype.kind not in "biuf":
            column = column.map(lambda value: _inert(_clean(_text(value))))
        columns[headings[name]] = column.astype(int) if column.dtype == bool else column
    comments = (_comment(f"{key}: {value}") for key, value in metadata.items())
    write_text(path, columns, "".join(f"# {comment}\n" for comment in comments))


def _inert(text: str) -> str:
    """A cell's text, which no spreadsheet will take for a formula, even one that splits at `;`."""
    return re.sub(rf"(?:^|(?<=[;\t\r\n]))(?={_FORMULA})", "'", text)


def _comment(text: str) -> str:
    """Text for one comment line, in which no cell starts a formula or opens a quotation."""
    text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    return re.sub(rf'(?<=[,;])(?!\s*{_NUMBER}[],}}])(?="|{_FORMULA})', "'", text)


def _write_hdf5(path: Path, table: pd.DataFrame, metadata: dict[str, str]) -> None:
    import h5py

    # HDF5 reads a slash as a path separator.
    datasets = _deduplicate_titles({name: _clean(name).replace("/", "%2F") for name in table})
    units = {datasets[name]: unit for name, unit in table.attrs["units"].items()}
    columns = {}
    for name, column in table.items():
        values = column.to_numpy()
        if values.dtype == object:
            values = stack_values(list(values))
        if values.dtype.kind not in "biufc":
            values = np.array([_clean(_text(value)) for value in column], h5py.string_dtype())
        columns[datasets[name]] = values
    attributes = {_clean(key): _clean(value) for key, value in metadata.items()}
    write_hdf5(path, columns, units, attributes)


def _clean(text: str) -> str:
    """Without the two things that a file's text cannot hold: NUL and lone surrogates."""
    return text.replace("\0", r"\x00").encode(errors="backslashreplace").decode()
