"""Gauss-Newton steps in a few directions, with the weights of a ridge regression left free."""

from typing import Protocol, Self

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from ..arrays import Array
from .kernels import LINEAR
from .terms import Terms

STEPS = 6
ENOUGH = 0.003
"""The search ends when a step changes the residual by less than this share."""
NUDGE = 2e-3
"""The step over which a slope is measured."""


class Ridge:
    """The fit of `wanted` by `terms`, of which the linear ones are not held back."""

    def __init__(self, terms: Terms, wanted: Array) -> None:
        penalty = np.full(len(terms.gram), 0.01)
        penalty[:LINEAR] = 1e-6
        self.terms, self._root = (
            terms,
            cho_factor(terms.gram + np.diag(penalty), check_finite=False),
        )
        self.weights = self._solve(wanted)
        self.residual = wanted - terms @ self.weights
        self.spread = np.sqrt(np.mean(self.residual**2, axis=0)) + 1e-12
        self.cost = float(np.log(self.spread).mean())

    def step(self, changes: Array) -> Array:
        """`changes` is (rows, unknowns × targets): what a nudge of each unknown does to the fit."""
        changes = changes - self.terms @ self._solve(changes)
        slopes = changes.reshape(len(changes), -1, len(self.spread)) / (NUDGE * self.spread)
        jacobian = slopes.swapaxes(0, 1).reshape(slopes.shape[1], -1)
        # The damping holds still whatever the data says little about.
        curvature = jacobian @ jacobian.T + 0.3 * self.residual.size * np.eye(len(jacobian))
        step = np.linalg.solve(curvature, jacobian @ (self.residual / self.spread).ravel())
        # Misaligned cells fit worse than their slopes suggest, so plain steps fall short.
        return np.clip(1.3 * step, -0.15, 0.15)

    def _solve(self, wanted: Array) -> Array:
        weights: Array = cho_solve(self._root, self.terms.moments(wanted), check_finite=False)
        return weights


class Trial(Protocol):
    ridge: Ridge

    def step(self) -> Array: ...

    def after(self, step: Array) -> Self: ...


def descend[T: Trial](best: T) -> T:
    step = None
    for _ in range(STEPS):
        step = best.step() if step is None else step
        trial = best.after(step)
        gain = best.ridge.cost - trial.ridge.cost
        best, step = (trial, None) if gain > 0 else (best, step / 2)
        if abs(gain) < ENOUGH:
            break
    return best
