"""The signal back end when a supply, a probe or a coil fails, or someone else meddles."""

import time

import numpy as np
import pytest
from bluesky import plan_stubs as bps

from bluesky_hexapole.errors import FaultError, RefusedError
from bluesky_hexapole.plans import radial_sweep
from tests.beamline import wait_until
from tests.facility.signal_line import Soft
from tests.facility.soft_faults import Lagging, once_past, works_again

MAJOR, INVALID = 2, 3


def test_a_supply_that_does_not_follow_is_put_back(connect, rig):
    supply = Lagging(rig, 0, 0)
    line = connect(supplies=[supply, *rig.supplies[1:]])
    once_past(rig, 0.5, lambda: setattr(supply, "stuck", True))
    with pytest.raises(FaultError, match=r"lagging_0 was set to .* but reads .* at its limit"):
        line.RE(bps.mv(line.hexapole.x, 20))
    wait_until(lambda: abs(supply.setpoint.get() - rig.supplies[0].get()) <= 0.02)
    supply.stuck = False
    works_again(line)


def test_a_supply_that_drops_out_during_a_hold(connect, rig):
    supply = Lagging(rig, 0, 0)
    line = connect(supplies=[supply, *rig.supplies[1:]])
    line.RE(bps.mv(line.hexapole.x, 5))
    supply.stuck = True
    rig.supplies[0].put(0.0)
    wait_until(lambda: "Supply A" in (line.hexapole.get_state().fault or ""))
    with pytest.raises(FaultError, match="Supply A"):
        line.RE(bps.mv(line.hexapole, (6, 0, 0)))


@pytest.mark.parametrize("mischief", ["swallows", "clips", "raises"])
def test_a_put_that_does_not_take(connect, rig, mischief):
    line, supply = connect(), rig.supplies[0]

    def put(value):
        if mischief == "raises":
            raise PermissionError("local control")
        if mischief == "clips":
            Soft.put(supply, min(value, 1.0))

    supply.put = put
    with pytest.raises(FaultError, match=r"supply_a was set to|write supply_a: local control"):
        line.RE(bps.mv(line.hexapole.x, 20))
    assert np.linalg.norm(line.true_path()[-1]) < 8
    del supply.put
    works_again(line)


def test_a_signals_own_limits_count_and_may_change(connect, rig):
    line = connect()
    once_past(rig, 0.3, lambda: setattr(rig.supplies[0], "limits", (-5, 1.6)))
    with pytest.raises(FaultError, match=r"Coil A would need .* limit is 0\.8 V"):
        line.RE(bps.mv(line.hexapole.x, 20))
    assert line.truth()["drive"][:, 0].max() <= 0.8
    with pytest.raises(RefusedError, match=r"limit is 0\.8 V"):
        line.RE(bps.mv(line.hexapole.x, 20))
    rig.supplies[0].limits = (-100, 100)
    wait_until(lambda: line.hexapole.get_state().limit[0] == 10)
    works_again(line)


def test_someone_else_moves_a_supply_during_a_hold(connect, rig):
    line = connect()
    hexapole = line.hexapole
    line.RE(bps.mv(hexapole, (5, 0, 0)))
    before = hexapole.uncertainty
    rig.supplies[1].put(2.0)
    wait_until(
        lambda: (
            hexapole.get_state().drive[1] == 1.0 and hexapole.get_state().steady_sample_count > 20
        )
    )
    assert hexapole.position == pytest.approx(line.true_path()[-1], abs=0.2)
    assert hexapole.setpoint == pytest.approx(hexapole.position, abs=0.1)
    assert hexapole.uncertainty > before
    assert rig.supplies[1].get() == 2.0
    works_again(line)


def test_someone_else_moves_a_supply_during_a_move(connect, rig):
    line = connect()
    rig.supplies[2].subscribe(
        lambda value, **_: rig.supplies[0].get() > 1 and rig.supplies[1].put(0.25), run=False
    )
    with pytest.raises(FaultError, match="someone else has moved it"):
        line.RE(bps.mv(line.hexapole.x, 20))
    time.sleep(0.02)
    assert rig.supplies[1].get() == 0.25
    assert rig.supplies[0].get() < 1.1


@pytest.mark.parametrize(
    ("which", "change", "message"),
    [
        ("hall", {"severity": MAJOR}, "Hall probe B is in alarm"),
        ("hall", {"severity": INVALID}, "Hall probe B is in alarm"),
        ("hall", {"connected": False}, "No connection to hall_b"),
        ("supplies", {"severity": MAJOR}, "Supply B"),
        ("supplies", {"connected": False}, "No connection to supply_b"),
    ],
)
def test_an_alarm_or_a_lost_connection_stops_a_sweep(connect, rig, which, change, message):
    line, signal = connect(), getattr(rig, which)[1]
    once_past(rig, 0.5, lambda: signal.update(**change))
    with pytest.raises(FaultError, match=message):
        line.RE(radial_sweep([], line.hexapole, (1, 0, 0), 20))
    assert line.truth()["drive"][:, 0].max() < 0.55
    assert line.columns()["drive_a"].max() > 0.45
    assert line.of_kind("stop")[-1]["exit_status"] == "fail"
    signal.update(severity=0, connected=True)
    works_again(line)


def test_the_interlock(connect, rig):
    sensors = [Soft(name=f"coil_{coil}", value=25.0) for coil in "abc"]
    line = connect(temperatures=sensors)
    hexapole = line.hexapole
    once_past(rig, 1.5, lambda: sensors[2].put(50.0))
    with pytest.raises(FaultError, match=r"overheated \(50\.0 °C\)"):
        line.RE(bps.mv(hexapole.x, 35))
    wait_until(lambda: not hexapole.get_state().drive.any())
    assert np.abs(np.diff(line.truth()["drive"], axis=0)).max() <= 5 / 50 + 1e-9

    sensors[2].put(36.0)
    rig.supplies[1].put(1.0)
    wait_until(lambda: rig.supplies[1].get() == 0)
    with pytest.raises(FaultError, match="overheated"):
        line.RE(bps.mv(hexapole, (1, 0, 0)))
    sensors[2].put(35.0)
    works_again(line)

    sensors[0].put(float("nan"))
    wait_until(lambda: not hexapole.connected)
    with pytest.raises(FaultError, match="coil_a is not valid"):
        line.RE(bps.mv(hexapole, (1, 0, 0)))


def test_the_interlock_needs_no_probe_and_not_every_supply(connect, rig):
    sensors = [Soft(name=f"coil_{coil}", value=25.0) for coil in "abc"]
    line = connect(temperatures=sensors)
    line.RE(bps.mv(line.hexapole.z, 5))
    rig.hall[0].update(connected=False)
    rig.supplies[0].update(connected=False)
    sensors[1].put(60.0)
    wait_until(lambda: rig.supplies[1].get() == rig.supplies[2].get() == 0)
