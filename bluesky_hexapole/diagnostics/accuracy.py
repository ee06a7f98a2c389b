"""How far the field at the sample was from the one asked for, by family of path."""

from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..documents import FIELD, WANTED, stack

AVERAGE = 0.04
"""s, as in a calibration's summary."""


class Accuracy(NamedTuple):
    """Errors per component, in mT. All but the first are of 40 ms means, which hold less noise."""

    raw_error: float
    """The mean over single rows, as the paper takes it. The probe's noise is part of it."""
    error: float
    percentile_99: float
    worst: float
    estimate_error: float
    """Of the field that the magnet reported, where the others are of the field asked for."""
    covered: float
    """% of those errors that lay within the reported uncertainty."""


UNITS = dict.fromkeys(Accuracy._fields, "mT") | {"covered": "%"}


def reference_columns(name: str) -> list[str]:
    """Where the rows of a run have the reference probe of this name."""
    return [f"{name}_{axis}" for axis in "xyz"]


def seen_field(columns: Any, reference: str, frame: Array) -> Array:
    """What the reference probe read, turned from the magnet's frame into the sample's."""
    return stack(columns, reference_columns(reference)) @ frame


def accuracy(columns: Any, seen: Array, dt: float) -> Accuracy:
    """Of a sweep's rows, given the field that was `seen` in each."""
    size = min(max(round(AVERAGE / dt), 1), len(seen))

    def means(rows: Array) -> Array:
        averaged: Array = rows[: len(rows) // size * size].reshape(-1, size, rows.shape[1]).mean(1)
        return averaged

    raw = seen - stack(columns, WANTED)
    errors, misreported = abs(means(raw)), abs(means(seen - stack(columns, FIELD)))
    return Accuracy(
        raw_error=float(abs(raw).mean()),
        error=float(errors.mean()),
        percentile_99=float(np.quantile(errors, 0.99)),
        worst=float(errors.max()),
        estimate_error=float(misreported.mean()),
        covered=100 * float(np.mean(misreported <= means(stack(columns, ["uncertainty"])))),
    )
