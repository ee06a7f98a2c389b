"""Moves that are requested through the `Field:X`, `Field:Y` and `Field:Z` PVs."""

import asyncio

import numpy as np

from ..arrays import Array, number
from ..control.client import ControllerClient
from ..control.connection import LocalConnection
from ..control.controller import FieldController
from ..control.executor import Job, MotionExecutor
from ..control.messages import MagnetState
from ..control.requests import DEFAULT_MOVE_RATE, Move, check_request
from ..errors import FaultError


class PanelClient:
    """A client inside the IOC. It plans in a thread of its own, with the code of any client."""

    def __init__(self, controller: FieldController) -> None:
        self.rate = min(DEFAULT_MOVE_RATE, controller.description.max_rate)
        self.connection = LocalConnection(controller)
        self._controller = controller
        self._executor: MotionExecutor | None = None
        self._target: Array | None = None
        """That of the move in progress, in the magnet's frame."""
        self._completion: asyncio.Future[None] | None = None
        self._lock = asyncio.Lock()

    def receive_state(self, state: MagnetState) -> None:
        self.connection.publish_state(state)

    def get_setpoint(self, state: MagnetState) -> Array:
        """Return the target of the panel's move, or else the setpoint, or else the field."""
        return next(it for it in (self._target, state.setpoint, state.field) if it is not None)

    async def move_axis(self, axis_index: int, value: float) -> None:
        """Move one component to `value` (mT), and return on arrival.

        A move of another component that is in progress is joined, and completes with this one.
        """
        async with self._lock:
            controller, state = self._controller, self._controller.get_state()
            limits = controller.limits
            limits.require_calibration()
            target = self.get_setpoint(state).copy()
            target[axis_index] = number(value, f"Field:{'XYZ'[axis_index]}", "mT")
            if not np.isfinite(target).all():
                raise FaultError(state.fault or "The field has not been measured yet.")
            move = Move(target @ limits.frame, self.rate, state.dt)
            check_request(move, limits, 0.0)
            if self._executor is None:
                self._executor = MotionExecutor(ControllerClient(self.connection), "panel")
            self._executor.client.accepted_frame = limits.frame
            self.receive_state(state)
            if job := self._executor.job:
                await asyncio.to_thread(self._executor.cancel_job, job)
            loop = asyncio.get_running_loop()
            if self._completion is None or self._completion.done():
                self._completion = loop.create_future()
            completion, self._target = self._completion, target

            def end_move(job: Job) -> None:
                if job.is_complete or job.error:
                    loop.call_soon_threadsafe(self._complete_move, target, completion, job.error)

            job = Job(move, end_move)
            job.may_start.set()
            self._executor.submit_job(job)
        await asyncio.shield(completion)

    def _complete_move(
        self, target: Array, completion: asyncio.Future[None], error: Exception | None
    ) -> None:
        if target is not self._target:
            return  # A later put has joined it.
        self._target = None
        if error:
            completion.set_exception(error)
        else:
            completion.set_result(None)
