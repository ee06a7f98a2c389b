"""Read one run from a Tiled server.

Documents are rebuilt here from the stored tables and arrays. Tiled's own replay needs a plug-in on
the server, sends every number as text, and turns NaN into None.
"""

import heapq
from bisect import bisect_right
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from itertools import batched
from typing import Any

import numpy as np
import pandas as pd
from bluesky_tiled_plugins.exporters import build_descriptor_docs
from tiled.client.container import Container as TiledContainer

from ..errors import HexapoleError, StorageError
from ..serialization import plain
from ._run import Documents, Run
from ._server_keys import find_original_keys, rename_descriptor_keys, rename_event_keys

_BYTES_AT_ONCE = 2**24


@contextmanager
def translate_errors(location: str) -> Iterator[None]:
    """Raise any failure to read from the server at `location` as a StorageError."""
    try:
        yield
    except HexapoleError:
        raise
    except Exception as error:
        raise StorageError(f"Cannot read from {location}: {error!r}") from error


class ServerRun(Run):
    """A node of a Tiled container, with the metadata that it had when it was listed."""

    def __init__(self, node: Any, location: str) -> None:
        super().__init__(self._read_documents)
        self._node = node
        self._location = location
        self.uid: str = node.item["id"]
        start = node.metadata.get("start")
        self._has_start = isinstance(start, Mapping) and "uid" in start
        self.scan_id = start.get("scan_id") if self._has_start else None

    @cached_property
    def stop(self) -> Any:
        return plain(self._node.metadata.get("stop") or {})

    @property
    def spec_names(self) -> set[str]:
        return {spec.name for spec in self._node.specs}

    @property
    def access_tags(self) -> set[str]:
        return set(getattr(self._node, "access_tags", ()))

    def external(self, stream: str, key: str) -> Any:
        with translate_errors(self._location):
            return list(self._open_streams()[stream].get_part(key).read())

    def export_documents(self) -> Documents:
        """Yield every document, with the data of detectors' files inside the events.

        Only the server can read those files, and it does not keep the documents that name them.
        """
        with translate_errors(self._location):
            streams = [
                stream.read_documents(embed_external=True)
                for stream in self._open_streams().values()
            ]
            yield "start", self.start
            yield from heapq.merge(*streams, key=lambda pair: pair[1]["time"])
        if self.stop:
            yield "stop", self.stop

    def _open_streams(self) -> dict[str, _ServerStream]:
        notes = self._node.metadata.get("notes", ())
        return {
            name: _ServerStream(name, node, self.start["uid"], notes)
            for name, node in _list_children(self._node).items()
        }

    def _read_documents(self, names: Container[str] | None) -> Documents:
        if not self._has_start:
            raise StorageError(f"The node {self.uid!r} in {self._location} has no start document.")
        if names is None or "start" in names:
            yield "start", plain(self._node.metadata["start"])
        with translate_errors(self._location):
            streams = [
                stream.read_documents() if names is None else stream.list_descriptors()
                for stream in self._open_streams().values()
            ]
            yield from heapq.merge(*streams, key=lambda pair: pair[1]["time"])
        if self.stop:
            yield "stop", self.stop


class _ServerStream:
    """One event stream: a table of scalars, and a child node for each array."""

    def __init__(self, name: str, node: Any, run_uid: str, notes: Any) -> None:
        self._node = node
        self._label = f"stream {name!r} of run {run_uid[:8]}"
        self._descriptors = build_descriptor_docs(plain(node.metadata), name, run_uid)
        self._data_keys = self._descriptors[0]["data_keys"]
        self._original_keys = find_original_keys(self._descriptors[0], notes)

    @cached_property
    def _parts(self) -> dict[str, Any]:
        return _list_children(self._node)

    def get_part(self, key: str) -> Any:
        stored_keys = {original: stored for stored, original in self._original_keys.items()}
        return self._parts[stored_keys.get(key, key)]

    def list_descriptors(self) -> list[tuple[str, Any]]:
        return [
            ("descriptor", rename_descriptor_keys(descriptor, self._original_keys))
            for descriptor in self._descriptors
        ]

    def read_documents(self, embed_external: bool = False) -> Documents:
        """Return the descriptors and events. Data that cannot be embedded raises at once."""
        tables = [part.read() for part in self._parts.values() if part.structure_family == "table"]
        table = pd.concat(tables, axis=1, join="inner") if tables else pd.DataFrame()
        columns: dict[str, Any] = {}
        descriptors = self.list_descriptors()
        for key, data_key in self._data_keys.items():
            if key in table:
                columns[key] = _restore_integers(table[key], data_key)
            elif "external" not in data_key:
                columns |= {key: _read_rows(self._parts[key])} if key in self._parts else {}
            elif embed_external and (key in self._parts or tables):
                table = table if tables else self._make_index_table(self._parts[key].shape[0])
                columns[key], description = self._embed_external(key, len(table))
                for _, descriptor in descriptors:
                    embedded = descriptor["data_keys"][self._original_keys.get(key, key)]
                    del embedded["external"]
                    embedded.update(description)
        events = self._compose_events(table, columns) if len(table) else iter(())
        return _interleave_documents([descriptor for _, descriptor in descriptors], events)

    def _make_index_table(self, event_count: int) -> pd.DataFrame:
        """Stand in for the table of a stream that has external data and no events."""
        seq_nums = range(1, event_count + 1)
        return pd.DataFrame({"seq_num": seq_nums, "time": self._descriptors[0]["time"]})

    def _embed_external(self, key: str, event_count: int) -> tuple[Iterator[Any], dict[str, Any]]:
        """Return the value of external `key` in each event, and the updates to its description."""
        array: Any = self._parts.get(key)
        described_shape = self._data_keys[key]["shape"]
        row_count = array.shape[0] if array is not None and array.structure_family == "array" else 0
        # The server either stacks the events' arrays, or concatenates them on their first axis.
        is_concatenated = row_count > event_count and array.ndim == len(described_shape)
        rows_per_event = described_shape[0] if is_concatenated else 1
        if not row_count or row_count != event_count * rows_per_event:
            raise StorageError(
                f"Cannot copy {key!r} in {self._label}: the server has {row_count} array rows of "
                f"it for {event_count} events."
            )
        try:
            for index in (0, row_count - 1):
                array.read(slice(index, index + 1))
        except Exception as error:
            raise StorageError(
                f"Cannot copy {key!r} in {self._label}: the server cannot read its files: {error!r}"
            ) from error
        rows, shape = _read_rows(array), list(array.shape[1:])
        if is_concatenated:
            rows = map(np.stack, batched(rows, rows_per_event, strict=True))
            shape.insert(0, rows_per_event)
        scalar_type = {"b": "boolean", "i": "integer", "u": "integer", "U": "string"}
        dtype = "array" if shape else scalar_type.get(array.dtype.kind, "number")
        numpy_type = {} if array.dtype.names else {"dtype_numpy": array.dtype.str}
        return rows, {"dtype": dtype, "shape": shape} | numpy_type

    def _compose_events(self, table: pd.DataFrame, columns: dict[str, Any]) -> Iterator[Any]:
        stamps = [table.get(f"ts_{key}", table["time"]) for key in columns]
        # Arrays and the table are written in turn, so in a live or killed run either may be longer.
        rows = zip(table["seq_num"], table["time"], *columns.values(), *stamps, strict=False)
        for index, (seq_num, time, *row) in enumerate(rows):
            event = {
                "uid": f"{self._descriptors[0]['uid']}-{index}",
                "seq_num": seq_num,
                "time": time,
                "data": dict(zip(columns, row[: len(columns)], strict=True)),
                "timestamps": dict(zip(columns, row[len(columns) :], strict=True)),
                "filled": {},
            }
            yield rename_event_keys(event, self._original_keys)


def _list_children(node: Any) -> dict[str, Any]:
    container = TiledContainer(
        node.context, item=node.item, structure_clients=node.structure_clients
    )
    return dict(container.items())


def _interleave_documents(descriptors: list[Any], events: Iterator[Any]) -> Documents:
    """Yield each descriptor, followed by the events from its time up to the next descriptor's."""
    times = [descriptor["time"] for descriptor in descriptors]
    emitted = 1
    yield "descriptor", descriptors[0]
    for event in events:
        while emitted < bisect_right(times, event["time"]):
            yield "descriptor", descriptors[emitted]
            emitted += 1
        yield "event", event | {"descriptor": descriptors[emitted - 1]["uid"]}
    for descriptor in descriptors[emitted:]:
        yield "descriptor", descriptor


def _restore_integers(column: pd.Series, data_key: Mapping[str, Any]) -> pd.Series:
    if data_key["dtype"] != "integer" or column.dtype.kind != "f":
        return column
    return column.astype(int) if ((column % 1 == 0) & (column.abs() < 2**63)).all() else column


def _read_rows(array: Any) -> Iterator[Any]:
    if array.structure_family != "array":
        yield from array.read().tolist()
        return
    step = max(1, _BYTES_AT_ONCE // (array.dtype.itemsize * int(np.prod(array.shape[1:]))))
    for first in range(0, array.shape[0], step):
        yield from array[first : min(first + step, array.shape[0])]
