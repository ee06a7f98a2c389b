"""A simulated magnet with its devices and a RunEngine, and the truth about its field."""

import contextlib
import itertools
import time

import numpy as np
from bluesky import RunEngine
from ophyd import EpicsSignalRO

import ioc_sim
from bluesky_hexapole.control.requests import Waveform
from bluesky_hexapole.devices import Hexapole, ReferenceProbe
from bluesky_hexapole.documents import FieldCallback
from bluesky_hexapole.paths.training import degauss_waveform
from bluesky_hexapole.plans import calibrate
from bluesky_hexapole.plans.upkeep import OVERDRIVE
from ioc_sim.recorder import TRUTH

_prefixes = (f"HEX{n}:" for n in itertools.count())  # pyepics is slow to find a prefix again


class Collected(FieldCallback):
    """The columns of the last run."""

    def start(self, doc):
        super().start(doc)
        self.parts = []

    def samples(self, columns):
        self.parts.append(columns)

    def columns(self):
        return {name: np.concatenate([part[name] for part in self.parts]) for name in self.parts[0]}


class MendableIoc:
    """A `SimulatedIoc` that undoes what tests have done to it, so that they can share it."""

    def __init__(self, ioc):
        self._ioc, self._as_started = ioc, {}

    def __getattr__(self, name):
        return getattr(self._ioc, name)

    def put(self, name, value):
        if name.startswith(("Sim:", "Limit:")) and name not in self._as_started:
            self._as_started[name] = self._ioc.get(name)
        self._ioc.put(name, value)

    def mend(self):
        """Returns whether anything but the clock had been changed."""
        changed, self._as_started = self._as_started, {}
        for name, value in changed.items():
            self._ioc.put(name, value)
        return not all(name.endswith("Speed") for name in changed)

    def park(self):
        """Stop the rows until `mend`. Making and hearing them takes a tenth of a core."""
        self.put("Sim:IdleSpeed", 0.001)

    def rows(self):
        return self._ioc._truth.stat().st_size // TRUTH.itemsize

    def truth(self, first=0):
        """A shared IOC's file grows too long to be read whole each time."""
        return np.fromfile(self._ioc._truth, TRUTH, self.rows() - first, "", first * TRUTH.itemsize)


class Beamline:
    def __init__(self, ioc, calibration):
        self.ioc, self.calibration = ioc, calibration
        self.connect()
        self.RE = RunEngine(context_managers=[])
        self.documents, self._collected = [], Collected()
        self._subscribe()
        self._mark = 0

    def _subscribe(self):
        self.RE.subscribe(lambda name, doc: self.documents.append((name, doc)))
        self.RE.subscribe(self._collected)

    def connect(self):
        prefix = self.ioc.prefix
        self.hexapole = Hexapole(prefix, name="hexapole", calibration=self.calibration)
        self.reference = ReferenceProbe(prefix, name="reference")
        self.kerr = EpicsSignalRO(f"{prefix}Kerr", name="kerr")
        for device in (self.hexapole, self.reference, self.kerr):
            device.wait_for_connection(timeout=20)

    def disconnect(self):
        for device in (self.hexapole, self.reference, self.kerr):
            device.destroy()

    def calibrate(self, **options):
        self.RE(calibrate(self.hexapole, self.reference, **options))

    def reset(self):
        """Mend the magnet, give it its first settings, and degauss it."""
        self._stop()
        self.RE.preprocessors.clear()
        self.RE.rewindable = True
        self.RE.msg_hook = self.RE.waiting_hook = None
        hexapole, was_broken = self.hexapole, self.ioc.mend()
        hexapole.wait_for_connection(timeout=20)
        if was_broken:
            wait_for_samples(hexapole)
            wait_until(lambda: not has_hardware_fault(hexapole.get_state()))
        hexapole.regulation = True
        hexapole.frame = hexapole.safe_region = hexapole.timeout = None
        hexapole.rate.put(min(100, hexapole.max_rate))
        hexapole.settle_time.put(0)
        hexapole.direction.put((1, 0, 0))
        hexapole.sample_rate.put(hexapole.driver_description.sample_rate)
        hexapole.calibration = self.calibration
        hexapole.move(self._quick_degauss())
        self.documents.clear()
        self.mark()

    def _quick_degauss(self):
        """As the plan's, at a slew that only a simulator can take. Most tests begin with one."""
        now, dt = self.hexapole.get_state(), self.hexapole.dt
        strength = np.linalg.norm(self.calibration.drive_to_field, axis=0)
        swing = np.minimum(OVERDRIVE * self.calibration.max_field / strength, now.limit)
        swings = degauss_waveform(now.drive, swing, dt, slew=200)
        rest = np.zeros((self.hexapole.steady_sample_count, 3))
        return Waveform(np.vstack([now.drive, swings, rest]), degausses=True, dt=dt)

    def park(self):
        """Drop what a test has left on the RunEngine, and use no time until `reset`."""
        self._stop()
        self.RE.clear_suspenders()
        self.RE.dispatcher.unsubscribe_all()
        self._subscribe()
        self.ioc.park()

    def _stop(self):
        if self.RE.state == "paused":
            self.RE.abort()
        self.hexapole.stop()

    @contextlib.contextmanager
    def when(self, condition, action):
        """Act once, as soon as a reading meets the condition.

        This blocks the thread that feeds the magnet, whose queue is short meanwhile. So the motion
        cannot run on or end during the action, however busy the machine is.
        """
        acted = []

        def listen(now):
            if not acted and condition(now):
                acted.append(True)
                action()

        executor, connection = self.hexapole.executor, self.hexapole.client.connection
        queue_duration, connection.queue_duration = connection.queue_duration, 0.1
        executor.listeners.append(listen)
        try:
            yield
        finally:
            executor.listeners.remove(listen)
            connection.queue_duration = queue_duration

    def pause(self, RE=None):
        """For `when`: the motion goes no further than what is queued."""
        job = self.hexapole.executor.job
        (RE or self.RE).request_pause()
        wait_until(lambda: job.is_cancelled)

    def discard_history(self):
        """Make the hysteresis state unknown, by a drive change during a probe alarm."""
        ioc, hexapole = self.ioc, self.hexapole
        previous = ioc.get("Sim:Probe:C")
        ioc.put("Sim:Probe:C", "alarm")
        wait_until(lambda: "in alarm" in (hexapole.get_state().fault or ""))
        ioc.put("Drive:C", ioc.get("Drive:C") + 1e-6)
        ioc.put("Sim:Probe:C", previous)
        wait_until(lambda: hexapole.get_state().is_ready and not hexapole.get_state().fault)

    def columns(self):
        return self._collected.columns()

    def of_kind(self, kind):
        return [doc for name, doc in self.documents if name == kind]

    def mark(self):
        """Start `truth` from now."""
        self._mark = max(self.ioc.rows() - 1, 0)

    def truth(self):
        return self.ioc.truth(self._mark)

    def true_path(self):
        """The noise-free field at the sample since the last `mark`."""
        return self.truth()["field"]

    def has_moved(self):
        """Whether the drive has changed since the last `mark`."""
        return bool(np.ptp(self.truth()["drive"], axis=0).max() > 1e-9)

    @contextlib.contextmanager
    def running(self):
        try:
            if self.calibration is not None:
                self.reset()
            yield self
        finally:
            self.disconnect()


@contextlib.contextmanager
def beamline(calibration=None, **options):
    options = {"prefix": next(_prefixes), "speed": 100, "idle_speed": 2, "truth": True} | options
    with (
        ioc_sim.simulated_ioc(**options) as ioc,
        Beamline(MendableIoc(ioc), calibration).running() as line,
    ):
        yield line


def has_hardware_fault(state):
    """A model-residual fault may outlast its cause until a degauss; the other faults do not."""
    return state.fault and "disagrees" not in state.fault


def wait_for_samples(hexapole):
    """Wait for a state with samples that were read after this call."""
    hexapole.refresh_state()
    sample_count = hexapole.get_state().sample_count
    wait_until(lambda: hexapole.get_state().sample_count > sample_count)


def record_degauss(hexapole):
    """Tell a controller in this process that its iron is new, which saves a degauss."""
    controller = hexapole.client.connection.controller
    with controller.lock:
        controller.estimator.record_degauss()
    hexapole.refresh_state()


def wait_until(condition, timeout=20):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.002)
