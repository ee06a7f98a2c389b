"""The setpoint of a magnet and its axes, through moves, rejections, stops and pauses."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from bluesky.utils import Msg

from ..control.annotation import SampleSink
from ..control.client import FIRST_CONNECTION_TIMEOUT
from ..control.connection import DATA_TIMEOUT
from ..control.coordinates import NO_DIRECTION, Setpoint
from ..control.executor import Job, MotionExecutor
from ..control.messages import EXTERNAL_EVENT, MOVING_STATES
from ..control.requests import Move, Request, Sweep
from ..errors import FaultError, RefusedError
from ..preprocessors import PlanGuard, get_guard
from ._runengine import find_or_install_guard, restore_rewindable
from .status import MotionStatus

type AxisCheck = Callable[[Setpoint], bool]
"""Whether a setpoint has the values that a move of some axes requested."""


@dataclass(eq=False)
class PlanRecord:
    """What one plan has requested of one magnet. It is that magnet's `Participant`."""

    magnet: Any
    guard: PlanGuard
    setpoint: Setpoint | None = None
    rate: float | None = None
    group: Any = None
    epoch: tuple[int, int] | None = None
    """The controller's boot id and epoch at the end of the plan's latest motion."""
    is_interrupted: bool = False
    is_displaced: bool = False
    """Whether the magnet was moved through the same device while the plan was paused."""

    def create_recovery_move(self) -> Msg | None:
        if self.setpoint is None or not (self.is_interrupted or self.is_displaced):
            return None
        rate, group = (self.rate, self.group) if self.is_interrupted else (None, self)
        return Msg("set", self.magnet, self.setpoint, rate=rate, group=group)

    async def restore_setpoint(self) -> None:
        state = self.magnet.client.state
        is_undisturbed = self.epoch in (None, (state.boot_id, state.epoch))
        if self.setpoint and self.is_displaced and is_undisturbed and not self.is_interrupted:
            await asyncio.to_thread(self.magnet.move, self.setpoint)
            self.is_displaced = False

    def check_undisturbed(self) -> None:
        self.magnet.setpoint_manager.check_undisturbed(self)

    def stop_motion(self) -> None:
        self.magnet.setpoint_manager.stop_timed_motion(self)

    def forget_setpoint(self) -> None:
        self.setpoint = self.epoch = None
        self.is_interrupted = self.is_displaced = False


@dataclass(eq=False)
class _Motion:
    job: Job
    statuses: list[MotionStatus]
    axis_checks: list[AxisCheck]
    record: PlanRecord | None
    cancellation_error: Exception | None = None
    """What the statuses fail with if the job is cancelled. Without it, they succeed."""


class SetpointManager:
    """Starts and stops the motions of `magnet`, and merges concurrent moves of its axes."""

    def __init__(self, magnet: Any, executor: MotionExecutor) -> None:
        self.requested = Setpoint()
        """The latest that was requested, whether or not it still holds."""
        self._magnet, self._executor, self._client = magnet, executor, executor.client
        self._motion: _Motion | None = None
        self._records: list[PlanRecord] = []
        """Those of plans that may still be open, the most recently used last."""
        self._lock = threading.RLock()
        self._overrides: dict[int, Setpoint] = {}

    @contextmanager
    def override_setpoint(self, setpoint: Setpoint) -> Iterator[None]:
        """Report `setpoint` to the calling thread only, for a dry run."""
        self._overrides[threading.get_ident()] = setpoint
        try:
            yield
        finally:
            del self._overrides[threading.get_ident()]

    def get_setpoint(self) -> Setpoint:
        """Return the target of the move in progress, the controller's setpoint, or the field."""
        if override := self._overrides.get(threading.get_ident()):
            return override
        if (motion := self._motion) and isinstance(motion.job.request, Move):
            return self.requested
        state = self._client.state or self._client.get_state()
        field = (
            state.field if state.setpoint is None else state.setpoint
        ) @ self._client.limits.frame
        if np.abs(field - self.requested.field).max() < 1e-9:
            return self.requested
        return self.requested.at(field, NO_DIRECTION)

    def get_plan_record(self, is_move: bool = False) -> PlanRecord | None:
        """Return the record of the calling plan; None outside a plan, or while it is paused."""
        guard = find_or_install_guard(is_move)
        if guard is None or guard.is_paused:
            return None
        record = guard.participants.setdefault(self, PlanRecord(self._magnet, guard))
        assert isinstance(record, PlanRecord)
        others = [other for other in self._records if other.guard.is_open and other is not record]
        self._records = [*others, record]
        return record

    @property
    def is_used_by_other_plan(self) -> bool:
        """Whether the plan that last used the magnet is open, and is not the caller."""
        guard = self._records[-1].guard if self._records else None
        return guard is not None and guard.is_open and guard is not get_guard()

    def check_undisturbed(self, record: PlanRecord | None) -> None:
        """Fail a plan, once, if someone else has moved or stopped the field since its motion."""
        if record is None or record.epoch is None:
            return
        state = self._client.get_state()
        if state.alarm or record.epoch != (state.boot_id, state.epoch):
            record.forget_setpoint()
            reason = state.alarm or EXTERNAL_EVENT
            raise FaultError(f"The field was disturbed since this plan's last move. {reason}")

    def start_motion(
        self,
        request: Request,
        record: PlanRecord | None,
        setpoint: Setpoint | None = None,
        axis_check: AxisCheck | None = None,
        sink: SampleSink | None = None,
    ) -> MotionStatus:
        """Start a checked request. A move, which has a `setpoint`, replaces a move in progress."""
        status = MotionStatus(self._magnet.name, request)
        with self._lock:
            statuses, axis_checks = self._replace_move(request, setpoint)
            previous = self.requested
            job = Job(
                request, lambda _: self._end_motion(motion, previous), sink, status.report_progress
            )
            axis_checks.append(axis_check or (lambda _: False))
            self._motion = motion = _Motion(job, [*statuses, status], axis_checks, record)
            self.requested = setpoint or previous
            for other in self._records:
                other.is_displaced = other.guard.is_paused
                if not other.is_displaced and other is not record:
                    # A running plan has moved the magnet from another thread.
                    other.setpoint = None
            if record:
                job.epoch = record.epoch
                record.setpoint, record.epoch, record.is_interrupted = setpoint, None, False
                if isinstance(request, Move) and (message := record.guard.message):
                    record.rate, record.group = (
                        request.rate,
                        message.kwargs.get("group", record.group),
                    )
            message = record.guard.message if record else None
            if record and axis_check and message and message.command == "set":
                record.guard.deferred_starts.append(job.may_start.set)
            else:
                job.may_start.set()
            self._executor.submit_job(job)
        if isinstance(request, Move) and request.timeout is not None:
            timer = threading.Timer(
                request.timeout + request.settle, self._time_out, (request, status)
            )
            timer.daemon = True
            status.add_callback(lambda _: timer.cancel())
            timer.start()
        return status

    def stop_motion(self, success: bool) -> None:
        """Hold the field. With `success`, only this client's motion stops, and it succeeds."""
        restore_rewindable()
        guard = get_guard()
        if motion := self._motion:
            if not success:
                motion.cancellation_error = FaultError("Stopped. The field holds where it is.")
            self._executor.cancel_job(motion.job)
            if (record := motion.record) and not motion.job.is_complete:
                # The RunEngine calls this during a message, and a plan's own code between two.
                record.is_interrupted = success and guard is not None and guard.message is not None
                record.setpoint = record.setpoint if record.is_interrupted else None
        if not success:
            # Stale readings must not prevent a stop. A lost link raises.
            self._client.wait_until(lambda: self._client.state, FIRST_CONNECTION_TIMEOUT)
            generation = self._client.call("stop_motion").generation
            self._client.wait_until(lambda: self._has_stopped(generation), 10 * DATA_TIMEOUT)

    def stop_timed_motion(self, record: PlanRecord) -> None:
        """Stop a flyer's motion at the end of its plan. The RunEngine stops only what was `set`."""
        if (motion := self._motion) and motion.record is record and motion.job.sink:
            self._executor.cancel_job(motion.job)

    def _has_stopped(self, generation: int) -> bool:
        state = self._client.state
        if state is None or not self._client.is_connected:
            return True
        return state.state not in MOVING_STATES or state.generation != generation

    def _time_out(self, move: Move, status: MotionStatus) -> None:
        with self._lock:
            if (motion := self._motion) and status in motion.statuses:
                motion.cancellation_error = FaultError(
                    f"The {move} has not arrived within its timeout of {move.timeout:g} s. "
                    "The field holds where it is."
                )
                self._executor.cancel_job(motion.job)

    def _replace_move(
        self, request: Request, setpoint: Setpoint | None
    ) -> tuple[list[MotionStatus], list[AxisCheck]]:
        """Cancel the move in progress. Return its statuses if `setpoint` includes its target."""
        if (motion := self._motion) is None:
            return [], []
        if not (isinstance(motion.job.request, Move) and setpoint):
            raise RefusedError(
                f"{self._magnet.name} is busy with a {motion.job.request}. Wait, or stop it."
            )
        motion.cancellation_error = FaultError(
            f"A {request} took over before this move arrived. Axes in one `mv` must be "
            "independent, such as x, y and z."
        )
        statuses: list[MotionStatus] = []
        if all(is_included(setpoint) for is_included in motion.axis_checks):
            statuses, motion.statuses = motion.statuses, []
        self._executor.cancel_job(motion.job)
        return statuses, motion.axis_checks if statuses else []

    def _end_motion(self, motion: _Motion, previous: Setpoint) -> None:
        job, record = motion.job, motion.record
        if isinstance(job.error, RefusedError):
            self.requested = previous
        elif job.is_complete and isinstance(job.request, Sweep):
            self.requested = previous.at(job.request.path.field[-1])
        if self._motion is motion:  # A listener may have replaced it.
            self._motion = None
        if record and job.is_complete:
            state = self._client.state
            has_setpoint = state is not None and state.setpoint is not None
            record.setpoint, record.epoch = self.get_setpoint() if has_setpoint else None, job.epoch
        elif record and job.error:
            record.setpoint = None
        elif record:
            record.epoch = job.epoch
        statuses, motion.statuses = motion.statuses, []
        for status in statuses:
            status.finish(job.error or (None if job.is_complete else motion.cancellation_error))
