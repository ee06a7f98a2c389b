"""`hold_field`, and regulation as a plan sees it."""

import asyncio
import time

import pytest
from bluesky import plan_stubs as bps
from bluesky import plans as bp
from bluesky import preprocessors as bpp
from bluesky.utils import RunEngineInterrupted
from ophyd import SoftPositioner

from bluesky_hexapole.errors import FaultError, RefusedError
from bluesky_hexapole.plans import degauss, hold_field
from tests.beamline import wait_until


class Cryostat(SoftPositioner):
    """Calls `on_start` when it is moved, and never arrives."""

    def __init__(self, on_start):
        super().__init__(name="cryostat")
        self._set_position(300.0)
        self.on_start = on_start

    def _setup_move(self, position, status):
        self.on_start()


def apply_gain_drift(line, gain):
    """Change a coil's gain, and wait until regulation has corrected it."""
    hexapole, before = line.hexapole, line.hexapole.get_state().drive[0]
    line.ioc.put("Sim:Gain:A", gain)
    wait_until(lambda: hexapole.get_state().drive[0] != before)
    wait_until(lambda: hexapole.get_state().steady_sample_count > 400)


def test_drift_is_corrected_during_and_after_the_plan(line):
    line.ioc.put("Sim:IdleSpeed", 10)

    def cool_sample():
        for gain in (1.01, 1.02, 1.03):
            apply_gain_drift(line, gain)
        return (yield from bp.count([line.reference]))

    line.RE(hold_field(line.hexapole, (30, 0, 0), cool_sample()))
    assert line.of_kind("event")[-1]["data"]["reference_x"] == pytest.approx(30, abs=0.12)
    apply_gain_drift(line, 1.0)
    assert line.true_path()[-1] == pytest.approx((30, 0, 0), abs=0.12)
    line.ioc.put("Sim:Gain:A", 1.02)  # The degauss starts while regulation corrects this.
    line.RE(degauss(line.hexapole))
    assert line.true_path()[-1] == pytest.approx((0, 0, 0), abs=0.05)


def test_hold_field_fails_with_its_probe(line):
    def break_probe():
        line.ioc.put("Sim:Probe:B", "dead")
        for _ in range(50):
            yield from bps.sleep(0.1)

    with pytest.raises(FaultError, match="Hall probe B"):
        line.RE(hold_field(line.hexapole, (0, 20, 0), break_probe()))
    assert line.true_path()[-1] == pytest.approx((0, 20, 0), abs=0.15)


@pytest.mark.parametrize("wait", ["move", "sleep", "wait_for"])
@pytest.mark.parametrize(
    ("pv", "value", "message"),
    [
        ("Sim:Temp:A", 60, "overheated"),
        ("Drive:B", 0.5, "held field was disturbed"),
        ("Sim:Gain:A", 0.85, "regulation is frozen|Hall probe A"),
    ],
)
def test_a_fault_interrupts_a_long_wait_at_once(line, wait, pv, value, message):
    fault_times = []

    def inject_fault():
        line.ioc.put(pv, value)
        fault_times.append(time.monotonic())

    def wait_for_an_hour():
        if wait == "move":
            yield from bps.mv(Cryostat(inject_fault), 10)
        line.RE.loop.call_later(0.05, inject_fault)
        yield from (
            bps.sleep(3600) if wait == "sleep" else bps.wait_for([lambda: asyncio.sleep(3600)])
        )

    with pytest.raises(FaultError, match=message):
        line.RE(hold_field(line.hexapole, (20, 0, 0), wait_for_an_hour()))
    assert time.monotonic() - fault_times[0] < 2


def test_the_cleanup_after_a_fault_and_a_nested_hold_keep_their_sleeps(line):
    hexapole, durations = line.hexapole, []

    def time_sleep():
        start_time = time.monotonic()
        yield from bps.sleep(0.3)
        durations.append(time.monotonic() - start_time)

    def overheat():
        yield from hold_field(hexapole, (6, 0, 0), duration=0.01)
        yield from time_sleep()
        line.ioc.put("Sim:Temp:A", 60)
        yield from bps.sleep(3600)

    with pytest.raises(FaultError, match="overheated"):
        line.RE(hold_field(hexapole, (5, 0, 0), bpp.finalize_wrapper(overheat(), time_sleep)))
    assert len(durations) == 2 and min(durations) >= 0.3


def test_the_wrapped_plans_timeout_still_applies(line):
    with pytest.raises(TimeoutError):
        line.RE(
            hold_field(line.hexapole, (5, 0, 0), bps.mv(Cryostat(lambda: None), 10, timeout=0.25))
        )


@pytest.mark.parametrize("action", ["move", "stopped move", "same calibration"])
def test_a_resumed_hold_returns_to_its_field_and_regulates(line, action):
    hexapole = line.hexapole
    line.ioc.put("Sim:IdleSpeed", 10)

    def cool_sample():
        yield from bps.pause()
        apply_gain_drift(line, 0.98)
        yield from bp.count([line.reference])

    with pytest.raises(RunEngineInterrupted):
        line.RE(hold_field(hexapole, (20, 0, 0), cool_sample()))
    if action == "move":
        hexapole.move((0, 0, 0))
    elif action == "stopped move":
        hexapole.set((0, 0, 0), rate=0.3)
        wait_until(lambda: hexapole.position.x < 19.5)
        hexapole.stop()
    else:
        hexapole.calibration = line.calibration
    line.RE.resume()
    assert line.of_kind("event")[-1]["data"]["reference_x"] == pytest.approx(20, abs=0.12)


def test_hold_field_is_rejected_without_regulation(line):
    line.hexapole.regulation = False
    with pytest.raises(RefusedError, match="needs regulation"):
        line.RE(hold_field(line.hexapole, (20, 0, 0), duration=1))
    assert not line.has_moved() and line.ioc.get("Regulation") == "off"
