"""Where an eigenproblem lives: its quadrature, the network's inputs and the trial function's shape.

Lengths are in defect radii. Nothing here depends on the tags, so each grid is built once.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy.special import roots_legendre

from ..arrays import Array, count
from ..errors import RefusedError

REACH = 1e4
"""Where an unbounded domain is cut off. The weakest planar mode is then wrong by 1/(4 REACH²)."""


class Terms(NamedTuple):
    """What a domain puts into the trial function, at each point.

    With N and M the network's outputs for `inputs`, φ = factor · exp(−N − r0 · tail · softplus(M)).
    """

    inputs: Any
    factor: Any
    tail: Any


class Grid(NamedTuple):
    """Points with their quadrature weights. `slopes` has an entry for each coordinate."""

    radius: Any
    weights: Any
    terms: Terms
    slopes: tuple[Terms, ...]


class Domain(ABC):
    """A region of space, with the symmetry that the lowest mode has there."""

    plain: ClassVar[bool] = False
    """Whether the trial function is just factor · N, as in the paper."""

    @abstractmethod
    def quadrature(self, refine: int, skew: float) -> tuple[Array, Array]:
        """Points (n, coordinates) and weights.

        `refine` multiplies their number along each axis. `skew`, between −1 and 1, slides them
        without spoiling the rule.
        """

    @abstractmethod
    def terms(self, points: Any) -> Terms:
        """The trial function's terms. They must be analytic, for `points` may be complex."""

    def stretch(self, tags: dict[str, Array]) -> list[Any]:
        """How far one unit of each coordinate reaches in space."""
        return [1.0]

    def points(self, position: Array) -> Array:
        """A user's positions, with a last axis for the coordinates."""
        return position[..., None]

    def at(self, points: Array, weights: Any = None) -> Grid:
        """The grid on any points."""
        # A complex step differentiates exactly, so no domain has to spell out its derivatives.
        step = 1e-30
        slopes = tuple(
            Terms(*(term.imag / step for term in self.terms(points + 1j * step * axis)))
            for axis in np.eye(points.shape[-1])
        )
        return Grid(np.linalg.norm(points, axis=-1), weights, self.terms(points), slopes)


@cache
def grid(domain: Domain, refine: int) -> Grid:
    return domain.at(*domain.quadrature(refine, 0))


def with_coordinates(position: Array, coordinates: int) -> Array:
    if position.shape[-1:] != (coordinates,):
        raise RefusedError(
            f"position has shape {position.shape}; its last axis must hold {coordinates} numbers."
        )
    return position


_legendre = cache(roots_legendre)


def _gauss(nodes: int, end: float, skew: float) -> tuple[Array, Array]:
    points, weights = _legendre(nodes)
    # Up to half the gap between two nodes, either way.
    slide = skew * np.pi / (2 * nodes + 8)
    points, weights = points + slide * (1 - points**2), weights * (1 - 2 * slide * points)
    return (points + 1) * end / 2, weights * end / 2


def _radii(inside: int, outside: int, first_step: float, skew: float) -> tuple[Array, Array]:
    """Two Gauss rules that meet at r = 1, the outer one ever sparser."""
    near, near_weights = _gauss(inside, 1, skew)
    angle, weights = _gauss(outside, math.asinh(REACH / first_step), skew)
    far, far_weights = 1 + first_step * np.sinh(angle), first_step * np.cosh(angle) * weights
    return np.concatenate([near, far]), np.concatenate([near_weights, far_weights])


def _either_side(radius: Any) -> tuple[Any, Any]:
    """One variable that moves inside r = 1 and one outside, so φ may have a kink there."""
    inside = radius.real < 1
    return np.where(inside, radius**2, 1), np.where(inside, 1, radius)


@dataclass(frozen=True)
class Interval(Domain):
    """0 < x < 1, with φ = 0 at both ends."""

    def quadrature(self, refine: int, skew: float) -> tuple[Array, Array]:
        points, weights = _gauss(32 * refine, 1, skew)
        return points[:, None], weights

    def points(self, position: Array) -> Array:
        return np.clip(position, 0, 1)[..., None]

    def terms(self, points: Any) -> Terms:
        x = points[..., 0]
        return Terms(2 * points - 1, 4 * x * (1 - x), np.zeros_like(x))


@dataclass(frozen=True)
class Radial(Domain):
    """All of space, round a defect that depends only on the distance r from its middle.

    Parameters
    ----------
    dimensions
        1 for a plane, 2 for a wire, 3 for a ball.
    sharp
        Whether the exchange constant jumps at r = 1. No coefficient may jump anywhere else.
    nodes
        Quadrature nodes in training. A profile with fine structure needs more.
    """

    dimensions: int
    sharp: bool = False
    nodes: int = 56

    def __post_init__(self) -> None:
        count(self.dimensions, "dimensions", 1, 3)
        count(self.nodes, "nodes", 8, 1000)

    def quadrature(self, refine: int, skew: float) -> tuple[Array, Array]:
        inside = self.nodes // 4
        first_step = 0.1 if self.sharp else 0.5
        radius, weights = _radii(inside * refine, (self.nodes - inside) * refine, first_step, skew)
        shell = (2, 2 * np.pi * radius, 4 * np.pi * radius**2)[self.dimensions - 1]
        return radius[:, None], weights * shell

    def terms(self, points: Any) -> Terms:
        radius = points[..., 0] * np.sign(points[..., 0].real)
        # Far from any defect, a mode falls as exp(−κr) times this power of r.
        power = (1 - self.dimensions) / 2
        if self.sharp:
            inner, outer = _either_side(radius)
            return Terms(np.stack([2 * inner - 1, 1 - 2 / outer], -1), outer**power, outer - 1)
        rounded = np.sqrt(1 + radius**2)
        return Terms((2 / rounded - 1)[..., None], rounded**power, rounded - 1)


@dataclass(frozen=True)
class Spheroid(Domain):
    """All of space round a sharp spheroid, whose length over its width is the tag `aspect`.

    The coordinates, across and along its axis, are squeezed until it is the unit ball. They keep
    volumes, so r0 is the radius of the ball that is as large.
    """

    def quadrature(self, refine: int, skew: float) -> tuple[Array, Array]:
        radius, radial_weights = _radii(8 * refine, 30 * refine, 0.1, skew)
        polar, polar_weights = _gauss(7 * refine, np.pi / 2, skew)
        points = radius[:, None, None] * np.stack([np.sin(polar), np.cos(polar)], -1)
        weights = 4 * np.pi * np.outer(radius**2 * radial_weights, np.sin(polar) * polar_weights)
        return points.reshape(-1, 2), weights.ravel()

    def terms(self, points: Any) -> Terms:
        radius = np.sqrt((points**2).sum(-1))
        inner, outer = _either_side(radius)
        polar = (points[..., 1] ** 2 - points[..., 0] ** 2) / outer**2
        inputs = np.stack([2 * inner - 1, 1 - 2 / outer, polar], -1)
        return Terms(inputs, 1 / outer, outer - 1)

    def points(self, position: Array) -> Array:
        return with_coordinates(position, 2)

    def stretch(self, tags: dict[str, Array]) -> list[Any]:
        return [tags["aspect"] ** (-1 / 3), tags["aspect"] ** (2 / 3)]
