"""Store and read back a sweep, beside a stock embedded Tiled catalogue and plain HDF5.

    python benchmarks/storage.py [--samples 1400000]

Each contender runs in processes of its own, so that its imports and its memory are counted.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np
from event_model import compose_run
from markdown_table import head, row

sys.path.insert(0, str(Path(__file__).parents[1]))  # the server is that of the tests

from bluesky_hexapole.documents import BLOCK_ROWS
from tests.catalog.server import tiled_server

COLUMNS = ["time", *(f"column_{n}" for n in range(23))]


def sweep(samples):
    """A run of blocks of noise, which no store can compress."""
    rng = np.random.default_rng(0)
    run = compose_run(metadata={"scan_id": 1})
    yield "start", run.start_doc
    text = {"dtype": "string", "shape": [], "source": "benchmark"}
    keys = {
        "hexapole_block": text | {"dtype": "array", "shape": [BLOCK_ROWS, len(COLUMNS)]},
        "hexapole_rows": text | {"dtype": "integer"},
        "hexapole_hall_path": text,
    }
    settings = {
        "data": {"hexapole_columns": json.dumps(dict.fromkeys(COLUMNS, ""))},
        "timestamps": {"hexapole_columns": 0.0},
        "data_keys": {"hexapole_columns": text},
    }
    stream = run.compose_descriptor("primary", keys, configuration={"hexapole": settings})
    yield "descriptor", stream.descriptor_doc
    for first in range(0, samples, BLOCK_ROWS):
        values = rng.random((BLOCK_ROWS, len(COLUMNS))), min(BLOCK_ROWS, samples - first), ""
        data = dict(zip(keys, values, strict=True))
        yield "event", stream.compose_event(data, dict.fromkeys(keys, 0.0), validate=False)
    yield "stop", run.compose_stop()


# A contender opens a folder and yields two functions: insert a document, and count the samples
# after reading them all back.


@contextmanager
def ours(folder):
    from bluesky_hexapole.catalog import open_catalog, read_run

    with open_catalog(folder) as db:
        yield db.insert, lambda: len(read_run(db[-1]))


@contextmanager
def tiled(folder):
    """Its quickest settings: no socket, batches of 200 events, arrays read without a table."""
    from bluesky_tiled_plugins import TiledWriter
    from tiled.catalog import from_uri
    from tiled.client import Context, from_context
    from tiled.server.app import build_app

    tree = from_uri(
        f"sqlite:///{folder}/catalog.db",
        writable_storage=[f"{folder}/data", f"sqlite:///{folder}/tables.db"],
        init_if_not_exists=True,
    )

    def read():
        stream = client.values().last()["primary"]
        rows = stream["hexapole_rows"].read()
        return len(stream["hexapole_block"].read()[np.arange(BLOCK_ROWS) < rows[:, None]])

    with Context.from_app(build_app(tree)) as context:
        client = from_context(context)
        yield TiledWriter(client, max_array_size=0), read


@contextmanager
def hdf5(folder):
    """The numbers alone: no documents, no catalogue, and nothing safe until the end."""
    import h5py

    def insert(name, doc):
        if name == "start":
            width = len(COLUMNS)
            file.create_dataset(
                "rows", (0, width), float, maxshape=(None, width), chunks=(4096, width)
            )
        elif name == "event":
            rows = doc["data"]["hexapole_block"][: doc["data"]["hexapole_rows"]]
            (stored := file["rows"]).resize(len(stored) + len(rows), axis=0)
            stored[-len(rows) :] = rows
        elif name == "stop":
            file.flush()
            os.fsync(file.id.get_vfd_handle())

    with h5py.File(Path(folder, "run.h5"), "a") as file:
        yield insert, lambda: len(file["rows"][:])


FOLDER, URL = "`open_catalog`, a folder", "`open_catalog`, a Tiled URL"
CONTENDERS = {FOLDER: ours, URL: ours, "Embedded Tiled, `TiledWriter`": tiled, "h5py alone": hdf5}


def clocks():
    return np.array([time.process_time(), time.perf_counter()])


def measure(contender, task, folder, samples):
    began = clocks()
    with CONTENDERS[contender](folder) as (insert, read):
        result = {"open": clocks() - began}
        if task == "read":
            began = clocks()
            assert read() == samples
            result["work"] = clocks() - began
        else:
            began = clocks()
            for _ in sweep(samples):
                pass
            making = clocks() - began
            waits = []
            began = clocks()
            for name, doc in sweep(samples):
                before = time.perf_counter()
                insert(name, doc)
                waits += [time.perf_counter() - before] if name == "event" else []
            result["work"] = clocks() - began - making
            result["insert"] = np.array([np.mean(waits), np.quantile(waits, 0.999)]) * 1e3
    scale = 1e6 if sys.platform == "darwin" else 1e3
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / scale
    print(json.dumps({key: list(value) for key, value in result.items()} | {"memory": memory}))


def in_a_new_process(*arguments):
    command = [sys.executable, __file__, "--measure", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def compare(samples):
    times = "Import and open, s", "Write, s", "Read, s", "An event, mean and 99.9%, ms"
    head("Samples", "Store", *times, "Peak memory, MB")
    for size, names in (
        (samples // 100, CONTENDERS),
        (samples, CONTENDERS),
        (samples * 4, [FOLDER]),
    ):
        for name in names:
            with (
                tempfile.TemporaryDirectory() as folder,
                tiled_server(Path(folder)) if name == URL else nullcontext(folder) as place,
            ):
                write, read = (in_a_new_process(name, t, place, size) for t in ("write", "read"))
            times = [
                f"{cpu:.2f} ({wall:.2f})"
                for cpu, wall in (read["open"], write["work"], read["work"])
            ]
            insert = "{:.3f}, {:.3f}".format(*write["insert"])
            memory = f"{max(write['memory'], read['memory']):.0f}"
            row(f"{size:,}", name, *times, insert, memory)
    print("\nTimes are CPU time, with wall time in brackets.")


def long_run(flushes=7200, blocks=1):
    """An hour's flushes, back to back, while another thread notes how long it waits for the GIL."""
    from bluesky_hexapole.catalog import open_catalog

    documents = sweep(flushes * blocks * BLOCK_ROWS)
    costs, lateness, done = [], [], threading.Event()

    def feedback():
        while not done.is_set():
            before = time.perf_counter()
            time.sleep(0.001)
            lateness.append(time.perf_counter() - before - 0.001)

    with tempfile.TemporaryDirectory() as folder, open_catalog(folder) as db:
        db.insert(*next(documents))
        (thread := threading.Thread(target=feedback)).start()
        for _ in range(flushes):
            for _ in range(blocks):
                db.insert(*next(documents))
            before = time.thread_time()
            db.flush()
            costs.append(time.thread_time() - before)
        done.set()
        thread.join()
    head(f"{flushes:,} flushes of {blocks} block", "ms")
    row("CPU time of a flush, mean of the first 100", f"{np.mean(costs[:100]) * 1e3:.2f}")
    row("CPU time of a flush, mean of the last 100", f"{np.mean(costs[-100:]) * 1e3:.2f}")
    row("Lateness of another thread, 99th percentile", f"{np.quantile(lateness, 0.99) * 1e3:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--samples", type=int, default=1_400_000)
    parser.add_argument("--measure", nargs=4, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        measure(*arguments.measure[:3], int(arguments.measure[3]))
    else:
        compare(arguments.samples)
        long_run()
