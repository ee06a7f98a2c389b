"""How fast recordings are read and checked, loops analysed, and live plots fed.

Run as ``python benchmarks/files.py``. Times are CPU times, the least of three runs.
"""

import json
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from bluesky.callbacks.mpl_plotting import LivePlot
from markdown_table import head, row

from bluesky_hexapole import Recording
from bluesky_hexapole.calibration.checks import check_recording
from bluesky_hexapole.callbacks import LiveLoop, analyse_loop
from bluesky_hexapole.documents import BLOCK_ROWS
from bluesky_hexapole.paths.training import wander
from ioc_sim import JilesAthertonMagnet

SAMPLES, DT = 1_400_000, 0.0025


def seconds(work):
    times = []
    for _ in range(3):
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return min(times)


def measure_peak_memory(path):
    """Return the peak resident memory, in MB, of a new process that reads `path` (Linux)."""
    code = (
        "import sys; from bluesky_hexapole import Recording; Recording.read(sys.argv[1]); "
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    return int(subprocess.check_output([sys.executable, "-c", code, path])) * 1024 / 1e6


def compare(task, ours, peer="", theirs=None, unit="s"):
    against = (f"{theirs:.3g} {unit}", f"{theirs / ours:,.1f}") if theirs else ("", "")
    row(task, f"{ours:.3g} {unit}", peer, *against)


def files(folder):
    drive = np.resize(4 * wander(100_000, 0.009, np.random.default_rng(0)), (SAMPLES, 3))
    recording = Recording(DT * np.arange(SAMPLES), *JilesAthertonMagnet().advance(drive, DT), drive)
    plain, german, hdf5 = folder / "plain.csv", folder / "german.csv", folder / "plain.h5"
    recording.write(plain)
    recording.write(hdf5)
    german.write_bytes(plain.read_bytes().translate(bytes.maketrans(b",.", b";,")))

    ours = seconds(partial(Recording.read, plain))
    task = f"Read a CSV of {plain.stat().st_size / 1e6:.0f} MB"
    for name, peer in {
        "`pandas.read_csv`": partial(pd.read_csv, plain),
        "the same, with `engine='pyarrow'`": partial(pd.read_csv, plain, engine="pyarrow"),
        "`numpy.loadtxt`": partial(np.loadtxt, plain, delimiter=",", skiprows=1),
    }.items():
        compare(task, ours, name, seconds(peer))
    compare("Peak memory of a process that reads it", measure_peak_memory(plain), unit="MB")
    compare(
        "Read it with decimal commas",
        seconds(partial(Recording.read, german)),
        "`pandas.read_csv`, told the format",
        seconds(partial(pd.read_csv, german, sep=";", decimal=",")),
    )
    compare("Read it as HDF5", seconds(partial(Recording.read, hdf5)))
    compare("Check that recording", seconds(partial(check_recording, recording)))


def loop(samples):
    phase = np.arange(samples) / 400 % 1
    field = 30 * (1 - 4 * abs(phase - 0.5))
    noise = np.random.default_rng(0).normal(0, 0.02, samples)
    kerr = np.tanh(field - 12 * np.sign(0.5 - phase)) + noise
    return {"time": DT * np.arange(samples), "signed_field": field, "kerr": kerr}


def feed(callback, points, settings):
    """Returns the milliseconds that `callback` takes for an event."""
    keys = {
        key: {"dtype": "string" if value == "" else "number", "shape": [], "source": ""}
        for key, value in points[0].items()
        if np.ndim(value) == 0
    }
    keys |= {"h_block": {"dtype": "array", "shape": [BLOCK_ROWS, 3]}} if settings else {}
    descriptor = {"uid": "d", "run_start": "s", "name": "primary", "data_keys": keys}
    common = {"uid": "e", "descriptor": "d", "time": 0.0, "seq_num": 1, "timestamps": {}}

    def run():
        callback("start", {"uid": "s", "time": 0.0, "scan_id": 1})
        callback("descriptor", descriptor | {"configuration": {"h": {"data": settings}}})
        for data in points:
            callback("event", common | {"data": data})

    return 1000 * seconds(run) / len(points)


def plots():
    table = loop(SAMPLES)
    compare("Analyse a sweep of 3,500 cycles", seconds(partial(analyse_loop, table, "kerr")))
    live, stock = LiveLoop("kerr", "signed_field"), LivePlot("kerr", "signed_field")
    points = pd.DataFrame(loop(1000)).assign(h_hall_path="").to_dict("records")
    ours, theirs = feed(live, points, {}), feed(stock, points, {})
    compare("`LiveLoop`, a point of 1,000", ours, "Bluesky's `LivePlot`, headless", theirs, "ms")
    blocks = np.column_stack(list(loop(1000 * BLOCK_ROWS).values())).reshape(1000, BLOCK_ROWS, 3)
    points = [{"h_block": block, "h_rows": BLOCK_ROWS, "h_hall_path": ""} for block in blocks]
    settings = {"h_columns": json.dumps(dict.fromkeys(table, ""))}
    compare("`LiveLoop`, a block of 256 samples", feed(live, points, settings), unit="ms")
    if live.error or len(live.run.columns["kerr"]) != 1000 * BLOCK_ROWS:
        raise SystemExit(f"LiveLoop did not keep the samples: {live.error}")


if __name__ == "__main__":
    head("Task", "Ours", "Alternative", "Its time", "Ratio")
    with TemporaryDirectory() as folder:
        files(Path(folder))
    plots()
