"""Every data key of another device is read with its own value, whatever it is named."""

import json

import bluesky.plan_stubs as bps
import bluesky.plans as bp
import h5py
import numpy as np
import pandas as pd
import pytest
from bluesky_tiled_plugins import TiledWriter
from hypothesis import given
from hypothesis import strategies as st
from ophyd import Component, Device, Signal

from bluesky_hexapole.callbacks import LiveLoop, analyse_loop
from bluesky_hexapole.catalog import export_run, open_catalog, read_run
from bluesky_hexapole.documents import FIELD, name_foreign_column
from bluesky_hexapole.errors import StorageError
from bluesky_hexapole.plans import hysteresis_loop
from tests.beamline import Collected
from tests.callbacks.synthetic import feed, loop_table
from tests.catalog.ordinary import AWKWARD, take
from tests.catalog.synthetic import UNITS, samples, store, sweep
from tests.release.readers import FIXTURE_DIRECTORY, extract_catalog, get_run

# By data key: the value, and the column in a stepped loop and in a stock scan of one axis.
DETECTORS = {
    "theta": (12.5, "data.theta", "theta"),
    "phi": (-7.25, "data.phi", "phi"),
    "temperature_a": (4.2, "data.temperature_a", "data.temperature_a"),
    "field_x": (7000.0, "data.field_x", "data.field_x"),
    "hall_a": (9.5, "data.hall_a", "data.hall_a"),
    "cycle": (41, "data.cycle", "data.cycle"),
    "time": (0.125, "data.time", "data.time"),
    "discard": (5.0, "data.discard", "data.discard"),
    "degaussed": (3.0, "data.degaussed", "data.degaussed"),
    "signed_field": (-1.5, "data.signed_field", "data.signed_field"),
    **{
        key: (value, key, key)
        for key, value in {
            "angle": 33.0,
            "stage": 1.5,
            "x": 2.5,
            "hexapole_stage": 3.5,
            "hexapole_angle": 4.5,
            "hexapole_field_x": 5.5,
            "hexapole_block": 6.5,
            "hexapole_x_offset": 0.75,
            "hexapole_x_theta": 8.5,
            "camera_hall_path": "a/b",
            "time_": 9.75,
            "seq_num": 77,
            "ts_stage": 10.5,
            "Stage": 11.5,
            "nanoseconds": 1_799_000_000_123_456_789,
            "polarisation": "left",
            "shutter": True,
            "spectrum": np.array([1.0, 2.0, 3.0]),
        }.items()
    },
}


def make_detectors():
    return [Signal(name=key, value=value) for key, (value, *_) in DETECTORS.items()]


def reverse_keys(documents):
    for name, doc in documents:
        is_descriptor = name == "descriptor"
        yield (
            name,
            doc
            | ({"data_keys": dict(reversed(doc["data_keys"].items()))} if is_descriptor else {}),
        )


def assert_detector_values(table, column_index):
    for value, *names in DETECTORS.values():
        column = table[names[column_index]]
        np.testing.assert_equal(column.tolist(), [value] * len(table), err_msg=column.name)
        assert np.asarray(column[0]).dtype.kind == np.asarray(value).dtype.kind, column.name


@pytest.fixture(params=[0, 1], ids=["stepped_loop", "stock_scan"])
def stepped_run(request, line):
    """The documents, the plan's column index in `DETECTORS`, and the magnet's key prefix."""
    if request.param == 0:
        line.RE(hysteresis_loop(make_detectors(), line.hexapole, (1, 0, 0), 5, step=5))
    else:
        line.RE(bp.scan(make_detectors(), line.hexapole.x, -4, 4, 3))
    return line.documents[:], request.param, ("hexapole_", "hexapole_x_")[request.param]


@pytest.mark.parametrize("order", [iter, reverse_keys], ids=["stored_order", "reversed_order"])
def test_every_key_has_its_own_column(stepped_run, any_catalog, order):
    documents, column_index, prefix = stepped_run
    events = [doc for name, doc in documents if name == "event"]
    table = read_run(store(any_catalog, order(documents)))
    assert_detector_values(table, column_index)
    assert list(table.attrs["units"]) == list(table)
    assert table["time"].tolist() == [event["time"] for event in events]
    assert table["field_x"].tolist() == [event["data"]["hexapole_x"] for event in events]
    # All keys but the Hall path have a column, and `time` is the one column without a key.
    assert len(table.columns) == len(events[0]["data"])
    for name in {"theta", "cycle", "signed_field", "temperature_a", "hall_a"}:
        if prefix + name in events[0]["data"] and prefix + name not in DETECTORS:
            assert table[name].tolist() == [event["data"][prefix + name] for event in events]


def test_reestimation_changes_only_the_magnets_columns(stepped_run, catalog):
    documents, column_index, _ = stepped_run
    header = store(catalog, documents)
    table = read_run(header, FIXTURE_DIRECTORY / "linear.npz")
    assert_detector_values(table, column_index)
    assert (table["field_x"] != read_run(header)["field_x"]).all()


def test_exports_have_every_column(stepped_run, catalog, tmp_path):
    header = store(catalog, stepped_run[0])
    expected = read_run(header)
    for suffix in ("csv", "h5"):
        export_run(header, tmp_path / f"run.{suffix}")
    table = pd.read_csv(tmp_path / "run.csv", comment="#", converters={"spectrum": json.loads})
    table["shutter"] = table["shutter"] == 1
    assert len(table.columns) == len(expected.columns)
    for value, *names in DETECTORS.values():
        np.testing.assert_equal(table[names[stepped_run[1]]].tolist(), [value] * len(table))
    with h5py.File(tmp_path / "run.h5") as file:
        for name, column in expected.items():
            dataset = file[name].asstr() if file[name].dtype == object else file[name]
            np.testing.assert_equal(dataset[:].tolist(), np.array(column.tolist()).tolist())


def test_live_callbacks_keep_colliding_keys_apart(stepped_run):
    documents, column_index, _ = stepped_run
    columns = feed(Collected(), documents).columns()
    for value, *names in DETECTORS.values():
        if isinstance(value, float):
            assert set(columns[names[column_index]]) == {value}
    assert abs(columns["field_x"]).max() < 6
    plot = feed(LiveLoop("temperature_a", show=False), documents)
    (curve,) = plot.figure.axes[0].lines
    assert set(curve.get_ydata()) == {4.2}


def test_loop_analysis_takes_the_detector_of_a_colliding_name():
    table = loop_table(coercive=12.3)
    table |= {"data.theta": table.pop("kerr"), "theta": 90 + 0 * table["time"]}
    assert analyse_loop(table, "theta").coercive_field.value == pytest.approx(12.3, abs=0.05)


def test_signal_of_a_parent_device_is_not_the_magnets(line, catalog):
    class Station(Device):
        height = Component(Signal, value=3.5)

        def read(self):
            return super().read() | line.hexapole.read()

        def describe(self):
            return super().describe() | line.hexapole.describe()

    line.RE(bp.count([Station(name="hexapole")]), catalog.insert)
    assert read_run(catalog[-1])["hexapole_height"].tolist() == [3.5]


def test_second_axis_does_not_hide_a_key_with_its_prefix(line, catalog):
    hexapole, offset = line.hexapole, Signal(name="hexapole_along_offset", value=0.75)
    line.RE(bp.count([offset, hexapole.x, hexapole.along]), catalog.insert)
    columns = [name for name in read_run(catalog[-1]) if name.startswith("hexapole")]
    assert sorted(columns) == ["hexapole_along", "hexapole_along_offset", "hexapole_x"]


@pytest.mark.parametrize("other", ["hexapole_2", "hexapole_b", "other"])
def test_two_magnets_keep_their_keys_and_frames(other, catalog, tmp_path):
    with open_catalog(extract_catalog(tmp_path)) as db:
        documents = list(get_run(db, "stepped_loop").documents())
    rotated = [[0, -1, 0], [1, 0, 0], [0, 0, 1]]

    def rename(key):
        return key.replace("hexapole", other)

    descriptor = documents[1][1]
    keys = descriptor["object_keys"]["hexapole"]
    descriptor["object_keys"][other] = [*map(rename, keys)]
    data_keys = descriptor["data_keys"]
    descriptor["data_keys"] = {rename(key): data_keys[key] for key in keys} | data_keys
    settings = {f"{other}_frame_data": json.dumps(rotated)}
    descriptor["configuration"][other] = {"data": settings, "timestamps": {}, "data_keys": {}}
    for _, event in documents[2:-1]:
        event["data"] |= {rename(key): "" if "path" in key else 99.0 for key in keys}
    header = store(catalog, documents)
    first, second = read_run(header), read_run(header, magnet=other)
    assert set(first[f"{other}_x"]) == set(second["field_x"]) == {99.0}
    assert second["hexapole_x"].tolist() == first["field_x"].tolist() != [99.0] * len(first)
    assert second["hexapole_cycle"].tolist() == first["cycle"].tolist()
    for magnet, frame in ((None, np.eye(3).tolist()), (other, rotated)):
        export_run(header, tmp_path / "run.h5", magnet=magnet, overwrite=True)
        with h5py.File(tmp_path / "run.h5") as file:
            assert json.loads(file.attrs["frame"]) == frame


def test_sweep_detector_named_like_another_plans_label_is_not_cast(catalog):
    columns = samples(20) | {"degaussed": np.full(20, 5.0)}
    documents = sweep(columns, units=UNITS | {"degaussed": "V"}, detectors=["degaussed", "kerr"])
    table = read_run(store(catalog, documents))
    assert "degaussed" not in table
    assert (set(table["data.degaussed"]), table.attrs["units"]["data.degaussed"]) == ({5.0}, "V")
    np.testing.assert_array_equal(table["kerr"], columns["kerr"])


def test_key_named_time_is_kept_in_a_stream_without_a_magnet(engine, any_catalog, tmp_path):
    engine(take({"time": [0.5, 1.5], "det": [1.0, 2.0]}), any_catalog.insert)
    header = any_catalog[-1]
    times = [event["time"] for event in header.events()]
    assert [event["data"]["time"] for event in header.events()] == [0.5, 1.5]
    for table in (
        header.table(),
        header.table(fields=["time"]),
        header.table(fields=["data.time"]),
    ):
        assert table["data.time"].tolist() == [0.5, 1.5]
    assert list(header.table(fields=["det"])) == ["det", "time"]
    dataset = header.xarray()
    assert dataset["data.time"].to_numpy().tolist() == list(header.data("data.time")) == [0.5, 1.5]
    assert dataset["time"].to_numpy().tolist() == times
    export_run(header, tmp_path / "run.csv")
    table = pd.read_csv(tmp_path / "run.csv", comment="#")
    assert (table["data.time"].tolist(), table["time [s]"].tolist()) == ([0.5, 1.5], times)


def test_keys_that_a_stock_writer_renamed_are_restored(engine, server_catalog):
    engine(take({"time": [0.5, 1.5], "seq_num": [7, 8]}), TiledWriter(server_catalog.v3))
    table = server_catalog[-1].table()
    assert (table["data.time"].tolist(), table["seq_num"].tolist()) == ([0.5, 1.5], [7, 8])


def test_integers_beside_floats_keep_their_digits(engine, catalog, tmp_path):
    values = {"mixed": [0.5, 2**53 + 1], "unsigned": [1, 2**63 + 1]}
    engine(take(values), catalog.insert)
    export_run(catalog[-1], tmp_path / "run.csv")
    exported = pd.read_csv(tmp_path / "run.csv", comment="#", dtype=str)
    for key, expected in values.items():
        assert catalog[-1].table()[key].tolist() == expected
        assert exported[key].tolist() == [str(value) for value in expected]


def test_integer_that_a_server_column_would_round_is_reported(engine, server_catalog):
    with pytest.raises(StorageError, match=r"'counts' cannot hold 9007199254740993.* whole run"):
        engine(take({"counts": [1, 2**53 + 1]}), server_catalog.insert)


def test_changing_text_and_arrays_are_read_beside_a_magnet(line, catalog):
    values = AWKWARD | {"mixed": [1.5, "off", 2], "ragged": [np.ones(2), np.ones(3), np.ones(0)]}
    signals = [Signal(name=key, value=series[0]) for key, series in values.items()]
    points = zip(*values.values(), strict=True)

    def read_next_point(detectors):
        for signal, value in zip(signals, next(points), strict=True):
            signal.put(value)
        yield from bps.trigger_and_read(detectors)

    line.RE.dispatcher.unsubscribe_all()  # The fixture's callback accepts only numbers in "mixed".
    line.RE(bp.count([*signals, line.hexapole], 3, per_shot=read_next_point), catalog.insert)
    table = read_run(catalog[-1])
    np.testing.assert_equal({key: table[key].tolist() for key in values}, values)


def test_exported_names_stay_distinct(catalog, tmp_path):
    names = ["kerr/I0", "kerr%2FI0", "/time", "kerr [V]", "=a", "'=a"]
    columns = samples(5) | {name: np.full(5, index + 0.5) for index, name in enumerate(names)}
    header = store(catalog, sweep(columns, units=UNITS | dict.fromkeys(names, "")))
    for suffix in ("csv", "h5"):
        export_run(header, tmp_path / f"run.{suffix}")
    with h5py.File(tmp_path / "run.h5") as file:
        datasets = ["kerr%2FI0", "data.kerr%2FI0", "%2Ftime", "kerr [V]", "=a", "'=a"]
        assert list(file) == [*UNITS, *datasets]
        np.testing.assert_equal([file[name][:] for name in file], list(columns.values()))
    table = pd.read_csv(tmp_path / "run.csv", comment="#")
    assert list(table)[-3:] == ["data.kerr [V]", "'=a", "data.'=a"]
    np.testing.assert_array_equal(table, np.column_stack(list(columns.values())))


@given(st.sets(st.lists(st.sampled_from(["data.", "field_x", "a"]), min_size=1).map("".join)))
def test_foreign_column_names_never_collide(keys):
    names = {name_foreign_column(key, FIELD) for key in keys}
    assert len(names) == len(keys)
    assert names.isdisjoint(FIELD)
