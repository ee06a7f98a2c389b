"""The status of a motion, with progress for Bluesky's progress bars."""

import contextlib
import time
from collections.abc import Callable
from typing import Any

from ophyd.status import StatusBase

REDRAW = 0.1


class MotionStatus(StatusBase):
    def __init__(self, name: str, what: object) -> None:
        self._name, self._what = name, str(what)
        self._watchers: list[Callable[..., Any]] = []
        self._drawn_at = time.monotonic()
        super().__init__()

    def __str__(self) -> str:
        # The RunEngine shows a failure as its status, so the reason belongs in here.
        outcome = (self.exception() or "done") if self.done else "under way"
        return f"{self._name}: {self._what}: {outcome}"

    __repr__ = __str__

    def watch(self, func: Callable[..., Any]) -> None:
        self._watchers.append(func)

    def report_progress(self, done: float, total: float, unit: str) -> None:
        if total > 0 and time.monotonic() - self._drawn_at > REDRAW:
            self._drawn_at = time.monotonic()
            about = {"name": self._name, "unit": unit, "precision": 1}
            for watcher in self._watchers:
                # A broken progress bar must not stop the magnet. As in ophyd, `fraction` remains.
                with contextlib.suppress(Exception):
                    watcher(
                        **about, initial=0, current=done, target=total, fraction=1 - done / total
                    )

    def finish(self, error: Exception | None = None) -> MotionStatus:
        if error is None:
            self.set_finished()
        else:
            self.set_exception(error)
        return self
