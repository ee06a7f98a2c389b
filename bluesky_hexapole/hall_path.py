"""The iron's recent history as a short polyline of raw Hall volts, which belongs to no model."""

import base64
import functools
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from .arrays import Array, finite
from .errors import DataError, RefusedError

VERSION = 1
CORNERS = 112
"""The most that are kept: 1.8 kB of text."""
FADING = 14.0
"""A corner matters e times less for every so many that follow it."""


class HallPath:
    """The corners of the Hall volts' path that still matter to the iron.

    When there are too many, the one goes that bends the path least, older ones counting for less.
    Age is counted in corners kept, not in time, so noise and small loops displace one another and
    leave the large excursions before them alone. `Suggester.after` replays the path.

    Attributes
    ----------
    starts_demagnetised : bool
        Whether the path begins at demagnetised iron. If not, what came before is unknown.
    """

    def __init__(self) -> None:
        self.starts_demagnetised = False
        self._corners = np.zeros((CORNERS + 1, 3))
        self._count = 0

    @property
    def corners(self) -> Array:
        """(N, 3) Hall volts, oldest first. The last is the last row seen."""
        return self._corners[: self._count].copy()

    def extend(self, hall: Any) -> None:
        """Add measured rows, (N, 3) or (3,) in volts."""
        rows = finite(hall, "hall", "V")
        if rows.shape[-1:] != (3,):
            raise RefusedError(f"hall has the shape {rows.shape}; give (N, 3) or (3,), in V.")
        rows = np.require(rows.reshape(-1, 3), requirements=["C", "W"])
        self._count = _compiled()(self._corners, self._count, rows)

    def demagnetised(self) -> None:
        """Start again: a degauss has been completed."""
        self.starts_demagnetised, self._count = True, 0

    def copy(self) -> Self:
        """The same path, which goes its own way from here."""
        twin = type(self)()
        twin.starts_demagnetised, twin._count = self.starts_demagnetised, self._count
        twin._corners[:] = self._corners
        return twin

    def to_text(self) -> str:
        """The version, how the path starts, and the corners as little-endian float32 in base64."""
        start = "demagnetised" if self.starts_demagnetised else "unknown"
        return (
            f"{VERSION}:{start}:{base64.b64encode(self.corners.astype('<f4').tobytes()).decode()}"
        )

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Read what `to_text` gave."""
        version, _, rest = str(text).partition(":")
        if version.isdecimal() and int(version[:9]) > VERSION:
            raise DataError(
                f"This Hall path is of version {version[:9]}, and this bluesky-hexapole reads up "
                f"to version {VERSION}. Upgrade it."
            )
        path = cls()
        try:
            start, packed = rest.split(":")
            path.starts_demagnetised = bool(("unknown", "demagnetised").index(start))
            corners = np.frombuffer(base64.b64decode(packed, validate=True), "<f4").reshape(-1, 3)
            path._corners[:CORNERS][: len(corners)] = finite(corners, "hall", "V")
        except ValueError:
            raise DataError(f"{str(text)[:40]!r} is not a Hall path, or is damaged.") from None
        path._count = len(corners)
        return path

    def __repr__(self) -> str:
        start = "demagnetised iron" if self.starts_demagnetised else "an unknown history"
        return f"<HallPath of {self._count} corners, from {start}>"


@functools.cache
def _compiled() -> Callable[[Array, int, Array], int]:
    import numba  # slow to import, and reading a path does not need it

    compiled: Callable[[Array, int, Array], int] = numba.njit(cache=True, nogil=True)(_extend)
    return compiled


def _extend(corners: Array, count: int, rows: Array) -> int:
    bends = np.empty(len(corners))
    weights = np.exp(2 * np.arange(len(corners)) / FADING)

    def measure(i: int) -> None:
        """The squared distance of corner `i` from the segment between its neighbours."""
        along = length = 0.0
        for k in range(3):
            side = corners[i + 1, k] - corners[i - 1, k]
            along += (corners[i, k] - corners[i - 1, k]) * side
            length += side * side
        share = min(max(along / length, 0.0), 1.0) if length > 0 else 0.0
        bends[i] = 0.0
        for k in range(3):
            side = corners[i + 1, k] - corners[i - 1, k]
            bends[i] += (corners[i, k] - corners[i - 1, k] - share * side) ** 2

    for i in range(1, count - 1):
        measure(i)
    for row in rows:
        for k in range(3):
            corners[count, k] = row[k]
        count += 1
        if count > 2:
            measure(count - 2)
        if count == len(corners):
            least, lowest = 1, np.inf
            for i in range(1, count - 1):
                if bends[i] * weights[i] <= lowest:
                    least, lowest = i, bends[i] * weights[i]
            count -= 1
            for i in range(least, count):
                bends[i] = bends[i + 1]
                for k in range(3):
                    corners[i, k] = corners[i + 1, k]
            for i in range(max(least - 1, 1), min(least + 1, count - 1)):
                measure(i)
    return count
