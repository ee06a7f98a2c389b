"""`hexapole report`: write a calibration's report as one HTML page."""

import argparse
from pathlib import Path

from ..calibration import Calibration
from ..errors import RefusedError
from .recordings import add_recording_arguments, check_output, load_recording, other_models


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "calibrations",
        nargs="+",
        type=Path,
        metavar="calibration",
        help="a calibration file; any more are set beside the first",
    )
    parser.add_argument(
        "-o", "--out", type=Path, help="the page (default: the calibration's name, with .html)"
    )
    parser.add_argument(
        "--recording", help="a file or a catalogue to fit the other models to, for comparison"
    )
    add_recording_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    from ..calibration.report import write_report

    if not arguments.recording and (
        arguments.compare or arguments.column or arguments.unit or arguments.runs
    ):
        raise RefusedError("--compare, --column, --unit and --run need --recording.")
    calibrations = [Calibration.load(path.expanduser()) for path in arguments.calibrations]
    out = (arguments.out or arguments.calibrations[0].with_suffix(".html")).expanduser()
    check_output(out, [*arguments.calibrations, arguments.recording])
    if out.suffix.lower() not in (".html", ".htm"):
        raise RefusedError(f"The page's name, {out.name!r}, must end in .html.")
    if arguments.recording:
        calibrations += other_models(load_recording(arguments), calibrations, arguments.compare)
    write_report(calibrations[0], out, calibrations[1:])
    print(f"Wrote {out}")
