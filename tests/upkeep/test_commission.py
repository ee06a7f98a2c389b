"""The wiring test and the drive map, with no calibration and no reference probe."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter

from bluesky_hexapole.catalog import open_catalog
from bluesky_hexapole.diagnostics.wiring import WiringTest
from bluesky_hexapole.documents import DRIVE, HALL, WANTED, stack
from bluesky_hexapole.errors import DataError, RefusedError
from bluesky_hexapole.plans import commission, preview, radial_sweep, use_drive_map
from tests.calibration.rig import DT, Rig
from tests.upkeep.bench import MAGNETS, Altered, findings


class Textbook:
    """No hysteresis, so that every finding has a closed form."""

    gain, knee = np.array([1.0, -0.5, 2.0]), np.array([5.0, 8.0, 1e3])
    lag, noise = np.array([0.003, 0.008, 0.015]), np.array([1e-3, 2e-3, 4e-3])
    zero = np.array([0.1, -0.2, 2.5])
    coupling = np.array([[1, 0.04, -0.01], [0.02, 1, -0.07], [0.1, 0, 1]])

    def __init__(self):
        self.random = np.random.default_rng(0)

    def poles(self, drive):
        return self.knee * np.tanh(drive / self.knee)

    def advance(self, drive, dt):
        kept = self.lag / (self.lag + dt)
        lagging = [lfilter([1 - k], [1, -k], coil) for k, coil in zip(kept, drive.T, strict=True)]
        self.true_field = self.poles(np.column_stack(lagging))
        noise = self.noise * np.sqrt(DT / dt) * self.random.normal(size=drive.shape)
        return self.zero + self.gain * (self.true_field @ self.coupling) + noise, self.true_field


def wiring_of(magnet, amplitude=4.0):
    test = WiringTest(amplitude, DT)
    rows = Rig(magnet).play(test.waveform(np.zeros(3))[1:])
    return test.judge(rows.drive, rows.hall, DT).coils


def test_every_figure_agrees_with_its_closed_form():
    magnet = Textbook()
    _, verdict, polarity, gain, cross_talk, saturation, lag, noise, zero = zip(
        *wiring_of(magnet), strict=True
    )
    first, third, last = (magnet.poles(np.full(3, volts)) for volts in (1, 3, 4))
    others = abs(magnet.coupling - np.eye(3)) * last[:, None] / last
    assert verdict == ("ok", "reversed", "ok") and polarity == (1, -1, 1)
    assert gain == pytest.approx(abs(magnet.gain) * last / 4, rel=0.005)
    assert cross_talk == pytest.approx(100 * others.max(axis=1), abs=0.1)
    assert saturation == pytest.approx(100 * (1 - (last - third) / first), abs=0.5)
    assert lag == pytest.approx(magnet.lag, rel=0.15)
    assert noise == pytest.approx(magnet.noise, rel=0.2)
    assert zero == pytest.approx(magnet.zero, abs=0.005)


@pytest.mark.parametrize("kind", MAGNETS)
@pytest.mark.parametrize("coil", range(3))
def test_an_open_coil_is_told_from_a_dead_probe(kind, coil):
    magnet = Altered(kind())
    healthy = wiring_of(magnet)
    assert all(each.verdict == "ok" for each in healthy)
    magnet.coils[coil] *= -1
    assert wiring_of(magnet)[coil].verdict == "reversed"
    magnet.coils[coil] = 0
    found = wiring_of(magnet)
    assert [each.verdict for each in found] == np.where(np.eye(3)[coil], "open coil", "ok").tolist()
    assert np.isnan(found[coil].polarity)
    magnet.mend()
    magnet.probes[coil], magnet.noise = 0, healthy[coil].noise
    found = [each.verdict for each in wiring_of(magnet)]
    assert found == np.where(np.eye(3)[coil], "dead probe", "ok").tolist()


@pytest.mark.parametrize("kind", MAGNETS)
def test_swapped_cables_are_named(kind):
    magnet = Altered(kind())
    magnet.coils = magnet.coils[[2, 1, 0]]
    assert [each.verdict for each in wiring_of(magnet)] == ["swapped", "ok", "swapped"]


def test_faults_are_findings_and_no_map_is_learned_from_them(line, capsys):
    line.hexapole.calibration = None
    line.ioc.put("Sim:Speed", 300)
    line.ioc.put("Sim:Gain:A", -1)
    line.ioc.put("Sim:Gain:C", 0)
    line.RE(commission(line.hexapole))
    assert findings(line)["verdict"].tolist() == ["reversed", "ok", "open coil"]
    said = capsys.readouterr().out
    assert "Coil A is reversed" in said and "Coil C is open" in said and "No drive map" in said
    line.ioc.put("Sim:Gain:A", 1)
    line.ioc.put("Sim:Gain:C", 1)
    for fault in ("frozen", "nan", "dead"):
        line.ioc.put("Sim:Probe:B", fault)
        line.RE(commission(line.hexapole))
        assert findings(line)["verdict"].tolist() == ["ok", "dead probe", "ok"], fault
        assert not line.hexapole.get_state().drive.any()
    assert {stop["exit_status"] for stop in line.of_kind("stop")} == {"success"}


def sweep_error(line):
    """The mean distance of the true field from a sweep's, in mT."""
    line.RE(radial_sweep([line.reference], line.hexapole, (1, -1, 1), 35))
    columns = line.columns()
    return abs(stack(columns, [f"reference_{a}" for a in "xyz"]) - stack(columns, WANTED)).mean()


def test_a_drive_map_lets_a_calibration_without_drive_make_fields(line, calibration, tmp_path):
    line.hexapole.calibration = None
    line.ioc.put("Sim:Speed", 300)
    summary = calibration.summary.model_copy(update={"drive_error": None})
    h, blind = line.hexapole, replace(calibration, drive_map=None, summary=summary)
    with open_catalog(tmp_path) as db:
        line.RE.subscribe(db.insert)
        line.RE(commission(h))
        table, run = findings(line).set_index("coil"), db[-1]
        drive, hall = stack(line.columns(), DRIVE), stack(line.columns(), HALL)
        assert h.calibration is None and abs(line.true_path()[-1]).max() < 0.05
        assert abs(drive).max() <= 5 and (table["verdict"] == "ok").all()
        assert table["gain"].to_numpy() == pytest.approx(hall.max(axis=0) / 5, rel=0.1)
        assert run.table("findings")["gain"].tolist() == table["gain"].tolist()

        h.calibration = blind
        with pytest.raises(RefusedError, match="commission"):
            sweep_error(line)
        assert preview(use_drive_map(h, run), h).duration < 0.01 and h.calibration is blind
        line.RE(use_drive_map(h, run))
        assert h.calibration.drive_map.error == findings(line, "drive_map")["error"][0]
        assert sweep_error(line) < 0.1
        with pytest.raises(RefusedError, match="learned a drive map"):
            line.RE(use_drive_map(h, db[-1]))

        line.RE(commission(h, amplitude=1.5, duration=5, relearn=True))
        assert findings(line, "drive_map")["in_force"][0] == 0
        with pytest.raises(DataError, match="covers only"):
            line.RE(use_drive_map(h, db[-1]))


def test_relearning_takes_up_a_new_supply(line):
    line.ioc.put("Sim:Speed", 300)
    line.ioc.put("Sim:Gain:B", -0.85)
    line.RE(commission(line.hexapole, relearn=True))
    assert findings(line)["verdict"].tolist() == ["ok", "reversed", "ok"]
    assert line.hexapole.calibration.field_map.slope == pytest.approx(
        line.calibration.field_map.slope
    )
    assert sweep_error(line) < 0.1
