"""Compiled filters along a path, each with a state that carries over to the next piece."""

import math

import numpy as np

from ..arrays import Array
from .kernels import kernel

LAGS = (0.0015, 0.005, 0.015, 0.045)
"""s. Time constants whose mixtures stand for eddy currents and slow probes."""


@kernel
def sharpen(path: Array, dt: Array, lead: float, state: Array, undo: bool) -> Array:
    """`path` plus `lead` times its smoothed rate of change, or the inverse of that.

    `state` holds the last unsharpened point and its rate. It advances.
    """
    out = np.empty_like(path)
    decay = gain = 0.0
    for n in range(len(path)):
        if n == 0 or dt[n] != dt[n - 1]:
            decay, gain = math.exp(-dt[n] / LAGS[0]), -math.expm1(-dt[n] / LAGS[0]) / dt[n]
        for i in range(3):
            rate = decay * state[1, i] - gain * state[0, i]
            blunt = (path[n, i] - lead * rate) / (1 + lead * gain) if undo else path[n, i]
            state[0, i], state[1, i] = blunt, rate + gain * blunt
            out[n, i] = blunt if undo else blunt + lead * state[1, i]
    return out


@kernel
def lag(mix: Array, trail: Array, path: Array, dt: Array) -> Array:
    """`mix` times how far `path` leads its own low-passed copies, exact for ramps.

    `trail` holds those leads, three for each of LAGS, and then the last point. It advances.
    """
    out = np.zeros((len(path), len(mix)))
    leads = 3 * len(LAGS)
    decay, gain = np.empty(len(LAGS)), np.empty(len(LAGS))
    for n in range(len(path)):
        if n == 0 or dt[n] != dt[n - 1]:
            for j in range(len(LAGS)):
                decay[j] = math.exp(-dt[n] / LAGS[j])
                gain[j] = -math.expm1(-dt[n] / LAGS[j]) * LAGS[j] / dt[n]
        for i in range(3):
            step, trail[leads + i] = path[n, i] - trail[leads + i], path[n, i]
            for j in range(len(LAGS)):
                lead = trail[3 * j + i] * decay[j] + step * gain[j]
                trail[3 * j + i] = lead if abs(lead) > 1e-30 else 0.0  # subnormals are slow
        for k in range(len(mix)):
            for j in range(leads):
                out[n, k] += mix[k, j] * trail[j]
    return out


@kernel
def thin(path: Array, last: Array, stride: float) -> Array:
    """The points of `path` that are over `stride` from the one kept before. `last` advances."""
    kept, count = np.empty_like(path), 0
    for n in range(len(path)):
        if (
            max(abs(path[n, 0] - last[0]), abs(path[n, 1] - last[1]), abs(path[n, 2] - last[2]))
            > stride
        ):
            for i in range(3):
                kept[count, i] = last[i] = path[n, i]
            count += 1
    return kept[:count]
