"""Narrowing down where the iron has been, by the drive that holds it where it is."""

import numpy as np

from ..arrays import Array
from ..calibration import Calibration, DriveMap
from ..calibration.ensemble import after, made_up_histories
from ..hall_path import HallPath
from ..suggester import Suggester

LONGEST_LEG = 0.8
"""In shares of a pole's span."""
DRIFT = 0.015
"""The drive tells only so much, since the coils' gains may have drifted by about this."""


def suggester_after(
    calibration: Calibration, path: HallPath, hall: Array, drive: Array | None
) -> Suggester:
    """At rest at the end of `path`. When that began, `drive` was holding the probes at `hall`."""
    model = calibration.drive_map
    if path.starts_demagnetised or model is None or drive is None:
        return Suggester.after(calibration, path)
    histories = made_up_histories(model, hall)
    gains = np.random.default_rng(0).normal(0, DRIFT, (len(histories) // 2, 3))
    drives = drive * (1 + np.vstack([gains, -gains]))
    histories = np.array([_ending_at(model, *pair) for pair in zip(histories, drives, strict=True)])
    suggester = Suggester.at_unknown_history(calibration, hall, histories)
    suggester.ingest(np.vstack([path.corners, path.corners[-1:]]), 10.0)
    return suggester


def _ending_at(model: DriveMap, history: Array, drive: Array) -> Array:
    """The history with one more corner, from which the last leg ends at this drive.

    A pole that has come down needs less drive than one that has come up, by several mT.
    """
    earlier, hall = after(model, history[:-1]), history[-1]
    here, leg, slowly = model.scaled(hall), np.zeros(3), np.ones(2)
    to_poles = model.frame @ np.linalg.inv(model.slope)
    for pole in (0, 1, 2) * 3:
        root = 0.0  # of the leg's length, since short legs matter most
        for step in 0.5 ** np.arange(1, 9):
            leg[pole] = LONGEST_LEG * root * abs(root)
            held = earlier.copy().follow_slowly(model.volts(np.array([here + leg, here])), slowly)
            root += step * np.sign(to_poles[pole] @ (held[-1] - drive))
    return np.vstack([history[:-1], model.volts(here + leg), hall])
