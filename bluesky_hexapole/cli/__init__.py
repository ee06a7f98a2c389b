"""The `hexapole` command. Each subcommand is a module with `add_arguments` and `run`."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module

from ..errors import HexapoleError

COMMANDS = {
    "demo": "calibrate a simulated magnet, sweep it, and show how true the field was",
    "shell": "open IPython with a simulated magnet, a RunEngine and the plans",
    "fit": "fit a calibration to a recording",
    "report": "write a calibration's report as one HTML page",
    "export": "write a stored run as CSV or HDF5",
    "figures": "draw the hexapole paper's figures from stored runs",
    "nucleation": "predict nucleation fields, size defects and train networks",
}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="hexapole", description="True 3D fields from a hexapole electromagnet."
    )
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        # Only the chosen command pays for its imports.
        if words[:1] == [name]:
            command = import_module(f".{name}", __name__)
            command.add_arguments(subparser)
            subparser.set_defaults(run=command.run)
    arguments = parser.parse_args(words)
    try:
        arguments.run(arguments)
    except (HexapoleError, OSError) as error:
        print(f"hexapole: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("hexapole: interrupted", file=sys.stderr)
        return 130
    return 0
