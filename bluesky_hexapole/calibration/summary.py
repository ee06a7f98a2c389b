"""How true a calibration proved on the rows that its fit held out."""

from itertools import pairwise

import numpy as np
from pydantic import BaseModel, ConfigDict

from ..arrays import Array, Mask
from .samples import Samples, bin_means

AVERAGE = 0.04
"""s. Errors are those of means over this time, so that they are not mostly the probes' noise."""


class Summary(BaseModel):
    """Where a calibration came from, and its errors. Each is a mean absolute error per component.

    Attributes
    ----------
    created : str
        When it was fitted, in ISO 8601.
    source, samples, duration
        The recording's source, its number of rows, and the seconds that they cover.
    error : float
        In mT, on held-out rows averaged over 40 ms.
    error_by_magnitude : dict of float to float
        The same, for bands of the field's size, by each band's centre in mT.
    error_by_family : dict of str to float
        The same, for each kind of motion that the held-out rows contain.
    field_noise : float
        Of the reference probe, in mT rms a row.
    drive_error : float or None
        Of the drive map, in V rms, held out and averaged likewise.
    """

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    created: str
    source: str
    samples: int
    duration: float
    error: float
    error_by_magnitude: dict[float, float]
    error_by_family: dict[str, float]
    field_noise: float
    drive_error: float | None


class HeldOut:
    """The errors of `predicted`, one row for each of `samples`, within `radius` of zero."""

    def __init__(
        self, samples: Samples, true: Array, predicted: Array, radius: float = np.inf
    ) -> None:
        bins = samples.bins(AVERAGE)
        self._path = bin_means(bins, true)
        size, rows = np.linalg.norm(self._path, axis=1), np.bincount(bins)
        held_out = np.bincount(bins, samples.held_out) > 0
        wanted = held_out & (size <= radius) & (rows >= rows.max() / 2)
        self._kept = wanted if wanted.sum() >= 10 else held_out
        self.errors = bin_means(bins, predicted - true)[self._kept]
        self.size = size[self._kept]
        self.rows = float(rows[self._kept].mean())
        """How many rows were averaged for each error."""

    def by_magnitude(self, bands: int = 8) -> dict[float, float]:
        edges = np.linspace(0, self.size.max(), bands + 1)
        return self._means(
            {
                round(float(low + high) / 2, 2): (low <= self.size) & (self.size <= high)
                for low, high in pairwise(edges)
            }
        )

    def by_family(self) -> dict[str, float]:
        return self._means({name: rows[self._kept] for name, rows in motions(self._path).items()})

    def _means[Key](self, groups: dict[Key, Mask]) -> dict[Key, float]:
        return {
            key: float(abs(self.errors[rows]).mean()) for key, rows in groups.items() if rows.any()
        }


def motions(path: Array) -> dict[str, Mask]:
    """Which points of a coarse path belong to each kind of motion."""
    steps = np.diff(path, axis=0, prepend=path[:1], append=path[-1:])
    lengths = np.linalg.norm(steps, axis=1)
    headings = steps / np.maximum(lengths, 1e-12)[:, None]
    turn = np.sum(headings[:-1] * headings[1:], axis=1)
    still = lengths[:-1] + lengths[1:] < 0.01 * np.linalg.norm(path, axis=1).max()
    reversal = ~still & (turn < 0)
    reversal[1:] |= reversal[:-1] & ~still[1:]
    moving = ~still & ~reversal
    straight = turn > np.cos(np.radians(4))
    return {
        "straight": moving & straight,
        "curved": moving & ~straight,
        "after a reversal": reversal,
        "at rest": still,
    }
