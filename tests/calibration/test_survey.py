"""The survey of a magnet about which nothing is known, and the paths that it plays."""

import numpy as np
import pytest

from bluesky_hexapole.diagnostics.survey import PEAK_RATE, USUAL_RATE
from bluesky_hexapole.errors import FaultError
from bluesky_hexapole.paths import training
from tests.calibration.magnets import BoucWenMagnet, PlayMagnet
from tests.calibration.rig import DT, Rig


class Faulty(PlayMagnet):
    """Each coil, Hall probe and axis of the reference probe has a gain. Its noise stays."""

    def __init__(self, coils=1, probes=1, reference=1):
        super().__init__()
        self.gains = coils, probes, reference

    def advance(self, drive, dt):
        coils, probes, reference = self.gains
        hall, field = super().advance(drive * coils, dt)
        noise = self.random.normal(size=(2, *hall.shape))
        return hall * probes + 0.01 * noise[0], field * reference + 0.05 * noise[1]


def reached(recording):
    return training.enclosed_radius(training.outermost(recording.field))


def test_a_survey_fills_the_range_in_a_minute_and_keeps_its_bounds(magnet):
    recording = magnet.recording
    assert 40 <= magnet.memory.max_field < 45
    assert sum(len(stage.drive) for stage in magnet.rig.stages) * DT == pytest.approx(60, abs=0.1)
    assert abs(recording.drive).max() <= 10
    assert not magnet.rig.stages[-1].drive[-1].any()
    rates = np.linalg.norm(recording.field[8:] - recording.field[:-8], axis=1) / (8 * DT)
    assert rates.max() < 1.25 * PEAK_RATE * USUAL_RATE
    assert abs(recording.field[recording.degaussed[0] :][:100].mean(axis=0)).max() < 0.15


def test_a_small_range_is_not_overshot_by_much():
    rig = Rig(BoucWenMagnet())
    assert reached(rig.survey(max_field=10, duration=15)) >= 10
    assert rig.peak < 20


def test_a_magnet_that_falls_short_is_surveyed_as_far_as_its_limit():
    rig = Rig(PlayMagnet())
    assert 10 < reached(rig.survey(limit=3, duration=15)) < 25
    assert 2.8 < max(abs(stage.drive).max() for stage in rig.stages) <= 3


@pytest.mark.parametrize(
    ("fault", "says"),
    [
        ({"reference": 0}, "A sample may be in its place"),
        ({"reference": np.nan}, "reference probe gives no readings"),
        ({"reference": (1, 1, 0)}, "span only a plane"),
        ({"coils": (1, 0, 1)}, "Coil B makes no field"),
        ({"coils": 0}, "No Hall probe answers"),
        ({"probes": (1, 1, 0)}, "Hall probe C does not answer"),
    ],
)
def test_a_fault_stops_the_survey_at_low_drive(fault, says):
    rig = Rig(Faulty(**fault))
    with pytest.raises(FaultError, match=says):
        rig.survey()
    assert rig.peak < 6
    assert not rig.drive.any()


@pytest.mark.parametrize("seed", range(5))
def test_a_wander_keeps_to_its_ball_pace_and_length(seed):
    path = training.wander(8000, 0.008, np.random.default_rng(seed))
    steps = np.linalg.norm(np.diff(path, axis=0, prepend=np.zeros((1, 3))), axis=1)
    assert 7900 < len(path) <= 8000
    assert np.linalg.norm(path, axis=1).max() <= 1 + 1e-12
    assert steps.max() <= 2.8 * 0.008 + 1e-12
    assert 0.02 < np.mean(steps == 0) < 0.15
    assert not path[-1].any()


@pytest.mark.parametrize("family", training.FAMILIES)
def test_a_test_path_leaves_zero_and_returns_within_range_and_rate(family):
    for path in training.family_paths(family, 8, DT, max_field=25):
        steps = np.diff(path, axis=0, prepend=np.zeros((1, 3)))
        assert np.linalg.norm(steps, axis=1).max() <= 280 * DT
        assert np.linalg.norm(path, axis=1).max() <= 25
        assert not path[-1].any()


def test_a_degauss_decays_as_a_parabola_within_its_slew():
    drive = training.degauss_waveform((1, 1, 1), 5, DT, centre=(0.1, 0, 0), cycles=10, slew=30)
    slopes = np.diff(drive[:, 1]) / DT
    tips = drive[1:-1, 1][slopes[1:] * slopes[:-1] < 0]
    np.testing.assert_allclose(tips, 5 * np.linspace(1, 0.05, 20) ** 2 * (-1) ** np.arange(20))
    assert abs(slopes).max() <= 30
    np.testing.assert_allclose(drive[-1], (0.1, 0, 0))
