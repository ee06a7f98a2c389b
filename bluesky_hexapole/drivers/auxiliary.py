"""The detectors that a `SignalBackend` reads after each step of a sweep."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from ophyd import Device, Signal

from ..errors import FaultError, RefusedError
from .signal_io import (
    ScaledInput,
    has_own_trigger,
    is_connected,
    poll_until,
    translate_signal_errors,
)


class AuxiliaryChannels:
    """Each signal keeps its index. Only the `enabled` ones are read."""

    def __init__(self, timeout: float) -> None:
        self.enabled: list[int] = []
        self._timeout = timeout
        self._signals: list[Any] = []
        self._inputs: list[ScaledInput] = []

    def register_signal(self, signal: Any) -> int:
        """Return the channel index of a signal that reads as one number."""
        poll_until(lambda: is_connected(signal), self._timeout, time.sleep)
        with translate_signal_errors(signal, "read"):
            value = np.asarray(signal.read().get(signal.name, {}).get("value"))
        if value.ndim or value.dtype.kind not in "biuf":
            raise RefusedError(f"{signal.name} does not read as one number. Use a stepped scan.")
        if _needs_parent_trigger(signal):
            raise RefusedError(
                f"{signal.name} changes only when its device is triggered. Use a stepped scan."
            )
        if signal not in self._signals:
            own_input = getattr(signal, "scaled_input", None)
            self._inputs.append(own_input or ScaledInput(signal, 1.0, self._timeout))
            self._signals.append(signal)
        return self._signals.index(signal)

    def read_values(
        self, has_stepped: bool, sleep: Callable[[float], None]
    ) -> tuple[list[float], str | None]:
        """Return every channel's value, or NaN, and any failure. The sample is kept either way."""
        enabled = self.enabled
        values = [math.nan] * len(self._inputs)
        try:
            for index in enabled:
                # A detector may be constant, but a field probe changes with each step.
                is_probe = hasattr(self._signals[index], "scaled_input")
                channel = self._inputs[index]
                values[index] = (
                    channel.read_updated(sleep) if has_stepped and is_probe else channel.read()
                )
        except FaultError as error:
            return values, str(error)
        return values, None


def _needs_parent_trigger(signal: Any) -> bool:
    if has_own_trigger(signal, Signal):
        return False
    while (signal := getattr(signal, "parent", None)) is not None:
        if has_own_trigger(signal, Device) or getattr(signal, "trigger_signals", None):
            return True
    return False
