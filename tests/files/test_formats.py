"""Binary formats, their attributes, and pint quantities."""

import pickle
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pint
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nptdms import ChannelObject, GroupObject, TdmsWriter
from scipy.io import savemat

from bluesky_hexapole import Recording
from bluesky_hexapole.arrays import floats
from bluesky_hexapole.cli import main
from bluesky_hexapole.errors import DataError, RefusedError
from bluesky_hexapole.tables import formats, read_path
from tests.files.recordings import good

TIME = np.arange(5) / 2
FIELD = np.array([[10.0, -20, 30], [40, 50, 60], [70, 80, 90], [1, 2, 3], [4, 5, 6]])
ROWS = np.column_stack([TIME, FIELD])
COLUMNS = dict(zip(["time", "Bx", "By", "Bz"], ROWS.T, strict=True))


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_path(name, field, time=TIME, **options):
    actual = np.column_stack(read_path(name, **options))
    np.testing.assert_allclose(actual, np.column_stack([time, field]), rtol=1e-14)


def write_tdms(name, columns, properties=None, group_properties=None):
    channels = [ChannelObject("run", key, np.array(columns[key]), properties) for key in columns]
    with TdmsWriter(name) as writer:
        writer.write_segment([GroupObject("run", group_properties), *channels])


def write_workbook(name, **sheets):
    workbook = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    workbook.save(name)


@contextmanager
def create_hdf5(**datasets):
    with h5py.File("a.h5", "w") as file:
        file.update(datasets)
        yield file


WRITERS = {
    "a.xlsx": lambda name, columns: pd.DataFrame(columns).to_excel(name),
    "a.parquet": lambda name, columns: pd.DataFrame(columns).set_index("time").to_parquet(name),
    "a.npy": lambda name, columns: np.save(name, pd.DataFrame(columns).to_records(index=False)),
    "a.npz": lambda name, columns: np.savez_compressed(name, **columns),
    "a.mat": lambda name, columns: savemat(name, {"run": columns, "operator": "Ada"}),
    "a.tdms": write_tdms,
}


@pytest.mark.parametrize("name", WRITERS)
def test_format_is_detected_by_content_and_read(name):
    WRITERS[name](name, COLUMNS)
    assert_path(Path(name).rename("data"), FIELD)


@pytest.mark.parametrize("name", WRITERS)
def test_recording_is_read_and_not_overwritten_by_fit(name, capsys):
    recording = good()
    columns = {"time": recording.time[::8]}
    columns |= {f"hall_{axis}_mV": 1e3 * recording.hall[::8, i] for i, axis in enumerate("abc")}
    columns |= {f"B{axis}_G": 10 * recording.field[::8, i] for i, axis in enumerate("xyz")}
    WRITERS[name](name, columns)
    np.testing.assert_allclose(Recording.read(name).hall, recording.hall[::8], rtol=1e-14)
    np.testing.assert_allclose(Recording.read(name).field, recording.field[::8], rtol=1e-14)
    np.savez("other.npz", **columns)
    assert main(["fit", name, "-o", "other.npz"]) == 1
    assert "not a calibration" in capsys.readouterr().err


@pytest.mark.parametrize("name", WRITERS)
def test_missing_value_and_truncation_are_errors(name):
    WRITERS[name](name, COLUMNS | {"Bz": np.array([1, 2, 3, 4, np.nan])})
    with pytest.raises(DataError, match=r"nan in row 4|Line 6: field_z is empty"):
        read_path(name)
    WRITERS[name](name, COLUMNS)
    Path(name).write_bytes(Path(name).read_bytes()[:-20])
    with pytest.raises(DataError, match=r"damaged|incomplete"):
        read_path(name)


@pytest.mark.parametrize("row_count", [1, 3, 4, 5])
def test_a_single_matrix_is_read_by_position(row_count):
    rows = ROWS[:row_count]
    np.save("a.npy", rows)
    np.savez("a.npz", rows)
    pd.DataFrame(rows).to_parquet("a.parquet")
    pd.DataFrame(rows).to_excel("a.xlsx")
    for name in ("a.npy", "a.npz", "a.parquet", "a.xlsx"):
        assert_path(name, rows[:, 1:], rows[:, 0])


class FileCreator:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_pickles_are_never_loaded():
    payload = np.array([FileCreator()])
    np.save("a.npy", payload)
    np.savez("a.npz", extra=payload, **COLUMNS)
    Path("a.pkl").write_bytes(pickle.dumps(payload))
    for name in ("a.npy", "a.npz", "a.pkl"):
        with pytest.raises(DataError):
            read_path(name)
    assert not Path("unpickled").exists()


@pytest.mark.parametrize("name", ["a.npz", "a.mat"])
def test_unpacked_size_is_limited(monkeypatch, name):
    np.savez_compressed("a.npz", time=np.zeros(100_000))
    savemat("a.mat", {"time": np.zeros(100_000)}, do_compression=True)
    monkeypatch.setattr(formats, "MAX_BYTES", 100_000)
    with pytest.raises(DataError, match=r"It has 800,\d+ bytes"):
        read_path(name)


@pytest.mark.parametrize(
    ("variables", "scale"),
    [
        ({"units": "G"}, 0.1),
        ({"field_unit": "T", "time_unit": "s"}, 1e3),
        ({"units": ["G", "G", "G"]}, 0.1),
        ({"field_scaling_factor": 0.5}, 0.5),
    ],
)
def test_variables_beside_arrays_give_units_and_scales(variables, scale):
    variables = {"time": TIME, "field": FIELD, **variables}
    np.savez("a.npz", **variables)
    savemat("a.mat", variables)
    with create_hdf5(**variables):
        pass
    for name in ("a.npz", "a.mat", "a.h5"):
        assert_path(name, scale * FIELD)


def test_matlab_73_is_transposed_and_its_text_is_decoded():
    with h5py.File("a.mat", "w", userblock_size=512) as file:
        file.update({"t": TIME[None, :3], "B": FIELD[:3].T, "units": np.uint16([[ord("G")]])})
        for name, kind in {"t": "double", "B": "double", "units": "char"}.items():
            file[name].attrs["MATLAB_class"] = np.bytes_(kind)
    assert_path("a.mat", 0.1 * FIELD[:3], TIME[:3])


def test_tdms_waveform_gives_time_unit_and_scale():
    properties = {"wf_increment": 0.5, "wf_start_offset": 0.0, "unit_string": "G"}
    properties |= {"NI_Number_Of_Scales": 1, "NI_Scale[0]_Scale_Type": "Linear"}
    properties |= {"NI_Scale[0]_Linear_Slope": 2.0, "NI_Scale[0]_Linear_Y_Intercept": 10.0}
    write_tdms("a.tdms", dict(zip("xyz", FIELD.T, strict=True)), properties)
    assert_path("a.tdms", 0.1 * (2 * FIELD + 10))


def test_parquet_gives_dates_and_units():
    dates = pd.to_datetime(TIME + 1e9, unit="s", utc=True).tz_convert("Europe/Berlin")
    pd.DataFrame(COLUMNS | {"time": dates, "unit": list("GGGGG")}).to_parquet("a.parquet")
    assert_path("a.parquet", 0.1 * FIELD, TIME + 1e9)
    pd.DataFrame(COLUMNS | {"unit": list("GGGTT")}).to_parquet("a.parquet")
    with pytest.raises(DataError, match="in G by the file and in T elsewhere"):
        read_path("a.parquet")
    units = {name: {"unit": "ms" if name == "time" else "G"} for name in COLUMNS}
    schema = pyarrow.schema([pyarrow.field(name, "f8", metadata=units[name]) for name in units])
    pyarrow.parquet.write_table(pyarrow.table(COLUMNS, schema), "a.parquet")
    assert_path("a.parquet", 0.1 * FIELD, TIME / 1000)


@pytest.mark.filterwarnings("error::DeprecationWarning")
def test_workbook_sheet_is_selected_by_its_columns():
    table = [["Run 5"], [], list(COLUMNS), *ROWS.tolist()]
    write_workbook("a.xlsx", log=[["T", "p"], [4, 1]], data=table)
    assert_path("a.xlsx", FIELD)
    for sheets, reason in [
        ({"first": table, "second": table}, "'first', 'second'.* all have the columns"),
        ({"data": table, "notes": [["Units", "gauss"]]}, "names the unit gauss"),
        ({"data": [*table, ["#N/A"] * 4]}, "Line 9: time is '#N/A'"),
        ({"data": [*table, *[[]] * 10_000, {"XFD": 1}]}, "cells in the used range"),
    ]:
        write_workbook("a.xlsx", **sheets)
        with pytest.raises(DataError, match=reason):
            read_path("a.xlsx")


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        *(
            ({name: "G"}, 0.1 * FIELD)
            for name in ("unit_string", "NI_UnitDescription", "EGU", "physical_units", "field_unit")
        ),
        ({"scaling_factor": 0.5, "units": "G"}, 0.05 * FIELD),
        ({"scaling_factor": 0.5, "offset": 2}, 0.5 * (FIELD + 2)),
        ({"scale_factor": [0.5], "add_offset": 2}, 0.5 * FIELD + 2),
        ({"slope": "0.5", "intercept": 2}, 0.5 * FIELD + 2),
        ({"Scale": [2, 2, 2]}, 2 * FIELD),
        ({"offset": -1, "gain": 1}, FIELD - 1),
        ({"columns": ["Bz", "By", "Bx (mT)"]}, FIELD[:, ::-1]),
    ],
)
def test_hdf5_attributes_are_applied(attributes, expected):
    with create_hdf5(time=TIME, field=FIELD) as file:
        file["field"].attrs.update(attributes)
    assert_path("a.h5", expected)


@pytest.mark.parametrize(
    ("name", "attributes", "reason"),
    [
        ("field", {"scale": 2, "offset": 1}, "'scale', 'offset'.* do not define one conversion"),
        ("field", {"units": ["G", "mT", "T"]}, "in G by the file and in mT elsewhere"),
        ("field", {"Scale": [1, 2, 3]}, "'Scale' is the list 1,2,3"),
        ("/", {"signal": "field", "scaling_factor": 0.5}, "'scalingfactor'.* do not define"),
        ("/", {"signal": "field", "offset": 2}, "'offset'.* do not define"),
        ("field", {"gain": 10}, "'gain'"),
        ("field", {"NI_Scale[0]_Linear_Slope": 2.0}, "linearslope"),
        ("/", {"scaling_factor": 2}, "do not define one conversion"),
        ("field", {"_FillValue": -20}, "'field/2' is nan in row 0"),
        ("field", {"long_name": "Flux density (G)"}, "'long_name' names the unit G"),
        ("/", {"comment": "field in tesla"}, "'comment' names the unit tesla"),
    ],
)
def test_ambiguous_hdf5_attributes_are_rejected(name, attributes, reason):
    with create_hdf5(time=TIME, field=FIELD) as file:
        file[name].attrs.update(attributes)
    with pytest.raises(DataError, match=reason):
        read_path("a.h5")


def test_cf_time_unit_is_applied():
    with create_hdf5(time=TIME, field=FIELD) as file:
        file["time"].attrs["units"] = "milliseconds since 2027-01-01"
    assert_path("a.h5", FIELD, TIME / 1000)


def test_surplus_matrix_column_needs_labels_or_the_columns_option():
    with create_hdf5(time=TIME, field=ROWS):
        pass
    for columns in (None, {"field": "field"}):
        with pytest.raises(DataError, match="'field' has 4 columns"):
            read_path("a.h5", columns)
    assert_path("a.h5", FIELD, columns={"field": ["field/2", "field/3", "field/4"]})
    with create_hdf5(**{"probe/data": ROWS}) as file:
        file["probe"].attrs.update(columns=["t", "u", "v", "w"], units=["ms", "G", "G", "G"])
    options = {"time": "probe/data/1", "field": "probe/data"}
    with pytest.raises(DataError, match="'probe/data' has 4 columns"):
        read_path("a.h5", options)
    assert_path("a.h5", 0.1 * FIELD, TIME / 1000, columns={"field": ["u", "v", "w"]})


@settings(derandomize=True, max_examples=20, deadline=None)
@given(st.sampled_from(["T", "µT", "G", "kG", "Oe", "kOe", "A/m", "kA/m"]), st.floats(1e-3, 1e3))
def test_quantity_converts_like_the_same_unit_in_a_file(tmp_path_factory, unit, value):
    file = tmp_path_factory.getbasetemp() / "quantity.csv"
    file.write_text(f"t,x,y,z\ns,{unit},{unit},{unit}\n0,{value!r},0,0\n", encoding="utf-8")
    expected = pytest.approx(read_path(file)[1][0, 0], rel=1e-14)
    assert floats(pint.Quantity(value, unit), "field", "mT") == expected
    assert floats([pint.Quantity(60 * value, f"{unit}/min")], "rate", "mT/s")[0] == expected


def test_gauss_is_rejected_where_no_field_is_expected():
    with pytest.raises(RefusedError, match="numbers in V"):
        floats(pint.Quantity(1, "G"), "drive", "V")
