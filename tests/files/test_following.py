"""`follow_path` with files and tables, against the simulated magnet."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pint
import pytest

from bluesky_hexapole import plans
from bluesky_hexapole.errors import DataError, RefusedError

POINTS = [[0, 0, 0], [2, 0, 0], [2, 2, 1]]
FILES = {
    "header": "x y z\n0 0 0\n2 0 0\n2 2 1\n",
    "no header": "0,0,0\n2,0,0\n2,2,1\n",
    "pandas' defaults": pd.DataFrame(POINTS).to_csv(),
    "labels and gauss": "step,Bx (G),By (G),Bz (G),T2\n1,0,0,0,4\n2,20,0,0,4\n3,20,20,10,4\n",
}


def get_setpoints(line):
    columns = line.columns()
    return np.column_stack([columns[f"wanted_{axis}"] for axis in "xyz"])


@pytest.mark.parametrize("name", FILES)
def test_file_without_time_is_stepped(line, tmp_path, name):
    (file := tmp_path / "steps.csv").write_text(FILES[name])
    line.RE(plans.follow_path([], line.hexapole, file, stepped=True))
    np.testing.assert_allclose(get_setpoints(line), POINTS, atol=1e-12)


@pytest.mark.parametrize("name", ["labels and gauss", "a.npy"])
def test_file_without_time_is_swept_at_rate(line, tmp_path, name):
    file = tmp_path / name
    file.write_text(FILES[name]) if name in FILES else np.save(file, POINTS)
    line.RE(plans.follow_path([], line.hexapole, file, rate=20))
    speeds = np.linalg.norm(np.diff(get_setpoints(line), axis=0), axis=1)
    assert np.max(speeds / np.diff(line.columns()["time"])) == pytest.approx(20, rel=0.05)
    assert line.hexapole.position == pytest.approx(POINTS[-1], abs=0.05)


def test_unrecognized_time_column_is_not_ignored(line, tmp_path):
    (file := tmp_path / "path.csv").write_text("Zeit,x,y,z\n0,0,0,0\n10,1,0,0\nEnd\n")
    with pytest.raises(DataError, match="'Zeit' increases like one"):
        line.RE(plans.follow_path([], line.hexapole, file))
    assert not line.has_moved()


def test_quantities_in_gauss_are_converted(line):
    field = pint.Quantity(10 * np.array(POINTS), "G")
    table = dict(zip("xyz", field.T, strict=True)) | {"z": list(field[:, 2].to("Oe"))}
    table["ragged"] = [[1], [1, 2], []]
    line.RE(plans.follow_path([], line.hexapole, table, stepped=True))
    np.testing.assert_allclose(get_setpoints(line), POINTS, atol=1e-12)
    with pytest.raises(RefusedError, match="4 columns, all in gauss"):
        line.RE(plans.follow_path([], line.hexapole, pint.Quantity(np.eye(4), "G")))


def test_importing_plans_loads_no_file_library():
    code = "import sys, bluesky_hexapole.plans; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pandas", "scipy", "pint", "h5py", "charset_normalizer"} & set(modules)
