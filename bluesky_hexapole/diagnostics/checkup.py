"""Telling drifted probes from drifted coils, with no reference probe.

The drive map says what drive should have made the measured Hall volts. In a linear magnet, a probe
that reads 1% high and a coil that is 1% strong would upset it alike. But iron bends and opens its
loops at fixed fields, and each probe feels the other coils, so the two leave different shapes.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from ..arrays import Array
from ..calibration import Calibration
from ..control.faults import MAX_DRIFT_FRACTION
from ..drivers.base import COILS
from ..paths.training import along, fibonacci_directions
from ..suggester import Suggester

SPEED = 7.0
"""Radii of the calibrated range a second: 280 mT/s at 40 mT."""
LONGEST_STEP = 0.07
AVERAGED = 0.14
"""Radii of path over which the misfit is averaged."""
PERSISTENCE = 0.6
"""How much of the map's error in one average is expected again in the next."""
ALIGNMENT, NOISE_ALIGNMENT = 0.25, 0.15
"""How much of what the fit leaves may, by ill luck, have the shape of a drift: if it is the map's
error, and if it is the noise that is left against a baseline."""
NEGLIGIBLE, LEAST_START = 0.1, 0.5
"""mT."""
BROKEN = 0.25
"""A change of gain beyond this is no drift."""


class Played(NamedTuple):
    """The rows of one check, less those that led in to it."""

    time: Array
    drive: Array
    hall: Array


class Amount(NamedTuple):
    """A change in mT at the edge of the range, and how far it may be from the truth."""

    size: float
    margin: float

    def __bool__(self) -> bool:
        return abs(self.size) > self.margin


class Change(NamedTuple):
    """Of one channel's gain, or of its offset."""

    probe: Amount
    coil: Amount
    total: Amount
    """What it comes to if it is all the coil's. This is known far better than the shares."""

    @property
    def cause(self) -> str:
        if self.probe:
            return "probe"
        return "healthy" if not self.total else "coil" if self.coil else "unclear"


class Channel(NamedTuple):
    """What the check found of one coil and its probe."""

    name: str
    verdict: str
    """One of `VERDICTS`."""
    gain: Change
    offset: Change
    unexplained: float
    """mT rms."""


VERDICTS = ("healthy", "coil", "large", "unclear", "probe", "changed", "broken")
"""From best to worst."""


class Checkup:
    """The check of one calibration, at `dt` s a sample and no faster than `max_rate` mT/s."""

    def __init__(self, calibration: Calibration, dt: float, max_rate: float) -> None:
        assert calibration.drive_map is not None and calibration.drive_to_field is not None
        self.calibration, self.dt = calibration, dt
        self.strength = np.linalg.norm(calibration.drive_to_field, axis=0)
        polarity = np.copysign(1, np.diag(calibration.drive_map.slope))
        self.sensitivity = polarity * np.linalg.norm(calibration.hall_to_field, axis=0)
        """mT/V of each probe, as `strength` is of each coil, and counted the same way round."""
        self._map_error = calibration.drive_map.error * self.strength
        self._step = min(dt * min(SPEED, max_rate / calibration.max_field), LONGEST_STEP)
        poles = calibration.drive_to_field.T / self.strength[:, None]
        wipe = along([np.zeros(3), *poles, *-poles, *poles], self._step)
        # The map is at its best on long legs, and the iron bends most at the edge of the range.
        ways = fibonacci_directions(15)[np.arange(15) * 4 % 15]
        tips = [way * sign for way in ways for sign in (1, -1)]
        legs = along([wipe[-1], *tips, np.zeros(3)], self._step)
        path = 0.97 * calibration.max_field * np.vstack([wipe, legs, np.zeros((20, 3))])
        self._hall, drive = Suggester(calibration).suggest(path, dt)
        assert drive is not None
        self.drive, self._wiping = drive, len(wipe)

    def waveform(self, start: Array) -> Array:
        """The drive to play, with the drive `start` as its first sample."""
        volts = self._step * self.calibration.max_field / float(self.strength.max())
        return np.vstack([start, along([start, self.drive[0]], volts)[:-1], self.drive])

    def judge(self, played: Played, baseline: Played | None = None) -> list[Channel]:
        """What has changed since the calibration or, far more finely, since an earlier check."""
        expected = self._averaged(played.drive * self.strength)
        if baseline is not None:
            # The map errs the same way on the same path, so its errors cancel.
            expected = self._implied_drive(baseline)(np.zeros(3), np.zeros(3))
        implied, radius = self._implied_drive(played), self.calibration.max_field

        def misfit(changes: Array) -> Array:
            probe_gain, probe_offset, coil_gain, coil_offset = changes.reshape(4, 3)
            drive = implied(probe_gain, probe_offset) / (1 + coil_gain / radius) - coil_offset
            return drive - expected

        def whitened(changes: Array) -> Array:
            rows = misfit(changes)
            return (rows[1:] - PERSISTENCE * rows[:-1]).ravel()

        def slopes(changes: Array) -> Array:
            # The steps are wide enough to see past the corners that noise puts in the cells.
            here, step = whitened(changes), radius / 400
            return np.column_stack([whitened(changes + step * e) - here for e in np.eye(12)]) / step

        start, most = np.zeros(12), np.repeat([2 * BROKEN * radius, np.inf] * 2, 3)
        start[3:6] = (played.hall - self._hall).mean(axis=0) * self.sensitivity
        # The first step is no longer than the start, so a tiny one would end the fit at once.
        start[abs(start) < LEAST_START] = 0.0
        fit = least_squares(whitened, start, slopes, (-most, most), ftol=1e-3, max_nfev=12)
        alignment = ALIGNMENT if baseline is None else NOISE_ALIGNMENT
        spread = alignment**2 * 2 * fit.cost * np.linalg.pinv(fit.jac.T @ fit.jac)
        left = np.sqrt(np.mean(misfit(fit.x) ** 2, axis=0))
        return [self._channel(coil, fit.x, spread, left) for coil in range(3)]

    def _channel(self, coil: int, changes: Array, spread: Array, left: Array) -> Channel:
        gain, offset = (_change(changes, spread, [n + coil, n + coil + 6]) for n in (0, 3))
        radius = self.calibration.max_field
        verdict = max(gain.cause, offset.cause, key=VERDICTS.index)
        if verdict == "coil" and abs(gain.total.size) > MAX_DRIFT_FRACTION * radius:
            verdict = "large"
        if left[coil] > 4 * self._map_error[coil] + NEGLIGIBLE:
            verdict = "changed"
        if max(left[coil], abs(gain.probe.size + gain.coil.size)) > BROKEN * radius:
            verdict = "broken"
        return Channel(COILS[coil], verdict, gain, offset, float(left[coil]))

    def _implied_drive(self, played: Played) -> Callable[[Array, Array], Array]:
        """The drive, in mT, that made the rows if the probes have drifted by so many mT."""
        zero, radius = self.calibration.hall_zero, self.calibration.max_field
        dt = np.diff(played.time, prepend=played.time[0] - self.dt)
        suggester = Suggester.at_unknown_history(self.calibration, zero)

        def implied(gain: Array, offset: Array) -> Array:
            hall = zero + (played.hall - zero - offset / self.sensitivity) / (1 + gain / radius)
            return self._averaged(suggester.drive_for(hall, dt) * self.strength)

        return implied

    def _averaged(self, rows: Array) -> Array:
        size = max(round(AVERAGED / self._step), 1)
        kept = (len(rows) - self._wiping) // size * size
        means: Array = rows[-kept:].reshape(-1, size, 3).mean(axis=1)
        return means


def _change(changes: Array, spread: Array, pair: list[int]) -> Change:
    """From the probe's and the coil's entry, whose errors are nearly equal and opposite."""
    block = spread[np.ix_(pair, pair)]
    total = np.array([-block[0, 1] / max(block[0, 0], 1e-12), 1.0])
    return Change._make(
        Amount(
            float(weights @ changes[pair]),
            NEGLIGIBLE + float(np.sqrt(abs(weights @ block @ weights))),
        )
        for weights in (*np.eye(2), total)
    )
