"""Nucleation fields from conditional physics-informed neural networks.

Training needs TensorFlow and the callback needs Bluesky's documents; each is imported on first use.
"""

from typing import TYPE_CHECKING

from ..lazy import on_first_use
from .domains import Interval, Radial, Spheroid
from .materials import MATERIALS, Material
from .predictor import DefectSize, NucleationPredictor
from .problems import PROBLEMS, Defect, Problem, Tag

if TYPE_CHECKING:
    from .callback import NucleationCallback
    from .paper import train_as_published
    from .result import NucleationResult
    from .training import train

__all__ = [
    "MATERIALS",
    "PROBLEMS",
    "Defect",
    "DefectSize",
    "Interval",
    "Material",
    "NucleationCallback",
    "NucleationPredictor",
    "NucleationResult",
    "Problem",
    "Radial",
    "Spheroid",
    "Tag",
    "train",
    "train_as_published",
]

_HOMES = {
    "NucleationCallback": ".callback",
    "NucleationResult": ".result",
    "train": ".training",
    "train_as_published": ".paper",
}
__getattr__ = on_first_use(__name__, _HOMES)
