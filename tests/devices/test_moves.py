"""Moves, on both back ends, against the true field."""

import numpy as np
import pint
import pytest
from bluesky import plan_stubs as bps
from bluesky.utils import FailedStatus
from scipy.spatial.transform import Rotation

from bluesky_hexapole.devices import SafeRegion
from bluesky_hexapole.errors import FaultError, RefusedError
from tests.beamline import wait_until
from tests.truth import off_path, straying, turns


def test_a_move_is_a_straight_line(any_line):
    line, here = any_line, np.zeros(3)
    for target in [(10, 0, 5), (-20, 15, 8), (-19, 15, 8), (0, 0, 0)]:
        line.mark()
        line.RE(bps.mv(line.hexapole, target))
        path = line.true_path()
        aside, overshoot = straying(path, here, target)
        assert aside < 0.25 and overshoot < 0.1
        assert line.hexapole.position == pytest.approx(target, abs=0.05)
        assert path[-1] == pytest.approx(target, abs=line.hexapole.uncertainty + 0.05)
        assert line.hexapole.setpoint == target
        here = path[-1]


def test_a_move_keeps_its_rate(line):
    line.RE(bps.mv(line.hexapole.rate, 20))
    line.RE(bps.mv(line.hexapole, (0, 12, 0)))
    truth = line.truth()
    played = truth[(truth["state"] == 1) & (abs(truth["field"][:, 1] - 6) < 5)]
    assert len(played) * line.hexapole.dt == pytest.approx(10 / 20, rel=0.03)


def test_axes_keep_the_other_setpoints_and_move_as_one(any_line):
    line, h = any_line, any_line.hexapole
    line.RE(bps.mv(h.z, 3))
    line.RE(bps.mv(h.x, 6, h.y, -8))
    assert h.setpoint == (6, -8, 3)
    assert off_path(line.true_path(), [(0, 0, 0), (0, 0, 3), (6, -8, 3)]) < 0.25


def test_relative_moves_start_from_the_setpoint(line):
    h = line.hexapole
    line.RE(bps.mv(h, (1, 2, 3)))
    line.RE(bps.mvr(h, (1, 1, 1)))
    line.RE(bps.mvr(h.x, 2))
    line.RE(bps.mvr(h.y, -1, h.z, 1))
    assert h.setpoint == (4, 2, 5)


def test_sets_of_different_axes_join_and_a_new_target_fails_the_old(line):
    h = line.hexapole
    h.rate.put(2)
    along_x, along_y = h.x.set(2), h.y.set(1)
    along_x.wait(10)
    assert not h.moving and h.position == pytest.approx((2, 1, 0), abs=0.05)
    along_y.wait(10)
    overtaken, last = h.set((30, 0, 0), rate=0.1), h.set((2, 0, 0))
    last.wait(10)
    assert "took over" in str(overtaken.exception())


@pytest.mark.parametrize(
    ("target", "says"),
    [
        ((50, 0, 0), r"50 mT; the calibrated range ends at 4\d.* mT. Ask for less"),
        ((30, 30, 0), "size of 42.4"),
        ((1e300, 1e300, 0), "calibrated range"),
        ((np.nan, 0, 0), "finite numbers in mT"),
        ((1, 2), "three numbers in mT"),
        ("123", "numbers in mT"),
        ({"x": np.inf}, "x is inf"),
        ({"x": 1, "theta": 2}, "give some of"),
        ({"magnitude": -1}, "at least 0 mT"),
        (pint.Quantity([1, 0, 0], "T"), "size of 1000 mT"),
        (pint.Quantity([1, 0, 0], "V"), "numbers in mT"),
    ],
)
def test_a_refused_target_changes_nothing(line, target, says):
    line.RE(bps.mv(line.hexapole, (1, 2, 3)))
    line.mark()
    with pytest.raises(RefusedError, match=says):
        line.hexapole.set(target)
    assert line.hexapole.setpoint == (1, 2, 3)
    assert not line.hexapole.moving
    assert not line.has_moved()


def test_quantities_are_converted(line):
    line.hexapole.set(pint.Quantity([0.005, 0, 0], "T")).wait(10)
    assert line.true_path()[-1] == pytest.approx((5, 0, 0), abs=0.1)


def test_an_uncalibrated_magnet_reads_but_does_not_move(line):
    line.hexapole.calibration = None
    with pytest.raises(RefusedError, match=r"no calibration.*calibrate\("):
        line.RE(bps.mv(line.hexapole.x, 1))
    assert np.isnan(line.hexapole.position).all()
    assert np.isfinite(line.hexapole.read()["hexapole_hall_a"]["value"])
    assert "not calibrated" in repr(line.hexapole)


def test_a_stop_holds_the_field_and_fails_the_move(any_line):
    h = any_line.hexapole
    status = h.set((30, 0, 0), rate=0.2)
    wait_until(lambda: h.position.x > 1)
    h.stop()
    assert isinstance(status.exception(), FaultError) and not h.moving
    held = h.position.x
    any_line.RE(bps.mv(h.y, 1))
    assert held < 25
    assert any_line.true_path()[-1] == pytest.approx((held, 1, 0), abs=0.15)


def test_a_failure_is_named_in_the_run_engines_error(line):
    def stopped():
        yield from bps.abs_set(line.hexapole, (30, 0, 0), rate=0.1, group="g")
        yield from bps.stop(line.hexapole)
        yield from bps.wait("g")

    with pytest.raises(FailedStatus, match=r"Stopped\. The field holds"):
        line.RE(stopped())
    line.hexapole.attach(line.RE)
    with pytest.raises(FaultError, match="Stopped"):
        line.RE(stopped())


def test_reversing_in_spherical_coordinates_goes_straight_through_zero(line):
    h = line.hexapole
    line.RE(bps.mv(h.magnitude, 10, h.theta, 0))
    line.RE(bps.mv(h.theta, 180))
    path = line.true_path()
    assert turns(path[:, 2]) == pytest.approx([0, 10, -10], abs=0.15)
    assert abs(path[:, :2]).max() < 0.25


def test_angles_are_numbers_at_zero_field(line):
    h = line.hexapole
    line.RE(bps.mv(h.theta, 45, h.phi, 270))
    assert (h.theta.position, h.phi.position) == (45, 270)
    line.RE(bps.mv(h.magnitude, 8 * np.sqrt(2)))
    assert line.true_path()[-1] == pytest.approx((0, -8, 8), abs=0.15)
    assert h.phi.position == pytest.approx(270, abs=0.5)


def test_fields_are_in_the_sample_frame(line):
    h = line.hexapole
    line.RE(bps.mv(h, (0, 5, 0)))
    h.frame = Rotation.from_euler("z", 90, degrees=True)
    assert h.setpoint == pytest.approx((5, 0, 0))
    line.RE(bps.mv(h.y, 3))
    assert line.true_path()[-1] == pytest.approx((-3, 5, 0), abs=0.15)
    assert h.position == pytest.approx((5, 3, 0), abs=0.05)
    with pytest.raises(RefusedError, match="no rotation"):
        h.frame = np.diag([1, 1, -1])


def test_the_safe_region_refuses_and_lets_the_field_back_in(line):
    h = line.hexapole
    line.RE(bps.mv(h, (0, 0, 12)))
    h.safe_region = SafeRegion(magnitude=10, z=(-1, 2))
    with pytest.raises(RefusedError, match="safe region ends at 10 mT"):
        h.set((8, 8, 0))
    with pytest.raises(RefusedError, match="z runs from -1 to 2 mT"):
        h.z.set(-1.5)
    line.RE(bps.mv(h, (6, 8, 0)))
    assert h.z.limits == (-1, 2)


def test_a_new_calibration_takes_over_the_history(line):
    h = line.hexapole
    for target in [(30, 0, 10), (-12, 5, 0), (0, 0, 0)]:
        line.RE(bps.mv(h, target))
    h.calibration = None
    h.calibration = line.calibration
    assert h.position == pytest.approx(line.true_path()[-1], abs=0.1)
    assert h.uncertainty < 0.15


def test_an_unknown_history_widens_the_uncertainty_until_the_field_has_travelled(line):
    for target in [(30, 0, 10), (0, 0, 0)]:
        line.RE(bps.mv(line.hexapole, target))
    known = line.hexapole.uncertainty
    line.discard_history()
    h = line.hexapole
    assert abs(h.position - line.true_path()[-1]).max() < h.uncertainty
    assert h.uncertainty > 4 * known and "history unknown" in repr(h)
    for target in [(5, 0, 0), (-25, -20, -10), (20, 10, 20)]:
        line.RE(bps.mv(h, target))
        assert abs(line.true_path()[-1] - target).max() < h.uncertainty + 0.03
    assert h.uncertainty < 3 * known


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("rate", 0),
        ("rate", 1e6),
        ("settle_time", -1),
        ("sample_rate", 333),
        ("max_field", 99),
        ("frame_data", "upside down"),
        ("safe_region_data", {"magnitude": 5}),
        ("calibration_data", None),
    ],
)
def test_bad_settings_are_refused(line, setting, value):
    signal = getattr(line.hexapole, setting)
    before = signal.get()
    with pytest.raises(RefusedError, match=setting):
        line.RE(bps.mv(signal, value))
    with pytest.raises(RefusedError, match=setting):
        signal.check_value(value)
    assert signal.get() == before


def test_wh_and_progress(line, capsys):
    fractions = []
    status = line.hexapole.set((10, 0, 0), rate=0.3)
    status.watch(lambda fraction, **_: fractions.append(fraction))
    status.wait(30)
    assert fractions and fractions == sorted(fractions, reverse=True)
    line.hexapole.wh()
    assert "setpoint    (10, 0, 0) mT" in capsys.readouterr().out
