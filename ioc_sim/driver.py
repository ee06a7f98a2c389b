"""The simulated DAQ card: a `Driver` with an output FIFO in front of the simulated magnet."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from bluesky_hexapole.drivers.base import DriverDescription, InputBlock

from .errors import SimulatorError
from .iron import Array
from .magnet import TICK
from .rig import DRIVE_RANGE, Rig

CHANNEL_UNITS = {"Ref:X": "mT", "Ref:Y": "mT", "Ref:Z": "mT", "Kerr": "arb"}
MAX_OUTPUT_LATENCY = 1.0


class SimulatedDriver:
    """Outputs written samples in order, and cannot recall them. Time passes only in `read`."""

    def __init__(self, rig: Rig, output_latency: float, hardware_id: str = "") -> None:
        if not 0 <= output_latency <= MAX_OUTPUT_LATENCY:
            raise SimulatorError(
                f"output_latency is {output_latency} s; it must be 0 to {MAX_OUTPUT_LATENCY:g} s"
            )
        self.rig = rig
        self.description = DriverDescription(
            hardware_id=hardware_id,
            output_latency=output_latency,
            block_duration=0.01,
            sample_rate=400.0,
            clock_rate=round(1 / TICK),
            max_divisor=100,
            max_rate=1000.0,
            max_open_loop_rate=1000.0,
            max_drive=DRIVE_RANGE,
            sample_offset=0.5,  # A sample is the mean over the ramp from the previous one.
            auxiliary_channels=tuple(CHANNEL_UNITS),
        )
        self.true_field: Array = np.zeros((0, 3))
        """The noise-free field of each sample of the latest block, in mT."""
        self._ticks_per_sample = round(1 / self.description.sample_rate / TICK)
        self._tick_count = 0
        self._output: Array = np.zeros(3)
        self._fifo: Array = np.empty((0, 3))

    def write(self, drive: Array) -> None:
        if not abs(drive).max() <= DRIVE_RANGE:
            raise SimulatorError(f"a drive of {abs(drive).max()} V is outside the card's range")
        self._fifo = np.concatenate([self._fifo, drive])

    def read(self, sample_count: int) -> InputBlock:
        output, self._fifo = self._fifo[:sample_count], self._fifo[sample_count:]
        if missing_count := sample_count - len(output):
            held = output[-1] if len(output) else self._output
            output = np.concatenate([output, np.tile(held, (missing_count, 1))])
        ticks = self._ticks_per_sample
        inputs = self.rig.play(self._output, output, ticks)
        time = (self._tick_count + ticks * np.arange(1, sample_count + 1, dtype=np.float64)) * TICK
        self._tick_count += ticks * sample_count
        self._output, self.true_field = output[-1], inputs.true_field
        return InputBlock(
            time=time,
            output=output,
            drive=inputs.drive,
            hall=inputs.hall,
            current=output[:, :0],
            auxiliary=np.concatenate([inputs.reference, inputs.kerr[:, None]], axis=1),
            temperature=inputs.temperature,
            limit=np.full(3, DRIVE_RANGE),
            probe_alarms=inputs.probe_alarms,
            supply_alarms=inputs.supply_alarms,
        )

    def set_sample_period(self, dt: float) -> None:
        self._ticks_per_sample = round(dt / TICK)

    def register_channels(self, signals: Sequence[Any]) -> list[int]:
        return [list(CHANNEL_UNITS).index(signal) for signal in signals]

    def enable_channels(self, indices: Collection[int]) -> None:
        """The card acquires every channel."""

    def close(self) -> None:
        """There is no hardware to release."""
