"""Fit hysteresis maps: align their cells with the poles, then solve for the weights that matter."""

from typing import NamedTuple

import numpy as np

from ..arrays import Array
from .alignment import align
from .cells import CROSS_CELLS, CROSS_WAYS, POLE_CELLS, SIDE_CELLS, features_of, make_cells
from .design import Design, Geometry
from .hysteresis import LEADS, HysteresisMap
from .kernels import LINEAR
from .relevance import Prior
from .samples import Samples, linear_fit
from .terms import Terms

MOST_BINS = 18_000
ROUNDS = 4


class Fitted(NamedTuple):
    whole: HysteresisMap
    """Fitted to all the trusted rows."""
    blind: HysteresisMap
    """Has not seen those held out."""


def fit_maps(samples: Samples, drive: Array | None) -> list[Fitted]:
    """The maps to each three columns of the targets, which share their first layer.

    `drive`, a row for each of `samples`, only suggests where to look for the poles. If the targets
    are the field and the drive, the drive map guides a second layer of the field's.
    """
    coils = None if drive is None else linear_fit(samples.hall, drive)[0]
    samples = samples.averaged(0.002).denoised()
    geometry = align(samples, coils)
    problem = _Problem(Design(samples, MOST_BINS), geometry)
    last = samples.targets[:, -3:]
    fitted = problem.solve(last, problem.leads(last))
    if geometry.partners is None:
        return [fitted]
    field = samples.targets[:, :3]
    leads = problem.leads(field)
    problem.add_partners(geometry.partners, fitted.whole)
    return [problem.solve(field, leads), fitted]


def predict(model: HysteresisMap, samples: Samples) -> Array:
    """The map's output for every row."""
    out = np.empty_like(samples.hall)
    for rows in samples.histories():
        out[rows] = model.start().follow(samples.hall[rows], samples.dt[rows])
    return out


class _Problem:
    """The features for one geometry, of the fitted rows and of the held-out."""

    def __init__(self, design: Design, geometry: Geometry) -> None:
        self.design, self.geometry, self.jitter = design, geometry, design.jitter(geometry)
        groups = [(geometry.poles[:3], POLE_CELLS), (geometry.poles[3:], SIDE_CELLS)]
        own = np.hstack([make_cells(*group, self.jitter) for group in groups])
        cells = np.hstack([own, make_cells(CROSS_WAYS, CROSS_CELLS, self.jitter)])
        self.x, self.cells = design.scaled(geometry), cells
        self.partners: dict[str, Array] = {}
        """The map's arrays for a second layer."""
        self.features = features_of("probed", [POLE_CELLS, SIDE_CELLS], len(CROSS_WAYS))
        block = design.features(self.x, cells, own.shape[1])
        self.seen, self.unseen = Terms.of(block[design.fitted]), Terms.of(block[design.held_out])

    def leads(self, target: Array) -> Array:
        """The lags act on the map's own output, so that comes from a rough fit of one layer."""
        design = self.design
        terms = self.seen.plus(design.leads(self.x)[design.fitted])
        moments = terms.moments(self._in_frame(target)[1][design.fitted])
        weights, _ = terms.split(Prior(self.features).solve(terms.gram, moments))
        return design.leads(design.follow(self.x, self.cells, weights.T)[0])

    def add_partners(self, partners: Array, drive_map: HysteresisMap) -> None:
        """See `Geometry.partners`."""
        guide = partners[:, 3:] @ drive_map.weights
        guide[:, 0] = 0.0  # a supply's offset is part of what demagnetised iron rests at
        guide[:, 1:LINEAR] += partners[:, :3]
        _, guided = self.design.follow(self.x, self.cells, guide, guide)
        # The first layer has kept the noise out, so only its own small steps are left.
        cells = make_cells(np.eye(3), POLE_CELLS, self.jitter / 2)
        self.partners = {"guide": guide, "partner_cells": cells}
        self.features += features_of("partners", [POLE_CELLS])
        self.seen, self.unseen = self._plus(self.design.features(guided, cells, cells.shape[1]))

    def solve(self, target: Array, leads: Array) -> Fitted:
        (slope, wanted), design = self._in_frame(target), self.design
        fitted, held_out = wanted[design.fitted], wanted[design.held_out]
        (seen, unseen), prior = self._plus(leads), Prior(self.features)
        prior.learn(seen, fitted, ROUNDS)
        blind = prior.solve(seen.gram, moments := seen.moments(fitted))
        whole = prior.solve(seen.gram + unseen.gram, moments + unseen.moments(held_out))
        return Fitted(*(self._as_map(seen.split(each), slope) for each in (whole, blind)))

    def _in_frame(self, target: Array) -> tuple[Array, Array]:
        """The slope against Hall volts, and the binned target in the poles' frame.

        There each output depends on few features, whatever the magnet's scale.
        """
        slope, _ = linear_fit(self.design.samples.hall, target)
        return slope, self.design.means(target) @ (self.geometry.frame @ np.linalg.inv(slope)).T

    def _plus(self, block: Array) -> tuple[Terms, Terms]:
        design = self.design
        return self.seen.plus(block[design.fitted]), self.unseen.plus(block[design.held_out])

    def _as_map(self, parts: list[Array], slope: Array) -> HysteresisMap:
        units = slope @ np.linalg.inv(self.geometry.frame)
        weights, *theirs, mix = (units @ part.T for part in parts)
        return HysteresisMap(
            zero=self.design.samples.zero,
            frame=self.geometry.frame,
            lead=self.geometry.lead,
            interval=self.design.interval,
            cells=self.cells,
            weights=weights,
            mix=mix @ np.kron(np.eye(LEADS // 3), np.linalg.inv(units)),
            slope=slope,
            **self.partners,
            **({"partner_weights": theirs[0]} if theirs else {}),
        )
