"""The driver for a facility's own supplies and probes, timed in software."""

import inspect
import math
import time
from collections import deque
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any, Protocol, Self

import numpy as np
from ophyd.utils.epics_pvs import AlarmSeverity

from ..arrays import Array, number
from ..errors import FaultError, RefusedError
from .auxiliary import AuxiliaryChannels
from .base import DriverDescription, InputBlock
from .signal_io import (
    ScaledInput,
    SignalHandle,
    check_connected,
    get_signal_name,
    poll_until,
    validate_per_coil,
    validate_three_signals,
)
from .supplies import Supply, check_settable

MAX_FIELD_STEP = 0.25
"""mT a sample. Supplies that step in turn deviate from the trajectory by half of it."""
MAX_OPEN_LOOP_STEP = 4.0
DEFAULT_TOLERANCE = 1e-3
"""As a fraction of the limit."""
FAULT_RETRY_INTERVAL = 0.02
"""s of wall time between attempts to read signals that fail."""


class Clock(Protocol):
    def monotonic(self) -> float: ...
    def sleep(self, seconds: float, /) -> None: ...


class SignalBackend:
    """Drives a magnet through ordinary ophyd signals: set the supplies, wait, read the probes.

    Wherever a signal is asked for, a PV's name will do, or a dict of `EpicsSignal`'s keywords.
    Wherever a number is, three will do, one for each of A, B and C.

    Parameters
    ----------
    supplies : three signals or positioners
        They must be bipolar. A readback, or put-completion, is waited for.
    hall : three signals
        The probes on the poles of those coils, in the same order.
    limit : float
        The most that a supply may be set to, either way, in its own unit. Its own limits count too.
    drive_scale, hall_scale : float
        What to multiply a supply's or a probe's value by, to get volts.
    tolerance : float, optional
        How far a supply's readback may lie from its setpoint, in its own unit. By default 0.1% of
        `limit`.
    sample_rate : float
        Steps a second. The field moves by at most 0.25 mT in each.
    timeout : float
        Seconds that a step or a reading may take before it is a fault.
    temperatures : three signals, optional
        Of the coils, in °C.
    trip, release : float
        Once a coil has reached `trip` °C, the drive is taken to zero until all are at `release`.
    clock : object with `monotonic` and `sleep`
        For simulations.
    """

    def __init__(
        self,
        supplies: Sequence[Any],
        hall: Sequence[Any],
        *,
        limit: float | Sequence[float],
        drive_scale: float | Sequence[float] = 1.0,
        hall_scale: float | Sequence[float] = 1.0,
        tolerance: float | Sequence[float] | None = None,
        sample_rate: float = 50.0,
        timeout: float = 1.0,
        temperatures: Sequence[Any] | None = None,
        trip: float = 50.0,
        release: float = 35.0,
        clock: Clock = time,
    ) -> None:
        sample_rate = number(sample_rate, "sample_rate", "Hz", 1, 1000)
        self._dt, self._clock = 1 / sample_rate, clock
        self._timeout = timeout = number(timeout, "timeout", "s", 0.01, 600)
        supplies = validate_three_signals(supplies, "supplies")
        hall = validate_three_signals(hall, "hall")
        sensors = (
            [] if temperatures is None else validate_three_signals(temperatures, "temperatures")
        )
        for supply in supplies:
            check_settable(supply)
        limits = validate_per_coil(limit, "limit")
        scales = validate_per_coil(drive_scale, "drive_scale", signed=True)
        hall_scales = validate_per_coil(hall_scale, "hall_scale", signed=True)
        tolerances = validate_per_coil(
            np.multiply(DEFAULT_TOLERANCE, limits) if tolerance is None else tolerance, "tolerance"
        )
        trip = number(trip, "trip", "°C")
        release = number(release, "release", "°C", high=trip - 1)
        self._sensors = [ScaledInput(signal, 1.0, timeout) for signal in sensors]
        self._supplies = [
            Supply(*arguments, timeout)
            for arguments in zip(supplies, scales, limits, tolerances, strict=True)
        ]
        self._probes = [
            ScaledInput(*probe, timeout) for probe in zip(hall, hall_scales, strict=True)
        ]
        self._handles: list[SignalHandle] = [*self._supplies, *self._probes, *self._sensors]
        self.description = DriverDescription(
            hardware_id=", ".join(get_signal_name(handle.signal) for handle in self._handles),
            output_latency=0.0,
            block_duration=self._dt,
            sample_rate=sample_rate,
            clock_rate=sample_rate,
            max_divisor=1,
            max_rate=MAX_FIELD_STEP * sample_rate,
            max_open_loop_rate=MAX_OPEN_LOOP_STEP * sample_rate,
            max_drive=max(supply.limit for supply in self._supplies),
            sample_offset=0.0,  # The probes are read after the step.
            max_sample_delay=3 * timeout,
            trip_temperature=trip,
            release_temperature=release,
        )
        self._channels = AuxiliaryChannels(timeout)
        self._queue: deque[list[float]] = deque()
        self._output = [math.nan] * 3
        """As last reported. Only a supply that is given another value is written to."""
        self._start_time = self._read_time = clock.monotonic()

    @classmethod
    def from_dict(cls, arguments: dict[str, Any]) -> Self:
        """From plain data, such as a happi entry's."""
        try:
            inspect.signature(cls).bind(**arguments)
        except TypeError as error:
            raise RefusedError(
                f"backend is no dict of SignalBackend's arguments: {error}."
            ) from None
        return cls(**arguments)

    def write(self, drive: Array) -> None:
        self._queue.extend(drive.tolist())

    def read(self, sample_count: int) -> InputBlock:
        """Set the supplies, wait for them and read the inputs. A block is one sample."""
        assert sample_count == 1
        clock, motion_fault = self._clock, None
        drive = self._queue.popleft() if self._queue else self._output
        steps = {
            supply: volts
            for supply, volts, last in zip(self._supplies, drive, self._output, strict=True)
            if abs(volts - last) > 0
        }
        errors: list[FaultError] = []

        def read_input(read: Callable[[], Any], is_required: bool = False) -> Any:
            """After one failure only required inputs are read, since each may take a timeout."""
            try:
                return read() if is_required or not errors else math.nan
            except FaultError as error:
                errors.append(error)
                return math.nan

        outcome = read_input(partial(self._step_supplies, steps))
        if isinstance(outcome, str):
            motion_fault, steps = outcome, {}
        is_reachable = not errors
        temperatures = [
            read_input(partial(_read_temperature, sensor), is_required=is_reachable)
            for sensor in self._sensors
        ]
        for supply in self._supplies:
            read_input(partial(supply.follow_setpoint, is_fresh=supply in steps))
        self._output = [supply.output for supply in self._supplies]
        hall = [
            read_input(partial(probe.read_updated, clock.sleep) if steps else probe.read)
            for probe in self._probes
        ]
        read_time = clock.monotonic() - self._start_time
        if errors:
            self._channels.enabled = []
        auxiliary, detector_fault = self._channels.read_values(bool(steps), clock.sleep)
        return InputBlock(
            time=np.array([read_time]),
            output=np.array([self._output]),
            drive=np.array([self._output]),
            hall=np.array([hall]),
            current=np.empty((1, 0)),
            auxiliary=np.array([auxiliary]),
            temperature=np.array(temperatures or [math.nan] * 3),
            limit=np.array([supply.limit for supply in self._supplies]),
            probe_alarms=np.array(
                [probe.severity >= AlarmSeverity.MAJOR for probe in self._probes]
            ),
            supply_alarms=np.array([supply.faulty for supply in self._supplies]),
            motion_fault=motion_fault or detector_fault,
            read_fault=self._format_read_fault(errors[0]) if errors else None,
        )

    def set_sample_period(self, dt: float) -> None:
        """The description allows only one sample rate."""

    def register_channels(self, signals: Sequence[Any]) -> list[int]:
        return [self._channels.register_signal(signal) for signal in signals]

    def enable_channels(self, indices: Collection[int]) -> None:
        self._channels.enabled = list(indices)

    def close(self) -> None:
        for handle in self._handles:
            handle.close()

    def _format_read_fault(self, error: FaultError) -> str:
        time.sleep(FAULT_RETRY_INTERVAL)
        try:
            check_connected(handle.signal for handle in self._handles)
        except FaultError as connection_error:
            error = connection_error
        return str(error)

    def _step_supplies(self, steps: dict[Supply, float]) -> str | None:
        """Write the supplies and wait for them. Return why one is not at its setpoint, if so.

        Raises FaultError if a supply does not answer.
        """
        failure, sleep = None, self._clock.sleep
        for supply, volts in steps.items():
            try:
                supply.put(volts)
            except FaultError as error:  # The interlock must still reach the other supplies.
                failure = failure or str(error)
        if failure:
            self._wait_for_next_sample(0.0)
            return failure
        for supply in steps:
            if not poll_until(supply.has_completed, self._timeout, sleep):
                raise FaultError(
                    f"{get_signal_name(supply.signal)} did not complete a step within "
                    f"{self._timeout:g} s: it is slow, it refused the put, or its IOC has hung."
                )
        self._wait_for_next_sample(self._dt / 2 if steps else 0.0)
        if late := [supply for supply in steps if not supply.is_at_setpoint()]:
            if not poll_until(lambda: all(s.is_at_setpoint() for s in late), self._timeout, sleep):
                late = [supply for supply in late if not supply.is_at_setpoint()] or late
                message = late[0].format_error()
                for supply in late:
                    supply.revert_setpoint()
                return message
            sleep(self._dt / 2)
            self._read_time = self._clock.monotonic()
        for supply in steps:
            if supply.was_overwritten():
                return supply.format_error()
        return None

    def _wait_for_next_sample(self, min_delay: float) -> None:
        """A late sample delays the later ones, since catching up would exceed the rate."""
        now = self._clock.monotonic()
        self._read_time = max(self._read_time + self._dt, now + min_delay)
        self._clock.sleep(self._read_time - now)


def _read_temperature(sensor: ScaledInput) -> float:
    if not math.isfinite(temperature := sensor.read()):
        raise FaultError(f"The coil temperature {get_signal_name(sensor.signal)} is not valid.")
    return temperature
