"""The paper's models: their inputs, the bridge over their jumps, and their training."""

from dataclasses import replace

import numpy as np

from bluesky_hexapole import Calibration, Suggester, fit
from bluesky_hexapole.calibration.network import pdh_inputs
from bluesky_hexapole.paths.training import along
from tests.calibration import trials
from tests.calibration.rig import DT


def test_d_is_the_last_steps_direction_and_h_the_largest_field_so_far():
    inputs = pdh_inputs(np.array([[3.0, 4, 0], [3, 4, 0], [3, 2, 0], [-5, 2, 0]]), np.zeros(9), 0.0)
    np.testing.assert_allclose(
        inputs[:, 3:6], [[0.6, 0.8, 0], [0.6, 0.8, 0], [0, -1, 0], [-1, 0, 0]]
    )
    np.testing.assert_array_equal(inputs[:, 6:], [[3, 4, 0], [3, 4, 0], [3, 4, 0], [5, 4, 0]])


def test_a_cubic_bridges_the_jump_at_a_reversal_and_rejoins_the_network(pdh):
    path = along([(0, 0, 0), (30, 0, 0), (0, 0, 0), (20, 0, 0)], 0.05)
    raw = pdh.field_map(pdh_inputs(path, np.zeros(9), 0.0)) @ pdh.hall_to_field.T
    bridged = Suggester(pdh).suggest(path, 0.001).hall @ pdh.hall_to_field.T
    assert np.linalg.norm(np.diff(raw, axis=0), axis=1).max() > 0.3
    assert np.linalg.norm(np.diff(bridged, axis=0), axis=1).max() < 0.1
    changed = np.flatnonzero(abs(bridged - raw).max(axis=1) > 1e-9)
    assert (changed % 600 < 50).all()


def test_pdh_is_at_home_on_radials_only_and_its_uncertainty_says_so(one_magnet, pdh):
    radial, circle = (
        abs(trials.ideal_feedback(one_magnet.quiet, pdh, trials.paths(family, 8, 38)))
        for family in ("radial", "offset circle")
    )
    assert radial.mean() < 0.06 < circle.mean() / 2
    assert np.mean(circle < Suggester(pdh).uncertainty) > 0.95


def test_training_ranks_the_models_as_the_paper_does(one_magnet, tmp_path):
    triangles = trials.paper_recording(one_magnet.rig, one_magnet.memory, 12)
    errors, hall = [], triangles.hall[:500]
    for model in ("linear", "p", "pdh"):
        calibration = fit(replace(triangles, drive=None), model, steps=500)
        errors.append(calibration.summary.error)
        calibration.save(tmp_path / "magnet.npz")
        loaded = Calibration.load(tmp_path / "magnet.npz")
        assert loaded.model == model
        np.testing.assert_array_equal(
            *(Suggester(c).ingest(hall, DT) for c in (loaded, calibration))
        )
    assert errors[2] < min(errors[:2]) / 2
    assert errors[1] < 1.1 * errors[0]


def test_the_papers_recipe_trains(one_magnet):
    recording = replace(trials.stepped(one_magnet.rig, one_magnet.memory, 400), drive=None)
    calibration = fit(recording, "pdh", recipe="paper", steps=10)
    assert calibration.field_map.hidden.shape == (10, 512)
    assert calibration.summary.error < 0.1 * abs(recording.field).mean()
