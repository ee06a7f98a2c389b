"""Lets the coils cool before the IOC's interlock has to act."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from bluesky.suspenders import SuspendBoolHigh
from ophyd import Signal

from ..arrays import number
from ..control.messages import MagnetState

if TYPE_CHECKING:
    from .hexapole import Hexapole


class SuspendWhenWarm(SuspendBoolHigh):
    """Suspends a plan between two points or two cycles while the coils are warm.

    The field holds meanwhile. Use it as ``RE.install_suspender(SuspendWhenWarm(hexapole))``.

    Parameters
    ----------
    magnet : Hexapole
    above : float
        The coil temperature, in °C, at which to wait. The interlock trips at 50 °C.
    resume_below : float
        The temperature to wait for.
    """

    def __init__(
        self, magnet: Hexapole, above: float = 45.0, resume_below: float = 38.0, **kwargs: Any
    ) -> None:
        self._above = number(above, "above", "°C")
        self._below = number(resume_below, "resume_below", "°C", high=self._above)
        self._executor, self._warm = magnet.executor, False
        self._resting = Signal(name=f"{magnet.name}_coils_warm", value=False)
        kwargs.setdefault("tripped_message", f"Waiting for the coils to cool to {self._below:g} °C")
        super().__init__(self._resting, **kwargs)  # type: ignore[no-untyped-call]

    def install(self, RE: Any, *, event_type: str | None = None) -> None:
        super().install(RE, event_type=event_type)  # type: ignore[no-untyped-call]
        self._executor.needs_cooldown = lambda: self._warm
        self._executor.on_cooldown = lambda: self._resting.put(True)
        self._executor.listeners.append(self._note)

    def remove(self) -> None:
        self._warm = False
        self._executor.listeners = [f for f in self._executor.listeners if f != self._note]
        super().remove()  # type: ignore[no-untyped-call]

    def _note(self, state: MagnetState) -> None:
        threshold = self._below if self._warm else self._above
        self._warm = bool(state.temperature.max() > threshold)
        if self._resting.get() and not self._warm:
            self._resting.put(False)
