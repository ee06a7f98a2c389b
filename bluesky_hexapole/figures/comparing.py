"""The same sweeps under different models, as in the paper's figure 4b."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ..diagnostics.accuracy import reference_columns
from ..documents import WANTED, stack
from ..errors import DataError
from .drawing import components


def compare_models(tables: Mapping[str, Mapping[str, Any]], reference: str = "reference") -> Figure:
    """A row for each sweep: the field asked for, then each model's error, on one scale.

    Parameters
    ----------
    tables : dict
        ``{model name: {sweep name: table}}``. A table is a DataFrame or a mapping of arrays, with
        the columns ``time``, ``wanted_x..z`` and ``reference_x..z`` in one frame. Every row is
        drawn and counted, so leave out a lead-in that should not be.
    reference : str
        The reference probe's name.
    """
    sweeps = list(dict.fromkeys(name for by_sweep in tables.values() for name in by_sweep))
    if not sweeps:
        raise DataError("There is no sweep to draw; give {model name: {sweep name: table}}.")
    figure = Figure((3 * (1 + len(tables)), 0.5 + 2.4 * len(sweeps)), layout="constrained")
    grid = figure.subplots(len(sweeps), 1 + len(tables), sharex="row", squeeze=False)
    for sweep, (first, *others) in zip(sweeps, grid, strict=True):
        first.set_ylabel(f"{sweep}\nfield (mT)", parse_math=False)
        others[0].set_ylabel("error at the sample (mT)")
        for axes, by_sweep in zip(others, tables.values(), strict=True):
            if axes is not others[0]:
                axes.sharey(others[0])
                axes.tick_params(labelleft=False)
            if sweep not in by_sweep:
                continue
            table = by_sweep[sweep]
            time, wanted = np.asarray(table["time"]), stack(table, WANTED)
            error = stack(table, reference_columns(reference)) - wanted
            if not first.lines:
                components(first, time - time[0], wanted, linewidth=1.6)
            components(axes, time - time[0], error)
            axes.margins(y=0.15)
            note = f"mean {np.abs(error).mean():.3f} mT"
            axes.text(0.97, 0.97, note, transform=axes.transAxes, ha="right", va="top")
    for axes, title in zip(grid[0], ["asked for", *tables], strict=True):
        axes.set_title(title, parse_math=False)
    for axes in grid[-1]:
        axes.set_xlabel("time (s)")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure
