"""Against a real `tiled serve` process."""

import re
import tempfile

import bluesky.plan_stubs as bps
import bluesky.plans as bp
import bluesky.preprocessors as bpp
import numpy as np
import pandas as pd
import pytest
from bluesky_tiled_plugins import TiledWriter
from event_model import DocumentNames, schema_validators
from ophyd import sim

from bluesky_hexapole.catalog import open_catalog, read_calibration, read_run
from bluesky_hexapole.cli import main
from bluesky_hexapole.errors import StorageError
from bluesky_hexapole.plans import circular_sweep, radial_scan
from tests.catalog.ordinary import AWKWARD, run_with_a_pause, take
from tests.catalog.server import tiled_server
from tests.catalog.synthetic import samples, store, sweep


@pytest.fixture(scope="module")
def tiled_url(tmp_path_factory):
    with tiled_server(tmp_path_factory.mktemp("tiled")) as url:
        yield url


@pytest.fixture
def remote(tiled_url, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with open_catalog(tiled_url) as db:
        yield db


def test_awkward_detectors_and_metadata(engine, remote, tmp_path):
    engine.subscribe(remote.insert)
    (uid,) = engine(bpp.baseline_wrapper(take(AWKWARD), [sim.motor]), odd={"a": np.arange(2)})
    header = remote[-1]
    assert header.uid == remote[uid[:8]].uid == remote[header.start["scan_id"]].uid == uid
    assert (header.start["odd"], header.stop["exit_status"]) == ({"a": [0, 1]}, "success")
    table = header.table()
    np.testing.assert_equal({name: list(table[name]) for name in AWKWARD}, AWKWARD)
    assert table["counts"].dtype == np.int64
    documents = list(header.documents())
    assert [name for name, _ in documents] == [
        *("start", "descriptor", "event", "descriptor"),
        *("event", "event", "event", "event", "stop"),
    ]
    for name, doc in documents:
        schema_validators[DocumentNames[name]].validate(doc)
    assert not list(tmp_path.glob("hexapole-unsent-*"))
    assert "testkey" not in repr(remote)


def test_a_sweep_is_there_flush_by_flush_even_if_seq_nums_repeat(
    remote, catalog, tiled_url, tmp_path
):
    columns = samples(1000)
    columns["field_x"][5] = np.nan
    documents = list(sweep(columns))
    documents[4][1]["seq_num"] = 1
    assert len(read_run(store(remote, documents[:3]))) == 256
    header = store(remote, documents[3:])
    pd.testing.assert_frame_equal(read_run(header), read_run(store(catalog, documents)))
    assert list(remote.v3[header.uid]["primary"].base["internal"].read()["seq_num"]) == [1, 2, 3, 4]
    assert main(["export", tiled_url, "-o", str(tmp_path / "run.csv")]) == 0
    exported = pd.read_csv(tmp_path / "run.csv", comment="#")
    np.testing.assert_allclose(exported["kerr [V]"], columns["kerr"])


def test_a_detectors_own_files_are_served(engine, remote, tmp_path):
    camera = sim.SynSignalWithRegistry(func=lambda: np.eye(2), name="camera", save_path=tmp_path)
    engine(bp.count([camera, sim.det], 2), remote.insert)
    assert list(remote[-1].table()) == ["det", "time"]
    np.testing.assert_equal(list(remote[-1].table(fill=True)["camera"]), [np.eye(2)] * 2)


def test_a_pause_doubles_no_point(engine, remote):
    engine.subscribe(remote.insert)
    watched = run_with_a_pause(engine)
    assert list(remote[-1].table()["point"]) == [0, 1, 2, 3]
    assert list(remote[-1].table("watched_monitor")["watched"]) == watched


def test_scan_ids_go_on_from_another_clients(engine, remote, tiled_url):
    engine.md["scan_id"] = 998
    engine(bpp.run_wrapper(bps.null()), remote.insert, sample="NiFe")
    engine.md.clear()
    with open_catalog(tiled_url) as second:
        second.attach(engine)
        engine(bpp.run_wrapper(bps.null()), sample="NiFe")
    assert [header.start["scan_id"] for header in remote(sample="NiFe")] == [999, 1000]
    assert remote[-2:] == remote(sample="NiFe")
    with pytest.raises(KeyError, match="No run 5000"):
        remote[5000]


def test_a_run_that_the_server_stops_taking_is_kept_whole(engine, remote):
    def per_shot(detectors):
        yield from bps.one_shot(detectors)
        remote.flush()
        remote.v3.context.api_key = "expired"

    with pytest.raises(StorageError, match="whole run is kept") as failure:
        engine(bp.count([sim.det], 3, per_shot=per_shot), remote.insert)
    with open_catalog(re.search(r"catalogue (.+);", str(failure.value))[1], create=False) as spare:
        assert (len(spare[-1].table()), spare[-1].stop["exit_status"]) == (3, "success")
    with pytest.raises(StorageError, match="Cannot start a run"):
        engine(bp.count([sim.det]), remote.insert)
    remote.v3.context.api_key = "testkey"
    assert engine(bp.count([sim.det]), remote.insert) == (remote[-1].uid,)


def test_a_wrong_key_is_reported_without_showing_it(tiled_url):
    with pytest.raises(StorageError, match="Cannot open") as failure:
        open_catalog(tiled_url.replace("testkey", "wrongkey"))
    assert "wrongkey" not in str(failure.value)


PLANS = {
    "sweep": lambda line: circular_sweep([line.reference], line.hexapole, (0, 1, 1), 15),
    "scan": lambda line: radial_scan([line.reference], line.hexapole, (1, 2, 0), -15, 15, 4),
}


@pytest.mark.parametrize("name", [*PLANS, "calibrate"])
def test_our_documents_suit_the_validators_and_a_stock_writer(
    line, calibration_run, catalog, remote, name
):
    if name in PLANS:
        line.RE(PLANS[name](line))
    header = store(catalog, line.documents if name in PLANS else calibration_run.documents)
    writer = TiledWriter(remote.v3)
    for kind, doc in header.v2.documents():
        schema_validators[DocumentNames[kind]].validate(doc)
        writer(kind, doc)
    written = remote[header.uid]
    pd.testing.assert_frame_equal(read_run(written), read_run(header))
    assert read_calibration(written).to_text() == read_calibration(header).to_text()


def test_a_live_sweep_is_stored(line, catalog, remote):
    line.RE(PLANS["sweep"](line), remote.insert)
    pd.testing.assert_frame_equal(read_run(remote[-1]), read_run(store(catalog, line.documents)))
