"""A status that fails when the field is no longer held."""

from typing import Any

from ..control.executor import MotionExecutor
from ..control.messages import EXTERNAL_EVENT, MagnetState
from ..errors import FaultError, RefusedError
from .status import MotionStatus


class HoldMonitor:
    """The status of `set(True)` fails on a fault or a disturbance, and succeeds at `unstage`.

    It has no `stop`, so it continues through a pause. The RunEngine always unstages it.
    """

    parent = None

    def __init__(self, executor: MotionExecutor, name: str) -> None:
        self.name, self._client = name, executor.client
        self._statuses: list[MotionStatus] = []
        self._initial_state: MagnetState | None = None
        self._executor = executor

    def stage(self) -> list[Any]:
        self._executor.listeners.append(self._check_state)
        self._executor.error_listeners.append(self._end_statuses)
        return [self]

    def check_value(self, value: bool) -> None:
        if not self._client.regulation:
            raise RefusedError("hold_field needs regulation. Set `hexapole.regulation = True`.")

    def set(self, value: bool) -> MotionStatus:
        status = MotionStatus(self.name, "hold")
        self._initial_state = self._client.get_state()
        self._statuses.append(status)
        return status

    def unstage(self) -> list[Any]:
        self._executor.listeners.remove(self._check_state)
        self._executor.error_listeners.remove(self._end_statuses)
        self._end_statuses(None)
        return [self]

    def _check_state(self, state: MagnetState) -> None:
        initial = self._initial_state
        if not self._statuses or initial is None:
            return
        if state.boot_id == initial.boot_id and state.sequence_number < initial.sequence_number:
            return
        if fault := state.fault or state.alarm:
            self._end_statuses(FaultError(fault))
        elif (state.boot_id, state.epoch) != (initial.boot_id, initial.epoch):
            self._end_statuses(FaultError(f"The held field was disturbed. {EXTERNAL_EVENT}"))
        elif not self._client.regulation:
            self._end_statuses(FaultError("Regulation was switched off during hold_field."))

    def _end_statuses(self, error: Exception | None) -> None:
        statuses, self._statuses = self._statuses, []
        for status in statuses:
            status.finish(error)
