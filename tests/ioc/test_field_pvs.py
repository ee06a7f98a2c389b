"""The PVs in mT, as any EPICS client uses them."""

import numpy as np
import pytest
from caproto import AlarmSeverity
from ophyd import EpicsSignal, EpicsSignalRO

from ioc_sim import SimulatorError
from tests.beamline import wait_until
from tests.truth import off_line


def test_a_put_is_a_straight_move_in_the_magnets_frame_that_completes_on_arrival(line):
    ioc = line.ioc
    line.hexapole.move((0, 4, 0))
    line.hexapole.frame = [[0, -1, 0], [1, 0, 0], [0, 0, 1]]
    line.mark()
    ioc.put("Field:Rate", 20)
    ioc.put("Field:X", 10)
    ioc.put("Field:Rate", 100)
    truth = line.truth()
    assert truth["field"][-1] == pytest.approx((10, 4, 0), abs=0.1)
    assert off_line(truth["field"], (0, 4, 0), (10, 4, 0)) < 0.15
    assert np.count_nonzero(abs(truth["field"][:, 0] - 5) < 4) / 400 == pytest.approx(0.4, rel=0.05)
    assert [ioc.get(f"Field:{axis}") for axis in "XYZ"] == pytest.approx((10, 4, 0))
    assert [ioc.get(f"Field:{axis}_RBV") for axis in "XYZ"] == pytest.approx((10, 4, 0), abs=0.06)
    wait_until(lambda: line.hexapole.setpoint == pytest.approx((4, -10, 0)))
    assert ioc.get("Field:Uncertainty") == pytest.approx(line.hexapole.uncertainty, rel=0.05)
    assert ioc.get("Regulating") == 1


def test_concurrent_puts_join_and_both_complete(line):
    line.ioc.put("Sim:Speed", 5)
    x, y = (EpicsSignal(f"{line.ioc.prefix}Field:{a}", name=a, put_complete=True) for a in "XY")
    try:
        for signal in (x, y):
            signal.wait_for_connection(timeout=20)
        statuses = x.set(20), y.set(-10)
        for status in statuses:
            status.wait(20)
        assert line.true_path()[-1] == pytest.approx((20, -10, 0), abs=0.15)
    finally:
        x.destroy()
        y.destroy()


@pytest.mark.parametrize(
    ("value", "message"), [(99, "calibrated range"), (12, "safe region"), (np.nan, "finite")]
)
def test_a_rejected_put_moves_nothing_and_shows_in_the_fault_pv(line, value, message):
    line.hexapole.safe_region = {"magnitude": 10}
    with pytest.raises(SimulatorError, match=message):
        line.ioc.put("Field:Z", value)
    assert not line.has_moved() and message in line.ioc.get("Fault")


def test_a_fault_shows_as_text_with_a_severity(line):
    fault = EpicsSignalRO(f"{line.ioc.prefix}Fault", name="fault", string=True, auto_monitor=True)
    readback = EpicsSignalRO(f"{line.ioc.prefix}Field:X_RBV", name="x", auto_monitor=True)
    try:
        for signal in (fault, readback):
            signal.wait_for_connection(timeout=20)
        line.ioc.put("Sim:Probe:B", "alarm")
        wait_until(lambda: fault.alarm_severity == AlarmSeverity.MAJOR_ALARM)
        wait_until(lambda: readback.alarm_severity == AlarmSeverity.INVALID_ALARM)
        assert "Hall probe B is in alarm" in fault.get()
        line.ioc.put("Sim:Probe:B", "none")
        wait_until(lambda: not line.hexapole.get_state().fault)
        line.ioc.put("Field:X", 1)
        wait_until(lambda: fault.alarm_severity == AlarmSeverity.NO_ALARM)
        assert "Hall probe B is in alarm" in fault.get()
    finally:
        fault.destroy()
        readback.destroy()
