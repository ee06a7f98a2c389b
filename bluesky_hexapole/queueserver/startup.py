"""The namespace of the queue server's worker. Importing it connects to the magnet."""

from bluesky import RunEngine
from bluesky import plan_stubs as _bps
from bluesky.plan_stubs import mv, mvr, sleep  # noqa: F401
from bluesky.plans import count, grid_scan, list_scan, rel_scan, scan  # noqa: F401
from bluesky.utils import MsgGenerator
from ophyd import EpicsSignalRO

from ..catalog import open_catalog
from ..devices import HallProbes, Hexapole, ReferenceProbe, SuspendWhenWarm
from ..errors import RefusedError
from .annotations import queueable_plans
from .settings import Settings

_settings = Settings.from_environment()
_file = _settings.calibration

hexapole = Hexapole(
    _settings.prefix, name="hexapole", calibration=_file if _file and _file.exists() else None
)
reference = ReferenceProbe(_settings.prefix, name="reference")
hall = HallProbes(_settings.prefix, name="hall")
hexapole.wait_for_connection()
hexapole.wh()

RE = RunEngine()
db = open_catalog(_settings.catalog)
db.attach(RE)
hexapole.attach(RE)
RE.install_suspender(SuspendWhenWarm(hexapole))  # nobody watches a queue


def save_calibration() -> MsgGenerator[None]:
    """Write the calibration in force to HEXAPOLE_CALIBRATION, for the next environment to load."""
    if _file is None:
        raise RefusedError("HEXAPOLE_CALIBRATION is not set, so there is no file to save to.")
    yield from _bps.null()
    hexapole.client.limits.require_calibration().save(_file)


globals().update(queueable_plans(db))
for _name, _pv in _settings.detectors.items():
    if _name in globals():
        raise RefusedError(f"HEXAPOLE_DETECTORS names {_name!r}, which is taken; choose another.")
    globals()[_name] = EpicsSignalRO(_pv, name=_name)
