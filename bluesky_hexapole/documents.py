"""How a magnet's samples are laid out in Bluesky documents, and the one way to read them back.

A stepped run has one event a point. A hardware-timed run has one event a block: a fixed-shape array
of which the first rows are valid. Both read back as the same named columns.
"""

import json
import re
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from event_model import DocumentRouter

from .arrays import Array

BLOCK_ROWS = 256
PATH_KEY = "field_path"
"""The start document's description of the planned path, in runs of our own plans."""

FIELD = ("field_x", "field_y", "field_z")
WANTED = ("wanted_x", "wanted_y", "wanted_z")
HALL = ("hall_a", "hall_b", "hall_c")
DRIVE = ("drive_a", "drive_b", "drive_c")
LABELS = (
    *("cycle", "lead_in", "discard", "loop", "branch", "signed_field"),
    *("degaussed", "pass", "finished"),
)
"""Columns that the analysis interprets wherever they exist, so no other device may supply them."""
FOREIGN_PREFIX = "data."
"""Prepended to another device's data key that would collide with one of the magnet's columns."""

_STATE = (*WANTED, "uncertainty", *HALL, *DRIVE, "temperature_a", "temperature_b", "temperature_c")
# The column of each axis's position, when the whole magnet is read.
_AXES = dict(zip("xyz", FIELD, strict=True)) | {
    axis: axis for axis in ("magnitude", "theta", "phi", "along")
}

Columns = dict[str, Array]


def stack(columns: Any, names: Sequence[str]) -> Array:
    """Named columns, of a mapping or a DataFrame, side by side."""
    return np.column_stack([columns[name] for name in names])


def name_foreign_column(key: str, reserved: Container[str]) -> str:
    """Return the column name of another device's data `key`, which is never in `reserved`.

    A reserved name gets `FOREIGN_PREFIX`. So does a key that already has the form of such a
    result, which keeps the names of any two keys distinct.
    """
    is_reserved = re.sub(f"^({re.escape(FOREIGN_PREFIX)})*", "", key) in reserved
    return FOREIGN_PREFIX + key if is_reserved else key


def find_detector_column(key: str, columns: Container[str]) -> str:
    """Return the name under which `columns` holds the detector's data `key`."""
    return FOREIGN_PREFIX + key if FOREIGN_PREFIX + key in columns else key


@dataclass(frozen=True)
class Layout:
    """Where one stream keeps a magnet's samples, and the readings of other devices."""

    magnet: str
    """What its keys begin with: the magnet's name, or that of the axis that it was read through."""
    units: dict[str, str]
    """The unit of every column, by name, in order."""
    keys: dict[str, str] | None
    """The data key of each column in a stepped stream; None in a stream of blocks."""
    settings: dict[str, Any]
    """The magnet's configuration, without the magnet's name in the keys."""
    foreign: frozenset[str] = frozenset()
    """The columns of a stepped stream that hold other devices' readings."""
    non_numeric: frozenset[str] = frozenset()
    """The `foreign` columns that are described as text or arrays."""
    axes: dict[str, str] = field(default_factory=dict)
    """The column of each axis that a stepped stream has read, by the axis's attribute name."""

    @property
    def frame(self) -> Array:
        """The matrix that turns sample vectors into the magnet's; rows times it turn them back."""
        return np.array(json.loads(self.settings["frame_data"]), float)

    @classmethod
    def of(
        cls,
        descriptor: Mapping[str, Any],
        magnet: str | None = None,
        start: Mapping[str, Any] | None = None,
    ) -> Layout | None:
        """Return the layout of `magnet`, or None if the stream has not read it.

        By default `magnet` is that of the plan in the `start` document, or else the first one read.
        """
        start, readers = start or {}, _find_readers(descriptor)
        magnet = magnet or start.get(PATH_KEY, {}).get("magnet")
        readers = [reader for reader in readers if reader.magnet == (magnet or readers[0].magnet)]
        if not readers:
            return None
        reader = min(readers, key=lambda reader: len(reader.name))
        if not reader.has_blocks:
            return cls._from_points(descriptor, reader, readers)
        units, detectors = json.loads(reader.settings["columns"]), start.get("detectors") or ()
        # A sweep refuses a detector that is named like one of its columns, but not like a label
        # that only other plans have.
        units = {
            name_foreign_column(name, LABELS) if name in detectors else name: unit
            for name, unit in units.items()
        }
        return cls(reader.name, units, None, reader.settings)

    @classmethod
    def _from_points(
        cls, descriptor: Mapping[str, Any], reader: _Reader, readers: list[_Reader]
    ) -> Layout:
        data_keys = descriptor["data_keys"]
        axis_keys = {key: axis for each in readers for key, axis in each.axis_keys.items()}
        own = {key: key for key in axis_keys} | reader.column_names
        # Each axis that was read repeats the magnet's whole state under its own name.
        omitted = {
            key for each in readers for key in (*each.column_names, f"{each.name}_hall_path")
        }
        reserved = {"time", *LABELS, *own.values()}
        foreign = {
            key: name_foreign_column(key, reserved)
            for key, data_key in data_keys.items()
            if key not in own and key not in omitted and not data_key.get("external")
        }
        names = own | foreign
        keys = {names[key]: key for key in data_keys if key in names}
        units = {name: data_keys[key].get("units") or "" for name, key in keys.items()}
        non_numeric = (name for key, name in foreign.items() if not _is_number(data_keys[key]))
        return cls(
            reader.name,
            {"time": "s"} | units,
            keys,
            reader.settings,
            frozenset(foreign.values()),
            frozenset(non_numeric),
            {axis: own[key] for key, axis in axis_keys.items()},
        )

    def columns(
        self, data: Mapping[str, Any], time: Sequence[float], with_foreign: bool = True
    ) -> Columns:
        """Return the numeric columns, as floats, of the events in an event page's `data`."""
        if self.keys is not None:
            omitted = self.non_numeric if with_foreign else self.foreign
            return {"time": np.asarray(time, float)} | {
                name: np.asarray(data[key], float)
                for name, key in self.keys.items()
                if name not in omitted
            }
        blocks = np.asarray(data[f"{self.magnet}_block"], float)
        valid = np.arange(blocks.shape[1]) < np.asarray(data[f"{self.magnet}_rows"])[:, None]
        return dict(zip(self.units, blocks[valid].T, strict=True))


class _Reader(NamedTuple):
    """A magnet, or one of its axes, through which a stream has read the magnet's state."""

    name: str
    magnet: str
    settings: dict[str, Any]
    has_blocks: bool
    column_names: dict[str, str]
    """By data key."""
    axis_keys: dict[str, str]
    """The axis that each data key holds the position of."""


def _find_readers(descriptor: Mapping[str, Any]) -> list[_Reader]:
    keys = (key for key in descriptor["data_keys"] if key.endswith("_hall_path"))
    readers = (_parse_reader(key.removesuffix("_hall_path"), descriptor) for key in keys)
    return [
        reader
        for reader in readers
        if reader.has_blocks or "uncertainty" in reader.column_names.values()
    ]


def _parse_reader(name: str, descriptor: Mapping[str, Any]) -> _Reader:
    """Select keys by both name and owning device, since another device can share the prefix."""
    owners = dict.fromkeys(descriptor["data_keys"]) | {
        key: device for device, keys in descriptor.get("object_keys", {}).items() for key in keys
    }
    owner = owners[f"{name}_hall_path"]

    def select_keys(prefix: str, suffixes: Iterable[str], device: str | None) -> dict[str, str]:
        candidates = {f"{prefix}_{suffix}": suffix for suffix in suffixes}
        return {key: candidates[key] for key in candidates if owners.get(key, "") in (device, None)}

    settings = {
        key.removeprefix(f"{name}_"): value
        for device, configuration in descriptor.get("configuration", {}).items()
        for key, value in configuration["data"].items()
        if key.startswith(f"{name}_") and owner in (device, None)
    }
    # Only an axis, such as `hexapole_x`, stores the field under keys of its own.
    column_names = select_keys(name, FIELD, owner)
    magnet = name.rpartition("_")[0] if column_names else name
    axis_keys = select_keys(magnet, _AXES, owner)
    if not column_names:
        column_names = {key: _AXES[axis] for key, axis in axis_keys.items()}
    column_names |= select_keys(name, _STATE, owner)
    column_names |= select_keys(name, (*LABELS, "angle"), f"{name}_labels")
    has_blocks = "columns" in settings and f"{name}_block" in owners
    return _Reader(name, magnet, settings, has_blocks, column_names, axis_keys)


def _is_number(data_key: Mapping[str, Any]) -> bool:
    return data_key["dtype"] in ("number", "integer", "boolean") and not data_key["shape"]


class FieldCallback(DocumentRouter):
    """A callback that is given a magnet's samples as columns, whether live or replayed.

    It follows the primary stream. A subclass that overrides `start` calls this one first.
    """

    def __init__(self, magnet: str | None = None) -> None:
        super().__init__()
        self.magnet = magnet
        self.path: dict[str, Any] = {}
        self.layout: Layout | None = None
        self._start: Mapping[str, Any] = {}
        self._descriptors: set[str] = set()

    def samples(self, columns: Columns) -> None:
        """Take the next samples of the run."""

    def start(self, doc: Any) -> None:
        self._start, self.path = doc, doc.get(PATH_KEY, {})
        self.layout = None
        self._descriptors = set()

    def descriptor(self, doc: Any) -> None:
        layout = Layout.of(doc, self.magnet, self._start)
        if layout and doc.get("name") == "primary":
            self.layout = layout
            self._descriptors.add(doc["uid"])

    def event_page(self, doc: Any) -> Any:
        if self.layout and doc["descriptor"] in self._descriptors:
            self.samples(self.layout.columns(doc["data"], doc["time"]))
