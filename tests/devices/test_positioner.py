"""The magnet and its axes at the prompt: ophyd's positioner interface, and Bluesky's magics."""

import pytest
from bluesky import plan_stubs as bps
from bluesky.magics import BlueskyMagics
from IPython.core.interactiveshell import InteractiveShell
from ophyd import PositionerBase

from bluesky_hexapole.devices import Hexapole
from bluesky_hexapole.devices.status import MotionStatus
from bluesky_hexapole.errors import FaultError, RefusedError
from tests.beamline import wait_until


def test_move_waits_unless_told_not_to(line):
    h, told = line.hexapole, []
    assert h.move((3, 4, 0)).success
    assert line.true_path()[-1] == pytest.approx((3, 4, 0), abs=0.1)
    h.phi.move(90, moved_cb=lambda status, obj: told.append((obj, status.success)))
    assert line.true_path()[-1] == pytest.approx((0, 5, 0), abs=0.1)
    wait_until(lambda: told == [(h.phi, True)])
    status = h.z.move(30, wait=False, rate=0.1)
    assert h.moving and h.x.moving and not status.done
    with pytest.raises(RefusedError, match="calibrated range"):
        h.x.move(99)


def test_they_describe_themselves_as_motors_do(line):
    h = line.hexapole
    h.safe_region = {"magnitude": 20, "z": (-1, 2)}
    assert all(isinstance(each, PositionerBase) for each in (h, h.z, h.spherical))
    assert [(each.low_limit, each.high_limit) for each in (h, h.z)] == [(0, 20), (-1, 2)]
    assert [each.egu for each in (h, h.z, h.phi)] == ["mT", "mT", "degree"]
    h.z.timeout, h.z.settle_time = 5, 0.25
    assert (h.timeout, h.x.timeout, h.settle_time.get(), h.x.settle_time) == (5, 5, 0.25, 0.25)


def test_the_constructor_takes_a_timeout_and_a_settle_time(line):
    made = Hexapole(line.ioc.prefix, name="made", timeout=7, settle_time=0.5)
    made.destroy()
    assert (made.x.timeout, made.x.settle_time) == (7, 0.5)
    with pytest.raises(RefusedError, match="settle_time is -1 s"):
        Hexapole(line.ioc.prefix, name="made", settle_time=-1)


def test_a_move_that_outlasts_its_timeout_is_stopped(line):
    h = line.hexapole
    with pytest.raises(FaultError, match=r"not arrived within its timeout of 0\.05 s"):
        h.x.move(30, rate=0.1, timeout=0.05)
    assert not h.moving and line.true_path()[-1, 0] < 25
    h.attach(line.RE)
    h.timeout = 0.05
    with pytest.raises(FaultError, match="timeout"):
        line.RE(bps.mv(h.x, -30, h.y, 1, rate=0.1))
    assert h.move((1, 0, 0), timeout=60).success
    with pytest.raises(RefusedError, match="timeout is -1 s"):
        h.move((2, 0, 0), timeout=-1)


def test_ctrl_c_holds_the_field(line, monkeypatch):
    def interrupted(status):
        raise KeyboardInterrupt

    monkeypatch.setattr(MotionStatus, "wait", interrupted)
    with pytest.raises(KeyboardInterrupt):
        line.hexapole.x.move(30, rate=0.1)
    assert not line.hexapole.moving and line.true_path()[-1, 0] < 25


def test_subscribers_hear_of_the_field_and_of_each_move(line):
    h, heard = line.hexapole, {}

    def note(obj, sub_type, value, **_):
        heard[obj.name, sub_type] = value

    events = ("start_moving", "readback", "done_moving")
    for positioner in (h, h.y):
        for event in events:
            positioner.subscribe(note, event, run=False)
    try:
        h.move((0, 6, 0))
        wait_until(lambda: len(heard) == 6 and heard["hexapole_y", "readback"] > 5.9)
        assert heard["hexapole", "readback"] == pytest.approx((0, 6, 0), abs=0.1)
    finally:
        h.unsubscribe_all()
        h.y.unsubscribe_all()


def test_a_subscriber_can_redirect_a_move(line):
    statuses = []
    line.hexapole.set((30, 0, 0), rate=1)
    with line.when(
        lambda state: state.field[0] > 1, lambda: statuses.append(line.hexapole.set((0, 2, 0)))
    ):
        wait_until(lambda: statuses)
    statuses[0].wait(20)
    assert line.true_path()[-1] == pytest.approx((0, 2, 0), abs=0.1)


@pytest.fixture
def magic(line):
    shell = InteractiveShell.instance()
    shell.register_magics(BlueskyMagics)
    shell.user_ns["hexapole"] = line.hexapole
    yield shell.run_line_magic
    InteractiveShell.clear_instance()


def test_wa_lists_the_axes(magic, capsys):
    magic("wa", "magnets")
    listed = capsys.readouterr().out
    assert all(f"hexapole_{axis} " in listed for axis in ("x", "y", "z", "theta", "along"))
    assert "Error" not in listed


def test_mov_and_movr(line, magic):
    magic("mov", "hexapole (1,2,3)")
    magic("mov", "hexapole.x 4 hexapole.y 0")
    magic("movr", "hexapole (0,1,0)")
    magic("movr", "hexapole.z -1")
    assert line.hexapole.setpoint == (4, 1, 2)
    assert line.true_path()[-1] == pytest.approx((4, 1, 2), abs=0.1)
