"""Least squares that learns which weights matter (MacKay's automatic relevance determination).

It switches off the kinds of cell that an iron has no use for, which would otherwise fit noise.
"""

from collections.abc import Hashable, Sequence

import numpy as np
from scipy.linalg import cho_solve, cholesky, lapack

from ..arrays import Array, Indices
from .cells import Feature
from .hysteresis import LEADS
from .kernels import LINEAR
from .terms import Terms

CAUTION = 4.0
"""What the fit misses is systematic, so a row tells less than its residual suggests."""


class Prior:
    """A variance for each of three outputs' weights: of these features, and then of the leads."""

    def __init__(self, features: Sequence[Feature]) -> None:
        features = [*features, *(Feature(("lead", n)) for n in range(LEADS))]
        usable = [[each.shared or each.pole == n for each in features] for n in range(3)]
        self._variances = 2e-5 * np.array(usable)
        self._variances[:, :LINEAR], self._variances[:, -LEADS:] = 100.0, 1.0
        self._misfit = np.full(3, 1e-5)
        # The poles are alike, so each learns from what the others' cells do for their own outputs.
        numbers: dict[Hashable, int] = {}
        kin = [
            numbers.setdefault((kind, n if pole is None else pole == n), len(numbers))
            for n in range(3)
            for kind, pole, _ in features
        ]
        self._kin = np.reshape(kin, (3, -1))

    def learn(self, terms: Terms, wanted: Array, rounds: int) -> None:
        """Adapt to the equations ``terms @ weights = wanted``."""
        moments = terms.moments(wanted)
        for _ in range(rounds):
            weights, decided = np.zeros((2, *self._variances.shape))
            for n in range(3):
                kept, penalty, root = self._factor(terms.gram, n)
                inverse = lapack.dtrtri(root, lower=True, overwrite_c=True)[0]
                weights[n, kept] = inverse.T @ (inverse @ moments[kept, n])
                # How far the data rather than the prior decides each weight, from 0 to 1.
                decided[n, kept] = 1 - penalty * np.einsum("ij,ij->j", inverse, inverse)
            alone = weights**2 / np.maximum(decided, 1e-9)
            together = self._pooled(weights**2) / np.maximum(self._pooled(decided), 1e-9)
            # Alone, a weight switches itself on to fit noise. Its kin keep that in check.
            self._variances[:, LINEAR:] = np.sqrt(alone * together)[:, LINEAR:]
            self._misfit = _misfit(wanted - terms @ weights.T, decided.sum(axis=1))

    def solve(self, gram: Array, moments: Array) -> Array:
        """The (terms, 3) weights."""
        weights = np.zeros_like(moments)
        for n in range(3):
            kept, _, root = self._factor(gram, n)
            weights[kept, n] = cho_solve((root, True), moments[kept, n], check_finite=False)
        return weights

    def _factor(self, gram: Array, output: int) -> tuple[Indices, Array, Array]:
        """The weights still in use, the penalty on each, and the root of their precision."""
        kept = np.flatnonzero(self._variances[output] > 1e-11)
        penalty = self._misfit[output] / self._variances[output, kept]
        penalty += 1e-13 * gram.diagonal()[kept]
        precision = gram.take(kept, axis=0).take(kept, axis=1)
        precision.flat[:: len(kept) + 1] += penalty
        root = cholesky(precision.T, lower=True, overwrite_a=True, check_finite=False)
        return kept, penalty, root

    def _pooled(self, values: Array) -> Array:
        sums: Array = np.bincount(self._kin.ravel(), values.ravel())[self._kin].astype(float)
        return sums


def _misfit(residual: Array, freedom: Array) -> Array:
    """The residual's variance, counted again for each row over which it stays alike."""
    runs = np.arange(0, len(residual), min(20, 1 + len(residual) // 100))
    sums = np.add.reduceat(residual, runs)
    squares = np.maximum((sums**2).sum(axis=0), (residual**2).sum(axis=0))
    misfit: Array = CAUTION * squares / np.maximum(len(residual) - freedom, 1) + 1e-9
    return misfit
