"""A fitted calibration: a model, a drive map, the range that they hold in, and their errors."""

from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np

from ..arrays import Array, finite
from ..errors import RefusedError
from .hysteresis import DriveMap, HysteresisMap
from .network import Network
from .summary import Summary

MODELS = ("memory", "pdh", "p", "linear")
STRAY = 0.15
"""mT. The Earth's field and what a degauss leaves come to less."""
LATE = 0.003
"""s. Eddy currents of up to 10 ms in the poles put the sample behind the Hall probes by less."""


@dataclass(frozen=True, eq=False, repr=False)
class Calibration:
    """What `fit` learns about one magnet. It never changes; a `Suggester` puts it to use.

    Attributes
    ----------
    model : str
        "memory", "pdh", "p" or "linear".
    max_field : float
        The radius, in mT, of the largest ball about zero that the recorded fields enclose.
    hall_zero : (3,) array
        The Hall volts of demagnetised iron.
    hall_noise : (3,) array
        In V rms a row, at the recording's rate.
    drive_map : DriveMap or None
        None if the recording had no drive.
    summary : Summary
        Its origin and its held-out errors.
    """

    model: str
    field_map: HysteresisMap | Network
    drive_map: DriveMap | None
    max_field: float
    outline: Array
    """(N, 3) The outermost recorded fields."""
    hall_zero: Array
    hall_noise: Array
    error_bounds: Array
    """mT. What covers 95% of errors at zero field and at `max_field`, once the history is known."""
    summary: Summary

    @property
    def hall_to_field(self) -> Array:
        """The best linear map, 3×3 in mT/V: ``field ≈ hall_to_field @ (hall - hall_zero)``."""
        return self.field_map.slope

    @cached_property
    def drive_to_field(self) -> Array | None:
        """The best linear map, 3×3 in mT/V: ``field ≈ drive_to_field @ drive``."""
        if self.drive_map is None:
            return None
        return self.hall_to_field @ np.linalg.inv(self.drive_map.slope)

    @cached_property
    def lag(self) -> float:
        """How long the Hall probes trail the drive, in s; 0 without a drive map."""
        return 0.0 if self.drive_map is None else max(self.drive_map.lag, 0.0)

    @cached_property
    def row_noise(self) -> float:
        """What `hall_noise` does to the noisiest component of the field, in mT rms."""
        return float(np.linalg.norm(self.hall_to_field * self.hall_noise, axis=1).max())

    @cached_property
    def dead_band(self) -> float:
        """The most mT by which a pole may turn back without `memory` noticing; else 0."""
        if not isinstance(self.field_map, HysteresisMap):
            return 0.0
        return float(np.linalg.norm(self.hall_to_field * self.field_map.dead_band, axis=0).max())

    @property
    def stray_field(self) -> Array:
        """What `memory` has learnt is left with the iron demagnetised, if that is over 0.15 mT."""
        if isinstance(self.field_map, HysteresisMap):
            left = self.field_map.at_rest
            if np.linalg.norm(left) > STRAY:
                return left
        return np.zeros(3)

    @property
    def cautions(self) -> list[str]:
        """What may be true of the magnet, and may as well be a fault of the reference probe."""
        found = []
        if stray := np.linalg.norm(self.stray_field):
            found.append(
                f"With the iron demagnetised the reference probe reads {stray:.2f} mT, which is "
                "taken for a stray field or a supply's offset. If there is neither, zero the probe "
                "and calibrate again."
            )
        if isinstance(self.field_map, HysteresisMap) and (late := -self.field_map.lag) > LATE:
            found.append(
                f"The reference probe trails the Hall probes by {1e3 * late:.0f} ms, which is "
                "taken for eddy currents near the sample. If the probe is slow, sweeps will run "
                "that far ahead: turn its filter off, or mend its times, and calibrate again."
            )
        return found

    def reach(self, directions: Any) -> Array:
        """How far the recorded fields reached along each of (N, 3) `directions`, in mT."""
        ways = finite(directions, "directions", "dimensionless")
        if ways.shape[-1:] != (3,) or not ways.any(axis=-1).all():
            raise RefusedError("directions must be vectors of three numbers, none of them zero.")
        reach: Array = (ways @ self.outline.T).max(axis=-1) / np.linalg.norm(ways, axis=-1)
        return reach

    def with_drive_map(self, drive_map: DriveMap) -> Calibration:
        """A copy with a drive map from `fit_drive_map`, for other coils or supplies."""
        if not isinstance(drive_map, DriveMap):
            raise RefusedError(f"drive_map is {drive_map!r}; give one from fit_drive_map.")
        summary = self.summary.model_copy(update={"drive_error": drive_map.error})
        return replace(self, drive_map=drive_map, summary=summary)

    def save(self, path: str | PathLike[str]) -> None:
        """Write to exactly `path`. A file already there is replaced whole or not at all."""
        from .file import save

        save(self, path)

    @staticmethod
    def load(path: str | PathLike[str]) -> Calibration:
        """Read what `save` wrote. A damaged file, or a newer version's, raises `DataError`."""
        from .file import load

        return load(path)

    def to_text(self) -> str:
        """The calibration file in base64, to store with a run."""
        return self._text

    @staticmethod
    def from_text(text: str) -> Calibration:
        """Read what `to_text` gave."""
        from .file import from_text

        return from_text(text)

    @cached_property
    def _text(self) -> str:
        from .file import to_text

        return to_text(self)

    def __repr__(self) -> str:
        about = self.summary
        drive = "" if self.drive_map else ", no drive map"
        source = f" of {about.source}" if about.source else ""
        return (
            f"<Calibration {self.model!r} up to {self.max_field:.1f} mT, held-out error "
            f"{about.error:.3f} mT{drive}, from {about.duration:.0f} s{source}, {about.created}>"
        )
