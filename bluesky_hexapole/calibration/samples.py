"""What every fit first learns from its rows: noise, zero, which to trust and which to hold out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from ..arrays import Array, Indices, Mask

SPARSE = 0.006
"""s. Rows further apart than this do not make a smooth path."""
FOLDS = 5
"""One block of rows in this many is held out."""


@dataclass(frozen=True, eq=False)
class Samples:
    """Rows of Hall volts, and of what models should give for them."""

    hall: Array
    targets: Array
    """(N, 3) or (N, 6): the field, the drive, or both."""
    dt: Array
    """Seconds since the row before."""
    trusted: Mask
    """Whether the history that matters to a row is in the recording."""
    held_out: Mask
    degaussed: tuple[int, ...]
    interval: float
    """The usual `dt`."""
    zero: Array
    hall_noise: Array
    """Before any smoothing."""
    smoothed: bool = False

    @classmethod
    def of(cls, time: Array, hall: Array, targets: Array, degaussed: Sequence[int]) -> Samples:
        steps = np.diff(time)
        interval, hall_noise = float(np.median(steps)), noise(hall)
        if rests := list(_rests(hall, degaussed, hall_noise, interval)):
            zero = np.vstack(rests).mean(axis=0)
            # Differences miss hum and drift, and between sparse rows they catch the path itself.
            at_rest = np.median([rows.std(axis=0, ddof=1) for rows in rests], axis=0)
            hall_noise = np.clip(hall_noise, at_rest, 1.25 * at_rest)
        else:
            zero = linear_fit(targets[:, :3], hall)[1]
        travel = _travel(hall / abs(hall - zero).max(axis=0), interval)
        # An unknown history has worn off after a few crossings of the range.
        settled = min(int(np.searchsorted(travel, 12.0)), len(hall) // 8, *degaussed[:1])
        trusted = np.arange(len(hall)) >= settled
        # A block is long enough that its neighbours do not give it away.
        block = (travel / min(4.0, travel[-1] / (4 * FOLDS))).astype(int)
        held_out = trusted & (block % FOLDS == 2)
        dt, marks = np.append(interval, steps), tuple(degaussed)
        return cls(hall, targets, dt, trusted, held_out, marks, interval, zero, hall_noise)

    def __len__(self) -> int:
        return len(self.hall)

    def histories(self) -> Iterator[slice]:
        """Stretches that each begin with demagnetised iron, or at the first row."""
        for start, stop in pairwise(sorted({0, *self.degaussed, len(self)})):
            yield slice(start, stop)

    def row_noise(self, slope: Array) -> float:
        """What the Hall probes' noise does to a component of the field, in mT rms."""
        return float(np.linalg.norm(slope * self.hall_noise) / np.sqrt(3))

    def bins(self, seconds: float, at_least: int = 1) -> Indices:
        """The bin of each row. A bin lasts about `seconds`, and its rows are treated alike."""
        rows = max(round(seconds / self.interval), at_least, 1)
        edge = np.arange(len(self)) % rows == 0
        edge[1:] |= np.diff(self.held_out) | np.diff(self.trusted)
        edge[1:] |= self.dt[1:] > max(seconds, 3 * self.interval)
        edge[list(self.degaussed)] = True
        bins: Indices = np.cumsum(edge) - 1
        return bins

    def averaged(self, seconds: float) -> Samples:
        """With rows that come faster than `seconds` averaged into rows of that length."""
        rows = round(seconds / self.interval)
        if rows < 2:
            return self
        bins = self.bins(seconds)
        firsts, time = bin_starts(bins), bin_means(bins, np.cumsum(self.dt)[:, None])[:, 0]
        hall = bin_means(bins, self.hall)
        return replace(
            self,
            hall=hall,
            targets=bin_means(bins, self.targets),
            dt=np.append(rows * self.interval, np.diff(time)),
            trusted=self.trusted[firsts],
            held_out=self.held_out[firsts],
            degaussed=tuple(bins[list(self.degaussed)].tolist()),
            interval=rows * self.interval,
            hall_noise=np.clip(noise(hall), self.hall_noise / np.sqrt(rows), self.hall_noise),
        )

    def denoised(self) -> Samples:
        """With the Hall volts smoothed, but by no more than noise can account for.

        A map fitted to noisy volts is too flat wherever the iron is steep.
        """
        if self.interval > SPARSE:
            return self
        # A least-squares parabola through seven rows (Savitzky and Golay).
        taps = np.linalg.pinv(np.vander(np.arange(-3, 4), 3))[-1]
        smooth = np.column_stack([np.convolve(column, taps, "valid") for column in self.hall.T])
        hall, most = self.hall.copy(), 3 * self.hall_noise
        hall[3:-3] += np.clip(smooth - hall[3:-3], -most, most)
        return replace(self, hall=hall, smoothed=True)

    def excerpts(self, rows: int, count: int = 12) -> Samples:
        """At most `rows`, in `count` stretches from all over the recording."""
        if len(self) <= 1.25 * rows:
            return self
        offsets = np.arange(rows // count)
        starts = np.linspace(0, len(self) - len(offsets), count).astype(int)
        chosen = (starts[:, None] + offsets).ravel()
        return replace(
            self,
            hall=self.hall[chosen],
            targets=self.targets[chosen],
            dt=self.dt[chosen],
            trusted=self.trusted[chosen] & np.tile(offsets > len(offsets) // 4, count),
            held_out=self.held_out[chosen],
            degaussed=tuple(np.flatnonzero(np.isin(chosen, self.degaussed)).tolist()),
        )


def linear_fit(inputs: Array, outputs: Array) -> tuple[Array, Array]:
    """The matrix and the offset that best turn `inputs` into `outputs`."""
    centre, level = inputs.mean(axis=0), outputs.mean(axis=0)
    centred = inputs - centre
    matrix = np.linalg.lstsq(centred.T @ centred, centred.T @ outputs)[0].T
    return np.ascontiguousarray(matrix), level - matrix @ centre


def noise(rows: Array) -> Array:
    """The rms noise of each column, from differences that a smooth path hardly contributes to."""
    squares = np.sort(np.diff(rows[:200_000], n=4, axis=0) ** 2, axis=0)
    # Corners are outliers. The lowest 90% of squared normal values have a mean of 0.623.
    variance = squares[: int(0.9 * len(squares))].mean(axis=0) / (0.623 * 70)
    # Points too far apart to make a smooth path would otherwise pass for pure noise.
    limited: Array = np.minimum(np.sqrt(variance), 0.005 * np.ptp(rows, axis=0))
    return limited


def bin_starts(bins: Indices) -> Indices:
    """The first row of each bin."""
    return np.flatnonzero(np.diff(bins, prepend=-1))


def bin_means(bins: Indices, rows: Array) -> Array:
    """The mean of the rows in each bin."""
    means: Array = np.add.reduceat(rows, bin_starts(bins)) / np.bincount(bins)[:, None]
    return means


def _rests(hall: Array, starts: Sequence[int], spread: Array, interval: float) -> Iterator[Array]:
    """The holds that follow a degauss."""
    band = 7 * spread + 1e-4 * np.ptp(hall, axis=0)
    for start in starts:
        rows = hall[start : start + int(2 / interval) + 1]
        moved = (abs(rows - rows[0]) > band).any(axis=1)
        still = int(moved.argmax()) if moved.any() else len(rows)
        if still * interval > 0.1 and still >= 8:
            yield rows[: still * 2 // 3]


def _travel(x: Array, interval: float) -> Array:
    """The length of the path up to each row, measured over 20 ms so that noise adds little."""
    rows = min(max(round(0.02 / interval), 1), len(x) // 20)
    lengths = np.linalg.norm(x[rows:] - x[:-rows], axis=1) / rows
    return np.cumsum(np.pad(lengths, (rows, 0)))
