"""Store runs with no server to start, replay them through databroker, and read them as tables."""

from typing import TYPE_CHECKING

from ..lazy import on_first_use
from ._export import export_run
from ._tidy import read_calibration, read_recording, read_run

if TYPE_CHECKING:
    from ._broker import Catalog, open_catalog

__all__ = [
    "Catalog",
    "export_run",
    "open_catalog",
    "read_calibration",
    "read_recording",
    "read_run",
]

# databroker takes a second to import, which `hexapole export` should not wait for.
__getattr__ = on_first_use(__name__, {"Catalog": "._broker", "open_catalog": "._broker"})


def __dir__() -> list[str]:
    """For tab completion and the manual, which would miss those two."""
    return __all__
