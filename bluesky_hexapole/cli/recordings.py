"""What `hexapole fit` and `hexapole report` share: a recording, and the models to compare on it."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..calibration import MODELS, Calibration, Recording, fit
from ..errors import DataError, RefusedError
from ..tables.writing import check_destination
from .runs import find_run

QUICK_MODELS = ("memory", "linear")


def add_recording_arguments(parser: argparse.ArgumentParser) -> None:
    """How to read a recording, and which models to compare on it."""
    parser.add_argument(
        "--column",
        "--columns",
        type=_pair,
        action="append",
        default=[],
        metavar="OURS=YOURS",
        help="a column's name or position from 0, as in time=t or field=Bx,By,Bz; repeat as needed",
    )
    parser.add_argument(
        "--unit",
        "--units",
        type=_pair,
        action="append",
        default=[],
        metavar="NAME=UNIT",
        help="a unit that the file does not state, as in field=G or hall=mV; repeat as needed",
    )
    parser.add_argument(
        "--run",
        dest="runs",
        action="append",
        default=[],
        metavar="RUN",
        help="in a catalogue: a scan id, a uid or -1 (default: the latest calibration run); "
        "repeat to join runs",
    )
    parser.add_argument(
        "--compare",
        choices=MODELS,
        action="append",
        default=[],
        help="a model to show in the report besides memory and linear; pdh and p are slower",
    )


def check_output(path: Path, inputs: Sequence[Any]) -> None:
    """Refuse, before any slow work, a file that cannot be written or that is being read."""
    check_destination(path)
    sources = [Path(source).expanduser() for source in inputs if source]
    if path.exists() and any(source.exists() and path.samefile(source) for source in sources):
        raise RefusedError(f"{path} is an input and would be overwritten. Give another name.")


def other_models(
    recording: Recording, fitted: Sequence[Calibration], requested: Sequence[str]
) -> list[Calibration]:
    """The quick models and the requested ones, unless they are among the `fitted`."""
    wanted = {*QUICK_MODELS, *requested} - {each.model for each in fitted}
    # Only `memory` learns its field from the drive too, and no drive map of these is shown.
    bare = replace(recording, drive=None)
    return [fit(recording if it == "memory" else bare, it) for it in MODELS if it in wanted]


def load_recording(arguments: argparse.Namespace) -> Recording:
    source = arguments.recording
    if not (
        Path(source).expanduser().is_dir() or source.lower().startswith(("http://", "https://"))
    ):
        if arguments.runs:
            raise RefusedError(f"--run chooses from a catalogue's folder, and {source} is not one.")
        columns = {name: _column(name, value) for name, value in arguments.column}
        return Recording.read(source, columns, dict(arguments.unit))
    if arguments.column or arguments.unit:
        raise RefusedError("--column and --unit are for files; a stored run knows its own.")

    from ..catalog import open_catalog, read_recording

    with open_catalog(source, create=False) as db:
        headers = [find_run(db, run) for run in arguments.runs]
        if not headers:
            runs = db(plan_name="calibrate")
            headers = [run for run in runs if "calibration" in run.stream_names][-1:]
        if not headers:
            raise DataError(f"{source} has no finished calibration run. Choose one with --run.")
        return read_recording(*headers)


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals or not value.strip():
        raise argparse.ArgumentTypeError(f"{text!r} should look like name=value")
    return name.strip(), value.strip()


def _column(name: str, text: str) -> Any:
    parts = text.split(",") if name in ("hall", "field", "drive") else [text]
    columns = [int(part) if part.strip().isdecimal() else part.strip() for part in parts]
    return columns if len(columns) > 1 else columns[0]
