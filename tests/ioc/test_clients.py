"""What the controller keeps for its clients, and how two clients share it."""

import contextlib
import time

import numpy as np
import pytest
from bluesky import plan_stubs as bps
from bluesky import plans as bp
from bluesky import preprocessors as bpp

from bluesky_hexapole.devices import Hexapole, SafeRegion
from bluesky_hexapole.errors import FaultError, RefusedError
from bluesky_hexapole.ioc import connection
from bluesky_hexapole.plans import radial_sweep
from tests.beamline import wait_until

QUARTER_TURN = [[0, -1, 0], [1, 0, 0], [0, 0, 1]]


@pytest.fixture
def connect(line):
    """Connects another client to the IOC of `line`."""

    def connect(**options):
        hexapole = Hexapole(line.ioc.prefix, name="other", **options)
        stack.callback(hexapole.destroy)
        hexapole.wait_for_connection(timeout=20)
        return hexapole

    with contextlib.ExitStack() as stack:
        yield connect


def test_a_new_client_adopts_the_state_and_moves_nothing(line, connect, capsys):
    hexapole = line.hexapole
    hexapole.safe_region = {"magnitude": 35}
    for target in [(30, 0, 10), (2, 0, 0)]:
        hexapole.move(target)
    line.mark()
    other = connect()
    [printed] = capsys.readouterr().out.splitlines()
    assert printed.startswith("other adopts") and "<Calibration" in printed and "35" in printed
    assert other.calibration.to_text() == line.calibration.to_text()
    assert other.safe_region == SafeRegion(magnitude=35) and other.setpoint == (2, 0, 0)
    assert other.uncertainty == pytest.approx(hexapole.uncertainty, rel=0.01)
    assert other.position == pytest.approx(line.true_path()[-1], abs=other.uncertainty)
    assert not line.has_moved()
    with pytest.raises(RefusedError, match="safe region ends at 35 mT"):
        other.move((36, 0, 0))


def test_a_client_with_the_same_calibration_keeps_the_hysteresis_state(line, connect, capsys):
    line.hexapole.move((30, 0, 10))
    before = line.hexapole.get_state()
    after = connect(calibration=line.calibration).get_state()
    assert after.generation == before.generation and not capsys.readouterr().out
    assert after.uncertainty == pytest.approx(before.uncertainty, rel=0.01)


@pytest.mark.parametrize(("accepts", "expected"), [(True, (0, 5, 0)), (False, (5, 0, 0))])
def test_a_rotated_frame_must_be_accepted_or_replaced(line, connect, accepts, expected):
    line.hexapole.frame = QUARTER_TURN
    other = connect()
    for start in (lambda: other.x.move(5), lambda: line.RE(radial_sweep([], other, (1, 0, 0), 5))):
        with pytest.raises(RefusedError, match="accept_frame"):
            start()
    assert not line.has_moved()
    if accepts:
        other.accept_frame()
    else:
        other.frame = None
    other.move((5, 0, 0))
    assert line.true_path()[-1] == pytest.approx(expected, abs=0.1)


def test_only_a_deliberate_stop_ends_another_clients_sweep(line, connect):
    other, observed = connect(), []

    def stop_twice():
        other.stop(success=True)
        observed.append(line.ioc.get("State"))
        for name, value in (("calibration", None), ("safe_region", {"magnitude": 1})):
            with pytest.raises(RefusedError, match=r"cannot change"):
                setattr(other, name, value)
        other.stop()
        observed.append(line.ioc.get("State"))

    line.ioc.put("Sim:Speed", 5)
    with (
        line.when(lambda state: state.field[0] > 2, stop_twice),
        pytest.raises(FaultError, match="Another client or a panel stopped"),
    ):
        line.RE(radial_sweep([], line.hexapole, (1, 0, 0), 30, rate=10))
    assert observed == ["playing", "holding"] and line.true_path()[:, 0].max() < 6


@pytest.mark.parametrize("action", ["move", "stop"])
def test_another_client_between_two_points_fails_the_plan(line, connect, action):
    other = connect()

    def run_interfering_step(detectors, step, pos_cache):
        yield from bps.one_nd_step(detectors, step, pos_cache)
        other.move((0, 3, 0)) if action == "move" else other.stop()
        line.hexapole.refresh_state()

    with pytest.raises(FaultError, match="disturbed since this plan's last move"):
        line.RE(bp.scan([], line.hexapole.x, 1, 9, 3, per_step=run_interfering_step))
    assert len(line.of_kind("event")) == 1 and line.true_path()[:, 0].max() < 1.2


@pytest.mark.parametrize(
    ("mode", "message"), [("repeated", "no new sample"), ("invalid", "INVALID")]
)
def test_stale_or_invalid_readings_are_not_stored(line, mode, message):
    def freeze_status():
        line.ioc.put("Sim:Status", mode)
        wait_until(lambda: not line.hexapole.connected)
        yield from bps.null()

    with pytest.raises(FaultError, match=message):
        line.RE(bpp.pchain(freeze_status(), bp.count([line.hexapole])))
    assert not line.of_kind("event")


def test_a_stop_during_planning_is_not_lost(line, monkeypatch):
    executor = line.hexapole.executor
    create_planner = executor.create_planner

    def stop_and_plan(snapshot):
        line.ioc.put("Stop", 1)
        return create_planner(snapshot)

    monkeypatch.setattr(executor, "create_planner", stop_and_plan)
    with pytest.raises(FaultError, match="moved or stopped the magnet"):
        line.hexapole.move((10, 0, 0))
    assert not line.has_moved()


def test_a_new_client_can_stop_at_once(line):
    line.ioc.put("Sim:Speed", 1)
    status = line.hexapole.set((30, 0, 0), rate=1)
    wait_until(lambda: line.ioc.get("State") == "playing")
    other = Hexapole(line.ioc.prefix, name="other")
    try:
        other.stop()
        assert line.ioc.get("State") == "holding" and "stopped" in str(status.exception(5))
    finally:
        other.destroy()


def test_another_protocol_version_is_named(line, monkeypatch):
    monkeypatch.setattr(connection, "VERSION", 3)
    other = Hexapole(line.ioc.prefix, name="other")
    try:
        with pytest.raises(FaultError, match="has protocol 2, and this client has protocol 3"):
            other.wait_for_connection(timeout=1)
    finally:
        other.destroy()


def test_a_stalled_client_continues_its_sweep_without_retracing(line):
    underrun_count = line.ioc.get("Underruns")

    def stall_client():
        wait_until(lambda: line.ioc.get("Underruns") > underrun_count)
        time.sleep(0.05)

    with line.when(lambda state: state.field[0] > 3, stall_client):
        line.RE(radial_sweep([], line.hexapole, (1, 0, 0), 20, rate=40))
    assert (line.columns()["lead_in"] == 0).sum() == line.of_kind("start")[0]["num_samples"]
    true_x = line.true_path()[:, 0]
    rising = true_x[: true_x.argmax()]
    assert (np.maximum.accumulate(rising) - rising).max() < 0.1
