"""The scalar PVs, for panels, archivers and any EPICS client. See docs/reference/pvs.md."""

import math
from functools import partial
from typing import Any

from caproto import AlarmSeverity, AlarmStatus

from ..arrays import number
from ..control.controller import NO_CLIENT
from ..control.messages import MOVING_STATES, State
from ..drivers.base import COILS
from ..errors import HexapoleError
from .channels import NO_ALARM, Alarm, CallbackChannel, Choice, Double, Integer, Text
from .server import HexapoleIoc

WARNING_MARGIN = 5.0
"""K below the trip temperature from which a coil is in MINOR alarm."""
MAX_FAULT_LENGTH = 512
STATE_ALARM = AlarmStatus.STATE, AlarmSeverity.MAJOR_ALARM
UNDEFINED_ALARM = AlarmStatus.UDF, AlarmSeverity.INVALID_ALARM


def create_scalar_pvs(
    ioc: HexapoleIoc, channel_units: dict[str, str]
) -> dict[str, CallbackChannel]:
    """Return the PVs by name. `channel_units` has the unit of each auxiliary channel."""
    controller = ioc.controller

    def get_trip_alarm() -> Alarm:
        return STATE_ALARM if controller.state == State.TRIPPED else NO_ALARM

    def set_drive_rate(value: float) -> None:
        controller.drive_rate = number(value, "Drive:Rate", "V/s", 1e-3, 1e4)

    async def stop_magnet(_: int) -> None:
        generation = controller.stop_motion(NO_CLIENT).generation
        await ioc.wait_until(
            lambda: controller.state not in MOVING_STATES or ioc.state.generation > generation
        )

    live: dict[str, Any] = {"before_get": ioc.prepare_access}
    pvs: dict[str, CallbackChannel] = {
        "State": Choice(
            lambda: controller.state.name.lower(),
            alarm=get_trip_alarm,
            enum_strings=[state.name.lower() for state in State],
            **live,
        ),
        "Tripped": Integer(
            lambda: int(controller.state == State.TRIPPED), alarm=get_trip_alarm, **live
        ),
        "Underruns": Integer(lambda: controller.underrun_count, **live),
        "Stop": Integer(lambda: 0, put=ioc.wrap_put(stop_magnet, is_always_enabled=True)),
        "Drive:Rate": Double(
            lambda: controller.drive_rate,
            put=ioc.wrap_put(set_drive_rate),
            units="V/s",
            precision=3,
        ),
    }
    for index, name in enumerate(controller.description.auxiliary_channels):
        pvs[name] = _create_mean_pv(ioc, "auxiliary", index, channel_units[name], 4)
    for index in range(controller.description.axis_count):
        pvs |= _create_coil_pvs(ioc, index)
    return pvs | _create_field_pvs(ioc)


def _create_mean_pv(
    ioc: HexapoleIoc, name: str, column: int, units: str, precision: int, **options: Any
) -> CallbackChannel:
    get = partial(ioc.compute_mean, name, column)
    return Double(get, before_get=ioc.prepare_access, units=units, precision=precision, **options)


def _create_coil_pvs(ioc: HexapoleIoc, index: int) -> dict[str, CallbackChannel]:
    controller, description, coil = ioc.controller, ioc.controller.description, COILS[index]

    def get_hall_alarm() -> Alarm:
        if math.isnan(ioc.compute_mean("hall", index)):
            return UNDEFINED_ALARM
        is_in_alarm = ioc.get_latest_block().probe_alarms[index]
        return (AlarmStatus.READ, AlarmSeverity.INVALID_ALARM) if is_in_alarm else NO_ALARM

    def get_supply_alarm() -> Alarm:
        is_in_alarm = ioc.get_latest_block().supply_alarms[index]
        return (AlarmStatus.HWLIMIT, AlarmSeverity.MAJOR_ALARM) if is_in_alarm else NO_ALARM

    def get_temperature() -> float:
        return float(ioc.get_latest_block().temperature[index])

    def get_temperature_alarm() -> Alarm:
        if (excess := get_temperature() - description.trip_temperature) >= 0:
            return AlarmStatus.HIHI, AlarmSeverity.MAJOR_ALARM
        return (
            (AlarmStatus.HIGH, AlarmSeverity.MINOR_ALARM) if excess >= -WARNING_MARGIN else NO_ALARM
        )

    def get_drive_setpoint() -> float:
        target = controller.drive_target
        return float((ioc.get_latest_block().output[-1] if target is None else target)[index])

    async def ramp_drive(volts: float) -> None:
        def has_ended() -> bool:
            target = controller.drive_target
            return bool(target is None or target[index] != volts)

        controller.ramp_drive(index, volts)
        await ioc.wait_until(has_ended)

    pvs: dict[str, CallbackChannel] = {
        f"Temp:{coil}": Double(
            get_temperature,
            before_get=ioc.prepare_access,
            alarm=get_temperature_alarm,
            units="degC",
            precision=1,
        ),
        f"Drive:{coil}_RBV": _create_mean_pv(ioc, "drive", index, "V", 4, alarm=get_supply_alarm),
        f"Drive:{coil}": Double(
            get_drive_setpoint,
            put=ioc.wrap_put(ramp_drive),
            units="V",
            precision=4,
            lower_ctrl_limit=-description.max_drive,
            upper_ctrl_limit=description.max_drive,
        ),
        f"Limit:{coil}": Double(
            partial(controller.user_limit.item, index),
            put=ioc.wrap_put(partial(controller.set_drive_limit, index)),
            units="V",
            precision=3,
        ),
    }
    if description.has_hall_probes:
        pvs[f"Hall:{coil}"] = _create_mean_pv(ioc, "hall", index, "V", 5, alarm=get_hall_alarm)
    return pvs


def _create_field_pvs(ioc: HexapoleIoc) -> dict[str, CallbackChannel]:
    controller, panel = ioc.controller, ioc.panel
    last_fault, rejection, rejection_generation = "", "", -1

    def get_present_fault() -> str:
        """A rejected put counts until the next motion, since many clients drop a put's error."""
        state = ioc.state
        return (
            state.fault
            or (rejection if rejection_generation == state.generation else state.alarm)
            or ""
        )

    def get_fault_text() -> str:
        nonlocal last_fault
        last_fault = get_present_fault() or last_fault
        return last_fault.encode("latin-1", "replace").decode("latin-1")[: MAX_FAULT_LENGTH - 1]

    def get_fault_alarm() -> Alarm:
        if ioc.state.fault or ioc.state.alarm:
            return STATE_ALARM
        return (AlarmStatus.WRITE, AlarmSeverity.MINOR_ALARM) if get_present_fault() else NO_ALARM

    def get_field_alarm() -> Alarm:
        return UNDEFINED_ALARM if math.isnan(ioc.state.uncertainty) else NO_ALARM

    def get_readback(index: int) -> float:
        return float(ioc.state.field[index])

    def get_setpoint(index: int) -> float:
        return float(panel.get_setpoint(ioc.state)[index])

    async def move_axis(index: int, value: float) -> None:
        nonlocal rejection, rejection_generation
        try:
            await panel.move_axis(index, value)
        except HexapoleError as error:
            rejection, rejection_generation = str(error), controller.get_state().generation
            raise

    def set_rate(value: float) -> None:
        panel.rate = number(value, "Field:Rate", "mT/s", 1e-6, controller.description.max_rate)

    def set_regulation(choice: int) -> None:
        controller.configure(NO_CLIENT, {"regulation": bool(choice)})

    in_millitesla: dict[str, Any] = {
        "units": "mT",
        "precision": 3,
        "before_get": ioc.prepare_access,
    }
    pvs: dict[str, CallbackChannel] = {
        "Field:Uncertainty": Double(
            lambda: ioc.state.uncertainty, alarm=get_field_alarm, **in_millitesla
        ),
        "Field:Rate": Double(
            lambda: panel.rate, put=ioc.wrap_put(set_rate), units="mT/s", precision=3
        ),
        "Regulation": Choice(
            lambda: "on" if controller.regulation else "off",
            put=ioc.wrap_put(set_regulation),
            enum_strings=["off", "on"],
        ),
        "Regulating": Integer(lambda: int(ioc.state.is_regulating), before_get=ioc.prepare_access),
        "Fault": Text(
            get_fault_text,
            alarm=get_fault_alarm,
            before_get=ioc.prepare_access,
            max_length=MAX_FAULT_LENGTH,
        ),
    }
    for index, axis in enumerate("XYZ"):
        put = ioc.wrap_put(partial(move_axis, index))
        pvs[f"Field:{axis}"] = Double(partial(get_setpoint, index), put=put, **in_millitesla)
        pvs[f"Field:{axis}_RBV"] = Double(
            partial(get_readback, index), alarm=get_field_alarm, **in_millitesla
        )
    return pvs
