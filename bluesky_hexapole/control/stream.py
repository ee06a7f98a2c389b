"""The transfer of one motion between a client and the controller."""

import contextlib
import time
from collections.abc import Callable

from ..errors import FaultError
from .client import ControllerClient
from .messages import (
    MAX_QUEUED_SAMPLES,
    MAX_SEGMENT_SAMPLES,
    FeedReply,
    MagnetState,
    MotionProgress,
    MotionRequest,
    Segment,
)

COLLECTION_INTERVAL = 0.1
"""s between fetches of samples, when no segment is due."""
ABORT_TIMEOUT = 0.2
"""s for the stop that follows a failure, which may be the loss of the controller."""


class MotionStream:
    """Starts a motion, keeps its queue filled, and passes replies with samples to `on_samples`."""

    def __init__(
        self,
        client: ControllerClient,
        request: MotionRequest,
        samples: Segment,
        on_samples: Callable[[FeedReply], None],
    ) -> None:
        self._client, self._request, self._samples = client, request, samples
        self._on_samples = on_samples
        depth = min(client.connection.queue_duration / request.dt, MAX_QUEUED_SAMPLES)
        self._queue_depth = max(int(depth), 2)
        self._received_count, self._fetch_time = 0, time.monotonic()
        first = samples.select(slice(1 + min(self._queue_depth, MAX_SEGMENT_SAMPLES)))
        self.initial_state: MagnetState = client.call("start_motion", request, first)
        assert self.initial_state.motion is not None
        self.progress: MotionProgress = self.initial_state.motion

    def update(self, state: MagnetState) -> None:
        """Follow the motion in the controller's `state`, and exchange samples if that is due."""
        if state.boot_id != self.initial_state.boot_id:
            raise FaultError("The IOC has restarted during the motion.")
        if state.motion is None or state.motion.motion_id != self.progress.motion_id:
            self._exchange_samples(None)
        elif state.sequence_number > self.initial_state.sequence_number:
            self.progress = max(self.progress, state.motion, key=_get_order)
        # The end is fixed first, or a fast controller would keep this loop from seeing a stop.
        end = min(self._request.sample_count, self.progress.written_count + self._queue_depth)
        while segment := self._select_segment(end):
            self._exchange_samples(segment)
        is_due = self.progress.outcome or time.monotonic() - self._fetch_time > COLLECTION_INTERVAL
        has_samples = self.progress.measured_count > self._received_count
        if self._request.records_samples and has_samples and is_due:
            self._exchange_samples(None)

    def stop(self, last_sample: int | None = None) -> None:
        """Stop now, or after `last_sample` if that has not been output yet."""
        self._client.call("stop_motion", self.progress.motion_id, last_sample)

    def abort_motion(self) -> None:
        """Try to stop the motion and to fetch its samples, after a failure."""
        with contextlib.suppress(FaultError):
            self._client.call("stop_motion", self.progress.motion_id, timeout=ABORT_TIMEOUT)
            self._client.wait_until(self._has_ended, 2 * self._client.loop_delay + ABORT_TIMEOUT)
            self._exchange_samples(None)

    def _has_ended(self) -> bool:
        motion = self._client.state and self._client.state.motion
        return not motion or motion.motion_id != self.progress.motion_id or bool(motion.outcome)

    def _select_segment(self, end: int) -> Segment | None:
        progress, total = self.progress, self._request.sample_count
        room = end - progress.queued_count
        is_worthwhile = end == total or 4 * room >= min(self._queue_depth, 4 * MAX_SEGMENT_SAMPLES)
        if progress.is_ending or room <= 0 or not is_worthwhile:
            return None
        start = progress.queued_count + 1
        return self._samples.select(slice(start, start + min(room, MAX_SEGMENT_SAMPLES)))

    def _exchange_samples(self, segment: Segment | None) -> None:
        while True:
            reply: FeedReply = self._client.call("feed_motion", self.progress.motion_id, segment)
            self.progress, self._fetch_time, segment = reply.progress, time.monotonic(), None
            if reply.samples is None:
                return
            self._on_samples(reply)
            self._received_count = reply.first_sample - 1 + len(reply.samples.time)
            if self._received_count == reply.progress.measured_count:
                return


def _get_order(progress: MotionProgress) -> tuple[int, ...]:
    """Order the reports of one motion in time, since replies and states can overtake each other."""
    return progress.outcome > 0, progress.is_ending, progress.queued_count, progress.measured_count
