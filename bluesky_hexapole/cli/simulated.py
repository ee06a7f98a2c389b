"""A whole simulated beamline, for the demo and the shell."""

import argparse
import contextlib
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..errors import FaultError


def add_magnet_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--magnet",
        default="jiles-atherton",
        help="jiles-atherton (the default), preisach, or your own as package.module:Class",
    )


@contextlib.contextmanager
def simulated_beamline(
    catalog: Path, calibration: Any = None, prefix: str = "HEX:", **simulator: Any
) -> Iterator[dict[str, Any]]:
    """The names that a user of a simulated magnet wants. Keywords go to `simulated_ioc`."""
    import epics
    import numpy as np
    from bluesky import RunEngine
    from bluesky import plan_stubs as bps
    from bluesky import plans as bp
    from ophyd import EpicsSignalRO

    from ioc_sim import SimulatorError, simulated_ioc

    from .. import plans
    from ..catalog import open_catalog, read_run
    from ..devices import HallProbes, Hexapole, ReferenceProbe

    try:
        with contextlib.ExitStack() as stack:
            db = stack.enter_context(open_catalog(catalog))
            ioc = stack.enter_context(simulated_ioc(prefix, idle_speed=1, **simulator))
            # The client library would complain that there is no repeater, and of our IOC's end.
            epics.ca.disable_ca_messages()
            stack.callback(time.sleep, 0.1)  # a socket closed on unread goodbyes is reported anyway
            hexapole = Hexapole(prefix, name="hexapole", calibration=calibration)
            devices = {
                "hexapole": hexapole,
                "reference": ReferenceProbe(prefix, name="reference"),
                "hall": HallProbes(prefix, name="hall"),
                "kerr": EpicsSignalRO(f"{prefix}Kerr", name="kerr", labels={"detectors"}),
            }
            for device in devices.values():
                stack.callback(device.destroy)
                device.wait_for_connection(timeout=20)
            RE = RunEngine()
            db.attach(RE)
            hexapole.attach(RE)
            tools = {"np": np, "bp": bp, "bps": bps, "read_run": read_run}
            ours = {name: getattr(plans, name) for name in plans.__all__}
            yield {"RE": RE, "db": db, "ioc": ioc} | devices | tools | ours
    except SimulatorError as error:
        raise FaultError(str(error)) from error
