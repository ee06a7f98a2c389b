"""Loops with known answers, and the documents of runs that measure them."""

import numpy as np

from bluesky_hexapole.documents import BLOCK_ROWS, FIELD, WANTED
from tests.catalog.synthetic import sweep


def loop_table(
    coercive=12.3,
    shift=0.0,
    width=1.0,
    cycles=3,
    points=800,
    gain=1.0,
    noise=0.02,
    drift=0.0,
    walk=0.0,
    slope=0.0,
    start=0.0,
    seed=0,
):
    """Branches tanh((H - shift ∓ coercive) / width) on a ±30 mT triangle.

    `start` is the phase, in cycles, after the rising zero; `drift` and `walk` are per cycle.
    """
    random = np.random.default_rng(seed)
    time = np.arange(cycles * points + 1) / points
    phase = (time + start + 0.25) % 1
    branch = np.where(phase < 0.5, 1.0, -1.0)
    field = 30 * (1 - 4 * abs(phase - 0.5))
    signal = gain * np.tanh((field - shift - branch * coercive) / width) + slope * field + 5
    signal += drift * time + random.normal(0, noise, len(time))
    signal += np.cumsum(random.normal(0, walk / np.sqrt(points), len(time)))
    zeros = np.zeros(len(time))
    return {
        "time": time,
        "signed_field": field,
        "kerr": signal,
        "branch": branch,
        "cycle": np.minimum(time // 1, cycles - 1),
        "loop": zeros,
        "lead_in": zeros,
        "discard": zeros,
        "uncertainty": zeros,
        **dict(zip(FIELD, (field, zeros + 0.01, zeros), strict=True)),
        **dict(zip(WANTED, (field, zeros, zeros), strict=True)),
    }


def series(tables):
    numbered = [table | {"loop": table["loop"] + index} for index, table in enumerate(tables)]
    return {name: np.concatenate([table[name] for table in numbered]) for name in numbered[0]}


def sweep_documents(table, rows=BLOCK_ROWS, **start):
    path = {"magnet": "hexapole", "abscissa": "signed_field"}
    units = {name: "mT" if "field" in name else "" for name in table}
    start = {"plan_name": "radial_sweep", "scan_id": 7, "field_path": path} | start
    return sweep(table, rows, units=units, **start)


def feed(callback, documents):
    for name, doc in documents:
        callback(name, doc)
    return callback
