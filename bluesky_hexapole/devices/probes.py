"""The field sensors, as ordinary detectors."""

import time
from collections.abc import Sequence
from typing import Any

from ophyd import Component as Cpt
from ophyd import Device, EpicsSignalRO, SignalRO

from ..arrays import number
from ..drivers.signal_io import (
    ScaledInput,
    check_connected,
    get_signal_name,
    poll_until,
    validate_per_coil,
    validate_three_signals,
)
from ..errors import FaultError
from .readout import number_key


class _Probe(Device):
    def __init__(self, prefix: str, **kwargs: Any) -> None:
        kwargs.setdefault("labels", {"detectors"})
        super().__init__(prefix, **kwargs)

    def wait_for_connection(self, all_signals: bool = False, timeout: float = 2.0) -> None:
        try:
            super().wait_for_connection(all_signals, timeout)
        except TimeoutError as error:
            raise FaultError(f"{error}. Is the IOC running?") from None


class HallProbes(_Probe):
    """The three probes on the pole tips, in V. `Hexapole`'s own readings include them."""

    a = Cpt(EpicsSignalRO, "Hall:A", kind="hinted")
    b = Cpt(EpicsSignalRO, "Hall:B", kind="hinted")
    c = Cpt(EpicsSignalRO, "Hall:C", kind="hinted")


class ReferenceProbe(_Probe):
    """The three-axis probe that stands in for the sample, in mT, in the magnet's frame."""

    x = Cpt(EpicsSignalRO, "Ref:X", kind="hinted")
    y = Cpt(EpicsSignalRO, "Ref:Y", kind="hinted")
    z = Cpt(EpicsSignalRO, "Ref:Z", kind="hinted")


class FieldComponent(SignalRO):
    """Another signal, in mT."""

    scaled_input: ScaledInput

    @property
    def connected(self) -> bool:
        return self.scaled_input.connected

    def get(self, **kwargs: Any) -> float:
        value = self.scaled_input.read()
        self._metadata["timestamp"] = time.time()
        return value

    def read(self) -> dict[str, Any]:
        return {self.name: {"value": self.get(), "timestamp": self.timestamp}}

    def describe(self) -> dict[str, Any]:
        source = f"{self.scaled_input.scale:g} × {get_signal_name(self.scaled_input.signal)}"
        return {self.name: number_key(source, "mT")}


class SignalReference(Device):
    """A reference probe made of three signals of your own. It reads in mT.

    Parameters
    ----------
    signals : three signals or PV names
        The field along the magnet's x, y and z.
    name : str
    scale : float, or three
        What to multiply them by to get mT: 0.1 for gauss, 1000 for tesla.
    timeout : float
        Seconds that a reading may take.
    """

    x = Cpt(FieldComponent, kind="hinted")
    y = Cpt(FieldComponent, kind="hinted")
    z = Cpt(FieldComponent, kind="hinted")

    def __init__(
        self,
        signals: Sequence[Any],
        *,
        name: str,
        scale: float | Sequence[float] = 1.0,
        timeout: float = 1.0,
        **kwargs: Any,
    ) -> None:
        given = zip(
            validate_three_signals(signals, "signals"),
            validate_per_coil(scale, "scale", signed=True),
            strict=True,
        )
        timeout = number(timeout, "timeout", "s", 0.01, 600)
        kwargs.setdefault("labels", {"detectors"})
        super().__init__(name=name, **kwargs)
        self._inputs = [ScaledInput(signal, factor, timeout) for signal, factor in given]
        self.x.scaled_input, self.y.scaled_input, self.z.scaled_input = self._inputs

    def wait_for_connection(self, all_signals: bool = False, timeout: float = 2.0) -> None:
        poll_until(lambda: self.connected, timeout, time.sleep)
        check_connected(scaled_input.signal for scaled_input in self._inputs)

    def destroy(self) -> None:
        for scaled_input in self._inputs:
            scaled_input.close()
        super().destroy()
