"""The drawing of a `Preview`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from matplotlib import pyplot
from matplotlib.figure import Figure

from .drawing import components

if TYPE_CHECKING:
    from ..control.dry_run import Preview


def draw_preview(preview: Preview) -> Figure:
    """It is pyplot's, so that it shows by itself in IPython and in a notebook."""
    figure = pyplot.figure(figsize=(10.5, 5.5), layout="constrained")
    grid = figure.add_gridspec(3, 2, width_ratios=(3, 2))
    field = figure.add_subplot(grid[0, 0], ylabel="field (mT)")
    drive = figure.add_subplot(grid[1, 0], ylabel="drive (V)", sharex=field)
    heat = figure.add_subplot(grid[2, 0], xlabel="time (s)", sharex=field)
    components(field, preview.time, preview.field)
    components(drive, preview.time, preview.drive, "ABC")
    if preview.temperature is None:
        joules = np.cumsum(np.diff(preview.time, prepend=0)[:, None] * preview.power, axis=0)
        components(heat, preview.time, joules, "ABC")
        heat.set_ylabel("heat so far (J)")
    else:
        components(heat, preview.time, preview.temperature, "ABC")
        heat.set_ylabel("temperature (°C)")
    for axes in (field, drive, heat):
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, handlelength=1)
        axes.tick_params(labelbottom=axes is heat)

    space = figure.add_subplot(grid[:, 1], projection="3d")
    space.plot(*preview.field.T, color="0.2", linewidth=0.8)
    space.plot(*preview.field[0], "o", color="0.2", markerfacecolor="white", label="start")
    space.plot(*preview.field[-1], "x", color="#d55e00", label="end")
    edge = max(1.0, np.nan_to_num(preview.peak_field))
    for axis in "xyz":
        space.set(**{f"{axis}lim": (-edge, edge), f"{axis}label": f"{axis} (mT)"})
    space.locator_params(nbins=4)
    space.set_box_aspect((1, 1, 1), zoom=0.85)
    space.legend(frameon=False, ncols=2, loc="upper center")
    if preview.unknown:
        figure.suptitle(f"Only the start, since {preview.unknown}", parse_math=False)
    return figure
