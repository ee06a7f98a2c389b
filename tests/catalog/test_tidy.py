"""`read_run` on blocks made by hand, against the simulator's true field where it estimates."""

import subprocess
import sys

import bluesky.plans as bp
import numpy as np
import pytest
from ophyd import sim
from scipy.spatial.transform import Rotation

from bluesky_hexapole import Suggester
from bluesky_hexapole.catalog import (
    export_run,
    open_catalog,
    read_calibration,
    read_recording,
    read_run,
)
from bluesky_hexapole.documents import DRIVE, FIELD, HALL, stack
from bluesky_hexapole.errors import DataError, RefusedError
from bluesky_hexapole.hall_path import HallPath
from bluesky_hexapole.recorded import to_recording
from ioc_sim import JilesAthertonMagnet
from tests.catalog.synthetic import UNITS, samples, store, sweep

DT = 0.0025


@pytest.mark.parametrize(("count", "rows"), [(1, 256), (256, 256), (1000, 256), (1000, 7)])
def test_blocks_read_back_as_the_samples(catalog, count, rows):
    columns = samples(count)
    table = read_run(store(catalog, sweep(columns, rows)))
    np.testing.assert_equal({name: table[name].to_numpy() for name in table}, columns)
    assert table.attrs["units"] == UNITS
    assert [table[name].dtype.kind for name in ("cycle", "branch", "discard")] == ["i", "i", "b"]
    table.loc[0, "kerr"] = 0  # The table is the user's to change.


def test_blocks_that_repeat_a_seq_num_are_all_kept(catalog):
    documents = list(sweep(samples(1000)))
    for _, event in documents[2:-1]:
        event["seq_num"] = 1
    header = store(catalog, documents)
    np.testing.assert_array_equal(read_run(header)["time"], samples(1000)["time"])
    assert len(header.table()) == 4


MEASURE = """
import sys, tracemalloc
from bluesky_hexapole.catalog import read_run
from bluesky_hexapole.catalog._stores import open_store

header = open_store(sys.argv[1], create=False).runs()[-1]
tracemalloc.start()
size = read_run(header).memory_usage().sum()
print(tracemalloc.get_traced_memory()[1] / size)
"""


def test_reading_takes_little_more_memory_than_the_table(tmp_path):
    with open_catalog(tmp_path) as catalog:
        store(catalog, sweep(samples(300_000)))
    # Apart, since tracing counts every thread, and can crash beside those of Channel Access.
    assert float(subprocess.check_output([sys.executable, "-c", MEASURE, tmp_path])) < 2


def test_runs_that_cannot_answer_say_why(engine, catalog):
    engine(bp.count([sim.det]), catalog.insert)
    for read, message in (
        (read_run, "No magnet was read"),
        (lambda header: read_run(header, stream="dark"), r"streams are \['primary'\]"),
        (read_recording, "not a calibration run"),
        (read_calibration, "no calibrated magnet"),
    ):
        with pytest.raises(DataError, match=message):
            read(catalog[-1])
    with pytest.raises(DataError, match="lacks probe_x, probe_y, probe_z"):
        to_recording(samples(5), "probe")


def test_recordings_join_in_order_with_their_degausses(catalog):
    parts = [samples(300, seed) | {"degaussed": np.arange(300) == 10 * seed} for seed in (0, 1)]
    units = UNITS | {"degaussed": ""}
    headers = [store(catalog, sweep(p, units=units, reference="reference")) for p in parts]
    recording = read_recording(*headers)
    assert recording.degaussed == (0, 310)
    assert np.diff(recording.time).min() > 0
    assert all(header.uid in recording.source for header in headers)
    for values, names in (
        (recording.hall, HALL),
        (recording.drive, DRIVE),
        (recording.field, [f"reference_{axis}" for axis in "xyz"]),
    ):
        np.testing.assert_array_equal(values, np.vstack([stack(part, names) for part in parts]))


def test_a_recording_takes_each_run_once(catalog):
    header = store(catalog, sweep(samples(300), reference="reference"))
    with pytest.raises(RefusedError, match="is given twice"):
        read_recording(header, catalog[-1])


def test_what_is_not_one_run_is_refused(catalog, tmp_path):
    header = store(catalog, sweep(samples(300), reference="reference"))
    readers = (
        read_run,
        read_calibration,
        read_recording,
        lambda it: export_run(it, tmp_path / "a.csv"),
    )
    for read in readers:
        for wrong in (-1, header.uid, (header.uid,), catalog[-2:], catalog, None):
            with pytest.raises(RefusedError, match=r"db\[-1\]|\*db\[-2:\]"):
                read(wrong)


def wander(seed, legs, reach):
    corners = np.vstack([np.zeros(3), np.random.default_rng(seed).uniform(-1, 1, (legs, 3))])
    along = np.arange(100 * legs) / 100
    return reach * np.column_stack([np.interp(along, range(legs + 1), axis) for axis in corners.T])


def test_a_new_estimate_follows_the_history_the_frame_and_the_loops(catalog, calibration, tmp_path):
    magnet = JilesAthertonMagnet(noise=0.02)
    hall, _ = magnet.advance(wander(1, 12, 1.8), DT)
    frame = Rotation.from_rotvec([0.3, -0.5, 1]).as_matrix()
    # The run starts late and skips a stretch, which only the Hall paths tell of.
    kept = np.r_[300:556, 800:1200]
    paths = {}
    for row in (0, 256):
        (path := HallPath()).demagnetised()
        path.extend(hall[: kept[row]])
        paths[row] = path.to_text()
    columns = samples(len(kept)) | dict(zip(HALL, hall[kept].T, strict=True))
    columns |= {"time": DT * kept, "loop": kept >= 1000}
    columns["hall_b"][50] = np.nan
    loops = [{"loop": 0, "direction": [0, 0, 1]}, {"loop": 1, "direction": [0.6, 0.8, 0]}]
    header = store(catalog, sweep(columns, paths=paths, frame=frame, field_path={"loops": loops}))
    calibration.save(tmp_path / "magnet.npz")

    table = read_run(header, tmp_path / "magnet.npz")

    assert list(table.index[table["field_x"].isna()]) == [50]
    true = np.linalg.solve(frame, magnet.true_field[kept].T).T
    error = abs(stack(table, FIELD) - true)
    assert np.nanmean(error) < 0.06
    assert error[np.r_[0:30, 256:286]].mean() < 0.1
    unbroken = np.linalg.solve(frame, Suggester(calibration).ingest(hall, DT)[kept].T).T
    assert np.nanmean(abs(stack(table, FIELD) - unbroken)) < 0.005
    signed = np.where(kept < 1000, table["field_z"], stack(table, FIELD) @ [0.6, 0.8, 0])
    np.testing.assert_allclose(table["signed_field"], signed)
    assert 0 < table["uncertainty"].min() <= table["uncertainty"].max() < 0.5
    np.testing.assert_array_equal(read_run(header)["field_x"], columns["field_x"])
