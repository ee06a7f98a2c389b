"""A `Beamline` on the signal back end: soft signals, the simulator's iron and a virtual clock."""

import math
import threading
import time

import numpy as np
from ophyd import Signal

from bluesky_hexapole.devices import Hexapole, SignalBackend, SignalReference
from ioc_sim import JilesAthertonMagnet
from ioc_sim.recorder import TRUTH
from ioc_sim.sample import Film
from tests.beamline import Beamline

TICK = 0.0025
"""Seconds that a probe integrates for, and that pass between one supply's step and the next's."""
AMPS_PER_VOLT, MILLIVOLTS, GAUSS = 2.0, 1000.0, 10.0


class Soft(Signal):
    """A signal whose limits, alarm and connection a test can change."""

    limits = (0, 0)

    def update(self, **metadata):
        self._metadata.update(metadata)


class Reads(Soft):
    def __init__(self, source, name):
        super().__init__(name=name)
        self.source = source

    def get(self, **kwargs):
        return self.source()


class SoftRig:
    """Supplies in A, Hall probes in mV and a reference probe in gauss. It is its own clock.

    `gain`, `supply_offset` (V) and `hall_offset` (V) may be changed at any time. Time runs as fast
    as it can while `busy()`, and otherwise at `idle_speed`.
    """

    def __init__(self, magnet=None, idle_speed=2):
        self.magnet = magnet or JilesAthertonMagnet()
        self.film = Film(np.random.default_rng(0))
        self.gain, self.supply_offset, self.hall_offset = np.ones(3), np.zeros(3), np.zeros(3)
        self.busy, self.idle_speed = lambda: False, idle_speed
        self._lock, self._awake = threading.RLock(), threading.Event()
        self._awake.set()
        self._now = self._simulated = 0.0
        self._drive, self._steps, self._truth = np.zeros(3), [], []
        self.supplies = [Soft(name=f"supply_{coil}", value=0.0) for coil in "abc"]
        for supply in self.supplies:
            supply.subscribe(self._note_step, run=False)
        self.hall = [
            Reads(lambda n=n: MILLIVOLTS * (self._hall[n] + self.hall_offset[n]), f"hall_{coil}")
            for n, coil in enumerate("abc")
        ]
        self.field = [
            Reads(lambda n=n: GAUSS * self._field[n], f"gauss_{axis}")
            for n, axis in enumerate("xyz")
        ]
        self.kerr = Reads(lambda: self._kerr, "kerr")
        self.sleep(TICK)

    def backend(self, **options):
        own = {"supplies": self.supplies, "hall": self.hall, "limit": 10 * AMPS_PER_VOLT}
        own |= {"drive_scale": 1 / AMPS_PER_VOLT, "hall_scale": 1 / MILLIVOLTS, "clock": self}
        backend = SignalBackend(**own | options)
        return backend

    def monotonic(self):
        return self._now

    def sleep(self, seconds):
        self._awake.wait()
        if not self.busy():
            time.sleep(seconds / self.idle_speed)
        with self._lock:
            self._now += seconds
            ticks = max(math.floor((self._now - self._simulated) / TICK + 1e-6), len(self._steps))
            if ticks:
                self._advance(ticks)

    def mend(self):
        """As `MendableIoc.mend`, but a test that breaks a rig must have one of its own."""
        self._awake.set()
        return False

    def park(self):
        self._awake.clear()

    def rows(self):
        return len(self._truth)

    def truth(self, first=0):
        """As `SimulatedIoc.truth`, but a row a tick, so that it shows the supplies step in turn."""
        table = np.array(self._truth[first:])
        truth = np.zeros(len(table), TRUTH)
        truth["row"] = first + np.arange(len(table))
        truth["time"] = TICK * (truth["row"] + 1)
        truth["drive"], truth["field"] = table[:, :3], table[:, 3:]
        return truth

    def _note_step(self, **_):
        with self._lock:
            self._drive = np.array([supply._readback for supply in self.supplies]) / AMPS_PER_VOLT
            self._steps.append(self._drive)

    def _advance(self, ticks):
        drive = np.array([*self._steps, *[self._drive] * (ticks - len(self._steps))])
        hall, field = self.magnet.advance(self.gain * (drive + self.supply_offset), TICK)
        self._hall, self._field = hall[-1].tolist(), field[-1].tolist()
        self._kerr = float(self.film.advance(self.magnet.true_field[-1:], TICK)[0])
        self._truth.extend(np.hstack([drive, self.magnet.true_field]))
        self._steps, self._simulated = [], self._simulated + ticks * TICK


class SignalBeamline(Beamline):
    """Its `ioc` is a `SoftRig`."""

    def __init__(self, rig, calibration, name, options):
        self._name, self._options = name, options
        super().__init__(rig, calibration)

    def connect(self):
        backend = self.ioc.backend(**self._options)
        self.hexapole = Hexapole(name=self._name, calibration=self.calibration, backend=backend)
        controller = self.hexapole.client.connection.controller
        self.ioc.busy = lambda: controller.is_busy
        self.reference = SignalReference(self.ioc.field, scale=1 / GAUSS, name="reference")
        self.kerr = self.ioc.kerr
        self.hexapole.wait_for_connection(timeout=20)

    def disconnect(self):
        self.ioc.mend()
        self.hexapole.destroy()


def signal_beamline(calibration=None, rig=None, name="hexapole", **options):
    """As `tests.beamline.beamline`. Keywords go to `SignalBackend`."""
    return SignalBeamline(rig or SoftRig(), calibration, name, options).running()
