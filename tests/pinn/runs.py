"""Documents of runs along a known path of fields, laid out as docs/reference/data.md says."""

import numpy as np
from event_model import compose_run

from bluesky_hexapole.documents import BLOCK_ROWS, FIELD, WANTED
from tests.catalog import synthetic


def line(corners, degrees=0.0, step=0.1):
    """Straight legs between signed fields, in the xy plane at an angle to x."""
    travelled = np.append(0, np.cumsum(np.abs(np.diff(corners))))
    signed = np.interp(
        np.linspace(0, travelled[-1], round(travelled[-1] / step) + 1), travelled, corners
    )
    return np.outer(signed, [np.cos(np.radians(degrees)), np.sin(np.radians(degrees)), 0])


def circle(amplitude, turns=1.0):
    phase = np.radians(np.arange(360 * turns + 1))
    return amplitude * np.column_stack([np.cos(phase), np.sin(phase), 0 * phase])


def relay(field, coercive, shift=0.0):
    """A signal that jumps when the field along x passes shift ± coercive. It starts low."""
    state, states = -1.0, []
    for x in field[:, 0] - shift:
        state = np.sign(x) if abs(x) >= coercive else state
        states.append(state)
    return states + np.random.default_rng(0).normal(0, 0.02, len(field))


def _columns(field, others):
    columns = dict(zip(FIELD + WANTED, np.tile(field, 2).T, strict=True))
    return columns | {"uncertainty": np.full(len(field), 0.04)} | others


def sweep(field, rows=BLOCK_ROWS, max_field=40.0, outline=None, **others):
    """A hardware-timed run of one of our plans, at 100 samples a second."""
    if outline is None:
        outline = field[np.linspace(0, len(field) - 1, 241).round().astype(int)]
    path = {"magnet": "hexapole", "outline": np.asarray(outline).tolist(), "max_field": max_field}
    columns = {"time": np.arange(len(field)) / 100} | _columns(field, others)
    start = {"plan_name": "radial_sweep", "scan_id": 1, "field_path": path}
    layout = {"units": dict.fromkeys(columns, ""), "settings": {"hexapole_max_field": max_field}}
    return synthetic.sweep(columns, rows, **layout, **start)


def stock_scan(field, max_field=40.0, **detectors):
    """A stepped run with no `field_path`, at a point a second."""
    run = compose_run(metadata={"plan_name": "scan", "scan_id": 2})
    yield "start", run.start_doc
    own = _columns(field, {}).items()
    columns = {
        f"hexapole_{name.removeprefix('field_')}": values for name, values in own
    } | detectors
    kinds = dict.fromkeys(columns, "number") | {"hexapole_hall_path": "string"}
    keys = {key: {"source": "test", "shape": [], "dtype": kind} for key, kind in kinds.items()}
    configuration = {"hexapole": {"data": {"hexapole_max_field": max_field}}}
    stream = run.compose_descriptor("primary", keys, configuration=configuration, validate=False)
    yield "descriptor", stream.descriptor_doc
    for row in range(len(field)):
        data = {key: values[row] for key, values in columns.items()} | {"hexapole_hall_path": ""}
        times = dict.fromkeys(data, 0.0)
        yield "event", stream.compose_event(data, times, time=1000.0 + row, validate=False)
    yield "stop", run.compose_stop()


def feed(callback, documents):
    for name, doc in documents:
        callback(name, doc)
    assert callback.error is None
    return callback
