"""Hysteresis loops, minor loops and reversal curves. Each is swept or, given a `step`, stepped."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from bluesky.utils import MsgGenerator, plan

from ..arrays import Array, finite, number, vector
from ..errors import RefusedError
from ..paths import geometry
from ..paths.geometry import SMALLEST, FineRanges
from .measuring import Method, size
from .metadata import described
from .protocols import Magnet, Metadata, PerStep, Vector

MAX_LOOPS = 10_000


@plan
def hysteresis_loop(
    detectors: Sequence[Any],
    magnet: Magnet,
    direction: Vector,
    amplitude: float,
    *,
    bias: Vector = (0, 0, 0),
    cycles: int = 1,
    discard: int = 0,
    fine: FineRanges = (),
    rate: float | None = None,
    step: float | None = None,
    settle: float | None = None,
    per_step: PerStep = None,
    md: Metadata = None,
) -> MsgGenerator[str]:
    """Measure a loop from +amplitude to −amplitude and back, along any direction.

    Parameters
    ----------
    detectors : list
        For a sweep, signals on the magnet's clock and flyers. With a `step`, any detectors.
    magnet : Hexapole
    direction : vector
        Of any length.
    amplitude : float
        In mT. The loop starts and ends at +amplitude.
    bias : vector
        A steady field to add, in mT.
    cycles : int
        Repeats that count.
    discard : int
        Cycles to go round before those, to condition the sample.
    fine : list
        Ranges (low, high, step) in mT from the bias, to measure more finely. For a sweep, the
        third number is the rate there, in mT/s.
    rate : float, optional
        In mT/s. By default 140 for a sweep (less for a small one), and the magnet's own for steps.
    step : float, optional
        Stop and read the detectors at most this many mT apart, instead of sweeping.
    settle : float, optional
        Seconds to wait at each point.
    per_step : callable, optional
        Bluesky's hook, ``per_step(detectors, step, pos_cache)``.
    md : dict, optional
    """
    md = described("hysteresis_loop", locals())
    tip = size(amplitude, "amplitude")
    method = Method.choose(magnet, 4 * tip, rate, step, settle, per_step)
    turns, ranges = (tip, -tip), method.fine(fine)
    path = geometry.cycled(
        direction, vector(bias, "bias"), turns, cycles, discard, method.pace, ranges
    )
    return (yield from method.run(detectors, [path], md))


@plan
def minor_loops(
    detectors: Sequence[Any],
    magnet: Magnet,
    direction: Vector,
    saturation: float,
    ranges: Sequence[tuple[float, float]],
    *,
    bias: Vector = (0, 0, 0),
    cycles: int = 1,
    discard: int = 0,
    rate: float | None = None,
    step: float | None = None,
    settle: float | None = None,
    per_step: PerStep = None,
    md: Metadata = None,
) -> MsgGenerator[str]:
    """For each (low, high) in `ranges`: saturate, then cycle between the two, in mT.

    Each loop starts and ends at the end of its range that is further from `saturation`, which is
    a signed field in mT. The other parameters are those of `hysteresis_loop`.
    """
    md = described("minor_loops", locals())
    top = number(saturation, "saturation", "mT")
    ends = listed(ranges, "ranges", "mT", (2,))
    widths = [size(high - low, f"The width of ({low:g}, {high:g})") for low, high in ends]
    method = Method.choose(magnet, 2 * min(widths), rate, step, settle, per_step)
    paths = []
    for pair in ends.tolist():
        far, near = pair if top > 0 else pair[::-1]
        size((top - far) * np.sign(top), f"The distance from {far:g} mT to saturation")
        paths.append(
            geometry.cycled(
                direction,
                vector(bias, "bias"),
                (far, near),
                cycles,
                discard,
                method.pace,
                (),
                [top],
            )
        )
        method.pace.check_size(sum(len(path.field) for path in paths))
    return (yield from method.run(detectors, paths, md))


@plan
def reversal_curves(
    detectors: Sequence[Any],
    magnet: Magnet,
    direction: Vector,
    saturation: float,
    reversals: Sequence[float],
    *,
    bias: Vector = (0, 0, 0),
    rate: float | None = None,
    step: float | None = None,
    settle: float | None = None,
    per_step: PerStep = None,
    md: Metadata = None,
) -> MsgGenerator[str]:
    """First-order reversal curves: from saturation to each reversal field, then measured back.

    `saturation` and `reversals` are signed fields in mT. The other parameters are those of
    `hysteresis_loop`.
    """
    md = described("reversal_curves", locals())
    top = number(saturation, "saturation", "mT")
    fields = listed(reversals, "reversals", "mT")
    depths = (top - fields) * np.sign(top)
    if depths.min() < SMALLEST:
        raise RefusedError(
            f"The reversal field {fields[depths.argmin()]:g} mT is not short of saturation, "
            f"which is {top:g} mT."
        )
    method = Method.choose(magnet, 25 * depths.min(), rate, step, settle, per_step)
    method.pace.check_size(2 * depths.sum() / method.pace.step)
    cycle, discard = np.array([-1.0, 0.0]), np.array([1.0, 0.0])
    paths = [
        geometry.zigzag(
            direction,
            vector(bias, "bias"),
            np.array([top, field, top]),
            cycle,
            discard,
            method.pace,
        )
        for field in fields
    ]
    for path, field in zip(paths, fields.tolist(), strict=True):
        path.about["reversal"] = field
    return (yield from method.run(detectors, paths, md))


def listed(values: Any, name: str, unit: str, each: tuple[int, ...] = ()) -> Array:
    """One or more numbers, or rows of the shape `each`."""
    array = finite(values, name, unit)
    if array.ndim != 1 + len(each) or array.shape[1:] != each or not 0 < len(array) <= MAX_LOOPS:
        items = f"lists of {each[0]} numbers" if each else "numbers"
        raise RefusedError(
            f"{name} has shape {array.shape}; give a list of 1 to {MAX_LOOPS:,} {items} in {unit}."
        )
    return array
