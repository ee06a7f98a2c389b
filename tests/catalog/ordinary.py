"""Ordinary detectors and plans that have tripped catalogues up."""

import bluesky.plan_stubs as bps
import bluesky.preprocessors as bpp
import numpy as np
import pytest
from bluesky.utils import RunEngineInterrupted
from ophyd import Signal

AWKWARD = {
    "turns_float": [0, 0.5, 2],
    "counts": [1, 2, 2**40],
    "not_finite": [1.5, np.nan, np.inf],
    "vector": [np.array([1.0, 2, 3]), np.array([4, np.nan, 6]), np.zeros(3)],
    "image": list(np.arange(36, dtype="u2").reshape(3, 4, 3)),
    "text": ["a", "µ longer text", ""],
    "flag": [True, False, True],
}


@bpp.run_decorator()
def take(values):
    signals = [Signal(name=name, value=series[0]) for name, series in values.items()]
    for point in zip(*values.values(), strict=True):
        for signal, value in zip(signals, point, strict=True):
            signal.put(value)
        yield from bps.trigger_and_read(signals)


def run_with_a_pause(engine):
    """Four points, with the middle two taken again after a pause. Returns what was monitored."""
    point, watched = Signal(name="point", value=0), Signal(name="watched", value=0)
    seen = []

    def note(name, doc):
        seen.extend([doc["data"]["watched"]] if "watched" in doc["data"] else [])

    @bpp.monitor_during_decorator([watched])
    @bpp.run_decorator()
    def plan():
        for number in range(4):
            yield from bps.mv(point, number, watched, number + 10)
            yield from bps.trigger_and_read([point])
            if number == 0:
                yield from bps.checkpoint()
            if number == 2:
                yield from bps.pause()

    engine.subscribe(note, "event")
    with pytest.raises(RunEngineInterrupted):
        engine(plan())
    engine.resume()
    return seen
