"""Live plots, and the analysis of hysteresis loops. Matplotlib is imported only to draw."""

from .figure import LiveFigure, RunSoFar, thin
from .live import LiveField, LiveLoop
from .loops import Loop, analyse_loop, analyse_loops, plot_polar
from .switching import Estimate, Switching, switching_fields

__all__ = [
    "Estimate",
    "LiveField",
    "LiveFigure",
    "LiveLoop",
    "Loop",
    "RunSoFar",
    "Switching",
    "analyse_loop",
    "analyse_loops",
    "plot_polar",
    "switching_fields",
    "thin",
]
