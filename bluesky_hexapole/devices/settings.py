"""The magnet's settings: what each accepts, and the signals that put them into every run."""

from __future__ import annotations

import json
import reprlib
from collections.abc import Callable
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any

from ophyd import Signal

from ..arrays import number, unit_vector
from ..control.calibration_text import parse_calibration
from ..control.limits import SafeRegion, validate_frame, validate_safe_region, validate_sample_rate
from ..control.requests import DEFAULT_MOVE_RATE, validate_settle_time
from ..errors import RefusedError
from ..paths.geometry import SMALLEST
from .status import MotionStatus

if TYPE_CHECKING:
    from ..calibration import Calibration
    from .hexapole import Hexapole

type CalibrationLike = Calibration | str | PathLike[str] | None
type RegionLike = SafeRegion | dict[str, Any] | None


class Setting(Signal):
    """A configuration signal. `accept` refuses or converts a value; `apply` puts it in force."""

    def __init__(self, *, units: str = "", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = units
        self.accept: Callable[[Any], Any] = lambda value: value
        self.apply: Callable[[Any], None] = self.show
        self.get_default: Callable[[], Any] | None = None
        """Gives a default that depends on the hardware, which may not be connected yet."""

    def get(self, **kwargs: Any) -> Any:
        if self.get_default:
            self.show(self.get_default())
        return super().get(**kwargs)

    def check_value(self, value: Any) -> None:
        self.accept(value)

    def put(self, value: Any, **kwargs: Any) -> None:
        self.apply(self.accept(value))

    def unless(self, given: Any) -> Any:
        """The value in force, or the one that is given in its stead."""
        return self.get() if given is None else self.accept(given)

    def show(self, value: Any) -> None:
        """Publish a value that is already in force."""
        self.get_default = None
        super().put(value, force=True)

    def set(self, value: Any, **kwargs: Any) -> MotionStatus:
        self.put(value)
        return MotionStatus(self.name, "set").finish()

    def describe(self) -> dict[str, Any]:
        return {self.name: super().describe()[self.name] | {"units": self.units}}


def attach_validators(magnet: Hexapole) -> None:
    """Give each setting of `magnet` its validator, and those that hold text their effect."""

    def reject_write(value: Any) -> None:
        raise RefusedError("max_field comes with the calibration; set safe_region instead.")

    def apply_direction(direction: list[float]) -> None:
        magnet.has_been_redefined |= direction != magnet.direction.get()
        magnet.direction.show(direction)

    magnet.rate.accept = lambda value: number(value, "rate", "mT/s", SMALLEST, magnet.max_rate)
    magnet.rate.get_default = lambda: min(DEFAULT_MOVE_RATE, magnet.max_rate)
    magnet.sample_rate.accept = lambda value: validate_sample_rate(value, magnet.driver_description)
    magnet.sample_rate.get_default = lambda: magnet.driver_description.sample_rate
    magnet.settle_time.accept = partial(validate_settle_time, name="settle_time")
    magnet.direction.accept = lambda value: unit_vector(value, "direction").tolist()
    magnet.direction.apply = apply_direction
    magnet.max_field.accept = reject_write
    magnet.calibration_data.accept = _calibration_in
    magnet.frame_data.accept = lambda text: validate_frame(_json_in(text, "frame"))
    magnet.safe_region_data.accept = lambda text: validate_safe_region(
        _json_in(text, "safe_region")
    )
    for name in ("calibration", "frame", "safe_region"):
        getattr(magnet, f"{name}_data").apply = partial(setattr, magnet, name)


def as_calibration(value: CalibrationLike) -> Calibration | None:
    if value is None:
        return None
    from ..calibration import Calibration  # Numba and SciPy are slow to import

    if isinstance(value, str | PathLike):
        return Calibration.load(value)
    if not isinstance(value, Calibration):
        raise RefusedError(f"calibration is {value!r}; give a Calibration, a file's path or None.")
    return value


def _calibration_in(text: Any) -> Calibration | None:
    if not isinstance(text, str):
        raise _not_text(text, "calibration")
    return parse_calibration(text)


def _json_in(text: Any, name: str) -> Any:
    try:
        return json.loads(text)
    except TypeError, ValueError:
        raise _not_text(text, name) from None


def _not_text(value: Any, name: str) -> RefusedError:
    return RefusedError(
        f"{name}_data is {reprlib.repr(value)}; give the text that a run has stored for it, or "
        f"set `{name}` instead."
    )
