"""The network, its trial function and the Rayleigh quotient, written once for two libraries.

`xp` is `numpy` in the predictor and `tensorflow.math` in training. Spatial derivatives are carried
forward beside the values, so the predictor needs no automatic differentiation.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from ..arrays import Array
from .domains import Grid
from .problems import Cases

Layers = Sequence[Any]
"""A matrix for each layer, whose last row is the bias. The first takes inputs, then tags."""


def random_layers(widths: Sequence[int], rng: np.random.Generator) -> list[Array]:
    """Glorot's uniform weights and no biases."""
    return [
        np.vstack([rng.uniform(-1, 1, (m, n)) * np.sqrt(6 / (m + n)), np.zeros(n)])
        for m, n in pairwise(widths)
    ]


def _output(xp: Any, layers: Layers, grid: Grid, tags: Any) -> tuple[Any, list[Any]]:
    """The network's output and its derivative along each coordinate."""
    first, inputs = layers[0], grid.terms.inputs.shape[-1]
    value = grid.terms.inputs @ first[:inputs] + (tags @ first[inputs:-1] + first[-1])
    slopes = [slope.inputs @ first[:inputs] for slope in grid.slopes]
    for layer in layers[1:]:
        value = xp.tanh(value)
        gain = 1 - value * value
        slopes = [(gain * slope) @ layer[:-1] for slope in slopes]
        value = value @ layer[:-1] + layer[-1]
    return value, slopes


def decay(xp: Any, layers: Layers, grid: Grid, tags: Any, size: Any) -> tuple[Any, list[Any]]:
    """−log(φ/factor) and its derivatives. It grows with distance, so φ is positive and bounded."""
    output, output_slopes = _output(xp, layers, grid, tags)
    growth = xp.exp(output[..., 1])
    rate, rate_gain = size * xp.log1p(growth), size * growth / (1 + growth)
    tail = grid.terms.tail
    return output[..., 0] + tail * rate, [
        slope[..., 0] + terms.tail * rate + tail * rate_gain * slope[..., 1]
        for terms, slope in zip(grid.slopes, output_slopes, strict=True)
    ]


def trial(xp: Any, layers: Layers, grid: Grid, cases: Cases, plain: bool) -> tuple[Any, list[Any]]:
    """φ and its derivative along each coordinate, as (case, point)."""
    if plain:
        output, output_slopes = _output(xp, layers, grid, cases.scaled_tags)
        value, slopes = output[..., 0], [slope[..., 0] for slope in output_slopes]
    else:
        exponent, slopes = decay(xp, layers, grid, cases.scaled_tags, cases.size)
        value = xp.exp(-exponent)
        slopes = [-value * slope for slope in slopes]
    return grid.terms.factor * value, [
        grid.terms.factor * slope + terms.factor * value
        for terms, slope in zip(grid.slopes, slopes, strict=True)
    ]


def integrals(
    xp: Any, layers: Layers, grid: Grid, cases: Cases, plain: bool = False
) -> tuple[Any, Any]:
    """The Rayleigh quotient's numerator and denominator, for each case."""
    value, slopes = trial(xp, layers, grid, cases, plain)
    square = value * value
    energy = cases.q * square + sum(p * s * s for p, s in zip(cases.p, slopes, strict=True))
    total = np.sum if xp is np else xp.reduce_sum
    return total(energy * grid.weights, -1), total(cases.w * square * grid.weights, -1)
