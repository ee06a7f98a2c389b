"""The execution of one motion in the controller: its queue, its feedback and its samples."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from ..arrays import Array, number
from ..arrays import count as validate_integer
from ..drivers.base import DriverDescription
from ..errors import RefusedError
from .messages import (
    MAX_QUEUED_SAMPLES,
    MAX_SEGMENT_SAMPLES,
    FeedbackSource,
    FeedReply,
    MotionKind,
    MotionProgress,
    MotionRequest,
    Outcome,
    SampleBatch,
    Segment,
)

if TYPE_CHECKING:
    from ..calibration import Calibration
    from .feedback import DisturbanceObserver

BLEND_TIME = 0.005
"""s. Time constant with which a new correction replaces the previous one."""
MAX_CHANNELS = 10_000
RETAINED_TIME = 0.25
"""s of measured feedforward that are kept, to estimate its lead at a stop."""


def interpolate_samples(values: Array, start: int, count: int, offset: float) -> Array:
    """Return `count` values from index `start`, each taken `offset` of a sample earlier."""
    current, previous = values[start : start + count], values[start - 1 : start - 1 + count]
    return current + offset * (previous - current)


def validate_segment(
    request: MotionRequest, segment: Segment, driver: DriverDescription, is_first: bool = False
) -> None:
    """Check the shapes and the values of a segment, and of its request."""
    width = 0 if MotionKind(request.kind) == MotionKind.WAVEFORM else 3
    size = len(segment.drive)
    max_count = min(request.sample_count, MAX_SEGMENT_SAMPLES) + is_first
    shapes = [(size, width), (size, width), (size, driver.axis_count)]
    if [values.shape for values in segment] != shapes or not 1 <= size <= max_count:
        raise RefusedError(
            f"The segment has the shapes {[values.shape for values in segment]}; they must be "
            f"(N, {width}), (N, {width}) and (N, {driver.axis_count}), with N from 1 to "
            f"{max_count}."
        )
    is_tracking_reference = FeedbackSource(request.feedback_source) == FeedbackSource.REFERENCE
    if len(request.reference_channels) not in ((3,) if is_tracking_reference else (0, 3)):
        raise RefusedError(f"reference_channels is {request.reference_channels}; give three.")
    for channel in (*request.channels, *request.reference_channels):
        validate_integer(
            channel, "A channel index", 0, (len(driver.auxiliary_channels) or MAX_CHANNELS) - 1
        )
    validate_integer(request.sample_count, "sample_count", 0, 2**53)
    number(min(request.reference_tolerance, 1e9), "reference_tolerance", "mT", low=0)
    end_point = request.end_point or ()
    if any(values.shape != (3,) for values in end_point):
        raise RefusedError("The field, hall and drive of the end point must have the shape (3,).")
    if not all(np.isfinite(values).all() for values in (*segment, *end_point)):
        raise RefusedError("The segment or the end point has a value that is not finite.")


class ActiveMotion:
    """A motion from its acceptance to its outcome. This class outputs a drive waveform as it is.

    Sample indices count from the starting point, which is 0.
    """

    def __init__(
        self, motion_id: int, client_id: int, request: MotionRequest, segment: Segment
    ) -> None:
        self.motion_id, self.client_id, self.request = motion_id, client_id, request
        self.first_input_index: int | None = None
        """The controller's sample count before sample 1, once that has been written."""
        self.written_count = self.measured_count = 0
        self.last_sample = request.sample_count
        """Lowered by a deferred stop."""
        self.outcome = Outcome.RUNNING
        self.pending_outcome: Outcome | None = None
        """Set once no more samples will be written."""
        self.error: str | None = None
        self.hall_path = ""
        self._queue = segment
        self._queue_start = 0
        self._batches: list[SampleBatch] = []
        self._delivered_count = 0

    @property
    def queued_count(self) -> int:
        return self._queue_start + len(self._queue.drive) - 1

    @property
    def unwritten_drive(self) -> Array:
        """The feedforward from the last written sample on."""
        return self._queue.drive[self.written_count - self._queue_start :]

    @property
    def available_count(self) -> int:
        """Number of samples that may be written before the client must send or fetch more."""
        limit = min(self.queued_count, self.last_sample)
        if self.request.records_samples:
            limit = min(limit, self._delivered_count + MAX_QUEUED_SAMPLES)
        return 0 if self.pending_outcome else limit - self.written_count

    def get_progress(self) -> MotionProgress:
        counts = self.queued_count, self.written_count, self.measured_count
        ending = self.pending_outcome is not None, self.outcome, self.error
        return MotionProgress(self.motion_id, self.client_id, *counts, *ending)

    def append_segment(self, segment: Segment) -> None:
        queued_count = self.queued_count + len(segment.drive)
        limit = min(self.request.sample_count, self.written_count + MAX_QUEUED_SAMPLES)
        if queued_count > limit:
            raise RefusedError(f"The segment ends at sample {queued_count}; the limit is {limit}.")
        retained_count = math.ceil(RETAINED_TIME / self.request.dt)
        dropped_count = max(self.measured_count - retained_count - self._queue_start, 0)
        kept = self._queue.select(slice(dropped_count, None))
        self._queue = Segment(*map(np.concatenate, zip(kept, segment, strict=True)))
        self._queue_start += dropped_count

    def compute_output(self, count: int, last_output: Array) -> Array:
        """Return the drive for the next `count` samples, continuous with `last_output`."""
        drive = self._get_corrected_drive(count)
        decay = np.exp(np.arange(1, count + 1) * -min(0.5, self.request.dt / BLEND_TIME))
        output: Array = drive[1:] + decay[:, None] * (last_output - drive[0])
        return output

    def compute_hold_drive(self, last_output: Array) -> Array:
        """Return the drive that holds the field at the last written sample."""
        return last_output

    def record_samples(self, batch: SampleBatch, history_uncertainty: float) -> None:
        """Process the measurements of the next written samples."""
        self.measured_count += len(batch.time)
        if self.request.records_samples:
            self._batches.append(batch)

    def pop_reply(self) -> FeedReply:
        """Return the progress, and the samples that the client has not yet received."""
        first_sample, samples = self._delivered_count + 1, None
        if self._batches:
            pending = SampleBatch.concatenate(self._batches)
            samples = pending.select(slice(MAX_SEGMENT_SAMPLES))
            remainder = pending.select(slice(MAX_SEGMENT_SAMPLES, None))
            self._batches = [remainder] if len(remainder.time) else []
            self._delivered_count += len(samples.time)
        hall_path = self.hall_path if first_sample == 1 else ""
        return FeedReply(self.get_progress(), samples, first_sample, hall_path)

    def _get_corrected_drive(self, count: int) -> Array:
        """Return the drive at the last written sample and at the next `count`."""
        return self.unwritten_drive[: count + 1]


class TrackedMotion(ActiveMotion):
    """A field trajectory, whose feedforward the disturbance observer corrects."""

    def __init__(
        self,
        motion_id: int,
        client_id: int,
        request: MotionRequest,
        segment: Segment,
        calibration: Calibration,
        observer: DisturbanceObserver,
        sample_offset: float,
    ) -> None:
        super().__init__(motion_id, client_id, request, segment)
        self._hall_to_field, self._initial_drive = calibration.hall_to_field, segment.drive[0]
        self._observer, self._sample_offset = observer, sample_offset

    def compute_hold_drive(self, last_output: Array) -> Array:
        """Remove the lead with which the feedforward compensates the lag of a moving field."""
        request = self.request
        written = self._queue.drive[: self.written_count - self._queue_start + 1]
        if request.end_point and self.written_count == request.sample_count:
            lead = written[-1] - request.end_point.drive
        else:
            # The response of a first-order lag to the ramps between the samples.
            ratio = request.dt / self._observer.time_constants
            steps = np.diff(written[-math.ceil(RETAINED_TIME / request.dt) :], axis=0)[::-1]
            weights = np.exp(-np.outer(np.arange(len(steps)), ratio)) * -np.expm1(-ratio) / ratio
            lead = (steps * weights).sum(axis=0)
        hold_drive: Array = last_output - self._observer.gain * lead
        return hold_drive

    def get_drive_directions(self) -> Array:
        """Return the sign of each coil's change over a finished move; 0 after a sweep."""
        if self.request.kind != MotionKind.MOVE or not self.request.end_point:
            return np.zeros(3)
        directions: Array = np.sign(self.request.end_point.drive - self._initial_drive)
        return directions

    def record_samples(self, batch: SampleBatch, history_uncertainty: float) -> None:
        queue, request = self._queue, self.request
        samples = self.measured_count + 1 - self._queue_start, len(batch.time), self._sample_offset
        if request.feedback_source == FeedbackSource.HALL:
            error = (batch.hall - interpolate_samples(queue.hall, *samples)) @ self._hall_to_field.T
        elif request.feedback_source == FeedbackSource.REFERENCE:
            reference = batch.auxiliary[:, request.reference_channels]
            error = reference - interpolate_samples(queue.field, *samples)
        else:
            error = batch.field - interpolate_samples(queue.field, *samples)
        # After a fault, the samples say nothing about the coils.
        if self.error is None and np.isfinite(error).all():
            feedforward = interpolate_samples(queue.drive, *samples)
            self._observer.update(feedforward, batch.drive, error, history_uncertainty, request.dt)
        super().record_samples(batch, history_uncertainty)

    def _get_corrected_drive(self, count: int) -> Array:
        start, unmeasured_count = self.measured_count, self.written_count - self.measured_count
        feedforward = self._queue.drive[start - self._queue_start :][: unmeasured_count + count + 1]
        steps = (feedforward[1:] - feedforward[:-1]) * self._observer.strength
        distance = np.zeros(len(feedforward))
        np.sqrt((steps * steps).sum(axis=1)).cumsum(out=distance[1:])
        return self._observer.correct_drive(
            feedforward[unmeasured_count:], distance[unmeasured_count:]
        )
