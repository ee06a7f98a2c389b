"""Steady-state correction: the final approach of a motion, and regulation between motions.

The drive is constant except for discrete corrections. Each is computed from a settled, averaged
reading, so probe noise does not reach the iron and the output latency does not affect stability.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from ..arrays import Array
from ..errors import FaultError
from ..paths.geometry import line
from .estimator import StateEstimator

if TYPE_CHECKING:
    from ..calibration import Calibration

POSITION_TOLERANCE = 0.05
"""mT. A motion ends within this distance of its target. Its noisy reading must be closer."""
MIN_READING_TOLERANCE, MAX_READING_TOLERANCE = 0.03, 0.038
DEAD_BAND = 0.045
"""mT. Regulation starts a correction once the low-passed error exceeds this."""
ERROR_FILTER_TIME = 0.25
MAX_CORRECTION_COUNT = 20
CORRECTION_GAIN, MAX_CORRECTION_GAIN = 0.8, 4.0
"""The initial and the largest multiple of the linear map's drive that a correction applies."""
CORRECTION_SLEW_RATE = 1.0
"""V/s."""
MAX_IDLE_FRACTION, MAX_IDLE_OFFSET = 0.05, 0.1
"""Regulation corrects at most this fraction of the field plus this many mT."""
MAX_IDLE_DRIVE_RATIO = 3.0
"""The drive for that correction may be this multiple of the linear map's, as after a reversal."""


class HoldRegulator:
    """Holds `field` (mT, magnet frame), or the Hall voltages `hall` (V) under a network model.

    It starts with the final approach, unless `is_at_target`. `directions` has the sign of each
    coil's latest change, or 0.
    """

    def __init__(
        self,
        estimator: StateEstimator,
        field: Array,
        hall: Array,
        drive: Array,
        directions: Array,
        is_at_target: bool = False,
    ) -> None:
        assert estimator.calibration and estimator.calibration.drive_to_field is not None
        self.field, self.directions = field, directions
        self.is_correcting = not is_at_target
        self._estimator, self._hall = estimator, hall
        self._calibration: Calibration = estimator.calibration
        self._drive_to_field = estimator.calibration.drive_to_field
        self._settled_drive = drive if is_at_target else None
        """The drive at the end of the final approach."""
        self._idle_correction = np.zeros(3)
        """The sum of the errors that regulation has corrected, in mT."""
        self._filtered_error = np.zeros(3)
        self._previous_error = np.zeros(3)
        self._correction_count, self._gain = 0, CORRECTION_GAIN

    def compute_error(self) -> Array:
        """Return the target minus the averaged reading, in mT."""
        field, hall = self._estimator.compute_mean()
        if self._calibration.model == "memory":
            return self.field - field
        # A network's field estimate is not the exact inverse of its Hall target.
        return self._calibration.hall_to_field @ (self._hall - hall)

    def update_filter(self, duration: float) -> None:
        """Process `duration` s of steady samples, and start correcting outside the dead band."""
        estimator = self._estimator
        filter_time = max(ERROR_FILTER_TIME, 4 * estimator.averaged_sample_count * estimator.dt)
        weight = -math.expm1(-duration / filter_time)
        self._filtered_error += weight * (self.compute_error() - self._filtered_error)
        if math.hypot(*self._filtered_error) > DEAD_BAND:
            # The drift has moved the iron in an unknown direction, and may be a recent step.
            self.is_correcting, self.directions = True, np.zeros(3)
            estimator.restart_average()

    def compute_correction(self, drive: Array) -> Array | None:
        """Return a ramp from `drive` (V) that corrects the steady-state error, or None at target.

        Raises FaultError if the corrections do not converge, or exceed the bound on regulation.
        """
        self._estimator.record_steady_state()
        error, tolerance = self.compute_error(), self._compute_tolerance()
        distance, previous = math.hypot(*error), self._previous_error
        if distance <= tolerance:
            self.is_correcting, self._correction_count, self._gain = False, 0, CORRECTION_GAIN
            self._filtered_error, self._previous_error = np.zeros(3), np.zeros(3)
            if self._settled_drive is None:
                self._settled_drive = drive
            return None
        if not (distance < math.inf and self._correction_count < MAX_CORRECTION_COUNT):
            raise FaultError(
                f"The field stays {distance:.3f} mT from its target after {self._correction_count} "
                f"corrections; the limit is {tolerance:.3f} mT. Run `check_calibration`."
            )
        # Steps this small are below the drive map's noise, so they use the linear map. Iron that
        # is saturated, or that reverses, needs a higher gain.
        if error @ previous > 0.6 * previous @ previous:
            self._gain = min(1.5 * self._gain, MAX_CORRECTION_GAIN)
        elif error @ previous < 0:
            self._gain = CORRECTION_GAIN
        change = np.linalg.solve(self._drive_to_field, error)
        is_reversal, self.directions = np.sign(change) != self.directions, np.sign(change)
        target = drive + change * (self._gain + is_reversal * tolerance / distance)
        if self._settled_drive is not None:
            if not self._correction_count:
                self._idle_correction += error
            self._check_idle_correction(target - self._settled_drive)
        self._correction_count, self._previous_error = self._correction_count + 1, error
        return line(drive, target, CORRECTION_SLEW_RATE * self._estimator.dt, 2)[1:]

    def _compute_tolerance(self) -> float:
        """Return the accepted error of a reading. An unneeded correction costs a reversal."""
        noise = self._calibration.row_noise / math.sqrt(self._estimator.averaged_sample_count)
        tolerance = max(POSITION_TOLERANCE - 2.5 * noise, MIN_READING_TOLERANCE)
        if self._settled_drive is not None:
            # Drift continues in one direction, and a hold has the time to correct it fully.
            tolerance = min(tolerance, max(3.5 * noise, MIN_READING_TOLERANCE / 2))
        return min(tolerance, MAX_READING_TOLERANCE)

    def _check_idle_correction(self, drive_change: Array) -> None:
        limit = MAX_IDLE_FRACTION * math.hypot(*self.field) + MAX_IDLE_OFFSET
        by_drive = math.hypot(*self._drive_to_field @ drive_change) / MAX_IDLE_DRIVE_RATIO
        if (correction := max(math.hypot(*self._idle_correction), by_drive)) > limit:
            raise FaultError(
                f"Holding the field needs a correction of {correction:.2f} mT; the limit is "
                f"{limit:.2f} mT. A Hall probe or a supply has drifted, so regulation is frozen "
                "until the next move. Run `check_calibration`."
            )
