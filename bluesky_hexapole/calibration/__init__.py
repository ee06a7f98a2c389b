"""Learn, store and load the relation between the Hall probes, the drive and the field."""

from .calibration import MODELS, Calibration
from .fitting import fit, fit_drive_map
from .hysteresis import DriveMap
from .recording import Recording
from .summary import Summary

__all__ = ["MODELS", "Calibration", "DriveMap", "Recording", "Summary", "fit", "fit_drive_map"]
