"""Hardware-timed sweeps along a line and round a circle."""

import math
from collections.abc import Sequence
from typing import Any

from bluesky.utils import MsgGenerator, plan

from ..errors import RefusedError
from ..paths import geometry
from .measuring import Method, size
from .metadata import described
from .protocols import Magnet, Metadata, Vector


@plan
def radial_sweep(
    detectors: Sequence[Any],
    magnet: Magnet,
    direction: Vector,
    amplitude: float,
    *,
    offset: Vector = (0, 0, 0),
    rate: float | None = None,
    cycles: int = 1,
    discard: int = 0,
    shape: str = "triangle",
    md: Metadata = None,
) -> MsgGenerator[str]:
    """Sweep the field along a line. Each cycle runs offset, +amplitude, −amplitude, offset.

    Parameters
    ----------
    detectors : list
        Signals on the magnet's clock, which are recorded sample for sample, and any flyers.
    magnet : Hexapole
    direction : vector
        Of any length.
    amplitude : float
        In mT.
    offset : vector
        The centre, in mT. A straight lead-in goes there first, and the sweep ends there.
    rate : float, optional
        mT/s along the path; for a sine, the mean. By default 140, or less for a small sweep.
    cycles : int
    discard : int
        Cycles to play before those, marked as not counting.
    shape : str
        "triangle" or "sine".
    md : dict, optional
    """
    md = described("radial_sweep", locals())
    tip = size(amplitude, "amplitude")
    method = Method.choose(magnet, 4 * tip, rate)
    if shape == "triangle":
        path = geometry.cycled(direction, offset, (0, tip, -tip), cycles, discard, method.pace)
    elif shape == "sine":
        path = geometry.sine(direction, offset, tip, cycles, discard, method.pace)
    else:
        raise RefusedError(f"shape is {shape!r}; choose 'triangle' or 'sine'.")
    return (yield from method.run(detectors, [path], md))


@plan
def circular_sweep(
    detectors: Sequence[Any],
    magnet: Magnet,
    normal: Vector,
    amplitude: float,
    *,
    offset: Vector = (0, 0, 0),
    start: Vector | None = None,
    rate: float | None = None,
    cycles: int = 1,
    discard: int = 0,
    md: Metadata = None,
) -> MsgGenerator[str]:
    """Turn the field round a circle, right-handed about its normal: a rotating field.

    Parameters
    ----------
    detectors : list
        Signals on the magnet's clock, which are recorded sample for sample, and any flyers.
    magnet : Hexapole
    normal : vector
        Of any length. Reverse it to turn the other way.
    amplitude : float
        The radius, in mT.
    offset : vector
        The centre, in mT.
    start : vector, optional
        The direction from the centre, projected onto the plane, in which each cycle starts and
        ends. By default x, or y if the normal lies along x. A straight lead-in goes there first.
    rate : float, optional
        mT/s along the circle. By default 140, or less for a small circle.
    cycles : int
    discard : int
        Cycles to play before those, marked as not counting.
    md : dict, optional
    """
    md = described("circular_sweep", locals())
    radius = size(amplitude, "amplitude")
    method = Method.choose(magnet, math.tau * radius, rate)
    path = geometry.circle(normal, offset, radius, start, cycles, discard, method.pace)
    return (yield from method.run(detectors, [path], md))
