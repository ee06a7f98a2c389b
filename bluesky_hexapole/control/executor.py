"""A client's worker thread: it plans each request, streams it, and collects its samples."""

from __future__ import annotations

import atexit
import logging
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ..errors import FaultError, HexapoleError
from .annotation import SampleAnnotator, SampleSink
from .client import POLL_INTERVAL, ControllerClient
from .limits import check_drive
from .messages import (
    MOVING_STATES,
    STALE_PLAN,
    FeedReply,
    MagnetState,
    MotionKind,
    MotionRequest,
    Outcome,
    Segment,
    Snapshot,
    State,
)
from .requests import Move, Request, Sweep, Waveform, check_request
from .stream import MotionStream

if TYPE_CHECKING:
    from .planner import MotionPlanner

START_TIMEOUT = 0.1
"""s that a job waits for `Job.may_start`."""

logger = logging.getLogger(__name__)


class _Cancelled(Exception):
    """Unwinds a job whose motion has stopped on request."""


@dataclass(eq=False)
class Job:
    """One execution of a request."""

    request: Request
    on_end: Callable[[Job], None]
    sink: SampleSink | None = None
    on_progress: Callable[[float, float, str], None] = lambda *_: None
    """Receives the completed amount, the total and their unit."""
    is_cancelled: bool = False
    is_complete: bool = False
    error: Exception | None = None
    epoch: tuple[int, int] | None = None
    """The controller's boot id and epoch at the latest motion of this job, or of its plan."""
    may_start: threading.Event = field(default_factory=threading.Event)
    has_ended: threading.Event = field(default_factory=threading.Event)


class MotionExecutor:
    """Executes one job at a time through `client`, and passes each new state to `listeners`."""

    def __init__(self, client: ControllerClient, name: str) -> None:
        self.client = client
        self.job: Job | None = None
        self.listeners: list[Callable[[MagnetState], None]] = []
        self.error_listeners: list[Callable[[Exception], None]] = []
        """Told repeatedly while the controller cannot be reached."""
        self.needs_cooldown: Callable[[], bool] = lambda: False
        """Asked before a motion, and during each cycle of a sweep."""
        self.on_cooldown: Callable[[], None] = lambda: None
        self._update_count, self._is_closed = 0, False
        self._last_state: MagnetState | None = None
        self._thread = threading.Thread(target=self._run_jobs, name=f"{name} executor", daemon=True)
        self._thread.start()
        atexit.register(self.close)

    def submit_job(self, job: Job) -> None:
        self.job = job
        self.client.notify_waiters()

    def cancel_job(self, job: Job) -> None:
        """Hold the field, and return once the job's last samples have been recorded."""
        job.is_cancelled = True
        job.may_start.set()
        self.client.notify_waiters()
        if threading.current_thread() is not self._thread:
            job.has_ended.wait()

    def close(self) -> None:
        if self._is_closed:
            return
        if job := self.job:
            self.cancel_job(job)
        self._is_closed = True
        self.client.notify_waiters()
        self._thread.join()
        self.client.connection.close()
        atexit.unregister(self.close)

    def create_planner(self, snapshot: Snapshot) -> MotionPlanner:
        from .planner import MotionPlanner  # Numba and SciPy are slow to import.

        return MotionPlanner(snapshot, self.client.limits, self.client.loop_delay)

    def _run_jobs(self) -> None:
        while not self._is_closed:
            if job := self.job:
                self._run_job(job)
                continue
            try:
                self._wait_for_state()
                self.client.synchronize_settings()
            except HexapoleError as error:
                for listener in self.error_listeners[:]:
                    listener(error)

    def _run_job(self, job: Job) -> None:
        request = job.request
        try:
            job.may_start.wait(START_TIMEOUT)
            if isinstance(request, Move):
                self._execute_move(job, request)
            while isinstance(request, Sweep) and not request.progress.is_finished:
                request.progress.is_finished = self._attempt_sweep(job, request)
            while isinstance(request, Waveform) and not request.progress.is_finished:
                request.progress.is_finished = self._attempt_waveform(job, request)
            job.is_complete = True
        except _Cancelled:
            pass
        except Exception as error:
            job.error = error
        if self.job is job:  # A listener may have replaced it.
            self.job = None
        try:
            job.on_end(job)
        finally:
            job.has_ended.set()

    def _execute_move(self, job: Job, move: Move) -> None:
        while not self._attempt_move(job, move):
            pass
        end_time = time.monotonic() + move.settle
        self._wait_while(job, lambda: time.monotonic() < end_time)

    def _attempt_move(self, job: Job, move: Move) -> bool:
        """Execute a move up to its end or an underrun, and return whether it has arrived."""
        snapshot = self._prepare_motion(job)
        trajectory = self.create_planner(snapshot).plan_move(move.target, move.rate, move.dt)
        field = trajectory.samples.field

        def report_progress(stream: MotionStream) -> None:
            distance = math.dist(field[0], field[stream.progress.measured_count])
            job.on_progress(distance, math.dist(field[0], field[-1]), "mT")

        header = trajectory.create_header(MotionKind.MOVE, move.dt, snapshot.state.generation)
        return self._stream_motion(job, header, trajectory.samples, report_progress)

    def _attempt_sweep(self, job: Job, sweep: Sweep) -> bool:
        """Execute a sweep up to its end, an underrun or a cooldown; return whether it ended."""
        snapshot, progress = self._prepare_motion(job), sweep.progress
        generation, first_index = snapshot.state.generation, progress.sample_index
        needs_lead_in = progress.generation != (snapshot.state.boot_id, generation)
        planner = self.create_planner(snapshot)
        lead_in, trajectory = planner.plan_sweep(sweep, first_index, needs_lead_in)
        annotator = self._create_annotator(job, sweep)
        if lead_in:
            header = lead_in.create_header(MotionKind.MOVE, sweep.dt, generation)
            record = partial(annotator.record_lead_in, lead_in.samples.field)
            if not self._stream_motion(job, header, lead_in.samples, lambda _: None, record):
                return False
            generation += 1
        header = trajectory.create_header(MotionKind.SWEEP, sweep.dt, generation)
        if sweep.reference:
            channels, tolerance = sweep.reference
            header = header._replace(
                reference_channels=tuple(channels), reference_tolerance=tolerance
            )
        cycle, stop_index = sweep.path.labels["cycle"], 0

        def follow_sweep(stream: MotionStream) -> None:
            nonlocal stop_index
            progress.generation = stream.initial_state.boot_id, stream.initial_state.generation
            job.on_progress(progress.sample_index * sweep.dt, (len(cycle) - 1) * sweep.dt, "s")
            index = first_index + stream.progress.written_count + 1
            if stop_index < index - 1 < len(cycle) - 1 and self.needs_cooldown():
                stop_index = int(np.searchsorted(cycle, cycle[index], side="right")) - 1
                stream.stop(stop_index - first_index)

        return self._stream_motion(
            job, header, trajectory.samples, follow_sweep, annotator.record_samples
        )

    def _attempt_waveform(self, job: Job, waveform: Waveform) -> bool:
        """Execute a waveform up to its end or an underrun, and return whether it ended."""
        snapshot, first_index = self._prepare_motion(job), waveform.progress.sample_index
        drive = waveform.drive[first_index:]
        check_drive(drive, snapshot.state.limit)
        header = MotionRequest(
            MotionKind.WAVEFORM,
            waveform.dt,
            len(drive) - 1,
            degausses=waveform.degausses,
            ignores_probe_faults=waveform.ignores_probe_faults,
        )

        def report_progress(stream: MotionStream) -> None:
            count = first_index + stream.progress.measured_count
            job.on_progress(count * waveform.dt, (len(waveform.drive) - 1) * waveform.dt, "s")

        samples = Segment(drive[:, :0], drive[:, :0], drive)
        annotator = self._create_annotator(job, waveform)
        return self._stream_motion(job, header, samples, report_progress, annotator.record_samples)

    def _create_annotator(self, job: Job, request: Sweep | Waveform) -> SampleAnnotator:
        offset = self.client.connection.get_description().sample_offset
        return SampleAnnotator(request, job.sink, self.client.limits.frame, offset)

    def _prepare_motion(self, job: Job) -> Snapshot:
        """Wait for the sample rate, a cooldown and a steady state, and return the snapshot."""
        client, request = self.client, job.request
        if job.is_cancelled:
            raise _Cancelled
        client.require_settings()
        generation = None
        while True:
            if job.is_cancelled:
                raise _Cancelled
            snapshot: Snapshot = client.call("get_snapshot")
            state, motion = snapshot.state, snapshot.state.motion
            self._check_epoch(job, state)
            if generation not in (None, state.generation):
                raise FaultError(state.fault or STALE_PLAN)
            generation = state.generation
            if state.state == State.TRIPPED or (state.fault and not isinstance(request, Waveform)):
                raise FaultError(state.fault)
            if motion and not motion.outcome and motion.client_id == client.client_id:
                client.call("stop_motion", motion.motion_id)  # Left by a job that lost contact.
            elif state.state in MOVING_STATES or not math.isclose(state.dt, request.dt):
                client.call("set_sample_rate", 1 / request.dt)  # Raises if another client moves.
            elif self.needs_cooldown():
                self.on_cooldown()
                self._wait_while(job, self.needs_cooldown)
            elif state.is_ready:
                client.require_settings()
                check_request(request, client.limits, client.loop_delay)
                return snapshot
            self._wait_for_state()

    def _stream_motion(
        self,
        job: Job,
        header: MotionRequest,
        samples: Segment,
        on_update: Callable[[MotionStream], None],
        on_samples: Callable[[FeedReply], None] | None = None,
    ) -> bool:
        """Execute one motion of the controller, and return whether it has finished."""
        if job.is_cancelled:
            raise _Cancelled
        channels = tuple(job.sink.channels.values()) if job.sink else ()
        header = header._replace(records_samples=on_samples is not None, channels=channels)
        stream = MotionStream(self.client, header, samples, on_samples or (lambda _: None))
        state, is_stopping = stream.initial_state, False
        job.epoch = state.boot_id, state.epoch
        try:
            while True:
                if job.is_cancelled and not is_stopping:
                    is_stopping = True
                    stream.stop()
                stream.update(state)
                on_update(stream)
                if stream.progress.outcome:
                    break
                state = self._wait_for_state()
        except BaseException:
            stream.abort_motion()
            raise
        if stream.progress.outcome == Outcome.FAILED:
            raise FaultError(stream.progress.error)
        if stream.progress.outcome == Outcome.FINISHED:
            return True
        if (state := self.client.get_state()).epoch != stream.initial_state.epoch:
            raise FaultError(
                "Another client or a panel stopped the magnet. The field holds where it is."
            )
        return False

    def _wait_while(self, job: Job, condition: Callable[[], bool]) -> None:
        while condition():
            if job.is_cancelled:
                raise _Cancelled
            state = self._wait_for_state()
            self._check_epoch(job, state)
            if state.fault:
                raise FaultError(state.fault)

    def _check_epoch(self, job: Job, state: MagnetState) -> None:
        if job.epoch not in (None, (state.boot_id, state.epoch)):
            raise FaultError(state.alarm or STALE_PLAN)

    def _wait_for_state(self) -> MagnetState:
        """Wait briefly for an update, and tell the listeners. Raise if the controller is lost."""
        client = self.client
        self._update_count = client.wait_for_update(self._update_count, POLL_INTERVAL)
        client.wait_until(lambda: client.is_connected, 2 * POLL_INTERVAL)
        client.check_connection()
        state = client.state
        assert state is not None
        if state is not self._last_state:
            self._last_state = state
            for listener in self.listeners[:]:
                try:
                    listener(state)
                except Exception:
                    logger.exception("A subscriber of the magnet has failed")
        return state
