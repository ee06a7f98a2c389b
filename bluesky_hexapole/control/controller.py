"""The field controller: the only owner of the magnet's state, and the only writer of its drive."""

from __future__ import annotations

import itertools
import logging
import math
import secrets
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arrays import Array, number
from ..arrays import count as validate_integer
from ..drivers.base import COILS, Driver, InputBlock
from ..errors import FaultError, RefusedError
from ..hall_path import HallPath
from .calibration_text import format_calibration
from .estimator import FieldEstimates, StateEstimator
from .faults import FaultMonitor, find_reference_fault
from .limits import (
    LimitChecker,
    SafeRegion,
    check_drive,
    validate_frame,
    validate_safe_region,
    validate_sample_rate,
)
from .messages import (
    STALE_PLAN,
    FeedReply,
    MagnetState,
    MotionKind,
    MotionRequest,
    Outcome,
    SampleBatch,
    Segment,
    Settings,
    Snapshot,
    State,
)
from .motion import ActiveMotion, TrackedMotion, validate_segment
from .ramps import Interlock, compute_ramp
from .regulator import DEAD_BAND, HoldRegulator
from .timing import count_repeated_samples

if TYPE_CHECKING:
    from ..suggester import Suggester
    from .feedback import DisturbanceObserver

NO_CLIENT = 0
MAX_STEP_DURATION = 0.1
"""s. The longest step while no feedback is due."""
SHORT_MOVE = 3.0
"""mT."""
DRIVE_TOLERANCE = 1e-6
"""V."""
EXTERNAL_WRITE = "Someone else has written to a supply. The field holds where it is."

logger = logging.getLogger(__name__)


class FieldController:
    """Executes motions on a `Driver`, regulates the field between them, and enforces the limits.

    Time passes only in `step`. The other public methods are commands, which any thread may call.
    A command that raises has changed nothing. Fields are in mT, in the magnet's frame.
    """

    def __init__(self, driver: Driver) -> None:
        self.driver, self.description = driver, driver.description
        self.lock = threading.RLock()
        self.estimator = StateEstimator(self.description)
        self.limits = LimitChecker(None, np.eye(3), SafeRegion())
        self.boot_id = secrets.randbelow(2**40) + 1
        self.sample_count = self.underrun_count = 0
        self.drive_rate = 2.0
        """V/s of each coil's direct ramp."""
        self.drive_target: Array | None = None
        """The target of the direct ramp in progress."""
        self.user_limit = np.full(self.description.axis_count, self.description.max_drive)
        self.on_write: Callable[[State, int, int, int], None] = lambda *_: None
        """Receives the state, motion id, first sample index and sample count of each write."""
        self.block_listeners: list[Callable[[InputBlock], None]] = []

        self._faults, self._interlock = FaultMonitor(self.description), Interlock(self.description)
        self._observer: DisturbanceObserver | None = None
        self._observed_suggester: Suggester | None = None
        self._motion: ActiveMotion | None = None
        self._recent_motions: deque[ActiveMotion] = deque(maxlen=4)
        self._motion_ids = itertools.count(1)
        self._regulator: HoldRegulator | None = None
        self._holds_when_steady = False
        """Whether to regulate at the field that the next steady state has."""
        self._setpoint: Array | None = None
        self.regulation = True
        self._alarm: str | None = None
        self._generation = self._epoch = self._settings_version = self._sequence_number = 0
        self._owner_id = NO_CLIENT
        self._requested_dt = self.estimator.dt

        self._block: InputBlock | None = None
        self._output = np.full(self.description.axis_count, np.nan)
        """The last drive that was written."""
        self._committed = self._scheduled = self._output[None][:0]
        """Drive that is written but not yet measured; drive that is still to be written."""
        self._last_change_index = self._last_open_loop_index = 0
        self._idle_drive_range = np.array([self._output] * 2)
        """The drives that regulation has passed through since the last motion."""

    # The loop

    def step(self, sample_count: int | None = None) -> None:
        """Write and then read `sample_count` samples; by default those of one block."""
        with self.lock:
            count = sample_count or self._get_block_size()
            if not np.isnan(self._output).all():
                latency_count = self._get_latency_count()
                while (missing_count := latency_count + count - len(self._committed)) > 0:
                    self._write_samples(missing_count)
        block = self.driver.read(count)
        with self.lock:
            self._process_block(block)
            for listener in self.block_listeners:
                listener(block)

    def get_max_step_size(self) -> int:
        """Return how many samples the next step may have without delaying feedback.

        It is 0 if the step would find the queue of the active motion empty.
        """
        with self.lock:
            motion, maximum = self._motion, math.ceil(MAX_STEP_DURATION / self.estimator.dt)
            if motion and not motion.pending_outcome:
                is_tracked = isinstance(motion, TrackedMotion)
                return min(
                    motion.available_count, self._get_block_size() if is_tracked else maximum
                )
            unmeasured_count = self._last_change_index - self.sample_count
            if motion and motion.measured_count < motion.written_count:
                unmeasured_count = motion.written_count - motion.measured_count
            due_count = (
                unmeasured_count if unmeasured_count > 0 else self.estimator.samples_until_steady
            )
            return min(due_count or maximum, maximum)

    @property
    def state(self) -> State:
        if self._interlock.fault:
            return State.TRIPPED
        if self.drive_target is not None:
            return State.RAMPING
        if self._motion:
            return State.PLAYING
        is_starved = self._recent_motions and self._recent_motions[-1].outcome == Outcome.UNDERRUN
        return State.STARVED if is_starved else State.HOLDING

    @property
    def is_busy(self) -> bool:
        """Whether the drive is changing, or a motion or a correction is waiting for samples."""
        is_correcting = self._regulator is not None and self._regulator.is_correcting
        return is_correcting or not self._is_ready()

    # Queries

    def get_change_key(self) -> tuple[Any, ...]:
        """Return a value that changes whenever clients should be told of the state at once."""
        with self.lock:
            return (
                (self._generation, self._settings_version, self.state, self._is_ready()),
                (
                    self._faults.fault,
                    self._alarm,
                    self._holds_when_steady,
                    self._get_limit().tolist(),
                ),
            )

    def get_state(self) -> MagnetState:
        with self.lock:
            estimator, block = self.estimator, self._require_block()
            field, hall = estimator.compute_mean()
            is_valid = not self._faults.sensing_fault
            motion = self._motion or next(reversed(self._recent_motions), None)
            self._sequence_number += 1
            return MagnetState(
                boot_id=self.boot_id,
                sequence_number=self._sequence_number,
                sample_count=self.sample_count,
                dt=estimator.dt,
                state=self.state,
                field=field if is_valid else np.full(3, np.nan),
                uncertainty=estimator.uncertainty if is_valid else math.nan,
                history_uncertainty=estimator.history_uncertainty,
                hall=hall,
                hall_path=estimator.hall_path.to_text(),
                drive=block.output[-1],
                limit=self._get_limit(),
                temperature=block.temperature,
                steady_sample_count=estimator.steady_sample_count,
                is_ready=self._is_ready(),
                setpoint=self._setpoint,
                is_regulating=self.regulation and bool(self._regulator or self._holds_when_steady),
                fault=self._interlock.fault or self._faults.fault,
                read_fault=block.read_fault,
                alarm=self._alarm,
                generation=self._generation,
                epoch=self._epoch,
                owner_id=self._owner_id,
                settings_version=self._settings_version,
                motion=motion.get_progress() if motion else None,
            )

    def get_settings(self) -> Settings:
        with self.lock:
            calibration, frame = self.limits.calibration, self.limits.frame
            text = format_calibration(calibration)
            return Settings(text, frame, asdict(self.limits.safe_region), self.regulation)

    def get_snapshot(self) -> Snapshot:
        with self.lock:
            if self._is_steady() and not self._motion and not self._faults.fault:
                self.estimator.record_steady_state()
            state, suggester = self.get_state(), self.estimator.suggester
            start_field, held_field, directions = state.field, None, np.zeros(3)
            if regulator := self._regulator:
                error, directions = regulator.compute_error(), regulator.directions
                start_field = regulator.field - error
                held_field = regulator.field if math.hypot(*error) < 2 * DEAD_BAND else None
            observer = self._observer
            return Snapshot(
                state=state,
                hysteresis_state=suggester.export_state() if suggester else None,
                start_field=start_field,
                held_field=held_field,
                drive_directions=directions,
                drive_gain=observer.gain if observer else np.ones(3),
                drive_offset=observer.offset if observer else np.zeros(3),
            )

    # Commands of clients

    def configure(self, client_id: int, changes: dict[str, Any]) -> MagnetState:
        """Change some of `calibration` (a Calibration), `frame`, `safe_region` and `regulation`."""
        with self.lock:
            limits, regulation = self.limits, bool(changes.get("regulation", self.regulation))
            if "frame" in changes:
                frame = validate_frame(changes["frame"])
                if not np.allclose(frame, limits.frame, rtol=0, atol=1e-12):
                    limits = replace(limits, frame=frame)
            calibration = changes.get("calibration", limits.calibration)
            if format_calibration(calibration) != format_calibration(limits.calibration):
                if calibration and self._require_block().hall.shape[1] != 3:
                    raise RefusedError("A calibration needs a magnet with three Hall probes.")
                limits = replace(limits, calibration=calibration)
            redefines_field = limits is not self.limits
            region = validate_safe_region(changes.get("safe_region", limits.safe_region))
            if self._motion and (redefines_field or region != limits.safe_region):
                raise RefusedError(f"The {' and '.join(changes)} cannot change during a motion.")
            logger.info("Client %d sets %s", client_id, changes)
            if limits.calibration is not self.limits.calibration:
                self.estimator.set_calibration(calibration)
                self._reset_feedback()
                # The new estimate differs from the old one, which must not move the field.
                was_holding = bool(self._regulator or self._holds_when_steady)
                self._release_hold()
                self._holds_when_steady = was_holding
            if redefines_field:
                self._record_event(client_id)
            self.limits, self.regulation = replace(limits, safe_region=region), regulation
            self._settings_version += 1
            return self.get_state()

    def set_sample_rate(self, client_id: int, sample_rate: float) -> MagnetState:
        """Change the sample rate (Hz) as soon as the output is constant."""
        with self.lock:
            dt = 1 / validate_sample_rate(sample_rate, self.description)
            self._require_idle()
            logger.info("Client %d sets the sample rate to %g Hz", client_id, sample_rate)
            self._requested_dt = dt
            return self.get_state()

    def start_motion(self, client_id: int, request: MotionRequest, segment: Segment) -> MagnetState:
        """Start a motion with its starting point and first samples. `feed_motion` adds the rest."""
        with self.lock:
            self._require_idle()
            if fault := self._get_blocking_fault(request):
                raise FaultError(fault)
            validate_segment(request, segment, self.description, is_first=True)
            if (
                not math.isclose(request.dt, self.estimator.dt)
                or self._requested_dt != self.estimator.dt
            ):
                raise FaultError(f"Another client set the sample period to {self._requested_dt} s.")
            self._check_segment(request, segment, RefusedError)
            identity = next(self._motion_ids), client_id, request, segment
            if request.kind == MotionKind.WAVEFORM:
                self._check_continuity(segment.drive[0])
                motion = ActiveMotion(*identity)
            else:
                if request.generation != self._generation or self._observer is None:
                    raise FaultError(STALE_PLAN)
                observer = self._start_observer(self._observer, request, segment)
                calibration, offset = (
                    self.limits.require_calibration(),
                    self.description.sample_offset,
                )
                motion = TrackedMotion(*identity, calibration, observer, offset)
            if request.kind != MotionKind.MOVE:
                self.estimator.invalidate_step_range()
            kind, count = MotionKind(request.kind).name.lower(), request.sample_count
            logger.info(
                "Client %d starts %s %d: %d samples", client_id, kind, motion.motion_id, count
            )
            self._release_hold()
            self._record_event(client_id)
            self._motion, self._alarm = motion, None
            end_point = request.end_point if request.kind == MotionKind.MOVE else None
            self._setpoint = end_point.field if end_point else None
            self.driver.enable_channels(request.channels)
            if not request.sample_count:
                self._end_output(Outcome.FINISHED)
                self._advance_motion(motion)
            return self.get_state()

    def feed_motion(self, client_id: int, motion_id: int, segment: Segment | None) -> FeedReply:
        """Queue the next `segment` of a motion, if it is running, and return its new samples."""
        with self.lock:
            for motion in (self._motion, *self._recent_motions):
                if motion and (motion.motion_id, motion.client_id) == (motion_id, client_id):
                    if segment is not None and not motion.pending_outcome:
                        validate_segment(motion.request, segment, self.description)
                        self._check_segment(motion.request, segment, FaultError)
                        motion.append_segment(segment)
                    return motion.pop_reply()
            raise FaultError(STALE_PLAN)

    def stop_motion(
        self, client_id: int, motion_id: int | None = None, last_sample: int | None = None
    ) -> MagnetState:
        """Hold the field. With `motion_id`, only that motion stops; without, any motion or ramp.

        With `last_sample`, it stops after that sample, unless that has already been written.
        """
        with self.lock:
            motion = self._motion
            if motion_id is None:
                logger.info("Client %d stops the magnet", client_id)
                if self.drive_target is not None:
                    self.drive_target = self._output
                if motion and motion.client_id != client_id:
                    self.estimator.record_external_write()
                # A plan may be between two motions, and must not start the next.
                self._record_event(client_id)
            if motion and motion_id in (None, motion.motion_id):
                if last_sample is None:
                    self._end_output(Outcome.STOPPED)
                elif validate_integer(last_sample, "last_sample", 0, 2**53) > motion.written_count:
                    motion.last_sample = min(last_sample, motion.last_sample)
            return self.get_state()

    # Commands of the process that owns the controller

    def ramp_drive(self, coil_index: int, volts: float) -> None:
        """Ramp one coil to `volts`, open loop. Any motion fails, and regulation ends."""
        with self.lock:
            if self._interlock.fault:
                raise FaultError(self._interlock.fault)
            if not abs(volts) <= (limit := self._get_limit()[coil_index]):
                raise RefusedError(
                    f"{volts} V is beyond the limit of coil {COILS[coil_index]}, {limit:g} V."
                )
            logger.info("Direct ramp of coil %s to %g V", COILS[coil_index], volts)
            target = (self._output if self.drive_target is None else self.drive_target).copy()
            target[coil_index] = volts
            self._record_external_change(EXTERNAL_WRITE)
            self.drive_target = target

    def set_drive_limit(self, coil_index: int, volts: float) -> None:
        """Change a drive limit. A motion or ramp that would exceed it ends; nothing is clipped."""
        with self.lock:
            name = f"The limit of coil {COILS[coil_index]}"
            self.user_limit[coil_index] = number(volts, name, "V", 0, self.description.max_drive)
            logger.info("%s is now %g V", name, volts)
            if self.drive_target is not None and abs(self.drive_target[coil_index]) > volts:
                self.drive_target = self._output
            if (motion := self._motion) and not motion.pending_outcome:
                self._check_output(motion.unwritten_drive)

    def restore_hysteresis_state(self, suggester: Suggester, hall_path: HallPath) -> None:
        with self.lock:
            self.estimator.restore_state(suggester, hall_path)
            self._reset_feedback()
            self._record_event(NO_CLIENT)

    # Output

    def _write_samples(self, max_count: int) -> None:
        """Write up to `max_count` samples from the source that has priority."""
        motion, dt, state = self._motion, self.estimator.dt, self.state
        first_sample, end_index = -1, self.sample_count + len(self._committed)
        if self._interlock.fault:
            drive = self._interlock.compute_output(self._output, max_count, dt)
        elif self.drive_target is not None:
            drive = compute_ramp(self._output, self.drive_target, self.drive_rate * dt, max_count)
        elif motion and not motion.pending_outcome:
            if not motion.available_count:
                self.underrun_count += 1
                return self._end_output(Outcome.UNDERRUN)
            drive = motion.compute_output(min(max_count, motion.available_count), self._output)
            if not self._check_output(drive):
                return None
            if motion.first_input_index is None:
                motion.first_input_index = end_index
            first_sample = motion.written_count
            motion.written_count += len(drive)
        elif len(self._scheduled):
            drive, self._scheduled = self._scheduled[:max_count], self._scheduled[max_count:]
        else:
            drive = np.repeat(self._output[None], max_count, axis=0)
        if (repeated_count := count_repeated_samples(self._output, drive)) < len(drive):
            self._last_change_index = end_index + len(drive) - repeated_count
        is_waveform = first_sample >= 0 and not isinstance(motion, TrackedMotion)
        if is_waveform or state in (State.TRIPPED, State.RAMPING):
            self._last_open_loop_index = end_index + len(drive)
        self.driver.write(drive)
        self.on_write(state, motion.motion_id if motion else 0, first_sample, len(drive))
        self._committed, self._output = np.concatenate([self._committed, drive]), drive[-1]
        if first_sample >= 0 and motion and motion.written_count == motion.last_sample:
            is_complete = motion.last_sample == motion.request.sample_count
            self._end_output(Outcome.FINISHED if is_complete else Outcome.STOPPED)
        return None

    def _check_output(self, drive: Array) -> bool:
        """Return whether `drive` is within the limits. If it is not, the motion or hold fails."""
        try:
            check_drive(drive, self._get_limit(), FaultError)
        except FaultError as error:
            self._raise_alarm(str(error))
            return False
        return True

    def _end_output(self, outcome: Outcome) -> None:
        """Write no more of the active motion. Its outcome follows once the field is measured."""
        motion = self._motion
        assert motion is not None
        if motion.pending_outcome is None:
            hold_drive = motion.compute_hold_drive(self._output)
            if (abs(hold_drive) <= np.maximum(self._get_limit(), abs(self._output))).all():
                self._scheduled = hold_drive[None]
        elif self._regulator:
            self._release_hold()
        if motion.pending_outcome != Outcome.FAILED:
            motion.pending_outcome = outcome
        if outcome != Outcome.FINISHED:
            self._setpoint = None

    # Input

    def _process_block(self, block: InputBlock) -> None:
        estimator, count = self.estimator, len(block.time)
        written, self._committed = self._committed[:count], self._committed[count:]
        is_overwritten = (abs(block.output[: len(written)] - written) > 0).any()
        if is_overwritten or np.isnan(self._output).any():
            self._output = block.output[-1]
            self._idle_drive_range = np.array([self._output] * 2)
        is_interrupted = block.read_fault and self._block and not self._block.read_fault
        if is_interrupted or self._faults.may_have_cleared:
            estimator.discard_history()
        motion = self._motion
        if motion and is_overwritten:
            motion.written_count = motion.measured_count
        if motion and motion.request.records_samples and not motion.measured_count:
            motion.hall_path = estimator.hall_path.to_text()
        self._block, previous_fault = block, self._interlock.fault or self._faults.fault

        estimates = estimator.update(block, self._faults.check_inputs(block))
        if estimator.suggester is not self._observed_suggester:
            self._reset_feedback()
        # An open-loop drive may be faster or larger than any that was calibrated.
        if self.sample_count >= self._last_open_loop_index:
            self._faults.check_residuals(block, estimates, estimator)
        if motion and motion.first_input_index is not None:
            self._record_samples(motion, block, estimates)
        self.sample_count += count

        was_tripped = self._interlock.fault
        self._interlock.update(block.temperature, block.output[-1])
        if self._interlock.fault and not was_tripped:
            self._record_external_change(self._interlock.fault)
        elif is_overwritten or is_interrupted:
            self._record_external_change(block.read_fault or block.motion_fault or EXTERNAL_WRITE)
        fault = self._interlock.fault or self._faults.fault
        if motion:
            fault = block.motion_fault or self._get_blocking_fault(motion.request)
        if fault and (self._motion or not previous_fault or self._regulator):
            self._raise_alarm(fault)
        if block.motion_fault:  # Nothing more is written to hardware that has just failed.
            self._scheduled = self._scheduled[:0]
        self._advance_activities(count)

    def _record_samples(
        self, motion: ActiveMotion, block: InputBlock, estimates: FieldEstimates
    ) -> None:
        assert motion.first_input_index is not None
        start = motion.first_input_index + motion.measured_count - self.sample_count
        end = min(start + motion.written_count - motion.measured_count, len(block.time))
        if start >= end:
            return
        inputs = block.time, block.drive, block.hall, block.current, block.auxiliary
        uncertainty = np.full(len(block.time), estimates.uncertainty)
        batch = SampleBatch(*inputs, estimates.field, uncertainty).select(slice(start, end))
        motion.record_samples(batch, self.estimator.history_uncertainty)
        if channels := motion.request.reference_channels:
            reference, tolerance = batch.auxiliary[:, channels], motion.request.reference_tolerance
            if fault := find_reference_fault(reference, batch.field, tolerance):
                self._raise_alarm(fault)

    def _advance_activities(self, sample_count: int) -> None:
        """Advance the direct ramp, the hold and the motion after `sample_count` new samples."""
        is_constant = self._is_output_constant()
        if (
            is_constant
            and self.drive_target is not None
            and (self.drive_target == self._output).all()
        ):
            self.drive_target = None
        is_drained = len(self._committed) <= self._get_latency_count()
        if is_constant and is_drained and self._requested_dt != self.estimator.dt:
            self.driver.set_sample_period(self._requested_dt)
            self.estimator.dt = self._requested_dt
            self.estimator.restart_average()
        if self._motion:
            self._advance_motion(self._motion)
        if self._is_steady():
            self._advance_hold(sample_count * self.estimator.dt)
            if self._motion:
                self._advance_motion(self._motion)

    def _advance_motion(self, motion: ActiveMotion) -> None:
        """Start the final approach, and publish the outcome, once all output is measured."""
        outcome, request = motion.pending_outcome, motion.request
        if outcome is None or motion.measured_count < motion.written_count:
            return
        if isinstance(motion, TrackedMotion) and outcome != Outcome.FAILED:
            if not self._regulator and outcome == Outcome.FINISHED and request.end_point:
                field, hall, _ = request.end_point
                directions = motion.get_drive_directions()
                self._regulator = HoldRegulator(
                    self.estimator, field, hall, self._output, directions
                )
                self._setpoint = field
            self._holds_when_steady = not self._regulator
            if not self._regulator or self._regulator.is_correcting:
                return
        elif outcome == Outcome.FINISHED and request.degausses:
            self.estimator.record_degauss()
            self._reset_feedback()
            if self._observer and (calibration := self.limits.calibration):
                self._setpoint, self._holds_when_steady = calibration.stray_field, True
        logger.info("Motion %d has %s", motion.motion_id, outcome.name.lower())
        motion.outcome, self._motion = outcome, None
        self._recent_motions.append(motion)
        self._idle_drive_range = np.array([self._output] * 2)
        self.driver.enable_channels(())

    def _advance_hold(self, duration: float) -> None:
        regulator = self._regulator
        if self._holds_when_steady:
            self._holds_when_steady = False
            field, hall = self.estimator.compute_mean()
            if self._observer and np.isfinite(field).all():
                self._regulator = HoldRegulator(
                    self.estimator, field, hall, self._output, np.zeros(3), is_at_target=True
                )
                self._setpoint = field if self._setpoint is None else self._setpoint
        elif regulator and regulator.is_correcting:
            try:
                correction = regulator.compute_correction(self._output)
            except FaultError as error:
                self._raise_alarm(str(error))
                self._setpoint = None
            else:
                if correction is not None and self._check_output(correction):
                    self._scheduled = correction
                    extremes = np.vstack([self._idle_drive_range, correction[-1]])
                    self._idle_drive_range = np.sort(extremes, axis=0)[[0, -1]]
        elif regulator and self.regulation:
            regulator.update_filter(duration)

    # Faults and events

    def _raise_alarm(self, message: str) -> None:
        """Fail the motion and end regulation. The drive holds until the next command."""
        if (motion := self._motion) and motion.error:
            return
        logger.warning("%s", message)
        self._alarm = message
        self._release_hold()
        if motion:
            motion.error = message
            self._end_output(Outcome.FAILED)
            self._reset_observer()

    def _record_external_change(self, reason: str) -> None:
        if self._motion or reason != EXTERNAL_WRITE:
            self._raise_alarm(reason)
        self._release_hold()
        self._setpoint = self.drive_target = None
        self.estimator.record_external_write()
        self._record_event(NO_CLIENT)

    def _record_event(self, client_id: int) -> None:
        self._generation += 1
        self._epoch += client_id == NO_CLIENT or client_id != self._owner_id
        self._owner_id = client_id

    def _release_hold(self) -> None:
        self._regulator, self._holds_when_steady = None, False
        self._scheduled = self._scheduled[:0]

    def _start_observer(
        self, observer: DisturbanceObserver, request: MotionRequest, segment: Segment
    ) -> DisturbanceObserver:
        """A short move says little about the gains, so it gets a copy that is then discarded."""
        end_point = request.end_point if request.kind == MotionKind.MOVE else None
        is_short = bool(end_point and math.dist(segment.field[0], end_point.field) < SHORT_MOVE)
        observer = observer.copy() if is_short else observer
        history_uncertainty = self.estimator.history_uncertainty
        observer.start_motion(
            segment.drive[0],
            self._output,
            history_uncertainty,
            is_short,
            bool(self.limits.safe_region),
        )
        return observer

    def _reset_feedback(self) -> None:
        """Discard what was learnt under another hysteresis state."""
        self._observed_suggester = self.estimator.suggester
        self._reset_observer()
        self._faults.reset_residuals(self.estimator.calibration, self._observer)

    def _reset_observer(self) -> None:
        self._observer, suggester = None, self.estimator.suggester
        if suggester and suggester.calibration.drive_map:
            from .feedback import DisturbanceObserver  # Numba is slow to import.

            self._observer = DisturbanceObserver(suggester.calibration)

    # Checks

    def _require_block(self) -> InputBlock:
        if self._block is None:
            raise FaultError("The controller has not read the magnet yet.")
        return self._block

    def _require_idle(self) -> None:
        if self._interlock.fault:
            raise FaultError(self._interlock.fault)
        if self._motion or self.drive_target is not None:
            raise FaultError("Another client or a panel is moving the magnet. Wait, or stop it.")

    def _get_blocking_fault(self, request: MotionRequest) -> str | None:
        faults = self._faults
        if request.kind != MotionKind.WAVEFORM:
            return faults.fault
        return faults.supply_fault if request.ignores_probe_faults else faults.hardware_fault

    def _check_segment(
        self, request: MotionRequest, segment: Segment, error: type[RefusedError | FaultError]
    ) -> None:
        check_drive(segment.drive, self._get_limit(), error)
        if request.kind == MotionKind.WAVEFORM:
            self.limits.check_waveform(segment.drive)
        elif request.kind == MotionKind.SWEEP:
            self.limits.check_field(segment.field[len(segment.field) > 1 :] @ self.limits.frame)
        elif request.end_point:  # A move may start outside the regions, to return into them.
            self.limits.check_field(request.end_point.field[None] @ self.limits.frame)

    def _check_continuity(self, start: Array) -> None:
        low, high = np.sort(np.vstack([self._idle_drive_range, self._output]), axis=0)[[0, -1]]
        if not (abs(start - np.clip(start, low, high)) <= DRIVE_TOLERANCE).all():
            raise FaultError(
                f"The drive is at {self._output.round(4).tolist()} V, not at the "
                f"{start.round(4).tolist()} V that the waveform continues from: something else "
                "has moved the coils. Start the plan again."
            )

    def _get_limit(self) -> Array:
        limit: Array = np.minimum(self.user_limit, self._require_block().limit)
        return limit

    def _get_latency_count(self) -> int:
        """Return how many samples must stay written ahead, at the slower of two pending rates."""
        dt = max(self.estimator.dt, self._requested_dt)
        return math.ceil(self.description.output_latency / dt - 1e-9)

    def _get_block_size(self) -> int:
        return max(1, round(self.description.block_duration / self.estimator.dt))

    def _is_output_constant(self) -> bool:
        return self.sample_count >= self._last_change_index and not len(self._scheduled)

    def _is_steady(self) -> bool:
        is_writing = self._motion and not self._motion.pending_outcome
        return (
            self._is_output_constant()
            and not is_writing
            and not self.estimator.samples_until_steady
        )

    def _is_ready(self) -> bool:
        if self._motion or self.drive_target is not None or self._holds_when_steady:
            return False
        is_settled = bool(self._regulator) or self._is_steady()
        return is_settled and self._requested_dt == self.estimator.dt
