from itertools import pairwise

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from ioc_sim import JilesAthertonMagnet, PreisachMagnet
from ioc_sim.iron import JilesAtherton, Preisach
from ioc_sim.magnet import HALL_SENSITIVITY, POLE_AXES

DT = 2.5e-3
UNCOUPLED = np.zeros((6, 6))


@pytest.fixture(params=[JilesAthertonMagnet, PreisachMagnet])
def kind(request):
    return request.param


def quiet(kind, **options):
    return kind(noise=0, reference_noise=0, **options)


def through(*corners, count=400):
    return np.concatenate([np.linspace(a, b, count + 1)[1:] for a, b in pairwise(corners)])


def magnetise(iron, field):
    return iron.magnetise(np.repeat(field[:, None], 6, axis=1), UNCOUPLED)[:, 0]


def follow_hall(magnet, target):
    """Play one period again and again, correcting each from the last, as the laboratory does."""
    drive = np.zeros_like(target)
    for _ in range(30):
        hall, field = magnet.advance(drive, DT)
        drive += 0.6 * (target - hall)
    assert abs(hall - target).max() < 0.02 * HALL_SENSITIVITY
    return field


def test_pole_axes_are_orthogonal_and_lean_equally():
    np.testing.assert_allclose(POLE_AXES @ POLE_AXES.T, np.eye(3), atol=1e-12)
    np.testing.assert_allclose(np.degrees(np.arccos(POLE_AXES[:, 2])), 54.7, atol=0.05)


@pytest.mark.parametrize("coil", range(3))
def test_reach_saturation_and_remanence(kind, coil):
    volts = through(0, 8, 0, 0)
    _, field = quiet(kind).advance(np.outer(volts, np.eye(3)[coil]), DT)
    along = field @ POLE_AXES[coil]
    slope = np.diff(along[:400])
    assert 3.5 < np.interp(40, along[:400], volts[:400]) < 4
    assert slope[-1] < slope.max() / 3
    assert 4 < along[-1] < 6


def test_a_strongly_saturating_magnet_reaches_44_mt_all_round(kind):
    magnet = quiet(kind, saturation=2)
    for direction in [*np.eye(3), *-np.eye(3), np.ones(3)]:
        _, field = magnet.advance(np.tile(6 * direction, (20, 1)), DT)
        assert np.linalg.norm(field[-1]) > 44


def test_a_linear_calibration_leaves_about_a_millitesla_of_stray_field(kind):
    magnet = quiet(kind)
    sine = np.sin(np.linspace(0, 2 * np.pi, 400, endpoint=False))
    drive = np.vstack([np.outer(np.tile(sine, 2), 2.8 * axis) for axis in np.eye(3)])
    hall, field = magnet.advance(drive, DT)
    matrix = np.linalg.lstsq(np.c_[field, np.ones(len(field))], hall)[0]
    wanted = np.outer(30 * sine, [1, 0, 0])
    stray = follow_hall(magnet, wanted @ matrix[:3] + matrix[3])[:, 1:]
    assert 0.5 < np.linalg.norm(stray, axis=1).max() < 2


def test_a_straight_line_in_hall_volts_is_an_open_loop_at_the_sample(kind):
    sine = np.sin(np.linspace(0, 2 * np.pi, 400, endpoint=False))
    field = follow_hall(quiet(kind), np.outer(sine, [2.4, -1.2, -1.2]))
    assert 0.5 < np.linalg.norm(field[0] - field[200]) < 4  # both are at zero Hall volts


def test_cross_talk_remembers(kind):
    def probe_b_after(peak):
        hall, _ = quiet(kind).advance(np.outer(through(0, peak, 0, 0), [1, 0, 0]), DT)
        return hall[-1, 1] / HALL_SENSITIVITY

    assert 0.02 < abs(probe_b_after(5) - probe_b_after(-5)) < 2


def test_a_degauss_removes_the_remanence(kind):
    magnet = quiet(kind)
    magnet.advance(np.tile([5.0, -4, 3], (50, 1)), DT)
    phase = np.linspace(0, 1, 8000)
    drive = np.outer(5 * (1 - phase) * np.sin(40 * np.pi * phase), np.ones(3))
    assert abs(magnet.advance(drive, DT)[1][-1]).max() < 0.05


@pytest.mark.parametrize("ticks", [5, 25, 200])
def test_the_sample_period_does_not_change_the_field(kind, ticks):
    corners = np.random.default_rng(1).uniform(-6, 6, (12, 3))
    drive = through(np.zeros(3), *corners, count=2000)
    _, fine = quiet(kind).advance(drive, 1e-4)
    _, coarse = quiet(kind).advance(drive[ticks - 1 :: ticks], ticks * 1e-4)
    assert abs(coarse - fine[ticks - 1 :: ticks]).max() < 0.03


@pytest.mark.parametrize("lag", [0, 2e-3])
def test_a_step_ends_where_a_slow_ramp_does(kind, lag):
    goal = np.array([9.0, -6, 3])
    _, stepped = quiet(kind, lag=lag).advance(np.tile(goal, (500, 1)), 1e-4)
    _, ramped = quiet(kind).advance(through(0 * goal, goal, goal), DT)
    np.testing.assert_allclose(stepped[-1], ramped[-1], atol=0.1)


def test_eddy_currents_delay_a_ramp_by_the_lag(kind):
    drive = np.outer(through(0, 3, count=3000), [1, 0, 0])
    prompt, late = (
        quiet(kind, lag=lag, mismatch=0).advance(drive, 1e-4)[1][:, 0] for lag in (0, 2e-3)
    )
    assert (2500 - np.interp(late[2500], prompt, range(3000))) * 1e-4 == pytest.approx(2e-3, 0.1)


def test_a_seed_fixes_everything_however_the_drive_is_cut(kind):
    drive = np.random.default_rng(2).normal(0, 0.2, (3000, 3)).cumsum(axis=0).clip(-10, 10)
    whole = np.hstack(kind(seed=3).advance(drive, DT))
    magnet = kind(seed=3)
    pieces = [np.hstack(magnet.advance(part, DT)) for part in np.split(drive, [0, 1, 700])]
    np.testing.assert_allclose(np.vstack(pieces), whole, atol=1e-9)
    assert abs(np.hstack(kind(seed=4).advance(drive, DT)) - whole).max() > 0.5


@pytest.mark.parametrize(("dt", "rms"), [(1e-4, 0.1), (2.5e-3, 0.02)])
def test_noise_averages_down(dt, rms):
    magnet = JilesAthertonMagnet()
    hall, field = magnet.advance(np.zeros((5000, 3)), dt)
    assert not magnet.true_field.any()
    np.testing.assert_allclose(field.std(axis=0), rms, rtol=0.05)
    np.testing.assert_allclose(hall.std(axis=0) / HALL_SENSITIVITY, rms, rtol=0.15)


@pytest.mark.parametrize(("drive", "dt"), [([1, 2, 3], DT), ([[np.nan] * 3], DT), ([[0] * 3], 0)])
def test_bad_input_is_refused(drive, dt):
    with pytest.raises(ValueError, match="it must be"):
        JilesAthertonMagnet().advance(drive, dt)


def test_jiles_atherton_solves_its_differential_equation():
    def langevin(h):
        return 1 / np.tanh(h / 2) - 2 / h

    def slope(h, m, sign):
        return max(sign * (langevin(h) - m[0]), 0) / (0.4 / 0.8)

    iron = JilesAtherton(knee=np.full(6, 2.0), coercivity=np.full(6, 0.4))
    here, pinned = 1e-4, [0.0]
    for turn in [5.0, -1.0, 0.7, 0.2, 3.0]:
        sign = np.sign(turn - here)
        pinned = solve_ivp(slope, (here, turn), pinned, args=(sign,), rtol=1e-8).y[:, -1]
        expected = 0.2 * langevin(turn) + 0.8 * pinned[0]
        assert magnetise(iron, np.array([turn]))[0] == pytest.approx(expected, abs=2e-4)
        here = turn


def test_preisach_agrees_with_a_crowd_of_square_loops():
    iron = Preisach(knee=np.full(6, 1.0), coercivity=np.full(6, 0.4))
    random = np.random.default_rng(0)
    share = random.uniform(-1, 1, 400_000)
    centre = 2.6 * share / np.sqrt(1 - share**2)
    half_width = random.gamma(2, 0.4 / 0.85, share.size) / 2
    loops = -np.sign(centre)
    for turn in [3.0, -1.0, 2.0, 0.0, 1.0, 2.5, -4.0, 0.0]:
        loops[turn > centre + half_width] = 1
        loops[turn < centre - half_width] = -1
        expected = 0.15 * turn / np.hypot(turn, 2.6) + 0.85 * loops.mean()
        assert magnetise(iron, np.array([turn]))[0] == pytest.approx(expected, abs=5e-3)


def test_preisach_closes_minor_loops_and_is_no_staircase():
    iron = Preisach(knee=np.full(6, 2.0), coercivity=np.full(6, 0.4))
    at_the_turn = magnetise(iron, through(0, 4, 1))[-1]
    assert magnetise(iron, through(1, 3, 2, 2.5, 1))[-1] == pytest.approx(at_the_turn, abs=1e-12)
    steps = np.diff(magnetise(iron, through(1, 0, count=5000)))
    assert steps.max() < 0
    assert abs(np.diff(steps) / steps[1:]).max() < 0.05


def test_preisach_survives_more_reversals_than_it_remembers():
    iron = Preisach(knee=np.full(6, 2.0), coercivity=np.full(6, 0.4))
    turns = np.linspace(5, 0, 3 * Preisach.DEPTH) * np.resize([1, -1], 3 * Preisach.DEPTH)
    assert abs(magnetise(iron, turns)[-1]) < 1e-3
