"""What a calibration is fitted to: Hall volts beside the field that a reference probe saw."""

import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np

from ..arrays import Array, floats
from ..errors import DataError


@dataclass(frozen=True, eq=False, repr=False)
class Recording:
    """Samples of the Hall probes and of a reference probe at the sample's position.

    Only shapes are checked here; `fit` checks that the values can give a true calibration.

    Parameters
    ----------
    time : (N,) array
        In seconds. It may have gaps.
    hall : (N, 3) array
        Probes A, B and C, in volts.
    field : (N, 3) array
        In mT.
    drive : (N, 3) array, optional
        In volts. The drive map is learned from it.
    degaussed : sequence of int
        The samples at which the iron is known to be freshly demagnetised.
    source : str
        Where the samples came from, such as a run's uid or a file's name.
    """

    time: Array
    hall: Array
    field: Array
    drive: Array | None = None
    degaussed: Sequence[int] = ()
    source: str = ""

    def __post_init__(self) -> None:
        time = _numbers(self.time, "time", "s")
        if time.ndim != 1:
            raise DataError(f"time has the shape {time.shape}; give one number for each sample.")
        object.__setattr__(self, "time", time)
        for name, unit in (("hall", "V"), ("field", "mT"), ("drive", "V")):
            if name == "drive" and self.drive is None:
                continue
            values = _numbers(getattr(self, name), name, unit)
            if values.shape != (len(time), 3):
                raise DataError(
                    f"{name} has the shape {values.shape}; with {len(time):,} times it must be "
                    f"({len(time)}, 3)."
                )
            object.__setattr__(self, name, values)
        object.__setattr__(self, "degaussed", _indices(self.degaussed, len(time)))

    def __len__(self) -> int:
        return len(self.time)

    def __repr__(self) -> str:
        drive = "without" if self.drive is None else "with"
        source = f", from {self.source}" if self.source else ""
        return f"<Recording of {len(self):,} samples, {drive} drive{source}>"

    @classmethod
    def read(
        cls,
        path: str | PathLike[str],
        columns: Mapping[str, Any] | None = None,
        units: Mapping[str, str] | None = None,
    ) -> Recording:
        """Read a text, xlsx, HDF5, NumPy, MATLAB, TDMS or Parquet file.

        Parameters
        ----------
        path
            A file with `time`, `hall_a` to `hall_c`, `field_x` to `field_z` and, optionally,
            `drive_a` to `drive_c` and a `degaussed` column of 0 and 1.
        columns : dict, optional
            The file's names for ours: ``{"time": "t", "field": ["Bx", "By", "Bz"]}``. A number
            is a column's position, from 0.
        units : dict, optional
            For columns whose unit the file does not state: ``{"field": "G", "hall": "mV"}``.
            The defaults are s, V and mT.
        """
        from .reading import read_recording  # which imports this module

        return read_recording(path, columns, units)

    def write(self, path: str | PathLike[str]) -> None:
        """Save with units: as HDF5 if `path` ends in .h5 or .hdf5, as TSV in .tsv, else as CSV."""
        from .reading import write_recording

        write_recording(self, path)


def _numbers(value: Any, name: str, unit: str) -> Array:
    return np.asarray(floats(value, name, unit, DataError), order="C")


def _indices(value: Any, samples: int) -> tuple[int, ...]:
    array = np.asarray(value)
    if array.size and (
        array.ndim != 1 or array.dtype.kind not in "iu" or array.min() < 0 or array.max() >= samples
    ):
        raise DataError(
            f"degaussed is {reprlib.repr(value)}; give a list of sample indices from 0 to "
            f"{samples - 1:,}."
        )
    return tuple(np.unique(array).tolist())
