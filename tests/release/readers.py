"""Read the fixtures through the 0.2.0 manual's interfaces, as flat mappings of name to value.

`generate_fixtures.py` stores what these functions return under 0.2.0, and `test_fixtures.py`
compares it with what they return now. Changing a function requires regenerating the fixtures.
"""

import tarfile
from functools import partial
from pathlib import Path

import numpy as np

from bluesky_hexapole import Calibration, Recording, Suggester
from bluesky_hexapole.callbacks import analyse_loop
from bluesky_hexapole.catalog import read_calibration, read_recording, read_run
from bluesky_hexapole.pinn import (
    Defect,
    Material,
    NucleationCallback,
    NucleationPredictor,
    Radial,
    Tag,
)
from bluesky_hexapole.tables import read_path

FIXTURE_DIRECTORY = Path(__file__).with_name("fixtures")
MODELS = ("memory", "pdh", "p", "linear")
MAGNET_RUNS = ("calibration", "sweep", "circle", "stepped_loop", "stock_scan", "stock_grid")
EXPORTED_RUNS = ("sweep", "stepped_loop", "stock_scan")
FOREIGN_VALUES = {
    "theta": 12.5,
    "phi": -7.25,
    "temperature_a": 4.2,
    "field_x": 7000.0,
    "cycle": 41,
    "time": 0.125,
    "hexapole_stage": 3.5,
    "hexapole_x_offset": 0.75,
    "counts": 2**53 + 1,
    "polarisation": "left",
    "spectrum": np.array([1.0, 2.0, 3.0]),
}
"""The detectors of the runs "collisions" and "stock_collisions", which 0.2.0 misread."""
MAX_ROW_COUNT = 150
"""Longer tables are decimated to at most this many rows, to keep the expected values small."""

CALIBRATION_ATTRIBUTES = (
    "model", "max_field", "outline", "hall_zero", "hall_noise", "error_bounds", "hall_to_field",
    "drive_to_field", "lag", "row_noise", "dead_band",
)  # fmt: skip
SUMMARY_ATTRIBUTES = (
    "created", "source", "samples", "duration", "error", "field_noise", "drive_error",
)  # fmt: skip


def compute_wire_profile(r, r0, dk):
    return 1, 1 - dk * np.exp(-(r**2)), 1


WIRE = Defect(
    "wire", Radial(2), {"r0": Tag(2, 20, log=True), "dk": Tag(0.3, 1)}, compute_wire_profile
)


def extract_catalog(output_directory):
    """Unpack the stored catalogue into `output_directory`, and return the catalogue's path."""
    with tarfile.open(FIXTURE_DIRECTORY / "catalog.tar.xz") as archive:
        archive.extractall(output_directory, filter="data")
    return output_directory / "catalog"


def get_run(db, label):
    (run,) = db(fixture=label)
    return run


def decimate_rows(array):
    return np.asarray(array)[:: -(-len(array) // MAX_ROW_COUNT)]


def flatten_table(table):
    units = table.attrs.get("units", {})
    return {
        "row_count": len(table),
        "columns": list(table),
        "units": [units.get(name, "") for name in table],
        **{f"column.{name}": decimate_rows(column.tolist()) for name, column in table.items()},
    }


def flatten_recording(recording):
    arrays = ("time", "hall", "field", "drive")
    return {
        "row_count": len(recording.time),
        "degaussed": recording.degaussed,
        **{name: decimate_rows(getattr(recording, name)) for name in arrays},
    }


def flatten_calibration(calibration):
    """Return the attributes, and the results of `suggest` and `ingest` along a closed curve."""
    phase = np.linspace(0, 2 * np.pi, 120)
    field = np.column_stack([12 * np.sin(phase), 8 * np.sin(2 * phase), 5 - 5 * np.cos(phase)])
    summary, suggester = calibration.summary, Suggester(calibration)
    hall, drive = suggester.suggest(field, 0.01)
    # The input of `ingest` is independent of `suggest`, so that a failure identifies one of them.
    measured_hall = calibration.hall_zero + 0.1 * field
    return {
        **{name: getattr(calibration, name) for name in CALIBRATION_ATTRIBUTES},
        **{f"summary.{name}": getattr(summary, name) for name in SUMMARY_ATTRIBUTES},
        "summary.error_by_magnitude": list(summary.error_by_magnitude.items()),
        **{
            f"summary.error_by_family.{key}": error
            for key, error in summary.error_by_family.items()
        },
        "reach": calibration.reach(np.eye(3)),
        "suggest.hall": hall,
        "suggest.drive": drive,
        "ingest.field": suggester.ingest(measured_hall, 0.01),
        "ingest.uncertainty": suggester.uncertainty,
    }


def read_calibration_file(model, db):
    return flatten_calibration(Calibration.load(FIXTURE_DIRECTORY / f"{model}.npz"))


def read_run_calibration(label, db):
    return flatten_calibration(read_calibration(get_run(db, label)))


def read_run_table(label, model, db):
    calibration = model and FIXTURE_DIRECTORY / f"{model}.npz"
    return flatten_table(read_run(get_run(db, label), calibration))


def read_event_table(label, stream, db):
    return flatten_table(get_run(db, label).table(stream).drop(columns="time"))


def read_run_recording(db):
    return flatten_recording(read_recording(get_run(db, "calibration")))


def read_recording_file(file_name, db):
    return flatten_recording(Recording.read(FIXTURE_DIRECTORY / file_name))


def read_exported_path(file_name, db):
    time, field = read_path(FIXTURE_DIRECTORY / file_name)
    return {"time": decimate_rows(time), "field": decimate_rows(field)}


def read_loop_analysis(label, db):
    loop = analyse_loop(read_run(get_run(db, label)), "kerr")
    names = ("rising", "falling", "coercive_field", "shift", "remanence")
    return {name: [getattr(loop, name).value, getattr(loop, name).error] for name in names}


def replay_nucleation(db):
    film = Material(K=2.4e4, Ms=1.2e6, A=9.6e-12)
    callback = NucleationCallback(
        film, "planar", (1, 0, 0), radius=60, dk=1, signal="kerr", verbose=False, show=False
    )
    for name, doc in get_run(db, "sweep").documents():
        callback(name, doc)
    return callback.result


def read_nucleation_replay(db):
    (event,) = (doc for name, doc in replay_nucleation(db).documents() if name == "event")
    return event["data"]


def read_user_weights(db):
    predictor = NucleationPredictor.load(FIXTURE_DIRECTORY / "wire.npz", problem=WIRE)
    return {
        "eigenvalue": predictor.eigenvalue(r0=np.array([2, 5, 20]), dk=0.8),
        "field": predictor.field("Fe", radius=100, dk=0.8),
        "history": predictor.history,
    }


READERS = {
    **{f"{model}.npz": partial(read_calibration_file, model) for model in MODELS},
    **{f"read_run-{label}": partial(read_run_table, label, None) for label in MAGNET_RUNS},
    **{
        f"read_run-{label}-{model}": partial(read_run_table, label, model)
        for label in MAGNET_RUNS[1:]
        for model in ("memory", "linear")
    },
    "read_run-sweep-pdh": partial(read_run_table, "sweep", "pdh"),
    "read_calibration-calibration": partial(read_run_calibration, "calibration"),
    "read_calibration-stock_scan": partial(read_run_calibration, "stock_scan"),
    "read_recording": read_run_recording,
    "table-stepped_loop": partial(read_event_table, "stepped_loop", "primary"),
    "table-nucleation": partial(read_event_table, "nucleation", "primary"),
    **{
        f"Recording.read-{name}": partial(read_recording_file, name)
        for name in ("recording.csv", "recording.tsv", "recording.h5", "sweep.csv", "sweep.h5")
    },
    **{
        f"read_path-{name}": partial(read_exported_path, name) for name in ("sweep.csv", "sweep.h5")
    },
    "analyse_loop-sweep": partial(read_loop_analysis, "sweep"),
    "nucleation-replay": read_nucleation_replay,
    "wire.npz": read_user_weights,
}
"""Each takes the open fixture catalogue."""
