"""A field as a vector, and the setpoint in every system of coordinates at once."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, number, vector
from ..errors import RefusedError

CARTESIAN = ("x", "y", "z")
SPHERICAL = ("magnitude", "theta", "phi")
UNITS = dict.fromkeys((*CARTESIAN, "magnitude", "along"), "mT") | {
    "theta": "degree",
    "phi": "degree",
}
NO_DIRECTION = 0.1
"""Below this many mT, a measured field's direction is mostly noise."""


def _add(position: Any, change: Any) -> Any:
    """Add a vector, or a dict of some coordinates, so that relative moves work."""
    if isinstance(change, Mapping):
        change = [change.get(name, 0.0) for name in position._fields]
    return position._make((np.array(position) + vector(change, "The relative move")).tolist())


class Field(NamedTuple):
    """A field in mT. `+` adds vectors."""

    x: float
    y: float
    z: float

    def __add__(self, change: Any) -> Any:
        return _add(self, change)


class SphericalField(NamedTuple):
    """A field's size in mT, and in degrees its angle from +z and its turn from +x towards +y."""

    magnitude: float
    theta: float
    phi: float

    def __add__(self, change: Any) -> Any:
        return _add(self, change)


ZERO = Field(0.0, 0.0, 0.0)


@dataclass(frozen=True)
class Setpoint:
    """A field and its angles, which outlive a visit to zero field or to a pole."""

    field: Field = ZERO
    theta: float = 90.0
    phi: float = 0.0

    def at(self, field: Array, floor: float = 1e-9) -> Setpoint:
        """Another field, with angles as near to these as it allows."""
        x, y, z = field.tolist()
        across = math.hypot(x, y)
        if not math.hypot(across, z) > floor:
            return Setpoint(Field(x, y, z), self.theta, self.phi)
        theta = math.degrees(math.atan2(across, z))
        phi = math.degrees(math.atan2(y, x)) if across > floor else self.phi
        if math.sin(math.radians(self.theta)) < -1e-9:  # the angles were taken past a pole
            theta, phi = -theta, phi + 180 * (across > floor)
        return Setpoint(Field(x, y, z), _nearest(theta, self.theta), _nearest(phi, self.phi))

    def coordinates(self, direction: Array) -> dict[str, float]:
        spherical = SphericalField(math.hypot(*self.field), self.theta, self.phi)
        return self.field._asdict() | spherical._asdict() | {"along": float(direction @ self.field)}

    def agrees(self, names: Sequence[str], direction: Array, other: Setpoint) -> bool:
        """Whether another setpoint has the same values of these coordinates."""
        ours, theirs = self.coordinates(direction), other.coordinates(direction)
        return all(abs(ours[name] - theirs[name]) < 1e-6 for name in names)

    def moved(self, target: Any, direction: Array) -> Setpoint:
        """After a move to a vector, or to a dict of some coordinates of one system."""
        if isinstance(target, SphericalField):
            target = target._asdict()
        if not isinstance(target, Mapping):
            return self.at(vector(target, "The target"))
        if not any(set(target) <= set(system) for system in (CARTESIAN, SPHERICAL, ["along"])):
            raise RefusedError(
                f"The target names {list(target)}; give some of {CARTESIAN}, "
                f"some of {SPHERICAL}, or 'along'."
            )
        before = self.coordinates(direction)
        after = before | {name: number(target[name], name, UNITS[name]) for name in target}
        if "along" in target:
            return self.at(np.array(self.field) + (after["along"] - before["along"]) * direction)
        if set(target) <= set(CARTESIAN):
            return self.at(np.array([after[name] for name in CARTESIAN]))
        size = number(after["magnitude"], "magnitude", "mT", low=0)
        theta, phi = math.radians(after["theta"]), math.radians(after["phi"])
        unit = math.sin(theta) * math.cos(phi), math.sin(theta) * math.sin(phi), math.cos(theta)
        return Setpoint(
            Field._make(size * round(u, 15) for u in unit), after["theta"], after["phi"]
        )


def _nearest(angle: float, reference: float) -> float:
    return reference + math.remainder(angle - reference, 360)
