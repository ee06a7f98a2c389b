"""The linear problem of a hysteresis map: where its cells lie, and their features row by row."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Array
from ..paths.training import enclosed_radius, outermost
from . import filters, kernels
from .hysteresis import LEADS
from .layer import NO_GUIDE, Layer, narrowed
from .samples import Samples, bin_means, bin_starts

SLOWEST = 0.03
"""s. Between rows further apart the lags die away, and would be fitted to the iron's memory."""


@dataclass(frozen=True)
class Geometry:
    """The part of a map that the outputs are not linear in."""

    frame: Array
    """(3, 3) See `HysteresisMap.frame`."""
    poles: Array
    """(N, 3) The direction, in that frame, along which each pole is driven."""
    lead: float
    partners: Array | None = None
    """(3, 6) How far each unprobed pole is driven, from `x` and from the drive in V."""


class Design:
    """Rows averaged in bins. That keeps a linear equation true, and rids its features of noise."""

    def __init__(self, samples: Samples, most_bins: int) -> None:
        self.samples = samples
        self._bins = samples.bins(0.01, at_least=-(-len(samples) // most_bins))
        # Bins are sorted by their use, so that each use is a slice and needs no copy.
        use = np.where(samples.trusted, samples.held_out, 2)[bin_starts(self._bins)]
        self._order = np.argsort(use, kind="stable")
        self._places = np.argsort(self._order)[self._bins]
        fitted, trusted = np.count_nonzero(use == 0), np.count_nonzero(use < 2)
        self.fitted, self.held_out = slice(fitted), slice(fitted, trusted)
        # What lies outside the ball that will be used, such as a degauss's tips, counts for less.
        target = bin_means(self._bins, samples.targets[:, :3])[self._order]
        inside = np.linalg.norm(target, axis=1) < enclosed_radius(outermost(target))
        self._emphasis = np.where(inside, 1.0, 0.3)[:, None]
        self._shares: Array = self._emphasis / np.bincount(self._places)[:, None]
        self.sees_lags = samples.interval <= SLOWEST
        # Just under the rows' interval, so that rounding and jitter do not have rows averaged.
        # Means over much longer would cut off the tips of reversals.
        self.interval = 0.8 * min(max(samples.interval, 0.0025), 0.005)

    def means(self, rows: Array) -> Array:
        """The mean in each bin, weighted as the features are."""
        return bin_means(self._bins, rows)[self._order] * self._emphasis

    def jitter(self, geometry: Geometry) -> Array:
        """(3, 3) Each column is how far one probe's noise moves `scaled` in an hour."""
        impulse, dt = np.eye(20, 1) * np.ones(3), np.full(20, self.samples.interval)
        gain = np.linalg.norm(filters.sharpen(impulse, dt, geometry.lead, np.zeros((2, 3)), False))
        jitter: Array = geometry.frame * self.samples.hall_noise * 10 * gain / np.sqrt(3)  # 10σ
        return jitter

    def scaled(self, geometry: Geometry) -> Array:
        """Every row as the cells see it."""
        samples = self.samples
        x = (samples.hall - samples.zero) @ geometry.frame.T
        for rows in samples.histories():
            state = np.array([x[rows.start], np.zeros(3)])
            x[rows] = filters.sharpen(x[rows], samples.dt[rows], geometry.lead, state, False)
        return x

    def features(self, x: Array, cells: Array, own: int) -> Array:
        """The mean features in each bin. The first `own` cells are the poles' own."""
        sums = np.zeros((len(self._order), kernels.SMOOTH_FEATURES + cells.shape[1] + 2 * own))
        share = self.samples.dt / self.interval
        for rows in self.samples.histories():
            layer = self._start(cells, NO_GUIDE)[:]
            kernels.accumulate(layer, x[rows], share[rows], self._places[rows], sums)
        sums *= self._shares
        return sums

    def follow(
        self, path: Array, cells: Array, weights: Array, guide: Array = NO_GUIDE
    ) -> tuple[Array, Array]:
        """As `Layer.follow`, for every row."""
        share, weights = self.samples.dt / self.interval, np.ascontiguousarray(weights)
        out, guided = np.empty((len(path), 3)), np.empty((len(path) if len(guide) else 0, 6))
        for rows in self.samples.histories():
            layer = self._start(cells, weights)
            out[rows], guided[rows] = layer.follow(path[rows], share[rows], guide)
        return out, guided

    def _start(self, cells: Array, weights: Array) -> Layer:
        return Layer.demagnetised(narrowed(cells) if self.samples.smoothed else cells, weights)

    def leads(self, path: Array) -> Array:
        """The mean, in each bin, of what the lag filter mixes."""
        sums = np.zeros((len(self._order), LEADS))
        for history in self.samples.histories() if self.sees_lags else ():
            trail = np.append(np.zeros(LEADS), path[history.start])
            # All the rows of a long recording at once would take hundreds of megabytes.
            for start in range(history.start, history.stop, 65_536):
                rows = slice(start, min(start + 65_536, history.stop))
                leads = filters.lag(np.eye(LEADS), trail, path[rows], self.samples.dt[rows])
                firsts = bin_starts(self._bins[rows])
                sums[self._places[rows][firsts]] += np.add.reduceat(leads, firsts)
        return sums * self._shares
