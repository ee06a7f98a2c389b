"""Estimate a stored run's field anew, and with it every column that follows from the field."""

from itertools import pairwise
from typing import Any

import numpy as np

from ..arrays import Array, unit_vector
from ..calibration import Calibration
from ..control.coordinates import NO_DIRECTION, Setpoint
from ..documents import BLOCK_ROWS, FIELD, HALL, PATH_KEY, Columns, stack
from ..errors import DataError
from ..hall_path import HallPath
from ..suggester import Suggester
from ._columns import Stretch

_AT_REST = 1.0  # s: the time step for a point of a stepped run, long beside any lag


def estimate_anew(columns: Columns, stretches: list[Stretch], start: Any, calibration: Any) -> None:
    if not isinstance(calibration, Calibration):
        calibration = Calibration.load(calibration)
    _follow_hall(columns, stretches, calibration)
    if "signed_field" in columns:
        columns["signed_field"] = _along_loops(columns, start)
    if stretches[0].layout.keys is not None:
        _update_axes(columns, stretches)


def _follow_hall(columns: Columns, stretches: list[Stretch], calibration: Calibration) -> None:
    if not stretches[0].hall_path:
        raise DataError("The run has no Hall path at its start, so it cannot be estimated anew.")
    hall, dt = stack(columns, HALL), _steps(columns["time"], stretches)
    for name in (*FIELD, "uncertainty"):
        columns[name][:] = np.nan
    # A probe that gave no number leaves no estimate.
    readable = np.isfinite(hall.sum(axis=1))
    edges = pairwise([*(stretch.row for stretch in stretches), len(hall)])
    for stretch, (begin, end) in zip(stretches, edges, strict=True):
        if stretch.hall_path:
            suggester = Suggester.after(calibration, HallPath.from_text(stretch.hall_path))
        frame = stretch.layout.frame
        for first in range(begin, end, BLOCK_ROWS):
            rows = first + np.flatnonzero(readable[first : min(first + BLOCK_ROWS, end)])
            before = suggester.uncertainty
            field = suggester.ingest(hall[rows], dt[rows]) @ frame
            columns["uncertainty"][rows] = max(before, suggester.uncertainty)
            for name, component in zip(FIELD, field.T, strict=True):
                columns[name][rows] = component


def _steps(time: Array, stretches: list[Stretch]) -> Array:
    """The time from the sample before, or the usual one where the clock cannot tell."""
    if stretches[0].layout.keys is not None or len(time) < 2:
        return np.full(len(time), _AT_REST)
    steps = np.diff(time, prepend=time[0])
    steps[[s.row for s in stretches if s.hall_path and s.row < len(time)]] = 0
    return np.where(steps > 0, steps, np.median(np.diff(time)))


def _along_loops(columns: Columns, start: Any) -> Array:
    """The field along the direction of each sample's loop."""
    loops = {loop["loop"]: loop for loop in start[PATH_KEY]["loops"]}
    present, which = np.unique(columns["loop"], return_inverse=True)
    directions = np.array([loops[loop]["direction"] for loop in present], float).reshape(-1, 3)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    signed: Array = np.einsum("ij,ij->i", stack(columns, FIELD), directions[which])
    return signed


def _update_axes(columns: Columns, points: list[Stretch]) -> None:
    """The readings of axes that a stock plan moved, such as `hexapole_x` or `hexapole_theta`."""
    axes = {axis: columns[name] for axis, name in points[0].layout.axes.items()}
    for point, field in zip(points, stack(columns, FIELD), strict=True):
        # Angles stay on the turn that they were on, and outlive a visit to zero field.
        angles = {axis: axes[axis][point.row] for axis in ("theta", "phi") if axis in axes}
        direction = unit_vector(point.layout.settings.get("direction", (1, 0, 0)), "direction")
        coordinates = Setpoint(**angles).at(field, NO_DIRECTION).coordinates(direction)
        for axis, column in axes.items():
            column[point.row] = coordinates[axis] if np.isfinite(field).all() else np.nan
