"""Calibrating and degaussing."""

from dataclasses import replace

import numpy as np
import pytest
from bluesky import plan_stubs as bps

from bluesky_hexapole import Calibration
from bluesky_hexapole.errors import FaultError, RefusedError
from bluesky_hexapole.plans import calibrate, degauss
from tests.simulator.bench import InAStrayField, NoisyPreisach


def test_calibrate_takes_a_minute_and_keeps_its_result_in_the_run(calibration, calibration_run):
    last = dict(calibration_run.documents)
    assert len(calibration_run.columns["time"]) / 400 == pytest.approx(60, abs=1)
    assert calibration.summary.error < 0.04 and calibration.summary.source == last["start"]["uid"]
    stored = last["descriptor"]["configuration"]["hexapole"]["data"]["hexapole_calibration_data"]
    assert Calibration.from_text(stored).summary == calibration.summary
    assert abs(calibration_run.true_path[-1]).max() < 0.05


def test_calibrate_stops_at_low_drive_if_a_sample_may_be_in_place(line):
    line.ioc.put("Sim:RefRemoved", 1)
    with pytest.raises(FaultError, match="reference probe does not answer"):
        line.calibrate()
    assert abs(line.truth()["drive"]).max() <= 1.6
    assert line.hexapole.calibration is line.calibration
    assert line.of_kind("stop")[-1]["exit_status"] == "fail"


def test_a_degauss_swings_as_often_as_it_is_told_to(line):
    with pytest.raises(RefusedError, match="cycles is 0; give a whole number from 1"):
        line.RE(degauss(line.hexapole, cycles=0))
    line.RE(degauss(line.hexapole, cycles=25))
    drive = line.truth()["drive"][:, 0]
    assert np.count_nonzero(np.diff(np.sign(drive[abs(drive) > 1e-3]))) == 2 * 25 - 1


def test_blind_plans_are_refused_with_a_delicate_sample(line):
    line.hexapole.safe_region = {"magnitude": 30}
    for plan in (calibrate(line.hexapole, line.reference), degauss(line.hexapole)):
        with pytest.raises(RefusedError, match="Take the sample out"):
            line.RE(plan)
    line.hexapole.calibration = None
    with pytest.raises(RefusedError, match="Without a calibration"):
        line.RE(degauss(line.hexapole, amplitude=0.1))
    assert not line.has_moved()


@pytest.mark.parametrize("calibrated", [True, False])
def test_degauss_wipes_the_history(any_line, calibrated):
    line = any_line
    line.RE(bps.mv(line.hexapole, (0, 35, 15)))
    if not calibrated:
        line.hexapole.calibration = None
    line.RE(degauss(line.hexapole))
    assert np.linalg.norm(line.true_path()[-1]) < 0.05


@pytest.mark.parametrize("slight", [{"cycles": 2}, {"cycles": 3}, {"amplitude": 0.6}])
def test_a_slight_degauss_still_ends_at_a_true_zero(line, slight):
    line.RE(bps.mv(line.hexapole, (0, 0, 40)))
    line.RE(degauss(line.hexapole, **slight))
    assert abs(line.true_path()[-1]).max() < 0.1 and line.hexapole.uncertainty < 0.15
    assert line.hexapole.setpoint == (0, 0, 0)


def test_a_degauss_that_would_hide_in_the_noise_is_refused(line):
    with pytest.raises(RefusedError, match=r"amplitude is 0.07 V; it must be at least 0\.\d+ V"):
        line.RE(degauss(line.hexapole, amplitude=0.07))
    assert not line.has_moved()


def test_a_stray_field_is_named_and_a_degauss_cancels_it(own_line, capsys):
    line = own_line(None, magnet=InAStrayField, speed=300)
    line.calibrate()
    assert "the reference probe reads 1.0" in capsys.readouterr().out
    assert line.hexapole.calibration.stray_field == pytest.approx((1.05, 0, 0), abs=0.04)
    assert abs(line.true_path()[-1]).max() < 0.06


def degauss_on_a_wandering_supply(line, volts):
    """Each pass meets the next of these offsets. Returns the kind of each motion."""
    played, offsets = [], iter(volts)

    def note(message):
        if message.command == "set":
            played.append("pass" if getattr(message.args[0], "degausses", False) else "move")
            if played[-1] == "pass":
                line.ioc.put("Sim:SupplyOffset:A", next(offsets))

    line.RE.msg_hook = note
    line.RE(degauss(line.hexapole))
    return played


def test_degauss_trims_away_a_little_that_no_shift_of_its_centre_removes(line):
    assert degauss_on_a_wandering_supply(line, [0.005, 0.0085]) == ["pass", "pass", "move"]
    assert np.linalg.norm(line.true_path()[-1]) < 0.05
    assert line.hexapole.setpoint == (0, 0, 0)


def test_degauss_fails_if_it_leaves_more_than_it_can_trim_truly(line):
    with pytest.raises(FaultError, match=r"still read 0\.\d+ mT; the limit is 0\.08 mT"):
        degauss_on_a_wandering_supply(line, [0.02, -0.02])


def test_degauss_does_not_go_back_to_what_the_calibrations_own_degauss_left(line):
    shift = np.linalg.solve(line.calibration.hall_to_field, (0.2, 0, 0))
    line.hexapole.calibration = replace(
        line.calibration, hall_zero=line.calibration.hall_zero + shift
    )
    line.RE(degauss(line.hexapole))
    assert np.linalg.norm(line.true_path()[-1]) < 0.05


@pytest.mark.parametrize("magnet", [None, NoisyPreisach])
def test_degauss_shifts_its_centre_for_a_supplys_offset(request, own_line, magnet):
    if magnet:
        line = own_line(None, magnet=magnet, speed=300)
        line.calibrate()
    else:
        line = request.getfixturevalue("line")
    for coil, volts in zip("ABC", (0.02, -0.06, 0.0), strict=True):
        line.ioc.put(f"Sim:SupplyOffset:{coil}", volts)
    line.RE(degauss(line.hexapole))
    assert np.linalg.norm(line.true_path()[-1]) < 0.05
    line.RE(bps.mv(line.hexapole, (10, 0, 0)))
    assert line.true_path()[-1] == pytest.approx((10, 0, 0), abs=0.12)
    line.ioc.put("Sim:HallOffset:A", 2.5)
    with pytest.raises(FaultError, match="large offset"):
        line.RE(degauss(line.hexapole))
    assert abs(line.truth()["drive"][-1]).max() < 0.1
