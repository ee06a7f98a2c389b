"""When a path of fields reverses a saturated magnet. Fields are in mT and angles in degrees."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..arrays import Array

ANGLE_LAWS: dict[str, Callable[[Any], Any]] = {
    "stoner-wohlfarth": lambda psi: (np.cos(psi) ** (2 / 3) + np.sin(psi) ** (2 / 3)) ** -1.5,
    "kondorsky": lambda psi: 1 / np.cos(psi),
}
"""Each law's factor on the nucleation field, from the angle to the easy axis in radians."""

WEAK = 1.0
"""Below this many mT, a field's direction says little."""


@dataclass(frozen=True)
class Criterion:
    """Kronmüller's form: a field nucleates at `intrinsic` × the angle's factor − `stray`."""

    easy_axis: tuple[float, ...]
    intrinsic: float
    stray: float
    angle_law: str | None
    tolerance: float
    saturation: float
    magnetised: int

    @property
    def on_axis(self) -> float:
        return self.intrinsic - self.stray

    @cached_property
    def lowest(self) -> float:
        """The smallest field that nucleates in any direction for which there is a prediction."""
        return float(self.intrinsic * self.factor(np.radians([0, 45])).min() - self.stray)

    @property
    def aimless(self) -> float:
        """Up to this size, a field is taken to have no direction."""
        return min(WEAK, abs(self.lowest)) / 4

    def split(self, field: Array) -> tuple[Array, Array]:
        """The signed part of each field along the easy axis, and the size of the rest."""
        # Not a matrix product, whose rounding depends on how many rows come at once.
        along = (field * self.easy_axis).sum(1)
        return along, np.linalg.norm(field - along[:, None] * self.easy_axis, axis=1)

    def factor(self, psi: Any) -> Any:
        return ANGLE_LAWS[self.angle_law](psi) if self.angle_law else np.ones_like(psi)

    def holds(self, along: Any, across: Any) -> Any:
        """Whether the field is near enough to the axis, or an angle law covers it."""
        slope = math.tan(math.radians(self.tolerance))
        # Passing through zero, a field points anywhere; that is harmless if it is weak enough.
        room = np.maximum(slope * abs(along), min(slope * self.on_axis, WEAK))
        return (across <= room) | bool(self.angle_law)

    def threshold(self, along: Array, across: Array) -> Array:
        """The size at which a field in each direction nucleates; NaN without a prediction."""
        size = self.intrinsic * self.factor(np.arctan2(across, abs(along))) - self.stray
        return np.where(self.holds(along, across) & (size > 0), size, np.nan)

    def why_not(self, along: float, across: float) -> str:
        """Why there is no threshold for this field."""
        off = f"the field is {angle(along, across):.3g}° off the easy axis"
        if self.angle_law:
            return f"{off}, where the stray field nucleates by itself"
        return (
            f"{off}, and the theory holds within {self.tolerance:g}°; "
            f"choose an angle_law ({' or '.join(ANGLE_LAWS)}) to go further"
        )


def angle(along: float, across: float) -> float:
    return math.degrees(math.atan2(across, abs(along)))


@dataclass(frozen=True)
class Crossing:
    """Where the reversed field first passed the nucleation field, after saturation.

    `sample` counts from 0 to the first sample past it. `time`, on the run's clock, and the field's
    size and angle to the easy axis lie between that sample and the one before.
    """

    sample: int
    time: float
    field: float
    angle: float


class Tracker:
    """Follows the magnet's state through samples that come in pieces of any length."""

    def __init__(self, criterion: Criterion) -> None:
        self.criterion = criterion
        self.crossing: Crossing | None = None
        self.margin = math.nan
        """The latest sample's."""
        self.least_margin = math.inf
        self.saturated = bool(criterion.magnetised)
        """Whether the magnet has been saturated at any time."""
        self.off_axis = ""
        """Why the strongest field that had no prediction had none; empty if all had one."""
        self._off_axis_size = 0.0
        self._threshold = criterion.on_axis
        self._state = criterion.magnetised
        self._count = 0
        self._latest = np.full((1, 4), np.nan)

    def follow(self, time: Array, along: Array, across: Array) -> tuple[Array, Array]:
        """The threshold and the margin at each sample.

        The margin is how much further the field may go against the magnetisation. It is NaN while
        the magnet is not known to be saturated, and where there is no prediction.
        """
        rule = self.criterion
        rows = np.arange(1, len(time) + 1)
        strength = np.hypot(along, across)
        # Through zero, where there is no direction, the last one stands.
        aimed = np.maximum.accumulate(rows * (strength > rule.aimless))
        threshold = np.append(self._threshold, rule.threshold(along, across))[aimed]
        self._threshold = threshold[-1]
        size = strength if rule.angle_law else abs(along)
        side = np.sign(along)
        # No direction is easier than Stoner and Wohlfarth's best, at half the field.
        doubtful = np.isnan(threshold) & (strength >= rule.intrinsic / 2 - rule.stray)
        pushes = (size >= threshold) | doubtful
        saturates = (size >= threshold) & (abs(along) >= rule.saturation) & (side != 0)

        # Saturation lasts until a field that may nucleate points the other way.
        since = np.maximum.accumulate(rows * saturates)
        state = np.append(self._state, side)[since]
        lost = np.maximum.accumulate(rows * (pushes & (side == -state))) > since
        states = np.append(self._state, np.where(lost, 0, state))
        before, self._state = states[:-1], states[-1]
        margin = np.where(before == 0, np.nan, threshold + np.where(side == -before, -size, size))

        unpredicted = np.where(np.isnan(threshold) & (aimed == rows), strength, 0)
        if unpredicted[worst := unpredicted.argmax()] > self._off_axis_size:
            self._off_axis_size = unpredicted[worst]
            self.off_axis = rule.why_not(along[worst], across[worst])
        if not self.crossing:
            self._look_for_crossing(np.column_stack([margin, time, along, across]))
        self.saturated = self.saturated or bool(saturates.any())
        self.least_margin = float(np.fmin.reduce(margin, initial=self.least_margin))
        self.margin = float(margin[-1])
        self._count += len(time)
        return threshold, margin

    def _look_for_crossing(self, samples: Array) -> None:
        samples = np.concatenate([self._latest, samples])
        self._latest = samples[-1:]
        past = samples[1:, 0] <= 0
        if not past.any():
            return
        row = int(past.argmax())
        before, found = samples[row], samples[row + 1]
        # The sample that saturated has no margin of its own, so go by the fields themselves.
        if np.isfinite(before[1:]).all():
            found = self._between(before, found)
        _, time, along, across = map(float, found)
        size = math.hypot(along, across)
        self.crossing = Crossing(self._count + row, time, size, angle(along, across))

    def _between(self, before: Array, after: Array) -> Array:
        """The point where the straight line between two samples meets the threshold."""
        for _ in range(2):
            line = before + np.linspace(0, 1, 257)[:, None] * (after - before)
            line[-1] = after
            along, across = line[:, 2], line[:, 3]
            size = np.hypot(along, across) if self.criterion.angle_law else abs(along)
            past = (along * after[2] > 0) & (size >= self.criterion.threshold(along, across))
            row = max(1, int(past.argmax()))
            before, after = line[row - 1], line[row]
        return after
