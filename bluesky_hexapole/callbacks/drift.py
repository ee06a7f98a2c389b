"""A signal's saturated levels, drift and noise, from its visits to the tips of a sweep."""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, white_noise

MAX_KNOTS = 200


@dataclass(frozen=True)
class Tips:
    """All in the signal's own unit."""

    corrected: Array
    """The signal without its drift, and zero halfway between the tips."""
    amplitude: float
    amplitude_error: float
    drift: float
    noise: float
    baseline_error: float
    closed: bool
    """Whether the data are whole cycles that end, between the tips, as they began."""
    differ: bool
    """Whether the two tips differ by more than noise and drift explain."""


class _Fit(NamedTuple):
    values: Array
    covariance: Array
    noise: float


def fit_tips(
    field: Array,
    signal: Array,
    time: Array,
    edges: tuple[float, float],
    turns: list[int],
    remove_slope: bool,
) -> Tips:
    """Fit the samples beyond `edges` with a level, a slope in field and a drift that bends once a
    cycle. `turns` are the samples at which the field turns.
    """
    from scipy import sparse  # which a live plot should not wait for
    from scipy.interpolate import BSpline

    signal = signal - np.median(signal)  # which leaves a constant exactly zero
    cycles = min(max(1, (len(turns) - 1) // 2), MAX_KNOTS)
    inner = np.linspace(0, len(turns) - 1, cycles + 1).round().astype(int)[1:-1]
    knots = np.unique([time[0], *time[np.array(turns)[inner]], time[-1]])

    rows = np.flatnonzero((field <= edges[0]) | (field >= edges[1]))
    side = np.where(field[rows] >= edges[1], 1.0, -1.0)
    half_range = np.ptp(field) / 2
    scaled = (field - field.min()) / half_range - 1
    hats = BSpline.design_matrix(time[rows], np.pad(knots, 1, "edge"), 1)
    design = sparse.hstack([np.column_stack([side, scaled[rows] - side]), hats], "csr")
    noise = max(white_noise(signal), 1e-6 * np.ptp(signal), np.finfo(float).tiny ** 0.25)
    size = np.ptp(signal) + noise
    fit = _solve(design, signal[rows], noise, size)
    wander = _wander(signal, turns)
    if closed := _closes(field, signal, turns, fit, wander):
        # Then the gap between the ends is drift, and in a single cycle the best measure of it.
        closure = np.zeros(design.shape[1])
        closure[[2, -1]] = -1, 1
        design = sparse.vstack([design, closure[None] / math.sqrt(2)], "csr")
        gap = (signal[-1] - signal[0]) / math.sqrt(2)
        fit = _solve(design, np.append(signal[rows], gap), noise, size)
    values, covariance, noise = fit

    baseline = np.interp(time, knots, values[2:])
    amplitude = np.zeros(len(values))
    amplitude[:2] = 1, -float(remove_slope)
    passages = max(1, len(turns) - 1)
    between = np.diag(covariance)[2:].mean() + np.diag(covariance, 1)[2:].mean()
    height = float(amplitude @ values)
    error = math.sqrt(amplitude @ covariance @ amplitude + wander / 4 / passages)
    return Tips(
        corrected=signal - baseline - remove_slope * values[1] * scaled,
        amplitude=height,
        amplitude_error=error,
        drift=float(baseline[-1] - baseline[0]),
        noise=noise,
        baseline_error=math.sqrt(between / 2 + wander / 4),
        closed=closed,
        differ=abs(height) > (2 if _jumps(signal, turns, abs(height)) else 5) * error,
    )


def _jumps(signal: Array, turns: list[int], amplitude: float) -> bool:
    """Whether most of the way between the tips is covered at once, as no drift would."""
    width = max(1, (turns[-1] - turns[0]) // (len(turns) - 1) // 8)
    steps = abs(_differences(signal, width, 1))
    return bool(max(amplitude, 12 * np.median(steps)) < steps.max() < 3 * amplitude)


def _closes(field: Array, signal: Array, turns: list[int], fit: _Fit, wander: float) -> bool:
    shorter = min(turns[0], len(field) - 1 - turns[-1])
    reach = 1.5 * abs(field[-1] - field[-2]) + 0.005 * np.ptp(field)
    if len(turns) % 2 or not shorter or abs(field[-1] - field[0]) > reach:
        return False
    few = 1 + shorter // 20
    gap = signal[-few:].mean() - signal[:few].mean() - (fit.values[-1] - fit.values[2])
    drift = fit.covariance[2, 2] + fit.covariance[-1, -1] - 2 * fit.covariance[2, -1]
    error = math.sqrt(drift + 2 * fit.noise**2 / few + wander)
    amplitude = abs(fit.values[0])
    return bool(abs(gap) < min(0.15 * amplitude + 4 * error, 0.7 * amplitude))


def _solve(design: Any, signal: Array, noise: float, size: float) -> _Fit:
    # A single branch cannot tell drift from amplitude. A weak prior then favours amplitude.
    steps = np.diff(np.eye(design.shape[1])[2:], axis=0)
    prior = np.vstack([np.eye(design.shape[1])[1], 10 * steps]) / size
    normal, projected = (design.T @ design).toarray(), design.T @ signal
    for _ in range(2):
        ratio = max(noise, 1e-5 * size)
        inverse = np.linalg.inv(normal + ratio**2 * prior.T @ prior)
        values = inverse @ projected
        # The fit's own misses show noise that has been filtered or rounded.
        spare = max(len(signal) - design.shape[1], 4)
        noise = max(noise, math.sqrt(np.sum((design @ values - signal) ** 2) / spare))
    return _Fit(values, inverse * noise**2, noise)


def _wander(signal: Array, turns: list[int]) -> float:
    """The variance that a random walk in the signal gathers over one branch.

    Averaging over longer blocks makes noise smoother and a walk rougher.
    """
    branch = (turns[-1] - turns[0]) / (len(turns) - 1)
    long = max(2, int(branch / 24))
    short = max(1, long // 3)
    if (blocks := len(signal) // long) < 12:
        return 0.0
    noise = _roughness(signal, short, 4) * short / long
    walk = _roughness(signal, long, 4) - noise * (1.2 + 5 / math.sqrt(blocks))
    # Filtered noise passes for a walk over short times, and fine steps round the switch do too.
    # Neither reaches the quietest quarter of the signal at both widths, as a walk would.
    at_most = min(2 * _roughness(signal, width, 1, 0.25) / width for width in (long, 3 * long))
    # The fractions are a walk's variance over one block, as a share of its roughness.
    return branch * min(max(0.0, walk) * (3 / 25) / long, at_most * (3 / 2))


def _roughness(signal: Array, width: int, order: int, quantile: float = 0.5) -> float:
    """The variance of differences of block means. A high `order` passes over a loop's bends."""
    size = np.quantile(abs(_differences(signal, width, order)), quantile)
    return float(size / NormalDist().inv_cdf(0.5 + quantile / 2)) ** 2


def _differences(signal: Array, width: int, order: int) -> Array:
    sums = np.cumsum(signal)
    means = (sums[width:] - sums[:-width]) / width
    for _ in range(order):
        means = means[width:] - means[:-width]
    return means
