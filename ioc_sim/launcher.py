"""Starts a simulated IOC in a process of its own, and does to it what life does to real ones."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import SimulatorError
from .loopback import HOST, confine_to_loopback
from .recorder import TRUTH

READY, FAILED = "ioc_sim: serving", "ioc_sim: error:"
DEFAULT_OUTPUT_LATENCY = 0.02  # s
_START_TIMEOUT = 120.0  # s; the first start compiles the physics

_lock = threading.Lock()
_prefixes: dict[int, str] = {}  # by port
_client_lock = threading.Lock()  # caproto's blocking client shares its sockets between threads


class SimulatedIoc:
    """A handle on the process that `simulated_ioc` started."""

    def __init__(self, prefix: str, port: int, arguments: list[str], folder: Path) -> None:
        self.prefix, self.port = prefix, port
        self._arguments = arguments
        self._log, self._truth = folder / "log", folder / "truth"
        self._start()

    def __repr__(self) -> str:
        return f"<SimulatedIoc {self.prefix} on {HOST}:{self.port}, pid {self.pid}>"

    @property
    def pid(self) -> int:
        return self._process.pid

    def get(self, name: str, timeout: float = 10.0) -> Any:
        """Read a PV, named without the prefix: a number, a string, or an array of either."""
        response = self._call("read", name, timeout=timeout)
        if response.data_type.name == "CHAR":
            return bytes(response.data).decode("latin-1")
        values = [x.decode() if isinstance(x, bytes) else x.item() for x in response.data]
        return values[0] if len(values) == 1 else np.array(values)

    def put(self, name: str, value: Any, timeout: float = 10.0) -> None:
        """Write a PV, named without the prefix, and wait until it has taken effect."""
        self._call("write", name, value, notify=True, timeout=timeout)

    def truth(self) -> NDArray[Any]:
        """Every row so far, restarts included, up to the last one published at least.

        The fields are boot, row, time, state, stream, sample, field (3; the noise-free mean over
        the row, in mT) and drive (3; the mean that the DAC sent, in V).
        """
        if not self._truth.exists():
            raise SimulatorError("the true field is kept only by simulated_ioc(truth=True)")
        return np.fromfile(self._truth, TRUTH, self._truth.stat().st_size // TRUTH.itemsize)

    def kill(self) -> None:
        """End the IOC without warning, as a crash would."""
        self._process.kill()
        self._process.wait()

    def hang(self) -> None:
        """Freeze the IOC. Its connections stay open."""
        self._process.send_signal(signal.SIGSTOP)

    def wake(self) -> None:
        """Let a hung IOC go on."""
        self._process.send_signal(signal.SIGCONT)

    def restart(self) -> None:
        """Start anew on the same port: drives at zero, iron demagnetised, no faults."""
        self.kill()
        if self._truth.exists():  # the kill may have cut a row in two
            os.truncate(self._truth, self._truth.stat().st_size // TRUTH.itemsize * TRUTH.itemsize)
        self._start()

    def _start(self) -> None:
        environment = os.environ | {
            "EPICS_CAS_SERVER_PORT": str(self.port),
            "PYTHONPATH": os.pathsep.join(map(str, sys.path)),  # to import any magnet that we can
        }
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "ioc_sim", f"--parent={os.getpid()}", *self._arguments],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,  # Ctrl-C pauses the RunEngine; it must not end the magnet
            )
        deadline = time.monotonic() + _START_TIMEOUT
        try:
            while READY not in self._output():
                if self._process.poll() is not None or time.monotonic() > deadline:
                    raise SimulatorError(f"the simulated IOC did not start:\n{self._output()}")
                time.sleep(0.01)
        except BaseException:
            self.kill()
            raise

    def _close(self) -> None:
        self.kill()
        if self._process.returncode > 0 or FAILED in self._output():
            raise SimulatorError(f"the simulated IOC failed:\n{self._output()}")

    def _output(self) -> str:
        return self._log.read_text(errors="replace")

    def _call(self, verb: str, name: str, *value: Any, **options: Any) -> Any:
        from caproto import CaprotoError, ErrorResponseReceived
        from caproto.sync import client

        try:
            with _client_lock:
                return getattr(client, verb)(self.prefix + name, *value, repeater=False, **options)
        except ErrorResponseReceived as error:
            reason = error.args[0].error_message.rstrip(b"\0").decode()
            raise SimulatorError(f"{self.prefix}{name} refused the {verb}: {reason}") from None
        except (CaprotoError, OSError) as error:
            raise SimulatorError(f"cannot {verb} {self.prefix}{name}: {error}") from error


@contextlib.contextmanager
def simulated_ioc(
    prefix: str = "HEX:",
    speed: float = 20,
    idle_speed: float | None = None,
    magnet: str | type | None = None,
    seed: int = 0,
    omit: Iterable[str] = (),
    truth: bool = False,
    output_latency: float = DEFAULT_OUTPUT_LATENCY,
    state_directory: str | os.PathLike[str] | None = None,
) -> Iterator[SimulatedIoc]:
    """Serve a simulated magnet on a private loopback port, for the length of a `with` block.

    It calls `confine_to_loopback`, so from then on this process sees no other IOCs.

    Parameters
    ----------
    prefix
        Of every PV. IOCs that run at the same time need different ones.
    speed, idle_speed
        Magnet seconds per second while the drive moves, and while it stands still (by default
        the same).
    magnet
        "jiles-atherton" (the default), "preisach", or your own importable class, itself or as
        "package.module:Class".
    seed
        Draws the built-in magnets, and the noise.
    omit
        PVs to leave out.
    truth
        Keep the true field, for `SimulatedIoc.truth`.
    output_latency
        Time in s for which the card has committed its output.
    state_directory
        Where the controller saves its settings and hysteresis state. By default it saves none.

    Raises
    ------
    SimulatorError
        If the IOC does not start or, on leaving the block, if its magnet failed.
    """
    if isinstance(magnet, type):
        magnet = f"{magnet.__module__}:{magnet.__name__}"
    with _free_port(prefix) as port, tempfile.TemporaryDirectory(prefix="ioc_sim-") as folder:
        options = {
            "prefix": prefix,
            "speed": speed,
            "idle-speed": idle_speed,
            "magnet": magnet,
            "seed": seed,
            "output-latency": output_latency,
            "state-directory": state_directory,
            "truth": Path(folder, "truth") if truth else None,
        }
        arguments = [f"--{name}={value}" for name, value in options.items() if value is not None]
        arguments += [f"--omit={name}" for name in ([omit] if isinstance(omit, str) else omit)]
        ioc = SimulatedIoc(prefix, port, arguments, Path(folder))
        try:
            yield ioc
        finally:
            ioc._close()


@contextlib.contextmanager
def _free_port(prefix: str) -> Iterator[int]:
    pool = confine_to_loopback()
    with _lock:
        if prefix in _prefixes.values():
            raise SimulatorError(f"a simulated IOC already serves {prefix}; choose another prefix")
        port = next((port for port in pool if port not in _prefixes), None)
        if port is None:
            raise SimulatorError(f"one process can run {len(pool)} simulated IOCs at once")
        _prefixes[port] = prefix
    try:
        yield port
    finally:
        with _lock:
            del _prefixes[port]
