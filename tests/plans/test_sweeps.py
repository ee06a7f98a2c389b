import numpy as np
import pytest
from bluesky import plan_stubs as bps
from bluesky.callbacks.best_effort import BestEffortCallback
from ophyd.sim import MockFlyer, det, motor
from scipy.spatial.transform import Rotation

from bluesky_hexapole import fit
from bluesky_hexapole.documents import FIELD, WANTED, stack
from bluesky_hexapole.errors import RefusedError
from bluesky_hexapole.plans import (
    calibrate,
    circular_sweep,
    degauss,
    follow_path,
    hold_field,
    hysteresis_loop,
    radial_scan,
    radial_sweep,
)
from bluesky_hexapole.recorded import to_recording
from tests.truth import off_path, turns

REFERENCE = ["reference_x", "reference_y", "reference_z"]
X, Z = (1, 0, 0), (0, 0, 1)


def error(columns, cycle):
    return abs(stack(columns, REFERENCE) - stack(columns, WANTED))[columns["cycle"] == cycle].mean()


@pytest.mark.parametrize("magnet", ["jiles-atherton", "preisach"])
def test_from_an_unknown_magnet_to_true_sweeps_that_outlast_drift(own_line, magnet):
    line = own_line(None, magnet=magnet, seed=11)
    line.calibrate()
    h, watched = line.hexapole, [line.reference]
    assert h.calibration.max_field >= 40
    for gains in [(1, 1, 1), (1.03, 0.97, 1.03), (0.97, 1.03, 0.97)]:
        for coil, gain in zip("ABC", gains, strict=True):
            line.ioc.put(f"Sim:Gain:{coil}", gain)
        for plan in (
            radial_sweep(watched, h, X, 30, cycles=5),
            circular_sweep(watched, h, Z, 20, cycles=5),
        ):
            line.RE(plan)
            assert error(line.columns(), 0 if gains == (1, 1, 1) else 4) < 0.06


def test_a_radial_sweep_follows_its_path_with_no_gap(any_line):
    line, offset = any_line, np.array([2, 0, 5])
    line.RE(radial_sweep([line.reference], line.hexapole, (0, 3, 0), 12, offset=offset, cycles=2))
    columns, path = line.columns(), line.true_path()
    assert turns(path[:, 1]) == pytest.approx([0, 12, -12, 12, -12, 0], abs=0.25)
    assert off_path(path, [(0, 0, 0), offset, (2, 12, 5), (2, -12, 5)]) < 0.3
    assert path[-1] == pytest.approx(offset, abs=0.15)
    assert line.hexapole.setpoint == pytest.approx(offset)
    lead_in = columns["lead_in"] == 1
    assert off_path(stack(columns, WANTED)[lead_in], [(0, 0, 0), offset]) < 0.06
    assert set(columns["cycle"][lead_in]) == {-1} and set(columns["cycle"][~lead_in]) == {0, 1}
    np.testing.assert_allclose(np.diff(columns["time"][~lead_in]), line.hexapole.dt, rtol=1e-3)
    np.testing.assert_allclose(columns["signed_field"], columns["field_y"])
    # One pole stands biased here, and Jiles-Atherton iron then creeps from cycle to cycle.
    assert error(columns, 0) < 0.06 and error(columns, 1) < 0.1


def test_a_circle_turns_right_handed_at_its_rate(line):
    plan = circular_sweep([line.reference], line.hexapole, Z, 20, offset=(0, 0, 5), rate=70)
    line.RE(plan)
    columns = line.columns()
    on_path = columns["lead_in"] == 0
    time = columns["time"][on_path] - columns["time"][on_path][0] + line.hexapole.dt / 2
    ideal = np.column_stack([20 * np.cos(3.5 * time), 20 * np.sin(3.5 * time), 5 + 0 * time])
    assert abs(stack(columns, REFERENCE)[on_path] - ideal).mean() < 0.06
    assert columns["angle"][-1] == pytest.approx(360, abs=1)


def test_a_sine_has_the_period_of_the_triangle(line):
    line.RE(radial_sweep([line.reference], line.hexapole, X, 30, shape="sine", rate=120))
    columns = line.columns()
    on_path = columns["lead_in"] == 0
    ideal = 30 * np.sin(2 * np.pi * (np.arange(400) + 0.5) / 400)
    assert abs(columns["reference_x"][on_path] - ideal).mean() < 0.1


def test_ten_kilohertz(line):
    line.hexapole.sample_rate.put(10_000)
    line.RE(radial_sweep([], line.hexapole, X, 14, cycles=2))
    columns = line.columns()
    assert (columns["lead_in"] == 0).sum() == 8000
    assert turns(line.true_path()[:, 0]) == pytest.approx([0, 14, -14, 14, -14, 0], abs=0.25)
    line.hexapole.calibration = line.calibration  # which replays the history
    line.RE(bps.mv(line.hexapole, (0, 5, 0)))
    assert line.true_path()[-1] == pytest.approx((0, 5, 0), abs=0.2)


def test_a_sweep_in_the_sample_frame(line):
    line.hexapole.frame = Rotation.from_euler("y", -90, degrees=True)
    line.RE(radial_sweep([], line.hexapole, X, 10))
    assert turns(line.true_path()[:, 2]) == pytest.approx([0, 10, -10, 0], abs=0.25)
    assert abs(stack(line.columns(), FIELD) - stack(line.columns(), WANTED)).mean() < 0.06


def test_flyers_fly_along_and_other_detectors_are_refused(line, capsys):
    flyer = MockFlyer("flyer", det, motor, 0, 1, 3)
    line.RE(radial_sweep([flyer, line.kerr], line.hexapole, X, 20), BestEffortCallback())
    assert {doc["name"] for doc in line.of_kind("descriptor")} == {"primary", "flyer"}
    assert np.ptp(line.columns()["kerr"]) > 1.8
    assert "seq_num" not in capsys.readouterr().out
    with pytest.raises(RefusedError, match="not sampled on the magnet's clock"):
        line.RE(radial_sweep([det], line.hexapole, X, 20))


def test_any_path_from_a_file_or_an_array(line, tmp_path):
    corners = [(0, 0, 0), (5, 0, 0), (5, 0, 0), (5, -8, 2)]
    file = tmp_path / "path.csv"
    file.write_text(
        "Time (ms);Bx (G);By (G);Bz (G)\n0;0;0;0\n100;50;0;0\n300;50;0;0\n500;50;-80;20\n"
    )
    line.RE(follow_path([], line.hexapole, file))
    assert (line.columns()["lead_in"] == 0).sum() == 200
    line.RE(follow_path([], line.hexapole, corners[::-1], rate=50))
    line.RE(follow_path([det], line.hexapole, corners, stepped=True))
    np.testing.assert_allclose(stack(line.columns(), FIELD), corners, atol=0.05)
    assert off_path(line.true_path(), corners) < 0.3
    with pytest.raises(RefusedError, match="at most 1000 mT/s"):
        line.RE(follow_path([], line.hexapole, [(0, 0, 0, 0), (0.001, 30, 0, 0)]))


@pytest.mark.parametrize(
    ("plan", "says"),
    [
        (lambda h: radial_sweep([], h, X, 30, offset=(0, 35, 0)), "calibrated range"),
        (lambda h: circular_sweep([], h, Z, 20, offset=(-25, 0, 0)), "calibrated range"),
        (lambda h: radial_scan([], h, X, 0, 50, 6), "calibrated range"),
        (lambda h: radial_sweep(det, h, X, 5), "detectors is 'det'; give a list"),
        (lambda h: radial_sweep([], h.x, X, 5), "give the Hexapole itself"),
        (lambda h: radial_sweep([], h, X, 5, md="Co"), "md is 'Co'; give a dict"),
        (lambda h: calibrate(h, None), "give a ReferenceProbe"),
        (lambda h: calibrate(h, h), "reference is 'hexapole'; give a ReferenceProbe"),
        (lambda h: calibrate(h.x, h), "give the Hexapole itself"),
        (lambda h: hold_field(h, X, 0.2), "plan is 0.2"),
        (lambda h: radial_sweep([], h, X, -5), "amplitude is -5 mT"),
        (lambda h: radial_sweep([], h, X, 5, rate=0), "rate is 0 mT/s"),
        (lambda h: radial_sweep([], h, X, 5, shape="square"), "'triangle' or 'sine'"),
        (lambda h: radial_sweep([], h, X, 30, cycles=10**9), "from 1 to 100,000"),
        (lambda h: radial_sweep([], h, X, 30, cycles=50_000), "limit is 5,000,000"),
        (lambda h: hysteresis_loop([], h, X, 5, settle=1), "give a step"),
    ],
)
def test_a_bad_plan_is_refused_before_it_opens_a_run(line, plan, says):
    with pytest.raises(RefusedError, match=says):
        line.RE(plan(line.hexapole))
    assert not line.documents
    assert not line.has_moved()


def test_a_circle_whose_ends_are_safe_but_whose_path_is_not(line):
    line.hexapole.safe_region = {"y": (-5, 5)}
    with pytest.raises(RefusedError, match="y runs from -5 to 5 mT"):
        line.RE(circular_sweep([], line.hexapole, Z, 10))
    assert not line.has_moved()


def test_the_papers_models_drive_the_plans_too(line, calibration_run):
    recording = to_recording(calibration_run.columns, "reference")
    errors = {}
    for model, options in [("linear", {}), ("p", {"steps": 300}), ("pdh", {"steps": 600})]:
        line.hexapole.calibration = fit(recording, model, **options)
        line.RE(degauss(line.hexapole))
        line.RE(radial_sweep([line.reference], line.hexapole, X, 25, cycles=2))
        errors[model] = error(line.columns(), 1)
        line.RE(bps.mv(line.hexapole, (5, -10, 3)))
        line.RE(radial_scan([], line.hexapole, Z, -5, 5, 3))
        assert line.true_path()[-1] == pytest.approx((0, 0, 5), abs=2)
    assert errors["pdh"] < errors["linear"] < 1 and errors["p"] < 1
