"""What goes in comes out, through databroker's own interface."""

import datetime
import enum
import gc
from pathlib import Path
from types import SimpleNamespace

import bluesky.plan_stubs as bps
import bluesky.plans as bp
import bluesky.preprocessors as bpp
import databroker
import event_model
import numpy as np
import pytest
from bluesky.callbacks import LiveTable
from bluesky.callbacks.best_effort import BestEffortCallback
from event_model import DocumentNames, schema_validators
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from ophyd import Signal, sim
from tiled.queries import Key

from bluesky_hexapole.catalog import open_catalog
from bluesky_hexapole.errors import DataError, RefusedError, StorageError
from bluesky_hexapole.serialization import pack, unpack
from tests.catalog.ordinary import AWKWARD, run_with_a_pause, take
from tests.catalog.synthetic import samples, store, sweep


@pytest.fixture(autouse=True)
def _subscribed(engine, catalog):
    engine.subscribe(catalog.insert)


def test_replay_gives_the_documents_that_were_emitted(engine, catalog):
    emitted = []
    plan = bp.grid_scan([sim.det4, sim.direct_img], sim.motor1, 0, 1, 2, sim.motor2, 0, 1, 3)
    engine(bpp.baseline_wrapper(plan, [sim.motor3]), lambda *pair: emitted.append(pair))
    assert isinstance(catalog, databroker.Broker)
    assert isinstance(catalog[-1], databroker.Header)
    np.testing.assert_equal(list(catalog[-1].documents()), emitted)
    for name, doc in catalog[-1].documents():
        schema_validators[DocumentNames[name]].validate(doc)
    assert len(catalog[-1].table("baseline")) == 2
    assert catalog[-1].xarray()["img"].shape == (6, 10, 10)


def test_stock_callbacks_print_on_replay_what_they_printed_live(engine, catalog, capsys):
    def callbacks():
        best_effort = BestEffortCallback()
        best_effort.disable_plots()
        return [best_effort, LiveTable(["det", "motor"])]

    engine(bp.scan([sim.det], sim.motor, -1, 1, 5), callbacks())
    live = capsys.readouterr().out
    again = callbacks()
    for name, doc in catalog[-1].documents():
        for callback in again:
            callback(name, doc)
    assert "0.607" in live
    assert capsys.readouterr().out == live


def test_awkward_detectors_read_back_exactly(engine, catalog):
    values = AWKWARD | {"ragged": [np.ones(2), np.ones(3), np.ones(0)], "mixed": [1.5, "off", 2]}
    engine(take(values))
    table = catalog[-1].table()
    np.testing.assert_equal({name: list(table[name]) for name in values}, values)
    assert table["counts"].dtype == np.int64
    assert table["image"].iloc[0].dtype == np.uint16


def test_a_detector_may_reuse_its_buffer(engine, catalog):
    buffer = np.zeros(3)

    def per_shot(detectors):
        buffer[:] += 1
        yield from bps.trigger_and_read(detectors)

    engine(bp.count([Signal(name="reused", value=buffer)], 3, per_shot=per_shot))
    assert [row[0] for row in catalog[-1].data("reused")] == [1, 2, 3]


def test_a_detectors_own_files_are_loaded_on_request(engine, catalog, tmp_path, monkeypatch):
    camera = sim.SynSignalWithRegistry(func=lambda: np.eye(2), name="camera", save_path=tmp_path)
    engine(bp.count([camera, sim.det], 2))
    assert "camera" not in catalog[-1].table()
    np.testing.assert_equal(list(catalog[-1].table(fill=True)["camera"]), [np.eye(2)] * 2)
    for file in tmp_path.glob("*.npy"):
        file.unlink()
    # The Filler would wait two seconds for them to appear.
    monkeypatch.setattr(event_model, "ttime", SimpleNamespace(sleep=lambda seconds: None))
    with pytest.raises(DataError, match="camera"):
        catalog[-1].table(fill=True)


def test_a_flyers_pages_are_stored(engine, catalog):
    engine(bp.fly([sim.MockFlyer("flyer", sim.det, sim.motor, 0, 3, 4)]))
    assert list(catalog[-1].table("flyer")["motor"]) == [0, 1, 2, 3]


def test_a_pause_doubles_no_point_and_loses_no_monitored_value(engine, catalog):
    watched = run_with_a_pause(engine)
    header = catalog[-1]
    assert [event["seq_num"] for event in header.events()] == [1, 2, 3, 2, 3, 4]
    assert list(header.table()["point"]) == [0, 1, 2, 3]
    numbers = [event["seq_num"] for event in header.events("watched_monitor")]
    assert len(set(numbers)) < len(numbers)
    assert list(header.table("watched_monitor")["watched"]) == watched


def test_failed_and_empty_runs(engine, catalog):
    @bpp.run_decorator()
    def fails():
        yield from bps.trigger_and_read([sim.det])
        raise RuntimeError("beam lost")

    with pytest.raises(RuntimeError):
        engine(fails())
    engine(bpp.run_wrapper(bps.null()))
    assert (catalog[-2].stop["reason"], len(catalog[-2].table())) == ("beam lost", 1)
    assert catalog[-1].table().empty
    assert [name for name, _ in catalog[-1].documents()] == ["start", "stop"]
    with pytest.raises(DataError, match=r"no stream 'basline'"):
        catalog[-2].table("basline")


def test_interleaved_runs_stay_apart(catalog):
    for pairs in zip(sweep(samples(600, 1)), sweep(samples(600, 2)), strict=True):
        for name, doc in pairs:
            catalog.insert(name, doc)
    for header, seed in zip(catalog[-2:], (1, 2), strict=True):
        assert header.table()["hexapole_block"].iloc[2][0, -1] == samples(600, seed)["kerr"][512]


def test_odd_metadata_is_kept(catalog):
    class Mode(str, enum.Enum):  # noqa: UP042
        FAST = "fast"

    exact = {"odd": {1: np.nan, (2, 3): b"\0", "µ": None}, "bad": "\udcff", "z": 1 + 2j}
    as_text = {"path": Path("a"), "day": datetime.date(2027, 1, 4), "big": 2**70}
    documents = list(sweep(samples(1)))
    documents[0][1].update(exact | as_text, mode=Mode.FAST, gain=np.float32(0.5))
    start = store(catalog, documents).start
    np.testing.assert_equal({key: start[key] for key in exact}, exact)
    assert [start[key] for key in as_text] == [str(value) for value in as_text.values()]
    assert (start["mode"], start["gain"]) == ("fast", 0.5)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    npst.arrays(npst.scalar_dtypes() | npst.array_dtypes(), npst.array_shapes(min_side=0)),
    st.booleans(),
)
def test_any_array_survives_packing(array, transposed):
    array = array.T if transposed else array
    again = unpack(pack(array))
    assert (again.dtype, again.shape) == (array.dtype, array.shape)
    assert again.tobytes() == array.tobytes()


def test_metadata_stays_text_in_a_notebook(engine, catalog):
    engine(bp.count([sim.det]), sample="<b>Co</b>", plan_name="<i>")
    page = catalog[-1]._repr_html_()
    assert "&lt;b&gt;Co" in page
    assert "<b>" not in page
    assert "<i>" not in page


def test_runs_are_found_in_every_usual_way(engine, catalog):
    uids = [engine(bp.count([sim.det]), sample=name)[0] for name in ("Co film", "NiFe", "NiFe")]
    found = [catalog[key].uid for key in (-3, 2, np.int64(3), uids[0], uids[1][:8])]
    assert found == [*uids, *uids[:2]]
    assert [header.uid for header in catalog(sample="NiFe")] == uids[1:]
    assert [header.uid for header in catalog("Co")] == uids[:1]
    assert [header.uid for header in catalog(since=catalog[-1].start["time"])] == uids[2:]
    assert [header.uid for header in catalog] == list(catalog.v2) == uids
    assert list(catalog.v2.search(Key("scan_id") < 3)) == uids[:2]
    assert catalog.v2[-1].primary.read()["det"].shape == (1,)
    for key, error in ((4, KeyError), (-4, IndexError), ("nothing", KeyError)):
        with pytest.raises(error, match=r"^No run .* among the 3"):
            catalog[key]


@pytest.mark.parametrize("keyword", ["start_time", "stop_time"])
def test_databroker_time_keywords_are_refused(engine, catalog, keyword):
    (uid,) = engine(bp.count([sim.det]), **{keyword: "noon"})
    with pytest.raises(RefusedError, match="Use since and until"):
        catalog(**{keyword: "2027-01-04"})
    assert [header.uid for header in catalog(**{f"start.{keyword}": "noon"})] == [uid]


def test_the_latest_run_does_not_depend_on_clocks(engine, catalog):
    documents = list(sweep(samples(1)))
    documents[0][1]["time"] += 1e6
    store(catalog, documents)
    assert engine(bp.count([sim.det])) == (catalog[-1].uid,)


def test_a_taken_scan_id_is_replaced_and_the_user_is_told(engine, catalog, caplog):
    for _ in range(2):
        engine.md["scan_id"] = 99
        engine(bp.count([sim.det]))
    assert (catalog[100].uid, catalog[101].uid) == (catalog[-2].uid, catalog[-1].uid)
    assert catalog[101].start["original_scan_id"] == 100
    assert "Scan 100 is stored as scan 101" in caplog.text


def test_attach_makes_the_printed_scan_id_the_stored_one(engine, catalog, tmp_path):
    engine(bp.count([sim.det]))
    engine.md.pop("scan_id")
    # The fixture's catalogue on the same folder is still subscribed, as after running a cell twice.
    with open_catalog(tmp_path / "runs") as db:
        db.attach(engine)
        printed = []
        engine(bp.count([sim.det], 2), {"start": lambda name, doc: printed.append(doc)})
        assert [header.start for header in db][1:] == printed
        assert (printed[0]["scan_id"], len(db[2].table())) == (2, 2)


def test_a_closed_catalogue_says_so_until_another_is_attached(engine, tmp_path):
    with open_catalog(tmp_path / "other") as db:
        db.attach(engine)
    for use in (lambda: db[-1], db, lambda: engine(bp.count([sim.det]))):
        with pytest.raises(StorageError, match="closed"):
            use()
    with open_catalog(tmp_path / "other") as db:
        db.attach(engine)
        assert engine(bp.count([sim.det])) == (db[-1].uid,)


def test_a_catalogue_that_only_the_run_engine_holds_still_stores(engine, tmp_path):
    engine.subscribe(open_catalog(tmp_path / "other").insert)
    gc.collect()
    with open_catalog(tmp_path / "other") as db:
        assert engine(bp.count([sim.det])) == (db[-1].uid,)
