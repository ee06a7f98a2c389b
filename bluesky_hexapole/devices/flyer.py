"""The flyer that executes timed requests, and collects their samples in fixed blocks."""

from __future__ import annotations

import contextlib
import json
import threading
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from ..arrays import Array
from ..control.messages import SampleBatch
from ..control.requests import Sweep, Waveform
from ..documents import BLOCK_ROWS, DRIVE, HALL, LABELS, Columns, name_foreign_column
from ..errors import RefusedError
from ._runengine import restore_rewindable
from .readout import COLUMN_UNITS, number_key, text_key
from .status import MotionStatus

if TYPE_CHECKING:
    from .hexapole import Hexapole

BLOCK_FLUSH_TIMEOUT = 0.7
"""s that samples may wait for their block to fill, which bounds the loss in a crash."""


class SweepFlyer:
    """One stream of one run. docs/reference/data.md describes the blocks.

    `prepare` takes a `Sweep` or a `Waveform`. `kickoff` starts it, or continues it after a pause.

    Parameters
    ----------
    magnet : Hexapole
    detectors : sequence of ophyd signals or devices
        To be sampled on the magnet's clock.
    labels : dict
        The unit of each column that the plan adds.
    keep : bool
        Whether to keep every sample for `pop_samples`.
    """

    parent = None
    hints: ClassVar[dict[str, list[str]]] = {"fields": []}  # a block fits no table or line plot

    def __init__(
        self, magnet: Hexapole, detectors: Sequence[Any], labels: dict[str, str], keep: bool
    ) -> None:
        self.name = magnet.name
        self._magnet = magnet
        signals = [signal for detector in detectors for signal in _signals_of(detector)]
        magnet.get_state()
        indices = magnet.client.connection.register_channels(signals)
        self._units = {"time": "s"} | COLUMN_UNITS | labels
        self.channels: dict[str, int] = {}
        reserved = {*self._units, *LABELS}
        for signal, index in zip(signals, indices, strict=True):
            if (column := name_foreign_column(signal.name, reserved)) in self.channels:
                raise RefusedError(f"Two columns would be named {signal.name!r}; rename one.")
            self.channels[column] = index
            self._units[column] = signal.describe()[signal.name].get("units") or ""
        self._lock = threading.Lock()
        self._blocks: list[tuple[Array, int, str]] = []
        self._kept: list[Array] | None = [] if keep else None
        self._block, self._filled, self._hall_path = self._empty_block(), 0, ""
        self._filling_since = 0.0
        self._start_time: float | None = None
        self._request: Sweep | Waveform | None = None
        self._status: MotionStatus | None = None

    def begin_section(self, hall_path: str) -> None:
        with self._lock:
            self._close_block()
            self._hall_path = hall_path

    def append_samples(self, samples: SampleBatch, columns: dict[str, Array | float]) -> None:
        if self._start_time is None:
            self._start_time = samples.time[0]
        columns = columns | {
            "time": samples.time - self._start_time,
            "uncertainty": samples.uncertainty,
        }
        columns |= dict(zip((*HALL, *DRIVE), (*samples.hall.T, *samples.drive.T), strict=True))
        columns |= {name: samples.auxiliary[:, index] for name, index in self.channels.items()}
        table = np.empty((len(samples.time), len(self._units)))
        for index, name in enumerate(self._units):
            table[:, index] = columns.get(name, np.nan)
        with self._lock:
            if self._kept is not None:
                self._kept.append(table)
            while len(table):
                if not self._filled:
                    self._filling_since = time.monotonic()
                fits, table = np.split(table, [BLOCK_ROWS - self._filled])
                self._block[self._filled : self._filled + len(fits)] = fits
                self._filled += len(fits)
                if self._filled == BLOCK_ROWS:
                    self._close_block()

    def prepare(self, request: Sweep | Waveform) -> MotionStatus:
        """Check `request` as a whole, and make it the one that `kickoff` starts."""
        self._magnet.check_value(request)
        self._request, self._status = request, None
        return MotionStatus(self.name, "prepare").finish()

    def kickoff(self) -> MotionStatus:
        """Start the prepared request from where it is, unless it is running, finished or failed."""
        if (request := self._request) is None:
            raise RefusedError(f"The flyer of {self.name} needs `prepare` before `kickoff`.")
        status = self._status
        if status is None or (status.done and status.success and not request.progress.is_finished):
            self._status = self._magnet.start_timed_request(request, self)
        return MotionStatus(self.name, "kickoff").finish()

    def complete(self) -> MotionStatus:
        """Return the status of the motion. It also succeeds when a pause stops the motion."""
        if self._status is None:
            raise RefusedError(f"The flyer of {self.name} needs `kickoff` before `complete`.")
        return self._status

    def stop(self, *, success: bool = False) -> None:
        """Hold the field if this flyer is moving it, so that a collection gets every sample."""
        restore_rewindable()
        if self._status and not self._status.done:
            self._magnet.stop(success=True)
            with contextlib.suppress(Exception):  # Its failure has its own way to the RunEngine.
                self._status.wait()

    def pause(self) -> None:
        self.stop()

    def resume(self) -> None:
        """The next `kickoff` continues the motion."""

    def pop_samples(self) -> Columns:
        """Return the samples since the previous call."""
        assert self._kept is not None
        with self._lock:
            tables, self._kept = self._kept, []
        table = np.concatenate([self._empty_block()[:0], *tables])
        return dict(zip(self._units, table.T, strict=True))

    def describe_collect(self) -> dict[str, Any]:
        source = self._magnet.readout.source
        block = {"dtype": "array", "dtype_numpy": "<f8", "shape": list(self._block.shape)}
        return {
            f"{self.name}_block": {"source": source, **block},
            f"{self.name}_rows": number_key(source, "") | {"dtype": "integer", "precision": 0},
            f"{self.name}_hall_path": text_key(source),
        }

    def collect_pages(self) -> Iterator[dict[str, Any]]:
        with self._lock:
            if (
                not self._magnet.moving
                or time.monotonic() - self._filling_since > BLOCK_FLUSH_TIMEOUT
            ):
                self._close_block()
            blocks, self._blocks = self._blocks, []
        if blocks:
            keys, times = list(self.describe_collect()), [time.time()] * len(blocks)
            data = dict(zip(keys, map(list, zip(*blocks, strict=True)), strict=True))
            yield {"data": data, "timestamps": dict.fromkeys(keys, times), "time": times}

    def read_configuration(self) -> dict[str, Any]:
        columns = {"value": json.dumps(self._units), "timestamp": time.time()}
        return self._magnet.read_configuration() | {f"{self.name}_columns": columns}

    def describe_configuration(self) -> dict[str, Any]:
        columns = text_key(self._magnet.readout.source)
        return self._magnet.describe_configuration() | {f"{self.name}_columns": columns}

    def _empty_block(self) -> Array:
        return np.zeros((BLOCK_ROWS, len(self._units)))

    def _close_block(self) -> None:
        if self._filled:
            self._blocks.append((self._block, self._filled, self._hall_path))
            self._block, self._filled, self._hall_path = self._empty_block(), 0, ""


def _signals_of(detector: Any) -> list[Any]:
    if not hasattr(detector, "walk_signals"):
        return [detector]
    read = detector.describe()
    return [walk.item for walk in detector.walk_signals() if walk.item.name in read] or [detector]
