"""How far off a calibration may be: what covers its errors at zero field and at its edge, in mT."""

import numpy as np

from ..arrays import Array
from .samples import Samples, bin_means
from .summary import AVERAGE, HeldOut

HEADROOM = np.array([4.3, 5.2])
"""In σ of the held-out errors, at zero field and at the edge. Experiments take paths that no
recording did, and err more."""
AT_REST = 1.5
"""In σ of a row's noise. It carries the cells too far as a move ends, which held-out rows, being
mostly in motion, hardly show."""
USUAL_INTERVAL = 0.0025
"""s. Faster rows are remembered by their means over about this long."""
NETWORK_DOUBT = 0.7
"""On paths unlike its recording's, a network errs by about this share of what a linear map does."""


def from_held_out(held_out: HeldOut, field_noise: float) -> Array:
    """For any model. The reference probe's share of the errors is taken out."""
    errors = abs(held_out.errors[np.argsort(held_out.size)])
    # The upper quartile of a normal error is 1.15σ. A higher quantile would hang on one block.
    overall, outer = (
        np.quantile(part, 0.75) / 1.15 for part in (errors, errors[len(errors) // 2 :])
    )
    spread = np.array([overall, max(overall, outer)])
    own = np.sqrt(np.maximum(spread**2 - field_noise**2 / held_out.rows, spread**2 / 2.5))
    bounds: Array = HEADROOM * own
    return bounds


def for_network(bounds: Array, linear: HeldOut) -> Array:
    """Widen them, given the errors of the linear map on the same rows."""
    return np.maximum(bounds, NETWORK_DOUBT * from_held_out(linear, 0.0))


def for_memory(bounds: Array, samples: Samples, slope: Array) -> Array:
    """Widen them for a narrow recording, and for the probes' noise."""
    noise = samples.row_noise(slope) * min(np.sqrt(samples.interval / USUAL_INTERVAL), 1.0)
    widened: Array = np.hypot(bounds * _narrowness(samples), AT_REST * noise)
    return widened


def _narrowness(samples: Samples) -> float:
    """How many times worse than the held-out rows other paths may fare.

    Loops through zero, such as the paper's triangles, say little of a path that goes around it.
    """
    path = bin_means(samples.bins(AVERAGE), samples.targets[:, :3])
    before, step = path[:-1], np.diff(path, axis=0)
    swept = np.linalg.norm(np.cross(before, step), axis=1).sum()
    around = swept / (np.linalg.norm(before, axis=1) @ np.linalg.norm(step, axis=1))
    return float(np.interp(around, [0.1, 0.3], [5.0, 1.0]))
