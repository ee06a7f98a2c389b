"""Scans, loops and series."""

import json
import time

import numpy as np
import pandas as pd
import pytest
from bluesky import plan_stubs as bps
from bluesky.simulators import check_limits, summarize_plan
from ophyd import Signal
from ophyd.sim import det

from bluesky_hexapole import plans
from bluesky_hexapole.documents import FIELD, WANTED, stack
from bluesky_hexapole.errors import RefusedError
from tests.truth import off_path, turns

X, Z = (1, 0, 0), (0, 0, 1)
either_way = pytest.mark.parametrize("step", [None, 4], ids=["swept", "stepped"])


def test_radial_scan(any_line):
    line = any_line
    (uid,) = line.RE(plans.radial_scan([det], line.hexapole, (0, 2, 0), -6, 6, 7, md={"who": "A"}))
    columns, (start,) = line.columns(), line.of_kind("start")
    np.testing.assert_allclose(columns["signed_field"], np.linspace(-6, 6, 7), atol=0.05)
    assert turns(line.true_path()[:, 1]) == pytest.approx([0, -6, 6], abs=0.15)
    assert (start["uid"], start["who"], start["plan_name"]) == (uid, "A", "radial_scan")
    assert (start["num_points"], start["num_intervals"], start["detectors"]) == (7, 6, ["det"])
    assert start["hints"]["dimensions"] == [(["hexapole_signed_field"], "primary")]


def test_circular_scan(any_line):
    any_line.RE(plans.circular_scan([], any_line.hexapole, Z, 5, 5, offset=(0, 0, 1)))
    points = [(5, 0, 1), (0, 5, 1), (-5, 0, 1), (0, -5, 1), (5, 0, 1)]
    np.testing.assert_allclose(stack(any_line.columns(), FIELD), points, atol=0.05)
    assert any_line.columns()["angle"] == pytest.approx([0, 90, 180, 270, 360])


@either_way
def test_a_loop_with_bias_and_a_discarded_cycle(any_line, step):
    line = any_line
    line.RE(plans.hysteresis_loop([], line.hexapole, X, 8, bias=Z, discard=1, step=step))
    columns, path = line.columns(), line.true_path()
    assert turns(path[:, 0]) == pytest.approx([0, 8, -8, 8, -8, 8], abs=0.25)
    assert off_path(path, [(0, 0, 0), (8, 0, 1), (-8, 0, 1)]) < 0.3
    counts = columns["discard"] == 0
    assert set(columns["cycle"][counts]) == {1}
    rising = np.diff(columns["signed_field"][counts]) > 0
    assert np.mean(rising == (columns["branch"][counts][1:] > 0)) > 0.98
    if step:
        assert columns["wanted_x"].tolist() == [8, 4, 0, -4, -8, -4, 0, 4, 8]


def test_a_sweep_slows_down_in_its_fine_ranges(line):
    line.RE(plans.hysteresis_loop([], line.hexapole, X, 20, rate=100, fine=[(10, 14, 10)]))
    columns = line.columns()
    wanted = columns["wanted_x"][columns["lead_in"] == 0]
    assert (abs(wanted - 12) < 2).sum() == pytest.approx(2 * 4 / 10 * 400, abs=2)
    assert len(wanted) == pytest.approx((72 / 100 + 8 / 10) * 400, abs=1)


@either_way
def test_minor_loops_saturate_before_each(line, step):
    line.RE(plans.minor_loops([], line.hexapole, X, 20, [(-8, 4), (-4, 8)], cycles=2, step=step))
    expected = [0, 20, -8, 4, -8, 4, -8, 20, -4, 8, -4, 8, -4]
    assert turns(line.true_path()[:, 0]) == pytest.approx(expected, abs=0.25)
    columns = line.columns()
    second = columns["signed_field"][(columns["loop"] == 1) & (columns["discard"] == 0)]
    assert (second.min(), second.max()) == pytest.approx((-4, 8), abs=0.3)


@either_way
def test_reversal_curves_are_measured_on_the_way_back(line, step):
    line.RE(plans.reversal_curves([], line.hexapole, X, -16, [0, 8], step=step))
    assert turns(line.true_path()[:, 0]) == pytest.approx([0, -16, 0, -16, 8, -16], abs=0.25)
    columns = line.columns()
    assert set(columns["branch"][columns["discard"] == 0]) == {-1}
    if step:
        assert columns["wanted_x"].tolist() == [0, -4, -8, -12, -16, 8, 4, 0, -4, -8, -12, -16]


@either_way
def test_a_series_restarts_at_an_index(line, step):
    line.RE(plans.angular_loops([], line.hexapole, [0, 90, 180], 8, first=1, step=step))
    columns, (start,) = line.columns(), line.of_kind("start")
    assert [(loop["loop"], loop["angle"]) for loop in start["field_path"]["loops"]] == [
        (1, 90),
        (2, 180),
    ]
    first = stack(columns, WANTED)[(columns["loop"] == 1) & (columns["discard"] == 0)]
    assert np.ptp(first, axis=0) == pytest.approx((0, 16, 0), abs=0.4)
    assert line.true_path()[-1] == pytest.approx((-8, 0, 0), abs=0.15)


def test_series_over_amplitudes_biases_and_the_sphere(line):
    h = line.hexapole
    line.RE(plans.loop_series([], h, X, [5, 10], bias=[(0, 0, 0), (0, 0, 2)]))
    assert turns(line.true_path()[:, 0]) == pytest.approx([0, 5, -5, 10, -10, 10], abs=0.25)
    assert h.position == pytest.approx((10, 0, 2), abs=0.05)
    line.RE(plans.sphere_loops([], h, 6, 5))
    directions = [loop["direction"] for loop in line.of_kind("start")[-1]["field_path"]["loops"]]
    assert len(directions) == 6 and abs(np.mean(directions, axis=0)).max() < 0.15


def test_a_series_is_checked_whole_before_its_first_loop(line):
    with pytest.raises(RefusedError, match="calibrated range"):
        line.RE(plans.loop_series([], line.hexapole, X, [5, 10, 60]))
    with pytest.raises(RefusedError, match="bias has 2 values; give one, or all 3"):
        line.RE(plans.loop_series([], line.hexapole, X, [5, 6, 7], bias=[X, Z]))
    assert not line.has_moved()


def test_per_step_flips_the_polarisation_at_each_point(line):
    polarisation = Signal(name="polarisation", value=1.0)

    def both_helicities(detectors, step, pos_cache):
        yield from bps.move_per_step(step, pos_cache)
        for helicity in (1.0, -1.0):
            yield from bps.mv(polarisation, helicity)
            yield from bps.trigger_and_read([*detectors, *step, polarisation])

    line.RE(plans.radial_scan([det], line.hexapole, X, 0, 4, 2, per_step=both_helicities))
    assert line.columns()["polarisation"].tolist() == [1, -1, 1, -1]
    assert line.columns()["wanted_x"].tolist() == [0, 0, 4, 4]


def test_a_plans_rate_and_settle_time_apply_to_it_alone(line):
    began = time.monotonic()
    line.RE(plans.radial_scan([], line.hexapole, X, 0, 10, 2, rate=10, settle=0.2))
    assert time.monotonic() - began > 0.4
    assert (line.truth()["state"] == 1).sum() > 400
    assert (line.hexapole.rate.get(), line.hexapole.settle_time.get()) == (100, 0)


POINTS = [[0, 0, 0], [2, 0, 1], [4, -1, 2]]
TIMED = [[time, *point] for time, point in zip([0, 0.25, 0.5], POINTS, strict=True)]
SHUFFLED = {"z": [0, 1, 2], "x": [0, 2, 4], "y": [0, 0, -1], "time": [0, 0.25, 0.5]}


def with_units(table, **units):
    table.attrs["units"] = units
    return table


@pytest.mark.parametrize(
    ("table", "rows"),
    [
        (SHUFFLED, TIMED),
        (pd.DataFrame(SHUFFLED).assign(name="a"), TIMED),
        (pd.DataFrame(SHUFFLED).set_index("time"), TIMED),
        (pd.DataFrame(SHUFFLED).to_records(index=False), TIMED),
        (pd.DataFrame({"Bz (G)": [0, 10, 20], "By [mT]": [0, 0, -1], "Bx_G": [0, 20, 40]}), POINTS),
        (with_units(pd.DataFrame(SHUFFLED).assign(time=[0, 250, 500]), time="ms"), TIMED),
    ],
)
def test_a_tables_columns_are_followed_by_name_and_unit(line, table, rows):
    line.RE(plans.follow_path([], line.hexapole, table, rate=50))
    assert off_path(line.true_path(), np.array(POINTS, float)) < 0.3
    assert line.hexapole.position == pytest.approx(POINTS[-1], abs=0.05)
    stored = json.loads(json.dumps(line.of_kind("start")[0]))["plan_args"]["path"]
    assert stored == rows


def test_a_table_with_numbered_columns_is_followed_by_position(line):
    line.RE(plans.follow_path([], line.hexapole, pd.DataFrame(TIMED)))
    assert line.hexapole.position == pytest.approx(POINTS[-1], abs=0.05)


def test_a_table_that_is_not_a_path_is_refused(line):
    for table, reason in [
        (pd.DataFrame(POINTS, columns=["r", "theta", "phi"]), "no column field_x, only 'r'"),
        (SHUFFLED | {"x": [0, 1]}, r"'field_x': \(2,\)"),
        (SHUFFLED | {"x": [0, 1, np.nan]}, "column 'x' is .* finite numbers in mT"),
        (SHUFFLED | {"time": [0, 2, 1]}, "from 2 s to 1 s"),
        ({f"{axis} (mm)": [0, 1] for axis in "xyz"}, "'mm'. Give one of .* in the column's name"),
    ]:
        with pytest.raises(RefusedError, match=reason):
            line.RE(plans.follow_path([], line.hexapole, table))
    assert not line.has_moved()


DRY_RUNS = {
    "calibrate": lambda line, a: plans.calibrate(line.hexapole, line.reference),
    "degauss": lambda line, a: plans.degauss(line.hexapole),
    "radial_sweep": lambda line, a: plans.radial_sweep([line.kerr], line.hexapole, X, a),
    "circular_sweep": lambda line, a: plans.circular_sweep([], line.hexapole, Z, a),
    "radial_scan": lambda line, a: plans.radial_scan([det], line.hexapole, X, 0, a, 3),
    "circular_scan": lambda line, a: plans.circular_scan([det], line.hexapole, Z, a, 5),
    "hysteresis_loop": lambda line, a: plans.hysteresis_loop([], line.hexapole, X, a, step=5),
    "minor_loops": lambda line, a: plans.minor_loops([], line.hexapole, X, a, [(0, 5)]),
    "reversal_curves": lambda line, a: plans.reversal_curves([], line.hexapole, X, a, [0]),
    "loop_series": lambda line, a: plans.loop_series([], line.hexapole, X, [5, a]),
    "angular_loops": lambda line, a: plans.angular_loops([], line.hexapole, [0, 45], a),
    "sphere_loops": lambda line, a: plans.sphere_loops([], line.hexapole, 3, a),
    "follow_path": lambda line, a: plans.follow_path([], line.hexapole, [X, (0, a, 0)]),
    "hold_field": lambda line, a: plans.hold_field(line.hexapole, (a, 0, 0), duration=1),
}


def test_dry_runs_change_nothing_and_find_what_is_out_of_range(line, capsys):
    for name, plan in DRY_RUNS.items():
        summarize_plan(plan(line, 10))
        assert "hexapole -> " in capsys.readouterr().out, name
        check_limits(plan(line, 10))
        if name not in ("calibrate", "degauss"):
            with pytest.raises(RefusedError, match="calibrated range"):
                check_limits(plan(line, 60))
    assert line.hexapole.calibration is line.calibration
    assert not line.has_moved()
