"""`memory` against the true field of four unlike magnets, on paths that it has never seen."""

from dataclasses import replace

import numpy as np
import pytest

from bluesky_hexapole import Recording, Suggester, fit
from bluesky_hexapole.calibration import fit_drive_map
from bluesky_hexapole.diagnostics.survey import drive_map_stages
from bluesky_hexapole.errors import DataError, RefusedError
from bluesky_hexapole.paths.training import FAMILIES
from tests.calibration import trials
from tests.calibration.magnets import BoucWenMagnet
from tests.calibration.rig import DT, Rig

PATHS = [path for family in FAMILIES for path in trials.paths(family, 2, seed=200)]


def error_of(calibration, magnet):
    return abs(
        trials.estimated(calibration, trials.played(magnet.quiet, magnet.memory, PATHS))
    ).mean()


def test_the_field_is_true_under_hall_feedback(magnet):
    errors = abs(trials.ideal_feedback(magnet.quiet, magnet.memory, PATHS))
    assert errors.mean() < 0.02
    assert np.quantile(errors, 0.999) < 0.2


def test_the_drive_map_alone_comes_close(magnet):
    assert abs(trials.first_pass(magnet.rig, magnet.memory, PATHS)).mean() < 0.05


@pytest.mark.parametrize("situation", trials.SITUATIONS)
def test_the_uncertainty_covers_the_error_without_being_idle(magnet, situation):
    covered, width = trials.honesty(magnet.rig, magnet.memory, situation, rounds=25)
    assert covered >= 0.95
    assert width < 3


def test_the_estimate_stays_put_during_a_hold(magnet):
    assert trials.creep(magnet.rig, magnet.memory, seconds=100) < 0.02


def test_the_sample_rate_hardly_matters(magnet):
    path = np.vstack([trials.paths(family, 1, dt=0.01)[0] for family in ("radial", "random steps")])
    assert abs(trials.rate_dependence(magnet.memory, path)).mean(axis=(2, 3)).max() < 0.01


def test_noisy_rows_at_10_khz_tell_what_their_means_do(magnet):
    hall = Suggester(magnet.memory).suggest(trials.paths("offset circle", 1, dt=1e-4)[0], 1e-4).hall
    hall = hall[: len(hall) // 400 * 400]
    hall += np.random.default_rng(0).normal(0, 5 * magnet.memory.hall_noise, hall.shape)
    fast = Suggester(magnet.memory).ingest(hall, 1e-4).reshape(-1, 25, 3).mean(axis=1)
    slow = Suggester(magnet.memory).ingest(hall.reshape(-1, 25, 3).mean(axis=1), DT)
    row_noise = abs(magnet.memory.hall_to_field * 5 * magnet.memory.hall_noise).sum(axis=1).mean()
    assert abs(trials.readings(fast - slow)).mean() < row_noise / 15


def test_memory_is_many_times_truer_than_the_papers_models(one_magnet, pdh):
    ours, network = (
        abs(trials.ideal_feedback(one_magnet.quiet, calibration, PATHS)).mean()
        for calibration in (one_magnet.memory, pdh)
    )
    linear = error_of(fit(replace(one_magnet.recording, drive=None), "linear"), one_magnet)
    assert 10 * ours < network < linear


def test_triangles_alone_claim_no_more_than_they_know_of_other_paths(one_magnet):
    calibration = fit(trials.paper_recording(one_magnet.rig, one_magnet.memory, 12))
    covered, _ = trials.honesty(one_magnet.rig, calibration, "known history", rounds=25)
    assert covered >= 0.95


def test_a_recording_from_an_unknown_state_and_without_drive_fits(one_magnet):
    calibration = fit(replace(trials.cut_short(one_magnet.recording), drive=None))
    assert error_of(calibration, one_magnet) < 0.025
    assert Suggester(calibration).suggest((1, 2, 3), DT).drive is None


@pytest.mark.parametrize(("steps", "most"), [(300, 0.08), (1200, 0.05)])
def test_a_stepped_scan_fits_and_shows_no_lag(one_magnet, steps, most):
    calibration = fit(trials.stepped(one_magnet.rig, one_magnet.memory, steps))
    assert error_of(calibration, one_magnet) < most
    assert calibration.lag == 0


def test_the_probes_order_scale_and_offset_do_not_matter(one_magnet):
    def rewired(hall):
        return hall[:, [2, 0, 1]] * (1000, -3, 0.2) + (40, -2.5, 0)

    recording = one_magnet.recording
    calibration = fit(replace(recording, hall=rewired(recording.hall)))
    parts = trials.played(one_magnet.quiet, one_magnet.memory, PATHS)
    for rows in parts:
        rows.hall = rewired(rows.hall)
    assert abs(trials.estimated(calibration, parts)).mean() < 1.25 * error_of(
        one_magnet.memory, one_magnet
    )


def test_the_summary_tells_of_the_magnet(one_magnet):
    calibration, summary = one_magnet.memory, one_magnet.memory.summary
    assert 0.5 < summary.error / error_of(calibration, one_magnet) < 2
    assert summary.field_noise == pytest.approx(0.1 / 5, rel=0.2)
    assert calibration.lag == pytest.approx(0.008, rel=0.2)
    assert (calibration.reach(np.eye(3)) >= calibration.max_field).all()


def test_a_sound_reference_probe_raises_no_caution(magnet):
    assert magnet.memory.cautions == []


def test_a_late_reference_probe_is_named(one_magnet):
    recording = one_magnet.recording
    late = np.pad(recording.field, ((4, 0), (0, 0)), "edge")[:-4]
    (caution,) = fit(replace(recording, field=late)).cautions
    assert "trails the Hall probes by 10 ms" in caution


def test_a_drive_map_for_new_supplies_needs_no_reference_probe(one_magnet):
    weaker = Rig(BoucWenMagnet(seed=200, gain=13))
    rows = weaker.run(drive_map_stages(np.zeros(3), 3.4, DT))
    calibration = one_magnet.memory.with_drive_map(fit_drive_map(*rows))
    assert abs(trials.first_pass(weaker, one_magnet.memory, PATHS)).mean() > 1
    assert abs(trials.first_pass(weaker, calibration, PATHS)).mean() < 0.07


@pytest.mark.parametrize("seed", range(3))
def test_even_a_short_drive_survey_reaches_every_coils_tips_after_its_degauss(seed):
    rows = Rig(BoucWenMagnet(seed=200)).run(drive_map_stages(np.zeros(3), 3, DT, 5, seed=seed))
    assert np.ptp(rows.drive[rows.degaussed[0] :], axis=0) == pytest.approx([6, 6, 6], abs=0.01)


def test_fields_to_one_side_of_zero_are_refused(one_magnet):
    recording = one_magnet.recording
    with pytest.raises(DataError, match="do not surround zero"):
        fit(Recording(recording.time, recording.hall, recording.field + np.array([60, 0, 0])))


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"model": "gru"}, "choose from memory"),
        ({"recipe": "slow"}, "recipe"),
        ({"steps": 0}, "steps"),
    ],
)
def test_bad_options_are_refused(one_magnet, options, says):
    with pytest.raises(RefusedError, match=says):
        fit(one_magnet.recording, **options)
