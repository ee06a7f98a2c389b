"""Serve a simulated hexapole magnet over EPICS Channel Access."""

import argparse
import asyncio
import logging
import os
import selectors
import sys
from collections.abc import MutableMapping, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from bluesky_hexapole.errors import HexapoleError
from bluesky_hexapole.ioc.channels import Server
from bluesky_hexapole.ioc.scalars import create_scalar_pvs

from .driver import CHANNEL_UNITS, SimulatedDriver
from .errors import SimulatorError
from .ioc import SimulatedHexapoleIoc
from .launcher import DEFAULT_OUTPUT_LATENCY, FAILED, READY
from .magnet import JilesAthertonMagnet, Magnet, PreisachMagnet
from .rig import Rig
from .sim_pvs import SPEEDS, create_simulator_pvs, validate_range

MAGNETS = {"jiles-atherton": JilesAthertonMagnet, "preisach": PreisachMagnet}


def load_magnet(name: str, seed: int) -> Magnet:
    if name in MAGNETS:
        return MAGNETS[name](seed=seed)
    module, _, attribute = name.partition(":")
    if not module or not attribute:
        raise SimulatorError(
            f"--magnet {name} is not {', '.join(MAGNETS)} or of the form package.module:Class"
        )
    sys.path.append(str(Path.cwd()))  # Python leaves it out under PYTHONSAFEPATH
    try:
        magnet: Magnet = getattr(import_module(module), attribute)()
    except Exception as error:
        raise SimulatorError(
            f"--magnet {name} cannot be imported and built without arguments: {error!r}"
        ) from error
    return magnet


def configure_server(environment: MutableMapping[str, str]) -> None:
    """Stay on loopback unless told otherwise, and give caproto the ports as EPICS defines them."""
    defaults = {
        "EPICS_CAS_INTF_ADDR_LIST": "127.0.0.1",
        "EPICS_CAS_BEACON_ADDR_LIST": "127.0.0.1",
        "EPICS_CAS_AUTO_BEACON_ADDR_LIST": "NO",
        "EPICS_CAS_BEACON_PORT": environment.get("EPICS_CA_REPEATER_PORT") or "5065",
        "EPICS_CAS_SERVER_PORT": environment.get("EPICS_CA_SERVER_PORT") or "5064",
    }
    for name, default in defaults.items():
        environment[name] = environment.get(name, "").strip() or default
    # caproto's server reads the client's variable.
    environment["EPICS_CA_SERVER_PORT"] = environment["EPICS_CAS_SERVER_PORT"]


async def serve(options: argparse.Namespace) -> None:
    for speed in (options.speed, options.idle_speed):
        if speed is not None:
            validate_range(*SPEEDS, speed, "times real time")
    if options.seed < 0:
        raise SimulatorError(f"the seed is {options.seed}; it must be 0 or more")
    rig = Rig(load_magnet(options.magnet, options.seed), options.seed)
    hardware_id = f"simulated magnet {options.magnet}, seed {options.seed}"
    driver = SimulatedDriver(rig, options.output_latency, hardware_id)
    ioc = SimulatedHexapoleIoc(
        driver, options.speed, options.idle_speed, options.truth, options.state_directory
    )
    ioc.scalar_pvs = create_scalar_pvs(ioc, CHANNEL_UNITS) | create_simulator_pvs(ioc)
    pvs = ioc.protocol_pvs | ioc.scalar_pvs
    omitted = {name if name in pvs else name.removeprefix(options.prefix) for name in options.omit}
    if unknown := omitted - pvs.keys():
        raise SimulatorError(f"--omit {min(unknown)}: there is no such PV")
    server = Server({options.prefix + name: pvs[name] for name in pvs if name not in omitted})

    async def announce(_: object) -> None:
        addresses = ", ".join(f"{host}:{server.ca_server_port}" for host in server.interfaces)
        print(f"{READY} {options.prefix}* on {addresses}", flush=True)

    async def outlive_parent() -> None:
        while options.parent in (None, os.getppid()):
            await asyncio.sleep(0.2)

    jobs = server.run(startup_hook=announce), ioc.run(), outlive_parent()
    done, _ = await asyncio.wait(map(asyncio.create_task, jobs), return_when="FIRST_COMPLETED")
    done.pop().result()


def _worth_logging(record: logging.LogRecord) -> bool:
    """Not a put that we refused, whose client is told, nor a beacon that found no repeater."""
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(error, SimulatorError | HexapoleError) and "send beacon" not in str(
        record.msg
    )


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m ioc_sim", description=__doc__)
    add = parser.add_argument
    add("--prefix", default="HEX:", help="of every PV (default: %(default)s)")
    add("--speed", type=float, default=1.0, help="magnet seconds per second (default: 1)")
    add("--idle-speed", type=float, help="the same while nothing moves (default: --speed)")
    add(
        "--magnet",
        default="jiles-atherton",
        help="jiles-atherton (default), preisach, or your own package.module:Class",
    )
    add("--seed", type=int, default=0, help="draws the built-in magnets and the noise")
    add(
        "--output-latency",
        type=float,
        default=DEFAULT_OUTPUT_LATENCY,
        metavar="SECONDS",
        help="for which written drive cannot be recalled (default: %(default)s)",
    )
    add("--state-directory", type=Path, metavar="DIR", help="save and restore the settings here")
    add("--verbose", action="store_true", help="log commands and state changes, besides faults")
    add("--omit", action="append", default=[], metavar="PV", help="leave this PV out")
    add("--truth", type=Path, metavar="FILE", help="append the true field of each row to this file")
    add("--parent", type=int, metavar="PID", help="exit when this parent process has gone")
    options = parser.parse_args(argv)

    configure_server(os.environ)
    handler = logging.StreamHandler()
    handler.addFilter(_worth_logging)
    logging.basicConfig(handlers=[handler], format="ioc_sim: %(asctime)s %(message)s")
    if options.verbose:
        logging.getLogger("bluesky_hexapole").setLevel(logging.INFO)
    # epoll rounds every wait up to a millisecond; select does not.
    loop = asyncio.SelectorEventLoop(selectors.SelectSelector())
    with asyncio.Runner(loop_factory=lambda: loop) as runner, suppress(KeyboardInterrupt):
        try:
            runner.run(serve(options))
        except (SimulatorError, HexapoleError, OSError) as error:
            # Said before the connections close, so that whoever sees them close can learn why.
            print(f"{FAILED} {error}", file=sys.stderr, flush=True)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
