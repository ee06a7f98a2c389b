"""Both back ends over real Channel Access. The last test runs them on ophyd's other layer."""

import contextlib
import os
import signal
import sys
import time

import numpy as np
import ophyd
import pytest
from bluesky import plan_stubs as bps
from ophyd import Component as Cpt
from ophyd import EpicsSignal, EpicsSignalRO, PVPositionerPC

from bluesky_hexapole import Calibration
from bluesky_hexapole.devices import Hexapole, SignalReference
from bluesky_hexapole.errors import FaultError, RefusedError
from bluesky_hexapole.plans import radial_sweep
from tests.beamline import Collected, beamline, record_degauss, wait_for_samples, wait_until
from tests.facility.programs import running
from tests.facility.soft_ioc import REFERENCE, SCANNED, SUPPLIES, soft_ioc
from tests.truth import off_line

HANDED_DOWN = "HEXAPOLE_TEST_CALIBRATION"
"""Set for the run on the other layer, which need not calibrate again."""


@pytest.fixture(scope="module")
def known(request):
    file = os.environ.get(HANDED_DOWN)
    return Calibration.load(file) if file else request.getfixturevalue("calibration")


@pytest.fixture(scope="module", autouse=True)
def other_layer(known, tmp_path_factory, request):
    """That run goes on beside this one, since both mostly wait for real-time hardware."""
    is_wanted = any("other_control_layer" in item.name for item in request.session.items)
    if HANDED_DOWN in os.environ or not is_wanted:
        yield None
        return
    [other] = {"pyepics", "caproto"} - {ophyd.get_cl().name}
    folder = tmp_path_factory.mktemp(other)
    known.save(file := folder / "magnet.npz")
    command = [sys.executable, "-m", "pytest", __file__, "-q", "-p", "no:cacheprovider"]
    environment = os.environ | {"OPHYD_CONTROL_LAYER": other, HANDED_DOWN: str(file)}
    with running(command, log := folder / "log", env=environment) as process:
        yield process, log


@pytest.fixture
def ioc(tmp_path):
    with soft_ioc(tmp_path) as ioc:
        yield ioc


@pytest.fixture
def connect(ioc, known, RE):
    def connect(**options):
        hexapole = Hexapole(name="hexapole", calibration=known, backend=ioc.backend(**options))
        stack.callback(hexapole.destroy)
        hexapole.wait_for_connection(timeout=20)
        hexapole.attach(RE)
        record_degauss(hexapole)
        return hexapole

    with contextlib.ExitStack() as stack:
        yield connect


def test_moves_and_a_sweep_on_a_soft_ioc(ioc, connect, RE):
    hexapole = connect()
    reference = SignalReference([ioc.prefix + pv for pv in REFERENCE], scale=0.1, name="reference")
    for start, end in [((0, 0, 0), (5, -3, 2)), ((5, -3, 2), (0, 2, 0))]:
        ioc.fields.clear()
        RE(bps.mv(hexapole, end))
        assert ioc.fields[-1] == pytest.approx(end, abs=0.15)
        assert off_line(ioc.fields[:], start, end) < 0.25

    RE(
        radial_sweep([reference], hexapole, (1, 0, 0), 4, offset=(0, 2, 0), rate=50),
        run := Collected(),
    )
    columns = run.columns()
    assert len(columns["time"]) == 4 * 4 / 0.25
    for axis in "xyz":
        assert np.abs(columns[f"reference_{axis}"] - columns[f"wanted_{axis}"]).max() < 0.25
    reference.destroy()


class Overtaken(EpicsSignal):
    def before_put(self):
        pass

    def put(self, value, **kwargs):
        self.before_put()
        super().put(value, **kwargs)


def test_refused_and_clipped_puts_on_a_soft_ioc(ioc, connect, RE):
    supplies = [Overtaken(**pvs) for pvs in ioc.backend()["supplies"]]
    hexapole = connect(supplies=supplies, timeout=0.5)
    assert hexapole.get_state().limit.tolist() == [8, 8, 8]  # the records' own, below our 10

    ioc.put("PS:B.DISP", 1)
    with pytest.raises(FaultError, match=r"PS:B was set to .* refused or clipped"):
        RE(bps.mv(hexapole, (0, 0, 5)))
    assert np.linalg.norm(ioc.fields[-1]) < 0.5
    ioc.put("PS:B.DISP", 0)

    ioc.put("PS:A.DRVH", 0.1)
    wait_until(lambda: hexapole.get_state().limit[0] == 0.1)
    with pytest.raises(RefusedError, match=r"Coil A would need .* its limit is 0\.1 V"):
        RE(bps.mv(hexapole, (0, 0, 5)))
    ioc.put("PS:A.DRVH", 8)
    wait_until(lambda: hexapole.get_state().limit[0] == 8)

    supplies[2].before_put = lambda: ioc.put("PS:C.DRVH", -0.02)  # too late to be seen
    with pytest.raises(FaultError, match=r"PS:C was set to .* but holds -0\.02: .* clipped"):
        RE(bps.mv(hexapole, (0, 0, 5)))
    supplies[2].before_put = lambda: None
    wait_until(lambda: hexapole.get_state().limit[2] == 0)
    ioc.put("PS:C.DRVH", 8)
    wait_until(lambda: hexapole.get_state().limit[2] == 8 and not hexapole.get_state().fault)

    RE(bps.mv(hexapole, (0, 0, 3)))
    assert ioc.fields[-1] == pytest.approx((0, 0, 3), abs=0.15)

    ioc.put("Hall:B.HIHI", -1e6)
    ioc.put("Hall:B.HHSV", 2)
    wait_until(lambda: "Hall probe B is in alarm" in (hexapole.get_state().fault or ""))


class Supply(PVPositionerPC):
    setpoint = Cpt(EpicsSignal, "")
    readback = Cpt(EpicsSignalRO, "_RBV")


@pytest.mark.parametrize("fate", ["killed", "frozen"])
def test_a_soft_ioc_is_lost_in_mid_move(ioc, connect, RE, fate):
    if fate == "frozen":  # positioners block on their puts
        supplies = [Supply(ioc.prefix + pv, name=pv[-1]) for pv in SUPPLIES]
    else:  # pyepics completes a put to a dead IOC, and caproto never does
        supplies = [pvs | {"put_complete": True} for pvs in ioc.backend()["supplies"]]
    hexapole = connect(supplies=supplies)
    RE(bps.mv(hexapole.x, 2))
    assert ioc.fields[-1] == pytest.approx((2, 0, 0), abs=0.15)

    status = hexapole.set((30, 0, 0), rate=10)
    wait_until(lambda: ioc.fields[-1][0] > 2.5)
    ioc.process.send_signal(signal.SIGKILL if fate == "killed" else signal.SIGSTOP)
    with pytest.raises(FaultError, match=ioc.prefix):
        status.wait(2)
    if fate == "killed":
        wait_until(lambda: not hexapole.connected)
        with pytest.raises(FaultError, match=f"No connection to .*{ioc.prefix}Hall:C"):
            hexapole.wait_for_connection(timeout=0.1)
    else:
        ioc.process.send_signal(signal.SIGCONT)
        wait_until(lambda: hexapole.connected and not hexapole.get_state().fault)
        wait_for_samples(hexapole)
        RE(bps.mv(hexapole, (5, 0, 0)))
        assert ioc.fields[-1] == pytest.approx((5, 0, 0), abs=0.15 + hexapole.uncertainty)


def test_a_put_does_not_wait_for_an_ioc_that_has_just_died(ioc, connect):
    supplies = [EpicsSignal(**pvs) for pvs in ioc.backend()["supplies"]]
    hexapole = connect(supplies=supplies, timeout=0.5)

    def put_before_ophyd_has_heard(value, timeout=None):
        ioc.process.kill()
        wait_until(lambda: not supplies[0]._write_pv.connected)
        supplies[0]._write_pv.put(value, timeout=timeout)

    supplies[0].put = put_before_ophyd_has_heard
    with pytest.raises(FaultError, match=ioc.prefix):
        hexapole.set((5, 0, 0)).wait(4)  # pyepics would wait for 5 s, and caproto for ever


def test_a_probe_that_is_scanned_slowly_is_waited_for(ioc, connect, RE):
    hexapole = connect(hall=[ioc.prefix + name for name in SCANNED])
    RE(radial_sweep([], hexapole, (0, 0, 1), 0.5, rate=50), run := Collected())
    columns = run.columns()
    swept = columns["lead_in"] == 0
    assert np.diff(columns["hall_a"][swept]).all()
    assert np.median(np.diff(columns["time"][swept])) == pytest.approx(0.1, abs=0.03)


def test_the_waveform_ioc(known):
    with beamline(known) as line:
        hexapole, RE = line.hexapole, line.RE
        hexapole.attach(RE)
        RE(bps.mv(hexapole, (10, 0, 5)))
        assert line.true_path()[-1] == pytest.approx((10, 0, 5), abs=0.15)

        RE(radial_sweep([line.kerr, line.reference], hexapole, (1, 0, 0), 30, cycles=2))
        columns = line.columns()
        assert np.abs(columns["reference_x"] - columns["wanted_x"]).mean() < 0.1
        assert np.ptp(columns["kerr"]) > 1.9

        line.ioc.put("Sim:Puts", "refuse")
        with pytest.raises(FaultError, match="writes are disabled"):
            RE(bps.mv(hexapole.x, 1))
        line.ioc.put("Sim:Puts", "accept")

        line.ioc.put("Sim:Speed", 1)
        status = hexapole.set((30, 0, 0), rate=2)
        time.sleep(0.1)
        line.ioc.kill()
        with pytest.raises(FaultError):
            status.wait(2)


@pytest.mark.skipif(HANDED_DOWN in os.environ, reason="this is that run")
def test_all_of_that_on_the_other_control_layer(other_layer):
    process, log = other_layer
    assert process.wait() == 0, log.read_text()[-6000:]
