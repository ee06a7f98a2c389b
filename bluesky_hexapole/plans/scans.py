"""Stepped scans along a line and round a circle."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from bluesky.utils import MsgGenerator, plan

from ..arrays import count, number
from ..paths import geometry
from .measuring import Method, size
from .metadata import described
from .protocols import Magnet, Metadata, PerStep, Vector


@plan
def radial_scan(
    detectors: Sequence[Any],
    magnet: Magnet,
    direction: Vector,
    start: float,
    stop: float,
    num: int,
    *,
    offset: Vector = (0, 0, 0),
    rate: float | None = None,
    settle: float | None = None,
    per_step: PerStep = None,
    md: Metadata = None,
) -> MsgGenerator[str]:
    """Read the detectors at evenly spaced fields along a line.

    Parameters
    ----------
    detectors : list
    magnet : Hexapole
    direction : vector
        Of any length.
    start, stop : float
        Signed fields along it, in mT, measured from the offset.
    num : int
        Points, both ends included.
    offset : vector
        In mT.
    rate, settle : float, optional
        mT/s between points, and seconds to wait at each. By default the magnet's own.
    per_step : callable, optional
        Bluesky's hook, ``per_step(detectors, step, pos_cache)``.
    md : dict, optional
    """
    md = described("radial_scan", locals())
    ends = np.array([number(start, "start", "mT"), number(stop, "stop", "mT")])
    length = size(abs(ends[1] - ends[0]), "The distance from start to stop")
    step = length / (count(num, "num", 2, geometry.MAX_POINTS) - 1)
    method = Method.choose(magnet, length, rate, step, settle, per_step)
    path = geometry.zigzag(direction, offset, ends, np.zeros(1), np.zeros(1), method.pace)
    return (yield from method.run(detectors, [path], md))


@plan
def circular_scan(
    detectors: Sequence[Any],
    magnet: Magnet,
    normal: Vector,
    amplitude: float,
    num: int,
    *,
    offset: Vector = (0, 0, 0),
    start: Vector | None = None,
    cycles: int = 1,
    discard: int = 0,
    rate: float | None = None,
    settle: float | None = None,
    per_step: PerStep = None,
    md: Metadata = None,
) -> MsgGenerator[str]:
    """Read the detectors at evenly spaced angles round a circle, right-handed about its normal.

    The field goes from point to point in straight lines.

    Parameters
    ----------
    detectors : list
    magnet : Hexapole
    normal : vector
        Of any length.
    amplitude : float
        The radius, in mT.
    num : int
        Points from 0° to 360°, both included: 37 gives steps of 10°.
    offset : vector
        The centre, in mT.
    start : vector, optional
        The direction of 0°, projected onto the plane. By default x, or y if the normal is along x.
    cycles : int
    discard : int
        Cycles to travel before those, without measuring.
    rate, settle : float, optional
        mT/s between points, and seconds to wait at each. By default the magnet's own.
    per_step : callable, optional
        Bluesky's hook, ``per_step(detectors, step, pos_cache)``.
    md : dict, optional
    """
    md = described("circular_scan", locals())
    radius = size(amplitude, "amplitude")
    step = math.tau * radius / (count(num, "num", 3, geometry.MAX_POINTS) - 1)
    method = Method.choose(magnet, math.tau * radius, rate, step, settle, per_step)
    path = geometry.circle(normal, offset, radius, start, cycles, discard, method.pace)
    return (yield from method.run(detectors, [path], md))
