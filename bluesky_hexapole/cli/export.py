"""`hexapole export`: write a stored run as CSV or HDF5."""

import argparse
from contextlib import closing

from .runs import find_run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("catalog", help="a catalogue's folder or a Tiled URL")
    parser.add_argument(
        "which",
        nargs="?",
        default="-1",
        metavar="run",
        help="a scan id, a uid or its start, or -1 for the latest run (the default), -2, ...",
    )
    parser.add_argument("-o", "--out", required=True, help="the file: .csv, .h5 or .hdf5")
    parser.add_argument("--calibration", help="estimate the field anew with this calibration file")
    parser.add_argument("--stream", default="primary", help="the event stream (default: primary)")
    parser.add_argument("--magnet", help="the device's name, in a run of several magnets")
    parser.add_argument("--overwrite", action="store_true", help="replace an existing file")


def run(arguments: argparse.Namespace) -> None:
    from ..catalog import export_run
    from ..catalog._columns import name_of
    from ..catalog._stores import open_store

    with closing(open_store(arguments.catalog, create=False)) as store:
        found = find_run(store.runs(), arguments.which)
        export_run(
            found,
            arguments.out,
            arguments.calibration,
            arguments.stream,
            arguments.magnet,
            overwrite=arguments.overwrite,
        )
        print(f"Wrote {name_of(found)} to {arguments.out}")
