"""The paths that experiments ask for: lines, loops, circles and polylines."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Array, Indices, Mask, count, finite, number, unit_vector, vector
from ..errors import RefusedError

MAX_SAMPLES = 5_000_000
MAX_POINTS = 200_000
MAX_CYCLES = 100_000
SMALLEST = 1e-6
"""The least amplitude, step or rate that means anything, in mT or mT/s."""

FineRanges = Sequence[tuple[float, float, float]]


@dataclass(frozen=True)
class Pace:
    """How finely a path is cut up: into timed samples, or into points to stop at."""

    step: float
    """mT from one sample or point to the next."""
    dt: float | None = None
    """Seconds between samples; None for points."""

    def counts(self, lengths: Array, steps: Array | float) -> Array:
        """Steps in each leg. Timed legs keep their fractions, so that the rate is exact."""
        counts = lengths / steps
        if self.dt is None:
            counts = np.ceil(counts - 1e-9)
        self.check_size(counts.sum())
        return counts

    def check_size(self, size: float) -> None:
        limit, things = (MAX_POINTS, "points") if self.dt is None else (MAX_SAMPLES, "samples")
        if size > limit:
            raise RefusedError(
                f"The path needs {size:.4g} {things}; the limit is {limit:,}. "
                "Take larger steps, a higher rate or fewer cycles."
            )

    def check_resolves(self, length: float, samples: int, what: str) -> None:
        """Refuse a rate at which a feature of the path would fall between samples."""
        if self.dt is not None and length < samples * self.step * (1 - 1e-9):
            raise RefusedError(
                f"The rate is {self.step / self.dt:g} mT/s, but {what} of {length:g} mT needs at "
                f"most {length / samples / self.dt:g} mT/s at {1 / self.dt:g} samples/s."
            )


@dataclass(frozen=True)
class FieldPath:
    """Fields in mT, in order. The first is where the path starts."""

    field: Array
    labels: dict[str, Array]
    """For each field, what the step that arrives there is: its cycle, branch and so on."""
    about: dict[str, Any]
    """The geometry, as plain data."""
    dt: float | None

    def outline(self, size: int) -> Array:
        """At most `size` (16 or more) of the fields, in order, with the extremes among them."""
        along = self.field @ self.about.get("direction", np.ones(3))
        measures = np.column_stack([self.field, along, np.linalg.norm(self.field, axis=1)])
        even = np.linspace(0, len(self.field) - 1, size - 10).astype(int)
        return self.field.take(np.unique([*even, *measures.argmin(0), *measures.argmax(0)]), axis=0)


def line(start: Array, end: Array, step: float, ease: int) -> Array:
    """From `start` to `end` in steps of at most `step`, gathering and losing speed over `ease`."""
    steps = max(1, math.ceil(np.linalg.norm(end - start) / step))
    Pace(step, dt=1.0).check_size(steps)
    travelled = np.cumsum(np.convolve(np.ones(steps), np.ones(ease)))
    points: Array = start + np.outer(np.append(0.0, travelled / travelled[-1]), end - start)
    return points


def zigzag(
    direction: ArrayLike,
    offset: ArrayLike,
    turns: Array,
    cycle: Array,
    discard: Array,
    pace: Pace,
    fine: FineRanges = (),
) -> FieldPath:
    """To and fro along a line through the signed fields `turns`, measured from `offset`.

    `cycle` and `discard` label each leg. In each `fine` range (low, high, step), the step is that.
    """
    axis, origin = unit_vector(direction, "direction"), vector(offset, "offset")
    ranges = _fine_ranges(fine)
    pace.check_resolves(float(np.abs(np.diff(turns)).min()), 2, "a leg")
    knots, leg = _split(turns, np.unique(ranges[:, :2]))
    middles = (knots[1:] + knots[:-1]) / 2
    steps = np.full(len(middles), pace.step, float)
    for low, high, step in ranges:
        inside = (low < middles) & (middles < high)
        steps[inside] = np.minimum(steps[inside], step)
    is_turn = np.concatenate([[True], np.diff(leg) > 0, [True]])
    signed, piece = _sample(knots[:, None], pace.counts(np.abs(np.diff(knots)), steps), is_turn)
    legs = leg[piece]
    labels = {"cycle": cycle[legs], "discard": discard[legs]}
    labels["branch"] = np.sign(np.diff(turns))[legs]
    about = {"direction": axis.tolist(), "offset": origin.tolist()}
    about["amplitude"] = np.abs(turns).max().item()
    return FieldPath(origin + signed * axis, labels, about, pace.dt)


def cycled(
    direction: ArrayLike,
    offset: ArrayLike,
    turns: Sequence[float],
    cycles: int,
    discard: int,
    pace: Pace,
    fine: FineRanges = (),
    approach: Sequence[float] = (),
) -> FieldPath:
    """The closed cycle through `turns`, `discard` times and then `cycles` times that count.

    The legs from each of `approach` to the first turn only condition the sample.
    """
    total = _total_cycles(cycles, discard)
    cycle = np.append(np.full(len(approach), -1), np.repeat(np.arange(total), len(turns)))
    signed = np.concatenate([approach, np.tile(turns, total), turns[:1]])
    return zigzag(direction, offset, signed, cycle, (cycle < discard).astype(float), pace, fine)


def sine(
    direction: ArrayLike, offset: ArrayLike, amplitude: float, cycles: int, discard: int, pace: Pace
) -> FieldPath:
    """A sine along a line, with the period of a triangle at the same pace."""
    axis, origin = unit_vector(direction, "direction"), vector(offset, "offset")
    turned, labels = _turns(4 * amplitude, cycles, discard, pace)
    signed = amplitude * np.sin(2 * np.pi * turned)
    labels["branch"] = np.append(1.0, np.where(np.diff(signed) < 0, -1.0, 1.0))
    about = {"direction": axis.tolist(), "offset": origin.tolist(), "amplitude": amplitude}
    return FieldPath(origin + np.outer(signed, axis), labels, about, pace.dt)


def circle(
    normal: ArrayLike,
    offset: ArrayLike,
    amplitude: float,
    start: ArrayLike | None,
    cycles: int,
    discard: int,
    pace: Pace,
) -> FieldPath:
    """A circle of radius `amplitude` about `offset`, right-handed about `normal`."""
    origin, axes = vector(offset, "offset"), plane(normal, start)
    turned, labels = _turns(2 * np.pi * amplitude, cycles, discard, pace)
    labels["angle"] = 360 * turned
    about = {"offset": origin.tolist(), "amplitude": amplitude}
    about |= {"normal": np.cross(*axes).tolist(), "start": axes[0].tolist()}
    return FieldPath(origin + amplitude * in_plane(axes, labels["angle"]), labels, about, pace.dt)


def plane(normal: ArrayLike, start: ArrayLike | None) -> Array:
    """Unit vectors at 0° and 90° about `normal`.

    0° is `start` projected onto the plane: by default x, or y if the normal lies along x.
    """
    axis = unit_vector(normal, "normal")
    if start is None:
        start = (1, 0, 0) if math.hypot(*axis[1:]) > 1e-6 else (0, 1, 0)
    quarter = np.cross(axis, unit_vector(start, "start"))
    if np.linalg.norm(quarter) < 1e-9:
        raise RefusedError(f"start is {start!r}, along the normal; give a direction in the plane.")
    quarter /= np.linalg.norm(quarter)
    return np.array([np.cross(quarter, axis), quarter])


def in_plane(axes: Array, degrees: Array) -> Array:
    """The unit vectors at these angles in a `plane`."""
    radians = np.radians(degrees % 360)
    vectors: Array = np.column_stack([np.cos(radians), np.sin(radians)]) @ axes
    return vectors


def polyline(corners: ArrayLike, time: ArrayLike | None, pace: Pace | None) -> FieldPath:
    """Straight lines through `corners`: at the given times, at `pace`, or corner by corner."""
    field = finite(corners, "path", "mT")
    if field.ndim != 2 or field.shape[1] != 3 or len(field) < 2:
        raise RefusedError(f"path has shape {field.shape}; give two or more rows of x, y, z in mT.")
    if pace is None:
        Pace(1.0).check_size(len(field))
    elif time is None or pace.dt is None:
        field = field[np.append(True, np.diff(field, axis=0).any(axis=1))]
        if len(field) < 2:
            raise RefusedError(f"path stays at {field[0].tolist()} mT; give it somewhere to go.")
        counts = pace.counts(np.linalg.norm(np.diff(field, axis=0), axis=1), pace.step)
        field, _ = _sample(field, counts, _sharp(counts))
    else:
        counts = pace.counts(_durations(time, len(field)), pace.dt)
        field, _ = _sample(field, counts, _sharp(counts))
    zeros = np.zeros(len(field))
    return FieldPath(field, {"cycle": zeros, "discard": zeros}, {}, pace.dt if pace else None)


def _durations(time: ArrayLike, rows: int) -> Array:
    seconds = finite(time, "time", "s")
    if seconds.shape != (rows,):
        raise RefusedError(
            f"time has shape {seconds.shape}; give one time in s for each of {rows}."
        )
    durations = np.diff(seconds)
    if (durations <= 0).any():
        row = int(np.argmax(durations <= 0)) + 1
        raise RefusedError(
            f"time is {seconds[row]:g} s at index {row}; it must be after {seconds[row - 1]:g} s."
        )
    return durations


def _sharp(counts: Array) -> Mask:
    # Corners closer than a sample are a smooth curve, which snapping would only roughen.
    return np.concatenate([[True], (counts[1:] >= 1) & (counts[:-1] >= 1), [True]])


def _sample(knots: Array, counts: Array, exact: Mask) -> tuple[Array, Indices]:
    """Values at whole steps along the knots, and the piece that arrives at each.

    The sample nearest to each `exact` knot is moved onto it, so no tip is cut off.
    """
    at = np.append(0.0, np.cumsum(counts))
    nearest = np.floor(at + 0.5).astype(int)
    nearest[-1] = max(nearest[-1], 1)
    index = np.arange(nearest[-1] + 1)
    values = np.column_stack([np.interp(index, at, column) for column in knots.T])
    values[nearest[exact]] = knots[exact]
    return values, np.searchsorted(nearest, np.maximum(index, 1)) - 1


def _split(turns: Array, edges: Array) -> tuple[Array, Indices]:
    """The turns with every crossing of an edge put in, and the leg of each piece."""
    starts, ends = turns[:-1, None], turns[1:, None]
    crossings = np.where(ends > starts, edges, edges[::-1])
    crossed = (crossings - starts) * (ends - crossings) > 0
    kept = np.column_stack([np.ones(len(starts), bool), crossed])
    return np.append(np.hstack([starts, crossings])[kept], turns[-1]), np.nonzero(kept)[0]


def _fine_ranges(fine: FineRanges) -> Array:
    ranges = finite(fine, "fine", "mT")
    if not ranges.size:
        return np.empty((0, 3))
    if ranges.ndim != 2 or ranges.shape[1] != 3 or len(ranges) > 100:
        raise RefusedError(
            f"fine is {fine!r}; give up to 100 ranges, each (low, high, step) in mT."
        )
    for low, high, step in ranges:
        number(high, "The top of a fine range", "mT", low=low + SMALLEST)
        number(step, "The step of a fine range", "mT", low=SMALLEST * 1e-3)
    return ranges


def _total_cycles(cycles: int, discard: int) -> int:
    return count(cycles, "cycles", 1, MAX_CYCLES) + count(discard, "discard", 0, MAX_CYCLES)


def _turns(length: float, cycles: int, discard: int, pace: Pace) -> tuple[Array, dict[str, Array]]:
    """How many cycles of this length have gone by at each sample, and their labels."""
    pace.check_resolves(length, 16, "a cycle")
    knots = np.arange(_total_cycles(cycles, discard) + 1.0)
    counts = pace.counts(np.full(len(knots) - 1, length), pace.step)
    turned, cycle = _sample(knots[:, None], counts, knots == knots[-1])
    return turned[:, 0], {"cycle": cycle.astype(float), "discard": (cycle < discard).astype(float)}
