"""The file of the true field, for tests and benchmarks."""

import itertools
from collections import deque
from pathlib import Path

import numpy as np

from .iron import Array

_LABELS = {"boot": int, "row": int, "time": float, "state": int, "stream": int, "sample": int}
TRUTH = np.dtype([*_LABELS.items(), ("field", float, 3), ("drive", float, 3)])


class TruthRecorder:
    """Appends a record of `TRUTH` for each sample to the file at `path`."""

    def __init__(self, path: Path, boot_id: int) -> None:
        self._file = path.open("ab", buffering=0)
        self._boot_id, self._row_count = boot_id, 0
        self._labels: deque[tuple[int, int, int]] = deque()
        """The state, the motion id and the sample index of the samples in the output FIFO."""

    def label_samples(self, state: int, motion_id: int, first_sample: int, count: int) -> None:
        """Label `count` written samples. `first_sample` is -1 if they are not of a motion."""
        indices = (
            itertools.repeat(-1, count)
            if first_sample < 0
            else range(first_sample, first_sample + count)
        )
        self._labels.extend((state, motion_id, index) for index in indices)

    def append_samples(self, time: Array, true_field: Array, drive: Array) -> None:
        records, labels = np.empty(len(time), TRUTH), self._labels
        records["boot"], records["time"] = self._boot_id, time
        records["row"] = np.arange(self._row_count, self._row_count + len(time))
        records["state"], records["stream"], records["sample"] = zip(
            *(labels.popleft() if labels else (0, 0, -1) for _ in time), strict=True
        )
        records["field"], records["drive"] = true_field, drive
        self._row_count += len(time)
        self._file.write(records.tobytes())
