"""Get to know a magnet: the stages that `calibrate` and `commission` play, as pure generators.

A generator yields a `Stage`, is sent what was recorded while it played, and returns all the rows.
"""

import math
from collections.abc import Generator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Array, number
from ..calibration.recording import Recording
from ..errors import FaultError
from ..paths.training import along, degauss_waveform, enclosed_radius, outermost, shell, wander
from .survey_faults import NO_REFERENCE, Response, diagnose
from .survey_poles import Poles

USUAL_RATE = 140.0
PEAK_RATE = 4.0
"""No stage moves the field faster than about this many times `rate`."""
FIRST_TRY = 0.2
"""V. Each coil is tried at about this drive, then at twice and four times that if need be."""
MARGIN = 1.1
"""Paths are shaped by a rough map, so they aim this far beyond the wanted range."""
LONGEST_STEP = 0.01
"""s. With fewer rows than this at the usual rate, the survey slows down so as to miss no turn."""


class Stage(NamedTuple):
    """A waveform to play: (M, 3) volts, one every `dt`, going on from where the last one ended."""

    name: str
    drive: Array
    degausses: bool = False


class Rows(Protocol):
    """What was recorded during a stage, one row for each sample of its drive."""

    @property
    def time(self) -> Array: ...
    @property
    def drive(self) -> Array: ...
    @property
    def hall(self) -> Array: ...
    @property
    def field(self) -> Array | None: ...


class DriveRows(NamedTuple):
    """The arguments of `fit_drive_map`."""

    time: Array
    hall: Array
    drive: Array
    degaussed: tuple[int, ...]


type Stages[Result] = Generator[Stage, Rows, Result]


def calibration_stages(
    start_drive: ArrayLike,
    drive_limit: ArrayLike,
    dt: float,
    max_field: float = 40.0,
    duration: float = 60.0,
    rate: float = USUAL_RATE,
    seed: int = 0,
) -> Stages[Recording]:
    """Survey an unknown magnet with a reference probe in place, and end at zero drive.

    Parameters
    ----------
    start_drive, drive_limit : (3,)
        The present drive, and the most that each coil may have, in V.
    dt
        Seconds between samples.
    max_field
        The radius to calibrate, in mT. A magnet that cannot reach it is surveyed as far as it can.
    duration
        Seconds of magnet time at the usual rate. Finding the reach and degaussing take about 21.
    rate
        mT/s. Every stage is slowed in proportion.
    seed
        Draws the wander.

    Raises
    ------
    FaultError
        At low drive, if the reference probe does not answer, or a coil or a Hall probe is dead.
    """
    max_field = number(max_field, "max_field", "mT", 1, 2000)
    survey = _Survey.start(start_drive, drive_limit, dt, rate)
    duration = number(duration, "duration", "s", 1, 36_000)
    return _calibrate(survey, max_field, duration, np.random.default_rng(seed))


def drive_map_stages(
    start_drive: ArrayLike,
    amplitude_volts: ArrayLike,
    dt: float,
    duration: float = 30.0,
    rate: float = USUAL_RATE,
    seed: int = 0,
) -> Stages[DriveRows]:
    """Survey the coils and Hall probes alone, for ``fit_drive_map(*rows)``. End at zero drive.

    `amplitude_volts`, one number or three, is the most that a coil is given. Speeds are as if that
    made 40 mT. The other arguments, and the faults, are as for `calibration_stages`.
    """
    survey = _Survey.start(start_drive, amplitude_volts, dt, rate)
    duration = number(duration, "duration", "s", 1, 36_000)
    return _commission(survey, duration, np.random.default_rng(seed))


def _calibrate(
    survey: _Survey, max_field: float, duration: float, random: np.random.Generator
) -> Stages[Recording]:
    rows = yield from survey.try_coils(reference=True)
    poles = Poles.of(rows.drive, _field(rows), survey.limit)
    step = USUAL_RATE * survey.tick
    radius = MARGIN * max_field
    for _ in range(12):
        if (tips := poles.next_tips(radius)) is None:
            break
        rows = yield from survey.visit("finding the reach", tips, 2.5 * step / poles.steepest)
        poles.add(rows.drive, _field(rows))
    for _ in range(3):
        radius = min(radius, poles.largest_radius())
        path = shell(np.zeros(3), 2.5 * step / radius)
        path = np.vstack([path, along([path[-1], np.zeros(3)], 2.5 * step / radius)])
        rows = yield from survey.play("touring the edge", poles.drive(radius * path))
        reached = enclosed_radius(outermost(_field(rows)))
        if reached >= 1.005 * max_field or radius >= poles.largest_radius() or reached <= 0:
            break
        radius *= min(1.03 * max_field / reached, 1.3)
    radius = min(radius, poles.largest_radius())
    yield from survey.degauss(poles.volts(survey.swings(radius) * poles.needed))
    coils = np.linalg.inv(poles.shares).T.astype(float)
    path = wander(survey.samples_left(duration), step / radius, random, coils)
    yield from survey.play("wandering", poles.drive(radius * path))
    time, hall, drive, degaussed = survey.rows()
    field = np.vstack([_field(rows) for rows in survey.kept])
    return Recording(time, hall, field, drive, degaussed)


def _commission(survey: _Survey, duration: float, random: np.random.Generator) -> Stages[DriveRows]:
    yield from survey.try_coils(reference=False)
    step = USUAL_RATE * survey.tick / 40
    stride, before = 3 * step * survey.limit.min(), survey.played
    yield from survey.visit("finding the reach", survey.limit, stride)
    tour = (survey.played - before) * survey.tick
    yield from survey.degauss(survey.swings(40) * survey.limit / 40)
    path = wander(survey.samples_left(duration - tour), step, random)
    yield from survey.play("wandering", survey.limit * path)
    # Only what follows the degauss is fitted, and a wander may never take a coil to its tips.
    yield from survey.visit("touring the edge", survey.limit, stride)
    return survey.rows()


def _field(rows: Rows) -> Array:
    if rows.field is None or not np.isfinite(rows.field).all():
        raise FaultError("The reference probe gives no readings. Connect it, and put it in place.")
    return rows.field


@dataclass
class _Survey:
    """The stages that both procedures share, and the rows so far."""

    drive: Array
    limit: Array
    tick: float
    """The time between samples on the survey's own clock, which runs slow at a slow rate."""
    kept: list[Rows]
    played: int = 0
    degaussed: tuple[int, ...] = ()

    @classmethod
    def start(cls, drive: ArrayLike, limit: ArrayLike, dt: float, rate: float) -> _Survey:
        limits = [number(each, "the drive limit", "V", 1e-3) for each in np.broadcast_to(limit, 3)]
        tick = number(dt, "dt", "s", 1e-5) * number(rate, "rate", "mT/s", 0.1, 2000) / USUAL_RATE
        return cls(np.asarray(drive, float), np.array(limits), min(tick, LONGEST_STEP), [])

    def play(self, name: str, drive: Array, degausses: bool = False) -> Stages[Rows]:
        rows = yield Stage(name, drive, degausses)
        self.drive, self.played = drive[-1], self.played + len(drive)
        self.kept.append(rows)
        return rows

    def hold(self, seconds: float) -> Array:
        return np.zeros((max(math.ceil(seconds / self.tick), 4), 3))

    def samples_left(self, duration: float) -> int:
        return max(round(duration / self.tick) - self.played, round(duration / self.tick / 3))

    def rows(self) -> DriveRows:
        time, hall, drive = (
            np.concatenate([getattr(rows, name) for rows in self.kept])
            for name in ("time", "hall", "drive")
        )
        return DriveRows(time, hall, drive, self.degaussed)

    def visit(self, name: str, tips: Array, step: float) -> Stages[Rows]:
        """Take each coil in turn to plus its tip, then each to minus, and return to zero."""
        corners = [self.drive, *np.diag(tips), *np.diag(-tips), np.zeros(3)]
        legs = [along(corners[n : n + 2], step) for n in range(7)]
        pause = len(self.hold(0.03))
        return self.play(
            name, np.vstack([np.pad(leg, ((0, pause), (0, 0)), "edge") for leg in legs])
        )

    def swings(self, radius: float) -> Array:
        """A degauss from zero, as the mT that each coil makes."""
        # The coils swing together, so three quarters of each one's reach exceeds the range.
        slew = PEAK_RATE * USUAL_RATE / 2
        return degauss_waveform(np.zeros(3), 0.75 * radius, self.tick, slew=slew)

    def degauss(self, swings: Array) -> Stages[None]:
        yield from self.play("degaussing", np.vstack([swings, self.hold(0.1)]), degausses=True)
        self.degaussed = (sum(len(rows.time) for rows in self.kept),)
        yield from self.play("resting", self.hold(0.4))

    def try_coils(self, reference: bool) -> Stages[Rows]:
        """Ramp to zero, then swing each coil alone, harder only while some probe stays silent."""
        if self.drive.any():
            ramp = along([self.drive, np.zeros(3)], self.limit.min() * self.tick)
            yield from self.play("ramping to zero", np.vstack([ramp, self.hold(0.1)]))
        quiet = yield from self.play("measuring the noise", self.hold(0.25))
        first = np.clip(FIRST_TRY, 0.02 * self.limit, 0.1 * self.limit)
        for factor in (1, 2, 4):
            leg = np.linspace(0, 1, 1 + len(self.hold(0.03 * factor)))[1:]
            top = np.ones(len(self.hold(0.04)))
            swing = factor * np.concatenate([leg, top, 1 - leg, -leg, -top, leg - 1])
            rows = yield from self.play("trying the coils", np.kron(np.diag(first), swing[:, None]))
            if not (np.isfinite(rows.hall).all() and np.isfinite(quiet.hall).all()):
                raise FaultError("A Hall probe gives no readings. Check its connection.")
            field = Response(rows.drive, _field(rows), _field(quiet)) if reference else None
            fault = diagnose(Response(rows.drive, rows.hall, quiet.hall), field)
            if fault is None:
                self.kept = [rows]  # what came before may have been ramped from anywhere
                return rows
            if fault == NO_REFERENCE and factor > 1:
                break
        raise FaultError(f"{fault} (Tried with up to {factor * first.max():.2g} V of drive.)")
