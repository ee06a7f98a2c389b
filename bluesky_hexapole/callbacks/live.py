"""Live plots of a hysteresis loop, and of the field with its error."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ..documents import FIELD, WANTED, Columns, find_detector_column, stack
from ..errors import DataError
from .figure import LiveFigure, RunSoFar, thin

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CYCLES_SHOWN = 10


class LiveLoop(LiveFigure):
    """Plot a detector's signal against the field, as it is measured or replayed.

    Each loop of a series has its own colour. Of each, the latest ten cycles are shown. Cycles
    marked for discarding are grey, and the lead-in is left out.

    Parameters
    ----------
    signal : str
        The detector's data key, such as ``"kerr"``.
    against : str, optional
        The column on the horizontal axis. By default it is the plan's own: the signed field along
        a line, the angle round a circle. In a stock plan it is the component that changes most.
    magnet, show
        As for `LiveFigure`.
    """

    def __init__(
        self,
        signal: str,
        against: str | None = None,
        *,
        magnet: str | None = None,
        show: bool = True,
    ) -> None:
        super().__init__(magnet, show=show)
        self.signal = getattr(signal, "name", signal)
        self.against = against

    def select(self, columns: Columns) -> Columns:
        against = self.against or self.path.get("abscissa")
        needed = [find_detector_column(self.signal, columns), *([against] if against else FIELD)]
        if missing := [name for name in needed if name not in columns]:
            raise DataError(f"This run has no {missing[0]!r}. It has {', '.join(columns)}.")
        zeros = np.zeros(len(columns["time"]))
        marks = {name: columns.get(name, zeros) for name in ("loop", "cycle", "lead_in", "discard")}
        return marks | {name: columns[name] for name in needed}

    def plot(self, figure: Figure, run: RunSoFar) -> None:
        from matplotlib import cm, colors, ticker

        columns = run.columns
        against = self.against or run.path.get("abscissa")
        against = against or max(FIELD, key=lambda name: np.ptp(np.nan_to_num(columns[name])))
        signal = find_detector_column(self.signal, columns)
        x, y = columns[against], columns[signal]
        axes = figure.subplots()
        axes.set(title=run.title, xlabel=run.label(against), ylabel=run.label(signal))
        axes.grid(alpha=0.3)

        rows = np.flatnonzero(columns["lead_in"] == 0)
        if not rows.size:
            return
        loops = np.split(rows, np.flatnonzero(np.diff(columns["loop"][rows])) + 1)
        last = max(len(run.path.get("loops", ())) - 1, columns["loop"].max())
        shades = cm.ScalarMappable(colors.Normalize(0, last), "viridis")
        for loop in loops:
            loop = loop[columns["cycle"][loop] > columns["cycle"][loop[-1]] - CYCLES_SHOWN]
            colour = shades.to_rgba(columns["loop"][loop[0]]) if last else "C0"
            discarded = columns["discard"][loop] != 0
            for part, shade, layer in ((loop[discarded], "0.8", 1), (loop[~discarded], colour, 2)):
                if part.size:
                    part = part[thin([x[part], y[part]], max(100, 2000 // len(loops)))]
                    style = ".-" if run.stepped else "-"
                    axes.plot(x[part], y[part], style, color=shade, linewidth=1, zorder=layer)
        if last:
            figure.colorbar(shades, ax=axes, label="loop", ticks=ticker.MaxNLocator(integer=True))


class LiveField(LiveFigure):
    """Plot the field against time and, below it, how far it is from the wanted one.

    The field is the estimate from the Hall probes. The grey band is that estimate's uncertainty.

    Parameters
    ----------
    magnet, show
        As for `LiveFigure`.
    """

    size = (7.2, 5.4)

    def select(self, columns: Columns) -> Columns:
        unknown = np.full(len(columns["time"]), np.nan)
        return {
            name: columns.get(name, unknown) for name in ("time", "uncertainty", *FIELD, *WANTED)
        }

    def plot(self, figure: Figure, run: RunSoFar) -> None:
        time = run.columns["time"] - run.columns["time"][:1]
        field = stack(run.columns, FIELD)
        error = field - stack(run.columns, WANTED)
        above, below = figure.subplots(2, sharex=True, height_ratios=(3, 2))
        for axes, values in ((above, field), (below, error)):
            for name, column in zip("xyz", values.T, strict=True):
                rows = thin([column])
                style = ".-" if run.stepped else "-"
                axes.plot(time[rows], column[rows], style, linewidth=1, label=name)
            axes.grid(alpha=0.3)
        band = run.columns["uncertainty"]
        rows = thin([band], 300)
        below.fill_between(time[rows], -band[rows], band[rows], color="0.88", label="uncertainty")
        above.set(title=run.title, ylabel="field (mT)")
        below.set(xlabel="time (s)", ylabel="field − wanted (mT)")
        figure.legend(*below.get_legend_handles_labels(), loc="outside lower center", ncols=4)
        if field.size and np.isnan(field).all():
            above.text(
                0.5, 0.5, "No calibration, so no field", ha="center", transform=above.transAxes
            )
