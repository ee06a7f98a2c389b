"""Moves, sweeps and scans through the RunEngine over Channel Access, and the command line.

`load`, `sweeps`, `points` and `starting` run the simulated magnet at real speed.
"""

import argparse
import contextlib
import io
import itertools
import mmap
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
from markdown_table import head, row
from ophyd import EpicsSignal

sys.path.insert(0, str(Path(__file__).parents[1]))  # two of the magnets are those of the tests

from bluesky_hexapole.callbacks import LiveLoop
from bluesky_hexapole.cli.simulated import simulated_beamline
from bluesky_hexapole.devices import Hexapole
from bluesky_hexapole.documents import WANTED, stack
from bluesky_hexapole.paths.training import FAMILIES, family_paths
from tests.truth import straying

X = (1, 0, 0)
HEXAPOLE = Path(sys.executable).with_name("hexapole")
MAGNETS = {
    "Jiles-Atherton": "jiles-atherton",
    "Preisach": "preisach",
    "Play": "tests.calibration.magnets:PlayMagnet",
    "Bouc-Wen": "tests.calibration.magnets:BoucWenMagnet",
}
LATENCIES = (0.02, 0.15)
SEED = 2027
"""Of the magnets and the paths. The feedback was tuned on seeds under 1000."""
PATH_COUNT = 4
_prefixes = (f"BENCH{n}:" for n in itertools.count())


def seconds(work, *arguments, **keywords):
    began = time.perf_counter()
    work(*arguments, **keywords)
    return time.perf_counter() - began


@contextlib.contextmanager
def calibrated(speed, **simulator):
    with (
        tempfile.TemporaryDirectory() as folder,
        simulated_beamline(Path(folder), prefix=next(_prefixes), speed=200, **simulator) as names,
    ):
        line = SimpleNamespace(**names, folder=folder)
        line.RE(line.calibrate(line.hexapole, line.reference))
        line.ioc.put("Sim:Speed", speed)
        line.ioc.put("Sim:Heating", 0)
        yield line


def set_gains(line, gains):
    for coil, gain in zip("ABC", gains, strict=True):
        line.ioc.put(f"Sim:Gain:{coil}", gain)


def measure_first_pass(line, seed):
    """Return the true error of each sample of one pass through the six trajectory families."""
    hexapole, errors = line.hexapole, []
    radius = min(39, 0.975 * hexapole.calibration.max_field)
    for family in FAMILIES:
        for path in family_paths(family, PATH_COUNT, hexapole.dt, radius, seed):
            field, first_row = np.vstack([np.zeros(3), path]), len(line.ioc.truth())
            time = hexapole.dt * np.arange(len(field))
            line.RE(line.follow_path([], hexapole, field, time=time))
            truth = line.ioc.truth()[first_row:]
            truth = truth[(truth["stream"] == truth["stream"].max()) & (truth["sample"] >= 0)]
            table = line.read_run(line.db[-1])
            errors.append(truth["field"] - stack(table[~table["lead_in"]], WANTED))
    return abs(np.vstack(errors))


def measure_moves(line, seed):
    """Return the worst distance from the line, and the worst overshoot, of 20 random moves."""
    random, start, found = np.random.default_rng(seed), np.array(line.hexapole.setpoint), []
    for fraction in [1, 0.03, 1, 0.12] * 5:
        direction = random.normal(size=3)
        point = 38 * random.uniform() ** (1 / 3) * direction / np.linalg.norm(direction)
        end, first_row = start + fraction * (point - start), len(line.ioc.truth())
        line.RE(line.bps.mv(line.hexapole, end))
        found.append(straying(line.ioc.truth()["field"][first_row - 1 :], start, end))
        start = end
    line.RE(line.bps.mv(line.hexapole, (0, 0, 0)))
    return np.max(found, axis=0)


def accuracy():
    """First passes and moves against the true field, before and after a change of the gains."""
    head("Magnet", "Latency, s", "Gains", "Mean", "99.9%", "Off the line", "Overshoot")
    for latency, (title, magnet) in itertools.product(LATENCIES, MAGNETS.items()):
        with calibrated(50, magnet=magnet, seed=SEED, truth=True, output_latency=latency) as line:
            for name, gains in {"as calibrated": (1, 1, 1), "±3%": (0.97, 1.03, 1.03)}.items():
                set_gains(line, gains)
                errors = measure_first_pass(line, SEED)
                moves = (f"{worst:.2f}" for worst in measure_moves(line, SEED))
                row(
                    title,
                    latency,
                    name,
                    f"{errors.mean():.3f}",
                    f"{np.quantile(errors, 0.999):.2f}",
                    *moves,
                )


def connecting():
    """A new client after each of eight random histories, half of which end at zero field."""
    head("Client", "Mean error", "Worst error", "Mean uncertainty")
    random, results = np.random.default_rng(SEED), {"First": [], "New": []}
    with calibrated(100, seed=SEED, truth=True) as line:
        for trial in range(8):
            for field in (*random.uniform(-21, 21, (3, 3)), np.zeros(3))[: 3 + trial % 2]:
                line.RE(line.bps.mv(line.hexapole, field))
            new = Hexapole(line.ioc.prefix, name="new")
            new.wait_for_connection(timeout=20)
            for name, client in zip(results, (line.hexapole, new), strict=True):
                error = abs(client.position - line.ioc.truth()["field"][-1])
                results[name].append([*error, client.uncertainty])
            new.destroy()
    for name, found in results.items():
        errors, uncertainties = np.split(np.array(found), [3], axis=1)
        row(
            name, *(f"{value:.3f}" for value in (errors.mean(), errors.max(), uncertainties.mean()))
        )


def load():
    """The IOC's and the client's use of one core, and the client's memory, during a sweep."""
    head("Sample rate, Hz", "Speed", "Magnet time, s", "IOC CPU", "Client CPU", "Client growth, MB")
    with calibrated(1) as line:
        ioc, client = psutil.Process(line.ioc.pid), psutil.Process()
        for sample_rate, speed, duration in ((400, 1, 10), (10_000, 1, 10), (10_000, 1000, 100)):
            line.hexapole.sample_rate.put(sample_rate)
            line.ioc.put("Sim:Speed", speed)
            line.RE(line.radial_sweep([], line.hexapole, X, 5))
            before = [sum(process.cpu_times()[:2]) for process in (ioc, client)]
            memory = client.memory_info().rss
            wall = seconds(
                line.RE, line.radial_sweep([line.kerr], line.hexapole, X, 35, cycles=duration)
            )
            after = [sum(process.cpu_times()[:2]) for process in (ioc, client)]
            fractions = (f"{used / wall:.0%}" for used in np.subtract(after, before))
            growth = (client.memory_info().rss - memory) / 1e6
            row(
                f"{sample_rate:,}",
                f"{duration / wall:.1f} ×",
                duration,
                *fractions,
                f"{growth:.0f}",
            )


def sweeps():
    head("Waveform", "Wall time", "Ratio", "Gaps", "CPU", "`read_run`", "Replay", "`export`")
    with calibrated(1) as line:
        line.RE(line.radial_sweep([], line.hexapole, X, 5))
        for cycles in (2, 20):
            plan = line.radial_sweep([line.kerr], line.hexapole, X, 35, cycles=cycles)
            gaps, cpu = line.ioc.get("Underruns"), time.process_time()
            wall = seconds(line.RE, plan)
            gaps, cpu = line.ioc.get("Underruns") - gaps, (time.process_time() - cpu) / wall
            run, plot = line.db[-1], LiveLoop("kerr", show=False)
            export = [HEXAPOLE, "export", line.folder, "-o", f"{line.folder}/{cycles}.csv"]
            later = (
                seconds(line.read_run, run),
                seconds(lambda: [plot(*document) for document in run.documents()]),  # noqa: B023
                seconds(subprocess.run, export, check=True, capture_output=True),
            )
            times = (f"{each:.2g} s" for each in later)
            row(f"{cycles} s", f"{wall:.2f} s", f"{wall / cycles:.3f}", gaps, f"{cpu:.0%}", *times)


def points():
    head("Latency, s", "Points", "Step, mT", "A point, ms", "A point of a stock scan, ms")
    for latency in LATENCIES:
        with calibrated(1, output_latency=latency) as line:
            magnet, prefix = line.hexapole, line.ioc.prefix
            signal = EpicsSignal(f"{prefix}Sim:Ambient", name="ambient", put_complete=True)
            signal.wait_for_connection()
            for count, step in ((11, 3.0), (61, 0.5), (61, 0.1)):
                end = (count - 1) * step / 2
                line.RE(line.bps.mv(magnet, (-end, 0, 0)))
                ours = seconds(line.RE, line.radial_scan([line.kerr], magnet, X, -end, end, count))
                stock = seconds(line.RE, line.bp.scan([line.kerr], signal, 20, 22, count))
                row(
                    latency,
                    count,
                    step,
                    f"{1e3 * ours / (count - 1):.0f}",
                    f"{1e3 * stock / count:.1f}",
                )
            signal.destroy()


def starting():
    head("What", "Wall time")
    with (
        tempfile.TemporaryDirectory() as folder,
        simulated_beamline(Path(folder), prefix=next(_prefixes), speed=1) as names,
    ):
        plan = names["calibrate"](names["hexapole"], names["reference"])
        row("`calibrate`, from an unknown magnet", f"{seconds(names['RE'], plan):.1f} s")
    imports = ("bluesky, ophyd", "bluesky_hexapole.devices, bluesky_hexapole.plans")
    commands = {f"import {what}": [sys.executable, "-c", f"import {what}"] for what in imports}
    for title, command in (commands | {"hexapole --help": [HEXAPOLE, "--help"]}).items():
        runs = [seconds(subprocess.run, command, check=True, capture_output=True) for _ in range(7)]
        row(f"`{title}`", f"{statistics.median(runs):.2f} s")
    with tempfile.TemporaryDirectory() as folder:
        demo = [HEXAPOLE, "demo", "--out", folder]
        wall = seconds(subprocess.run, demo, check=True, capture_output=True)
        row("`hexapole demo`", f"{wall:.0f} s")


def soak():
    head("Moves so far", "Cycles so far", "A move", "A cycle", "Threads", "Files", "Memory")
    random = np.random.default_rng(0)
    with calibrated(300) as line:
        for part in range(1, 6):
            targets = np.clip(random.uniform(-1, 1, (2000, 3)).cumsum(axis=0), -20, 20)
            plan = line.bp.list_scan([], line.hexapole, [tuple(row) for row in targets.tolist()])
            move = seconds(line.RE, plan) / 2000
            cycle = seconds(line.RE, line.radial_sweep([], line.hexapole, X, 30, cycles=200)) / 200
            memory = int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 1e6
            counts = threading.active_count(), len(list(Path("/dev/fd").iterdir()))
            times = (f"{1e3 * each:.1f} ms" for each in (move, cycle))
            row(f"{2000 * part:,}", f"{200 * part:,}", *times, *counts, f"{memory:.0f} MB")


def main():
    everything = (accuracy, connecting, load, sweeps, points, starting, soak)
    sections = {each.__name__: each for each in everything}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=sections, action="append")
    os.chdir(Path(__file__).parents[1])  # where the simulator finds the tests' magnets
    for name in parser.parse_args().only or sections:
        with contextlib.redirect_stdout(io.StringIO()):
            sections[name]()


if __name__ == "__main__":
    main()
