"""The wiring test: swing each coil alone, and see which probes answer, how far and how soon."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import pairwise, permutations
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..arrays import Array
from ..drivers.base import COILS
from ..paths.training import along

if TYPE_CHECKING:
    from ..calibration import Calibration

SHARES = np.array([0.25, 0.5, 0.75, 1.0])
"""Of the amplitude. Each coil goes round a loop of each size."""
SPEED = 7.0
"""Amplitudes a second."""
HOLD, QUIET = 0.15, 0.6
"""Seconds at each tip, and at zero drive before the first."""
LARGE_OFFSET = 1.0
"""mT. Less than this could be remanence; `check_calibration` sees much smaller ones."""


class Coil(NamedTuple):
    """One coil, as its own Hall probe sees it. What a fault hides is NaN."""

    coil: str
    verdict: str
    """One of `PROBLEMS`, or "ok"."""
    polarity: float
    gain: float
    """Hall volts for a volt of drive, from tip to tip of the largest loop."""
    cross_talk: float
    """% of another coil's own effect on its probe, for the probe where that is most."""
    saturation: float
    """% of its steepest slope that it has lost over the last quarter of the amplitude."""
    lag: float
    noise: float
    zero: float
    """The Hall volts at the centre of the largest loop."""


UNITS = {"gain": "V/V", "cross_talk": "%", "saturation": "%", "lag": "s", "noise": "V", "zero": "V"}
PROBLEMS = {
    "open coil": "Coil {0} is open, or its supply is off: no probe answers to it.",
    "dead probe": "Hall probe {0} is dead: it answers to no coil, though coil {0} makes a field.",
    "silent": "Coil {0} is open or Hall probe {0} is dead; there is no cross-talk to tell which.",
    "swapped": "Coil {0} moves another coil's probe more than its own: two cables are swapped.",
    "reversed": "Coil {0} is reversed, compared with the calibration or else with the other coils. "
    "Its leads, its supply or its probe may be the wrong way round.",
    "offset": "Hall probe {0}, or its coil's supply, has a large offset since the calibration.",
}
SILENT = ("open coil", "dead probe", "silent")


@dataclass(frozen=True)
class Wiring:
    """What the test found."""

    coils: list[Coil]
    amplitude: float
    swings: Array
    """(4, 3) Half the size of each coil's loops, in volts of its own probe."""

    def drive_for(self, swing: Array) -> Array:
        """The drive that swings each probe so far, or about the least that might."""
        volts = self.amplitude * np.append(0, SHARES)
        curves = np.maximum.accumulate(np.vstack([np.zeros(3), self.swings]))
        inside = [np.interp(s, curve, volts) for s, curve in zip(swing, curves.T, strict=True)]
        slope = np.maximum(curves[-1] - curves[-2], 1e-12) / (volts[-1] - volts[-2])
        drive: Array = inside + np.maximum(swing - curves[-1], 0) / slope
        return drive


class WiringTest:
    """Loops of up to `amplitude` volts, with `tick` seconds between samples at the usual rate."""

    def __init__(self, amplitude: float, tick: float) -> None:
        self.amplitude, self._step = amplitude, amplitude * SPEED * tick
        self._hold, self._quiet = math.ceil(HOLD / tick), math.ceil(QUIET / tick)
        tips = amplitude * np.outer(SHARES, [1, -1]).ravel()
        corners = [0.0, *tips, 0.0]
        legs = [along(np.c_[list(ends)], self._step) for ends in pairwise(corners)]
        loops = np.vstack([np.pad(leg, ((0, self._hold), (0, 0)), "edge") for leg in legs])
        self.drive = np.vstack([np.zeros((self._quiet, 3)), np.kron(np.eye(3), loops)])
        self._legs = [len(leg) for leg in legs[:-1]]
        self._ends = np.cumsum(np.add(self._legs, self._hold))

    def waveform(self, start: Array) -> Array:
        """The drive to play, with the drive `start` as its first sample."""
        return np.vstack([start, along([start, np.zeros(3)], self._step), self.drive])

    def judge(
        self, drive: Array, hall: Array, dt: float, calibration: Calibration | None = None
    ) -> Wiring:
        """From the rows of the waveform. A calibration says how the magnet used to be wired."""
        drive, hall = drive[-len(self.drive) :], hall[-len(self.drive) :]
        hall = np.where(np.isfinite(hall).all(axis=0), hall, np.nan)
        noise = hall[self._quiet // 2 : self._quiet].std(axis=0)
        drive, hall = (rows[self._quiet :].reshape(3, -1, 3) for rows in (drive, hall))
        # These are indexed by tip, coil and probe.
        rests = np.array([hall[:, end - self._hold // 2 : end].mean(axis=1) for end in self._ends])
        swings = (rests[::2] - rests[1::2]) / 2
        own = np.einsum("tcc->tc", swings)
        zero = np.diag(rests[-2:].mean(axis=0))
        verdicts = _verdicts(np.nan_to_num(swings[-1]), noise, zero, calibration)
        works = np.array([verdict not in SILENT for verdict in verdicts])
        own_swing = np.where(works, own[-1], np.nan)
        steps = np.diff(own / own_swing, axis=0, prepend=0)
        others = np.nan_to_num(abs(swings[-1] / own_swing)) * (1 - np.eye(3))
        coils = [
            Coil(
                COILS[n],
                verdicts[n],
                polarity=float(np.sign(own_swing[n])),
                gain=float(abs(own[-1, n]) / self.amplitude),
                cross_talk=100 * float(others[n].max()) if works[n] else math.nan,
                saturation=100 * float(1 - steps[-1, n] / steps[:, n].max()),
                lag=self._lag(drive[n, :, n], hall[n, :, n]) * dt if works[n] else math.nan,
                noise=float(noise[n]),
                zero=float(zero[n]),
            )
            for n in range(3)
        ]
        return Wiring(coils, self.amplitude, abs(own))

    def _lag(self, drive: Array, hall: Array) -> float:
        """In samples. When a ramp stops, the probe goes on by its speed times the lag."""
        creep = speed = 0.0
        for leg, end in zip(self._legs[2:], self._ends[2:], strict=True):
            stop = end - self._hold
            ramp = slice(stop - max(leg // 3, 4), stop)
            to_go = (drive[ramp] - drive[end - 1]) / (drive[stop - 1] - drive[stop - 2])
            _, slope, arrival = np.polyfit(to_go, hall[ramp], 2)
            creep += (hall[end - self._hold // 2 : end].mean() - arrival) * np.sign(slope)
            speed += abs(slope)
        return max(creep / speed, 0.0) if speed else math.nan


def _verdicts(
    swings: Array, noise: Array, zero: Array, calibration: Calibration | None
) -> list[str]:
    """`swings` has a row for each coil and a column for each probe."""
    heard = abs(swings) > np.maximum(5 * noise, 0.002 * abs(swings).max())
    # Which sign is right is a convention, so it is the odd one out that counts as reversed.
    votes = np.sign(np.diag(swings)) @ np.diag(heard)
    usual, offset = np.full(3, -1.0 if votes < 0 else 1.0), np.zeros(3)
    if calibration is not None:
        offset = (zero - calibration.hall_zero) * np.linalg.norm(calibration.hall_to_field, axis=0)
    pairing = usual_pairing = tuple(range(3))
    if heard.any(axis=0).all() and heard.any(axis=1).all():
        pairing = _pairing(swings)
    if calibration is not None and calibration.drive_map is not None:
        before = np.linalg.inv(calibration.drive_map.slope).T.astype(float)
        usual, usual_pairing = np.sign(np.diag(before)), _pairing(before)

    def verdict(n: int) -> str:
        coil_works, probe_works = heard[n].any(), heard[:, n].any()
        if not (coil_works and probe_works):
            return "dead probe" if coil_works else "open coil" if probe_works else "silent"
        if pairing[n] not in (n, usual_pairing[n]):
            return "swapped"
        if swings[n, n] * usual[n] < 0 and pairing[n] == n:
            return "reversed"
        return "offset" if abs(offset[n]) > LARGE_OFFSET else "ok"

    return [verdict(n) for n in range(3)]


def _pairing(swings: Array) -> tuple[int, ...]:
    """The probe that belongs to each coil. A product does not depend on their gains."""
    return max(permutations(range(3)), key=lambda probes: abs(swings[range(3), probes].prod()))
