"""Labelling of a timed request's measured samples, on their way into a run."""

from typing import Protocol

import numpy as np

from ..arrays import Array
from ..documents import FIELD, WANTED
from .messages import FeedReply, SampleBatch
from .motion import interpolate_samples
from .requests import Sweep, Waveform

LEAD_IN = {"cycle": -1.0, "lead_in": 1.0, "discard": 1.0}


class SampleSink(Protocol):
    channels: dict[str, int]
    """The index of each detector among the driver's auxiliary channels."""

    def begin_section(self, hall_path: str) -> None:
        """Announce samples that do not follow the previous ones, after this Hall history."""

    def append_samples(self, samples: SampleBatch, columns: dict[str, Array | float]) -> None:
        """Store `samples` with the `columns` that the hardware does not provide."""


class SampleAnnotator:
    """Advances the progress of `request`, and passes its labelled samples to `sink`.

    `frame` is the sample frame, and `sample_offset` that of the driver.
    """

    def __init__(
        self, request: Sweep | Waveform, sink: SampleSink | None, frame: Array, sample_offset: float
    ) -> None:
        self._request, self._sink = request, sink
        self._frame, self._sample_offset = frame, sample_offset

    def record_lead_in(self, line: Array, reply: FeedReply) -> None:
        """Record the samples of a lead-in along `line`, which is in the magnet's frame."""
        sweep, samples = self._request, reply.samples
        assert isinstance(sweep, Sweep) and samples is not None
        indices = reply.first_sample, len(samples.time), self._sample_offset
        setpoints = interpolate_samples(line, *indices) @ self._frame
        index = sweep.progress.sample_index
        labels = {name: values[index] for name, values in sweep.path.labels.items()}
        self._store_samples(reply, dict(zip(WANTED, setpoints.T, strict=True)) | labels | LEAD_IN)

    def record_samples(self, reply: FeedReply) -> None:
        """Record the next samples of the request itself."""
        request, samples = self._request, reply.samples
        assert samples is not None
        start, count = request.progress.sample_index + 1, len(samples.time)
        request.progress.sample_index += count
        columns: dict[str, Array | float] = {}
        if isinstance(request, Waveform):
            first_averaged = len(request.drive) - request.averaged_count
            request.progress.final_hall.extend(samples.hall[max(first_averaged - start, 0) :])
        else:
            path, indices = request.path, (start, count, self._sample_offset)
            columns |= dict(zip(WANTED, interpolate_samples(path.field, *indices).T, strict=True))
            columns |= {name: values[start : start + count] for name, values in path.labels.items()}
            columns["lead_in"] = 0.0
            if "angle" in columns:
                columns["angle"] = interpolate_samples(path.labels["angle"], *indices)
            if reply.progress.error and "finished" in columns:
                columns["finished"] = 0.0
        self._store_samples(reply, columns)

    def _store_samples(self, reply: FeedReply, columns: dict[str, Array | float]) -> None:
        if self._sink is None or (samples := reply.samples) is None:
            return
        if reply.hall_path:
            self._sink.begin_section(reply.hall_path)
        request, field = self._request, samples.field @ self._frame
        columns |= dict(zip(FIELD, field.T, strict=True)) | request.labels
        if isinstance(request, Sweep) and "direction" in request.path.about:
            columns["signed_field"] = field @ request.path.about["direction"]
        columns["degaussed"] = (np.arange(len(field)) == 0) * float(
            request.demagnetised and not request.progress.has_samples
        )
        request.progress.has_samples = True
        self._sink.append_samples(samples, columns)
