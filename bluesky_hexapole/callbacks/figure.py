"""The base of every live plot: samples are kept where they arrive and drawn somewhere else."""

from __future__ import annotations

import logging
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arrays import Array, Indices
from ..documents import Columns, FieldCallback

if TYPE_CHECKING:
    from matplotlib.figure import Figure

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunSoFar:
    """What a live figure is given to draw."""

    title: str
    path: dict[str, Any]
    """The start document's `field_path`; empty in a stock plan."""
    units: dict[str, str]
    stepped: bool
    columns: Columns
    """Everything that `select` has returned, joined."""

    def label(self, name: str) -> str:
        """A column's name and unit, for an axis."""
        unit = self.units.get(name)
        return plain(f"{name} ({unit})" if unit else name)


class LiveFigure(FieldCallback):
    """A figure that follows a run, live or replayed, in Qt, in Jupyter or with no display.

    A subclass writes `select` and `plot`. Only `select` runs on the RunEngine's thread. An error in
    either is logged and shown on the figure, and never ends a plan. A run without the magnet in it
    leaves the figure as it was.

    Parameters
    ----------
    magnet : str, optional
        The magnet's name, if the run has more than one.
    show : bool
        Whether to open a window or a notebook output. `figure` is there either way.
    """

    size = (6.4, 4.8)

    def __init__(self, magnet: str | None = None, *, show: bool = True) -> None:
        super().__init__(magnet)
        self.error: Exception | None = None
        """What stopped this callback in the latest run, if anything did."""
        self._title = ""
        self._new_run = True
        self._kept: tuple[RunSoFar, list[Columns]] | None = None
        self._changes = self._plotted = 0
        self._plotting = threading.RLock()
        self._figure: Figure | None = None
        self._screen = None
        if show:
            from .screens import open_screen  # Matplotlib is slow to import

            self._screen = open_screen(self._update, self.size)
            self._figure = self._screen.figure

    def select(self, columns: Columns) -> Columns:
        """What to keep of the next samples, with the same keys each time. Be quick."""
        return columns

    def plot(self, figure: Figure, run: RunSoFar) -> None:
        """Draw the run on an empty figure. Use `thin` on long columns."""
        raise NotImplementedError

    @property
    def figure(self) -> Figure:
        """The Matplotlib figure, with every sample so far on it."""
        if self._figure is None:
            from .screens import UpdatingFigure

            self._figure = UpdatingFigure(self._update, figsize=self.size)
        self._update(self._figure)
        return self._figure

    @property
    def run(self) -> RunSoFar | None:
        """What has been kept of the latest run that had the magnet in it."""
        if self._kept is None:
            return None
        run, pieces = self._kept
        # The RunEngine only ever appends, so the pieces joined here can be swapped for their whole.
        with self._plotting:
            known = pieces[:]
            if len(known) > 1:
                pieces[: len(known)] = known = [
                    {name: np.concatenate([piece[name] for piece in known]) for name in known[0]}
                ]
        return replace(run, columns=known[0]) if known else None

    def __call__(self, name: str, doc: Any, validate: bool = False) -> tuple[str, Any]:
        if name == "start":
            self.error = None
        try:
            if self.error is None:
                super().__call__(name, doc, validate)
            if name == "stop" and self._screen:
                self._screen.finish()
        except Exception as error:
            self._fail(error)
            self._changed()
        return name, doc

    def start(self, doc: Any) -> None:
        super().start(doc)
        self._title = plain(f"{doc.get('plan_name', 'Run')}, scan {doc.get('scan_id', '?')}")
        self._new_run = True

    def samples(self, columns: Columns) -> None:
        assert self.layout is not None
        if self._new_run or self._kept is None:
            stepped = self.layout.keys is not None
            self._kept = RunSoFar(self._title, self.path, self.layout.units, stepped, {}), []
            self._new_run = False
            if self._screen:
                self._screen.begin()
        # A copy lets go of the block that a column is a view of.
        self._kept[1].append({name: np.array(kept) for name, kept in self.select(columns).items()})
        self._changed()

    def _changed(self) -> None:
        self._changes += 1
        if self._screen:
            self._screen.stale = True

    def _fail(self, error: Exception) -> None:
        self.error = error
        logger.warning("%s has stopped for this run: %s", type(self).__name__, error)

    def _update(self, figure: Figure) -> None:
        with self._plotting:
            if self._plotted == self._changes:
                return
            self._plotted = self._changes
            figure.clear()
            try:
                if run := self.run:
                    self.plot(figure, run)
            except Exception as error:
                self._fail(error)
            if self.error:
                figure.text(0.5, 0.5, plain(str(self.error)), ha="center", color="C3", wrap=True)


def plain(text: str) -> str:
    """`text` for Matplotlib, which would take what lies between dollar signs for mathematics."""
    return text.replace("$", r"\$")


def thin(columns: Sequence[Array], buckets: int = 1000) -> Indices:
    """The rows to draw: in each of `buckets` stretches, those where a column is least or most."""
    rows = len(columns[0])
    if rows <= 2 * buckets:
        return np.arange(rows)
    width = -(-rows // buckets)
    starts = np.arange(0, rows, width)
    chosen = [np.array([0, rows - 1])]
    for column in columns:
        stretches = np.pad(column, (0, -rows % width), "edge").reshape(-1, width)
        chosen += [starts + stretches.argmin(axis=1), starts + stretches.argmax(axis=1)]
    return np.unique(np.concatenate(chosen))
