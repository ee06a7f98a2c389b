"""Injected faults, over real Channel Access."""

import subprocess
import sys
import time

import numpy as np
import pytest
from bluesky import plan_stubs as bps

from bluesky_hexapole import plans
from bluesky_hexapole.catalog import open_catalog, read_run
from bluesky_hexapole.devices import HallProbes, Hexapole, SuspendWhenWarm
from bluesky_hexapole.errors import FaultError, HexapoleError, RefusedError
from ioc_sim import simulated_ioc
from tests.beamline import wait_for_samples, wait_until
from tests.truth import turns

X, DIAGONAL = (1, 0, 0), (1, 1, 0.3)
# Once past 12 mT, both keep every coil well away from zero drive, where a fault would not show.
MOTIONS = {
    "move": lambda h: bps.mv(h, (25, 25, 7)),
    "sweep": lambda h: plans.radial_sweep([], h, DIAGONAL, 8, offset=(20, 20, 6), cycles=80),
}


@pytest.fixture
def line(line):
    """Slow enough for a fault to land in the middle of what is queued."""
    line.hexapole.attach(line.RE)
    line.hexapole.rate.put(40)
    line.ioc.put("Sim:Speed", 10)
    return line


def fails_quickly(line, plan, inject, says):
    """Run a plan, inject a fault once the field is past 12 mT, and time the error."""
    injected = []

    def inject_now():
        injected.append(time.monotonic())
        inject()

    with (
        line.when(lambda now: np.linalg.norm(now.field) > 12, inject_now),
        pytest.raises(HexapoleError, match=says),
    ):
        line.RE(plan)
    assert time.monotonic() - injected[0] < 2
    assert not line.hexapole.moving
    for stop in line.of_kind("stop"):
        assert stop["exit_status"] == "fail" and stop["reason"]
        assert len(line.columns()["time"]) > 10
    assert len(line.of_kind("stop")) == len(line.of_kind("start"))


def works_again(line):
    h = line.hexapole
    h.wait_for_connection(timeout=60)
    wait_until(lambda: h.get_state().fault is None)
    line.ioc.put("Sim:Speed", 100)
    line.RE(bps.mv(h, (-10, 5, 0)))
    # The uncertainty covers 95% of errors, so one in twenty may pass it.
    assert abs(line.true_path()[-1] - (-10, 5, 0)).max() < 2 * h.uncertainty


BREAKAGES = {
    "dead probe": ("Sim:Probe:B", "dead", "none", "Hall probe B"),
    "frozen probe": ("Sim:Probe:A", "frozen", "none", "Hall probe A"),
    "saturated probe": ("Sim:Probe:C", "saturated", "none", "Hall probe C"),
    "NaN probe": ("Sim:Probe:A", "nan", "none", "Hall probe A reads nan"),
    "probe in alarm": ("Sim:Probe:B", "alarm", "none", "Hall probe B is in alarm"),
    "offset jump": ("Sim:HallOffset:C", 2.5, 0, "Hall probe C"),
    "small offset jump": ("Sim:HallOffset:A", 0.3, 0, "Hall probe A"),
    "open coil": ("Sim:Gain:A", 0, 1, "coil is open"),
    "reversed coil": ("Sim:Gain:A", -1, 1, "open or reversed"),
    "supply at its limit": ("Sim:Compliance:A", 0.5, 20, "Supply A is at its limit"),
    "limit lowered": ("Limit:A", 0.5, 10, "Coil A would need .* its limit is 0.5 V|pass its limit"),
    "puts refused": ("Sim:Puts", "refuse", "accept", "writes are disabled"),
    "puts swallowed": ("Sim:Puts", "swallow", "accept", "did not acknowledge"),
    "puts fail": ("Sim:Puts", "raise", "accept", "did not acknowledge|Cannot write"),
}


@pytest.mark.parametrize("motion", MOTIONS)
@pytest.mark.parametrize("name", BREAKAGES)
def test_a_fault_stops_the_motion_and_holds(line, name, motion):
    pv, broken, mended, says = BREAKAGES[name]
    h = line.hexapole
    fails_quickly(line, MOTIONS[motion](h), lambda: line.ioc.put(pv, broken), says)
    if "puts" not in name and "limit" not in name:
        held = line.truth()["drive"][-1]
        with pytest.raises(HexapoleError):
            line.RE(bps.mv(h, (-20, -20, 0)))
        assert abs(line.truth()["drive"][-1] - held).max() < 0.4
    assert abs(line.truth()["drive"]).max() < 4
    line.ioc.put(pv, mended)
    works_again(line)


@pytest.mark.parametrize("name", ["dead probe", "open coil", "reversed coil"])
def test_a_fault_at_zero_drive_is_found_early_in_the_next_move_even_with_no_history(line, name):
    pv, broken, mended, says = BREAKAGES[name]
    line.ioc.put(pv, broken)
    line.discard_history()
    line.hexapole.attach(line.RE)
    with pytest.raises(FaultError, match=says):
        line.RE(MOTIONS["move"](line.hexapole))
    assert abs(line.truth()["drive"]).max() < 1
    line.ioc.put(pv, mended)
    works_again(line)


@pytest.mark.parametrize("motion", MOTIONS)
def test_a_hung_ioc(line, motion):
    try:
        fails_quickly(line, MOTIONS[motion](line.hexapole), line.ioc.hang, "hung")
    finally:
        line.ioc.wake()
    works_again(line)


def test_a_killed_ioc_that_restarts_with_its_drives_at_zero(own_line):
    """An IOC for each motion, since libca looks for lost ones only every 10 s."""
    lines = [own_line(speed=10) for _ in MOTIONS]
    known = [line.hexapole.uncertainty for line in lines]
    for line, motion in zip(lines, MOTIONS.values(), strict=True):
        h = line.hexapole
        h.attach(line.RE)
        # The client hears of its PVs one by one, so the first error may name any of them.
        fails_quickly(line, motion(h), line.ioc.kill, f"(No connection to|Cannot write) {h.prefix}")
        with pytest.raises(FaultError, match=f"No connection to .*{h.prefix}Status"):
            h.read()
        assert "not connected" in repr(h)
    for line in lines:
        line.ioc.restart()
    for line, before in zip(lines, known, strict=True):
        h = line.hexapole
        h.wait_for_connection(timeout=60)
        assert h.setpoint == pytest.approx((0, 0, 0), abs=1) and h.uncertainty > 2 * before
        works_again(line)


def test_dropped_updates_are_fetched_again(line):
    line.ioc.put("Sim:Speed", 20)
    known = line.hexapole.uncertainty
    line.RE.subscribe(lambda *_: line.ioc.put("Sim:DropUpdates", 2), "descriptor")
    line.RE(plans.radial_sweep([], line.hexapole, X, 30, cycles=3))
    assert (line.columns()["lead_in"] == 0).sum() == line.of_kind("start")[0]["num_samples"]
    assert line.hexapole.uncertainty < 1.2 * known


def test_a_missing_pv_is_named():
    with simulated_ioc("GAP:", omit=["Reply", "Hall:B"]):
        for device, pv in [(Hexapole, "GAP:Reply"), (HallProbes, "GAP:Hall:B")]:
            made = device("GAP:", name="gap")
            with pytest.raises(FaultError, match=pv):
                made.wait_for_connection(timeout=1)
            made.destroy()


def test_a_lowered_limit_refuses_whole_paths(line):
    h = line.hexapole
    line.RE(bps.mv(h, (1, 0, 0)))
    line.mark()
    line.ioc.put("Limit:A", 1.0)
    for plan in (
        plans.radial_scan([], h, X, 0, 30, 7),
        plans.radial_sweep([], h, X, 30),
        bps.mv(h, (30, 0, 0)),
    ):
        with pytest.raises(RefusedError, match=r"Coil A would need .* V; its limit is 1 V"):
            line.RE(plan)
    assert h.setpoint == (1, 0, 0)
    assert not line.has_moved()


def test_a_move_straight_after_a_fault_knows_that_its_limit_was_raised_again(line):
    h = line.hexapole
    line.ioc.put("Sim:IdleSpeed", 0.05)  # so that the iron has not rested by the next move
    with (
        line.when(lambda now: now.field[0] > 15, lambda: line.ioc.put("Limit:A", 0.5)),
        pytest.raises(FaultError),
    ):
        line.RE(bps.mv(h, (30, 0, 0)))
    wait_until(lambda: h.get_state().limit[0] == 0.5)
    line.ioc.put("Limit:A", 10)
    line.RE(bps.mv(h, (10, 0, 0)))
    assert line.true_path()[-1] == pytest.approx((10, 0, 0), abs=0.15)


AT_30_MT = {
    "move": lambda h: bps.mv(h, (30, 0, 0)),
    "sweep": lambda h: plans.radial_sweep([], h, X, 30),
    "scan": lambda h: plans.radial_scan([], h, X, 0, 30, 3),
    "degauss": plans.degauss,
    "check": plans.check_calibration,
}


@pytest.mark.parametrize("plan", AT_30_MT)
def test_a_raised_limit_counts_at_once(line, plan):
    h = line.hexapole
    line.ioc.put("Limit:A", 0.5)
    wait_until(lambda: h.get_state().limit[0] == 0.5)
    wait_for_samples(h)  # so that the next one is as far off as it can be
    line.ioc.put("Limit:A", 10)
    line.RE(AT_30_MT[plan](h))
    assert abs(line.truth()["drive"][:, 0]).max() > 1


@pytest.mark.parametrize("motion", MOTIONS)
@pytest.mark.parametrize(("pv", "value"), [("Stop", 1), ("Drive:B", 1.0)])
def test_a_person_at_a_panel(line, motion, pv, value):
    h, says = line.hexapole, "(?i)someone else|another client or a panel"
    fails_quickly(line, MOTIONS[motion](h), lambda: line.ioc.put(pv, value), says)
    wait_until(lambda: h.get_state().steady_sample_count > 40)
    widened = h.uncertainty
    assert abs(h.position - line.true_path()[-1]).max() < widened
    assert h.setpoint == pytest.approx(h.position, abs=0.05)
    without_the_doubt = h.executor.create_planner(
        h.client.call("get_snapshot")
    ).suggester.least_uncertainty
    assert widened > 1.2 * without_the_doubt
    works_again(line)


@pytest.mark.parametrize("reads_the_magnet", [True, False])
def test_a_disturbance_between_two_moves_fails_the_plan(line, reads_the_magnet):
    h = line.hexapole

    def exposure():
        yield from bps.mv(h, (10, 0, 0))
        before = h.get_state().drive[1]
        line.ioc.put("Drive:B", before + 0.3)
        wait_until(lambda: h.get_state().drive[1] != before)
        yield from bps.read(h) if reads_the_magnet else bps.mv(h.phi, 90)

    with pytest.raises(FaultError, match="disturbed since this plan's last move"):
        line.RE(exposure())
    works_again(line)


def test_a_second_client_waits_its_turn_and_is_followed(line):
    other = Hexapole(line.ioc.prefix, name="other", calibration=line.calibration)
    try:
        other.wait_for_connection(timeout=20)
        refusals = []

        def barge_in():
            refusals.append(other.set((0, 5, 0)).exception(10))

        with line.when(lambda now: now.field[0] > 1, barge_in):
            line.hexapole.move((20, 0, 0), rate=10)
        assert isinstance(refusals[0], FaultError)
        other.refresh_state()
        wait_until(lambda: other.position.x > 19.5 and other.get_state().steady_sample_count > 40)
        other.set((0, 5, 0)).wait(20)
        line.hexapole.refresh_state()
        wait_until(lambda: line.hexapole.get_state().steady_sample_count > 40)
        assert line.hexapole.setpoint == pytest.approx(line.true_path()[-1], abs=0.15)
    finally:
        other.destroy()


@pytest.mark.parametrize("motion", MOTIONS)
def test_overheating(line, motion):
    h = line.hexapole
    fails_quickly(line, MOTIONS[motion](h), lambda: line.ioc.put("Sim:Temp:B", 51), "overheat")
    wait_until(lambda: not h.get_state().drive.any())
    with pytest.raises(FaultError, match="overheated"):
        line.RE(bps.mv(h, X))
    line.ioc.put("Sim:Temp:B", 30)
    works_again(line)


@pytest.mark.parametrize("step", [None, 10])
def test_the_suspender_waits_between_cycles_or_points(line, step):
    h, rests = line.hexapole, []

    def has_waited(_):
        return suspender.tripped and not h.moving and h.get_state().steady_sample_count > 100

    def cool():
        rests.append(line.true_path()[-1, 0])
        line.ioc.put("Sim:Temp:A", 30)

    line.RE.install_suspender(suspender := SuspendWhenWarm(h))
    with (
        line.when(lambda now: now.field[0] < -5, lambda: line.ioc.put("Sim:Temp:A", 46)),
        line.when(has_waited, cool),
    ):
        line.RE(plans.hysteresis_loop([], h, X, 20, cycles=2 if step else 5, step=step, rate=100))
    assert min(abs(rests[0] - x) for x in ([-20, -10, 0, 10, 20] if step else [20])) < 0.3
    tips = [0, *[20, -20] * (2 if step else 5), 20]
    assert turns(line.true_path()[:, 0]) == pytest.approx(tips, abs=0.3)
    if step:
        assert len(line.columns()["time"]) == 17


VICTIM = """
import sys
from bluesky import RunEngine, plans as bp
from bluesky_hexapole.catalog import open_catalog
from bluesky_hexapole.devices import Hexapole
from bluesky_hexapole.plans import radial_sweep

prefix, calibration, folder = sys.argv[1:]
h, RE = Hexapole(prefix, name="hexapole", calibration=calibration), RunEngine()
RE.subscribe(open_catalog(folder).insert)
RE(bp.count([h], 3))
RE(radial_sweep([], h, (1, 0, 0), 20, cycles=500))
"""


def test_a_client_killed_in_mid_sweep_loses_under_two_seconds(line, tmp_path):
    line.ioc.put("Sim:Speed", 1)
    line.calibration.save(tmp_path / "magnet.npz")
    arguments = [line.ioc.prefix, tmp_path / "magnet.npz", tmp_path / "runs"]
    with subprocess.Popen([sys.executable, "-c", VICTIM, *arguments]) as victim:
        try:
            wait_until(lambda: line.truth()["sample"][-1] > 3 * 400, timeout=90)
        finally:
            victim.kill()
    played = line.truth()["sample"][-1]
    with open_catalog(tmp_path / "runs") as db:
        assert len(db[1].table()) == 3
        assert played - (~read_run(db[2]).lead_in).sum() < 2 * 400
    wait_until(lambda: not line.hexapole.moving)
    truth = line.truth()
    assert (truth["sample"].max() - played) / 400 < 2 and line.hexapole.get_state().is_regulating
    works_again(line)
