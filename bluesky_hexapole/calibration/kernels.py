"""The recurrences of a layer of cells, compiled.

`cells` has a column for each cell, and the rows DIRECTION (three), STIFFNESS, KNEE, TAIL and
THRESHOLD. `state` has the same columns, and the rows VALUE, ANCHOR and HEADING. `x` is what the
cells follow, scaled to about ±1. A layer that has a guide begins with a cell on each axis of `x`.

A path is (N, 3) rows of `x`, or a guide's (N, 6): `x`, and then where `x` is without its noise.
"""

import numba
import numpy as np
from numpy.typing import NDArray

from ..arrays import Array

DIRECTION, STIFFNESS, KNEE, TAIL, THRESHOLD = slice(3), 3, 4, 5, 6
VALUE, ANCHOR, HEADING = 0, 1, 2
MEAN, LAZY, GATHERED = 0, 1, 2
HINGES = (0.2, 0.4, 0.6, 0.75, 0.9)
LINEAR = 4
"""The first features: a constant, and `x`."""
SMOOTH_FEATURES = LINEAR + 16 + 6 * len(HINGES)
"""How many features come before the cells: a cubic, and hinges that follow saturation."""

Arrays = tuple[Array, Array, Array, Array]
"""Those of a `Layer`: cells, (3, features) weights, the cells' state, and `smooth`.

Its rows are the MEAN of `x` over the share of an interval GATHERED so far, and a LAZY low-pass.
"""
Workspace = tuple[Array, Array, float]
"""Each cell's place, the features, and how far apart MEAN and LAZY can be at rest."""
Point = tuple[float, float, float]

kernel = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath=True)
inlined = numba.njit(inline="always", error_model="numpy", fastmath=True)


@inlined
def _project(cells: Array, x: Point, places: Array) -> None:
    """How far `x` lies along each cell's direction."""
    for i in range(cells.shape[1]):
        places[i] = cells[0, i] * x[0] + cells[1, i] * x[1] + cells[2, i] * x[2]


@inlined
def _move(cells: Array, state: Array, places: Array, out: Array) -> None:
    """The value that each cell would have at its place: straight to its knee, then bending to 1."""
    for i in range(cells.shape[1]):
        step = places[i] - state[ANCHOR, i]
        sign = 1.0 if step >= 0 else -1.0
        level, travel = sign * state[VALUE, i], sign * step * cells[STIFFNESS, i]
        straight = min(travel, max(cells[KNEE, i] - level, 0.0))
        # Unlike exp itself, the fourth power of a series for it compiles to vector instructions.
        room, tail = 1 - cells[KNEE, i], cells[TAIL, i]
        u = (travel - straight) * tail / (4 * room)
        root = 1 + u * (1 + u * (0.5 + u * (1 / 6 + u / 24)))
        growth, gap, scale = (root * root) * (root * root), 1 - level - straight, tail * room
        out[i] = sign * (1 - gap * scale / (growth * scale + (1 - tail) * gap * (growth - 1)))


@inlined
def _commit(cells: Array, state: Array, places: Array, values: Array, caution: float) -> None:
    """Remember `values`, except in cells that have turned back by no more than noise might."""
    value, anchor, heading = state[VALUE], state[ANCHOR], state[HEADING]
    for i in range(cells.shape[1]):
        step = places[i] - anchor[i]
        real = (step * heading[i] > 0) | (abs(step) > caution * cells[THRESHOLD, i])
        value[i] = values[i] if real else value[i]
        anchor[i] = places[i] if real else anchor[i]
        heading[i] = (1.0 if step > 0 else -1.0) if real else heading[i]


@kernel
def _describe(cells: Array, state: Array, x: Point, places: Array, features: Array) -> None:
    """Fill in the cells' places and the features at `x`."""
    _project(cells, x, places)
    _move(cells, state, places, features[SMOOTH_FEATURES:])
    _complete(x, places, features)


@inlined
def _complete(x: Point, places: Array, features: Array) -> None:
    """Add the rest to the cells' values. Beyond the fitted range only the linear ones grow."""
    inside = (_clip(x[0]), _clip(x[1]), _clip(x[2]))
    features[0], features[1], features[2], features[3] = 1.0, x[0], x[1], x[2]
    n = LINEAR
    for i in range(3):
        for j in range(i, 3):
            features[n] = inside[i] * inside[j]
            n += 1
            for k in range(j, 3):
                features[n] = inside[i] * inside[j] * inside[k]
                n += 1
    for hinge in HINGES:
        for i in range(3):
            above, below = max(inside[i] - hinge, 0.0), max(-inside[i] - hinge, 0.0)
            features[n], features[n + 1] = above * above, below * below
            n += 2
    count = len(places)
    values = features[n : n + count]
    # The poles' own cells come in two more shapes each. Neighbours are alike, so they share four
    # between them. Iron is odd in the field, and so are all four.
    own = (len(features) - n - count) // 2
    bent, outer = features[n + count : n + count + own], features[n + count + own :]
    for i in range(own):
        value, place = values[i], _clip(places[i])
        square = place * place
        bent[i] = value * (value * place if i & 1 else abs(value))
        outer[i] = value * square * (square if i & 1 else 1.0)


@inlined
def _clip(value: float) -> float:
    return min(max(value, -1.0), 1.0)


@kernel
def _weigh(weights: Array, features: Array) -> Point:
    a = b = c = 0.0
    for i in range(weights.shape[1]):
        a += weights[0, i] * features[i]
        b += weights[1, i] * features[i]
        c += weights[2, i] * features[i]
    return a, b, c


@inlined
def _times(matrix: Array, x: Point) -> Point:
    return (
        matrix[0, 0] * x[0] + matrix[0, 1] * x[1] + matrix[0, 2] * x[2],
        matrix[1, 0] * x[0] + matrix[1, 1] * x[1] + matrix[1, 2] * x[2],
        matrix[2, 0] * x[0] + matrix[2, 1] * x[1] + matrix[2, 2] * x[2],
    )


@inlined
def _plus(x: Point, times: float, y: Point) -> Point:
    return x[0] + times * y[0], x[1] + times * y[1], x[2] + times * y[2]


@inlined
def _row(rows: Array, n: int) -> Point:
    return rows[n, 0], rows[n, 1], rows[n, 2]


@inlined
def _workspace(cells: Array, features: int) -> Workspace:
    calm = cells[THRESHOLD].max() if cells.size else 1.0
    return np.empty(cells.shape[1]), np.empty(features), calm


@kernel
def _settle(layer: Arrays, space: Workspace, x: Point, share: float, measured: bool) -> None:
    """Commit the cells, which have just been described at `x`, at a point that noise misses."""
    (cells, _, state, smooth), (places, features, calm) = layer, space
    # Fast rows are noisier than those that were fitted, so only their means are remembered.
    gathered = smooth[GATHERED, 0] = smooth[GATHERED, 0] + share
    for i in range(3):
        smooth[MEAN, i] += share / gathered * (x[i] - smooth[MEAN, i])
    if measured and gathered < 0.999:
        return
    smooth[GATHERED, 0] = motion = 0.0
    for i in range(3):
        motion = max(motion, abs(smooth[MEAN, i] - smooth[LAZY, i]) / calm)
        smooth[LAZY, i] += min(gathered / 25, 1.0) * (smooth[MEAN, i] - smooth[LAZY, i])
    # At rest the cells would otherwise ratchet out to the highest peak of the noise.
    lazy = max(1 - motion * motion, 0.0)
    values = features[SMOOTH_FEATURES:]
    if lazy > 0 or gathered > share:
        mean = _row(smooth, MEAN)
        _project(cells, _plus(mean, lazy, _plus(_row(smooth, LAZY), -1.0, mean)), places)
        _move(cells, state, places, values)
    # A hold may last for hours. In motion a few false reversals cost less than missed ones.
    _commit(cells, state, places, values, 1.0 if lazy > 0 else 0.55)


@kernel
def _remembered(layer: Arrays, guide: Array, features: Array) -> Point:
    """What `guide` makes of the layer's state, which noise has not reached."""
    anchors, values = layer[2][ANCHOR], layer[2][VALUE]
    for i in range(len(values)):
        features[SMOOTH_FEATURES + i] = values[i]
    _complete((anchors[0], anchors[1], anchors[2]), anchors, features)
    firm: Point = _weigh(guide, features)
    return firm


@kernel
def _obey(layer: Arrays, space: Workspace, firm: Point) -> None:
    """Commit the cells at a point that is free of noise."""
    (cells, _, state, _), (places, features, _) = layer, space
    _project(cells, firm, places)
    _move(cells, state, places, features[SMOOTH_FEATURES:])
    _commit(cells, state, places, features[SMOOTH_FEATURES:], 1.0)


@kernel
def follow(layer: Arrays, guide: Array, path: Array, share: Array) -> tuple[Array, Array]:
    """The outputs along `path`, and the path that `guide` gives, if any. The layer advances."""
    cells, weights, state, _ = layer
    out, guided = np.empty((len(path), 3)), np.empty((len(path) if len(guide) else 0, 6))
    space = places, features, _ = _workspace(cells, weights.shape[1])
    for n in range(len(path)):
        _describe(cells, state, _row(path, n), places, features)
        out[n, 0], out[n, 1], out[n, 2] = _weigh(weights, features)
        if len(guide):
            guided[n, 0], guided[n, 1], guided[n, 2] = _weigh(guide, features)
        _advance(layer, space, path, n, share[n])
        if len(guide):
            guided[n, 3], guided[n, 4], guided[n, 5] = _remembered(layer, guide, features)
    return out, guided


@inlined
def _advance(layer: Arrays, space: Workspace, path: Array, n: int, share: float) -> None:
    if path.shape[1] == 3:
        _settle(layer, space, _row(path, n), share, True)
    else:
        _obey(layer, space, (path[n, 3], path[n, 4], path[n, 5]))


@kernel
def accumulate(
    layer: Arrays, path: Array, share: Array, bins: NDArray[np.intp], sums: Array
) -> None:
    """Add the features of each row of `path` to the row of `sums` that `bins` names."""
    cells, _, state, _ = layer
    space = places, features, _ = _workspace(cells, sums.shape[1])
    for n in range(len(path)):
        _describe(cells, state, _row(path, n), places, features)
        total = sums[bins[n]]
        for i in range(len(features)):
            total[i] += features[i]
        _advance(layer, space, path, n, share[n])


@kernel
def invert(
    probed: Arrays,
    guide: Array,
    partners: Arrays,
    inverse_slope: Array,
    wanted: Array,
    share: Array,
) -> Array:
    """The `x` along which the layers would give `wanted`. They advance.

    `partners` follows what `guide` makes of the first layer's features, if there is a guide.
    """
    out = np.empty_like(wanted)
    first = places, features, _ = _workspace(probed[0], probed[1].shape[1])
    second = their_places, their_features, _ = _workspace(partners[0], partners[1].shape[1])
    bend = drift = step = guided = (0.0, 0.0, 0.0)
    for n in range(len(wanted)):
        # What the linear map misses changes slowly, so the last two samples give a close guess.
        linear = _times(inverse_slope, _row(wanted, n))
        x = _plus(_plus(linear, 1.0, bend), 1.0, drift)
        damping, last = 1.0, 1e300
        for _ in range(60):
            _describe(probed[0], probed[2], x, places, features)
            miss = _plus(_row(wanted, n), -1.0, _weigh(probed[1], features))
            if len(guide):
                guided = _weigh(guide, features)
                _describe(partners[0], partners[2], guided, their_places, their_features)
                miss = _plus(miss, -1.0, _weigh(partners[1], their_features))
            step = _times(inverse_slope, miss)
            size = abs(step[0]) + abs(step[1]) + abs(step[2])
            if size < 3e-5:
                break
            damping, last = damping / 2 if size > last else damping, size
            x = _plus(x, damping, step)
        _settle(probed, first, x, share[n], False)
        if len(guide):
            _obey(partners, second, _remembered(probed, guide, features))
        out[n, 0], out[n, 1], out[n, 2] = x = _plus(x, 1.0, step)
        before, bend = bend, _plus(x, -1.0, linear)
        drift = _plus(bend, -1.0, before) if n else drift
    return out
