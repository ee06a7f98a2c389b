import csv
import json
import re
import subprocess
import sys

import bluesky.plans as bp
import h5py
import numpy as np
import pandas as pd
import pytest
from ophyd import sim

from bluesky_hexapole.cli import main
from tests.catalog.ordinary import AWKWARD, take
from tests.catalog.synthetic import UNITS, samples, store, sweep

FORMULAS = [
    "=1+1",
    "+A1",
    "-A1",
    "@SUM(A1)",
    " =1",
    "a,=1",
    "a;=1",
    'a,"=1"',
    "a\n=1",
    "a\t=1",
    'a,"b',
]


@pytest.fixture
def export(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *words: main(["export", "runs", *words])


def test_an_export_says_which_frame_its_fields_are_in(line, catalog, export):
    line.hexapole.frame = turned = [[0, -1, 0], [1, 0, 0], [0, 0, 1]]
    line.RE(bp.count([line.hexapole]), catalog.insert)
    assert export("-o", "run.h5") == 0
    with h5py.File("run.h5") as file:
        np.testing.assert_allclose(json.loads(file.attrs["frame"]), turned, atol=1e-12)


def test_csv_has_units_and_every_digit(catalog, export):
    columns = samples(700)
    columns["field_x"][3] = np.nan
    store(catalog, sweep(columns, sample="Co, 5 µm", offset=[0, -1.5, -2e-09]))
    assert export("-o", "run.csv") == 0
    table = pd.read_csv("run.csv", comment="#")
    assert list(table) == [f"{name} [{unit}]" if unit else name for name, unit in UNITS.items()]
    np.testing.assert_array_equal(table, np.column_stack(list(columns.values())))
    with open("run.csv", encoding="utf-8") as file:  # noqa: PTH123
        assert {"# start.sample: Co, 5 µm\n", "# start.offset: [0, -1.5, -2e-09]\n"} < set(file)


def test_hdf5_has_units_types_and_metadata(catalog, export):
    columns = samples(700)
    store(catalog, sweep(columns, sample="=Co\0", geometry={"normal": np.array([0, 0, 1])}))
    assert export("1", "-o", "run.h5") == 0
    with h5py.File("run.h5") as file:
        assert {name: file[name].attrs["units"] for name in file} == UNITS
        np.testing.assert_equal({name: file[name][:] for name in file}, columns)
        assert (file["cycle"].dtype, file["lead_in"].dtype) == (np.int64, bool)
        assert file.attrs["start.sample"] == r"=Co\x00"
        assert json.loads(file.attrs["start.geometry"]) == {"normal": [0, 0, 1]}


@pytest.mark.parametrize("delimiter", ",;\t")
def test_users_text_never_starts_a_formula(engine, catalog, export, tmp_path, delimiter):
    metadata = {f"note{n},=2": text for n, text in enumerate(FORMULAS)}
    engine(take({"=name": FORMULAS}), catalog.insert, **metadata)
    assert export("-o", "run.csv") == 0
    with (tmp_path / "run.csv").open(newline="") as file:
        rows = list(csv.reader(file, delimiter=delimiter))
    assert not [cell for row in rows for cell in row if cell.strip().startswith(tuple("=+-@"))]
    if delimiter == ",":
        assert rows[-len(FORMULAS) - 1] == ["time [s]", "'=name"]


def test_a_run_with_no_magnet_is_exported_too(engine, catalog, export):
    engine(take(AWKWARD | {"ragged": [np.ones(1), np.ones(2), np.ones(1)]}), catalog.insert)
    assert export("-o", "run.h5") == export("-o", "run.csv") == 0
    with h5py.File("run.h5") as file:
        np.testing.assert_array_equal(file["image"], AWKWARD["image"])
        assert list(file["text"].asstr()) == AWKWARD["text"]
    table = pd.read_csv("run.csv", comment="#")
    assert list(table["turns_float"]) == AWKWARD["turns_float"]
    assert json.loads(table["ragged"][1]) == [1, 1]


def test_a_run_is_chosen_by_scan_id_uid_or_age(catalog, export, capsys):
    for uid in ("12345678-a", "abcdef01-b"):
        documents = list(sweep(samples(1)))
        for _, doc in documents:
            doc.update({key: uid for key in ("run_start",) if key in doc})
        documents[0][1]["uid"] = uid
        store(catalog, documents)
    for which, scan_id in (("-2", 1), ("2", 2), ("12345678", 1), ("abc", 2)):
        assert export(which, "-o", "run.csv", "--overwrite") == 0
        assert f"Wrote scan {scan_id} " in capsys.readouterr().out
    assert export("12", "-o", "other.csv") == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("-o run.xlsx", "must end in .csv"),
        ("-o kept.csv", "exists"),
        ("-o nowhere/run.csv", "no folder nowhere"),
        ("7 -o run.csv", "No run 7"),
        ("-o run.csv --stream dark", "no stream 'dark'"),
        ("-o run.csv --magnet other", "No magnet named 'other'"),
    ],
)
def test_bad_requests_write_nothing(engine, catalog, export, tmp_path, capsys, words, message):
    engine(bp.count([sim.det]), catalog.insert)
    (tmp_path / "kept.csv").write_text("kept")
    assert export(*words.split()) == 1
    assert message in capsys.readouterr().err
    assert {file.name for file in tmp_path.iterdir()} == {"runs", "kept.csv"}
    assert (tmp_path / "kept.csv").read_text() == "kept"


def test_a_folder_is_exported_without_databroker(engine, catalog, tmp_path):
    engine(bp.count([sim.det]), catalog.insert)
    code = "import sys; from bluesky_hexapole.cli import main; main(); print(sorted(sys.modules))"
    command = [sys.executable, "-c", code, "export", tmp_path / "runs", "-o", tmp_path / "run.csv"]
    printed = subprocess.check_output(command, text=True)
    assert printed.startswith("Wrote scan 1 ")
    assert not re.search("'(databroker|tiled|bluesky)'", printed)
