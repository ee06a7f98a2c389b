import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bluesky_hexapole.control.coordinates import Field, Setpoint

X = np.array([1.0, 0, 0])


@given(st.floats(0.5, 40), st.floats(-350, 350), st.floats(-700, 700))
def test_angles_read_back_as_they_were_set(magnitude, theta, phi):
    aim = Setpoint().moved({"magnitude": magnitude, "theta": theta, "phi": phi}, X)
    again = aim.at(np.array(aim.field), floor=1e-6)
    assert np.linalg.norm(aim.field) == pytest.approx(magnitude)
    assert (again.theta, again.phi) == pytest.approx((theta, phi), abs=1e-3)


def test_angles_outlive_zero_field():
    aim = Setpoint().moved({"magnitude": 10, "theta": 30, "phi": 200}, X)
    back = aim.moved((0, 0, 0), X).moved({"magnitude": 10}, X)
    assert back == aim


def test_the_signed_axis_keeps_the_field_across_it():
    aim = Setpoint().moved((3, 4, 5), X).moved({"along": -10}, np.array([0.6, 0.8, 0]))
    assert aim.field == pytest.approx((-6, -8, 5))


def test_fields_add_as_vectors():
    assert Field(1, 2, 3) + np.array([1, 1, 1]) == (2, 3, 4)
    assert Field(1, 2, 3) + {"y": 5} == (1, 7, 3)
