"""Keeps this process's Channel Access on private loopback ports."""

import os
import secrets
import socket
import sys
import threading

from .errors import SimulatorError

HOST = "127.0.0.1"
POOL_SIZE = 8
# Below the ports that the system hands out, which it would share between CA's UDP sockets.
_CANDIDATES = range(10_000, 32_000)

_lock = threading.Lock()
_claims: dict[int, socket.socket] = {}


def confine_to_loopback() -> tuple[int, ...]:
    """Make this process, and those that it starts, look for PVs on private loopback ports only.

    The EPICS client library reads its address list once, when the process creates its first PV.
    So the ports of all the IOCs to come are reserved now. Call this before that first PV;
    `import ophyd` may come earlier. Later calls change nothing.

    Returns
    -------
    tuple of int
        The ports on which this process will find IOCs.

    Raises
    ------
    SimulatorError
        If pyepics has already looked for a PV, and so would never find those ports.
    """
    with _lock:
        if not _claims:
            _confine()
        return tuple(_claims)[1:]


def _confine() -> None:
    from caproto.sync import repeater

    if any(getattr(sys.modules.get("epics.ca"), "_cache", {}).values()):
        raise SimulatorError(
            "this process has already looked for a PV, so pyepics has fixed its address list and "
            "would not find a simulated IOC; call ioc_sim.confine_to_loopback() before the first "
            "PV or device is created, or use a new process"
        )
    repeater_port, *ports = (_claim_port() for _ in range(1 + POOL_SIZE))
    os.environ.update(
        EPICS_CA_ADDR_LIST=" ".join(f"{HOST}:{port}" for port in ports),
        EPICS_CA_AUTO_ADDR_LIST="NO",
        EPICS_CA_NAME_SERVERS="",
        EPICS_CA_REPEATER_PORT=str(repeater_port),
        EPICS_CAS_INTF_ADDR_LIST=HOST,
        EPICS_CAS_BEACON_ADDR_LIST=HOST,
        EPICS_CAS_AUTO_BEACON_ADDR_LIST="NO",
        EPICS_CAS_BEACON_PORT=str(repeater_port),
    )
    # Otherwise the client library starts a repeater process, which outlives this one.
    threading.Thread(target=repeater.run, args=(HOST,), name="ca-repeater", daemon=True).start()


def _claim_port() -> int:
    """Claim a port number for the life of this process, by binding TCP without listening."""
    for _ in range(1000):
        port = secrets.choice(_CANDIDATES)
        claim = socket.socket()
        try:
            claim.bind((HOST, port))
            with socket.socket(type=socket.SOCK_DGRAM) as searches:
                searches.bind((HOST, port))
        except OSError:
            claim.close()
        else:
            # Set only now, this lets an IOC bind the port but not another process claim it.
            claim.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            _claims[port] = claim
            return port
    raise SimulatorError(f"no free port on {HOST} from {_CANDIDATES[0]} to {_CANDIDATES[-1]}")
