"""The magnet's state as Bluesky readings. docs/reference/data.md describes the keys."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..control.coordinates import CARTESIAN, NO_DIRECTION, UNITS
from ..control.messages import MagnetState
from ..documents import DRIVE, FIELD, HALL, WANTED
from ._runengine import refresh_stored_configuration

if TYPE_CHECKING:
    from .hexapole import Hexapole

COLUMN_UNITS = dict.fromkeys((*WANTED, *FIELD, "uncertainty"), "mT") | dict.fromkeys(
    (*HALL, *DRIVE), "V"
)
TEMPERATURE = ("temperature_a", "temperature_b", "temperature_c")


def number_key(source: str, unit: str) -> dict[str, Any]:
    precision = 5 if unit == "V" else 3
    return {"source": source, "dtype": "number", "shape": [], "units": unit, "precision": precision}


def text_key(source: str) -> dict[str, Any]:
    return {"source": source, "dtype": "string", "shape": []}


class Readout:
    """Reads the magnet for itself or for one of its views, all from one instant."""

    def __init__(self, magnet: Hexapole) -> None:
        self._magnet = magnet
        self.source = f"hexapole:{magnet.prefix or magnet.name}"

    def coordinates(self, state: MagnetState | None = None) -> dict[str, float]:
        """The estimated field, in every coordinate of the sample frame."""
        magnet = self._magnet
        field = (state or magnet.get_state()).field @ magnet.client.limits.frame
        estimate = magnet.setpoint_manager.requested.at(field, NO_DIRECTION)
        return estimate.coordinates(magnet.unit_direction)

    def read(self, reader: Any, coordinates: Sequence[str]) -> dict[str, Any]:
        magnet, now = self._magnet, self._magnet.get_state()
        if record := magnet.setpoint_manager.get_plan_record():
            magnet.setpoint_manager.check_undisturbed(record)
        if magnet.has_been_redefined:
            refresh_stored_configuration(reader)
        estimate = self.coordinates(now)
        values = [*magnet.setpoint, *(estimate[axis] for axis in CARTESIAN)]
        values += [now.uncertainty, *now.hall.tolist(), *now.drive.tolist()]
        state: dict[str, Any] = dict(zip(COLUMN_UNITS, values, strict=True))
        state |= dict(zip(TEMPERATURE, now.temperature.tolist(), strict=True))
        state["hall_path"] = now.hall_path
        readings = self._keyed(reader.name, coordinates, estimate, state)
        timestamp = time.time()
        return {key: {"value": value, "timestamp": timestamp} for key, value in readings.items()}

    def describe(self, reader: str, coordinates: Sequence[str]) -> dict[str, Any]:
        source = self.source
        units = COLUMN_UNITS | dict.fromkeys(TEMPERATURE, "degC")
        state = {name: number_key(source, unit) for name, unit in units.items()}
        axes = {name: number_key(source, unit) for name, unit in UNITS.items()}
        return self._keyed(reader, coordinates, axes, state | {"hall_path": text_key(source)})

    def _keyed(
        self, reader: str, coordinates: Sequence[str], axes: dict[str, Any], state: dict[str, Any]
    ) -> dict[str, Any]:
        name = self._magnet.name
        if reader == name:  # its x, y and z are the field
            state = {key: value for key, value in state.items() if key not in FIELD}
        own = {f"{name}_{axis}": axes[axis] for axis in coordinates}
        return own | {f"{reader}_{key}": value for key, value in state.items()}
