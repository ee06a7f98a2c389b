"""Paths for degaussing, calibrating and testing a magnet.

Each is an (N, 3) array of samples at equal times. It leaves out the point that it starts from.
"""

import math
from collections.abc import Callable
from functools import partial
from itertools import cycle, pairwise

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Array, count, number

DEGAUSS_CYCLES = 40

Piece = Callable[[Array, float, np.random.Generator], Array]
"""Draws part of a wander, given where that has got to and the step to take."""


def fibonacci_directions(n: int) -> Array:
    """`n` unit vectors spread evenly over the sphere, from +z down to −z."""
    index = np.arange(count(n, "the number of directions", 1, 100_000))
    z = 1 - (2 * index + 1) / n
    azimuth = index * math.pi * (3 - math.sqrt(5))
    return np.column_stack([np.sqrt(1 - z**2) * f(azimuth) for f in (np.cos, np.sin)] + [z])


def outermost(points: Array) -> Array:
    """Those of `points` that lie furthest along each of some hundred directions."""
    points = points[:: 1 + len(points) // 2_000_000]
    ways = fibonacci_directions(400)
    tops = [
        part[(ways @ part.T).argmax(axis=1)]
        for part in np.array_split(points, 1 + len(points) // 2000)
    ]
    best = np.einsum("pwk,wk->pw", tops, ways).argmax(axis=0)
    return np.unique(np.array(tops)[best, np.arange(len(ways))], axis=0)


def enclosed_radius(points: Array) -> float:
    """The radius of the largest ball about zero inside the hull of `points`; below 0 if none."""
    from scipy.spatial import ConvexHull  # slow to import

    return float(-ConvexHull(points, qhull_options="QJ").equations[:, 3].max())


def along(corners: ArrayLike, step: float) -> Array:
    """Straight legs through `corners`, in steps of at most `step`, with every corner a sample."""
    legs = [
        np.linspace(start, end, 1 + max(math.ceil(np.linalg.norm(end - start) / step), 1))[1:]
        for start, end in pairwise(np.asarray(corners, float))
    ]
    return np.vstack(legs)


def degauss_waveform(
    start_drive: ArrayLike,
    amplitude: ArrayLike,
    dt: float,
    centre: ArrayLike = (0, 0, 0),
    cycles: int = DEGAUSS_CYCLES,
    slew: float = 40.0,
) -> Array:
    """A drive that swings all coils together, less each time, and comes to rest at `centre`.

    Parameters
    ----------
    start_drive, centre : (3,)
        In V.
    amplitude : number or (3,)
        Of the first swing about `centre`, in V. Iron keeps a share of each decrement, so the
        swings fall as a parabola: evenly at first, and most gently where they are quick.
    dt
        Seconds between samples.
    cycles
        How many swings each way.
    slew
        The fastest that any coil's drive changes, in V/s.
    """
    swings = 2 * count(cycles, "cycles", 1, 1000)
    dt, slew = number(dt, "dt", "s", low=1e-6), number(slew, "slew", "V/s", low=1e-3)
    start, centre = np.asarray(start_drive, float), np.asarray(centre, float)
    sizes = np.linspace(1, 0, swings + 1) ** 2 * (-1) ** np.arange(swings + 1)
    tips = centre + np.outer(sizes, np.broadcast_to(amplitude, 3))
    legs = []
    for before, after in pairwise([start, *tips]):
        # Eddy currents would smother the last, small swings if those kept up the full speed.
        seconds = max(math.pi / 2 * abs(after - before).max() / slew, 0.06)
        phase = np.linspace(0, math.pi, 1 + max(math.ceil(seconds / dt), 3))[1:, None]
        legs += [after + (before - after) * (1 + np.cos(phase)) / 2]
    return np.vstack(legs)


def shell(start: Array, step: float) -> Array:
    """A spiral over the unit sphere, whose turns enclose a ball of radius 0.95."""
    polar = np.linspace(0, math.pi, 400)[:, None]
    spiral = np.hstack([np.sin(polar) * f(11 * polar) for f in (np.cos, np.sin)] + [np.cos(polar)])
    return np.vstack([along([start, spiral[0]], step), _curve(spiral, step)])


def wander(
    samples: int, step: float, random: np.random.Generator, coils: Array | None = None
) -> Array:
    """About `samples` points that fill the unit ball with every kind of motion, from 0 back to 0.

    `step` is the usual distance between them; speeds vary from 1 to 2.8 times that. The rows of
    `coils` are the unit vectors along which single coils act, by default the axes.
    """
    # Only now is the iron fresh, so first come loops that each reach further than the last.
    tips = [sign * size * _direction(random) for size in (0.1, 0.25, 0.45, 0.7) for sign in (1, -1)]
    pieces = [along([np.zeros(3), *tips], 1.5 * step)]
    coils = np.eye(3) if coils is None else coils
    orders = cycle(np.roll(coils, n, axis=0) for n in range(3))

    def spare(here: Array, pace: float, random: np.random.Generator) -> Array:
        return _spare_first_coil(next(orders), here, pace, random)

    stops: Piece = partial(_stops, round(0.15 / step))
    dither: Piece = partial(_dither, coils, 1.5 * step)
    moves = cycle((_loop, _minor_loops, _jiggle, stops, _arc, _jiggle, _loop, stops, spare, dither))
    paces = cycle((2.8, 2.8, 1.8, 2.8, 2.4, 2.8, 1.0))
    while (left := samples - sum(map(len, pieces))) > 0:
        piece = next(moves)(pieces[-1][-1], step * next(paces), random)
        piece /= np.maximum(np.linalg.norm(piece, axis=1), 1)[:, None]
        hold = np.repeat(piece[-1:], round(0.25 / step) * (random.uniform() < 0.2), axis=0)
        pieces.append(np.vstack([piece, hold])[:left])
    path = np.vstack(pieces)
    way_home = np.linalg.norm(path, axis=1) / (2 * step) + 1
    last = np.flatnonzero(np.arange(len(path)) + way_home < max(samples, 1 + way_home[0]))[-1]
    return np.vstack([path[: last + 1], along([path[last], np.zeros(3)], 2 * step)])


def _spare_first_coil(coils: Array, here: Array, step: float, random: np.random.Generator) -> Array:
    """Sweep two coils while the first only trembles, as it does in a sweep across its axis.

    Whether such small loops make a pole creep depends on the iron, and shows nowhere else.
    """
    size, phase = random.uniform(0.25, 0.7), random.uniform(0, 2 * math.pi, 2)
    angle = np.linspace(0, 2 * math.pi * random.uniform(2, 3.5), 1000)[:, None]
    tremble = np.exp(random.uniform(*np.log([0.002, 0.06]))) * np.sin(angle * random.choice([1, 3]))
    spared = random.uniform(-0.65, 0.65) * random.uniform() + tremble
    swept = size * np.sin(angle + phase) * random.uniform(0.3, 1, 2)
    curve = np.hstack([spared, swept]) @ coils
    return np.vstack([along([here, curve[0]], step), _curve(curve, step)])


def _dither(
    coils: Array, pace: float, here: Array, step: float, random: np.random.Generator
) -> Array:
    """Go somewhere, then shake every coil a little, until iron that creeps has done so."""
    place, size = _point(random, 0.9), 0.07 * np.exp(random.uniform(-0.5, 0.5))
    shake = size * random.choice([1, -1], 3) * random.uniform(0.5, 1, 3) @ coils
    tips = place + np.outer((1, 0) * 5, shake)
    return np.vstack([along([here, place], step), along([place, *tips], pace)])


def _direction(random: np.random.Generator) -> Array:
    way = random.normal(size=3)
    return way / math.hypot(*way)


def _point(random: np.random.Generator, radius: float = 1.0) -> Array:
    return _direction(random) * radius * math.cbrt(random.uniform())


def _curve(points: Array, step: float) -> Array:
    """A finely drawn curve, resampled in equal steps of at most `step`."""
    distance = np.append(0, np.cumsum(np.linalg.norm(np.diff(points, axis=0), axis=1)))
    places = np.linspace(0, distance[-1], 1 + max(math.ceil(distance[-1] / step), 1))[1:]
    return np.column_stack([np.interp(places, distance, column) for column in points.T])


def _ring(radius: float, turns: float, random: np.random.Generator) -> Array:
    first, angle = _direction(random), np.linspace(0, 2 * math.pi * turns, 2000)[:, None]
    second = np.cross(first, _direction(random))
    ring: Array = np.cos(angle) * first + np.sin(angle) * second / np.linalg.norm(second)
    return radius * ring


def _stops(hold: int, here: Array, step: float, random: np.random.Generator) -> Array:
    """Two long legs with a hold after each. Only a hold tells a lag from the iron's memory."""
    places = [here, *(_direction(random) * random.uniform(0.5, 1.05) for _ in range(2))]
    return _with_holds(places, step, hold)


def _with_holds(places: list[Array], step: float, hold: int) -> Array:
    legs = (along([*leg], step) for leg in pairwise(places))
    return np.vstack([np.pad(leg, ((0, hold), (0, 0)), "edge") for leg in legs])


def _loop(here: Array, step: float, random: np.random.Generator) -> Array:
    tip = _direction(random) * random.uniform(0.15, 1)
    return along([here, tip, -tip, tip * random.uniform(-0.5, 1)], step)


def _arc(here: Array, step: float, random: np.random.Generator) -> Array:
    radius = random.uniform(0.1, 0.9)
    ring = _ring(radius, random.uniform(0.4, 1.2), random) + _point(random, 1 - radius)
    return np.vstack([along([here, ring[0]], step), _curve(ring, step)])


def _jiggle(here: Array, step: float, random: np.random.Generator) -> Array:
    jumps = random.normal(size=(5, 3)) * np.exp(random.uniform(-3.7, -1.6, (5, 1)))
    return along(np.cumsum([here, *jumps], axis=0), step)


def _minor_loops(here: Array, step: float, random: np.random.Generator) -> Array:
    """Several cycles about an offset, over which some iron creeps."""
    size = np.exp(random.uniform(math.log(0.05), math.log(0.4)))
    centre = _direction(random) * random.uniform(0, 1 - size)
    if random.uniform() < 0.6:
        tips = centre + size * np.outer((1, -1) * int(random.integers(2, 5)), _direction(random))
        return along([here, *tips], step)
    ring = centre + _ring(size, random.uniform(1, 2.5), random)
    return np.vstack([along([here, ring[0]], step), _curve(ring, step)])


FAMILIES = ("radial", "offset radial", "circle", "offset circle", "FORC", "random steps")


def family_paths(
    family: str, paths: int, dt: float, max_field: float = 40.0, seed: int = 0
) -> list[Array]:
    """Seeded test paths of one of `FAMILIES`, in mT, at rates from 50 to 280 mT/s.

    The first four are the paper's. Radials come four amplitudes to a direction. Each path starts
    from zero field and returns to it along straight lines, so any can follow any other.
    """
    index = FAMILIES.index(family)
    random, zero = np.random.default_rng([seed, index]), np.zeros(3)
    made = []
    for n in range(paths):
        step = dt * np.exp(random.uniform(math.log(50), math.log(280))) / max_field
        size = random.uniform(0.15, 1)
        if n % 4 == 0 or family != "radial":
            way = _direction(random)
        offset = zero
        if family.startswith("offset"):
            offset = _direction(random) * random.uniform(0.1, 0.5)
            size *= 1 - np.linalg.norm(offset)
        if family.endswith("radial"):
            path = along([zero, *(offset + size * np.outer([0, 1, -1, 0], way)), zero], step)
        elif family.endswith("circle"):
            ring = offset + _ring(size, 1, random)
            lead_in, lead_out = along([zero, ring[0]], step), along([ring[-1], zero], step)
            path = np.vstack([lead_in, _curve(ring, step), lead_out])
        elif family == "FORC":
            tips = [0, 1, 0.6, 1, 0.2, 1, -0.2, 1, -0.6, 1, 0]
            path = along(max(size, 0.4) * np.outer(tips, way), step)
        else:
            places = [zero]
            for reach in np.exp(random.uniform(math.log(0.03), 0, 10)):
                places.append(places[-1] + reach * (_point(random) - places[-1]))
            path = _with_holds([*places, zero], step, max(round(0.05 / dt), 1))
        made.append(max_field * path)
    return made
