"""Setting a facility's own supply, and checking that it did as it was told."""

import math
import threading
import time
from typing import Any

from ophyd import EpicsSignal, EpicsSignalRO, Signal, SignalRO
from ophyd.utils.epics_pvs import AlarmSeverity, AlarmStatus

from ..errors import FaultError, RefusedError
from .signal_io import (
    ScaledInput,
    SignalHandle,
    get_signal_name,
    translate_signal_errors,
)

ROUNDING = 5e-4
"""The share of its limit by which a supply may round a setpoint: a step of a 12-bit DAC."""


class Supply(SignalHandle):
    """A signal or a positioner. `scale` turns its own unit into volts of drive.

    `limit` and `tolerance` are given in its own unit; every attribute is in volts.
    """

    def __init__(
        self, given: Any, scale: float, limit: float, tolerance: float, timeout: float
    ) -> None:
        super().__init__(given, EpicsSignal, timeout)
        signal = self.signal
        self._scale, self._given_limit, self._tolerance = scale, limit, tolerance * abs(scale)
        self._rounding = min(ROUNDING * limit * abs(scale), self._tolerance)
        self._readback: ScaledInput | None = None
        self._put_kwargs: dict[str, float] = {}
        if isinstance(signal, EpicsSignal):
            # A put that meets a lost connection would wait 5 s for it in pyepics. In caproto it
            # would wait for ever, and then set the supply of an IOC that has restarted.
            signal._write_pv.connection_timeout, self._put_kwargs = (
                timeout,
                {"timeout": 2 * timeout},
            )
        if isinstance(signal, EpicsSignal) and signal.pvname != signal.setpoint_pvname:
            self._setpoint, self._readback = signal, ScaledInput(signal, scale, timeout)
        elif isinstance(signal, Signal):
            self._setpoint = signal
        else:
            self._setpoint = _part(signal, "setpoint")
            if (readback := _part(signal, "readback")) is not None:
                self._readback = ScaledInput(readback, scale, timeout)
        self.target = self.demand = self.actual = math.nan
        """What we take it to be set to, what its setpoint reads, and what it gives."""
        self.limit = limit * abs(scale)
        self.in_alarm = False
        self.arrived = threading.Event()
        """Set once the last `put` has completed."""
        self._before = math.nan
        self._failure: Exception | None = None
        self._ramp_deadline, self._closest = -math.inf, math.inf

    @property
    def output(self) -> float:
        """Steady to the last bit while the supply holds, whatever its readback's noise."""
        return self.actual if self.is_ramping and math.isfinite(self.actual) else self.target

    @property
    def is_ramping(self) -> bool:
        """Whether it is still ramping to where someone else has sent it."""
        return time.monotonic() < self._ramp_deadline

    @property
    def faulty(self) -> bool:
        return self.in_alarm or not (self._follows() or self.is_ramping)

    def put(self, volts: float) -> None:
        self._before, self._failure = self.target, None
        self._ramp_deadline = -math.inf
        self.arrived = arrived = threading.Event()
        value = volts / self._scale
        with translate_signal_errors(self.signal, "write"):
            if not isinstance(self.signal, Signal):
                # A positioner may block on its put, for ever if its IOC hangs.
                threading.Thread(target=self._move, args=(value, arrived), daemon=True).start()
            elif getattr(self.signal, "put_complete", False):
                self.signal.put(value, callback=lambda *_, **__: arrived.set(), **self._put_kwargs)
            else:
                self.signal.put(value, **self._put_kwargs)
                arrived.set()
        self.target = volts

    def has_completed(self) -> bool:
        with translate_signal_errors(self.signal, "set"):
            done = self.arrived.is_set()
            if self._failure:
                raise self._failure
        return done

    def is_at_setpoint(self) -> bool:
        """Whether the last `put` has taken effect, or someone has overruled it."""
        self._read_state()
        if self._agrees():
            return self._follows() or self.in_alarm
        return abs(self.demand - self._before) > self._rounding

    def format_error(self) -> str:
        """Why the last `put` has not taken effect, in the supply's own unit."""
        name = getattr(self._setpoint, "setpoint_pvname", get_signal_name(self.signal))
        told = f"{name} was set to {self.target / self._scale:.6g}"
        if not self._agrees():
            return (
                f"{told} but holds {self.demand / self._scale:.6g}: it refused or clipped the "
                "put, or someone else has moved it."
            )
        return (
            f"{told} but reads {self.actual / self._scale:.6g} after {self.timeout:g} s; the "
            f"tolerance is {self._tolerance / abs(self._scale):g}. It is off, slow or at its limit."
        )

    def revert_setpoint(self) -> None:
        """Withdraw a setpoint that it could not follow, lest it jump there once it can."""
        if self._agrees() and not self._follows():
            self.put(self._before)

    def was_overwritten(self) -> bool:
        return not self._agrees()

    def follow_setpoint(self, is_fresh: bool = False) -> None:
        """Read the supply, unless its state `is_fresh`, and adopt an external write."""
        if not is_fresh:
            self._read_state()
        if not self._agrees():
            self.target, self._closest = self.demand, math.inf
        gap = abs(self.actual - self.target)
        if self._follows():
            self._ramp_deadline, self._closest = -math.inf, 0.0
        elif gap < self._closest - self._tolerance:
            self._ramp_deadline, self._closest = time.monotonic() + self.timeout, gap

    def _agrees(self) -> bool:
        return abs(self.demand - self.target) <= self._rounding

    def _follows(self) -> bool:
        return abs(self.actual - self.target) <= self._tolerance

    def _read_state(self) -> None:
        setpoint = self._setpoint
        with translate_signal_errors(self.signal, "read"):
            if isinstance(setpoint, EpicsSignal):
                # ophyd reads a PV's limits only once, unless it is asked for this form.
                value = setpoint.get_setpoint(form="ctrl", use_monitor=False, timeout=self.timeout)
            else:
                value = self.signal.position if setpoint is None else setpoint.get()
            demand = float(value) * self._scale
            limits = [getattr(part, "limits", None) for part in (self.signal, setpoint)]
        if not math.isfinite(demand):
            raise FaultError(f"The setpoint of {get_signal_name(self.signal)} reads {demand}.")
        own = [min(-low, high) for low, high in filter(None, limits) if (low or 0) < (high or 0)]
        self.limit = max(0.0, min([self._given_limit, *own])) * abs(self._scale)
        self.demand = demand
        self.actual = self._readback.read() if self._readback else demand
        severity = self._readback.severity if self._readback else 0
        self.in_alarm = max(severity, _setpoint_severity(setpoint)) >= AlarmSeverity.MAJOR

    def _move(self, value: float, arrived: threading.Event) -> None:
        try:
            self.signal.set(value).wait(2 * self.timeout)
        except Exception as error:
            if arrived is self.arrived:
                self._failure = error
        arrived.set()


def check_settable(given: Any) -> None:
    if isinstance(given, str | dict):
        return
    if isinstance(given, Signal):
        settable = not isinstance(given, SignalRO | EpicsSignalRO)
    else:
        settable = hasattr(given, "set") and hasattr(type(given), "position")
    if not settable:
        raise RefusedError(f"supplies holds {given.name}; give writable signals or positioners.")


def _part(positioner: Any, name: str) -> Any:
    """ophyd's positioners call it `name`, and its motors `user_name`."""
    parts = (getattr(positioner, prefix + name, None) for prefix in ("", "user_"))
    return next((part for part in parts if isinstance(part, Signal)), None)


def _setpoint_severity(setpoint: Any) -> int:
    metadata = getattr(setpoint, "metadata", {})
    prefix = "setpoint_" if metadata.get("setpoint_severity") is not None else ""
    # An output record counts as undefined until the first put, which is no fault.
    if metadata.get(f"{prefix}status") == AlarmStatus.UDF:
        return 0
    return int(metadata.get(f"{prefix}severity") or 0)
