"""Files that 0.2.0 wrote read with the values that 0.2.0 read from them."""

import h5py
import numpy as np
import pytest

from bluesky_hexapole.catalog import export_run, open_catalog, read_run
from bluesky_hexapole.tables import read_path
from tests.release.readers import (
    EXPORTED_RUNS,
    FIXTURE_DIRECTORY,
    FOREIGN_VALUES,
    READERS,
    extract_catalog,
    get_run,
)

TOLERANCE = 1e-7
"""Relative and absolute. It allows for another processor's rounding, and for nothing else."""


@pytest.fixture(scope="module")
def db(tmp_path_factory):
    with open_catalog(extract_catalog(tmp_path_factory.mktemp("release")), create=False) as db:
        yield db


def load_expected_values(case):
    with np.load(FIXTURE_DIRECTORY / "expected.npz") as archive:
        names = [name for name in archive if name.startswith(f"{case}/")]
        return {name.removeprefix(f"{case}/"): archive[name] for name in names}


def read_hdf5(path):
    with h5py.File(path) as file:
        datasets = [(name, item.attrs["units"], item.dtype) for name, item in file.items()]
        return dict(file.attrs), datasets, [item[()] for item in file.values()]


@pytest.mark.parametrize("case", READERS)
def test_values_equal_those_of_the_release(case, db):
    actual, expected = READERS[case](db), load_expected_values(case)
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        if value.dtype.kind == "f":
            np.testing.assert_allclose(
                actual[name], value, TOLERANCE, TOLERANCE, err_msg=name, strict=True
            )
        else:
            np.testing.assert_array_equal(actual[name], value, err_msg=name, strict=True)


@pytest.mark.parametrize("label", [*EXPORTED_RUNS, "nucleation"])
def test_export_equals_that_of_the_release(label, db, tmp_path):
    for suffix in ("csv", "h5"):
        export_run(get_run(db, label), tmp_path / f"run.{suffix}")
    assert (tmp_path / "run.csv").read_text() == (FIXTURE_DIRECTORY / f"{label}.csv").read_text()
    expected = read_hdf5(FIXTURE_DIRECTORY / f"{label}.h5")
    np.testing.assert_equal(read_hdf5(tmp_path / "run.h5"), expected)


@pytest.mark.parametrize(
    ("label", "prefixed_keys", "field_key"),
    [
        ("collisions", "theta phi temperature_a field_x cycle time", "hexapole_x"),
        ("stock_collisions", "temperature_a field_x cycle time", "hexapole_x_field_x"),
    ],
)
def test_colliding_keys_have_their_stored_values(label, prefixed_keys, field_key, db):
    run = get_run(db, label)
    table = read_run(run)
    for key, value in FOREIGN_VALUES.items():
        name = f"data.{key}" if key in prefixed_keys.split() else key
        np.testing.assert_equal(table[name].tolist(), [value] * len(table), err_msg=name)
    assert table["field_x"].tolist() == [event["data"][field_key] for event in run.events()]
    assert table["time"].tolist() == [event["time"] for event in run.events()]
    assert table["temperature_a"].between(22, 30).all()


@pytest.mark.parametrize("suffix", ["csv", "h5"])
def test_export_with_colliding_keys_reads_as_the_magnets_path(suffix, db, tmp_path):
    run = get_run(db, "collisions")
    export_run(run, tmp_path / f"run.{suffix}")
    time, field = read_path(tmp_path / f"run.{suffix}")
    np.testing.assert_allclose(np.diff(time), np.diff(read_run(run)["time"]), atol=1e-5)
    np.testing.assert_array_equal(field[:, 0], [10, 0, -10, 0, 10])


def test_runs_are_found_by_scan_id_uid_and_source(db):
    sweep = get_run(db, "sweep").start
    assert [run.start["scan_id"] for run in db()] == list(range(1, 10))
    assert db[2].start == db[sweep["uid"][:8]].start == sweep
    assert db(source_uid=sweep["uid"])[0].start["nucleation"]["version"] == 1
    assert {run.stop["exit_status"] for run in db()} == {"success"}
