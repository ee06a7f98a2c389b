import math

import bluesky.plans as bp
import numpy as np
import pytest

from bluesky_hexapole.callbacks import LiveField, LiveLoop, analyse_loop, analyse_loops
from bluesky_hexapole.catalog import open_catalog, read_run
from bluesky_hexapole.plans import angular_loops, hysteresis_loop, radial_sweep
from tests.callbacks.synthetic import feed

SWITCHING = 12.0  # mT: the simulated film's, along x


def drawn(callback):
    assert callback.figure.axes[0].lines
    assert callback.error is None
    return [line.get_xydata() for axes in callback.figure.axes for line in axes.lines]


@pytest.mark.parametrize(
    ("plan", "options"),
    [
        (radial_sweep, {"cycles": 3}),
        (hysteresis_loop, {}),
        (hysteresis_loop, {"step": 4, "fine": [(-13, -11, 0.25), (11, 13, 0.25)]}),
    ],
    ids=["three cycles", "one cycle", "stepped"],
)
def test_the_switching_field_is_recovered_and_replay_looks_the_same(line, tmp_path, plan, options):
    live = [LiveLoop("kerr"), LiveField()]
    with open_catalog(tmp_path) as db:
        measure = plan([line.kerr], line.hexapole, direction=(1, 0, 0), amplitude=20, **options)
        line.RE(measure, [db.insert, *live])
        loop = analyse_loop(read_run(db[-1]), "kerr")
        replayed = [feed(each, db[-1].documents()) for each in (LiveLoop("kerr"), LiveField())]
    assert loop.coercive_field.value == pytest.approx(SWITCHING, rel=0.01)
    assert loop.shift.value == pytest.approx(0, abs=0.01 * SWITCHING)
    assert loop.remanence.value == pytest.approx(1, abs=0.03)
    assert abs(loop.coercive_field.value - SWITCHING) < 3 * loop.coercive_field.error
    for first, second in zip(live, replayed, strict=True):
        for points, again in zip(drawn(first), drawn(second), strict=True):
            np.testing.assert_array_equal(points, again)


def test_loops_over_angles_follow_kondorskys_law(line):
    angles = [0, 45, 90, 210]
    line.RE(angular_loops([line.kerr], line.hexapole, angles, 30))
    loops = analyse_loops(line.columns(), "kerr")
    assert not loops.pop(2).switches
    for index, loop in loops.items():
        expected = SWITCHING / abs(math.cos(math.radians(angles[index])))
        assert loop.coercive_field.value == pytest.approx(expected, rel=0.01)


def test_a_stock_scan_is_plotted_against_the_component_that_moves(line):
    live, misspelt = LiveLoop("kerr"), LiveLoop("ker")
    line.RE(bp.scan([line.kerr], line.hexapole.y, -4, 4, 3), [live, misspelt])
    assert live.figure.axes[0].get_xlabel() == "field_y (mT)"
    np.testing.assert_allclose(drawn(live)[0][:, 0], [-4, 0, 4], atol=0.2)
    assert misspelt.error
    assert line.of_kind("stop")[-1]["exit_status"] == "success"
