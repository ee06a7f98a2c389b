"""`hexapole shell`: IPython on a simulated magnet."""

import argparse
from pathlib import Path
from typing import Any

from .simulated import add_magnet_argument, simulated_beamline

BANNER = """\
A simulated magnet, {speed:g} times faster than real. Runs are stored in {catalog}.
  devices  hexapole, reference, hall, kerr       others  RE, db, read_run, bp, bps, np, ioc
  plans    {plans}
Try:
  RE(calibrate(hexapole, reference))
  RE(hysteresis_loop([kerr], hexapole, direction=(1, 0, 0), amplitude=30))
  hexapole.wh()
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--catalog", type=Path, default=Path("runs"), help="default: ./runs")
    parser.add_argument("--calibration", type=Path, help="a saved calibration to start with")
    parser.add_argument("--speed", type=float, default=10.0, help="of simulated time; default: 10")
    add_magnet_argument(parser)


def run(arguments: argparse.Namespace) -> None:
    import textwrap

    from bluesky.callbacks.best_effort import BestEffortCallback
    from bluesky.magics import BlueskyMagics
    from bluesky.utils import ProgressBarManager
    from IPython.terminal.ipapp import TerminalIPythonApp

    from .. import plans

    simulator = {"speed": arguments.speed, "magnet": arguments.magnet}
    with simulated_beamline(arguments.catalog, arguments.calibration, **simulator) as names:
        tables = BestEffortCallback()
        tables.disable_plots()
        names["RE"].subscribe(tables)
        names["RE"].waiting_hook = ProgressBarManager()
        app: Any = TerminalIPythonApp.instance(user_ns=names, display_banner=False)
        app.initialize([])
        app.shell.register_magics(BlueskyMagics)
        listed = textwrap.fill(", ".join(plans.__all__), 88, subsequent_indent=" " * 11)
        print(BANNER.format(speed=arguments.speed, catalog=arguments.catalog, plans=listed))
        app.start()
