"""ophyd devices for the magnet and its probes."""

from ..control.coordinates import Field
from ..control.limits import SafeRegion
from ..drivers.signals import SignalBackend
from .hexapole import Hexapole
from .probes import HallProbes, ReferenceProbe, SignalReference
from .suspender import SuspendWhenWarm

__all__ = [
    "Field",
    "HallProbes",
    "Hexapole",
    "ReferenceProbe",
    "SafeRegion",
    "SignalBackend",
    "SignalReference",
    "SuspendWhenWarm",
]
