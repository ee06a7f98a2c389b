"""What all the figures share."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes

from ..arrays import Array
from ..diagnostics.accuracy import reference_columns

REFERENCE = reference_columns("reference")
COLOURS = ("#0072b2", "#e69f00", "#009e73")
"""Of x, y and z, or of A, B and C. Colour-blind readers can tell them apart."""


def components(
    axes: Axes, x: Array, vectors: Array, names: Sequence[str] = "xyz", **style: Any
) -> None:
    """A line for each of three columns."""
    style.setdefault("linewidth", 0.9)
    for column, name, colour in zip(vectors.T, names, COLOURS, strict=True):
        axes.plot(x, column, color=colour, label=name, **style)
    axes.grid(alpha=0.3)
