"""`hexapole figures`: draw the hexapole paper's figures from stored runs."""

import argparse
from pathlib import Path

from ..errors import DataError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("catalog", help="a catalogue's folder or a Tiled URL")
    parser.add_argument("-o", "--out", required=True, help="the folder for figure-1d.png and so on")
    parser.add_argument("--format", default="png", choices=("png", "pdf", "svg"))


def run(arguments: argparse.Namespace) -> None:
    from ..catalog import open_catalog
    from ..figures.stored import MissingRun, PaperRuns

    out = Path(arguments.out).expanduser()
    missing: dict[str, list[str]] = {}
    with open_catalog(arguments.catalog, create=False) as db:
        runs = PaperRuns(db)
        for number, draw in runs.figures().items():
            try:
                figure = draw()
            except MissingRun as error:
                for plan in error.args:
                    missing.setdefault(plan, []).append(number)
                continue
            out.mkdir(parents=True, exist_ok=True)
            figure.savefig(path := out / f"figure-{number}.{arguments.format}", dpi=130)
            print(f"Wrote {path}")
    if missing:
        lines = [f"  {plan}, for figure {', '.join(them)}" for plan, them in missing.items()]
        raise DataError("\n".join([f"{arguments.catalog} has no finished run of:", *lines]))
