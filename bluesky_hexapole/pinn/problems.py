"""Families of eigenproblems −∇·(p∇φ) + qφ = h w φ, each given by coefficients, domain and tags."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ..arrays import Array, finite, number
from ..errors import RefusedError
from .domains import Domain, Interval, Radial, Spheroid

Tags = dict[str, Array]


@dataclass(frozen=True)
class Tag:
    """The range of one parameter. With `log`, equal ratios get equal shares of the training."""

    low: float
    high: float
    log: bool = False

    def __post_init__(self) -> None:
        low, high = (number(end, "a tag's end", "dimensionless") for end in (self.low, self.high))
        if low >= high or (self.log and low <= 0):
            raise RefusedError(f"{self} must rise from low to high, and with log lie above 0.")

    def scaled(self, value: Array) -> Array:
        """`value` as the network sees it, from −1 to 1."""
        if self.log:
            return np.asarray(2 * np.log(value / self.low) / math.log(self.high / self.low) - 1)
        return 2 * (value - self.low) / (self.high - self.low) - 1

    def at(self, fraction: Array) -> Array:
        """The value that lies `fraction` of the way up the range."""
        if self.log:
            return self.low * (self.high / self.low) ** fraction
        return self.low + (self.high - self.low) * fraction


class Cases(NamedTuple):
    """Members of a family on a grid. Every array leads with the axes (case, point)."""

    scaled_tags: Any
    size: Any
    p: tuple[Any, ...]
    """One for each coordinate."""
    q: Any
    w: Any


@dataclass(frozen=True)
class Problem:
    """A family of eigenproblems −∇·(p∇φ) + qφ = h w φ.

    Parameters
    ----------
    name
        Stored with the weights and the results.
    domain
        Where φ lives.
    tags
        The range of each parameter that picks a member of the family.
    coefficients
        ``coefficients(r, **tags)`` returns p, q and w. It is written in NumPy: r, the distance
        from the origin, and the tags are arrays that broadcast together.
    """

    name: str
    domain: Domain
    tags: Mapping[str, Tag]
    coefficients: Callable[..., tuple[Any, Any, Any]]

    ceiling: ClassVar[float] = math.inf
    """No eigenvalue lies above this."""

    def spread(self, fractions: Array) -> Tags:
        """Tags from points (n, tags) of the unit cube."""
        return {name: tag.at(fractions[:, i]) for i, (name, tag) in enumerate(self.tags.items())}

    def checked(self, tags: Mapping[str, Any]) -> Tags:
        """`tags` as arrays of one shape, all within their ranges."""
        if set(tags) - set(self.tags):
            given = ", ".join(tags)
            raise RefusedError(f"{self.name} takes {self.ranges()}; it was given {given}.")
        if missing := [name for name in self.tags if name not in tags]:
            raise RefusedError(f"{self.name} also needs {self.ranges(missing)}.")
        values = [finite(tags[name], name, "dimensionless") for name in self.tags]
        for (name, tag), value in zip(self.tags.items(), values, strict=True):
            # A size in nm, or 2**0.5, may round to just past the end.
            slack = 1e-12 * (tag.high - tag.low)
            outside = value[(value < tag.low - slack) | (value > tag.high + slack)]
            if outside.size:
                raise RefusedError(
                    f"{name} is {outside[0]:.8g}; the {self.name} network is trained from "
                    f"{tag.low:.8g} to {tag.high:.8g} and does not extrapolate."
                )
        try:
            return dict(zip(self.tags, np.broadcast_arrays(*values), strict=True))
        except ValueError:
            shapes = ", ".join(f"{n} {v.shape}" for n, v in zip(self.tags, values, strict=True))
            raise RefusedError(f"The tags' shapes do not broadcast: {shapes}.") from None

    def ranges(self, names: Iterable[str] = ()) -> str:
        """The tags and their ranges in words: all of them, or those named."""
        tags = {name: self.tags[name] for name in names or self.tags}
        words = (f"{name} ({tag.low:.4g} to {tag.high:.4g})" for name, tag in tags.items())
        return ", ".join(words) or "no tags"

    def cases(self, tags: Tags, radius: Array) -> Cases:
        """The members that the flat arrays `tags` pick, at each `radius`."""
        columns = {name: values[:, None] for name, values in tags.items()}
        scaled = [tag.scaled(columns[name]) for name, tag in self.tags.items()]
        scaled_tags = np.stack(scaled, -1) if scaled else np.zeros((1, 1, 1))
        size = self.size(columns) + np.zeros((len(scaled_tags), 1))
        # Far out, profiles like 1/cosh(r) overflow on their way to a correct 0.
        with np.errstate(over="ignore"):
            values = self.coefficients(radius, **columns)
        if not isinstance(values, tuple | list) or len(values) != 3:
            raise RefusedError(f"The coefficients of {self.name} must return a tuple of three.")
        p, q, w, *_ = np.broadcast_arrays(*values, size, radius)
        along = tuple(p / (size * stretch) ** 2 for stretch in self.domain.stretch(columns))
        return Cases(scaled_tags, size, along, q.astype(float), w.astype(float))

    def size(self, tags: Tags) -> Any:
        """The domain's unit of length, in the equation's."""
        return 1.0


@dataclass(frozen=True)
class Defect(Problem):
    """A family of defects in a magnet, whose lowest eigenvalue is the nucleation field over 2K/Ms.

    ``coefficients(r, **tags)`` returns a, k and m: the exchange constant, the anisotropy and the
    magnetisation at r defect radii from the middle, each relative to the host's, so 1 far away.
    The tag `r0` is the defect's radius in units of √(A/K).
    """

    ceiling: ClassVar[float] = 1.0

    def __post_init__(self) -> None:
        if "r0" not in self.tags or self.tags["r0"].low <= 0:
            raise RefusedError(f"{self.name} needs a tag r0, its radius, with a range above 0.")

    def size(self, tags: Tags) -> Any:
        return tags["r0"]


def _string(x: Array) -> tuple[Any, Any, Any]:
    return 1, 0, 1


def _layer(z: Array, r0: Array, dk: Array, m: Any = 1, a: Any = 1) -> tuple[Any, Any, Any]:
    share = 1 / np.cosh(z) ** 2
    return 1 + (a - 1) * share, 1 - dk * share, 1 + (m - 1) * share


def _inclusion(r: Array, m: Array, a: Array, **shape: Array) -> tuple[Any, Any, Any]:
    inside = r < 1
    return np.where(inside, a, 1), np.where(inside, 0, 1), np.where(inside, m, 1)


_RADIUS = {"r0": Tag(1, 10, log=True)}
_DIP = _RADIUS | {"dk": Tag(0, 1)}
_SOFT = _RADIUS | {"m": Tag(1, math.sqrt(2)), "a": Tag(1, 2)}

PROBLEMS: dict[str, Problem] = {
    problem.name: problem
    for problem in (
        Problem("toy", Interval(), {}, _string),
        Defect("planar", Radial(1), _DIP, _layer),
        Defect("sphere", Radial(3, sharp=True), _SOFT, _inclusion),
        Defect(
            "grain_boundary",
            Radial(1),
            _DIP | {"m": Tag(0.5, 1.5), "a": Tag(0.25, 2, log=True)},
            _layer,
        ),
        Defect("spheroid", Spheroid(), _SOFT | {"aspect": Tag(1 / 3, 3, log=True)}, _inclusion),
    )
}
"""The problems whose weights ship with the package."""


def problem_named(problem: str | Problem) -> Problem:
    if isinstance(problem, Problem):
        return problem
    if not isinstance(problem, str) or problem not in PROBLEMS:
        raise RefusedError(f"{problem!r} is no problem of ours; choose {', '.join(PROBLEMS)}.")
    return PROBLEMS[problem]
