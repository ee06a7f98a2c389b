"""Dry runs: what a plan would do to the field and to the coils."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..arrays import Array
from ..drivers.base import COILS, DriverDescription
from .limits import LimitChecker, check_drive, get_loop_delay
from .messages import Snapshot
from .requests import Sweep, Waveform
from .timing import count_averaged_samples, count_settling_samples

if TYPE_CHECKING:
    from matplotlib.figure import Figure

INTERLOCK = 50.0
"""°C."""


JOIN_TIME = 0.05
"""s in which a waveform that starts at the real drive is joined to the simulated drive."""


class Section(NamedTuple):
    """Samples `dt` seconds apart. Fields are in the sample frame."""

    dt: float
    field: Array
    drive: Array


class DryRunSimulator:
    """Applies requests to a copy of the hysteresis state in `snapshot`."""

    def __init__(self, snapshot: Snapshot, limits: LimitChecker, driver: DriverDescription) -> None:
        from ..suggester import Suggester  # Numba and SciPy are slow to import.

        self._snapshot, self._limits = snapshot, limits
        self._loop_delay, self._output_latency = get_loop_delay(driver), driver.output_latency
        self._suggester = None
        if limits.calibration and snapshot.hysteresis_state:
            self._suggester = Suggester.from_state(limits.calibration, snapshot.hysteresis_state)
        self._directions = snapshot.drive_directions
        state = snapshot.state
        self.sections = [Section(0.0, state.field[None] @ limits.frame, state.drive[None])]

    @property
    def field(self) -> Array:
        last: Array = self.sections[-1].field[-1]
        return last

    @property
    def drive(self) -> Array:
        last: Array = self.sections[-1].drive[-1]
        return last

    def simulate_hold(self, duration: float) -> None:
        if duration > 0:
            # The temperature of a long hold needs several points.
            count = min(math.ceil(duration / 5), 1000)
            field, drive = (np.tile(held, (count, 1)) for held in (self.field, self.drive))
            self.sections.append(Section(duration / count, field, drive))

    def simulate_move(self, target: Array, rate: float, dt: float) -> None:
        from .planner import MotionPlanner

        if math.dist(target, self.field) > 1e-9:
            planner, frame = (
                MotionPlanner(self._snapshot, self._limits, self._loop_delay),
                self._limits.frame,
            )
            line = planner.compute_line(
                frame @ self.field, frame @ target, rate, dt, self._directions
            )
            initial_drive = self.drive
            self._simulate_trajectory(line, dt)
            self._directions = np.sign(self.drive - initial_drive)

    def simulate_sweep(self, sweep: Sweep) -> None:
        from .planner import check_reversals_are_visible

        self.simulate_move(sweep.path.field[0], sweep.lead_in_rate, sweep.dt)
        field = sweep.path.field @ self._limits.frame.T
        if self._suggester and sweep.reference is None:
            check_reversals_are_visible(self._suggester, field, sweep.dt)
        self._simulate_trajectory(field, sweep.dt)
        self._directions = np.zeros(3)

    def simulate_waveform(self, waveform: Waveform) -> None:
        """Its field is that of the linear map, since it may leave the calibrated range."""
        decay = np.exp(-np.arange(len(waveform.drive)) * waveform.dt / JOIN_TIME)
        drive = (waveform.drive + np.outer(decay, self.drive - waveform.drive[0]))[1:]
        check_drive(waveform.drive, self._snapshot.state.limit)
        field, calibration = np.full_like(drive, np.nan), self._limits.calibration
        if self._suggester and calibration and calibration.drive_to_field is not None:
            field = drive @ calibration.drive_to_field.T
            if waveform.degausses:
                self._suggester.demagnetise()
            else:
                volts = np.linalg.solve(calibration.hall_to_field, field.T).T
                self._suggester.ingest(calibration.hall_zero + volts, waveform.dt)
        self.sections.append(Section(waveform.dt, field @ self._limits.frame, drive))
        self._directions = np.zeros(3)

    def _simulate_trajectory(self, trajectory: Array, dt: float) -> None:
        """Follow `trajectory` (magnet frame) after its first point, and then settle."""
        assert self._suggester is not None
        snapshot, calibration = self._snapshot, self._limits.calibration
        count = count_settling_samples(calibration, dt) + count_averaged_samples(calibration, dt)
        count += round(self._output_latency / dt)
        field = np.pad(trajectory[1:], ((0, count), (0, 0)), "edge")
        hall, feedforward = self._suggester.suggest(field, dt, check=False)
        assert feedforward is not None
        drive = snapshot.drive_gain * feedforward + snapshot.drive_offset
        check_drive(drive, snapshot.state.limit)
        self._suggester.ingest(hall, dt)
        self.sections.append(Section(dt, field @ self._limits.frame, drive))


@dataclass(frozen=True, eq=False, repr=False)
class Preview:
    """What `preview` returns. Each array has a row for each time.

    Attributes
    ----------
    time : (N,) array
        Seconds from the start.
    field : (N, 3) array
        In mT, in the sample frame; NaN without a calibration.
    drive : (N, 3) array
        In V.
    power : (N, 3) array
        Watts in each coil.
    temperature : (N, 3) array or None
        Of each coil in °C, if the thermal constants were given.
    limit : (3,) array
        Of the drive, in V.
    unknown : str
        Why the plan could not be followed to its end; empty if it was.
    notes : tuple of str
    """

    time: Array
    field: Array
    drive: Array
    power: Array
    temperature: Array | None
    limit: Array
    unknown: str = ""
    notes: tuple[str, ...] = ()

    @property
    def complete(self) -> bool:
        """Whether this covers the whole plan."""
        return not self.unknown

    @property
    def duration(self) -> float:
        """In s. Detectors, other motors and feedback's corrections add to it."""
        return float(self.time[-1])

    @property
    def peak_field(self) -> float:
        """In mT."""
        return float(np.fmax.reduce(np.linalg.norm(self.field, axis=1)))

    @property
    def peak_drive(self) -> Array:
        """Of each coil, in V."""
        peak: Array = abs(self.drive).max(axis=0)
        return peak

    @property
    def heat(self) -> Array:
        """Joules in each coil."""
        return np.diff(self.time, prepend=0) @ self.power

    def plot(self) -> Figure:
        """Draw the field, the drive and the heating against time, and the path in space."""
        from ..figures.planned import draw_preview  # Matplotlib is slow to import

        return draw_preview(self)

    def __repr__(self) -> str:
        if self.unknown and len(self.time) == 1:
            return f"The plan has no preview, since {self.unknown}"
        end = ", ".join(f"{value:z.2f}" for value in self.field[-1])
        lines = {
            "duration": f"{_clock(self.duration)}, plus the time that detectors take",
            "field": f"up to {self.peak_field:.1f} mT, ending at ({end}) mT",
            "drive": f"up to {_each(self.peak_drive, '.2f')} V, of {self.limit.min():g} V allowed",
            "heat": f"{_each(self.heat, ',.1f')} J; {self.power[-1].sum():.1f} W goes on after it",
        }
        if np.isnan(self.peak_field):
            lines["field"] = "unknown without a calibration"
        if self.temperature is not None:
            lines["coils"] = f"up to {_each(self.temperature.max(axis=0), '.1f')} °C"
            if (hot := self.temperature.max(axis=1) >= INTERLOCK).any():
                lines["coils"] += (
                    f"\nAn interlock at {INTERLOCK:g} °C would trip by "
                    f"{_clock(self.time[hot.argmax()])}."
                )
        head = [f"Only the start of the plan, since {self.unknown}"] if self.unknown else []
        return "\n".join([*head, *(f"{k:9}{text}" for k, text in lines.items()), *self.notes])


def temperatures(
    sections: Sequence[Section], start: Array, ambient: float, rise: float, time_constant: float
) -> Array:
    """Of coils that each cool to `ambient`, and settle `rise` kelvin above it for each V²."""
    from scipy.signal import lfilter  # slow to import

    parts = [start[None]]
    for dt, _, drive in sections:
        kept, steady = np.exp(-dt / time_constant), ambient + rise * drive**2
        parts.append(lfilter([1 - kept], [1, -kept], steady, axis=0, zi=kept * parts[-1][-1:])[0])
    return np.vstack(parts[1:])


def _each(values: Array, style: str) -> str:
    return ", ".join(f"{coil} {value:{style}}" for coil, value in zip(COILS, values, strict=True))


def _clock(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
