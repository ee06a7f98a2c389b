"""The feedback law against the true field of four unlike magnets."""

import numpy as np
import pytest

from bluesky_hexapole import Calibration, Suggester, fit
from bluesky_hexapole.errors import RefusedError
from bluesky_hexapole.paths.geometry import Pace, circle, cycled
from ioc_sim import JilesAthertonMagnet, PreisachMagnet
from tests.calibration import trials
from tests.calibration.magnets import BoucWenMagnet, PlayMagnet
from tests.calibration.rig import DT, Rig
from tests.control.loop import CLIENT_ID, SteppedController
from tests.truth import straying

PACE = Pace(140 * DT, DT)
SWEEPS = {
    "radial": cycled((1, 0, 0), (0, 0, 0), (0, 30, -30), 5, 0, PACE),
    "circle": circle((0, 0, 1), (0, 0, 0), 20, None, 5, 0, PACE),
}


@pytest.fixture(
    scope="module", params=[JilesAthertonMagnet, PreisachMagnet, PlayMagnet, BoucWenMagnet]
)
def calibrated(request):
    return request.param, fit(Rig(request.param(seed=7), ticks=25).survey())


@pytest.fixture
def loop(calibrated):
    magnet_type, calibration = calibrated
    loop = SteppedController(magnet_type(seed=7), calibration)
    loop.degauss()
    return loop


def errors_by_cycle(loop, path):
    error = loop.sweep(path) - (path.field[1:] + path.field[:-1]) / 2
    return [error[path.labels["cycle"][1:] == cycle] for cycle in range(5)]


@pytest.mark.parametrize("kind", SWEEPS)
def test_every_cycle_tracks_the_trajectory(loop, kind):
    errors = [abs(error).mean() for error in errors_by_cycle(loop, SWEEPS[kind])]
    assert errors[0] < 0.035
    assert errors[4] < 0.03


@pytest.mark.parametrize("kind", SWEEPS)
@pytest.mark.parametrize("gain", [(1.03, 0.97, 1.03), (0.97, 0.97, 0.97)])
def test_a_sweep_recovers_from_drift_without_a_step(loop, kind, gain):
    loop.rig.gain = np.array(gain)
    errors = errors_by_cycle(loop, SWEEPS[kind])
    assert abs(errors[0]).mean() < 0.04 and abs(errors[4]).mean() < 0.03
    # The iron's lag rounds a triangle's tips with or without feedback, so look between them.
    on_a_leg = np.linalg.norm(SWEEPS[kind].field[2:], axis=1) < 28
    # A triangle's cycle is no whole number of samples, so its rate also jumps at each boundary.
    on_a_leg &= np.linalg.norm(np.diff(SWEEPS[kind].field, 2, axis=0), axis=1) < 0.05
    assert abs(np.diff(np.vstack(errors), axis=0))[on_a_leg].max() < 0.1


@pytest.mark.parametrize("drift", [0, 0.03])
def test_moves_keep_to_their_line(loop, drift):
    random, here = np.random.default_rng(3), np.zeros(3)
    for share in [1, 0.03, 1, 0.12] * 4:
        loop.rig.gain = 1 + drift * random.choice([-1, 1], 3)
        loop.hold(80)
        start = loop.true_field
        way = random.normal(size=3)
        here = here + share * (38 * random.uniform() ** (1 / 3) * way / np.linalg.norm(way) - here)
        aside, overshoot = straying(loop.move(here), start, here)
        assert aside < 0.25
        assert overshoot < 0.1
        assert np.linalg.norm(loop.state.field - here) < 0.05


def test_the_misses_of_a_scan_do_not_add_up(loop):
    loop.move((-2, 0, 0))
    correction_count = 0
    for x in np.linspace(-1.9, 2, 40):
        first_block = len(loop.output_blocks)
        loop.move((x, 0, 0))
        is_changing = np.diff(np.vstack(loop.output_blocks[first_block - 1 :]), axis=0).any(axis=1)
        correction_count += np.count_nonzero(np.diff(is_changing.astype(int)) > 0) - 1
    assert correction_count < 8


def test_steps_to_and_fro_do_not_add_to_the_error_of_a_guessed_history(loop):
    loop.move((5, 5, 0))
    fresh = loop.reconnect()
    errors = trials.scanned(fresh, trials.to_and_fro(fresh.state.field, (0.2, 0, 0), 50))
    assert abs(errors[-1]).max() < abs(errors[0]).max() + 0.1


def test_drift_there_and_back_is_not_taken_for_a_small_step(loop):
    loop.move((30, 0, 0))
    loop.controller.configure(CLIENT_ID, {"regulation": False})
    for gain in (0.955, 1.01) * 3:
        loop.rig.gain[:] = gain
        loop.hold(80)
    by_rows_alone = loop.estimator.suggester.copy()
    loop.estimator.record_steady_state()
    hall = loop.state.hall
    assert (loop.estimator.suggester.ingest(hall, 1.0) == by_rows_alone.ingest(hall, 1.0)).all()


def test_the_noise_of_fast_rows_is_not_taken_for_steps(calibrated):
    loop = SteppedController(calibrated[0](seed=7), calibrated[1], sample_rate=2000)
    loop.estimator.record_degauss()
    loop.move((25, 5, 0))
    before = loop.estimator.suggester.copy()
    for _ in range(100):
        loop.hold(80)
        loop.estimator.record_steady_state()
    now, then = (each.ingest(loop.state.hall, 1.0) for each in (loop.estimator.suggester, before))
    assert now == pytest.approx(then, abs=0.04)


def test_a_scan_to_and_fro_by_a_tenth_of_a_mT_stays_true(loop):
    """Such steps hide in the noise of single rows, yet Jiles-Atherton iron creeps under them."""
    errors = trials.scanned(loop, trials.to_and_fro((25, 5, 0), (0.1, 0, 0), 60))
    assert abs(errors).max() < 0.12


def test_a_replay_after_such_a_scan_knows_how_far_off_it_is(loop):
    trials.scanned(loop, trials.to_and_fro((25, 5, 0), (0.1, 0, 0), 60))
    true, calibration = loop.true_field, loop.estimator.calibration
    replayed = Suggester.after(calibration, loop.estimator.hall_path)
    assert abs(replayed.field - true).max() < 2 * replayed.uncertainty
    same = Calibration.from_text(calibration.to_text())
    loop.controller.configure(CLIENT_ID, {"calibration": same})
    assert abs(loop.state.field - true).max() < 0.12 and loop.state.uncertainty < 0.15


def test_a_sweep_that_hides_in_the_noise_is_true_or_refused(loop):
    path = cycled((1, 0, 0), (10, 0, 0), (0.2, -0.2), 10, 0, Pace(0.008, DT))
    loop.move((10, 0, 0))
    held = loop.state.drive.copy()
    try:
        true = loop.sweep(path, 3)
    except RefusedError as error:
        assert "within 0.4 mT" in str(error) and (loop.state.drive == held).all()
    else:
        assert abs(true - path.field[1:]).max() < 0.2


def test_demagnetised_iron_has_nothing_to_creep_towards(loop):
    path = cycled((1, 0, 0), (0, 0, 0), (0, 0.2, -0.2), 10, 0, Pace(0.008, DT))
    assert abs(loop.sweep(path, 3) - path.field[1:]).mean() < 0.04


def test_a_held_field_stays_true_through_many_trims(loop):
    errors = trials.held(loop, (30, 0, 0), np.linspace((1, 1, 1), (1.03, 1, 1), 40))
    assert abs(errors).max() < 0.12


def test_a_small_sweep_between_two_rests_is_not_taken_for_a_step(loop):
    loop.move((25, 5, 0))
    loop.sweep(cycled((1, 0, 0), (25, 5, 0), (0, 4, -4), 6, 0, PACE))
    assert loop.move((25.2, 5, 0))[-1] == pytest.approx((25.2, 5, 0), abs=0.1)


def test_the_reading_just_after_a_degauss_is_still_an_average(loop):
    loop.estimator.record_degauss()
    before = loop.state.field
    loop.hold(1)
    assert abs(loop.state.field - before).max() < 0.008


def test_interference_widens_the_uncertainty_before_the_next_row(loop):
    before = loop.state.uncertainty
    loop.estimator.record_external_write()
    assert loop.state.uncertainty > 1.2 * before


@pytest.mark.parametrize("last", [(0, 0, 0), (0, 18, 0)])
def test_a_new_controller_reads_the_history_from_the_drive(loop, last):
    for target in [(0, 30, 0), last]:
        loop.move(target)
    fresh = loop.reconnect()
    start, now = loop.true_field, fresh.state
    assert abs(now.field - start).max() < min(now.uncertainty, 0.6)
    if any(last):
        assert straying(fresh.move((0, -20, 0)), start, (0, -20, 0))[0] < 0.5
    else:
        assert abs(errors_by_cycle(fresh, SWEEPS["radial"])[0]).mean() < 0.3
