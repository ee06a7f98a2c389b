"""A simulated hexapole magnet, and an EPICS IOC that serves it."""

from .errors import SimulatorError
from .launcher import SimulatedIoc, simulated_ioc
from .loopback import confine_to_loopback
from .magnet import JilesAthertonMagnet, PreisachMagnet

__all__ = [
    "JilesAthertonMagnet",
    "PreisachMagnet",
    "SimulatedIoc",
    "SimulatorError",
    "confine_to_loopback",
    "simulated_ioc",
]
