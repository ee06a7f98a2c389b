"""The kinds and widths of cell that a hysteresis map is made of, and what each feature is."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..paths.training import fibonacci_directions
from .kernels import HINGES, SMOOTH_FEATURES

STOP, DAHL, STIFF, SOFT = (0.98, 1.0), (-1.0, 1.0), (0.0, 1.8), (0.0, 0.2)
"""Kinds of cell, by knee and tail. The last two are Bouc-Wen cells that saturate soon and late."""
Shapes = Sequence[tuple[float, float, float]]
"""The width, the knee and the tail of each cell that a direction has."""
LEAST_THRESHOLD = 0.003
"""Of the range. It allows for probes that grow noisier than they were."""


def _shapes(kind: tuple[float, float], narrowest: float, widest: float, count: int) -> Shapes:
    return [(width, *kind) for width in np.geomspace(narrowest, widest, count)]


def _stops(narrowest: float, widest: float, count: int) -> Shapes:
    """A stop has a sharp corner, so wide ones must lie closer than the smooth kinds need to."""
    return [(root**2, *STOP) for root in np.linspace(narrowest**0.5, widest**0.5, count)]


POLE_CELLS = [
    *_stops(0.012, 0.6, 22),
    *_shapes(SOFT, 0.02, 0.5, 8),
    *_shapes(STIFF, 0.04, 0.5, 6),
    *_shapes(DAHL, 0.04, 0.7, 6),
]
SIDE_CELLS = POLE_CELLS[:40:2]
"""Along a second direction near each pole's, since the true one shifts with the iron's state."""
ROUGH_CELLS = [
    *_stops(0.04, 0.49, 6),
    *_shapes(SOFT, 0.03, 0.4, 5),
    *_shapes(STIFF, 0.06, 0.4, 3),
    *_shapes(DAHL, 0.05, 0.5, 3),
]
"""Few enough to be quick: directions hardly depend on the fine shape of a loop."""
CROSS_CELLS = _shapes((0.0, 1.0), 0.08, 0.5, 3)
CROSS_WAYS = fibonacci_directions(60)[:30]
"""Cells along half a sphere of directions catch whatever memory belongs to no one pole."""


def make_cells(ways: Array, shapes: Shapes, jitter: Array) -> Array:
    """Each shape in turn along all of `ways`, with thresholds above the noise's `jitter`."""
    thresholds = np.maximum(np.linalg.norm(ways @ jitter, axis=1), LEAST_THRESHOLD)
    rows = [
        (*way, 1 / width, knee, tail, threshold)
        for width, knee, tail in shapes
        for way, threshold in zip(ways, thresholds, strict=True)
    ]
    return np.array(rows).T.copy()


def by_pole(weights: Array, poles: int) -> Array:
    """The (features, targets) weights of `ROUGH_CELLS` side by side, once for each pole's own."""
    hinges = np.tile(np.repeat(np.arange(3), 2), len(HINGES))
    cubic = np.full(SMOOTH_FEATURES - len(hinges), -1)
    cells = np.tile(np.arange(poles).reshape(-1, 3), len(ROUGH_CELLS)).ravel()
    owner = np.concatenate([cubic, hinges, cells, cells, cells])
    return np.hstack([weights * (owner == n)[:, None] for n in range(poles)])


class Feature(NamedTuple):
    kind: Hashable
    """Features of one kind are expected to have weights of like size."""
    pole: int | None = None
    shared: bool = True
    """Whether the other poles' outputs may use it. They hear little of it, so a few serve."""


def features_of(layer: str, groups: Sequence[Shapes], cross_ways: int = 0) -> list[Feature]:
    """In the kernels' order, for a layer in which each of three poles has each group of cells."""
    own = [
        ((layer, group, shape[1:]), pole, n)
        for group, shapes in enumerate(groups)
        for n, shape in enumerate(shapes)
        for pole in range(3)
    ]
    return [
        *(Feature((layer, n)) for n in range(SMOOTH_FEATURES)),
        *(Feature(kind, pole, n % 3 == 0) for kind, pole, n in own),
        *(Feature(shape, -1) for shape in CROSS_CELLS for _ in range(cross_ways)),
        *(
            Feature((f, (n + pole) % 2, kind), pole, False)
            for f in ("bent", "outer")
            for kind, pole, n in own
        ),
    ]
