"""True 3D fields from a hexapole electromagnet, for Bluesky. Units are mT, V, s and degrees."""

from typing import TYPE_CHECKING

from .errors import HexapoleError
from .lazy import on_first_use

if TYPE_CHECKING:
    from .calibration import Calibration, Recording, fit
    from .suggester import Suggester

__all__ = ["Calibration", "HexapoleError", "Recording", "Suggester", "fit"]

_HOMES = {
    "Calibration": ".calibration",
    "Recording": ".calibration",
    "fit": ".calibration",
    "Suggester": ".suggester",
}
# The models need Numba and SciPy, which `hexapole --help` should not wait for.
__getattr__ = on_first_use(__name__, _HOMES)
