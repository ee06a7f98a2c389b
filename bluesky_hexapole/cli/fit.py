"""`hexapole fit`: fit a calibration to a recording, and write its report beside it."""

import argparse
import zipfile
from pathlib import Path

from ..calibration import MODELS, fit
from ..errors import RefusedError
from .recordings import add_recording_arguments, check_output, load_recording, other_models


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "recording", help="a text, xlsx, HDF5, NumPy, MATLAB, TDMS or Parquet file, or a catalogue"
    )
    parser.add_argument(
        "-o", "--out", type=Path, required=True, help="the calibration file, such as magnet.npz"
    )
    parser.add_argument("--model", choices=MODELS, default="memory", help="(default: memory)")
    add_recording_arguments(parser)


def _is_calibration_file(path: Path) -> bool:
    """Tell a calibration from other ZIP archives, such as a recording in .npz or .xlsx."""
    return zipfile.is_zipfile(path) and zipfile.Path(path, "header.npy").exists()


def run(arguments: argparse.Namespace) -> None:
    from ..calibration.report import write_report

    out = arguments.out.expanduser()
    check_output(out, [arguments.recording])
    if out.suffix.lower() == ".html":
        raise RefusedError(f"{out} is the report's name. Call the calibration {out.stem}.npz.")
    if out.exists() and out.stat().st_size and not _is_calibration_file(out):
        raise RefusedError(f"{out} exists and is not a calibration. Give another name.")
    report = out.with_suffix(".html")
    check_output(report, [arguments.recording])

    recording = load_recording(arguments)
    calibration = fit(recording, arguments.model)
    calibration.save(out)
    print(
        f"Fitted {calibration.model} to {len(recording):,} samples of {recording.source}.\n"
        f"Held-out error {calibration.summary.error:.2g} mT, up to {calibration.max_field:.1f} mT."
        f"\nWrote {out}"
    )
    if recording.drive is None:
        print("The recording has no drive_a to drive_c, so this can read fields but not set them.")
    for caution in calibration.cautions:
        print(caution)
    write_report(calibration, report, other_models(recording, [calibration], arguments.compare))
    print(f"Wrote {report}")
