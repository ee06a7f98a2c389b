"""Detection of probe, supply and coil faults from measured samples."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from ..arrays import Array
from ..drivers.base import COILS, DriverDescription, InputBlock
from .estimator import FieldEstimates, StateEstimator
from .timing import count_steady_state_samples

if TYPE_CHECKING:
    from ..calibration import Calibration
    from .feedback import DisturbanceObserver

MAX_HALL_VOLTAGE = 1e4
"""V. More is a meter's overload code, which would corrupt the hysteresis state."""
FROZEN_SAMPLE_COUNT = 4
FROZEN_DRIVE_CHANGE = 0.08
"""V. A probe is frozen if it repeats its value while its coil's drive changes by this much."""
RESIDUAL_AVERAGING_TIME = 0.015
MAX_DRIFT_OFFSET = 1.2
MAX_DRIFT_FRACTION = 0.05
"""A residual of up to `MAX_DRIFT_OFFSET` mT plus this fraction of the field is drift."""
HISTORY_FRACTION = 0.5
"""The largest fraction of a drive change that a wrong hysteresis state leaves unexplained."""


class FaultMonitor:
    """The faults that the latest block shows, by kind."""

    def __init__(self, driver: DriverDescription) -> None:
        self.supply_fault: str | None = None
        """Also set if the inputs cannot be read."""
        self._probe_fault: str | None = None
        self._probes = ProbeFaultDetector(driver.axis_count if driver.has_hall_probes else 0)
        self._residuals: ResidualFaultDetector | None = None

    @property
    def hardware_fault(self) -> str | None:
        """A fault that is visible without a calibration."""
        return self.supply_fault or self._probe_fault

    @property
    def sensing_fault(self) -> str | None:
        """A fault that invalidates the field estimate."""
        return self._probe_fault or (self._residuals.fault if self._residuals else None)

    @property
    def fault(self) -> str | None:
        return self.supply_fault or self.sensing_fault

    @property
    def may_have_cleared(self) -> bool:
        """Whether a residual fault should be judged again, from an unknown hysteresis state."""
        return self._residuals is not None and self._residuals.may_have_cleared

    def check_inputs(self, block: InputBlock) -> bool:
        """Check the probes and the supplies, and return whether the Hall voltages are valid."""
        self.supply_fault = block.read_fault
        self._probe_fault = block.read_fault or self._probes.find_fault(block)
        if block.supply_alarms.any() and not block.read_fault:
            self.supply_fault = (
                f"Supply {COILS[block.supply_alarms.argmax()]} is at its limit or has faulted. "
                "Check it, or ask for less field."
            )
        return not self._probe_fault

    def check_residuals(
        self, block: InputBlock, estimates: FieldEstimates, estimator: StateEstimator
    ) -> None:
        if self._residuals and estimates.expected_drive is not None:
            self._residuals.update_residuals(
                block, estimates.expected_drive, estimator.history_uncertainty, estimator.dt
            )
            if (
                self._residuals.fault
                and estimator.steady_sample_count
                >= count_steady_state_samples(estimator.calibration, estimator.dt)
            ):
                self._residuals.record_steady_state()

    def reset_residuals(
        self, calibration: Calibration | None, observer: DisturbanceObserver | None
    ) -> None:
        self._residuals = None
        if calibration and observer:
            self._residuals = ResidualFaultDetector(calibration, observer.map_error)


def find_reference_fault(reference: Array, estimate: Array, tolerance: float) -> str | None:
    """Compare a reference probe's readings with the field estimate, both N×3 in mT."""
    distances = np.linalg.norm(reference - estimate, axis=1)
    # A missing estimate is a Hall probe's fault, which has its own message.
    worst = distances[np.isfinite(estimate).all(axis=1)].max(initial=0.0)
    if worst <= tolerance:
        return None
    return (
        f"The reference probe reads {worst:.3g} mT from the field that the Hall probes imply; "
        f"the limit is {tolerance:.3g} mT. Check that it is in place and connected."
    )


class ProbeFaultDetector:
    """Detects the Hall probe faults that need no calibration: alarm, NaN and a frozen value."""

    def __init__(self, probe_count: int) -> None:
        self._values = np.full(probe_count, np.nan)
        self._initial_drive = np.zeros(probe_count)
        """The drive when each probe first gave its present value."""
        self._repeat_counts = np.zeros(probe_count, int)
        self._frozen = np.zeros(probe_count, bool)

    def find_fault(self, block: InputBlock) -> str | None:
        hall = block.hall
        if block.probe_alarms.any():
            coil = COILS[block.probe_alarms.argmax()]
            return f"Hall probe {coil} is in alarm. Check the probe and its cable."
        if not (is_plausible := abs(hall) < MAX_HALL_VOLTAGE).all():
            sample, probe = np.argwhere(~is_plausible)[0]
            return f"Hall probe {COILS[probe]} reads {hall[sample, probe]:g} V. Check its cable."
        was_frozen, previous_values = self._frozen, self._values
        if (
            hall[-1] != (hall[-2] if len(hall) > 1 else previous_values)
        ).all() and not was_frozen.any():
            # The usual case: no probe has repeated its value.
            self._values, self._initial_drive = hall[-1], block.drive[-1, : hall.shape[1]]
            self._repeat_counts[:] = 1
            return None
        self._count_repeats(hall, block.drive[:, : hall.shape[1]])
        # The block in which a probe recovers still starts with frozen samples.
        if (frozen := self._frozen | was_frozen).any():
            probe = frozen.argmax()
            value = (previous_values if was_frozen[probe] else self._values)[probe]
            return (
                f"Hall probe {COILS[probe]} stays at {value:.4g} V while its coil's "
                "drive changes: it is frozen, dead or saturated, or the coil is open."
            )
        return None

    def _count_repeats(self, hall: Array, drive: Array) -> None:
        differs = hall != hall[-1]
        repeats = np.where(differs.any(axis=0), differs[::-1].argmax(axis=0), len(hall))
        is_new = (repeats < len(hall)) | (hall[-1] != self._values)
        self._repeat_counts = np.where(is_new, repeats, self._repeat_counts + repeats)
        first_drive = drive[-repeats, np.arange(len(repeats))]
        self._initial_drive = np.where(is_new, first_drive, self._initial_drive)
        self._values = hall[-1]
        has_moved = np.abs(drive[-1] - self._initial_drive) > FROZEN_DRIVE_CHANGE
        is_repeated = self._repeat_counts >= FROZEN_SAMPLE_COUNT
        self._frozen = (self._frozen & ~is_new) | (has_moved & is_repeated)


class ResidualFaultDetector:
    """Detects a probe or a coil that no longer agrees with the drive map.

    The residual is the drive minus the drive that should produce the measured Hall voltages.
    `map_error` is the drive map's rms error. All quantities are scaled to mT.
    """

    def __init__(self, calibration: Calibration, map_error: float) -> None:
        assert calibration.drive_to_field is not None
        self.fault: str | None = None
        self.may_have_cleared = False
        """The fault is no longer visible, or the hardware has changed, so detection can restart."""
        self._drive_scale = np.linalg.norm(calibration.drive_to_field, axis=0)
        self._hall_scale = np.linalg.norm(calibration.hall_to_field, axis=0)
        self._tolerance = 4 * math.hypot(map_error, 1.5 * calibration.row_noise)
        self._recent = np.empty((0, 3, 3))
        """The latest samples of the residual, the drive and the Hall voltages."""
        self._coil_index = 0
        self._onset_directions: set[float] | None = None
        """The signs of the probe's jumps at the onset of the fault."""
        self._has_jumped_back = False
        self._steady_residual: float | None = None
        self._initial: tuple[Array, Array] | None = None
        """The residual and the drive before the drive first changed."""
        self._excursion = np.zeros(3)

    def update_residuals(
        self, block: InputBlock, expected_drive: Array, history_uncertainty: float, dt: float
    ) -> None:
        samples = np.empty((len(block.time), 3, 3))
        samples[:, 0] = (block.drive - expected_drive) * self._drive_scale
        samples[:, 1] = block.drive * self._drive_scale
        samples[:, 2] = block.hall * self._hall_scale
        window = max(3, round(RESIDUAL_AVERAGING_TIME / dt))
        recent = np.concatenate([self._recent, samples])[-window - len(samples) :]
        self._recent = recent[-window:]
        if not self.fault:
            padding = np.zeros((window + len(samples) - len(recent), 3))
            sums = np.concatenate([padding, recent[:, 0]]).cumsum(axis=0)
            means = (sums[window:] - sums[:-window]) / window
            self._detect_fault(means, samples[:, 1], history_uncertainty)
        if self.fault and len(recent) > 2:
            _, drive, hall = (recent[2:] - recent[:-2])[..., self._coil_index].T
            noise = np.median(np.abs(hall - np.median(hall)))
            is_jump = np.abs(hall) > MAX_DRIFT_OFFSET + 2 * np.abs(drive) + 6 * noise
            directions = set(np.sign(hall[is_jump]))
            if self._onset_directions is None:
                self._onset_directions = directions
            self._has_jumped_back |= (
                len(directions) == 2 or not directions <= self._onset_directions
            )

    def record_steady_state(self) -> None:
        """Judge, from settled samples, whether the fault may have cleared."""
        residual = float(self._recent[:, 0, self._coil_index].mean())
        if self._steady_residual is None:
            self._steady_residual = residual
        has_changed = abs(residual - self._steady_residual) > MAX_DRIFT_OFFSET / 2
        is_small = abs(residual) < MAX_DRIFT_OFFSET
        self.may_have_cleared = has_changed or self._has_jumped_back or is_small

    def _detect_fault(self, residual: Array, drive: Array, history_uncertainty: float) -> None:
        largest_drive = np.abs(drive).max(axis=1, keepdims=True)
        drift = MAX_DRIFT_OFFSET + self._tolerance + MAX_DRIFT_FRACTION * largest_drive
        self._compare_residual(residual, drift + history_uncertainty)
        if self._initial is not None:
            change = np.abs(drive - self._initial[1]).max(axis=0)
            self._excursion = np.maximum(self._excursion, change)
        if self._initial is None or not self._excursion.any():
            self._initial = residual[-1], drive[-1]
        else:
            # Iron in a wrongly guessed state still follows its coil in part. A broken one does not.
            allowed = drift + HISTORY_FRACTION * self._excursion
            self._compare_residual(residual - self._initial[0], allowed)

    def _compare_residual(self, residual: Array, allowed: Array) -> None:
        excess = np.abs(residual) - allowed
        if excess.max() > 0:
            sample, coil = np.unravel_index(excess.argmax(), excess.shape)
            size, self._coil_index = abs(residual[sample, coil]), int(coil)
            self.fault = (
                f"Hall probe {COILS[coil]} disagrees with its coil's drive by {size:.2f} mT; drift "
                f"explains at most {size - excess[sample, coil]:.2f} mT. The probe is dead or "
                "offset, or the coil is open or reversed. `commission` tells which. If this "
                "persists after the repair, run `degauss`."
            )
