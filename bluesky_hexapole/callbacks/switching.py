"""Where a signal switches, from arrays of field and signal.

The signal is measured against its levels at the two ends of the sweep, the tips. They are visited
again and again, which also shows how it drifts.
"""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Array
from ..errors import DataError
from .drift import fit_tips

MIN_SAMPLES = 8
TIP = 0.1
"""The share of the field's range, at each end, in which the sample is taken to be saturated."""


class Estimate(NamedTuple):
    """A value and its standard error. Both are NaN if it could not be measured."""

    value: float = math.nan
    error: float = math.nan

    def __float__(self) -> float:
        return self.value

    def __repr__(self) -> str:
        if not self.error > 0:
            return f"{self.value:.4g}"
        digits = min(6, max(0, 1 - math.floor(math.log10(self.error))))
        return f"{self.value:z.{digits}f} ± {self.error:.{digits}f}"


class Switching(NamedTuple):
    """The fields, in mT, at which a signal passes halfway between its two saturated levels."""

    rising: Estimate
    falling: Estimate
    note: str
    """Why one or both are NaN; empty if neither is."""


class Crossing(NamedTuple):
    field: float
    noise: float
    """The part of the error that averaging over cycles reduces."""
    step: float
    """The part that it does not: a jump may lie anywhere between two points."""
    reach: float
    """How far to either side the branch was taken to be straight."""
    slope: float


@dataclass(frozen=True)
class Branch:
    """One passage from a tip, as a signal that is −1 at the lowest field and +1 at the highest."""

    direction: int
    field: Array
    level: Array
    crossing: Crossing | None


@dataclass(frozen=True)
class Branches:
    """A signal cut into branches. Without a clear difference between the tips there are none."""

    branches: list[Branch]
    amplitude: Estimate
    """Half the signal at the highest field less that at the lowest."""
    drift: float
    """How far the signal drifted from first to last, in its own unit."""
    noise: float = math.nan
    """Of one sample, as a share of the amplitude."""
    baseline_error: float = math.nan
    """Of one branch's zero, likewise."""

    def crossings(self, direction: int) -> list[Crossing]:
        return [b.crossing for b in self.branches if b.crossing and b.direction == direction]

    def halfway(self, direction: int) -> Estimate:
        """The mean field at which the branches that run in `direction` pass through zero."""
        if not (found := self.crossings(direction)):
            return Estimate()
        fields, noises, steps, _, _ = np.array(found).T
        mean = average(fields, noises)
        return Estimate(mean.value, math.hypot(mean.error, steps.mean()))

    def why_no_switch(self) -> str:
        """Empty if the sample switches, on one branch at least."""
        if not self.branches:
            return (
                "Nothing switches: between the ends of the sweep the signal changes by "
                f"{Estimate(2 * self.amplitude.value, 2 * self.amplitude.error)}, which noise and "
                "drift can explain."
            )
        rising, falling = self.halfway(1), self.halfway(-1)
        span = max(np.ptp(branch.field) for branch in self.branches)
        opening = abs(rising.value - falling.value)
        # A jump between two coarse steps is a switch, though the steps hide the loop's width.
        jumps = any(c.slope * span > 5 for c in self.crossings(1) + self.crossings(-1))
        if math.isnan(opening):
            return "" if jumps else "Nothing switches: the signal only follows the field."
        if opening > max(3 * math.hypot(rising.error, falling.error), 0.005 * span):
            return ""
        return "Nothing switches: the signal follows the field with no measurable hysteresis."


def switching_fields(
    field: ArrayLike, signal: ArrayLike, time: ArrayLike | None = None
) -> Switching:
    """The fields at which `signal` switches, averaged over cycles, with its drift removed.

    Parameters
    ----------
    field : (N,) array
        The signed field in mT, in the order measured: one branch, one cycle or many.
    signal : (N,) array
        Anything that follows the magnetisation, of either sign. NaNs are left out.
    time : (N,) array, optional
        By default the samples are taken to be evenly spaced.

    Returns
    -------
    Switching
        `rising` and `falling`, each with a `value` and an `error`, and a `note` if one is NaN.
    """
    found = find_branches(field, signal, time)
    if note := found.why_no_switch():
        return Switching(Estimate(), Estimate(), note)
    return Switching(found.halfway(1), found.halfway(-1), missing_branch(found))


def missing_branch(found: Branches) -> str:
    for direction, verb in ((1, "rose"), (-1, "fell")):
        if not found.crossings(direction):
            return f"No switch from saturation was seen while the field {verb}; add a cycle."
    return ""


def average(values: Array, errors: Array) -> Estimate:
    """The mean, with the error that noise predicts or that the scatter shows, if that is more."""
    scatter = values.var(ddof=1) if len(values) > 1 else 0.0
    return Estimate(float(values.mean()), math.sqrt(max(scatter, np.mean(errors**2)) / len(values)))


def find_branches(
    field: ArrayLike, signal: ArrayLike, time: ArrayLike | None = None, remove_slope: bool = False
) -> Branches:
    """Cut a signal into branches, remove its drift and scale it to ±1."""
    field, signal, time = _valid_samples(field, signal, time)
    low, high = field.min(), field.max()
    edges = low + TIP * (high - low), high - TIP * (high - low)
    found = _branches(field, signal, time, edges, remove_slope)
    # A sample that switches late is saturated over less of the range.
    late = (
        float(np.fmin(edges[0], (found.halfway(-1).value + 2 * low) / 3)),
        float(np.fmax(edges[1], (found.halfway(1).value + 2 * high) / 3)),
    )
    return found if late == edges else _branches(field, signal, time, late, remove_slope)


def _valid_samples(
    field: ArrayLike, signal: ArrayLike, time: ArrayLike | None
) -> tuple[Array, Array, Array]:
    try:
        times = np.arange(np.size(field)) if time is None else time
        samples = np.array([field, signal, times], float).reshape(3, len(np.asarray(field)))
    except TypeError, ValueError:
        raise DataError("field, signal and time must each be one number a sample.") from None
    samples = samples[:, np.isfinite(samples).all(axis=0)]
    if samples.shape[1] < MIN_SAMPLES:
        raise DataError(
            f"Only {samples.shape[1]} samples have both a field and a signal; a loop needs at "
            f"least {MIN_SAMPLES}."
        )
    if not np.ptp(samples[0]):
        raise DataError(f"The field stays at {samples[0, 0]:g} mT, so there is no loop.")
    if (np.diff(samples[2]) < 0).any() or not np.ptp(samples[2]):
        raise DataError("time does not increase; give the samples in the order measured.")
    return samples[0], samples[1], samples[2]


def _branches(
    field: Array, signal: Array, time: Array, edges: tuple[float, float], remove_slope: bool
) -> Branches:
    turns = _turning_points(field, edges)
    tips = fit_tips(field, signal, time, edges, turns, remove_slope)
    if not tips.differ:
        return Branches([], Estimate(tips.amplitude, tips.amplitude_error), tips.drift)
    size = abs(tips.amplitude)
    level = tips.corrected / tips.amplitude
    found = Branches(
        [],
        Estimate(tips.amplitude, tips.amplitude_error),
        tips.drift,
        tips.noise / size,
        tips.baseline_error / size,
    )
    passages = [np.arange(start, stop + 1) for start, stop in pairwise([*turns, len(field) - 1])]
    # What comes before the first tip has an unknown history, unless the end of the data meets it.
    if tips.closed:
        passages[-1] = np.concatenate([passages[-1], np.arange(1, turns[0] + 1)])
    branches = []
    for rows in passages:
        direction = 1 if field[rows[0]] <= edges[0] else -1
        if np.ptp(field[rows]) > TIP * np.ptp(edges):
            crossing = _crossing(field[rows], level[rows], direction, found)
            branches.append(Branch(direction, field[rows], level[rows], crossing))
    return replace(found, branches=branches)


def _turning_points(field: Array, edges: tuple[float, float]) -> list[int]:
    """The furthest sample of each visit to a tip."""
    side = (field >= edges[1]).astype(int) - (field <= edges[0])
    rows = np.flatnonzero(side)
    visits = np.split(rows, np.flatnonzero(np.diff(side[rows])) + 1)
    return [int(visit[np.argmax(field[visit] * side[visit])]) for visit in visits]


def _crossing(field: Array, level: Array, direction: int, found: Branches) -> Crossing | None:
    # The running sum turns where the level changes sign for good, however noisy the samples are.
    before = int(np.argmin(np.cumsum(direction * level))) + 1
    room = min(before, len(level) - before)
    if room < 1 or direction * level[before:].mean() < 3 * found.noise / math.sqrt(room):
        return None
    # Fit a line over as few samples as the noise allows: the fewer, the less the branch bends.
    half = 1
    while True:
        near = slice(before - half, before + half)
        rise = direction * (level[before : near.stop].mean() - level[near.start : before].mean())
        needed = max(min(0.4, 10 * found.noise), 8 * found.noise / math.sqrt(half))
        if half == room or (rise > needed and np.ptp(field[near]) > 0):
            break
        half = min(room, math.ceil(1.4 * half))
    run = direction * (field[before : near.stop].mean() - field[near.start : before].mean())
    if rise <= 0:
        return None
    per_level, reach = abs(run) / rise, np.ptp(field[near]) / 2
    shift = np.clip(level[near].mean() * per_level, -reach, reach)
    noise = per_level * math.hypot(found.noise / math.sqrt(2 * half), found.baseline_error)
    step = abs(run) / half * min(1.0, rise) / math.sqrt(12)
    slope = rise / max(abs(run), 1e-9)
    return Crossing(field[near].mean() - shift, noise, step, reach, slope)
