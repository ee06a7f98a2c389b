"""Our own plans and stock ones, on the simulated magnet, stored and read back."""

from dataclasses import replace

import bluesky.plan_stubs as bps
import bluesky.plans as bp
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.transform import Rotation

from bluesky_hexapole import Calibration, Recording, fit
from bluesky_hexapole.catalog import (
    export_run,
    open_catalog,
    read_calibration,
    read_recording,
    read_run,
)
from bluesky_hexapole.cli import main
from bluesky_hexapole.control.coordinates import UNITS
from bluesky_hexapole.documents import FIELD, WANTED, stack
from bluesky_hexapole.errors import DataError
from bluesky_hexapole.plans import angular_loops, circular_sweep, radial_scan, radial_sweep
from bluesky_hexapole.tables import read_path
from tests.beamline import Collected
from tests.catalog.synthetic import store

REFERENCE = [f"reference_{axis}" for axis in "xyz"]


@pytest.fixture(scope="module")
def calibrated(calibration_run, tmp_path_factory):
    """The stored run that made `calibration`."""
    with open_catalog(tmp_path_factory.mktemp("runs")) as db:
        yield store(db, calibration_run.documents)


@pytest.fixture(scope="module")
def linear(calibrated):
    return fit(replace(read_recording(calibrated), drive=None), model="linear")


@pytest.fixture
def run(line, catalog):
    def run(plan):
        line.documents.clear()
        line.RE(plan, catalog.insert)
        return catalog[-1]

    return run


def test_a_calibration_run_gives_its_calibration_and_a_field(calibrated, calibration):
    assert read_calibration(calibrated).to_text() == calibration.to_text()
    recording = read_recording(calibrated)
    assert (recording.source, len(recording.degaussed) > 0) == (calibrated.uid, True)
    assert read_run(calibrated)["field_x"].isna().all()
    anew = read_run(calibrated, calibration)
    assert abs(stack(anew, FIELD) - stack(anew, REFERENCE)).mean() < 0.06


def test_fit_finds_the_calibration_run_and_fits_it_alike(
    line, run, catalog, calibrated, tmp_path, capsys
):
    store(catalog, calibrated.documents())
    run(radial_sweep([], line.hexapole, (1, 0, 0), 5))
    command = ["fit", str(tmp_path / "runs"), "-o", str(tmp_path / "magnet.npz")]
    assert main(command) == 0
    again = Calibration.load(tmp_path / "magnet.npz")
    np.testing.assert_allclose(again.error_bounds, line.calibration.error_bounds, rtol=1e-6)
    assert again.summary.source == calibrated.uid
    assert calibrated.uid in (tmp_path / "magnet.html").read_text(encoding="utf-8")
    assert main([*command, "--run", "-1"]) == 1
    assert "not a calibration run" in capsys.readouterr().err


@pytest.mark.parametrize("suffix", [".csv", ".h5"])
def test_exports_read_back(line, run, calibrated, tmp_path, suffix):
    survey, sweep = tmp_path / f"survey{suffix}", tmp_path / f"sweep{suffix}"
    note = {"note": "time,x,y,z\n1,2,3,4"}
    header = run(radial_sweep([], line.hexapole, (1, 0, 0), 9, offset=(0, 0, 5), md=note))
    export_run(calibrated, survey)
    export_run(header, sweep)
    read, stored, table = Recording.read(survey), read_recording(calibrated), read_run(header)
    for name in ("time", "hall", "field", "drive", "degaussed"):
        np.testing.assert_array_equal(getattr(read, name), getattr(stored, name))
    assert table["lead_in"].any()
    np.testing.assert_array_equal(read_path(sweep)[1], stack(table[~table["lead_in"]], WANTED))
    with pytest.raises(DataError, match="estimated from the Hall probes"):
        Recording.read(sweep)


def test_a_sweep_reads_back_as_it_was_seen_live(line, run):
    header = run(radial_sweep([line.kerr], line.hexapole, direction=(1, 1, 0), amplitude=20))
    table = read_run(header)
    np.testing.assert_equal({name: table[name].to_numpy() for name in table}, line.columns())
    assert table.attrs["units"]["signed_field"] == "mT"
    assert read_calibration(header).to_text() == line.calibration.to_text()
    replayed = Collected()
    for name, doc in header.documents():
        replayed(name, doc)
    np.testing.assert_equal(replayed.columns(), line.columns())


PLANS = {
    "loops": lambda h, r: angular_loops([r], h, angles=[0, 60], amplitude=15),
    "circle": lambda h, r: circular_sweep([r], h, normal=(0, 1, 1), amplitude=15),
    "radial_scan": lambda h, r: radial_scan([r], h, direction=(1, 2, 0), start=-15, stop=15, num=4),
    "count": lambda h, r: bp.count([r, h], 2),
    "one axis": lambda h, r: bp.scan([r], h.x, -15, 10, 3),
    "two axes": lambda h, r: bp.grid_scan([r], h.x, -9, 9, 2, h.y, -9, 9, 2),
    "angles": lambda h, r: bp.scan([r], h.phi, 170, 370, 3),
    "along": lambda h, r: bp.scan([r], h.along, -15, 10, 3),
}


@pytest.mark.parametrize("name", PLANS)
def test_any_run_is_estimated_anew(line, run, linear, name):
    frame = Rotation.from_rotvec([0.3, -0.5, 1])
    line.hexapole.frame = frame
    line.hexapole.direction.put((0, 3, 4))
    line.RE(bps.mv(line.hexapole, (20, -15, 10)))  # A history from before the run.
    line.RE(bps.mv(line.hexapole, (8, 5, 2)))
    header = run(PLANS[name](line.hexapole, line.reference))
    stored = read_run(header, magnet="hexapole")
    same, other = read_run(header, line.calibration), read_run(header, linear)

    derived = {*FIELD, "signed_field", "uncertainty", *UNITS, *(f"hexapole_{a}" for a in UNITS)}
    for column in stored:
        if column not in derived:
            pd.testing.assert_series_equal(other[column], stored[column])
            continue
        tolerance = 0.2 if stored.attrs["units"][column] == "degree" else 0.02
        assert abs(same[column] - stored[column]).mean() < tolerance, column
        assert (other[column] != same[column]).all(), column
    assert abs(stack(other, FIELD) - stack(stored, FIELD)).mean() > 0.1


def test_export_estimates_anew(line, run, linear, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    header = run(circular_sweep([], line.hexapole, normal=(0, 0, 1), amplitude=10))
    linear.save("linear.npz")
    assert main(["export", "runs", "-o", "run.csv", "--calibration", "linear.npz"]) == 0
    written = pd.read_csv("run.csv", comment="#")
    np.testing.assert_allclose(written["field_x [mT]"], read_run(header, linear)["field_x"])
