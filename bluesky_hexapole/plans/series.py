"""Many hysteresis loops in one run. The `loop` column tells them apart."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from bluesky.utils import MsgGenerator, plan

from ..arrays import Array, count, finite
from ..errors import RefusedError
from ..paths import geometry
from ..paths.geometry import FieldPath, FineRanges
from ..paths.training import fibonacci_directions
from .loops import MAX_LOOPS, listed
from .measuring import Method, size
from .metadata import described
from .protocols import Magnet, Metadata, PerStep, Vector


@plan
def loop_series(
    detectors: Sequence[Any],
    magnet: Magnet,
    direction: Vector | Sequence[Vector],
    amplitude: float | Sequence[float],
    *,
    bias: Vector | Sequence[Vector] = (0, 0, 0),
    angles: Sequence[float] | None = None,
    first: int = 0,
    cycles: int = 1,
    discard: int = 0,
    fine: FineRanges = (),
    rate: float | None = None,
    step: float | None = None,
    settle: float | None = None,
    per_step: PerStep = None,
    md: Metadata = None,
) -> MsgGenerator[str]:
    """A `hysteresis_loop` for each of a list of directions, amplitudes or biases.

    Each of the three is one value or a list; lists must be equally long. The field goes straight
    from the end of one loop to the start of the next. `first` is the index of the loop to start
    at, to go on after an interruption. `angles`, in degrees, only label the loops.
    """
    md = described("loop_series", locals())
    lists = {
        "direction": _one_or_many(direction, "direction", "dimensionless", (3,)),
        "amplitude": _one_or_many(amplitude, "amplitude", "mT", ()),
        "bias": _one_or_many(bias, "bias", "mT", (3,)),
    }
    if angles is not None:
        lists["angles"] = listed(angles, "angles", "degree")
    total = max(map(len, lists.values()))
    for name, values in lists.items():
        if len(values) not in (1, total):
            raise RefusedError(f"{name} has {len(values)} values; give one, or all {total}.")
    first = count(first, "first", 0, total - 1)
    shortest = 4 * size(lists["amplitude"].min(), "amplitude")
    method = Method.choose(magnet, shortest, rate, step, settle, per_step)
    paths: list[FieldPath] = []
    samples = 0
    for loop in range(first, total):
        this = {name: values[loop % len(values)] for name, values in lists.items()}
        turns, ranges = (this["amplitude"], -this["amplitude"]), method.fine(fine)
        path = geometry.cycled(
            this["direction"], this["bias"], turns, cycles, discard, method.pace, ranges
        )
        if "angles" in this:
            path.about["angle"] = float(this["angles"])
        paths.append(path)
        method.pace.check_size(samples := samples + len(path.field))
    return (yield from method.run(detectors, paths, md, first))


@plan
def angular_loops(
    detectors: Sequence[Any],
    magnet: Magnet,
    angles: Sequence[float],
    amplitude: float,
    *,
    normal: Vector = (0, 0, 1),
    start: Vector | None = None,
    md: Metadata = None,
    **loop: Any,
) -> MsgGenerator[str]:
    """A `hysteresis_loop` at each angle, in degrees, right-handed about `normal` from `start`.

    0° is by default x, or y if the normal lies along x. Other keywords go to `loop_series`.
    """
    md = described("angular_loops", _spread(locals()))
    directions = geometry.in_plane(
        geometry.plane(normal, start), listed(angles, "angles", "degree")
    )
    return (
        yield from loop_series(
            detectors, magnet, directions.tolist(), amplitude, angles=angles, md=md, **loop
        )
    )


@plan
def sphere_loops(
    detectors: Sequence[Any],
    magnet: Magnet,
    num: int,
    amplitude: float,
    *,
    md: Metadata = None,
    **loop: Any,
) -> MsgGenerator[str]:
    """A `hysteresis_loop` along each of `num` directions, spread evenly over the sphere.

    Other keywords, such as `first`, go to `loop_series`.
    """
    md = described("sphere_loops", _spread(locals()))
    directions = fibonacci_directions(count(num, "num", 1, MAX_LOOPS)).tolist()
    return (yield from loop_series(detectors, magnet, directions, amplitude, md=md, **loop))


def _one_or_many(value: Any, name: str, unit: str, each: tuple[int, ...]) -> Array:
    array = finite(value, name, unit)
    return listed(array[np.newaxis] if array.ndim == len(each) else array, name, unit, each)


def _spread(arguments: dict[str, Any]) -> dict[str, Any]:
    spread: dict[str, Any] = {k: v for k, v in arguments.items() if k != "loop"} | arguments["loop"]
    return spread
