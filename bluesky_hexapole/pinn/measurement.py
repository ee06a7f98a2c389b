"""The field at which a measured signal switches, seen from the easy axis."""

import math
from dataclasses import dataclass

import numpy as np

from ..arrays import Array
from ..callbacks import Loop, analyse_loops
from ..documents import Columns
from ..errors import DataError
from .reversal import angle

_LEAST_SHARE = 0.05
"""A loop that moves less than this share of its field along the easy axis shows only noise."""


@dataclass(frozen=True)
class Switch:
    """The size of the field at which the signal switched, with its standard error, in mT.

    `angle` is that field's to the easy axis, in degrees. Of a series of loops, `loop` is the one
    nearest the axis that switched.
    """

    field: float
    error: float
    angle: float
    loop: int


def measure_switch(columns: Columns) -> Switch:
    """From the columns `signal`, `along` and `across`, on a line, a circle or a series of them."""
    index = columns.get("loop", np.zeros(len(columns["along"])))
    usable = np.isfinite(columns["along"]) & (columns.get("discard", 0) == 0)
    switches, reasons = [], []
    loops = analyse_loops(columns, "signal", field="along")
    rows = np.flatnonzero(usable)
    rows = rows[np.lexsort((columns["along"][rows], index[rows]))]
    index = index[rows]
    for number, loop in loops.items():
        start, stop = np.searchsorted(index, [number, number + 1])
        along, across = (columns[name][rows[start:stop]] for name in ("along", "across"))
        try:
            switches.append(_switch(number, loop, along, across))
        except DataError as reason:
            reasons.append(reason)
    if not switches:
        raise reasons[0]
    return min(switches, key=lambda switch: switch.angle)


def _switch(number: int, loop: Loop, along: Array, across: Array) -> Switch:
    """`along` is in rising order."""
    if len(along) and np.ptp(along) < _LEAST_SHARE * across.max():
        raise DataError("No switching field: the field hardly moves along the easy axis.")
    seen = [branch for branch in (loop.rising, loop.falling) if math.isfinite(branch.value)]
    if not (loop.switches and seen):
        raise DataError(f"No switching field. {loop.note}")
    # Half the loop's width is free of any shift. One branch alone has to be taken as it is.
    value, error = loop.coercive_field if len(seen) == 2 else seen[0]
    if seen == [loop.falling]:
        value = -value
    if value <= 0:
        raise DataError("No switching field: the signal switches before the field is reversed.")
    aside = float(np.interp([branch.value for branch in seen], along, across).mean())
    size = math.hypot(value, aside)
    return Switch(size, float(error * size / value), angle(value, aside), number)
