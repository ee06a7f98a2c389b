"""Bluesky plans for the magnet. Fields are in mT, rates in mT/s and angles in degrees."""

from .calibrating import calibrate
from .checking import check_calibration
from .commissioning import commission, use_drive_map
from .following import follow_path
from .holding import hold_field
from .loops import hysteresis_loop, minor_loops, reversal_curves
from .previewing import preview
from .scans import circular_scan, radial_scan
from .series import angular_loops, loop_series, sphere_loops
from .sweeps import circular_sweep, radial_sweep
from .upkeep import degauss
from .verifying import verify

__all__ = [
    "angular_loops",
    "calibrate",
    "check_calibration",
    "circular_scan",
    "circular_sweep",
    "commission",
    "degauss",
    "follow_path",
    "hold_field",
    "hysteresis_loop",
    "loop_series",
    "minor_loops",
    "preview",
    "radial_scan",
    "radial_sweep",
    "reversal_curves",
    "sphere_loops",
    "use_drive_map",
    "verify",
]
