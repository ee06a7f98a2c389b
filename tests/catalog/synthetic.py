"""Runs in the stored layout, made without a magnet."""

import json

import numpy as np
from event_model import compose_run

from bluesky_hexapole.documents import BLOCK_ROWS, DRIVE, FIELD, HALL, WANTED

UNITS = {
    "time": "s",
    **dict.fromkeys((*WANTED, *FIELD, "uncertainty", "signed_field"), "mT"),
    **dict.fromkeys((*HALL, *DRIVE), "V"),
    **dict.fromkeys(("cycle", "lead_in", "discard", "loop", "branch"), ""),
    **dict.fromkeys(("reference_x", "reference_y", "reference_z"), "mT"),
    "kerr": "V",
}


def samples(count, seed=0):
    """Columns of noise, which no store can compress, with a clock and labels."""
    rng = np.random.default_rng(seed)
    columns = {name: rng.normal(size=count) for name in UNITS}
    index = np.arange(count)
    labels = {"cycle": index // 100 - 1, "lead_in": index < 100, "discard": index < 200}
    return columns | labels | {"time": index / 1e4, "loop": 0 * index, "branch": index % 2 * 2 - 1}


def sweep(columns, rows=BLOCK_ROWS, paths=None, frame=None, units=UNITS, settings=None, **metadata):
    """The documents of a run of blocks, with the columns that `units` names."""
    run = compose_run(metadata=metadata)
    yield "start", run.start_doc
    settings = {
        "hexapole_columns": json.dumps(units),
        "hexapole_frame_data": json.dumps((np.eye(3) if frame is None else frame).tolist()),
        "hexapole_calibration_data": "",
    } | (settings or {})
    text = {"dtype": "string", "shape": [], "source": "test"}
    stream = run.compose_descriptor(
        "primary",
        {
            "hexapole_block": text | {"dtype": "array", "shape": [BLOCK_ROWS, len(units)]},
            "hexapole_rows": text | {"dtype": "integer"},
            "hexapole_hall_path": text,
        },
        configuration={
            "hexapole": {
                "data": settings,
                "timestamps": dict.fromkeys(settings, 0.0),
                "data_keys": dict.fromkeys(settings, text),
            }
        },
        validate=False,
    )
    yield "descriptor", stream.descriptor_doc
    table = np.column_stack([columns[name] for name in units])
    for first in range(0, len(table), rows):
        valid = table[first : first + rows]
        data = {
            "hexapole_block": np.pad(valid, ((0, BLOCK_ROWS - len(valid)), (0, 0))),
            "hexapole_rows": len(valid),
            "hexapole_hall_path": (paths or {}).get(first, ""),
        }
        yield "event", stream.compose_event(data, dict.fromkeys(data, 0.0), validate=False)
    yield "stop", run.compose_stop()


def store(db, documents):
    for name, doc in documents:
        db.insert(name, doc)
    return db[-1]
