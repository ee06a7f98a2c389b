"""A real `softIoc` of plain ao and ai records, with the simulator's iron behind them."""

import contextlib
import itertools
import os
import subprocess
import threading
import time

import numpy as np
from caproto import CaprotoError
from caproto.threading.client import Context

from ioc_sim import JilesAthertonMagnet
from ioc_sim.launcher import _free_port
from tests.beamline import wait_until
from tests.facility.programs import find, running

SUPPLIES = [f"PS:{coil}" for coil in "ABC"]
HALL = [f"Hall:{coil}" for coil in "ABC"]
SCANNED = [f"Scanned:{coil}" for coil in "ABC"]
REFERENCE = [f"Gauss:{axis}" for axis in "XYZ"]
READBACKS = [f"{supply}_RBV" for supply in SUPPLIES]
_prefixes = (f"SOFT{n}:" for n in itertools.count())


class SoftIoc:
    """Supplies in A at 1 A/V, Hall probes in mV, a reference probe in gauss.

    A thread plays the hardware: it writes the probes and then the supplies' readbacks, after each
    step and at 50 Hz meanwhile.
    """

    def __init__(self, prefix, port, folder, stack):
        self.prefix, self._port, self._folder, self._stack = prefix, port, folder, stack
        records = [
            f'record(ao, "{prefix}{name}") {{ field(DRVH, "8") field(DRVL, "-8") }}'
            for name in SUPPLIES
        ]
        records += [f'record(ai, "{prefix}{name}") {{}}' for name in HALL + REFERENCE + READBACKS]
        records += [
            f'record(ai, "{prefix}{name}") {{ field(INP, "{prefix}{source}") '
            'field(SCAN, ".1 second") field(PINI, "YES") }'
            for name, source in zip(SCANNED, HALL, strict=True)
        ]
        (folder / "magnet.db").write_text("\n".join(records) + "\n")
        self.fields = []
        self._start()

    def _start(self):
        command = [find("softIoc", "SOFTIOC", "epics-base"), "-d", "magnet.db"]
        environment = os.environ | {"EPICS_CAS_SERVER_PORT": str(self._port)}
        # It ends when its input does, so it cannot outlive the tests.
        self.process = self._stack.enter_context(
            running(command, self._folder / "ioc.log", env=environment, stdin=subprocess.PIPE)
        )
        # A search that comes too early is not repeated for seconds.
        wait_until(lambda: "initialization complete" in (self._folder / "ioc.log").read_text())
        self._context = Context(timeout=20)
        self._over, self._stepped = threading.Event(), threading.Event()
        self._drive, self._magnet = np.zeros(3), JilesAthertonMagnet()
        self._outputs = self._pvs(HALL + REFERENCE + READBACKS)
        self._subscriptions = [pv.subscribe() for pv in self._pvs(SUPPLIES)]
        for subscription in self._subscriptions:
            subscription.add_callback(self._on_step)
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()
        wait_until(lambda: len(self.fields) > 1)

    def kill(self):
        if not self._over.is_set():
            self._over.set()
            self._thread.join()
            self._context.disconnect(wait=False)
            self.process.kill()
            self.process.wait()

    def put(self, name, value):
        self._pvs([name])[0].write([value], wait=True)

    def _pvs(self, names):
        pvs = self._context.get_pvs(*(self.prefix + name for name in names))
        for pv in pvs:
            pv.wait_for_connection()
        return pvs

    def _on_step(self, subscription, response):
        self._drive["ABC".index(subscription.pv.name[-1])] = response.data[0]
        self._stepped.set()

    def _run(self):
        while not self._over.is_set():
            if self._stepped.wait(0.02):
                time.sleep(0.0005)
            self._stepped.clear()
            drive = self._drive.copy()
            self._magnet.advance([drive], 1e-3)
            hall, field = self._magnet.advance([drive], 0.02)
            self.fields.append(self._magnet.true_field[0])
            with contextlib.suppress(CaprotoError, OSError):  # the IOC may have been killed
                for pv, value in zip(
                    self._outputs, [*1000 * hall[0], *10 * field[0], *drive], strict=True
                ):
                    if pv.connected:
                        pv.write([value], wait=False)

    def backend(self, **options):
        """As plain data."""
        supplies = [
            {"read_pv": self.prefix + readback, "write_pv": self.prefix + supply}
            for readback, supply in zip(READBACKS, SUPPLIES, strict=True)
        ]
        hall = [self.prefix + name for name in HALL]
        own = {"supplies": supplies, "hall": hall, "limit": 10, "hall_scale": 0.001}
        return own | {"tolerance": 1e-6, "sample_rate": 200} | options


@contextlib.contextmanager
def soft_ioc(folder):
    prefix = next(_prefixes)
    with _free_port(prefix) as port, contextlib.ExitStack() as stack:
        ioc = SoftIoc(prefix, port, folder, stack)
        try:
            yield ioc
        finally:
            ioc.kill()
