"""The magnet seen through one coordinate, or through one system of them."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from bluesky.protocols import Location

from ..arrays import vector
from ..control.coordinates import UNITS, Field, SphericalField
from .positioner import Positioner
from .status import MotionStatus

if TYPE_CHECKING:
    from .hexapole import Hexapole


class _View(Positioner):
    """Moves and reads through the magnet.

    A stock scan reads only what it moves, so a view's readings carry the magnet's whole state.
    They do so under the view's own name, so that two views can be read together.
    """

    coordinates: tuple[str, ...]

    def __init__(self, *args: Any, parent: Hexapole, **kwargs: Any) -> None:
        self.magnet = parent
        super().__init__(*args, parent=parent, **kwargs)

    def named(self, value: Any) -> dict[str, Any]:
        """A target of this view's, as one of the magnet's."""
        raise NotImplementedError

    def check_value(self, value: Any) -> None:
        self.magnet.check_value(self.named(value))

    def read(self) -> dict[str, Any]:
        return self.magnet.readout.read(self, self.coordinates)

    def describe(self) -> dict[str, Any]:
        return self.magnet.readout.describe(self.name, self.coordinates)

    def read_configuration(self) -> dict[str, Any]:
        return self._under_own_name(self.magnet.read_configuration())

    def describe_configuration(self) -> dict[str, Any]:
        return self._under_own_name(self.magnet.describe_configuration())

    @property
    def hints(self) -> dict[str, list[str]]:
        return {"fields": [f"{self.magnet.name}_{name}" for name in self.coordinates]}

    @property
    def egu(self) -> str:
        return ", ".join(dict.fromkeys(UNITS[name] for name in self.coordinates))

    @property
    def moving(self) -> bool:
        return self.magnet.moving

    # Axes move together, so they share the magnet's.

    @property
    def timeout(self) -> float | None:
        timeout: float | None = self.magnet.timeout
        return timeout

    @timeout.setter
    def timeout(self, seconds: float | None) -> None:
        self.magnet.timeout = seconds

    @property
    def settle_time(self) -> float:
        return float(self.magnet.settle_time.get())

    @settle_time.setter
    def settle_time(self, seconds: float) -> None:
        self.magnet.settle_time.put(seconds)

    def stop(self, *, success: bool = False) -> None:
        self.magnet.stop(success=success)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    def _start(self, target: Any, **options: Any) -> MotionStatus:
        return self.magnet.set(self.named(target), **options)

    def _under_own_name(self, entries: dict[str, Any]) -> dict[str, Any]:
        return {self.name + key.removeprefix(self.magnet.name): v for key, v in entries.items()}


class Axis(_View):
    """One coordinate of the field. Moving it keeps the setpoints of the others in its system."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.coordinates = (self.attr_name,)

    @property
    def position(self) -> float:
        """As estimated from the probes."""
        return self.magnet.readout.coordinates()[self.attr_name]

    @property
    def limits(self) -> tuple[float, float]:
        """With the other coordinates at zero."""
        if self.egu != "mT":
            return (-math.inf, math.inf)
        region = self.magnet.safe_region
        most = min(
            self.magnet.max_field.get(), math.inf if region.magnitude is None else region.magnitude
        )
        low, high = (
            region.bounds(self.attr_name) if self.attr_name in Field._fields else (-most, most)
        )
        return (0.0 if self.attr_name == "magnitude" else max(low, -most), min(high, most))

    def locate(self) -> Location[float]:
        return {"setpoint": self.magnet.setpoints()[self.attr_name], "readback": self.position}

    def named(self, value: Any) -> dict[str, Any]:
        return {self.attr_name: value}


class System(_View):
    """Three axes that move as one.

    Bluesky merges moves of axes whose parent looks like a pseudo-positioner. It also takes that
    parent's `position` as the start of relative moves, so here that is the setpoint: starting
    from the estimate would let its noise creep into the setpoints.
    """

    RealPosition = tuple
    real_positioners = ()

    def adopt(self, position_type: type[Field | SphericalField]) -> None:
        self._position_type = position_type
        self.coordinates = self.component_names = position_type._fields
        self.pseudo_positioners = tuple(getattr(self.magnet, name) for name in self.coordinates)
        for axis in self.pseudo_positioners:
            axis._parent = self
            setattr(self, axis.attr_name, axis)

    @property
    def position(self) -> Field | SphericalField:
        setpoints = self.magnet.setpoints()
        return self._position_type._make(setpoints[name] for name in self.coordinates)

    def named(self, value: Any) -> dict[str, Any]:
        if isinstance(value, dict):
            return value
        return dict(zip(self.coordinates, vector(value, "The target").tolist(), strict=True))
