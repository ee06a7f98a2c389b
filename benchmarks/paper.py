"""The hexapole paper's experiment on the simulator, through the RunEngine and into a catalogue.

Prints our errors beside the paper's, and draws its figures from the stored runs.
"""

import argparse
import contextlib
import resource
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from bluesky_hexapole import cli, fit
from bluesky_hexapole.catalog import read_recording
from bluesky_hexapole.cli.simulated import simulated_beamline
from bluesky_hexapole.figures.paper import PAPER_ERRORS
from bluesky_hexapole.plans import calibrate, degauss, radial_sweep, verify


def experiment(RE, db, hexapole, reference, directions):
    """Returns each model's mean error by family, and what the protocol cost."""
    RE(calibrate(hexapole, reference))
    memory, began = hexapole.calibration, time.process_time()
    earlier = list(db(plan_name="calibrate", protocol="paper"))
    RE(calibrate(hexapole, reference, protocol="paper", directions=directions, resume=earlier))
    seconds, memory_used = time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF)
    pdh, recording = hexapole.calibration, replace(read_recording(db[-1]), drive=None)
    linear = fit(recording, "linear").with_drive_map(memory.drive_map)
    cost = (
        f"{directions} directions gave {len(recording):,} samples in "
        f"{recording.time[-1] / 60:.0f} min of magnet time, degausses included. Playing, storing "
        f"and fitting them took the client {seconds:.0f} s of CPU time and "
        f"{memory_used.ru_maxrss / 1e6:.1f} GB."
    )
    print(cost)
    errors, radius = {}, min(40, pdh.max_field)
    trials = {"linear": linear, "PDH": pdh, "PDH, degaussed": pdh, "memory": memory}
    for name, calibration in trials.items():
        hexapole.calibration = calibration
        RE(degauss(hexapole))
        RE(radial_sweep([reference], hexapole, (1, 0, 0), min(30, radius), shape="sine"))
        RE(degauss(hexapole))
        reach = min(radius, calibration.max_field)
        RE(verify(hexapole, reference, max_field=reach, degaussed="degaussed" in name))
        errors[name] = db[-1].table("findings").set_index("family")["raw_error"]
    return errors, cost


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", help="keep the runs and figures here, and go on from its runs")
    parser.add_argument("--directions", type=int, default=527)
    parser.add_argument("--magnet", default="jiles-atherton")
    arguments = parser.parse_args()
    with contextlib.ExitStack() as stack:
        out = Path(arguments.out or stack.enter_context(tempfile.TemporaryDirectory()))
        with (
            simulated_beamline(out / "runs", speed=300, magnet=arguments.magnet) as names,
            contextlib.redirect_stdout(sys.stderr),
        ):
            line = (names[name] for name in ("RE", "db", "hexapole", "reference"))
            errors, cost = experiment(*line, arguments.directions)
        print(f"| Family | The paper's PDH, real magnet | {' | '.join(errors)} |")
        print("|---" * (2 + len(errors)) + "|")
        for family in errors["PDH"].index:
            ours = " | ".join(f"{column[family]:.3f}" for column in errors.values())
            print(f"| {family} | {PAPER_ERRORS.get(family, '')} | {ours} |")
        print(f"\n{cost}\n")
        cli.main(["figures", str(out / "runs"), "--out", str(out)])


if __name__ == "__main__":
    main()
