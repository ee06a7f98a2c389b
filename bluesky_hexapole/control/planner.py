"""Planning of field trajectories from a snapshot of the controller's hysteresis state."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import njit

from ..arrays import Array
from ..errors import FaultError, RefusedError
from ..paths.geometry import Pace
from ..suggester import Suggester
from .feedback import compute_time_constants
from .limits import UNKNOWN_GAIN_FACTOR, LimitChecker, check_drive
from .messages import EndPoint, FeedbackSource, MotionKind, MotionRequest, Segment, Snapshot
from .requests import Sweep
from .timing import count_steady_state_samples

FIRST_OPEN_LOOP_DISTANCE = 1.2
"""mT that a move may travel before the first feedback: a reversal has the largest map error."""
OPEN_LOOP_GROWTH = 1.0
"""The open-loop distance grows by this multiple of the distance that has been measured."""
REVERSAL_LENGTH_ERROR, CONTINUED_LENGTH_ERROR = 0.25, 0.07
"""Fraction by which an open-loop section may be too long, if a coil reverses and if none does."""
SMOOTHING_LAGS = 2
"""A move accelerates and decelerates over this multiple of the magnet's lag."""
QUASI_STATIC_DT = 1.0
HALL_JOIN_TIME = 0.02
MAX_OVERSHOOT = 0.04
APPROACH_RATE, APPROACH_TIME = 100.0, 0.02
"""A faster move slows down to this rate (mT/s) at its target, with this time constant (s)."""
UNDERSHOOT = 0.015
"""mT by which a long move aims short: continuing is harmless, and a reversal is not."""

MIN_SWING_DEAD_BANDS = 4.0
"""A swing of this many dead bands is visible at each pole that it moves by a third of it."""
MIN_WINDING_RATIO = 2.5
"""A section oscillates if it travels this multiple of its own extent."""
CREEP_REPEAT_COUNT = 10
"""Feedback on noise reverses the drive far more often than the trajectory does."""
MAX_CREEP_RATIO = 1.5
"""Of the uncertainty. Models of iron that does not creep predict nearly this much."""


class PlannedTrajectory(NamedTuple):
    """A motion in the magnet's frame, from its starting point to its steady state."""

    samples: Segment
    end_point: EndPoint
    feedback_source: FeedbackSource

    def create_header(self, kind: MotionKind, dt: float, generation: int) -> MotionRequest:
        count = len(self.samples.drive) - 1
        return MotionRequest(kind, dt, count, generation, self.end_point, self.feedback_source)


class MotionPlanner:
    """Computes Hall targets and the feedforward, and checks them against the drive limits.

    Targets are in the sample frame. `loop_delay` is the controller's, in s. Planning changes no
    state; `suggester` is this planner's own copy.
    """

    def __init__(self, snapshot: Snapshot, limits: LimitChecker, loop_delay: float) -> None:
        self._calibration = limits.require_calibration()
        self._snapshot, self._limits, self._loop_delay = snapshot, limits, loop_delay
        if snapshot.hysteresis_state is None or not np.isfinite(snapshot.start_field).all():
            state = snapshot.state
            raise FaultError(state.fault or state.alarm or "The field has not been measured yet.")
        self.suggester = Suggester.from_state(self._calibration, snapshot.hysteresis_state)
        is_invertible = self._calibration.model == "memory"
        self._default_source = (
            FeedbackSource.FIELD_ESTIMATE if is_invertible else FeedbackSource.HALL
        )

    def plan_move(self, target: Array, rate: float, dt: float) -> PlannedTrajectory:
        """Plan a straight line to `target` (mT), at up to `rate` mT/s."""
        end = self._limits.frame @ target
        field = self._compute_line(end, rate, dt)
        length = math.dist(field[0], end) + 1e-12
        fraction = max(1 - UNDERSHOOT * min((1 + length) / 3, 1) / length, 0.5)
        return self._plan_line(field[0] + fraction * (field - field[0]), end, dt)

    def plan_sweep(
        self, sweep: Sweep, first_index: int, needs_lead_in: bool
    ) -> tuple[PlannedTrajectory | None, PlannedTrajectory]:
        """Plan the lead-in, if there is one, and a sweep's path from `first_index` on."""
        dt, field = sweep.dt, sweep.path.field[first_index:] @ self._limits.frame.T
        line = self._compute_line(field[0], sweep.lead_in_rate, dt) if needs_lead_in else field[:1]
        if len(line) == 1 and self._calibration.model != "memory":
            # The hold is not output, and a network's Hall target would change during it.
            prefix = self._snapshot.state.field[None]
        else:
            prefix = self._append_hold(line, dt)
        whole = np.concatenate([prefix, field[1:]])
        if sweep.reference is None:  # A reference probe would show any creep.
            check_reversals_are_visible(self.suggester, whole, dt)
        held = self._append_hold(whole, dt)
        if sweep.straight_in_hall:
            hall, source = self._compute_linear_hall(held, dt), FeedbackSource.HALL
        else:
            hall, source = self.suggester.hall_for(held, dt), self._default_source
        drive = self.suggester.drive_from_rest(hall, dt)
        self._check_drive(drive)
        samples = Segment(held, hall, drive).select(slice(len(prefix) - 1, len(whole)))
        end_point = EndPoint(field[-1], hall[-1], drive[-1] if len(field) > 1 else samples.drive[0])
        source = FeedbackSource.REFERENCE if sweep.tracks_reference else source
        lead_in = self._plan_line(line, line[-1], dt) if len(line) > 1 else None
        return lead_in, PlannedTrajectory(samples, end_point, source)

    def check_extremes(self, paths: Sequence[Array]) -> None:
        """Reject `paths` (each N×3, mT) whose extreme fields need a drive beyond the limits."""
        to_field = self._calibration.drive_to_field
        assert to_field is not None
        field = np.concatenate([_find_extrema(p @ self._limits.frame.T, to_field) for p in paths])
        # Quasi-static. Each motion is checked again, with its lead, before it starts.
        drive = self.suggester.suggest(_find_extrema(field, to_field), 10.0, check=False).drive
        assert drive is not None
        check_drive(drive, self._snapshot.state.limit)

    def compute_line(
        self, start: Array, end: Array, rate: float, dt: float, directions: Array
    ) -> Array:
        """Return the fields of a move in the magnet's frame, slowed where feedback needs time.

        `directions` has the sign of each coil's previous change, or 0.
        """
        length, frame = math.dist(start, end), self._limits.frame
        Pace(rate * dt, dt).check_size(length / (rate * dt))
        assert self._calibration.drive_to_field is not None
        change = np.linalg.solve(self._calibration.drive_to_field, end - start)
        reverses = ((change * directions <= 0) & (abs(change) > 0.1 * abs(change).max())).any()
        region_distances = self._limits.compute_max_open_loop_distance(
            np.array([start, end]) @ frame
        )
        distance = _compute_move_profile(
            length,
            rate,
            dt,
            math.ceil(self._loop_delay / dt),
            FIRST_OPEN_LOOP_DISTANCE / (1 + min(self._snapshot.state.history_uncertainty, 2)),
            REVERSAL_LENGTH_ERROR if reverses else CONTINUED_LENGTH_ERROR,
            np.minimum(region_distances / UNKNOWN_GAIN_FACTOR, 1e6),
        )
        smoothing = np.ones(math.ceil(SMOOTHING_LAGS * self._calibration.lag / dt) + 1)
        travelled = np.convolve(np.diff(distance), smoothing).cumsum()
        field: Array = start + np.outer(np.append(0.0, travelled / travelled[-1]), end - start)
        return field

    def _compute_line(self, end: Array, rate: float, dt: float) -> Array:
        """Return the line from the present field; only `end` if that is being held."""
        start, held = self._snapshot.start_field, self._snapshot.held_field
        if min(math.dist(end, start), math.inf if held is None else math.dist(end, held)) < 1e-9:
            return end[None]
        return self.compute_line(start, end, rate, dt, self._snapshot.drive_directions)

    def _plan_line(self, field: Array, target: Array, dt: float) -> PlannedTrajectory:
        """Plan a move quasi-statically, and add the lead of a first-order lag.

        A step of a few samples is faster than the data from which the model's lag filters were
        fitted. They would make it overshoot, and so reverse the iron.
        """
        if self._calibration.model == "memory":
            hall = self.suggester.hall_for(field, QUASI_STATIC_DT)
        else:  # A network has no lag, and its Hall target needs time to join the present one.
            field = self._append_hold(field, dt) if len(field) > 1 else field
            hall = self.suggester.hall_for(field, dt)
        static = self.suggester.drive_from_rest(hall, QUASI_STATIC_DT)
        padded = np.concatenate([static, static[-1:]])
        drive = static.copy()
        drive[1:] += (
            compute_time_constants(self._calibration) * (padded[2:] - padded[:-2]) / (2 * dt)
        )
        self._check_drive(drive)
        end_point = EndPoint(target, hall[-1], static[-1])
        return PlannedTrajectory(Segment(field, hall, drive), end_point, self._default_source)

    def _append_hold(self, field: Array, dt: float) -> Array:
        count = count_steady_state_samples(self._calibration, dt)
        return np.concatenate([field, np.repeat(field[-1:], count, axis=0)])

    def _compute_linear_hall(self, field: Array, dt: float) -> Array:
        """Return the linear calibration's Hall target, joined to the present Hall voltages."""
        calibration = self._calibration
        hall: Array = calibration.hall_zero + np.linalg.solve(calibration.hall_to_field, field.T).T
        decay = np.exp(-np.arange(len(hall)) * dt / HALL_JOIN_TIME)
        hall += np.outer(decay, self._snapshot.state.hall - hall[0])
        return hall

    def _check_drive(self, feedforward: Array) -> None:
        snapshot = self._snapshot
        extremes = np.array([feedforward.min(axis=0), feedforward.max(axis=0)])
        check_drive(extremes, snapshot.state.limit)
        check_drive(snapshot.drive_gain * extremes + snapshot.drive_offset, snapshot.state.limit)


@njit(cache=True, nogil=True)
def _compute_move_profile(
    length: float,
    rate: float,
    dt: float,
    delay_count: int,
    first_distance: float,
    length_error: float,
    region_distances: Array,
) -> Array:
    """Return the distance along a move at each sample, in mT.

    The travel within the last `delay_count` samples is open loop. It is bounded at the start, near
    the target, and by `region_distances`, which the safe region allows at the two ends.
    """
    distance = [0.0]
    while distance[-1] < length:
        measured = distance[max(len(distance) - delay_count, 0)]
        slope = (region_distances[1] - region_distances[0]) / length
        region_limit = (region_distances[0] + slope * measured) / (1 - min(slope, 0.0))
        open_loop = min(
            first_distance + OPEN_LOOP_GROWTH * measured,
            (length - measured + MAX_OVERSHOOT) / (1 + length_error),
            region_limit,
        )
        # An error in the lag compensation is proportional to the rate.
        approach_rate = max(APPROACH_RATE, (length - distance[-1]) / APPROACH_TIME)
        step = min(min(rate, approach_rate) * dt, region_limit / delay_count)
        distance.append(min(distance[-1] + step, measured + open_loop, length))
    return np.array(distance)


def check_reversals_are_visible(suggester: Suggester, field: Array, dt: float) -> None:
    """Reject a sweep under which the iron could creep by more than the uncertainty covers."""
    min_swing = MIN_SWING_DEAD_BANDS * suggester.calibration.dead_band
    section = (
        _find_smallest_oscillation(field, MIN_WINDING_RATIO * min_swing) if min_swing else None
    )
    if section is None:
        return
    repeated = np.tile(field[section][:: 1 + len(field[section]) // 2000], (CREEP_REPEAT_COUNT, 1))
    creep = suggester.unseen_creep(np.insert(field, section.stop, repeated, 0), dt)
    if creep > (limit := MAX_CREEP_RATIO * suggester.least_uncertainty):
        swing = np.linalg.norm(np.ptp(field[section], axis=0))
        raise RefusedError(
            f"The sweep oscillates within {swing:.2g} mT, which the Hall probes' noise hides. "
            f"This iron could creep by {creep:.2g} mT undetected; the limit is {limit:.2g} mT. "
            f"Sweep by {min_swing:.2g} mT or more peak to peak, or measure in steps."
        )


def _find_smallest_oscillation(field: Array, length: float) -> slice | None:
    """Return the oscillating section of `length` mT of travel that has the smallest extent."""
    travel = np.append(0.0, np.linalg.norm(np.diff(field, axis=0), axis=1).cumsum())
    starts = np.flatnonzero(np.diff(travel // length, prepend=-1))
    stops = np.append(starts[1:], len(field))
    extents = np.maximum.reduceat(field, starts) - np.minimum.reduceat(field, starts)
    sizes = np.linalg.norm(extents, axis=1)
    sizes[travel[stops - 1] - travel[starts] <= MIN_WINDING_RATIO * sizes + 1e-9] = np.inf
    smallest = sizes.argmin()
    return slice(starts[smallest], stops[smallest]) if np.isfinite(sizes[smallest]) else None


def _find_extrema(field: Array, drive_to_field: Array) -> Array:
    """Return the fields at which each coil's drive is smallest and largest, in their order."""
    drive = field @ np.linalg.inv(drive_to_field).T
    return field.take(np.union1d(drive.argmin(axis=0), drive.argmax(axis=0)), axis=0)
