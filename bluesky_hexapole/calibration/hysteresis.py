"""A map with memory, from Hall volts to the field or to the drive."""

from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from ..arrays import Array
from . import filters, kernels
from .layer import FORGIVEN, NO_GUIDE, Layer, fit_together, narrowed

LEADS = 3 * len(filters.LAGS)
LONG = 100.0
"""Intervals after which a layer's filters have forgotten the rows before."""


@dataclass(frozen=True, eq=False, repr=False)
class HysteresisMap:
    """Layers of rate-independent cells, and a linear filter for lags."""

    zero: Array
    """(3,) Hall volts of demagnetised iron."""
    frame: Array
    """(3, 3) Turns Hall volts from `zero` into how far each pole is driven, ±1 as fitted."""
    lead: float
    """s. How long the probes trail the iron, whose cells must see a reversal's true tip."""
    interval: float
    """s. Rows that come faster are noisier, and are low-passed before the cells remember them."""
    cells: Array
    weights: Array
    """(3, features)"""
    mix: Array
    """(3, LEADS) The lag filter."""
    slope: Array
    """(3, 3) The best linear map, in output units a volt."""
    _: KW_ONLY
    guide: Array = field(default_factory=lambda: NO_GUIDE)
    """(3, features) Gives how far each unprobed pole is driven. It is empty if that is unknown."""
    partner_cells: Array = field(default_factory=lambda: np.zeros((kernels.THRESHOLD + 1, 0)))
    partner_weights: Array = field(default_factory=lambda: np.zeros((3, kernels.SMOOTH_FEATURES)))
    """A second layer, which follows the guide and adds to the output."""

    def __post_init__(self) -> None:
        # The kernels do not check their indices, and these arrays may come from a damaged file.
        arrays = (self.zero, self.frame, self.mix, self.slope, self.lead, self.interval)
        guided = self.weights.shape if self.partner_cells.size else (0, 0)
        if not (
            [np.shape(array) for array in arrays] == [(3,), (3, 3), (3, LEADS), (3, 3), (), ()]
            and fit_together(self.cells, self.weights)
            and fit_together(self.partner_cells, self.partner_weights)
            and self.cells.shape[1] >= 3
            and self.guide.shape == guided
            and self.interval > 0
            and self.lead >= 0
        ):
            raise ValueError("the arrays of a hysteresis map do not fit together")

    def __repr__(self) -> str:
        count = self.cells.shape[1] + self.partner_cells.shape[1]
        return f"<{type(self).__name__} of {count} cells>"

    def start(self) -> Iron:
        """Demagnetised iron."""
        probed = Layer.demagnetised(self.cells, self.weights)
        partners = Layer.demagnetised(self.partner_cells, self.partner_weights)
        iron = Iron(self, probed, partners, np.zeros((2, 3)), np.zeros((2, LEADS + 3)))
        iron.rest()
        return iron

    def scaled(self, hall: Array) -> Array:
        """Hall volts in the poles' frame."""
        return (hall - self.zero) @ self.frame.T

    def volts(self, scaled: Array) -> Array:
        """The inverse of `scaled`."""
        return scaled @ self._unframe + self.zero

    @property
    def at_rest(self) -> Array:
        """The output of demagnetised iron, where every feature but the constant is zero."""
        constant: Array = self.weights[:, 0] + self.partner_weights[:, 0]
        return constant

    @property
    def lag(self) -> float:
        """How long the Hall probes trail the output, in s, averaged over its three parts."""
        delays = self.mix @ np.kron(np.array(filters.LAGS)[:, None], np.eye(3))
        return self.lead + float(np.trace(delays)) / 3

    @cached_property
    def planning(self) -> Self:
        """For a path with no noise, whose rows need no wide dead band and no averaging."""
        return replace(self, cells=narrowed(self.cells), interval=min(self.interval, 0.002))

    @cached_property
    def dead_band(self) -> Array:
        """(3,) The most Hall volts by which a reversal may go unremembered."""
        return self.cells[kernels.THRESHOLD, :3] @ abs(self._unframe)

    @cached_property
    def _unframe(self) -> Array:
        return np.linalg.inv(self.frame.T).astype(float)

    @cached_property
    def inverse_slope(self) -> Array:
        """Scaled Hall volts for each unit of output."""
        return self.frame @ np.linalg.inv(self.slope)

    @cached_property
    def unmix(self) -> Array:
        """The filter that best undoes `mix` at a corner. The exact inverse may be unstable."""
        ramp, dt = np.arange(1.0, 201.0), np.full(200, 0.001)
        leads, delays = [], []
        for axis in np.eye(3):
            path = np.outer(ramp, axis)
            delays.append(filters.lag(self.mix, np.zeros(LEADS + 3), path, dt))
            leads.append(filters.lag(np.eye(LEADS), np.zeros(LEADS + 3), path + delays[-1], dt))
        solution = np.linalg.lstsq(np.vstack(leads), -np.vstack(delays))[0]
        return np.ascontiguousarray(solution.T)


@dataclass(frozen=True, eq=False, repr=False)
class DriveMap(HysteresisMap):
    """The drive that makes given Hall volts after a given history. See `fit_drive_map`."""

    error: float
    """V rms, on held-out rows averaged over 40 ms."""


@dataclass(slots=True, eq=False)
class Iron:
    """The state of a `HysteresisMap`, which its methods advance. Paths are (N, 3), `dt` is (N,)."""

    map: HysteresisMap
    probed: Layer
    partners: Layer
    sharpener: Array
    trails: Array
    """The lag filter's state, and that of its inverse."""

    def copy(self) -> Self:
        layers = self.probed.fork(), self.partners.fork()
        return type(self)(self.map, *layers, self.sharpener.copy(), self.trails.copy())

    def for_planning(self) -> Self:
        """A copy that takes no small reversal of a planned path for noise."""
        twin = self.copy()
        twin.map = self.map.planning
        twin.probed = twin.probed._replace(cells=twin.map.cells)
        return twin

    def keen(self) -> Self:
        """A copy that takes next to nothing for noise, like the iron itself."""
        twin = self.copy()
        twin.probed, twin.partners = (
            layer._replace(cells=narrowed(layer.cells, 0.02))
            for layer in (twin.probed, twin.partners)
        )
        return twin

    def follow(self, hall: Array, dt: Array) -> Array:
        """The outputs along a path of Hall volts."""
        out = self.follow_slowly(hall, dt)
        out += filters.lag(self.map.mix, self.trails[0], out, dt)
        filters.lag(_NO_MIX, self.trails[1], out, dt)
        return out

    def follow_slowly(self, hall: Array, dt: Array) -> Array:
        """The outputs without the lags."""
        m = self.map
        x = filters.sharpen(m.scaled(hall), dt, m.lead, self.sharpener, False)
        return self.visit(x, dt / m.interval)

    def visit(self, x: Array, share: Array) -> Array:
        """The outputs along scaled Hall volts, which come every `share` of the map's interval."""
        out, guided = self.probed.follow(x, share, self.map.guide)
        if len(guided):
            out += self.partners.follow(guided, share)[0]
        return out

    def solve(self, wanted: Array, dt: Array) -> Array:
        """The Hall volts that give a path of outputs."""
        m = self.map
        slow = wanted + filters.lag(m.unmix, self.trails[1], wanted, dt)
        filters.lag(_NO_MIX, self.trails[0], slow, dt)
        layers = self.probed[:], m.guide, self.partners[:]
        x = kernels.invert(*layers, m.inverse_slope, slow, dt / m.interval)
        return m.volts(filters.sharpen(x, dt, m.lead, self.sharpener, True))

    def step(self, start: Array, end: Array, band: float) -> None:
        """Go straight from rest to rest, in Hall volts, with this share of the dead bands."""
        start, end = self.map.scaled(start), self.map.scaled(end)
        probed = self.probed.ready_to_turn(start, end, band)
        partners = self.partners._replace(cells=narrowed(self.partners.cells, band))
        replace(self, probed=probed, partners=partners).visit(end[None], np.array([LONG]))

    def rest_at(self, hall: Array, forgiven: float = FORGIVEN) -> None:
        """Take the iron to be at rest at these volts, with no noise left in its filters.

        Noise carries the cells a little too far, from where the mean reading looks like a turn
        back. That share of their thresholds is forgiven. Any more is real, and they remember it.
        """
        x = self.map.scaled(hall)
        self.probed.rest_at(x, forgiven)
        for guided in self.probed.follow(x[None], np.ones(1), self.map.guide)[1]:
            self.partners.rest_at(guided[3:], forgiven)
        self.sharpener[0], self.sharpener[1] = x, 0.0
        self.rest()

    def rest(self) -> Array:
        """Let the lags die away, and return the output."""
        hall = self.map.volts(self.sharpener[0])
        out: Array = self.follow_slowly(hall[None], np.ones(1))[0]
        self.trails[:, :LEADS], self.trails[:, LEADS:] = 0.0, out
        return out


_NO_MIX = np.zeros((0, LEADS))
