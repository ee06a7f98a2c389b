"""Sample counts for settling and averaging, which the controller and the planner share."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from ..arrays import Array

if TYPE_CHECKING:
    from ..calibration import Calibration

AVERAGING_TIME = 0.04
"""s. A steady-state reading is the mean over this time, or over as much of it as has passed."""
MIN_AVERAGING_TIME = 0.015
READING_NOISE = 0.008
"""mT rms. A motion ends once the mean has at most this noise."""
MAX_AVERAGED_SAMPLES = 512
DEFAULT_LAG = 0.005
"""s, without a calibration."""
SETTLING_LAGS = 3


def count_settling_samples(calibration: Calibration | None, dt: float) -> int:
    """Return the number of samples in which the field settles after a drive change."""
    return math.ceil(SETTLING_LAGS * (calibration.lag if calibration else DEFAULT_LAG) / dt)


def count_averaged_samples(calibration: Calibration | None, dt: float) -> int:
    """Return the number of samples whose mean has a noise of at most `READING_NOISE`."""
    noise = calibration.row_noise if calibration else 0.0
    required = min((noise / READING_NOISE) ** 2, MAX_AVERAGED_SAMPLES)
    return math.ceil(max(MIN_AVERAGING_TIME / dt, required) - 1e-9)


def count_steady_state_samples(calibration: Calibration | None, dt: float) -> int:
    """Return the number of samples for complete settling and a complete average."""
    averaged = max(count_averaged_samples(calibration, dt), math.ceil(AVERAGING_TIME / dt))
    return 2 * count_settling_samples(calibration, dt) + averaged


def count_repeated_samples(previous: Array, drive: Array) -> int:
    """Return how many samples at the end of `drive` each equal the sample before them.

    `previous` is the sample before the first, so a constant drive gives `len(drive)`.
    """
    is_changed = (drive != np.concatenate([previous[None], drive[:-1]])).any(axis=1)
    return int(is_changed[::-1].argmax()) if is_changed.any() else len(drive)
