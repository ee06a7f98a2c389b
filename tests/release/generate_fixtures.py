"""Write tests/release/fixtures with bluesky-hexapole 0.2.0, on its simulated magnet.

The fixtures record what the release wrote and read. Never regenerate them to make a test pass.
To add one, run this script against a checkout of the release, from outside both checkouts:

    git clone REPOSITORY release && git -C release checkout 81234ec
    PYTHONPATH=release python REPOSITORY/tests/release/generate_fixtures.py
"""

import subprocess
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import readers
from bluesky import RunEngine
from bluesky import plans as bp
from ophyd import EpicsSignalRO, Signal
from readers import FIXTURE_DIRECTORY, FOREIGN_VALUES, get_run
from scipy.spatial.transform import Rotation

import bluesky_hexapole
from bluesky_hexapole import Recording, fit, plans
from bluesky_hexapole.catalog import export_run, open_catalog, read_recording
from bluesky_hexapole.devices import Hexapole, ReferenceProbe
from bluesky_hexapole.pinn import train
from ioc_sim import simulated_ioc

RELEASE_COMMIT = "81234ec"


def check_release():
    checkout = Path(bluesky_hexapole.__file__).parents[1]
    commit = subprocess.check_output(["git", "-C", checkout, "rev-parse", "HEAD"], text=True)
    if not commit.startswith(RELEASE_COMMIT):
        raise SystemExit(f"{checkout} is at commit {commit[:7]}, expected {RELEASE_COMMIT}.")


def record_runs(db):
    with simulated_ioc("HEX:", speed=10, idle_speed=2):
        hexapole, reference = (
            Hexapole("HEX:", name="hexapole"),
            ReferenceProbe("HEX:", name="reference"),
        )
        kerr = EpicsSignalRO("HEX:Kerr", name="kerr")
        for device in (hexapole, reference, kerr):
            device.wait_for_connection(timeout=20)
        RE = RunEngine()
        db.attach(RE)
        hexapole.attach(RE)
        hexapole.sample_rate.put(100)
        RE(plans.calibrate(hexapole, reference, duration=32), fixture="calibration")
        x_axis, z_axis = (1, 0, 0), (0, 0, 1)
        RE(
            plans.hysteresis_loop([kerr, reference], hexapole, x_axis, 25, cycles=2),
            fixture="sweep",
        )
        RE(plans.hysteresis_loop([kerr], hexapole, x_axis, 15, step=5), fixture="stepped_loop")
        RE(bp.scan([kerr], hexapole.x, -4, 4, 5), fixture="stock_scan")
        foreign = [Signal(name=name, value=value) for name, value in FOREIGN_VALUES.items()]
        RE(plans.hysteresis_loop(foreign, hexapole, x_axis, 10, step=10), fixture="collisions")
        RE(bp.scan(foreign, hexapole.x, -4, 4, 3), fixture="stock_collisions")
        hexapole.frame = Rotation.from_euler("y", 30, degrees=True)
        RE(plans.circular_sweep([kerr], hexapole, z_axis, 10), fixture="circle")
        RE(
            bp.grid_scan([kerr], hexapole.theta, 60, 90, 2, hexapole.phi, 0, 45, 2),
            fixture="stock_grid",
        )
        for device in (hexapole, reference, kerr):
            device.destroy()
    for name, doc in readers.replay_nucleation(db).documents():
        db.insert(name, doc | {"fixture": "nucleation"} if name == "start" else doc)


def write_files(db):
    recording = read_recording(get_run(db, "calibration"))
    for model in readers.MODELS:
        fit(recording, model).save(FIXTURE_DIRECTORY / f"{model}.npz")
    rows = slice(1500, 1560)
    excerpt = Recording(
        recording.time[rows],
        recording.hall[rows],
        recording.field[rows],
        recording.drive[rows],
        (7,),
    )
    for suffix in ("csv", "tsv", "h5"):
        excerpt.write(FIXTURE_DIRECTORY / f"recording.{suffix}")
    for label in (*readers.EXPORTED_RUNS, "nucleation"):
        for suffix in ("csv", "h5"):
            export_run(get_run(db, label), FIXTURE_DIRECTORY / f"{label}.{suffix}", overwrite=True)
    train(readers.WIRE, steps=10, progress=False).save(FIXTURE_DIRECTORY / "wire.npz")


def write_expected_values(db):
    expected = {
        f"{case}/{name}": np.asarray(value)
        for case, read_values in readers.READERS.items()
        for name, value in read_values(db).items()
    }
    np.savez_compressed(FIXTURE_DIRECTORY / "expected.npz", allow_pickle=False, **expected)


def remove_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main():
    check_release()
    FIXTURE_DIRECTORY.mkdir(exist_ok=True)
    with TemporaryDirectory() as directory:
        archive_path = FIXTURE_DIRECTORY / "catalog.tar.xz"
        # The simulator's timing differs between runs, so existing fixtures are kept.
        if not archive_path.exists():
            with open_catalog(Path(directory, "new")) as db:
                record_runs(db)
                write_files(db)
            with tarfile.open(archive_path, "w:xz") as archive:
                archive.add(Path(directory, "new"), "catalog", filter=remove_owner)
        with open_catalog(readers.extract_catalog(Path(directory)), create=False) as db:
            write_expected_values(db)


if __name__ == "__main__":
    main()
