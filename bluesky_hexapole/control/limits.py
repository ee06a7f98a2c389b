"""The limits of trajectories and drives. A request that exceeds one is rejected, never clipped."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arrays import Array, finite, number
from ..drivers.base import COILS, DriverDescription
from ..errors import HexapoleError, RefusedError

if TYPE_CHECKING:
    from ..calibration import Calibration

Bounds = tuple[float, float]
ROUNDING = 1e-9
GAIN_TOLERANCE = 0.05
"""Relative error of a coil's gain up to which the true field stays inside the safe region."""
UNKNOWN_GAIN_FACTOR, UNKNOWN_GAIN_DELAYS = 2.0, 2
"""A motion's error is this many times larger within this many loop delays from its start, where
feedback has not yet learnt the gains and the iron needs more drive for each mT."""
MIN_CLEARANCE = 0.05
"""A trajectory that is closer to the safe region's boundary counts as this far from it, in mT."""


def format_field(field: Array) -> str:
    return "({:.6g}, {:.6g}, {:.6g}) mT".format(*np.round(field, 4) + 0.0)


@dataclass(frozen=True)
class SafeRegion:
    """The fields that a delicate sample may see, in mT, in the sample frame.

    Parameters
    ----------
    magnitude : float, optional
        The largest size of field.
    x, y, z : (low, high), optional
        Bounds on one component.
    """

    magnitude: float | None = None
    x: Bounds | None = None
    y: Bounds | None = None
    z: Bounds | None = None

    def __post_init__(self) -> None:
        if self.magnitude is not None:
            object.__setattr__(self, "magnitude", number(self.magnitude, "magnitude", "mT", low=0))
        for axis in "xyz":
            if (given := getattr(self, axis)) is not None:
                bounds = finite(given, axis, "mT")
                if bounds.shape != (2,) or bounds[0] > bounds[1]:
                    raise RefusedError(f"{axis} is {given!r}; give (low, high) in mT.")
                object.__setattr__(self, axis, tuple(bounds.tolist()))

    def __bool__(self) -> bool:
        return any(limit is not None for limit in (self.magnitude, self.x, self.y, self.z))

    def bounds(self, axis: str) -> Bounds:
        return getattr(self, axis) or (-math.inf, math.inf)

    @property
    def radius(self) -> float:
        """Of the largest ball about zero field that lies inside."""
        edges = [min(-low, high) for low, high in map(self.bounds, "xyz")]
        return min(*edges, math.inf if self.magnitude is None else self.magnitude)

    def compute_clearance(self, field: Array) -> Array:
        """Return the distance of each `field` (N×3, mT) to the boundary; negative outside."""
        low, high = np.transpose([self.bounds(axis) for axis in "xyz"])
        clearance: Array = np.minimum(field - low, high - field).min(axis=1)
        if self.magnitude is not None:
            clearance = np.minimum(clearance, self.magnitude - np.linalg.norm(field, axis=1))
        return clearance

    def check(self, field: Array) -> None:
        advice = "Ask for less, or change safe_region."
        if self.magnitude is not None:
            check_magnitude(field, self.magnitude, "the safe region", advice)
        for axis, values in zip("xyz", field.T, strict=True):
            low, high = self.bounds(axis)
            excess = np.maximum(low - values, values - high)
            if excess.max() > ROUNDING:
                raise RefusedError(
                    f"The field {format_field(field[excess.argmax()])} leaves the safe region, "
                    f"where {axis} runs from {low:g} to {high:g} mT. {advice}"
                )


def validate_safe_region(value: SafeRegion | dict[str, Any] | None) -> SafeRegion:
    if isinstance(value, SafeRegion):
        return value
    try:
        return SafeRegion(**({} if value is None else value))
    except TypeError:
        raise RefusedError(
            f"safe_region is {value!r}; give one like SafeRegion(magnitude=10, z=(-1, 1)), in mT."
        ) from None


def validate_frame(frame: Any) -> Array:
    """Return the matrix of a SciPy `Rotation` or a 3×3 rotation matrix; the identity for None."""
    if frame is None:
        return np.eye(3)
    matrix = finite(frame.as_matrix() if hasattr(frame, "as_matrix") else frame, "frame", "")
    is_rotation = (
        matrix.shape == (3, 3)
        and np.allclose(matrix @ matrix.T, np.eye(3), atol=2e-3)
        and np.linalg.det(matrix) > 0
    )
    if not is_rotation:
        raise RefusedError(
            f"frame is {matrix.tolist()}, which is no rotation; give a SciPy Rotation, or a 3×3 "
            "matrix whose columns are the sample's right-handed unit axes."
        )
    left, _, right = np.linalg.svd(matrix)  # Typed matrices are rounded.
    exact: Array = left @ right
    return exact


def validate_sample_rate(value: Any, driver: DriverDescription) -> float:
    """Return a sample rate in Hz that the driver's clock can produce."""
    sample_rate = number(value, "sample_rate", "Hz", low=1e-6)
    divisor = driver.clock_rate / sample_rate
    if 1 <= round(divisor) <= driver.max_divisor and abs(divisor - round(divisor)) < 1e-6:
        return sample_rate
    if driver.max_divisor == 1:
        raise RefusedError(
            f"sample_rate is {sample_rate:g} Hz; this magnet runs at {driver.clock_rate:g} Hz. "
            "To change that, give its SignalBackend another sample_rate."
        )
    raise RefusedError(
        f"sample_rate is {sample_rate:g} Hz; it must be {driver.clock_rate:,g} Hz divided by an "
        f"integer from 1 to {driver.max_divisor}, such as {driver.sample_rate:g} Hz."
    )


def get_loop_delay(driver: DriverDescription) -> float:
    """Return the longest time, in s, from a measurement to the first output that it affects."""
    return driver.output_latency + driver.block_duration


def check_magnitude(field: Array, limit: float, limit_name: str, advice: str) -> None:
    sizes = np.hypot(np.hypot(field[:, 0], field[:, 1]), field[:, 2])
    if sizes.max() > limit + ROUNDING:
        raise RefusedError(
            f"The field {format_field(field[sizes.argmax()])} has a size of {sizes.max():.6g} mT; "
            f"{limit_name} ends at {limit:.6g} mT. {advice}"
        )


def check_drive(drive: Array, limit: Array, error: type[HexapoleError] = RefusedError) -> None:
    for coil, peak, maximum in zip(COILS, np.abs(drive).max(axis=0), limit, strict=False):
        if not peak <= maximum:
            raise error(
                f"Coil {coil} would need {peak:.4g} V; its limit is {maximum:g} V. "
                "Ask for a smaller field, or raise the limit."
            )


@dataclass(frozen=True, eq=False)
class LimitChecker:
    """Checks requests against the calibrated range and the safe region.

    Fields are in the sample frame, which `frame` rotates into the magnet's.
    """

    calibration: Calibration | None
    frame: Array
    safe_region: SafeRegion

    def require_calibration(self) -> Calibration:
        """Return the calibration, if it has a drive map."""
        if self.calibration is None:
            raise RefusedError(
                "The magnet has no calibration, so it cannot be asked for a field. Run "
                "`calibrate(hexapole, reference)`, or set `hexapole.calibration` to a saved one."
            )
        if self.calibration.drive_map is None:
            raise RefusedError(
                "The calibration was fitted without drive, so it can read a field but not make "
                "one. Run `commission(hexapole)` to learn the drive map."
            )
        return self.calibration

    def check_field(self, field: Array) -> None:
        """Check `field` (N×3, mT). Both regions are convex, so lines between points are inside."""
        advice = "Ask for less, or calibrate with a larger max_field."
        check_magnitude(field, self.require_calibration().max_field, "the calibrated range", advice)
        self.safe_region.check(field)

    def compute_max_open_loop_distance(self, field: Array) -> Array:
        """Return how far, in mT, the field may travel unmeasured before reaching each `field`."""
        clearance = self.safe_region.compute_clearance(field)
        return np.maximum(clearance, MIN_CLEARANCE) / GAIN_TOLERANCE

    def check_sweep_rate(self, field: Array, dt: float, loop_delay: float) -> None:
        """Reject a sweep in which a gain error could leave the safe region before feedback acts."""
        if not self.safe_region:
            return
        steps = np.linalg.norm(np.diff(field, axis=0), axis=1)
        distance, index = np.append(0.0, steps.cumsum()), np.arange(len(field))
        open_loop = distance - np.interp(index - loop_delay / dt, index, distance)
        open_loop = np.minimum(open_loop, np.linalg.norm(np.ptp(field, axis=0)))
        allowed = self.compute_max_open_loop_distance(field)
        allowed[: math.ceil(UNKNOWN_GAIN_DELAYS * loop_delay / dt)] /= UNKNOWN_GAIN_FACTOR
        worst = (open_loop - allowed).argmax()
        if open_loop[worst] > allowed[worst] + ROUNDING:
            max_rate = allowed.min() / loop_delay
            precision = 10 ** (math.floor(math.log10(max_rate)) - 1)
            clearance = self.safe_region.compute_clearance(field[worst, None])[0]
            raise RefusedError(
                f"The sweep passes {clearance:z.3g} mT from the safe region's boundary at "
                f"{format_field(field[worst])}. At {steps.max() / dt:.4g} mT/s, a gain error of "
                f"{GAIN_TOLERANCE:.0%} could take the field past it "
                f"within the loop delay of {loop_delay:.3g} s. Use a rate of at most "
                f"{math.floor(max_rate / precision) * precision:g} mT/s, or a wider safe_region."
            )

    def check_waveform(self, drive: Array) -> None:
        """Reject an open-loop `drive` (N×3, V) unless its field is bounded by the safe region."""
        if not self.safe_region:
            return
        calibration = self.calibration
        if calibration is None or calibration.drive_to_field is None:
            reason = "Without a calibration, the field of this drive is unknown"
        else:
            # The slope is steepest below saturation, and the iron has a remanence at zero drive.
            linear = np.linalg.norm(drive @ calibration.drive_to_field.T, axis=1).max()
            bound = 1.5 * linear + 0.2 * calibration.max_field
            if bound <= self.safe_region.radius:
                return
            reason = f"This drive may make up to {bound:.0f} mT"
        raise RefusedError(
            f"{reason}, and the sample must stay in {self.safe_region} mT. "
            "Take the sample out and set safe_region to None first."
        )
