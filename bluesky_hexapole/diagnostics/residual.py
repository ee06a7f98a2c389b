"""The field that a degauss has left."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..arrays import Array

if TYPE_CHECKING:
    from ..calibration import Calibration

RESIDUAL = 0.03
"""mT that may be left. Noise and the calibration's own error bring that to at most 0.05 mT."""


def compute_residual_field(calibration: Calibration, hall: Array) -> Array:
    """In mT, in the magnet's frame, from the Hall volts at rest.

    A stray field is no part of it. By the linear map: a model would take the iron to have been at
    zero, and to have left it.
    """
    zero = calibration.hall_zero
    if calibration.model == "memory":
        from ..suggester import Suggester  # Numba and SciPy are slow to import

        # It has learnt zero from every row; `hall_zero` holds whatever one degauss left.
        zero = Suggester(calibration).hall_for(calibration.stray_field[None], 1.0)[0]
    return calibration.hall_to_field @ (hall - zero)
