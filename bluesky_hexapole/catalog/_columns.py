"""A magnet's samples in a stored stream, gathered into whole columns."""

import reprlib
from collections.abc import Iterator
from itertools import groupby, islice
from typing import Any, NamedTuple

import numpy as np

from ..documents import Layout
from ..errors import DataError, RefusedError
from ._run import events
from ._values import split_rows, stack_values

_EVENTS_AT_ONCE = 128


class Stretch(NamedTuple):
    """Where a stretch of samples begins, and what estimating it anew needs."""

    row: int
    hall_path: str
    layout: Layout


def read_columns(
    header: Any, stream: str, magnet: str | None
) -> tuple[dict[str, Any], list[Stretch]]:
    """Return every column: the magnet's as floats, other devices' with their stored types."""
    # Growing in place keeps the memory to that of the result.
    buffers: dict[str, bytearray] = {}
    foreign: dict[str, list[Any]] = {}
    stretches: list[Stretch] = []
    rows = 0
    for layout, page in _pages(header, stream, magnet):
        if stretches and layout.units.keys() != stretches[0].layout.units.keys():
            raise DataError(f"The columns of {name_of(header)} change part of the way through.")
        data = {key: [event["data"][key] for event in page] for key in page[0]["data"]}
        sizes = [1] * len(page) if layout.keys else data[f"{layout.magnet}_rows"]
        for size, hall_path in zip(sizes, data[f"{layout.magnet}_hall_path"], strict=True):
            if hall_path or layout.keys or not stretches or layout is not stretches[-1].layout:
                stretches.append(Stretch(rows, hall_path, layout))
            rows += int(size)
        times = [event["time"] for event in page]
        for name, column in layout.columns(data, times, with_foreign=False).items():
            buffers.setdefault(name, bytearray()).extend(column.tobytes())
        for name, key in (layout.keys or {}).items():
            if name in layout.foreign:
                missing = None if name in layout.non_numeric else np.nan
                values = (missing if value is None else value for value in data[key])
                foreign.setdefault(name, []).extend(values)
    if not stretches:
        raise DataError(
            f"{name_of(header)} has no samples in a stream {stream!r}. "
            f"Its streams are {list(header.v2)}."
        )
    columns = {name: np.frombuffer(buffer) for name, buffer in buffers.items()}
    columns |= {name: split_rows(stack_values(values)) for name, values in foreign.items()}
    return {name: columns[name] for name in stretches[0].layout.units}, stretches


def _pages(header: Any, stream: str, magnet: str | None) -> Iterator[tuple[Layout, list[Any]]]:
    for descriptor, group in groupby(events(header.v2.documents(), stream), lambda pair: pair[0]):
        layout = Layout.of(descriptor, magnet, header.start)
        if layout is None:
            which = f"named {magnet!r} " if magnet else ""
            raise DataError(
                f"No magnet {which}was read in stream {stream!r} of {name_of(header)}. "
                "Its table() has what was."
            )
        while page := [event for _, event in islice(group, _EVENTS_AT_ONCE)]:
            yield layout, page


def check_run(header: Any) -> None:
    """Refuse what is easily given for a run: its number, its uid, a list of runs, a catalogue."""
    if not (hasattr(header, "start") and hasattr(header, "v2")):
        raise RefusedError(
            f"The run is {reprlib.repr(header)}, of type {type(header).__name__}; give one run "
            "from a catalogue, such as db[-1]."
        )


def name_of(header: Any) -> str:
    return f"scan {header.start.get('scan_id')} ({header.start['uid'][:8]})"
