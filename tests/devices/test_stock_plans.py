"""Bluesky's own plans and tools, on the magnet and its axes."""

import numpy as np
import pytest
from bluesky import plan_stubs as bps
from bluesky import plans as bp
from bluesky import preprocessors as bpp
from bluesky.callbacks.best_effort import BestEffortCallback
from bluesky.simulators import check_limits, summarize_plan
from matplotlib import pyplot as plt

from bluesky_hexapole.devices import HallProbes, Hexapole
from bluesky_hexapole.documents import FIELD, stack
from bluesky_hexapole.errors import RefusedError
from bluesky_hexapole.plans import preview
from tests.truth import off_path

PLANS = {
    "count": (lambda d, h: bp.count([*d, h], 2), [(1, 2, 3)] * 2),
    "count of axes": (lambda d, h: bp.count([*d, h.x, h.y, h.theta]), [(1, 2, 3)]),
    "scan": (lambda d, h: bp.scan(d, h.x, -2, 2, 3), [(-2, 2, 3), (0, 2, 3), (2, 2, 3)]),
    "scan with axes": (lambda d, h: bp.scan([*d, h.y], h.x, 0, 2, 2), [(0, 2, 3), (2, 2, 3)]),
    "scan with itself": (lambda d, h: bp.scan([*d, h], h.z, 0, 2, 2), [(1, 2, 0), (1, 2, 2)]),
    "scan of two": (lambda d, h: bp.scan(d, h.x, 0, 4, h.y, 0, 8, 2), [(0, 0, 3), (4, 8, 3)]),
    "list_scan": (lambda d, h: bp.list_scan(d, h, [(1, 0, 0), (0, 5, 0)]), [(1, 0, 0), (0, 5, 0)]),
    "grid_scan": (
        lambda d, h: bp.grid_scan(d, h.x, 0, 3, 2, h.y, 0, 4, 2),
        [(0, 0, 3), (0, 4, 3), (3, 0, 3), (3, 4, 3)],
    ),
    "rel_scan": (lambda d, h: bp.rel_scan(d, h.y, -1, 1, 2), [(1, 1, 3), (1, 3, 3)]),
    "phi": (lambda d, h: bp.scan(d, h.phi, 0, 90, 2), [(5**0.5, 0, 3), (0, 5**0.5, 3)]),
    "along against a bias": (
        lambda d, h: bp.grid_scan(d, h.z, -9, 9, 2, h.along, -8, 8, 2),
        [(-8, 2, -9), (8, 2, -9), (-8, 2, 9), (8, 2, 9)],
    ),
    "along": (lambda d, h: bp.scan(d, h.along, -3, 3, 2), [(-3, 2, 3), (3, 2, 3)]),
}


@pytest.mark.parametrize("name", PLANS)
def test_stock_plans(any_line, name):
    line, (plan, points) = any_line, PLANS[name]
    line.RE(bps.mv(line.hexapole, (1, 2, 3)))
    line.mark()
    line.RE(plan([line.reference], line.hexapole))
    columns = line.columns()
    np.testing.assert_allclose(stack(columns, FIELD), points, atol=0.05)
    seen = stack(columns, ["reference_x", "reference_y", "reference_z"])
    np.testing.assert_allclose(seen, points, atol=0.15)
    home = [(1, 2, 3)] if name == "rel_scan" else []
    assert off_path(line.true_path(), [(1, 2, 3), *points, *home]) < 0.25
    if home:
        assert line.hexapole.setpoint == (1, 2, 3)


@pytest.mark.parametrize("name", ["scan", "grid_scan", "list_scan"])
def test_best_effort_callback(line, name, capsys):
    line.RE(PLANS[name][0]([line.kerr], line.hexapole), BestEffortCallback())
    plt.close("all")
    table = capsys.readouterr().out
    assert "hexapole_x" in table and "kerr" in table and "hall_path" not in table


def test_check_limits_moves_nothing(line):
    h = line.hexapole
    check_limits(bp.grid_scan([], h.x, 0, 20, 2, h.y, 0, 20, 2))
    for plan in (bps.mv(h.x, 35, h.y, 35), bp.scan([], h.z, 0, 60, 3), bps.mv(h, (99, 0, 0))):
        with pytest.raises(RefusedError, match="calibrated range"):
            check_limits(plan)
    assert not line.has_moved()


def test_only_a_preview_judges_each_move_from_where_the_last_one_ends(line):
    """Bluesky shows `check_value` one target at a time, and nothing of the plan."""
    h = line.hexapole
    outwards = [*bps.mv(h.x, 35), *bps.mv(h.y, 35)]
    check_limits(outwards)
    with pytest.raises(RefusedError, match=r"\(35, 35, 0\) mT has a size of 49\.49"):
        preview(outwards, h)
    line.RE(bps.mv(h.x, 35))
    round_the_corner = [*bps.mv(h.x, 0), *bps.mv(h.y, 35)]
    with pytest.raises(RefusedError, match=r"\(35, 35, 0\) mT"):
        check_limits(round_the_corner)
    assert preview(round_the_corner, h).field[-1] == pytest.approx((0, 35, 0))


def test_dry_runs_of_relative_moves_start_from_the_setpoint(line, capsys):
    h = line.hexapole
    line.RE(bps.mv(h, (30, 2, 3)))
    for mover, step in [(h, (1, 0, 0)), (h.cartesian, (1, 0, 0)), (h.x, 1)]:
        twice = bpp.pchain(bps.mvr(mover, step), bps.mvr(mover, step))
        assert preview(twice, h).field[-1] == pytest.approx((32, 2, 3))
    # Bluesky's own dry runs take the magnet itself to be at 0, to which no tuple can be added.
    summarize_plan(bps.mvr(h.cartesian, (1, 0, 0)))
    assert "Field(x=31.0, y=2.0, z=3.0)" in capsys.readouterr().out
    for plan in (bps.mvr(h.cartesian, (20, 0, 0)), bps.mvr(h.x, 20)):
        with pytest.raises(RefusedError, match=r"\(50, 2, 3\) mT"):
            check_limits(plan)


def test_hall_probes_agree_with_the_magnet(line):
    probes = HallProbes(line.ioc.prefix, name="hall")
    probes.wait_for_connection()
    line.RE(bps.mv(line.hexapole, (10, -20, 5)))
    assert probes.get() == pytest.approx(line.hexapole.get_state().hall, abs=0.005)
    assert probes.describe()["hall_a"]["units"] == "V"
    probes.destroy()


def test_a_relative_move_may_be_the_first_thing_asked_of_a_new_connection(line):
    line.RE(bps.mv(line.hexapole, (20, 0, 20)))
    fresh = Hexapole(line.ioc.prefix, name="fresh", calibration=line.calibration)
    try:
        line.RE(bps.mvr(fresh.x, 1, fresh.y, 0))
    finally:
        fresh.destroy()
    assert line.true_path()[-1] == pytest.approx((21, 0, 20), abs=0.15)
