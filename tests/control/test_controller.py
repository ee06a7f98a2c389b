"""The controller's limits, interlock, stop and regulation, stepped without a clock."""

import logging
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bluesky_hexapole import Suggester, fit
from bluesky_hexapole.control.controller import FieldController
from bluesky_hexapole.control.messages import (
    MAX_QUEUED_SAMPLES,
    MotionKind,
    MotionRequest,
    Outcome,
    Segment,
    State,
)
from bluesky_hexapole.errors import FaultError, RefusedError
from bluesky_hexapole.paths.geometry import Pace, cycled
from ioc_sim import JilesAthertonMagnet
from ioc_sim.driver import SimulatedDriver
from ioc_sim.rig import Rig
from tests.calibration.rig import DT
from tests.calibration.rig import Rig as SurveyRig
from tests.control.loop import CLIENT_ID, SteppedController
from tests.simulator.bench import AirCore
from tests.truth import turns

X, OTHER_CLIENT_ID = (1, 0, 0), 2
GAIN_ERRORS = [(1.05, 1.05, 1.05), (1.05, 0.95, 0.95), (0.95, 0.95, 0.95)]


@pytest.fixture(scope="module")
def calibration():
    return fit(SurveyRig(JilesAthertonMagnet(seed=9), ticks=25).survey())


@pytest.fixture(params=[0.02, 0.15], ids=["20 ms", "150 ms"])
def latency(request):
    return request.param


@pytest.fixture
def loop(calibration, latency):
    loop = SteppedController(JilesAthertonMagnet(seed=9), calibration, latency)
    loop.degauss()
    return loop


def create_triangle(amplitude, rate, cycles=1):
    return cycled(X, (0, 0, 0), (0, amplitude, -amplitude), cycles, 0, Pace(rate * DT, DT))


def create_waveform(drive):
    return Segment(drive[:, :0], drive[:, :0], drive)


def get_outputs(loop, first_block=0):
    return np.vstack(loop.output_blocks[first_block:])


def step_until_written(loop, sample_count):
    while loop.state.motion.written_count < sample_count:
        loop.controller.step(1)


def find_permitted_rate(loop, amplitude, rate):
    """Return `rate`, or the rate that its rejection names."""
    try:
        loop.controller.limits.check_sweep_rate(
            create_triangle(amplitude, rate).field, DT, loop.loop_delay
        )
    except RefusedError as error:
        return float(re.search(r"at most ([\d.]+) mT/s", str(error))[1])
    return rate


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(1, 40), st.integers(1, 40)), min_size=1, max_size=12))
def test_every_sample_is_output_once_and_in_order_however_it_is_segmented(schedule):
    loop = SteppedController(AirCore(), None)
    controller, count = loop.controller, sum(size for size, _ in schedule)
    drive = np.outer(np.arange(count + 1) / 1000, [1, -1, 2])
    request = MotionRequest(MotionKind.WAVEFORM, DT, count, records_samples=True)
    motion_id = controller.start_motion(
        CLIENT_ID, request, create_waveform(drive[:1])
    ).motion.motion_id
    first, replies = 1, []
    for size, step_size in schedule:
        replies.append(
            controller.feed_motion(
                CLIENT_ID, motion_id, create_waveform(drive[first : first + size])
            )
        )
        first += size
        controller.step(min(step_size, controller.get_max_step_size()))
    loop.finish()
    replies.append(controller.feed_motion(CLIENT_ID, motion_id, None))
    hall = np.vstack([reply.samples.hall for reply in replies if reply.samples])
    np.testing.assert_allclose(hall, drive[1:] - 0.48 * drive[1], atol=1e-12)


def test_the_queue_and_the_unfetched_samples_are_bounded():
    loop = SteppedController(AirCore(), None, sample_rate=10_000)
    controller, segment = loop.controller, create_waveform(np.zeros((4096, 3)))
    request = MotionRequest(MotionKind.WAVEFORM, 1e-4, 10**6, records_samples=True)
    motion_id = controller.start_motion(CLIENT_ID, request, segment).motion.motion_id
    for _ in range(15):
        controller.feed_motion(CLIENT_ID, motion_id, segment)
    with pytest.raises(RefusedError, match="the limit is 65536"):
        controller.feed_motion(CLIENT_ID, motion_id, segment)
    loop.finish()
    assert loop.state.motion.outcome == Outcome.UNDERRUN
    assert loop.state.motion.measured_count <= MAX_QUEUED_SAMPLES


def test_a_stop_holds_the_field_after_the_output_latency(loop, latency):
    loop.start_sweep(create_triangle(35, 140))
    step_until_written(loop, 80)
    measured_count = loop.state.motion.measured_count
    loop.controller.stop_motion(OTHER_CLIENT_ID)
    true_field = loop.finish()
    assert loop.state.motion.measured_count == 80 == measured_count + round(latency / DT)
    assert true_field[-1] == pytest.approx((28, 0, 0), abs=0.12)
    assert true_field[:, 0].max() - true_field[-1, 0] < 0.05
    assert loop.state.is_regulating and loop.state.setpoint == pytest.approx(
        true_field[-1], abs=0.1
    )


def test_a_client_that_stops_feeding_leaves_a_regulated_field(loop):
    sweep = loop.create_sweep(create_triangle(30, 20))
    trajectory = loop.create_planner().plan_sweep(sweep, 0, False)[1]
    header = trajectory.create_header(MotionKind.SWEEP, DT, loop.state.generation)
    loop.start(header, trajectory.samples.select(slice(401)))
    held = loop.finish()[-1]
    assert loop.state.state == State.STARVED and held == pytest.approx((20, 0, 0), abs=0.1)
    loop.rig.gain[:] = 0.98
    assert loop.hold(800)[-1] == pytest.approx(held, abs=0.1)


def test_another_client_cannot_move_or_reconfigure_during_a_motion(loop):
    planner, controller = loop.create_planner(), loop.controller
    other_move = planner.plan_move(np.array([0.0, 5, 0]), 100, DT)
    other_header = other_move.create_header(MotionKind.MOVE, DT, loop.state.generation)
    loop.start_move((10, 0, 0))
    with pytest.raises(FaultError, match="Another client"):
        controller.start_motion(OTHER_CLIENT_ID, other_header, other_move.samples)
    for changes in ({"calibration": None}, {"safe_region": {"magnitude": 1}}):
        with pytest.raises(RefusedError, match="during a motion"):
            controller.configure(OTHER_CLIENT_ID, changes)
    assert loop.finish()[-1] == pytest.approx((10, 0, 0), abs=0.1)
    with pytest.raises(FaultError, match="The field was disturbed"):
        controller.start_motion(OTHER_CLIENT_ID, other_header, other_move.samples)


def test_the_controller_checks_the_safe_region_itself(loop):
    move = loop.create_planner().plan_move(np.array([10.0, 0, 0]), 100, DT)
    loop.controller.configure(OTHER_CLIENT_ID, {"safe_region": {"magnitude": 5}})
    with pytest.raises(RefusedError, match="safe region ends at 5 mT"):
        loop.start_trajectory(move, MotionKind.MOVE)


def test_a_lowered_limit_ends_the_motion_before_the_drive_reaches_it(loop):
    first_block = len(loop.output_blocks)
    loop.start_sweep(create_triangle(35, 40))
    step_until_written(loop, 100)
    loop.controller.set_drive_limit(0, 2.0)
    with pytest.raises(FaultError, match=r"Coil A would need .* its limit is 2 V"):
        loop.finish()
    assert 0.5 < abs(get_outputs(loop, first_block)[:, 0]).max() < 1.5


@pytest.mark.parametrize("is_sweeping", [False, True])
def test_the_interlock_ramps_to_zero_and_the_field_does_not_return(loop, latency, is_sweeping):
    loop.move((20, 10, 0))
    if is_sweeping:
        loop.start_sweep(cycled(X, (20, 10, 0), (0, 5, -5), 20, 0, Pace(0.1, DT)))
        step_until_written(loop, 100)
    loop.rig.heating.temperature[1] = 51
    first_block = len(loop.output_blocks)
    loop.controller.step()
    assert loop.state.state == State.TRIPPED and "overheated" in loop.state.fault
    loop.step_while(lambda: loop.state.drive.any())
    ramp = get_outputs(loop, first_block)[round(latency / DT) + 4 :]
    ramp = ramp[ramp.any(axis=1)]
    assert abs(np.diff(ramp, axis=0)).max(axis=1) == pytest.approx(5 * DT)
    assert np.linalg.matrix_rank(ramp, tol=1e-6) == 1
    loop.rig.heating.temperature[1] = 36
    loop.hold(40)
    with pytest.raises(FaultError, match="overheated"):
        loop.controller.ramp_drive(0, 1.0)
    loop.rig.heating.temperature[1] = 35
    loop.hold(800)
    assert loop.state.fault is None and not loop.state.is_regulating
    assert not loop.state.drive.any() and loop.state.setpoint is None
    assert loop.move((5, 0, 0))[-1] == pytest.approx((5, 0, 0), abs=0.15)


def test_a_direct_write_ends_regulation_until_the_next_command(loop):
    loop.move((20, 0, 0))
    target = loop.state.drive[1] + 0.02
    loop.controller.ramp_drive(1, target)
    loop.hold(800)
    assert loop.state.drive[1] == target and not loop.state.is_regulating
    loop.move((20, 0, 0))
    assert loop.state.is_regulating


def test_probe_noise_does_not_move_a_regulated_drive(loop):
    loop.move((25, -10, 5))
    loop.hold(400)
    first_block = len(loop.output_blocks)
    loop.hold(60 * 400)
    assert loop.state.is_regulating and not np.ptp(get_outputs(loop, first_block), axis=0).any()


def test_regulation_corrects_drift_unless_it_is_switched_off(loop):
    loop.move((30, 0, 0))
    loop.controller.configure(CLIENT_ID, {"regulation": False})
    loop.rig.gain[:] = 0.97
    assert loop.hold(800)[-1, 0] < 29.8
    generation = loop.controller.configure(CLIENT_ID, {"regulation": True}).generation
    assert loop.hold(800)[-1] == pytest.approx((30, 0, 0), abs=0.1)
    assert loop.state.generation == generation


@pytest.mark.parametrize("field", [(0, 0, 0), (20, 0, 0)])
def test_regulation_freezes_when_it_follows_a_drifting_probe(loop, field, caplog):
    start = loop.move(field)[-1]
    for _ in range(100):
        loop.rig.hall_offset[0] += 0.002
        loop.hold(100)
        if loop.state.alarm:
            break
    assert "regulation is frozen" in loop.state.alarm and not loop.state.is_regulating
    assert loop.state.alarm in caplog.messages
    assert np.linalg.norm(loop.true_field - start) < 1.15 * (0.05 * field[0] + 0.1)
    drive = loop.state.drive
    loop.hold(800)
    assert (loop.state.drive == drive).all()


def test_a_new_calibration_does_not_move_the_field(loop):
    loop.move((30, 0, 0))
    loop.hold(400)
    drive = loop.state.drive
    linear = fit(SurveyRig(JilesAthertonMagnet(seed=9)).survey(duration=32), "linear")
    loop.controller.configure(OTHER_CLIENT_ID, {"calibration": linear})
    loop.hold(800)
    assert abs(loop.state.field[0] - 30) > 0.05
    assert (loop.state.drive == drive).all() and loop.state.is_regulating


@pytest.mark.parametrize("gain", GAIN_ERRORS)
@pytest.mark.parametrize(("amplitude", "rate"), [(3, 48), (10, 140), (10, 1000), (30, 140)])
def test_the_true_field_of_a_sweep_stays_in_the_safe_region(loop, latency, gain, amplitude, rate):
    loop.controller.configure(CLIENT_ID, {"safe_region": {"magnitude": amplitude + 0.25}})
    loop.rig.gain[:] = gain
    permitted_rate = find_permitted_rate(loop, amplitude, rate)
    if latency == 0.02 and rate <= 140:
        assert permitted_rate == rate
    loop.start_sweep(create_triangle(amplitude, permitted_rate, cycles=2))
    assert np.linalg.norm(loop.finish(), axis=1).max() < amplitude + 0.25


@pytest.mark.parametrize("gain", GAIN_ERRORS)
def test_the_true_field_of_a_fast_move_stays_in_the_safe_region(loop, gain):
    loop.controller.configure(CLIENT_ID, {"safe_region": {"magnitude": 10.25, "z": (-0.25, 0.25)}})
    loop.rig.gain[:] = gain
    true_field = np.vstack([loop.move(target, 1000) for target in [(10, 0, 0), (-6, 8, 0)]])
    assert np.linalg.norm(true_field, axis=1).max() < 10.25 and abs(true_field[:, 2]).max() < 0.25


@pytest.mark.parametrize("gain", GAIN_ERRORS)
def test_the_true_field_of_a_sweep_stays_in_a_thin_region(loop, gain):
    loop.controller.configure(CLIENT_ID, {"safe_region": {"z": (-0.25, 0.25)}})
    loop.rig.gain[:] = gain
    loop.start_sweep(create_triangle(10, find_permitted_rate(loop, 10, 140)))
    assert abs(loop.finish()[:, 2]).max() < 0.25


def test_an_overload_code_is_a_probe_fault_and_leaves_the_estimate_usable(loop):
    loop.move((10, 0, 0))
    loop.rig.hall_offset[1] = 9.9e37
    loop.controller.step(1)
    assert "Hall probe B reads 9.9e+37 V" in loop.state.alarm
    loop.rig.hall_offset[1] = 0
    loop.hold(40)
    assert loop.state.field == pytest.approx((10, 0, 0), abs=0.1)


@pytest.mark.parametrize("margin", [0.25, 2.0])
def test_a_stop_at_a_turning_point_does_not_pass_it(loop, margin):
    loop.controller.configure(CLIENT_ID, {"safe_region": {"magnitude": 10 + margin}})
    path = create_triangle(10, find_permitted_rate(loop, 10, 1000))
    motion_id = loop.start_sweep(path)
    loop.controller.stop_motion(CLIENT_ID, motion_id, int(path.field[:, 0].argmax()))
    true_field = loop.finish()
    assert true_field[:, 0].max() < 10 + min(margin, 0.5)
    assert turns(true_field[:, 0]) == pytest.approx([0, 10], abs=min(margin, 0.5))


def test_a_snapshot_plans_as_the_controllers_own_suggester(loop, calibration):
    loop.move((12, -20, 5))
    copy = Suggester.from_state(calibration, loop.controller.get_snapshot().hysteresis_state)
    field = np.linspace((12, -20, 5), (-10, 0, 3), 50)
    for ours, theirs in zip(
        copy.suggest(field, DT), loop.estimator.suggester.suggest(field, DT), strict=True
    ):
        np.testing.assert_array_equal(ours, theirs)


def test_commands_and_outcomes_are_logged(loop, caplog):
    with caplog.at_level(logging.INFO, "bluesky_hexapole"):
        loop.move((1, 0, 0))
    assert re.fullmatch(r"Client 1 starts move \d+: \d+ samples", caplog.messages[0])
    assert re.fullmatch(r"Motion \d+ has finished", caplog.messages[-1])


class DipoleDriver(SimulatedDriver):
    """One coil with a current readback, and no Hall probe."""

    def __init__(self):
        super().__init__(Rig(AirCore()), 0.02)
        self.description = self.description._replace(
            axis_count=1, has_hall_probes=False, has_current_readbacks=True
        )

    def write(self, drive):
        super().write(np.pad(drive, ((0, 0), (0, 2))))

    def read(self, sample_count):
        block = super().read(sample_count)
        names = ("output", "drive", "temperature", "limit", "supply_alarms")
        block = block._replace(**{name: getattr(block, name)[..., :1] for name in names})
        return block._replace(
            hall=block.hall[:, :0], probe_alarms=block.probe_alarms[:0], current=block.drive
        )


def test_a_one_axis_magnet_without_probes_plays_waveforms_and_trips(calibration):
    controller = FieldController(driver := DipoleDriver())
    controller.step()
    request = MotionRequest(MotionKind.WAVEFORM, DT, 10, records_samples=True)
    controller.start_motion(CLIENT_ID, request, create_waveform(np.linspace([0.0], [1.0], 11)))
    controller.step(40)
    samples = controller.feed_motion(CLIENT_ID, 1, None).samples
    assert samples.hall.shape == (10, 0) and samples.current[-1] == pytest.approx([0.952])
    with pytest.raises(RefusedError, match="three Hall probes"):
        controller.configure(CLIENT_ID, {"calibration": calibration})
    driver.rig.heating.temperature[0] = 60
    for _ in range(30):
        controller.step()
    assert controller.get_state().drive.tolist() == [0]
