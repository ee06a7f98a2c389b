"""Cells that remember a path, and a weighted sum of their features."""

from typing import NamedTuple

import numpy as np

from ..arrays import Array
from . import kernels
from .kernels import ANCHOR, DIRECTION, HEADING, KNEE, SMOOTH_FEATURES, STIFFNESS, TAIL, THRESHOLD

NO_GUIDE = np.zeros((0, 0))
SMOOTHED = 0.6
"""The share of the noise that is left in rows that have been smoothed for fitting."""
FORGIVEN = 0.25
"""The share of its threshold by which noise may carry a cell too far."""


class Layer(NamedTuple):
    """`kernels` tells what the arrays hold. `state` and `smooth` change in place."""

    cells: Array
    weights: Array
    state: Array
    smooth: Array

    @classmethod
    def demagnetised(cls, cells: Array, weights: Array) -> Layer:
        return cls(cells, weights, np.zeros((3, cells.shape[1])), np.zeros((3, 3)))

    def fork(self) -> Layer:
        return Layer(self.cells, self.weights, self.state.copy(), self.smooth.copy())

    def follow(self, path: Array, share: Array, guide: Array = NO_GUIDE) -> tuple[Array, Array]:
        """The outputs along `path`, and the path that `guide` gives the next layer."""
        # Numba recognises a plain tuple several times sooner than a named one.
        outputs: tuple[Array, Array] = kernels.follow(self[:], guide, path, share)
        return outputs

    def rest_at(self, x: Array, forgiven: float) -> None:
        """Move the cells' anchors towards `x`, by up to `forgiven` times their thresholds."""
        most = forgiven * self.cells[THRESHOLD]
        gap = x @ self.cells[DIRECTION] - self.state[ANCHOR]
        self.state[ANCHOR] += np.clip(gap, -most, most)
        self.state[HEADING, abs(gap) > most] = np.sign(gap[abs(gap) > most])
        self.smooth[:] = x, x, np.zeros(3)

    def ready_to_turn(self, start: Array, end: Array, band: float) -> Layer:
        """A view of the same state, with narrower dead bands for cells that this step turns back.

        Noise has carried them past `start`. They are put back there, or the turn would seem larger.
        """
        ways, thresholds = self.cells[DIRECTION], self.cells[THRESHOLD]
        back, heading = (start - end) @ ways, self.state[HEADING]
        # Cells with a guessed history have no heading yet.
        turns = np.where(heading, back * heading, abs(back)) > band * thresholds
        most = FORGIVEN * thresholds * turns
        self.state[ANCHOR] += np.clip(start @ ways - self.state[ANCHOR], -most, most)
        return self._replace(cells=narrowed(self.cells, np.where(turns, band, 1.0)))


def narrowed(cells: Array, share: Array | float = SMOOTHED) -> Array:
    """With narrower dead bands, for a path that is smoothed, averaged or only planned."""
    cells = cells.copy()
    cells[THRESHOLD] *= share
    return cells


def fit_together(cells: Array, weights: Array) -> bool:
    """Whether the cells are sound, and there is a weight for each of their features."""
    count, features = cells.shape[-1], weights.shape[-1]
    shaped = (cells.shape, weights.shape) == ((THRESHOLD + 1, count), (3, features))
    sound = shaped and (cells[[STIFFNESS, TAIL, THRESHOLD]] > 0).all() and (cells[KNEE] < 1).all()
    return bool(sound) and features - SMOOTH_FEATURES - count in range(0, 2 * count + 1, 2)
