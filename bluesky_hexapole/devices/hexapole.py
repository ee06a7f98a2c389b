"""The magnet as an ophyd device."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from bluesky.protocols import Location
from ophyd import Component as Cpt

from ..arrays import Array, number
from ..control.annotation import SampleSink
from ..control.calibration_text import format_calibration
from ..control.client import FIRST_CONNECTION_TIMEOUT, ControllerClient
from ..control.connection import Connection, ThreadConnection
from ..control.coordinates import UNITS, Field, Setpoint, SphericalField
from ..control.executor import MotionExecutor
from ..control.limits import LimitChecker, SafeRegion, validate_frame, validate_safe_region
from ..control.messages import MagnetState
from ..control.requests import Move, Sweep, Waveform, check_request, validate_settle_time
from ..control.timing import count_steady_state_samples
from ..drivers.base import Driver, DriverDescription
from ..drivers.signals import SignalBackend
from ..errors import FaultError, RefusedError
from ..ioc.connection import IocConnection
from ..paths.geometry import FieldPath
from ..preprocessors import pause_safe_wrapper
from .axes import Axis, System
from .flyer import SweepFlyer
from .hold_monitor import HoldMonitor
from .positioner import Positioner, Publisher
from .readout import Readout
from .setpoint import SetpointManager
from .settings import CalibrationLike, RegionLike, Setting, as_calibration, attach_validators
from .status import MotionStatus
from .summary import summarise

if TYPE_CHECKING:
    from ..calibration import Calibration


class Hexapole(Positioner):
    """A hexapole electromagnet that is moved in field: as a vector, or by one of its axes.

    Every move is a straight line. The field that it reports is estimated from the Hall probes.

    Parameters
    ----------
    prefix : str
        Of the IOC's PVs.
    name : str
    calibration : Calibration or path, optional
    frame : Rotation or 3×3 matrix, optional
        Turns vectors of the sample frame into the magnet's. All fields are in the sample frame.
    safe_region : SafeRegion or dict, optional
        The controller keeps these three. Each that is not given is adopted from it.
    backend : SignalBackend or dict, optional
        Runs the controller in this process, on plain signals. A dict has its arguments.
    settle_time, timeout : float, optional
        The first values of those attributes.

    Attributes
    ----------
    x, y, z, magnitude, theta, phi : Axis
    along : Axis
        The signed field along `direction`. Moving it keeps the field across that direction.
    rate, settle_time, sample_rate, direction : signals
        For moves, mT/s and the seconds to wait after one; samples a second; a vector.
    timeout : float or None
        Seconds after which a move that has not arrived is stopped and fails. Its settling is extra.
    """

    x = Cpt(Axis, kind="hinted")
    y = Cpt(Axis, kind="hinted")
    z = Cpt(Axis, kind="hinted")
    magnitude = Cpt(Axis)
    theta = Cpt(Axis)
    phi = Cpt(Axis)
    along = Cpt(Axis)
    cartesian = Cpt(System, kind="omitted")
    spherical = Cpt(System, kind="omitted")

    rate = Cpt(Setting, value=0.0, units="mT/s", kind="config")
    settle_time = Cpt(Setting, value=0.0, units="s", kind="config")
    sample_rate = Cpt(Setting, value=0.0, units="Hz", kind="config")
    direction = Cpt(Setting, value=[1.0, 0.0, 0.0], kind="config")
    max_field = Cpt(Setting, value=0.0, units="mT", kind="config")
    calibration_data = Cpt(Setting, value="", kind="config")
    frame_data = Cpt(Setting, value="", kind="config")
    safe_region_data = Cpt(Setting, value="", kind="config")

    egu = "mT"

    def __init__(
        self,
        prefix: str = "",
        *,
        name: str,
        calibration: CalibrationLike = None,
        frame: Any = None,
        safe_region: RegionLike = None,
        backend: Driver | dict[str, Any] | None = None,
        settle_time: float = 0.0,
        **kwargs: Any,
    ) -> None:
        # Arguments are validated before a thread or a connection exists.
        settle_time = validate_settle_time(settle_time, "settle_time")
        settings: dict[str, Any] = {}
        if calibration is not None:
            settings["calibration"] = as_calibration(calibration)
        if frame is not None:
            settings["frame"] = validate_frame(frame)
        if safe_region is not None:
            settings["safe_region"] = validate_safe_region(safe_region)
        kwargs.setdefault("labels", {"magnets", "motors"})
        super().__init__(prefix, name=name, **kwargs)
        if isinstance(backend, dict):
            backend = SignalBackend.from_dict(backend)
        self.cartesian.adopt(Field)
        self.spherical.adopt(SphericalField)
        self.has_been_redefined = False
        """Whether the frame, the calibration or the direction has ever changed."""
        connection: Connection = ThreadConnection(backend) if backend else IocConnection(prefix)
        self._known_description = backend.description if backend else None
        self.client = ControllerClient(
            connection, settings, lambda text: print(f"{name} adopts the controller's {text}")
        )
        self.client.on_settings = self._publish_settings
        self._publish_settings()
        self.has_been_redefined = False
        attach_validators(self)
        self.settle_time.put(settle_time)
        self.executor = MotionExecutor(self.client, name)
        self.setpoint_manager = SetpointManager(self, self.executor)
        self.readout = Readout(self)
        self._publisher = Publisher(self)
        self.executor.listeners.append(self._publisher.on_reading)

    # Moving. `set` and `move` are those of a `Positioner`.

    def check_value(self, target: Any) -> None:
        """Refuse what `set` would."""
        if isinstance(target, Sweep | Waveform):
            self.client.require_settings()
            check_request(target, self.client.limits, self.client.loop_delay)
        else:
            self._create_move(self._resolve_target(target))

    def prepare(self, paths: Sequence[FieldPath]) -> MotionStatus:
        """Refuse a plan's paths before any of them is started."""
        self.client.require_settings()
        for path in paths:
            self.client.limits.check_field(path.field)
            if path.dt is not None:
                self.client.limits.check_sweep_rate(path.field, path.dt, self.client.loop_delay)
        snapshot = self.client.call("get_snapshot")
        if np.isfinite(snapshot.start_field).all():  # Otherwise the first motion reports a fault.
            self.executor.create_planner(snapshot).check_extremes([path.field for path in paths])
        return MotionStatus(self.name, "check").finish()

    def stop(self, *, success: bool = False) -> None:
        """Hold the field where it is, whoever is moving it. Nothing ramps to zero.

        With `success`, as the RunEngine calls it, only this device's own motion stops.
        """
        self.setpoint_manager.stop_motion(success)

    def attach(self, RE: Any) -> None:
        """Make every plan of this RunEngine take each move and point once, however it is paused.

        A fault then also comes out of `RE(...)` as a `HexapoleError`, not as a `FailedStatus`.
        Our own plans do both without this.
        """
        if pause_safe_wrapper not in RE.preprocessors:
            RE.preprocessors.append(pause_safe_wrapper)

    def start_timed_request(
        self, request: Sweep | Waveform, sink: SampleSink | None
    ) -> MotionStatus:
        """Start or continue `request`, and pass its samples to `sink`."""
        record = self.setpoint_manager.get_plan_record(is_move=True)
        self.check_value(request)
        self.setpoint_manager.check_undisturbed(record)
        status = self.setpoint_manager.start_motion(request, record, sink=sink)
        self._publisher.on_motion(status)
        return status

    @property
    def limits(self) -> tuple[float, float]:
        """Of the field's size, in mT."""
        limits: tuple[float, float] = self.magnitude.limits
        return limits

    @property
    def moving(self) -> bool:
        """Whether this or another client has a motion in progress."""
        motion = self.client.state and self.client.state.motion
        is_foreign = motion and not motion.outcome and motion.client_id != self.client.client_id
        return self.executor.job is not None or bool(is_foreign and self.connected)

    # Reading

    @property
    def position(self) -> Field:
        """The estimated field in mT; NaN without a calibration, or while a probe is faulty."""
        return Field._make((self.get_state().field @ self.client.limits.frame).tolist())

    @property
    def setpoint(self) -> Field:
        """The field last asked for. After a stop or a direct write, where the field is."""
        return self.setpoint_manager.get_setpoint().field

    @property
    def uncertainty(self) -> float:
        """What covers the error of each component of `position` 95% of the time, in mT."""
        return self.get_state().uncertainty

    def get_state(self) -> MagnetState:
        """Return the controller's latest state. Its fields are in the magnet's frame."""
        return self.client.get_state()

    def refresh_state(self) -> None:
        """Make `get_state` reflect every put so far, such as a new drive limit."""
        self.client.get_state()
        self.client.call("get_state")

    def setpoints(self) -> dict[str, float]:
        return self.setpoint_manager.get_setpoint().coordinates(self.unit_direction)

    def locate(self) -> Location[Field]:
        readback = self.position
        return {"setpoint": self.setpoint, "readback": readback}

    def read(self) -> dict[str, Any]:
        return self.readout.read(self, list(UNITS))

    def describe(self) -> dict[str, Any]:
        return self.readout.describe(self.name, list(UNITS))

    def read_configuration(self) -> dict[str, Any]:
        return {key: value for part in self._settings() for key, value in part.read().items()}

    def describe_configuration(self) -> dict[str, Any]:
        return {key: value for part in self._settings() for key, value in part.describe().items()}

    @property
    def hints(self) -> dict[str, list[str]]:
        hints: dict[str, list[str]] = self.cartesian.hints
        return hints

    def create_flyer(
        self, detectors: Sequence[Any], labels: dict[str, str], keep: bool = False
    ) -> SweepFlyer:
        """Create the flyer for one stream of a hardware-timed run."""
        return SweepFlyer(self, detectors, labels, keep)

    def create_hold_monitor(self) -> HoldMonitor:
        """Create the monitor of one `hold_field`."""
        return HoldMonitor(self.executor, f"{self.name}_hold")

    def wh(self) -> None:
        """Print where the magnet is, and what it is set up to do."""
        print(summarise(self))

    def __repr__(self) -> str:
        if not hasattr(self, "readout"):
            return f"<Hexapole {self.name}>"
        return f"<Hexapole {summarise(self).splitlines()[0]}>"

    # Settings

    @property
    def calibration(self) -> Calibration | None:
        """The calibration in force. Set it to a `Calibration`, a file's path or None."""
        return self._get_limits("calibration").calibration

    @calibration.setter
    def calibration(self, value: CalibrationLike) -> None:
        calibration = as_calibration(value)
        is_new = format_calibration(calibration) != self.calibration_data.get()
        self._configure("calibration", calibration, redefines_readings=is_new)

    @property
    def frame(self) -> Array:
        """The matrix that turns sample vectors into the magnet's. Set it to a `Rotation`."""
        return self._get_limits("frame").frame.copy()

    @frame.setter
    def frame(self, value: Any) -> None:
        matrix, before = validate_frame(value), self.client.limits.frame
        self._configure("frame", matrix, redefines_readings=not np.allclose(matrix, before))
        requested = self.setpoint_manager.requested
        self.setpoint_manager.requested = requested.at(before @ np.array(requested.field) @ matrix)

    def accept_frame(self) -> None:
        """Allow moves in the rotated frame that the controller already had."""
        self.client.accepted_frame = self.frame

    @property
    def safe_region(self) -> SafeRegion:
        """The fields that the sample may see. Set it to a `SafeRegion`, a dict or None."""
        return self._get_limits("safe_region").safe_region

    @safe_region.setter
    def safe_region(self, value: RegionLike) -> None:
        self._configure("safe_region", validate_safe_region(value))

    @property
    def regulation(self) -> bool:
        """Whether the controller corrects drift between motions. It is on by default."""
        self._get_limits("regulation")
        return self.client.regulation

    @regulation.setter
    def regulation(self, value: bool) -> None:
        if not isinstance(value, bool | np.bool_):
            raise RefusedError(f"regulation is {value!r}; give True or False.")
        self.client.configure({"regulation": bool(value)})

    @property
    def unit_direction(self) -> Array:
        return np.array(self.direction.get())

    @property
    def dt(self) -> float:
        """Seconds between samples."""
        return 1 / float(self.sample_rate.get())

    @property
    def driver_description(self) -> DriverDescription:
        """The hardware's rates, latency and channels."""
        if self._known_description:
            return self._known_description
        self.client.get_state()
        return self.client.connection.get_description()

    @property
    def max_rate(self) -> float:
        """The fastest that the hardware may move the field, in mT/s."""
        return self.driver_description.max_rate

    @property
    def max_open_loop_rate(self) -> float:
        """The same for a degauss or a calibration."""
        return self.driver_description.max_open_loop_rate

    @property
    def steady_sample_count(self) -> int:
        """How many samples it takes the field to settle, and the probes' noise to average out."""
        return count_steady_state_samples(self.calibration, self.dt)

    # Connection

    @property
    def connected(self) -> bool:
        return self.client.is_connected

    def wait_for_connection(
        self, all_signals: bool = False, timeout: float | None = FIRST_CONNECTION_TIMEOUT
    ) -> None:
        self.client.get_state(FIRST_CONNECTION_TIMEOUT if timeout is None else timeout)

    def destroy(self) -> None:
        """Stop this device's own motion and disconnect."""
        self.executor.close()
        super().destroy()

    def _start(self, target: Any, **options: float | None) -> MotionStatus:
        if isinstance(target, Sweep | Waveform):
            return self.start_timed_request(target, None)
        manager = self.setpoint_manager
        record = manager.get_plan_record(is_move=True)
        manager.check_undisturbed(record)
        is_off_setpoint = record and (record.is_interrupted or record.is_displaced)
        setpoint = self._resolve_target(
            target, record.setpoint if record and is_off_setpoint else None
        )
        move, axis_check = self._create_move(setpoint, **options), None
        if isinstance(target, dict):
            axis_check = partial(setpoint.agrees, list(target), self.unit_direction)
        status = manager.start_motion(move, record, setpoint, axis_check)
        self._publisher.on_motion(status)
        return status

    def _resolve_target(self, target: Any, start: Setpoint | None = None) -> Setpoint:
        """Return the setpoint after a move to `target`, from `start` or the present setpoint."""
        self.client.require_settings()
        self.client.limits.require_calibration()
        if isinstance(target, Setpoint):
            return target
        # The coordinates that are not given must be known.
        if isinstance(target, dict) and (fault := self.get_state().fault):
            raise FaultError(fault)
        return (start or self.setpoint_manager.get_setpoint()).moved(target, self.unit_direction)

    def _create_move(
        self,
        setpoint: Setpoint,
        rate: float | None = None,
        settle: float | None = None,
        timeout: float | None = None,
    ) -> Move:
        rate, settle = self.rate.unless(rate), self.settle_time.unless(settle)
        if (timeout := self.timeout if timeout is None else timeout) is not None:
            timeout = number(timeout, "timeout", "s", 0.001, 1e6)
        move = Move(np.array(setpoint.field), rate, self.dt, settle, timeout)
        check_request(move, self.client.limits, self.client.loop_delay)
        return move

    def _settings(self) -> list[Setting]:
        parts = (getattr(self, name) for name in self.component_names)
        return [part for part in parts if isinstance(part, Setting)]

    def _get_limits(self, setting_name: str) -> LimitChecker:
        """Return the client's settings, after waiting for the controller's if they are unknown."""
        if not self.client.has_setting(setting_name):
            self.client.get_state()
        self.client.synchronize_settings()
        return self.client.limits

    def _configure(self, name: str, value: Any, redefines_readings: bool = False) -> None:
        if self.moving:
            raise RefusedError(f"The {name} cannot change while {self.name} is moving.")
        if redefines_readings and self.setpoint_manager.is_used_by_other_plan:
            raise RefusedError(
                f"The {name} cannot change in the middle of a plan that uses {self.name}, whose "
                "path and data depend on it. Resume or abort the plan first."
            )
        self.client.configure({name: value})

    def _publish_settings(self) -> None:
        calibration, frame = self.client.limits.calibration, self.client.limits.frame
        for signal, text in (
            (self.calibration_data, format_calibration(calibration)),
            (self.frame_data, json.dumps(frame.tolist())),
        ):
            self.has_been_redefined |= text != signal.get()
            signal.show(text)
        self.max_field.show(calibration.max_field if calibration else 0.0)
        self.safe_region_data.show(json.dumps(asdict(self.client.limits.safe_region)))
