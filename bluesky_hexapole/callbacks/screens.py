"""Where a live figure is seen: a window, a notebook's output, or nowhere until it is saved."""

import io
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.backend_bases import RendererBase
from matplotlib.backends.registry import backend_registry
from matplotlib.figure import Figure

FRAME = 0.25
"""The least time between frames, in seconds."""
REST = 4
"""Drawing shares the interpreter with the feedback loop, so it rests this many times as long."""

Update = Callable[[Figure], None]


class UpdatingFigure(Figure):
    """A figure that catches up with its run whenever it is drawn or saved."""

    def __init__(self, update: Update, **settings: Any) -> None:
        super().__init__(layout="constrained", **settings)
        self._catch_up = update

    def draw(self, renderer: RendererBase) -> None:
        self._catch_up(self)
        super().draw(renderer)


class Screen:
    """No display at all: nothing is drawn until someone asks for the figure."""

    def __init__(self, figure: Figure) -> None:
        self.figure = figure
        self.stale = False

    def begin(self) -> None:
        """A run's first samples have come. Called on the RunEngine's thread."""

    def finish(self) -> None:
        """A run has ended. Called on the RunEngine's thread."""


class Window(Screen):
    """Redrawn by a timer in the main thread's event loop, which the RunEngine keeps turning."""

    def __init__(self, update: Update, size: tuple[float, float]) -> None:
        super().__init__(plt.figure(FigureClass=UpdatingFigure, update=update, figsize=size))
        self._reopen = False
        self._next_frame = 0.0
        self.figure.show()
        self._timer = self.figure.canvas.new_timer(interval=round(1000 * FRAME))
        self._timer.add_callback(self._tick)
        self._timer.start()

    def begin(self) -> None:
        self._reopen = True

    def _tick(self) -> None:
        began = time.monotonic()
        if not self.stale or began < self._next_frame:
            return
        manager = self.figure.canvas.manager
        if manager is None or not plt.fignum_exists(manager.num):
            if not self._reopen:
                return
            plt.figure(self.figure)
            self.figure.show()
        self.stale = self._reopen = False
        self.figure.canvas.draw()
        self._next_frame = began + (1 + REST) * (time.monotonic() - began)


class Notebook(Screen):
    """An image that a thread of its own replaces, since the kernel's is waiting for the plan."""

    def __init__(self, update: Update, size: tuple[float, float]) -> None:
        super().__init__(UpdatingFigure(update, figsize=size))
        self._finished = threading.Event()
        self._painter: threading.Thread | None = None

    def begin(self) -> None:
        from IPython.display import display

        self._finished.set()
        self._finished = threading.Event()
        output = display({"text/plain": ""}, raw=True, display_id=True)
        self._painter = threading.Thread(
            target=self._paint, args=(output, self._finished, self._painter), daemon=True
        )
        self._painter.start()

    def finish(self) -> None:
        self._finished.set()
        # A replay has no magnet to hold up, and the next one would overtake this picture.
        if self._painter and threading.current_thread() is threading.main_thread():
            self._painter.join()

    def _paint(
        self, output: Any, finished: threading.Event, earlier: threading.Thread | None
    ) -> None:
        from IPython.display import Image

        if earlier:
            earlier.join()
        last, rest = False, FRAME
        while not last:
            last = finished.wait(rest)
            if self.stale or last:
                self.stale = False
                began, png = time.monotonic(), io.BytesIO()
                self.figure.savefig(png, format="png")
                output.update(Image(png.getvalue()))
                rest = max(FRAME, REST * (time.monotonic() - began))


def open_screen(update: Update, size: tuple[float, float]) -> Screen:
    """The screen that suits Matplotlib's backend. Only the main thread may open a window."""
    _, toolkit = backend_registry.resolve_backend(plt.get_backend())  # type: ignore[no-untyped-call]
    if toolkit not in (None, "headless") and threading.current_thread() is threading.main_thread():
        return Window(update, size)
    ipython = sys.modules.get("IPython")
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        return Notebook(update, size)
    return Screen(UpdatingFigure(update, figsize=size))
