"""A calibration, or its absence, as the text that clients, the IOC and runs exchange."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from ..calibration import Calibration


def format_calibration(calibration: Calibration | None) -> str:
    return calibration.to_text() if calibration else ""


def parse_calibration(text: str) -> Calibration | None:
    if not text:
        return None
    from ..calibration import Calibration  # Numba and SciPy are slow to import.

    return Calibration.from_text(text)


def load_calibration(text: str) -> Calibration | None:
    """Parse a calibration and compile its kernels, which would otherwise stall the control loop."""
    if (calibration := parse_calibration(text)) is None:
        return None
    from ..suggester import Suggester
    from .feedback import DisturbanceObserver

    suggester = Suggester.at_unknown_history(calibration, calibration.hall_zero)
    suggester.observe(calibration.hall_zero, 1.0)
    if calibration.drive_map:
        zeros = np.zeros((1, 3))
        DisturbanceObserver(calibration).update(zeros, zeros, zeros, 0.0, 1.0)
    return calibration
