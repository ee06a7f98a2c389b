"""What a plan would do, found by reading its messages instead of carrying them out."""

import contextlib
import inspect
from collections.abc import Iterable
from typing import Any

import numpy as np
from bluesky.utils import Msg, ensure_generator

from ..arrays import number
from ..control.dry_run import DryRunSimulator, Preview, temperatures
from ..control.requests import Move, Sweep, Waveform, check_request
from ..errors import FaultError, RefusedError

MOST_MESSAGES = 1_000_000
MOST_SAMPLES = 10_000_000
ADAPTIVE = "its path depends on what it measures."
ROUGH = "The field of a degauss or a check is a linear estimate, which saturation will lower."


def preview(
    plan: Iterable[Msg],
    magnet: Any,
    *,
    resistance: float = 2.2,
    amps_per_volt: float = 1.0,
    thermal_resistance: float | None = None,
    thermal_time: float | None = None,
    ambient: float = 22.0,
) -> Preview:
    """The path, duration, peak drive and heating of a plan. Nothing moves, and nothing changes.

    It raises what the run would if the plan leaves a limit. This uses up the generator, so call
    the plan afresh to run it.

    Parameters
    ----------
    plan : generator
        Any plan, as for ``RE(...)``.
    magnet : Hexapole
    resistance : float
        Of each coil pair, in Ω.
    amps_per_volt : float
        The current that the supplies give for a volt of drive.
    thermal_resistance, thermal_time : float, optional
        A coil's steady rise in K/W, and its time constant in s. Give both for its temperature.
    ambient : float
        What the coils cool to, in °C.

    Examples
    --------
    >>> preview(rel_scan([det], hexapole.x, -5, 5, 11), hexapole).plot()
    """
    watts = number(resistance, "resistance", "ohm", 0, 1e6)
    watts *= number(amps_per_volt, "amps_per_volt", "A/V", 0, 1e6) ** 2
    ambient = number(ambient, "ambient", "degC", -273, 1000)
    if (thermal_resistance is None) != (thermal_time is None):
        raise RefusedError("Give both thermal_resistance in K/W and thermal_time in s, or neither.")
    if thermal_time is not None:
        rise = watts * number(thermal_resistance, "thermal_resistance", "K/W", 0, 1e6)
        thermal_time = number(thermal_time, "thermal_time", "s", 1e-3)
    if not isinstance(plan, Iterable) or not hasattr(magnet, "setpoint_manager"):
        raise RefusedError(
            "Give a called plan and the magnet: preview(degauss(hexapole), hexapole)."
        )
    now, reader = magnet.get_state(), _Reader(magnet)
    unknown = reader.read(ensure_generator(plan))
    sections = reader.simulator.sections
    warmth = None
    if thermal_time is not None:
        start = np.nan_to_num(now.temperature, nan=ambient)
        warmth = temperatures(sections, start, ambient, rise, thermal_time)
    time = np.repeat([s.dt for s in sections], [len(s.drive) for s in sections]).cumsum()
    field, drive = np.vstack([s.field for s in sections]), np.vstack([s.drive for s in sections])
    notes = (ROUGH,) if reader.blind and not np.isnan(field).all() else ()
    return Preview(time, field, drive, watts * drive**2, warmth, now.limit, unknown, notes)


class _Unknowable(BaseException):
    """Only a real run could go on from here. A plan's own `except Exception` must not hide it."""


class _Unmeasured(dict[str, Any]):
    """One entry of a reading that has not been taken."""

    def __missing__(self, key: str) -> Any:
        raise _Unknowable(ADAPTIVE)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key]


class _Reader:
    """Stands in for the RunEngine."""

    def __init__(self, magnet: Any) -> None:
        self._magnet, self._client = magnet, magnet.client
        snapshot = self._client.call("get_snapshot")
        self._fault = snapshot.state.fault
        self.simulator = DryRunSimulator(snapshot, self._client.limits, magnet.driver_description)
        self.blind = False
        self._setpoint = magnet.setpoint_manager.get_setpoint()
        self._values: dict[Any, Any] = {}
        """What the plan has set anything else to."""
        self._readings: dict[Any, dict[str, _Unmeasured]] = {}
        self._samples = 0

    def read(self, plan: Any) -> str:
        """Follow a plan. Returns why that stopped short, if it did."""
        answer = None
        try:
            for _ in range(MOST_MESSAGES):
                # Relative moves ask the device itself where it is, not the RunEngine.
                with self._magnet.setpoint_manager.override_setpoint(self._setpoint):
                    answer = self._answer(plan.send(answer))
            return f"the plan goes on past {MOST_MESSAGES:,} messages."
        except StopIteration:
            return ""
        except _Unknowable as reason:
            return str(reason)
        except (AttributeError, TypeError) as error:
            if "NoneType" not in str(error):
                raise
            return f"the plan needs an answer that only a real run can give ({error})."
        finally:
            with contextlib.suppress(RuntimeError):  # from a plan that yields as it cleans up
                plan.close()

    def _answer(self, message: Msg) -> Any:
        device, args = message.obj, message.args
        match message.command:
            case "set":
                self._set(device, *args[:1], **message.kwargs)
            case "configure" if device is self._magnet:
                for name, value in args[0].items():
                    self._set(getattr(device, name), value)
            case "prepare" if device is self._magnet:
                device.prepare(*args)
            case "sleep":
                self.simulator.simulate_hold(*args)
            case "locate":
                places = [self._locate(each) for each in (device, *args)]
                return places if args or not message.kwargs.get("squeeze", True) else places[0]
            case "read":
                return self._read(device)
            case "input":
                raise _Unknowable("the plan asks a question.")
            case "open_run" if message.kwargs.get("adaptive"):
                raise _Unknowable(ADAPTIVE)
        return None

    def _set(self, device: Any, value: Any = None, **options: Any) -> None:
        magnet = self._magnet
        if device is magnet:
            self._move(value, options)
        elif getattr(device, "magnet", None) is magnet:
            self._move(device.named(value), options)
        elif device in (magnet.rate, magnet.settle_time, magnet.direction):
            self._values[device] = device.accept(value)
        elif getattr(device, "parent", None) is magnet:
            device.check_value(value)
            raise _Unknowable(f"the plan changes {device.name}. Preview what follows by itself.")
        else:
            if hasattr(device, "check_value") and not inspect.iscoroutinefunction(
                device.check_value
            ):
                device.check_value(value)
            self._values[device] = value

    def _move(self, target: Any, options: dict[str, Any]) -> None:
        magnet, simulator = self._magnet, self.simulator
        before = len(simulator.sections)
        if isinstance(target, Waveform):
            magnet.check_value(target)
            simulator.simulate_waveform(target)
            self.blind, self._setpoint = True, self._setpoint.at(np.nan_to_num(simulator.field))
        elif isinstance(target, Sweep):
            self._check(target)
            simulator.simulate_sweep(target)
            self._setpoint = self._setpoint.at(target.path.field[-1])
        else:
            self._client.limits.require_calibration()
            self._setpoint = self._setpoint.moved(target, np.array(self._setting(magnet.direction)))
            rate = self._setting(magnet.rate, options.get("rate"))
            move = Move(np.array(self._setpoint.field), rate, magnet.dt)
            self._check(move)
            simulator.simulate_move(move.target, rate, move.dt)
            simulator.simulate_hold(self._setting(magnet.settle_time, options.get("settle")))
        self._samples += sum(len(section.drive) for section in simulator.sections[before:])
        if self._samples > MOST_SAMPLES:
            raise _Unknowable(f"the plan goes on past {MOST_SAMPLES:,} samples.")

    def _check(self, motion: Move | Sweep) -> None:
        self._client.require_settings()
        check_request(motion, self._client.limits, self._client.loop_delay)
        if self._fault:
            raise FaultError(self._fault)

    def _setting(self, signal: Any, given: Any = None) -> Any:
        return self._values.get(signal, signal.get()) if given is None else signal.accept(given)

    def _locate(self, device: Any) -> Any:
        if device is self._magnet or getattr(device, "magnet", None) is self._magnet:
            place = device.locate()["setpoint"]
        elif device in self._values:
            place = self._values[device]
        elif inspect.iscoroutinefunction(device.locate):
            return None  # which Bluesky's plans take for a dry run
        else:
            place = device.locate()["setpoint"]
        return {"setpoint": place, "readback": place}

    def _read(self, device: Any) -> Any:
        if inspect.iscoroutinefunction(device.describe):
            return None
        if device not in self._readings:
            self._readings[device] = {key: _Unmeasured() for key in device.describe()}
        reading = self._readings[device]
        # What was set, or is only a setting of the magnet, needs no measuring.
        if len(reading) == 1 and (device in self._values or device.parent is self._magnet):
            with contextlib.suppress(AttributeError):
                value = self._values[device] if device in self._values else device.get()
                return {key: {"value": value, "timestamp": 0.0} for key in reading}
        return reading
