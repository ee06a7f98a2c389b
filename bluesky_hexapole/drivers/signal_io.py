"""Reading a facility's own signals: afresh, scaled, and with their alarms."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from ophyd import EpicsSignalRO, Signal
from ophyd.signal import EpicsSignalBase
from ophyd.utils.epics_pvs import AlarmSeverity

from ..arrays import finite
from ..errors import FaultError, HexapoleError, RefusedError

POLL_INTERVAL = 0.002


def validate_three_signals(values: Any, name: str) -> list[Any]:
    if not isinstance(values, list | tuple) or len(values) != 3:
        raise RefusedError(f"{name} is {values!r}; give a list of three signals or PV names.")
    for value in values:
        named = isinstance(value, str) and value.strip()
        if not (named or isinstance(value, Mapping) or hasattr(value, "read")):
            raise RefusedError(f"{name} holds {value!r}; give ophyd signals or PV names.")
    if any(values.count(value) > 1 for value in values):
        raise RefusedError(f"{name} names one signal twice; give three different ones.")
    return list(values)


def validate_per_coil(value: Any, name: str, signed: bool = False) -> list[float]:
    """Three numbers above zero, or if `signed` other than zero, from one or from three."""
    array = finite(value, name, "dimensionless")
    if array.shape not in ((), (3,)) or not (array != 0 if signed else array > 0).all():
        bound = "other than 0" if signed else "above 0"
        raise RefusedError(f"{name} is {value!r}; give one number {bound}, or three.")
    return [float(number) for number in np.broadcast_to(array, 3)]


def get_signal_name(signal: Any) -> str:
    """What to call it in a message: its PV, or for a positioner that of its setpoint."""
    parts: Any = (
        signal,
        getattr(signal, "setpoint", None) if not isinstance(signal, Signal) else None,
    )
    return str(next((part.pvname for part in parts if hasattr(part, "pvname")), signal.name))


def is_connected(signal: Any) -> bool:
    return bool(getattr(signal, "connected", True))


def check_connected(signals: Iterable[Any]) -> None:
    if missing := [get_signal_name(signal) for signal in signals if not is_connected(signal)]:
        raise FaultError(f"No connection to {', '.join(missing)}. Is the IOC running?")


@contextmanager
def translate_signal_errors(signal: Any, verb: str) -> Iterator[None]:
    check_connected([signal])
    try:
        yield
    except HexapoleError:
        raise
    except Exception as error:  # each control layer, and each device, has errors of its own
        raise FaultError(f"Cannot {verb} {get_signal_name(signal)}: {error}") from error


def poll_until(
    condition: Callable[[], bool], timeout: float, sleep: Callable[[float], None]
) -> bool:
    """Whether it came true in time. It is asked once more after that, in case we were stalled."""
    deadline = time.monotonic() + timeout
    while True:
        late = time.monotonic() > deadline
        if condition():
            return True
        if late:
            return False
        sleep(POLL_INTERVAL)


class SignalHandle:
    """A signal that the user made, or one made here from a PV's name or a dict of keywords."""

    def __init__(self, given: Any, epics_class: type, timeout: float) -> None:
        self.timeout = timeout
        self._own = isinstance(given, str | Mapping)
        keywords = {"read_pv": given.strip()} if isinstance(given, str) else given
        try:
            self.signal: Any = epics_class(**keywords) if self._own else given
        except (TypeError, ValueError) as error:
            raise RefusedError(f"{given!r} makes no {epics_class.__name__}: {error}") from None

    @property
    def connected(self) -> bool:
        return is_connected(self.signal)

    def close(self) -> None:
        if self._own:
            self.signal.destroy()


class ScaledInput(SignalHandle):
    """One number, times `scale`."""

    def __init__(self, given: Any, scale: float, timeout: float) -> None:
        super().__init__(given, EpicsSignalRO, timeout)
        self.scale = scale
        self.severity = 0
        self._over_epics = isinstance(self.signal, EpicsSignalBase)
        self._triggered = has_own_trigger(self.signal, Signal)
        self._seen: tuple[float, float] | None = None

    def read(self) -> float:
        """NaN if the signal says that it is invalid."""
        signal = self.signal
        with translate_signal_errors(signal, "read"):
            if self._triggered:
                signal.trigger().wait(self.timeout)
            if self._over_epics:
                value = float(signal.get(use_monitor=False, timeout=self.timeout))
                self._seen = value, signal.timestamp
            elif isinstance(signal, Signal):
                value = float(signal.get())
            else:
                value = float(signal.read()[signal.name]["value"])
        self.severity = getattr(signal, "metadata", {}).get("severity") or 0
        return math.nan if self.severity >= AlarmSeverity.INVALID else value * self.scale

    def read_updated(self, sleep: Callable[[float], None]) -> float:
        """A record that is scanned slowly still holds the field before a step: wait for it."""
        if not self._over_epics:
            return self.read()
        before, value = self._seen, math.nan

        def updated() -> bool:
            nonlocal value
            value = self.read()
            return self._seen != before or math.isnan(value)

        if not poll_until(updated, self.timeout, sleep):
            raise FaultError(
                f"{get_signal_name(self.signal)} has not updated for {self.timeout:g} s since "
                "the drive changed. Check the probe, and that its record is scanned."
            )
        return value


def has_own_trigger(readable: Any, base: type[Any]) -> bool:
    return getattr(type(readable), "trigger", base.trigger) is not base.trigger
