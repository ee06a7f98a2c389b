"""The interface between the field controller and the hardware."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, Protocol

from ..arrays import Array, Mask

COILS = "ABC"


class DriverDescription(NamedTuple):
    """The fixed properties of a driver and its hardware."""

    hardware_id: str
    """Identifies the hardware configuration. Saved state is restored only under the same one."""
    output_latency: float
    """Time in s for which written samples cannot be recalled."""
    block_duration: float
    """Time in s from one controller step to the next."""
    sample_rate: float
    """Default sample rate, in Hz."""
    clock_rate: float
    """The sample rate is this rate, in Hz, divided by an integer from 1 to `max_divisor`."""
    max_divisor: int
    max_rate: float
    """Maximum rate of a field trajectory, in mT/s."""
    max_open_loop_rate: float
    """Maximum rate of a drive waveform, in mT/s."""
    max_drive: float
    """Output range, in V."""
    sample_offset: float
    """Fraction of a sample period by which the inputs of a sample trail its output."""
    max_sample_delay: float = 0.0
    """Time in s by which a sample may be late before the driver reports a fault."""
    axis_count: int = 3
    has_hall_probes: bool = True
    has_current_readbacks: bool = False
    auxiliary_channels: tuple[str, ...] = ()
    trip_temperature: float = 50.0
    release_temperature: float = 35.0


class InputBlock(NamedTuple):
    """N >= 1 consecutive input samples of a magnet with k axes.

    An input that the hardware lacks has no columns. An input that could not be read is NaN.
    """

    time: Array
    """(N,) Time at the end of each sample, in s."""
    output: Array
    """(N, k) Drive at the end of each sample, in V. An external write shows here."""
    drive: Array
    """(N, k) Drive during the acquisition of each sample, in V."""
    hall: Array
    """(N, k) or (N, 0) Hall voltages, in V."""
    current: Array
    """(N, k) or (N, 0) Coil currents, in V of drive."""
    auxiliary: Array
    """(N, m) Detector channels."""
    temperature: Array
    """(k,) Coil temperatures at the end of the block, in °C; NaN without sensors."""
    limit: Array
    """(k,) Drive limits that the hardware imposes, in V."""
    probe_alarms: Mask
    """(k,) or (0,)"""
    supply_alarms: Mask
    """(k,)"""
    motion_fault: str | None = None
    """A failure that ends the current motion only, such as a rejected write."""
    read_fault: str | None = None
    """Why the magnet's inputs could not be read."""


class Driver(Protocol):
    """Writes output samples and reads input samples on one clock.

    The nth sample that is read was acquired while the nth sample that was written was output.
    Without written samples the output holds. Failures are reported in the block and not raised,
    so that the interlock can still use the inputs that work.
    """

    @property
    def description(self) -> DriverDescription: ...

    def write(self, drive: Array) -> None:
        """Append `drive` (N×k, V) to the output. Each sample is a ramp from the previous one."""

    def read(self, sample_count: int) -> InputBlock:
        """Wait for the next `sample_count` samples and return them."""

    def set_sample_period(self, dt: float) -> None:
        """Use `dt` seconds a sample. The output is constant when this is called."""

    def register_channels(self, signals: Sequence[Any]) -> list[int]:
        """Return the auxiliary channel of each signal of a client in this process."""

    def enable_channels(self, indices: Collection[int]) -> None:
        """Acquire these auxiliary channels. The others may be NaN."""

    def close(self) -> None:
        """Release the hardware, without changing the output."""
