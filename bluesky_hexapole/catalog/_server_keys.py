"""Rename data keys that would collide in a Tiled table, and restore their names on reading.

A stream's table has the columns `time`, `seq_num`, one for each key and one for each key's
timestamp, `ts_` + key. Column names are compared in lower case.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any

_ORIGINAL_KEY = "original_key"
"""The entry of a renamed key's description that holds the name it was emitted with."""


def choose_server_keys(data_keys: Mapping[str, Any]) -> dict[str, str]:
    """Return a new name, with underscores appended, for each key in `data_keys` that collides."""
    # An array is stored as a sibling of the table, which is named "internal".
    used, renames = {"time", "seq_num", "internal"}, {}
    # Detectors' files refer to external keys by name, so those keep theirs. Any other key that
    # does not need a suffix keeps its name, because the longest keys choose first.
    for key in sorted(data_keys, key=lambda key: ("external" not in data_keys[key], -len(key))):
        name = key
        while "external" not in data_keys[key] and used & {name.lower(), f"ts_{name.lower()}"}:
            name = renames[key] = f"{name}_"
        used |= {name.lower(), f"ts_{name.lower()}"}
    return renames


def encode_descriptor(descriptor: Mapping[str, Any], renames: Mapping[str, str]) -> dict[str, Any]:
    """Return `descriptor` with `renames` applied, and recorded for `find_original_keys`."""
    encoded = rename_descriptor_keys(descriptor, renames)
    for key, name in renames.items():
        encoded["data_keys"][name][_ORIGINAL_KEY] = key
    return encoded


def find_original_keys(descriptor: Mapping[str, Any], notes: Iterable[str]) -> dict[str, str]:
    """Return the emitted name of each stored key that was renamed.

    Bluesky's `TiledWriter` records its own renaming only in the run's `notes`.
    """
    pattern = f"Renamed data_key '(.+)' to '(.+)' in stream {re.escape(descriptor['name'])}"
    matches = (re.fullmatch(pattern, note) for note in notes)
    return {match[2]: match[1] for match in matches if match} | {
        name: data_key[_ORIGINAL_KEY]
        for name, data_key in descriptor["data_keys"].items()
        if _ORIGINAL_KEY in data_key
    }


def rename_descriptor_keys(
    descriptor: Mapping[str, Any], renames: Mapping[str, str]
) -> dict[str, Any]:
    """Return a copy of `descriptor` with `renames` applied, and no record of earlier ones."""
    data_keys = {
        renames.get(key, key): {name: it for name, it in data_key.items() if name != _ORIGINAL_KEY}
        for key, data_key in descriptor["data_keys"].items()
    }
    object_keys = {
        device: [renames.get(key, key) for key in keys]
        for device, keys in descriptor.get("object_keys", {}).items()
    }
    return {**descriptor, "data_keys": data_keys, "object_keys": object_keys}


def rename_event_keys(event: Mapping[str, Any], renames: Mapping[str, str]) -> dict[str, Any]:
    """Return a copy of `event` with `renames` applied."""
    return dict(event) | {
        part: {renames.get(key, key): value for key, value in event[part].items()}
        for part in ("data", "timestamps")
    }
