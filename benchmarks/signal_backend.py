"""How long the signal back end takes, and how true it is, on simulated hardware of several kinds.

Times are those that the magnet plays for. With --soft-ioc, they are wall times on a softIoc.
"""

import argparse
import contextlib
import io
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from bluesky import RunEngine
from bluesky import plan_stubs as bps

sys.path.insert(0, str(Path(__file__).parents[1]))  # the rigs are those of the tests

from bluesky_hexapole.devices import Hexapole, SignalReference
from bluesky_hexapole.plans import calibrate, circular_sweep, degauss
from ioc_sim import JilesAthertonMagnet, PreisachMagnet
from tests.beamline import Collected
from tests.facility.signal_line import SoftRig, signal_beamline
from tests.facility.soft_ioc import REFERENCE, soft_ioc
from tests.truth import off_line

CASES = {
    "10 Hz": (10, JilesAthertonMagnet, {"seed": 1}),
    "50 Hz": (50, JilesAthertonMagnet, {"seed": 2}),
    "100 Hz": (100, JilesAthertonMagnet, {"seed": 3}),
    "50 Hz, Preisach iron": (50, PreisachMagnet, {"seed": 4}),
    "50 Hz, a lag of 20 ms": (50, JilesAthertonMagnet, {"seed": 5, "lag": 0.02}),
    "50 Hz, a lag of 77 ms": (50, JilesAthertonMagnet, {"seed": 5, "lag": 0.077}),
    "10 Hz, a lag of 77 ms": (10, JilesAthertonMagnet, {"seed": 5, "lag": 0.077}),
    "50 Hz, 0.1 mT of noise a reading": (50, JilesAthertonMagnet, {"seed": 6, "noise": 0.5}),
}
MOVES = 12


class Stopwatch(SoftRig):
    played = 0.0

    def sleep(self, seconds: float) -> None:
        self.played += seconds * bool(self.busy())
        super().sleep(seconds)


def measure(name: str, hexapole, reference, now, fields) -> None:
    """`fields()` gives the true field since it was last called."""
    RE = RunEngine(context_managers=[])

    def seconds(plan, *callbacks) -> float:
        began = now()
        with contextlib.redirect_stdout(io.StringIO()):
            RE(plan, list(callbacks))
        return now() - began

    times = [seconds(calibrate(hexapole, reference)), seconds(degauss(hexapole))]
    start, strays, misses, steps = np.zeros(3), [], [], []
    for end in np.random.default_rng(0).uniform(-20, 20, (MOVES, 3)):
        fields()
        seconds(bps.mv(hexapole, end))
        path, way = fields(), (end - start) / np.linalg.norm(end - start)
        strays.append(off_line(path, start, end))
        misses.append(np.abs(path[-1] - end).max())
        steps.append(seconds(bps.mv(hexapole, start := end + way)))
    seconds(circular_sweep([reference], hexapole, (1, 1, 0), 30), run := Collected())
    columns = run.columns()
    swept = np.mean([abs(columns[f"reference_{a}"] - columns[f"wanted_{a}"]) for a in "xyz"])
    path_times = columns["time"][columns["lead_in"] == 0]
    rate = (len(path_times) - 1) / np.ptp(path_times)
    print(
        f"| {name} | {rate:.0f} | {times[0]:.0f} s | {times[1]:.0f} s | {np.median(steps):.2f} s "
        f"| {max(strays):.2f} | {max(misses):.2f} | {swept:.3f} |",
        flush=True,
    )


def on_soft_signals(name: str, sample_rate: float, magnet) -> None:
    with signal_beamline(rig=Stopwatch(magnet), sample_rate=sample_rate) as line:

        def fields():
            path = line.true_path()
            line.mark()
            return path

        measure(name, line.hexapole, line.reference, lambda: line.ioc.played, fields)


def on_a_soft_ioc(sample_rate: float) -> None:
    with tempfile.TemporaryDirectory() as folder, soft_ioc(Path(folder)) as ioc:
        hexapole = Hexapole(name="hexapole", backend=ioc.backend(sample_rate=sample_rate))
        reference = SignalReference([ioc.prefix + pv for pv in REFERENCE], scale=0.1, name="probe")

        def fields():
            path, ioc.fields = ioc.fields, []
            return np.array(path)

        measure(f"{sample_rate:g} Hz, softIoc", hexapole, reference, time.monotonic, fields)
        hexapole.destroy()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--soft-ioc", type=float, metavar="HZ")
    hertz = parser.parse_args().soft_ioc
    print(
        "| Hardware | Rows a second | `calibrate` | `degauss` | 1 mT step | Off the line | "
        "Off the target | Sweep error |\n" + "|---" * 8 + "|"
    )
    if hertz:
        on_a_soft_ioc(hertz)
    else:
        for name, (rate, iron, options) in CASES.items():
            on_soft_signals(name, rate, iron(**options))
