"""`db.export` keeps a detector's own files readable, in each direction."""

import bluesky.plans as bp
import numpy as np
import pytest
from event_model import compose_run
from ophyd import sim

from bluesky_hexapole.catalog import open_catalog
from bluesky_hexapole.errors import RefusedError, StorageError
from tests.catalog.synthetic import store

ROWS = np.arange(24, dtype="u2").reshape(6, 4)


def count_frames(engine, db, directory):
    frames = iter(ROWS.reshape(6, 2, 2))
    camera = sim.SynSignalWithRegistry(func=frames.__next__, name="camera", save_path=directory)
    engine(bp.count([camera, sim.det], 3), db.insert)
    return list(db[-1].table(fill=True)["camera"])


def compose_streamed_run(path, event_count, shape, datum_count):
    """Yield a run whose key `camera` is a stream resource, as an ophyd-async detector's is."""
    np.savetxt(path, ROWS, "%d", ",")
    run = compose_run()
    yield "start", run.start_doc
    data_keys = {
        "camera": {"dtype": "array", "dtype_numpy": "<u2", "shape": shape, "external": "STREAM:"},
        **({"det": {"dtype": "number", "shape": []}} if event_count else {}),
    }
    stream = run.compose_descriptor(
        "primary", {key: data_key | {"source": "test"} for key, data_key in data_keys.items()}
    )
    yield "descriptor", stream.descriptor_doc
    resource = run.compose_stream_resource("text/csv;header=absent", path.as_uri(), "camera", {})
    yield "stream_resource", resource.stream_resource_doc
    indices, seq_nums = {"start": 0, "stop": datum_count}, {"start": 1, "stop": datum_count + 1}
    yield "stream_datum", resource.compose_stream_datum(indices, seq_nums, stream.descriptor_doc)
    for index in range(event_count):
        yield "event", stream.compose_event({"det": index / 2}, {"det": 0.0})
    yield "stop", run.compose_stop()


def test_detector_files_survive_a_round_trip(
    engine, catalog, server_catalog, create_container, tmp_path
):
    expected = count_frames(engine, catalog, tmp_path)
    assert len({frame.tobytes() for frame in expected}) == 3
    catalog.export(catalog(), server_catalog)
    with open_catalog(tmp_path / "copy") as copy, open_catalog(create_container()) as second:
        server_catalog.export(server_catalog[-1], copy)
        for file in tmp_path.glob("*.npy"):
            file.unlink()
        copy.export(copy(), second)
        for db in (copy, second):
            np.testing.assert_equal(list(db[-1].table(fill=True)["camera"]), expected)
            assert db[-1].table()["det"].tolist() == catalog[-1].table()["det"].tolist()
            assert db[-1].stop == catalog[-1].stop


def test_copy_between_directories_refers_to_the_same_files(engine, catalog, tmp_path):
    expected = count_frames(engine, catalog, tmp_path)
    with open_catalog(tmp_path / "copy") as copy:
        catalog.export(catalog(), copy)
        np.testing.assert_equal(list(copy[-1].documents()), list(catalog[-1].documents()))
        np.testing.assert_equal(list(copy[-1].table(fill=True)["camera"]), expected)
        with pytest.raises(RefusedError, match="new_root"):
            catalog.export(catalog(), copy, new_root=str(tmp_path))


@pytest.mark.parametrize(
    ("run", "expected"),
    [
        ({"event_count": 6, "shape": [1, 4], "datum_count": 6}, ROWS),
        ({"event_count": 0, "shape": [1, 4], "datum_count": 6}, ROWS),
        ({"event_count": 2, "shape": [3, 4], "datum_count": 2}, ROWS.reshape(2, 3, 4)),
    ],
    ids=["stepped", "no_events", "three_rows_per_event"],
)
def test_stream_resource_is_copied_from_a_server(server_catalog, catalog, tmp_path, run, expected):
    header = store(server_catalog, compose_streamed_run(tmp_path / "rows.csv", **run))
    server_catalog.export(header, catalog)
    np.testing.assert_array_equal(catalog[-1].xarray()["camera"], expected, strict=True)


def test_run_with_unmatched_frames_is_not_copied(server_catalog, catalog, tmp_path):
    header = store(server_catalog, compose_streamed_run(tmp_path / "rows.csv", 3, [1, 4], 6))
    with pytest.raises(StorageError, match=r"'camera'.* 6 array rows of it for 3 events"):
        server_catalog.export(header, catalog)
    assert catalog() == []


def test_run_with_missing_files_is_not_copied(
    engine, server_catalog, catalog, tmp_path, monkeypatch
):
    camera = sim.SynSignalWithRegistry(func=lambda: np.eye(2), name="camera", save_path=tmp_path)
    engine(bp.count([camera], 2), server_catalog.insert)
    for file in tmp_path.glob("*.npy"):
        file.unlink()
    monkeypatch.setattr("tiled.client.utils.TILED_RETRY_ATTEMPTS", 1)
    with pytest.raises(StorageError, match=r"'camera'.* cannot read its files"):
        server_catalog.export(server_catalog(), catalog)
    assert catalog() == []
