"""Small steps, which the mean readings at rest show far better than the rows between them do.

A cell's dead band hides a reversal of a tenth of a mT. Many such reversals make some iron creep,
as when a held field is trimmed or a scan goes to and fro.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from .calibration import Calibration
from .hysteresis import Iron

SMALL = 0.025
"""Of the range. In a longer step a pole may turn on the way, and its rows show enough."""
LEAST_SIGMAS = 4.0
"""Of a mean reading's noise. A smaller change is no step at all."""
BAND = 0.3
"""A dead band allows for the worst row of an hour. A single reading needs this share of it."""


class Rest(NamedTuple):
    """Mean Hall volts, and the state that each map's iron had there."""

    hall: Array
    irons: list[Iron]
    way: Array = np.zeros(3)
    """The small step that led here, if one did."""
    turns: int = 0
    """How many of the small steps in a row so far went against the one before."""

    @classmethod
    def of(cls, hall: Array, irons: Sequence[Iron]) -> Rest:
        return cls(hall, [iron.copy() for iron in irons])

    def go_on(
        self, calibration: Calibration, irons: Sequence[Iron], hall: Array, span: Array, rows: float
    ) -> Rest:
        """The next rest. If the way there was one small step, `irons` take it again, in one go.

        See `Suggester.came_to_rest`. `rows` is how many of the calibration's the mean is worth.
        """
        change, share, slack = hall - self.hall, 1 / math.sqrt(rows), irons[0].map.dead_band
        low, high = np.sort([self.hall, hall], axis=0)
        if (span[0] >= low - slack).all() and (span[1] <= high + slack).all():
            if (abs(change) < LEAST_SIGMAS * share * calibration.hall_noise).all():
                return self
            if math.hypot(*calibration.hall_to_field @ change) < SMALL * calibration.max_field:
                for iron, before in zip(irons, self.irons, strict=True):
                    iron.probed, iron.partners = before.probed.fork(), before.partners.fork()
                    iron.step(self.hall, hall, BAND * share)
                turned = change @ self.way < 0
                return Rest.of(hall, irons)._replace(way=change, turns=self.turns + int(turned))
        return Rest.of(hall, irons)
