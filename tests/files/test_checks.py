from dataclasses import replace

import numpy as np
import pint
import pytest
from scipy.spatial.transform import Rotation

from bluesky_hexapole import Recording, fit
from bluesky_hexapole.calibration.checks import check_recording
from bluesky_hexapole.errors import DataError
from bluesky_hexapole.paths.training import along, fibonacci_directions
from tests.files.recordings import changed, good, record, wandering_drive

ALL, MIDDLE = slice(None), slice(3000, 3800)


def noise(size):
    return lambda values: np.random.default_rng(0).normal(0, size, values.shape)


def stepped(points, **magnet):
    return record(np.repeat(points, 10, axis=0), 0.005, slice(9, None, 10), **magnet)


def quantised(values, bits):
    step = abs(values).max() / 2 ** (bits - 1)
    return np.round(values / step) * step


def with_holds():
    drive, corner = wandering_drive()[:3000], np.full(3, 5.0)
    hold = np.ones((20_000, 1))
    return record(
        np.vstack([0 * hold * corner, drive, along([drive[-1], corner], 0.03), hold * corner])
    )


def triangles(directions, **magnet):
    tips = [size * sign * way for way in directions for size in (2, 4) for sign in (0, 1, -1, 0)]
    return record(along(tips, 0.05), **magnet)


QUIET = {"noise": 0, "reference_noise": 0}
GOOD = {
    "wander": good,
    "no noise": lambda: record(wandering_drive(), **QUIET),
    "noisy": lambda: record(wandering_drive(), noise=2, reference_noise=2),
    "saturated": lambda: record(2.5 * wandering_drive(), saturation=3),
    "hard iron": lambda: record(wandering_drive(), coercivity=0.9),
    "drive held at its limit": lambda: record(np.clip(2 * wandering_drive(), -4, 4), **QUIET),
    "long holds": with_holds,
    "sparse steps": lambda: stepped(np.random.default_rng(0).uniform(-4, 4, (200, 3))),
    "grid": lambda: stepped(np.mgrid[-4:4:6j, -4:4:6j, -4:4:6j].reshape(3, -1).T, **QUIET),
    "triangles": lambda: triangles(fibonacci_directions(12)),
    "one coil at a time": lambda: triangles(np.eye(3), **QUIET),
    "sudden steps": lambda: record(
        np.repeat(np.random.default_rng(0).uniform(-4, 4, (60, 3)), 100, axis=0), 0.0005
    ),
}


@pytest.mark.parametrize("name", GOOD)
def test_good_data_passes_at_any_gain_offset_and_resolution(name):
    recording = GOOD[name]()
    assert check_recording(recording) is None
    for bits in (8, 12):
        hall = quantised(recording.hall, bits) * [1e-3, -50, 1] + 2.5
        coarse = replace(recording, hall=hall, field=quantised(recording.field, bits))
        assert check_recording(coarse) is None


def flattened(recording, weights):
    return record(recording.drive * weights)


def retimed(recording, sample, step):
    time = recording.time.copy()
    time[sample] = time[sample - 1] + step
    return replace(recording, time=time)


TURN = Rotation.from_euler("x", 20, degrees=True)
BAD = {
    "too few samples: 50": lambda r: Recording(r.time[:50], r.hall[:50], r.field[:50]),
    "hall_b is NaN .* first at sample 70": lambda r: changed(r, "hall", 70, 1, np.nan),
    "drive_c is NaN or infinite": lambda r: changed(r, "drive", 70, 2, np.inf),
    "runs backwards at sample 90": lambda r: retimed(r, 90, -1),
    "stands still at sample 90": lambda r: retimed(r, 90, 0),
    "only a line": lambda r: flattened(r, [1, 0, 0]),
    "only a plane": lambda r: flattened(r, [1, 1, 0]),
    r"plane normal to \(0.0, 0.0, 1.0\)": lambda r: changed(r, "field", ALL, 2, noise(0.02)),
    "hall_b does not follow .* dead": lambda r: changed(r, "hall", ALL, 1, noise(0.002)),
    "hall_c does not follow .* dead": lambda r: changed(r, "hall", ALL, 2, 2.5),
    "drive_a does not follow": lambda r: changed(r, "drive", ALL, 0, 0),
    "reference probe was not in place": lambda r: changed(r, "field", ALL, ALL, noise(0.02)),
    "hall_a is clipped at 2.5 V": lambda r: changed(r, "hall", ALL, 0, lambda v: v.clip(max=2.5)),
    "field_y is clipped at -25 mT": lambda r: changed(r, "field", ALL, 1, lambda v: v.clip(-25)),
    "hall_c is clipped": lambda r: changed(
        r, "hall", ALL, 2, lambda v: v.clip(max=2) + noise(0.002)(v)
    ),
    r"samples 30\d\d to 37\d\d.* dead": lambda r: changed(r, "hall", MIDDLE, 0, noise(0.002)),
    r"samples 30\d\d to 37\d\d.* in place": lambda r: changed(r, "field", MIDDLE, ALL, noise(0.02)),
    r"samples 3\d+ to 3\d+.* clipped": lambda r: changed(
        r, "hall", MIDDLE, ALL, lambda v: v.clip(-1, 1)
    ),
    "in place": lambda r: changed(r, "field", slice(4000, None), ALL, TURN.apply),
    "samples 500 to 500": lambda r: changed(r, "field", 500, 0, 99),
    r"field_z is 9.9e\+37 at sample 12": lambda r: changed(r, "field", 12, 2, 9.9e37),
    "tesla": lambda r: replace(r, field=r.field / 1000),
    "µT": lambda r: replace(r, field=r.field * 1000),
    "field_x .* different units": lambda r: changed(r, "field", ALL, 0, lambda v: 10 * v),
    "mV": lambda r: replace(r, drive=r.drive * 1000),
}


@pytest.mark.parametrize("gain", [1, -1e-3])
@pytest.mark.parametrize("reason", BAD)
def test_bad_data_is_refused_with_its_reason(reason, gain):
    recording = BAD[reason](good())
    with pytest.raises(DataError, match=reason.replace("2.5 V", f"{2.5 * gain} V")):
        fit(replace(recording, hall=gain * recording.hall))


@pytest.mark.parametrize("share", [0.03, 0.3, 0.5, 0.7, 0.95])
@pytest.mark.parametrize(("name", "axes"), [("hall", 1), ("field", 2), ("field", ALL)])
def test_a_probe_lost_for_any_share_of_the_time_is_caught(name, axes, share):
    rows = slice(round(7900 * (1 - share)), 7900)
    with pytest.raises(DataError, match=r"dead|not in place"):
        check_recording(changed(good(), name, rows, axes, noise(0.002)))


def test_shapes_and_indices_are_checked_on_construction():
    time, rows = np.arange(5), np.zeros((5, 3))
    with pytest.raises(DataError, match=r"field has the shape \(3, 5\).*\(5, 3\)"):
        Recording(time, rows, rows.T)
    with pytest.raises(DataError, match="from 0 to 4"):
        Recording(time, rows, rows, degaussed=[5])
    with pytest.raises(DataError, match="give numbers in V"):
        Recording(time, "volts", rows)


def test_quantities_are_converted():
    recording = Recording([0], [[1, 2, 3]], pint.Quantity([[0.01, 0, 0]], "T"))
    assert recording.field.tolist() == [[10, 0, 0]]
    listed = Recording([0], [[1, 2, 3]], [pint.Quantity([0.01, 0, 0], "T")])
    assert listed.field.tolist() == [[10, 0, 0]]
