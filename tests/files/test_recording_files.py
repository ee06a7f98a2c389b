from dataclasses import replace

import h5py
import numpy as np
import pytest

from bluesky_hexapole import Recording
from bluesky_hexapole.errors import DataError
from tests.files.recordings import good

SPELLINGS = ("Units", "Unit", "UNITS")


def assert_same(read, recording):
    for name in ("time", "hall", "field"):
        np.testing.assert_allclose(getattr(read, name), getattr(recording, name), rtol=1e-14)


@pytest.mark.parametrize("name", ["a.csv", "a.TSV", "a.h5"])
def test_writing_and_reading_lose_nothing(tmp_path, name):
    recording = replace(good(), degaussed=[0, 400])
    recording.write(tmp_path / name)
    read = Recording.read(tmp_path / name)
    for array in ("time", "hall", "field", "drive"):
        assert np.array_equal(getattr(read, array), getattr(recording, array))
    assert (read.degaussed, read.source) == ((0, 400), name)
    assert [file.name for file in tmp_path.iterdir()] == [name]


def matrices(file, recording):
    file["entry/data/time"] = recording.time[None]
    file["entry/data/hall"] = 1000 * recording.hall
    file["entry/data/hall"].attrs["units"] = np.bytes_("mV")
    file["entry/data/B (T)"] = recording.field.T / 1000
    file["entry/title"] = "text"
    file["same"] = file["entry/data/time"]
    file["plot/time"] = h5py.SoftLink("/entry/data/time")


def groups(file, recording):
    file["t"] = recording.time
    for axis in range(3):
        file[f"hall/{'ABC'[axis]}"] = recording.hall[:, axis]
        file[f"field/{'xyz'[axis]}"] = recording.field[:, axis]


def records(file, recording):
    names = "time,hall_a,hall_b,hall_c,field_x,field_y,field_z"
    columns = [recording.time, *recording.hall.T, *recording.field.T]
    file["table"] = np.rec.fromarrays(columns, names=names)


@pytest.mark.parametrize("layout", [matrices, groups, records])
def test_hdf5_layouts(tmp_path, layout):
    with h5py.File(tmp_path / "a.nxs", "w") as file:
        layout(file, good())
    assert_same(Recording.read(tmp_path / "a.nxs"), good())


@pytest.mark.parametrize(
    ("stated", "hall", "field"),
    [
        (
            {
                f"entry/field/{axis}": {name: "G"}
                for axis, name in zip("xyz", SPELLINGS, strict=True)
            },
            1,
            0.1,
        ),
        ({"entry/field": {"units": "G"}}, 1, 0.1),
        ({"/": {"Units": "G"}}, 1, 0.1),
        ({"/": {"units": "T"}, "entry": {"units": "mV"}, "entry/field": {"units": "G"}}, 1e-3, 0.1),
        ({"entry": {"units": "mm"}}, 1, 1),
        ({"entry": {"units": "s, V, mT"}}, 1, 1),
    ],
)
def test_hdf5_attributes_give_units_to_what_can_have_them(tmp_path, stated, hall, field):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        groups(file.create_group("entry"), good())
        for name, attributes in stated.items():
            file[name].attrs.update(attributes)
    expected = replace(good(), hall=hall * good().hall, field=field * good().field)
    assert_same(Recording.read(tmp_path / "a.h5"), expected)


@pytest.mark.parametrize(
    ("name", "field"),
    [("field (G)", 0.1), ("B_T", 1e3), ("data [G]/field", 0.1), ("loop_50_G/field", 1)],
)
def test_an_hdf5_groups_name_gives_a_unit(tmp_path, name, field):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        groups(file, good())
        file.move("field", name)
    assert_same(Recording.read(tmp_path / "a.h5"), replace(good(), field=field * good().field))


@pytest.mark.parametrize(
    ("group", "unit", "reason"),
    [("field", "nT", "unit of field_x is 'nT'"), ("/", "V, mV", "'units' names the unit mV")],
)
def test_an_hdf5_groups_unclear_unit_is_refused(tmp_path, group, unit, reason):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        groups(file, good())
        file[group].attrs["units"] = unit
    with pytest.raises(DataError, match=reason):
        Recording.read(tmp_path / "a.h5")


def test_one_of_several_hdf5_datasets_is_chosen_by_its_path(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        groups(file.create_group("first"), good())
        file["second/t"] = good().time + 1
    with pytest.raises(DataError, match=r"'first/t' .* and 'second/t'"):
        Recording.read(tmp_path / "a.h5")
    assert Recording.read(tmp_path / "a.h5", {"time": "second/t"}).time[0] == 1


def external_link(file, other):
    file["t"] = h5py.ExternalLink(other, "t")


def soft_link_to_an_external_one(file, other):
    file["outside"] = h5py.ExternalLink(other, "/")
    file["t"] = h5py.SoftLink("/outside/t")


def virtual_dataset(file, other):
    layout = h5py.VirtualLayout(good().time.shape, float)
    layout[:] = h5py.VirtualSource(other, "t", good().time.shape)
    file.create_virtual_dataset("t", layout)


def external_storage(file, other):
    file.create_dataset("t", good().time.shape, float, external=[(other, 0, h5py.h5f.UNLIMITED)])


@pytest.mark.parametrize(
    ("time", "reason"),
    [
        (external_link, "not followed"),
        (soft_link_to_an_external_one, "not followed"),
        (virtual_dataset, "not followed"),
        (external_storage, "not followed"),
        (lambda file, _: file.create_dataset("t", (10**12,), float, chunks=True), "the limit is"),
        (lambda file, _: file.create_dataset("t", data=[0.0, 1.0]), r"shapes {'time': \(2,\)"),
        (lambda file, _: file.create_dataset("t", data=good().time * np.nan), "nan in row 0"),
    ],
)
def test_hdf5_that_is_refused(tmp_path, time, reason):
    with h5py.File(tmp_path / "other.h5", "w") as file:
        groups(file, good())
    with h5py.File(tmp_path / "a.h5", "w") as file:
        groups(file, good())
        del file["t"]
        time(file, str(tmp_path / "other.h5"))
    with pytest.raises(DataError, match=reason):
        Recording.read(tmp_path / "a.h5")


def test_a_truncated_hdf5_file(tmp_path):
    good().write(file := tmp_path / "a.h5")
    file.write_bytes(file.read_bytes()[:5000])
    with pytest.raises(DataError, match="damaged"):
        Recording.read(file)
