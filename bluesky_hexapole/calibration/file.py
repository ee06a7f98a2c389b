"""The calibration file: NumPy arrays and one JSON header in a zip archive, with no pickle."""

import base64
import io
import json
import os
import uuid
import zipfile
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ..errors import DataError, StorageError
from .calibration import MODELS, Calibration
from .hysteresis import DriveMap, HysteresisMap
from .network import Network
from .summary import Summary

FORMAT = "bluesky-hexapole calibration"
VERSION = 2
MAX_BYTES = 20_000_000
"""Unpacked. A real calibration is some hundred times smaller."""
_SHAPES = {"max_field": (), "hall_zero": (3,), "hall_noise": (3,), "error_bounds": (2,)}


def save(calibration: Calibration, path: str | os.PathLike[str]) -> None:
    target = Path(path).expanduser().resolve()
    draft = target.parent / f".{uuid.uuid4().hex}.tmp"
    try:
        with draft.open("xb") as file:
            file.write(_pack(calibration))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise StorageError(f"Cannot save the calibration as {path}: {error.strerror}.") from None
    finally:
        if draft.exists():
            draft.unlink()


def load(path: str | os.PathLike[str]) -> Calibration:
    try:
        file = Path(path).expanduser().open("rb")
    except OSError as error:
        raise DataError(f"Cannot read the calibration {path}: {error.strerror}.") from None
    with file:
        return _unpack(file, str(path))


def to_text(calibration: Calibration) -> str:
    return base64.b64encode(_pack(calibration)).decode()


def from_text(text: str) -> Calibration:
    try:
        packed = base64.b64decode(text)
    except TypeError, ValueError:
        raise DataError("The text is not a calibration, or is damaged: it is not base64.") from None
    return _unpack(io.BytesIO(packed), "The text")


def _pack(calibration: Calibration) -> bytes:
    header = {
        "format": FORMAT,
        "version": VERSION,
        "model": calibration.model,
        "summary": calibration.summary.model_dump(mode="json"),
    }
    arrays = {name: getattr(calibration, name) for name in (*_SHAPES, "outline")}
    for name in ("field_map", "drive_map"):
        if part := getattr(calibration, name):
            arrays |= {f"{name}.{each.name}": getattr(part, each.name) for each in fields(part)}
    packed = io.BytesIO()
    np.savez_compressed(packed, header=json.dumps(header), **arrays)
    return packed.getvalue()


def _unpack(file: BinaryIO, name: str) -> Calibration:
    try:
        with zipfile.ZipFile(file) as zipped:
            if sum(member.file_size for member in zipped.infolist()) > MAX_BYTES:
                raise ValueError(f"it holds over {MAX_BYTES:,} bytes")
            # NumPy stops reading where an array's header says, which may be short of the checksum.
            if spoilt := zipped.testzip():
                raise ValueError(f"{spoilt} does not match its checksum")
        with np.lib.npyio.NpzFile(file) as archive:
            header = json.loads(str(archive["header"]))
            if header["format"] != FORMAT:
                raise ValueError(f"its format is {header['format']!r}")
            if header["version"] > VERSION:
                raise DataError(
                    f"{name} is a calibration of version {header['version']}, and this "
                    f"bluesky-hexapole reads up to version {VERSION}. Upgrade it."
                )
            return _build(header, archive)
    except DataError:
        raise
    except Exception as error:  # NumPy and zipfile raise errors of a dozen kinds for bad bytes
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise DataError(
            f"{name} is not a calibration, or is damaged ({cause.splitlines()[0] if cause else ''}"
            "). Restore it from a stored run, or fit it again."
        ) from None


def _build(header: Mapping[str, Any], archive: Mapping[str, Any]) -> Calibration:
    def read(name: str) -> Any:
        if name not in archive:
            raise KeyError(name)
        array = np.asarray(archive[name], float, order="C")
        if not np.isfinite(array).all() or array.shape != _SHAPES.get(name, array.shape):
            raise ValueError(f"{name} has the wrong shape or is not finite")
        return array if array.ndim else float(array)

    def part(kind: Any, name: str) -> Any:
        # The keyword-only arrays, of the second layer, came with format 2.
        layered = header["version"] > 1 or f"{name}.guide" in archive
        stored = [each.name for each in fields(kind) if layered or not each.kw_only]
        return kind(**{each: read(f"{name}.{each}") for each in stored})

    model = header["model"]
    if model not in MODELS:
        raise ValueError(f"its model is {model!r}")
    summary = Summary.model_validate(header["summary"])
    calibration = Calibration(
        model=model,
        field_map=part(HysteresisMap if model == "memory" else Network, "field_map"),
        drive_map=None if summary.drive_error is None else part(DriveMap, "drive_map"),
        outline=np.reshape(read("outline"), (-1, 3)),
        summary=summary,
        **{name: read(name) for name in _SHAPES},
    )
    _check_sense(calibration)
    return calibration


def _check_sense(calibration: Calibration) -> None:
    """Refuse at once what would otherwise fail in the middle of a measurement."""
    if not (calibration.max_field > 0 and min(calibration.error_bounds) >= 0):
        raise ValueError("its range or its uncertainty is below zero")
    for part in filter(None, (calibration.field_map, calibration.drive_map)):
        for matrix in (part.slope, getattr(part, "frame", part.slope)):
            if np.linalg.matrix_rank(matrix) < 3:
                raise ValueError("a linear map in it cannot be inverted")
