"""The history that a `Suggester` carries, and the Hall path that restores it."""

import numpy as np
import pytest

from bluesky_hexapole import Suggester
from bluesky_hexapole.errors import DataError, RefusedError
from bluesky_hexapole.hall_path import CORNERS, HallPath
from bluesky_hexapole.paths.training import FAMILIES, along
from tests.calibration import trials
from tests.calibration.rig import DT

PATH = np.vstack([trials.paths(family, 1, radius=38)[0] for family in FAMILIES])


@pytest.fixture(params=["memory", "pdh"])
def either(request, one_magnet, pdh):
    return pdh if request.param == "pdh" else one_magnet.memory


@pytest.fixture
def rows(one_magnet):
    """A long history that ends at rest, away from zero."""
    path = np.vstack([PATH, along([PATH[-1], (30, 5, 0), (10, 5, -8)], 0.35)])
    path = np.pad(path, ((0, 80), (0, 0)), "edge")
    return trials.played(one_magnet.rig, one_magnet.memory, [path])[0]


def test_pieces_give_what_the_whole_does(either, rows):
    assert abs(trials.piece_dependence(either, rows.hall)).max() < 1e-9


def test_ingest_undoes_suggest(magnet):
    suggester = Suggester(magnet.memory)
    missed = abs(suggester.ingest(suggester.suggest(PATH, DT).hall, DT) - PATH)
    assert missed.mean() < 0.003
    assert missed.max() < 0.1  # at a corner, where the lag filter has no exact inverse


def test_the_target_has_no_jump_at_any_rate(magnet):
    path = trials.paths("FORC", 1, dt=1e-4)[0]
    hall = Suggester(magnet.memory).suggest(path, 1e-4).hall
    steps = np.linalg.norm(np.diff(hall @ magnet.memory.hall_to_field.T, axis=0), axis=1)
    assert steps.max() < 4 * np.linalg.norm(path[0])


def test_only_measured_volts_advance_the_history(either, rows):
    suggester = Suggester(either)
    before = suggester.suggest(PATH, DT)
    suggester.copy().ingest(rows.hall, DT)
    np.testing.assert_array_equal(suggester.suggest(PATH, DT), before)
    suggester.ingest(rows.hall, DT)
    assert not np.allclose(suggester.suggest(PATH, DT).hall, before.hall)
    suggester.demagnetise()
    np.testing.assert_array_equal(suggester.suggest(PATH, DT), before)


def test_probe_noise_at_rest_puts_no_jump_into_the_next_drive(one_magnet, rows):
    suggester = Suggester(one_magnet.memory)
    suggester.ingest(rows.hall, DT)
    drive = suggester.drive_from_rest(np.tile(rows.hall[-16:].mean(axis=0), (40, 1)), DT)
    assert np.ptp(drive, axis=0).max() < 1e-9
    assert drive[0] == pytest.approx(rows.drive[-1], abs=0.02)


def test_the_uncertainty_of_an_unknown_history_wears_off_with_travel(one_magnet, rows):
    known = Suggester(one_magnet.memory)
    stranger = Suggester.at_unknown_history(one_magnet.memory, rows.hall[0])
    assert stranger.uncertainty > 2 * known.uncertainty
    for suggester in (known, stranger):
        suggester.ingest(rows.hall, DT)
    assert stranger.uncertainty == pytest.approx(known.uncertainty, rel=0.05)
    assert stranger.field == pytest.approx(known.field, abs=0.01)


def test_a_hall_path_restores_the_history_from_text(one_magnet, rows):
    path = HallPath()
    path.demagnetised()
    for piece in np.array_split(rows.hall, 30):
        path.extend(piece)
    restored = Suggester.after(one_magnet.memory, HallPath.from_text(path.to_text()))
    stranger = Suggester.at_unknown_history(one_magnet.memory, rows.hall[-1])
    assert len(path.corners) == CORNERS
    assert (
        abs(restored.field - rows.true[-1]).max() < 0.1 < abs(stranger.field - rows.true[-1]).max()
    )


def test_a_long_hold_does_not_push_the_history_out_of_a_hall_path():
    path, tips = HallPath(), [(0, 0, 0), (3, 0, 0), (-2, 1, 0), (1, 1, 1)]
    path.extend(along(tips, 0.01))
    path.extend(np.random.default_rng(0).normal(tips[-1], 0.002, (200_000, 3)))
    for tip in tips[1:]:
        assert np.linalg.norm(path.corners - tip, axis=1).min() < 0.011


@pytest.mark.parametrize(
    ("text", "says"), [("2:unknown:", "Upgrade"), ("1:unknown:AAA", "damaged")]
)
def test_a_foreign_hall_path_is_refused(text, says):
    with pytest.raises(DataError, match=says):
        HallPath.from_text(text)


@pytest.mark.parametrize(
    ("field", "dt", "says"),
    [
        ((0, 60, 0), DT, "reaches 60 mT at sample 0; this calibration holds up to 4"),
        ((0, np.nan, 0), DT, "finite"),
        (np.zeros((3, 5)), DT, r"shape \(3, 5\)"),
        ((0, 0, 0), 0.0, "dt is 0 s"),
        (np.zeros((4, 3)), [DT, DT], "one number or 4"),
    ],
)
def test_bad_paths_are_refused(one_magnet, field, dt, says):
    with pytest.raises(RefusedError, match=says):
        Suggester(one_magnet.memory).suggest(field, dt)


def test_a_refused_reading_leaves_the_history_alone(one_magnet, rows):
    suggester = Suggester(one_magnet.memory)
    with pytest.raises(RefusedError):
        suggester.ingest(np.vstack([rows.hall, [np.nan] * 3]), DT)
    np.testing.assert_array_equal(suggester.field, Suggester(one_magnet.memory).field)


def test_a_small_turn_back_before_a_rest_stays_in_the_next_drive(one_magnet):
    calibration = one_magnet.memory
    suggester, turn = Suggester(calibration), np.array([0.2, 0, 0])
    for corners in ([(0, 0, 0), (20, 0, 0)], [(20, 0, 0), (20, 0, 0) - turn]):
        tip = suggester.suggest(np.pad(along(corners, 0.1), ((0, 200), (0, 0)), "edge"), DT)
        suggester.ingest(tip.hall, DT)
    drive = suggester.drive_from_rest(tip.hall[-1:], DT)[0]
    assert np.linalg.norm(calibration.drive_to_field @ (drive - tip.drive[-1])) < 0.08
