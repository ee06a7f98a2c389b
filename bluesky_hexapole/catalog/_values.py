"""Convert the values of one data key, an item for each event, to a column without altering them."""

from numbers import Integral
from typing import Any

import numpy as np


def stack_values(values: list[Any]) -> Any:
    """Return one array, of objects where a common dtype would pad, round or stringify a value."""
    if len({(np.shape(value), isinstance(value, str)) for value in values}) < 2:
        array = np.array(values)
        if array.dtype.kind != "f" or not any(map(is_rounded_by_float, values)):
            return array
    return np.fromiter(values, object, len(values))


def is_rounded_by_float(value: Any) -> bool:
    """Return whether `value` is an integer that a float64 cannot represent."""
    return isinstance(value, Integral) and int(float(value)) != int(value)


def split_rows(array: Any) -> Any:
    """Return `array` in a form that a DataFrame accepts as one column."""
    return list(array) if array.ndim > 1 else array
