"""The array type of the package, the checks that turn users' numbers into it, and its noise."""

import math
import reprlib
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import RefusedError
from .units import BASE_UNITS, get_scale

Array = NDArray[np.float64]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]


def floats(value: Any, name: str, unit: str, error: type[Exception] = RefusedError) -> Array:
    """`value` as floats, of any shape. A pint quantity is converted to `unit`."""
    try:
        array = np.asarray(_in_unit(value, unit))
        if array.dtype.kind not in "iuf":
            raise TypeError
    except TypeError, ValueError:
        raise error(f"{name} is {reprlib.repr(value)}; give numbers{_in(unit)}.") from None
    return array.astype(float, copy=False)


def finite(value: Any, name: str, unit: str) -> Array:
    """As `floats`, with no NaN or infinity."""
    array = floats(value, name, unit)
    if not np.isfinite(array).all():
        raise RefusedError(f"{name} is {reprlib.repr(value)}; give finite numbers{_in(unit)}.")
    return array


def split_quantity(value: Any, unit: str = "") -> tuple[NDArray[Any], str]:
    """Return `value` as an array and its unit: "" for plain values, else `unit` or a base unit."""
    items = value if isinstance(value, tuple | list) else [value]
    quantity = next((item for item in items if hasattr(item, "m_as")), None)
    if quantity is None:
        has_time_zone = getattr(getattr(value, "dtype", None), "tz", None)
        with suppress(ValueError):
            return np.asarray(value, "datetime64[ns]" if has_time_zone else None), ""
        return np.fromiter(items, object), ""  # a ragged list
    for target in [unit] if unit else BASE_UNITS:
        with suppress(RefusedError):
            return floats(value, "value", target), target
    return np.full(len(value), np.nan), str(quantity.units)


def _in(unit: str) -> str:
    return "" if unit in ("", "dimensionless") else f" in {unit}"


def _in_unit(value: Any, unit: str) -> Any:
    # NumPy would strip a quantity's unit and so take tesla for millitesla.
    if hasattr(value, "m_as"):
        # In pint, gauss (with oersted) and A/m each have another dimension than tesla.
        for field_unit in ("G", "A/m") if unit.startswith("mT") else ():
            if value.is_compatible_with(equivalent := unit.replace("mT", f"({field_unit})")):
                return value.m_as(equivalent) * get_scale(field_unit, "mT")
        return value.m_as(unit)
    if isinstance(value, tuple | list):
        return [_in_unit(item, unit) for item in value]
    return value


def number(
    value: Any, name: str, unit: str, low: float = -math.inf, high: float = math.inf
) -> float:
    """One finite number from `low` to `high`."""
    array = finite(value, name, unit)
    if array.ndim:
        raise RefusedError(f"{name} is {reprlib.repr(value)}; give one number{_in(unit)}.")
    if not low <= array <= high:
        limit = f"at least {low:g}" if array < low else f"at most {high:g}"
        raise RefusedError(f"{name} is {array:g} {unit}; it must be {limit} {unit}.")
    return float(array)


def count(value: Any, name: str, low: int, high: int) -> int:
    """A whole number from `low` to `high`."""
    if not isinstance(value, int | np.integer) or not low <= value <= high:
        raise RefusedError(f"{name} is {value!r}; give a whole number from {low} to {high:,}.")
    return int(value)


def vector(value: Any, name: str, unit: str = "mT") -> Array:
    """Three finite numbers."""
    array = finite(value, name, unit)
    if array.shape != (3,):
        raise RefusedError(f"{name} is {reprlib.repr(value)}; give three numbers{_in(unit)}.")
    return array


def unit_vector(value: Any, name: str) -> Array:
    """A direction, scaled to length 1."""
    array = vector(value, name, "dimensionless")
    if not array.any():
        raise RefusedError(f"{name} is {value!r}, which points nowhere; give one like (1, 0, 0).")
    return array / math.hypot(*array)


def white_noise(values: Array) -> float:
    """The standard deviation of white noise on a smooth signal. The median passes over jumps."""
    return float(np.median(abs(np.diff(values, 2)))) / 1.652 if len(values) > 2 else 0.0
