"""Find what drives the unprobed poles: their coils, and a little of the other poles' fields.

A probe follows its pole's iron and not the coil, so cells on the Hall volts alone see a partner's
path distorted by another pole's hysteresis.
"""

from dataclasses import dataclass

import numpy as np

from ..arrays import Array
from .cells import ROUGH_CELLS, by_pole, make_cells
from .design import Design
from .search import NUDGE, Ridge, descend
from .terms import Terms


def find_partners(
    design: Design, known: Terms, field: Array, x: Array, drive: Array, jitter: Array
) -> Array:
    """(3, 6) How far each partner is driven, within ±1, for each unit of `x` and of `drive`.

    `known` already explains most of `field`, in the design's fitted bins. `drive` is as estimated
    from the probes, without lags.
    """
    inputs = np.hstack([x, drive])
    # A coil need not have the same letter or sign as the probe on its pole.
    likeness = np.asarray(np.corrcoef(inputs.T))[:3, 3:]
    coils = np.eye(3, 6, 3)[abs(likeness).argmax(axis=1)]
    coils = _spanning(coils * np.sign(likeness @ coils[:, 3:].T).diagonal()[:, None], inputs)
    # A partner may lean towards the other coils, and towards any pole's iron instead of its coil.
    iron = np.eye(3, 6) - np.linalg.lstsq(inputs @ coils.T, x)[0].T @ coils
    turns = [np.roll(coils, n, axis=0) for n in (1, 2)]
    turns += [1.5 * np.roll(iron, n, axis=0) for n in range(3)]
    cells = make_cells(np.eye(3), ROUGH_CELLS, jitter)
    search = _Search(design, known, field, inputs, np.array(turns), cells)
    return _spanning(descend(_Trial(search, coils)).ways, inputs)


def _spanning(ways: Array, inputs: Array) -> Array:
    spanning: Array = ways / abs(inputs @ ways.T).max(axis=0)[:, None]
    return spanning


@dataclass(frozen=True)
class _Search:
    design: Design
    known: Terms
    field: Array
    inputs: Array
    turns: Array
    cells: Array

    def features(self, ways: Array) -> Array:
        driven = self.inputs @ ways.T
        return self.design.features(driven, self.cells, self.cells.shape[1])[self.design.fitted]


class _Trial:
    """The ridge regression for one guess at the partners."""

    def __init__(self, search: _Search, ways: Array) -> None:
        self.search, self.ways = search, ways
        self.ridge = Ridge(search.known.plus(search.features(ways)), search.field)

    def step(self) -> Array:
        search, terms = self.search, self.ridge.terms
        weights = by_pole(terms.split(self.ridge.weights)[-1], 3)
        here = terms.blocks[-1] @ weights
        nudged = (search.features(self.ways + NUDGE * turn) for turn in search.turns)
        return self.ridge.step(np.hstack([features @ weights - here for features in nudged]))

    def after(self, step: Array) -> _Trial:
        turned = self.ways + np.sum(step.reshape(-1, 3, 1) * self.search.turns, axis=0)
        return _Trial(self.search, turned)
