"""Find the directions along which the poles are driven, and how long the probes trail them.

A probe also hears the other poles. A cell that is a few degrees off takes their motion for a
reversal of its own pole, and that costs more accuracy than anything else.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from ..arrays import Array
from .cells import ROUGH_CELLS, by_pole, make_cells
from .design import Design, Geometry
from .kernels import THRESHOLD
from .partners import find_partners
from .samples import Samples, linear_fit
from .search import NUDGE, Ridge, descend
from .terms import Terms

SPLIT = 0.03
"""Radians from a pole at which its second direction is first looked for."""
LEAD_UNIT = 0.02
"""s. The lead is solved for in this unit, in which it is about as uncertain as a direction."""


def align(samples: Samples, coils: Array | None) -> Geometry:
    """The geometry that best explains the targets, by Gauss-Newton steps with the weights free.

    Three poles come first, and then a side for each. Six at once stall, since two wrong directions
    on either side of the right one stand in for it fairly well. `coils` is the linear map from
    Hall volts to drive, if that is known. Targets of field and drive give the partners too.
    """
    rows = samples.excerpts(120_000).averaged(0.005)
    design = Design(rows, most_bins=min(max(len(rows) // 4, 3000), 10_000))
    starts = [_per_range(rows)] + ([] if coils is None else [coils])
    trials = [_Trial(design, _geometry(rows, start, 0.0)) for start in starts]
    three = descend(min(trials, key=lambda trial: trial.ridge.cost))
    six = descend(_with_sides(three, coils))
    geometry = _geometry(samples, six.geometry.poles @ six.geometry.frame, six.geometry.lead)
    if len(six.units) == 1:
        return geometry
    drive = (six.output - six.weights[0, -3:]) @ six.units[-1].T
    x, jitter = design.scaled(geometry), design.jitter(geometry)
    partners = find_partners(design, six.ridge.terms, six.wanted[:, :3], x, drive, jitter)
    return replace(geometry, partners=partners)


def _with_sides(three: _Trial, coils: Array | None) -> _Trial:
    """Give each pole the best of a few second directions: around it, or along its coil."""
    design, geometry = three.design, three.geometry
    aside = SPLIT * _tangents(geometry.poles)
    sides = (geometry.poles + np.vstack([aside, -aside])) @ geometry.frame
    if coils is not None:
        # A coil need not have the same letter as the probe on its pole.
        shares = abs(_geometry(design.samples, coils, 0.0).frame @ np.linalg.inv(geometry.frame))
        sides = np.vstack([sides, coils[None, shares.argmax(axis=0)]])

    def trial(ways: Array) -> _Trial:
        six = _geometry(design.samples, np.vstack([geometry.frame, ways]), geometry.lead)
        return _Trial(design, six, three)

    # Each pair shows in its own part of the residual, so one trial judges three sides.
    chosen = np.argmin([trial(ways).ridge.spread[:3] for ways in sides], axis=0)
    return trial(sides[chosen, range(3)])


def _per_range(samples: Samples) -> Array:
    """Turns Hall volts into shares of each probe's range."""
    return np.diag(1 / np.ptp(samples.hall, axis=0))


def _geometry(samples: Samples, ways: Array, lead: float) -> Geometry:
    """From each pole's direction in Hall volts. The first three make the frame."""
    hall = samples.hall[:: 1 + len(samples) // 50_000] - samples.zero
    ways = ways / abs(hall @ ways.T).max(axis=0)[:, None]
    return Geometry(ways[:3], ways @ np.linalg.inv(ways[:3]), lead)


def _tangents(poles: Array) -> Array:
    """(2, N, 3) Two unit vectors across each pole's direction."""
    return np.linalg.svd(poles[:, None])[2][:, 1:].swapaxes(0, 1)


class _Trial:
    """The ridge regression for one geometry. Its targets are split into each pole's part."""

    units: list[Array]
    wanted: Array

    def __init__(self, design: Design, geometry: Geometry, before: _Trial | None = None) -> None:
        self.design, self.geometry = design, geometry
        self.x, rows = design.scaled(geometry), design.fitted
        self.cells = self._cells(geometry.poles)
        self.features = self._features(self.x, self.cells)
        self.units, self.wanted = (before.units, before.wanted) if before else self._in_frame()
        # The lags act on the output, for which the targets' own recent past would be too good a
        # stand-in. So it is taken from the regression before.
        slow = [self.x, before.output] if before else [self.x]
        leads = np.hstack([design.leads(path)[rows] for path in slow])
        self.ridge = Ridge(Terms.of(self.features).plus(leads), self.wanted)
        self.weights = self.ridge.weights[: self.features.shape[1]]

    def _in_frame(self) -> tuple[list[Array], Array]:
        """The linear map from `x` to each three targets, and their binned means in its units."""
        targets = self.design.samples.targets
        parts = np.hsplit(targets, targets.shape[1] // 3)
        units = [linear_fit(self.x, part)[0] for part in parts]
        turned = [part @ np.linalg.inv(unit).T for part, unit in zip(parts, units, strict=True)]
        return units, self.design.means(np.hstack(turned))[self.design.fitted]

    def _cells(self, poles: Array) -> Array:
        jitter = self.design.jitter(self.geometry)
        return np.hstack(
            [make_cells(ways, ROUGH_CELLS, jitter) for ways in poles.reshape(-1, 3, 3)]
        )

    def _features(self, x: Array, cells: Array) -> Array:
        return self.design.features(x, cells, cells.shape[1])[self.design.fitted]

    @cached_property
    def output(self) -> Array:
        """The last target's fit, without lags."""
        return self.design.follow(self.x, self.cells, self.weights[:, -3:].T)[0]

    def step(self) -> Array:
        """How far to turn each pole along its two tangents, and then to change the lead."""
        poles, changes = self.geometry.poles, []
        weights = by_pole(self.weights, len(poles))
        here = self.features @ weights
        # A feature belongs to one pole, so one run serves to nudge all of them.
        for tangents in _tangents(poles):
            turned = poles + NUDGE * tangents
            cells = self._cells(turned @ np.linalg.inv(turned[:3]))
            cells[THRESHOLD] = self.cells[THRESHOLD]
            changes.append(self._features(self.x @ turned[:3].T, cells) @ weights - here)
        later = replace(self.geometry, lead=self.geometry.lead + NUDGE * LEAD_UNIT)
        change = self._features(self.design.scaled(later), self.cells) - self.features
        return self.ridge.step(np.hstack([*changes, change @ self.weights]))

    def after(self, step: Array) -> _Trial:
        design, geometry = self.design, self.geometry
        turns = np.sum(step[:-1].reshape(2, -1, 1) * _tangents(geometry.poles), axis=0)
        lead = min(max(geometry.lead + LEAD_UNIT * step[-1], 0.0), 0.05 * design.sees_lags)
        ways = (geometry.poles + turns) @ geometry.frame
        return _Trial(design, _geometry(design.samples, ways, lead), self)
