"""The PVs that only the simulator has. docs/reference/simulator.md describes them."""

import operator
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import numpy as np

from bluesky_hexapole.drivers.base import COILS
from bluesky_hexapole.ioc.channels import CallbackChannel, Choice, Double, Integer

from .errors import SimulatorError
from .ioc import PUT_MODES, STATUS_MODES, SimulatedHexapoleIoc
from .iron import Array
from .rig import PROBE_FAULTS

SPEEDS = (1e-3, 1e6)


def validate_range(low: float, high: float, value: float, unit: str = "") -> float:
    if not low <= value <= high:
        raise SimulatorError(f"{value} is outside the range {low:g} to {high:g} {unit}".strip())
    return float(value)


def create_simulator_pvs(ioc: SimulatedHexapoleIoc) -> dict[str, CallbackChannel]:
    def wrap_put(action: Callable[[Any], None]) -> Callable[[Any], Awaitable[None]]:
        """Make an action take effect at the magnet's present time, whatever `Sim:Puts` is."""

        async def handle_put(value: Any) -> None:
            await ioc.prepare_access()
            action(value)
            ioc.wake_clock()

        return handle_put

    rig = ioc.driver.rig
    heating, film = rig.heating, rig.film

    def create_number_pv(
        owner: Any, key: str | int, low: float, high: float, units: str = ""
    ) -> CallbackChannel:
        """A PV for an attribute, or for one element of an array."""
        get: Any = getattr if isinstance(key, str) else operator.getitem
        set_: Any = setattr if isinstance(key, str) else operator.setitem
        put = wrap_put(lambda value: set_(owner, key, validate_range(low, high, value, units)))
        return Double(lambda: float(get(owner, key)), put=put, units=units, precision=4)

    def set_probe_fault(probe: int, choice: int) -> None:
        rig.probe_fault[probe] = PROBE_FAULTS[choice]

    def set_put_mode(choice: int) -> None:
        ioc.put_mode = PUT_MODES[choice]

    def set_status_mode(choice: int) -> None:
        ioc.status_mode = STATUS_MODES[choice]

    def set_reference_removed(removed: int) -> None:
        rig.reference_removed = bool(removed)

    def set_updates_to_drop(count: int) -> None:
        ioc.updates_to_drop = int(validate_range(0, 1e9, count, "updates"))

    def set_axis(axis: Array) -> None:
        if len(axis) != 3 or not 0 < (length := np.linalg.norm(axis)) < np.inf:
            raise SimulatorError(f"the easy axis {axis} must be three finite numbers, not all zero")
        film.axis = np.asarray(axis / length, dtype=float)

    pvs: dict[str, CallbackChannel] = {
        "Speed": create_number_pv(ioc.clock, "speed", *SPEEDS),
        "IdleSpeed": create_number_pv(ioc.clock, "idle_speed", *SPEEDS),
        "Puts": Choice(lambda: ioc.put_mode, put=wrap_put(set_put_mode), enum_strings=PUT_MODES),
        "Status": Choice(
            lambda: ioc.status_mode, put=wrap_put(set_status_mode), enum_strings=STATUS_MODES
        ),
        "DropUpdates": Integer(lambda: ioc.updates_to_drop, put=wrap_put(set_updates_to_drop)),
        "RefRemoved": Integer(
            lambda: int(rig.reference_removed), put=wrap_put(set_reference_removed)
        ),
        "Ambient": create_number_pv(heating, "ambient", -273, 1000, "degC"),
        "Heating": create_number_pv(heating, "rise", 0, 1e6, "K/V^2"),
        "HeatingTime": create_number_pv(heating, "time_constant", 1e-3, 1e9, "s"),
        "Sample:Axis": Double(lambda: film.axis.tolist(), put=wrap_put(set_axis), precision=4),
        "Sample:Switching": create_number_pv(film, "switching", 0, 1000, "mT"),
        "Sample:Spread": create_number_pv(film, "spread", 0, 1000, "mT"),
        "Sample:Bias": create_number_pv(film, "bias", -1000, 1000, "mT"),
        "Kerr:Noise": create_number_pv(film, "noise", 0, 1000),
        "Kerr:Drift": create_number_pv(film, "drift", 0, 1000, "1/s"),
    }
    for n, coil in enumerate(COILS):
        pvs |= {
            f"Gain:{coil}": create_number_pv(rig.gain, n, -10, 10),
            f"SupplyOffset:{coil}": create_number_pv(rig.supply_offset, n, -10, 10, "V"),
            f"Compliance:{coil}": create_number_pv(rig.compliance, n, 0, 1000, "V"),
            f"HallOffset:{coil}": create_number_pv(rig.hall_offset, n, -10, 10, "V"),
            f"Temp:{coil}": create_number_pv(heating.temperature, n, -273, 1000, "degC"),
            f"Probe:{coil}": Choice(
                partial(operator.getitem, rig.probe_fault, n),
                put=wrap_put(partial(set_probe_fault, n)),
                enum_strings=PROBE_FAULTS,
            ),
        }
    return {f"Sim:{name}": pv for name, pv in pvs.items()}
