"""However a plan is interrupted, the sample sees its path once, and every point is taken once."""

import numpy as np
import pytest
from bluesky import plan_stubs as bps
from bluesky import plans as bp
from bluesky import preprocessors as bpp
from bluesky.suspenders import SuspendBoolHigh
from bluesky.utils import ProgressBarManager, RunEngineInterrupted
from ophyd import Signal, SoftPositioner
from ophyd.sim import det

from bluesky_hexapole import plans
from bluesky_hexapole.catalog import open_catalog, read_run
from bluesky_hexapole.documents import WANTED, stack
from bluesky_hexapole.errors import RefusedError
from tests.beamline import wait_until
from tests.interrupter import Interrupter
from tests.truth import length, off_path, turns

X, Z, ORIGIN = (1, 0, 0), (0, 0, 1), (0, 0, 0)
ZIGZAG = [(12, 0, 0), (0, 9, 0), (12, 0, 0), (0, 0, -7)]
QUARTER_TURN = [[0, -1, 0], [1, 0, 0], [0, 0, 1]]
ANGLES = np.linspace(0, 4 * np.pi, 400)


def bare_moves(h):
    for target in ZIGZAG:
        yield from bps.mv(h, target)


def bare_axis_moves(h):
    yield from bps.mv(h.x, 10, h.y, 5)
    yield from bps.mv(h.y, -5)
    yield from bps.mv(h.x, 0)


PLANS = {
    "bare moves": (bare_moves, ZIGZAG, None),
    "bare axis moves": (bare_axis_moves, [(10, 5, 0), (10, -5, 0), (0, -5, 0)], None),
    "stock scan": (lambda h: bp.scan([det], h.x, -10, 10, 5), [(-10, 0, 0), (10, 0, 0)], 5),
    "stock rel_scan": (
        lambda h: bp.rel_scan([det], h.y, -6, 6, 3),
        [(0, -6, 0), (0, 6, 0), ORIGIN],
        3,
    ),
    "stepped loop": (
        lambda h: plans.hysteresis_loop([det], h, X, 6, step=6, discard=1),
        [(x, 0, 0) for x in (6, -6, 6, -6, 6)],
        5,
    ),
    "radial sweep": (
        lambda h: plans.radial_sweep([], h, X, 15, offset=(0, 0, 6), cycles=2, rate=30),
        [(x, 0, 6) for x in (0, 15, -15, 15, -15, 0)],
        None,
    ),
    "circular sweep": (
        lambda h: plans.circular_sweep([], h, Z, 10, cycles=2, rate=30),
        10 * np.column_stack([np.cos(ANGLES), np.sin(ANGLES), 0 * ANGLES]),
        None,
    ),
    "swept series": (
        lambda h: plans.angular_loops([], h, [0, 90], 8, rate=30),
        [(8, 0, 0), (-8, 0, 0), (8, 0, 0), (0, 8, 0), (0, -8, 0), (0, 8, 0)],
        None,
    ),
}


def check(line, corners, points):
    path, corners = line.true_path(), np.vstack([ORIGIN, corners])
    assert off_path(path, corners) < 0.3
    assert path[-1] == pytest.approx(corners[-1], abs=0.15)
    assert length(path) == pytest.approx(length_of(corners), rel=0.02, abs=1.5)
    assert all(stop["exit_status"] == "success" for stop in line.of_kind("stop"))
    if points:
        assert [event["seq_num"] for event in line.of_kind("event")] == [*range(1, points + 1)]
        assert len(np.unique(stack(line.columns(), WANTED).round(6), axis=0)) >= 3
    elif line.of_kind("event_page"):
        numbers = [n for page in line.of_kind("event_page") for n in page["seq_num"]]
        assert numbers == [*range(1, len(numbers) + 1)]
        assert (line.columns()["lead_in"] == 0).sum() == line.of_kind("start")[0]["num_samples"]


def length_of(corners):
    return np.linalg.norm(np.diff(corners, axis=0), axis=1).sum()


@pytest.mark.parametrize("name", PLANS)
@pytest.mark.parametrize("how", ["pause", "suspend"])
def test_interruptions_at_random_moments(line, name, how):
    plan, corners, points = PLANS[name]
    interruptions = 0
    for seed in range(2):
        line.reset()
        if name.startswith("stock"):
            line.hexapole.attach(line.RE)
        interrupter = Interrupter(line, seed, suspend=how == "suspend", chance=0.1)
        interrupter.run(plan(line.hexapole))
        interruptions += interrupter.count
        check(line, corners, points)
    assert interruptions


@pytest.mark.parametrize("name", ["bare moves", "stepped loop", "swept series"])
def test_pauses_on_signals(signal_line, name):
    plan, corners, points = PLANS[name]
    interrupter = Interrupter(signal_line, 0, chance=0.03)
    h = signal_line.hexapole  # too slow for the series' own rate
    interrupter.run(plans.angular_loops([], h, [0, 90], 8) if "swept" in name else plan(h))
    assert interrupter.count
    check(signal_line, corners, points)


def test_a_paused_calibration_and_degauss_come_out_the_same(line):
    line.hexapole.calibration = None
    interrupter = Interrupter(line, 1, chance=0.02)
    interrupter.run(plans.calibrate(line.hexapole, line.reference))
    assert interrupter.count >= 4
    assert len(line.columns()["time"]) * line.hexapole.dt == pytest.approx(60, abs=1)
    assert line.hexapole.calibration.summary.error < 1.5 * line.calibration.summary.error
    line.RE(bps.mv(line.hexapole, (30, 0, 0)))
    interrupter = Interrupter(line, 2, chance=0.3)
    interrupter.run(plans.degauss(line.hexapole))
    assert interrupter.count and np.linalg.norm(line.true_path()[-1]) < 0.05


def pause_past(line, plan, x):
    """Pause a plan while it waits for a motion, as soon as the field has passed `x`."""
    messages = []

    def pause():
        wait_until(lambda: messages[-1].command == "wait")
        line.pause()

    line.RE.msg_hook = messages.append
    with line.when(lambda now: now.field[0] > x, pause), pytest.raises(RunEngineInterrupted):
        line.RE(plan)


@pytest.mark.parametrize("ending", ["abort", "stop", "halt"])
def test_ending_a_paused_sweep_holds_the_field(line, ending):
    h = line.hexapole
    pause_past(line, plans.radial_sweep([], h, X, 30, rate=3), 2)
    held = h.get_state().drive
    getattr(line.RE, ending)()
    np.testing.assert_array_equal(h.get_state().drive, held)
    assert len(line.of_kind("stop")) == 1 and line.RE.rewindable
    assert h.setpoint == pytest.approx(h.position, abs=0.05)
    assert line.columns()["wanted_x"][-1] == pytest.approx(line.true_path()[-1, 0], abs=0.1)


def test_an_aborted_target_does_not_stay_behind(line):
    h = line.hexapole
    pause_past(line, bps.mv(h, (30, 15, 0), rate=3), 2)
    line.RE.abort()
    line.RE(bps.mv(h.z, 1))
    x, y, z = line.true_path()[-1]
    assert x < 25 and (y, z) == pytest.approx((x / 2, 1), abs=0.15)


@pytest.mark.filterwarnings("error:.*Progress ?[Bb]ar")
def test_every_progress_bar_is_taken_down_across_a_pause(line):
    line.RE.waiting_hook = bars = ProgressBarManager()
    pause_past(line, plans.radial_sweep([], line.hexapole, X, 6, rate=2), 2)
    line.RE.resume()
    assert bars.pbar is None


def test_a_move_arrives_even_if_replay_is_switched_off(line):
    h = line.hexapole

    def there_and_read():
        yield from bps.mv(h, (20, 0, 0), rate=5)
        yield from bp.count([h])

    pause_past(line, bpp.rewindable_wrapper(there_and_read(), False), 2)
    assert h.position.x < 19
    line.RE.resume()
    assert line.columns()["field_x"] == pytest.approx([20], abs=0.05)


def test_a_sweep_leads_back_in_if_the_field_was_moved_during_the_pause(line):
    h = line.hexapole
    pause_past(line, plans.radial_sweep([], h, X, 10, rate=3), 2)
    left = h.position.x
    h.set((left, 5, 0)).wait(10)
    line.RE.resume()
    path = line.true_path()
    assert turns(path[:, 0]) == pytest.approx([0, 10, -10, 0], abs=0.2)
    assert turns(path[:, 1]) == pytest.approx([0, 5, 0], abs=0.2)
    assert line.columns()["wanted_y"][line.columns()["lead_in"] == 1].max() > 4.9


@pytest.mark.parametrize("attached", [False, True])
def test_nothing_that_came_before_a_move_is_done_again(line, attached):
    h, laser, shots = line.hexapole, Signal(name="laser", value=0.0), []
    laser.subscribe(lambda **_: shots.append(h.position.x), run=False)
    if attached:
        h.attach(line.RE)

    @bpp.run_decorator()
    def without_checkpoints():
        for x in (5, -5, 20):
            yield from bps.mv(h.x, x, rate=100 if x < 10 else 5)
            yield from bps.mv(laser, 1)
            yield from bps.trigger_and_read([line.reference])

    pause_past(line, without_checkpoints(), 8)
    line.RE.resume()
    assert shots == pytest.approx([5, -5, 20], abs=0.1)
    assert [event["seq_num"] for event in line.of_kind("event")] == [1, 2, 3]


def test_a_plan_may_use_its_messages_again(line):
    cycle = [*bps.mv(line.hexapole, (9, 0, 0), rate=5), *bps.mv(line.hexapole, (-9, 0, 0))]
    pause_past(line, cycle * 2, 3)
    line.RE.resume()
    assert turns(line.true_path()[:, 0]) == pytest.approx([0, 9, -9, 9, -9], abs=0.15)


def test_moves_that_nobody_waits_for_yet_go_on_too(line):
    h, motor = line.hexapole, SoftPositioner(name="motor", init_pos=0.0)
    h.attach(line.RE)
    starts = []
    motor._setup_move = lambda position, status: starts.append(position)

    @bpp.run_decorator()
    def reading_on_the_way():
        yield from bps.abs_set(motor, 1)
        yield from bps.abs_set(h.x, 20, group="ramp", rate=5)
        yield from bps.trigger_and_read([det])
        yield from bps.wait("ramp")

    motor.stop = lambda success: motor._done_moving(success=True)
    pause_past(line, reading_on_the_way(), 2)
    line.RE.resume()
    assert starts == [1, 1] and h.position.x == pytest.approx(20, abs=0.05)


def test_a_pause_during_a_suspension_keeps_the_other_coordinates(line):
    h, RE, ring = line.hexapole, line.RE, Signal(name="ring", value=0)
    line.RE(bps.mv(h, (20, 0, 0)))
    line.RE.install_suspender(SuspendBoolHigh(ring))

    def dump():
        ring.put(1)
        wait_until(lambda: h.executor.job.is_cancelled)

    with (
        line.when(lambda now: now.field[1] > 3, dump),
        line.when(lambda _: ring.get() and not h.moving and not RE.rewindable, RE.request_pause),
        pytest.raises(RunEngineInterrupted),
    ):
        RE(bps.mv(h.phi, 90, rate=5))
    ring.put(0)
    RE.resume()
    assert line.true_path()[-1] == pytest.approx((0, 20, 0), abs=0.15)


def test_the_target_of_a_failed_plan_does_not_come_back_with_a_later_pause(line):
    h = line.hexapole

    def failing():
        yield from bps.abs_set(h.x, 30, rate=0.1)
        raise RuntimeError

    def pausing():
        yield from bps.read(h)
        yield from bps.pause()
        yield from bps.mv(h.y, 1)

    with pytest.raises(RuntimeError):
        line.RE(failing())
    with pytest.raises(RunEngineInterrupted):
        line.RE(pausing())
    line.RE.resume()
    assert line.true_path()[:, 0].max() < 10


@pytest.mark.parametrize("step", [None, 5])
def test_the_frame_and_the_calibration_cannot_change_under_a_paused_plan(line, RE, step):
    h = line.hexapole
    with line.when(lambda now: now.field[0] > 7, line.pause), pytest.raises(RunEngineInterrupted):
        line.RE(plans.hysteresis_loop([], h, X, 20, step=step))
    for name, value in (("frame", QUARTER_TURN), ("calibration", None)):
        with pytest.raises(RefusedError, match=f"{name} cannot change in the middle of a plan"):
            setattr(h, name, value)
    with pytest.raises(RefusedError, match="Resume or abort the plan first"):
        RE(bps.mv(h.frame_data, str(QUARTER_TURN)))
    line.RE.resume()
    assert abs(line.true_path()[:, 1]).max() < 0.3


def test_a_plan_that_is_left_paused_does_not_hold_up_a_new_run_engine(line, RE):
    with pytest.raises(RunEngineInterrupted):
        line.RE(bpp.pchain(bps.mv(line.hexapole.x, 1), bps.pause()))
    RE(bps.mv(line.hexapole.x, 2))
    line.hexapole.frame = QUARTER_TURN
    assert line.hexapole.setpoint == pytest.approx((0, -2, 0))


def test_a_run_records_the_frame_and_the_direction_that_its_plan_changes(line, tmp_path):
    h = line.hexapole

    @bpp.run_decorator()
    def turning():
        for h.frame, direction in ((None, X), (QUARTER_TURN, X), (QUARTER_TURN, Z)):
            yield from bps.mv(h.direction, direction)
            yield from bps.mv(h, (10, 0, 4))
            yield from bps.trigger_and_read([h, line.reference])
            yield from bps.trigger_and_read([h, line.reference])

    with open_catalog(tmp_path) as db:
        line.RE(turning(), db.insert)
        again = read_run(db[-1], calibration=line.calibration)
    assert len(line.of_kind("descriptor")) == 3
    assert again["reference_y"].tolist() == pytest.approx([0, 0, 10, 10, 10, 10], abs=0.15)
    assert again["field_x"].tolist() == pytest.approx([10] * 6, abs=0.15)
    assert again["along"].tolist() == pytest.approx([10, 10, 10, 10, 4, 4], abs=0.15)
