"""Estimation of the field and the hysteresis state from every measured sample."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..arrays import Array
from ..drivers.base import DriverDescription, InputBlock
from ..hall_path import HallPath
from .timing import (
    AVERAGING_TIME,
    count_averaged_samples,
    count_repeated_samples,
    count_settling_samples,
)

if TYPE_CHECKING:
    from ..calibration import Calibration
    from ..suggester import Suggester

HISTORY_INTERVAL = 0.0025
"""s. The Hall history stores means over this time, since faster noise would replay as reversals."""
REVERSALS_PER_CHECK = 4
"""This many small reversals make the iron creep by less than the uncertainty."""
HISTORY_DRIVE_FACTOR = 8.0
"""Ratio of the feedforward's error to the estimate's while the hysteresis state is unknown."""
UNBOUNDED_RANGE = np.outer([-np.inf, np.inf], np.ones(3))


class FieldEstimates(NamedTuple):
    """The estimates for one block, in the magnet's frame; NaN where there are none."""

    field: Array
    uncertainty: float
    expected_drive: Array | None
    """The drive that produces the measured Hall voltages, according to the drive map."""


class StateEstimator:
    """Advances the hysteresis state with measured samples, and averages them in steady state."""

    def __init__(self, driver: DriverDescription) -> None:
        self.calibration: Calibration | None = None
        self.suggester: Suggester | None = None
        self.hall_path = HallPath()
        self.dt = 1 / driver.sample_rate
        self.steady_sample_count = 0
        """Number of samples since the drive last changed."""
        self._probe_count = driver.axis_count if driver.has_hall_probes else 0
        self._recent = np.full((1, 3 + self._probe_count), np.nan)
        """The latest samples of the field and the Hall voltages, side by side."""
        self._last_output: Array | None = None
        self._output_at_probe_fault: Array | None = None
        self._hall_range = UNBOUNDED_RANGE
        """The minimum and maximum Hall voltages since `record_steady_state`."""
        self._initial_sample: tuple[Array, Array | None] | None = None
        """The Hall voltages at the start of `hall_path`, and the drive that held them."""

    def update(self, block: InputBlock, probes_are_valid: bool) -> FieldEstimates:
        """Process the next block. Invalid Hall voltages do not advance the hysteresis state."""
        self._count_steady_samples(block.output)
        estimates = None
        if not probes_are_valid:
            if self._output_at_probe_fault is None:
                self._output_at_probe_fault = block.output[0]
        elif self._probe_count == 3:
            estimates = self._advance_state(block)
        if estimates is None:
            estimates = FieldEstimates(np.full((len(block.time), 3), np.nan), math.nan, None)
        window = max(self.averaged_sample_count, math.ceil(AVERAGING_TIME / self.dt))
        latest = np.concatenate([estimates.field[-window:], block.hall[-window:]], axis=1)
        self._recent = np.concatenate([self._recent, latest])[-window:]
        return estimates

    def compute_mean(self) -> tuple[Array, Array]:
        """Return the field (mT) and the Hall voltages (V), averaged since they settled."""
        mean = self._recent[-self._count_settled_samples() :].mean(axis=0)
        return mean[:3], mean[3:]

    @property
    def averaged_sample_count(self) -> int:
        return count_averaged_samples(self.calibration, self.dt)

    @property
    def samples_until_steady(self) -> int:
        """Number of samples of constant drive after which `compute_mean` is a full average."""
        settled = self.steady_sample_count - count_settling_samples(self.calibration, self.dt)
        return max(self.averaged_sample_count - min(settled, len(self._recent)), 0)

    @property
    def uncertainty(self) -> float:
        return self.suggester.uncertainty if self.suggester else math.nan

    @property
    def history_uncertainty(self) -> float:
        """The feedforward's additional error due to an unknown hysteresis state, in mT."""
        if self.calibration is None or self.suggester is None:
            return 0.0
        usual = max(4 * self.calibration.summary.error, self.suggester.least_uncertainty)
        return HISTORY_DRIVE_FACTOR * max(0.0, self.suggester.uncertainty - usual)

    def set_calibration(self, calibration: Calibration | None) -> None:
        """Use another calibration, and derive its hysteresis state from the Hall history."""
        self.calibration, self.suggester = calibration, None
        if calibration and self._initial_sample and self._output_at_probe_fault is None:
            self.suggester = self._replay_history(calibration)
        self._reestimate_mean()

    def restore_state(self, suggester: Suggester, hall_path: HallPath) -> None:
        """Continue from a saved hysteresis state."""
        self.suggester, self.hall_path = suggester, hall_path
        self._initial_sample = hall_path.corners[0], None
        self._reestimate_mean()

    def record_degauss(self) -> None:
        self.hall_path.demagnetised()
        if self.suggester:
            self.suggester.demagnetise()
        self._reestimate_mean()

    def record_steady_state(self) -> None:
        """Register the mean as a steady state, so that steps below the noise are tracked."""
        field, hall = self.compute_mean()
        if not (suggester := self.suggester) or not np.isfinite(field).all():
            return
        reversal_count = suggester.small_turns
        suggester.came_to_rest(hall, self._count_settled_samples(), self.dt, self._hall_range)
        self._hall_range = np.tile(hall, (2, 1))
        if reversal_count < suggester.small_turns and not (
            suggester.small_turns % REVERSALS_PER_CHECK
        ):
            self._check_hall_path(suggester, hall)

    def invalidate_step_range(self) -> None:
        """Disable the small-step tracking until the next steady state."""
        self._hall_range = UNBOUNDED_RANGE

    def record_external_write(self) -> None:
        """Widen the uncertainty, since the drive changed at a rate that may be uncalibrated."""
        self.invalidate_step_range()
        if self.suggester:
            self.suggester.doubt()

    def restart_average(self) -> None:
        self._recent = self._recent[-1:]

    def discard_history(self) -> None:
        """Treat the hysteresis state as unknown from the next valid sample."""
        self.hall_path, self._initial_sample, self.suggester = HallPath(), None, None
        self._recent = self._recent[:0]

    def _count_settled_samples(self) -> int:
        settled = self.steady_sample_count - count_settling_samples(self.calibration, self.dt)
        return max(1, min(settled, len(self._recent)))

    def _count_steady_samples(self, output: Array) -> None:
        previous = output[0] if self._last_output is None else self._last_output
        if (repeated_count := count_repeated_samples(previous, output)) < len(output):
            self.steady_sample_count = repeated_count
        else:
            self.steady_sample_count += repeated_count
        self._last_output = output[-1]

    def _advance_state(self, block: InputBlock) -> FieldEstimates | None:
        if self._output_at_probe_fault is not None:
            if (self._output_at_probe_fault != block.output).any():
                self.discard_history()
            self._output_at_probe_fault, self._recent = None, self._recent[:0]
        if self._initial_sample is None:
            self._initial_sample = block.hall[0], block.drive[0]
        estimates = None
        if self.calibration is not None:
            if self.suggester is None:
                self.suggester = self._replay_history(self.calibration)
            uncertainty = self.suggester.uncertainty
            field, drive = self.suggester.observe(block.hall, self.dt)
            estimates = FieldEstimates(field, max(uncertainty, self.suggester.uncertainty), drive)
        decimated = _decimate_hall(block.hall, self.dt)
        self.hall_path.extend(decimated)
        if self._hall_range is not UNBOUNDED_RANGE:
            reached = np.concatenate([self._hall_range, decimated])
            self._hall_range = np.array([reached.min(axis=0), reached.max(axis=0)])
        return estimates

    def _check_hall_path(self, suggester: Suggester, hall: Array) -> None:
        """Restart the Hall history as unknown if its replay misses the creep of small steps."""
        complete = self.hall_path.copy()
        complete.extend(hall)
        replayed = suggester.after(suggester.calibration, complete)
        if abs(replayed.field - suggester.copy().ingest(hall, 1.0)).max() > replayed.uncertainty:
            self.hall_path, self._initial_sample = HallPath(), (hall, None)
            self.hall_path.extend(hall)

    def _replay_history(self, calibration: Calibration) -> Suggester:
        from .history import suggester_after  # Numba and SciPy are slow to import.

        assert self._initial_sample is not None
        return suggester_after(calibration, self.hall_path, *self._initial_sample)

    def _reestimate_mean(self) -> None:
        """Apply a changed hysteresis state to the average, which may be read before a sample."""
        hall = self.compute_mean()[1]
        is_valid = self.suggester is not None and self._output_at_probe_fault is None
        self._recent[:, :3] = (
            self.suggester.ingest(hall, 1.0) if self.suggester and is_valid else np.nan
        )


def _decimate_hall(hall: Array, dt: float) -> Array:
    if (factor := int(HISTORY_INTERVAL / dt)) <= 1:
        return hall
    starts = factor * np.arange(max(1, len(hall) // factor))
    means: Array = np.add.reduceat(hall, starts) / np.diff(starts, append=len(hall))[:, None]
    return means
