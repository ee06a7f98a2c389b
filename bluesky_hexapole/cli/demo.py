"""`hexapole demo`: the main job, from an unknown magnet to a figure, on the simulator."""

import argparse
import contextlib
import io
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from .simulated import add_magnet_argument, simulated_beamline

SPEED = 150
PAPER_BUDGET = 22.0
"""Seconds of the demo that the paper's protocol may take."""
FEWEST_DIRECTIONS, ALL_DIRECTIONS = 12, 527

NEXT_STEPS = """
Saved in {out}: sweeps.png, nucleation.png, magnet.npz and the catalogue, runs/. In IPython:

    from bluesky_hexapole import Calibration
    from bluesky_hexapole.catalog import open_catalog, read_run
    db = open_catalog({runs!r})
    read_run(db[-1])
    Calibration.load({calibration!r})

Or drive the magnet yourself: hexapole shell --catalog {runs} --calibration {calibration}"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, default=Path("demo"), help="default: ./demo")
    parser.add_argument(
        "--directions", type=int, help="of the paper's, for PDH; default: as many as fit the time"
    )
    add_magnet_argument(parser)


def run(arguments: argparse.Namespace) -> None:
    began = time.monotonic()
    from ..arrays import count
    from ..catalog import open_catalog, read_run
    from ..figures import compare_models

    if arguments.directions is not None:
        count(arguments.directions, "--directions", 6, ALL_DIRECTIONS)
    out = arguments.out
    runs, saved = out / "runs", out / "magnet.npz"
    with simulated_beamline(runs, speed=SPEED, magnet=arguments.magnet) as names:
        line = SimpleNamespace(**names)
        calibrations = _calibrate(line, arguments.directions)
        calibrations["memory"].save(saved)
        uids = {model: _sweep(line, calibration) for model, calibration in calibrations.items()}
        nucleation = _switch_the_sample(line, out / "nucleation.png")

    with open_catalog(runs) as db:  # anew, so that everything below is a replay from the disk
        tables = {
            model: {name: read_run(db[uid]).query("not lead_in") for name, uid in sweeps.items()}
            for model, sweeps in uids.items()
        }
    compare_models(tables).savefig(out / "sweeps.png", dpi=130)
    _print_errors(tables)
    print(f"\n{nucleation}")
    print(NEXT_STEPS.format(out=out, runs=str(runs), calibration=str(saved)))
    print(f"\nDone in {time.monotonic() - began:.0f} s.")


def _calibrate(line: Any, directions: int | None) -> dict[str, Any]:
    from ..calibration import fit
    from ..catalog import read_recording

    plan = line.calibrate(line.hexapole, line.reference)
    wander = read_recording(line.db[_with_bar(line, "Calibrating", plan, 60)])
    memory = line.hexapole.calibration
    if directions is None:
        for _ in range(2):  # the first may wait for Numba's compiler
            began = time.monotonic()
            line.RE(line.degauss(line.hexapole))
            line.RE(
                line.radial_sweep([], line.hexapole, (1, 0, 0), 0.75 * memory.max_field, cycles=4)
            )
        fitting = int(PAPER_BUDGET / (2 * (time.monotonic() - began)))  # two passes a direction
        directions = min(max(fitting, FEWEST_DIRECTIONS), ALL_DIRECTIONS)
    plan = line.calibrate(line.hexapole, line.reference, protocol="paper", directions=directions)
    _with_bar(line, "The paper's protocol, then PDH", plan, directions * 6.86)
    print(f"memory learnt from one minute; PDH from {directions} of the paper's 527 directions.")
    return {"linear": fit(wander, "linear"), "PDH": line.hexapole.calibration, "memory": memory}


def _sweep(line: Any, calibration: Any) -> dict[str, str]:
    """The first cycle of each sweep from demagnetised iron, scaled down if the magnet is weak."""
    line.hexapole.calibration = calibration
    scale = min(1.0, calibration.max_field / 30)
    watched = [line.reference], line.hexapole
    sweeps = {
        "radial": (line.radial_sweep(*watched, (1, 0, 0), 30 * scale, shape="sine"), 0.86),
        "circle": (line.circular_sweep(*watched, (0, 0, 1), 20 * scale), 1.1),
    }
    uids = {}
    for name, (plan, seconds) in sweeps.items():
        line.RE(line.degauss(line.hexapole))
        uids[name] = _with_bar(line, f"{name} with {calibration.model}", plan, seconds)
    return uids


def _switch_the_sample(line: Any, figure: Path) -> Any:
    from ..pinn import Material, NucleationCallback

    film = Material(K=2.4e4, Ms=1.2e6, A=9.6e-12, name="an illustrative film")
    callback = NucleationCallback(
        film, "planar", (1, 0, 0), radius=60, dk=1, signal="kerr", verbose=False, show=False
    )
    amplitude = min(25.0, line.hexapole.calibration.max_field)
    line.RE(line.hysteresis_loop([line.kerr], line.hexapole, (1, 0, 0), amplitude), callback)
    callback.figure.savefig(figure, dpi=130)
    return callback.result


def _with_bar(line: Any, title: str, plan: Any, seconds: float) -> str:
    """Run a plan under a progress bar of the magnet seconds that it records."""
    from tqdm import tqdm

    form = "{desc:<32}{percentage:3.0f}%|{bar:24}| {elapsed}"
    with tqdm(desc=title, total=seconds, bar_format=form) as bar:

        def advance(kind: str, doc: Any) -> None:
            if kind == "event_page":
                played = sum(doc["data"]["hexapole_rows"]) * line.hexapole.dt
                bar.update(max(0.0, min(played, 0.99 * seconds - bar.n)))

        with contextlib.redirect_stdout(io.StringIO()):
            uid: str = line.RE(plan, advance)[-1]
        bar.update(seconds - bar.n)
    return uid


def _print_errors(tables: dict[str, dict[str, Any]]) -> None:
    from ..documents import WANTED, stack
    from ..figures.drawing import REFERENCE

    print("\nMean error per component in mT, as the simulated reference probe saw it:")
    print(f"{'':10}" + "".join(f"{name:>10}" for name in tables["memory"]))
    for model, sweeps in tables.items():
        errors = (abs(stack(it, REFERENCE) - stack(it, WANTED)).mean() for it in sweeps.values())
        print(f"{model:10}" + "".join(f"{error:10.3f}" for error in errors))
