"""What ophyd's users and Bluesky's magics expect of the magnet, and of each of its axes."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from ophyd import Device, PositionerBase

from ..control.coordinates import CARTESIAN, UNITS, Field
from ..control.messages import MagnetState
from .status import REDRAW, MotionStatus

if TYPE_CHECKING:
    from .hexapole import Hexapole


class Positioner(Device, PositionerBase):
    """Moves as an ophyd motor does."""

    precision = 3
    user_offset = SimpleNamespace(get=lambda: 0.0)  # `%wa` asks every positioner for one

    def set(
        self,
        target: Any,
        *,
        rate: float | None = None,
        settle: float | None = None,
        timeout: float | None = None,
        wait: bool = False,
        moved_cb: Callable[..., Any] | None = None,
    ) -> MotionStatus:
        """Start a move, and return its status.

        Parameters
        ----------
        target : vector, dict or number
            For the magnet, a field in mT or some coordinates, such as ``{"x": 5}``. Plans pass a
            `Sweep` or a `Waveform`.
        rate, settle, timeout : float, optional
            Stand in for the magnet's `rate`, `settle_time` and `timeout`, for this move alone.
        wait : bool
            Return only when the move has ended, and raise what it failed with. Ctrl-C stops it.
        moved_cb : callable, optional
            Called as ``moved_cb(status, obj=self)`` when the move has ended.
        """
        status = self._start(target, rate=rate, settle=settle, timeout=timeout)
        if moved_cb is not None:
            status.add_callback(partial(moved_cb, obj=self))
        if wait:
            try:
                status.wait()
            except KeyboardInterrupt:
                self.stop()
                raise
        return status

    def move(self, position: Any, wait: bool = True, **options: Any) -> MotionStatus:
        """The same as `set`, but it waits. For the prompt; a plan uses `mv`."""
        return self.set(position, wait=wait, **options)

    def get(self, **kwargs: Any) -> Any:
        """The same as `position`."""
        return self.position

    def _start(self, target: Any, **options: float | None) -> MotionStatus:
        raise NotImplementedError


class Publisher:
    """Tells the subscribers of the magnet and of its axes where the field is, and of each move."""

    def __init__(self, magnet: Hexapole) -> None:
        self._magnet = magnet
        self._axes: dict[str, Positioner] = {name: getattr(magnet, name) for name in UNITS}
        self._published_at = 0.0

    def on_reading(self, state: MagnetState) -> None:
        if time.time() - self._published_at > REDRAW:
            self._published_at = time.time()
            values = self._magnet.readout.coordinates(state)
            field = Field._make(values[name] for name in CARTESIAN)
            _tell(self._magnet, Positioner.SUB_READBACK, field)
            for name, axis in self._axes.items():
                _tell(axis, Positioner.SUB_READBACK, values[name])

    def on_motion(self, status: MotionStatus) -> None:
        self._tell_all(Positioner.SUB_START)
        status.add_callback(self._on_end)

    def _on_end(self, status: MotionStatus) -> None:
        if status.success:
            self._tell_all(Positioner.SUB_DONE)

    def _tell_all(self, event: str) -> None:
        for positioner in (self._magnet, *self._axes.values()):
            _tell(positioner, event)


def _tell(positioner: Positioner, event: str, value: Any = None) -> None:
    positioner._run_subs(sub_type=event, value=value, timestamp=time.time())
