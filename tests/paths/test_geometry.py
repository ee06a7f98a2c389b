import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bluesky_hexapole.errors import RefusedError
from bluesky_hexapole.paths import geometry
from bluesky_hexapole.paths.geometry import Pace

DT, ORIGIN, X = 0.0025, (0, 0, 0), (1, 0, 0)
vectors = st.tuples(*[st.floats(-20, 20)] * 3)
directions = vectors.filter(lambda v: np.linalg.norm(v) > 1e-3)


@given(directions, vectors, st.floats(2, 40), st.floats(5, 300), st.integers(1, 4))
def test_a_triangle_keeps_its_rate_and_touches_its_tips(direction, offset, tip, rate, cycles):
    path = geometry.cycled(direction, offset, (0, tip, -tip), cycles, 0, Pace(rate * DT, DT))
    signed = (path.field - offset) @ path.about["direction"]
    phase = np.arange(len(signed)) * DT * rate / tip
    ideal = tip * (abs((phase - 1) % 4 - 2) - 1)
    assert abs(signed - ideal).max() <= rate * DT / 2 + 1e-9
    assert (abs(signed - ideal) > 1e-6).sum() <= 3 * cycles
    assert np.isclose(signed, tip, rtol=0, atol=1e-9).sum() >= cycles
    np.testing.assert_allclose(path.field[[0, -1]], [offset, offset], atol=1e-9)
    np.testing.assert_array_equal(path.labels["branch"][1:], np.sign(np.diff(signed)))


@given(directions, vectors, st.floats(2, 30))
def test_a_circle_is_right_handed_and_closes(normal, offset, radius):
    path = geometry.circle(normal, offset, radius, None, 2, 1, Pace(0.35, DT))
    spokes = path.field - offset
    np.testing.assert_allclose(np.linalg.norm(spokes, axis=1), radius)
    assert (np.cross(spokes[:-1], spokes[1:]) @ normal > 0).all()
    np.testing.assert_allclose(spokes[-1], spokes[0], atol=1e-9)
    assert abs(len(spokes) - 1 - 3 * 2 * np.pi * radius / 0.35) <= 0.5
    assert set(path.labels["cycle"][path.labels["discard"] == 0]) == {1, 2}


@pytest.mark.parametrize(
    ("normal", "start", "first"),
    [((0, 0, 1), None, X), ((-2, 0, 0), None, (0, 1, 0)), ((0, 0, 1), (0, -3, 7), (0, -1, 0))],
)
def test_where_a_circle_starts(normal, start, first):
    path = geometry.circle(normal, ORIGIN, 1, start, 1, 0, Pace(0.1))
    np.testing.assert_allclose(path.field[0], first, atol=1e-12)


def test_fine_ranges_have_their_own_steps_on_both_branches():
    path = geometry.cycled(X, ORIGIN, (4, -4), 1, 0, Pace(2), [(1, 2, 0.5)])
    assert path.field[:, 0] == pytest.approx(
        [4, 2, 1.5, 1, -2 / 3, -7 / 3, -4, -7 / 3, -2 / 3, 1, 1.5, 2, 4]
    )


def test_a_timed_polyline_passes_its_corners_on_time():
    corners = [[0, 0, 0], [1, 0, 0], [1, 0, 0], [1, 2, 0]]
    path = geometry.polyline(corners, [5, 5.1, 5.3, 5.4], Pace(1, DT))
    np.testing.assert_allclose(path.field[[0, 40, 120, 160]], corners, atol=1e-9)
    assert len(path.field) == 161


@given(vectors, vectors, st.integers(1, 30))
def test_a_line_is_straight_and_never_too_fast(start, end, ease):
    start, end = np.array(start), np.array(end)
    steps = np.diff(geometry.line(start, end, 0.25, ease), axis=0)
    np.testing.assert_allclose(steps.sum(axis=0), end - start, atol=1e-9)
    assert np.linalg.norm(steps, axis=1).max() <= 0.25 + 1e-9
    assert np.linalg.norm(steps, axis=1).sum() == pytest.approx(np.linalg.norm(end - start))


@pytest.mark.parametrize(
    ("make", "says"),
    [
        (lambda: geometry.cycled(ORIGIN, ORIGIN, (1, -1), 1, 0, Pace(0.1)), "points nowhere"),
        (lambda: geometry.cycled(X, ORIGIN, (1, -1), 0, 0, Pace(0.1)), "cycles is 0"),
        (lambda: geometry.cycled(X, ORIGIN, (1, -1), 1.5, 0, Pace(0.1)), "cycles is 1.5"),
        (lambda: geometry.cycled(X, ORIGIN, (9, -9), 1, 0, Pace(1e-9, DT)), "limit is 5,000,000"),
        (lambda: geometry.cycled(X, ORIGIN, (9, -9), 1, 0, Pace(1e-5)), "limit is 200,000"),
        (lambda: geometry.cycled(X, ORIGIN, (0.1, -0.1), 1, 0, Pace(0.35, DT)), "at most 40 mT/s"),
        (lambda: geometry.circle(X, ORIGIN, 5, X, 1, 0, Pace(1)), "along the normal"),
        (lambda: geometry.polyline([X, X, X], [0, 2, 1], Pace(1, DT)), "must be after 2 s"),
        (lambda: geometry.polyline([(1, 2)], None, None), "rows of x, y, z"),
    ],
)
def test_refusals(make, says):
    with pytest.raises(RefusedError, match=says):
        make()
