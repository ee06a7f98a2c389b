"""How fast the simulator runs with its DAQ at 10 kHz, in process and over Channel Access."""

import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from markdown_table import head, row

from bluesky_hexapole.cli.simulated import simulated_beamline
from ioc_sim import JilesAthertonMagnet, PreisachMagnet

MAGNETS = {"jiles-atherton": JilesAthertonMagnet, "preisach": PreisachMagnet}
DURATION = 20
"""s of magnet time."""


def measure_physics(magnet):
    """Return magnet time over CPU time, with all three coils moving."""
    drive = 3 * np.sin(np.arange(DURATION * 10_000)[:, None] * 1e-4 * [5.0, 6.0, 7.0])
    magnet.advance(drive[:1], 1e-4)
    start_time = time.process_time()
    magnet.advance(drive, 1e-4)
    return DURATION / (time.process_time() - start_time)


def measure_plan(names, plan):
    """Return magnet time over wall time."""
    first, start_time = names["hexapole"].get_state(), time.perf_counter()
    names["RE"](plan)
    sample_count = names["hexapole"].get_state().sample_count - first.sample_count
    return sample_count * first.dt / (time.perf_counter() - start_time)


def measure_magnet(name):
    figures = [f"{measure_physics(MAGNETS[name]()):.0f} ×"]
    with (
        tempfile.TemporaryDirectory() as directory,
        simulated_beamline(Path(directory), prefix=f"{name}:", speed=1e5, magnet=name) as names,
    ):
        hexapole, ioc = names["hexapole"], psutil.Process(names["ioc"].pid)
        names["RE"](names["calibrate"](hexapole, names["reference"]))
        sweep = names["radial_sweep"]([], hexapole, (1, 1, 1), 35, cycles=DURATION)
        for plan in (names["degauss"](hexapole), sweep):
            figures.append(f"{measure_plan(names, plan):.0f} ×")
        cpu_time = sum(ioc.cpu_times()[:2])
        time.sleep(3)
        figures.append(f"{(sum(ioc.cpu_times()[:2]) - cpu_time) / 3:.0%}")
    return figures


if __name__ == "__main__":
    head("Magnet", "Physics alone", "Degauss", "Sweep", "Core use at rest, real time")
    for magnet_name in MAGNETS:
        row(magnet_name, *measure_magnet(magnet_name))
