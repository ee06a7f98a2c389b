"""The morning check finds drift that was put in, and none that was not."""

import numpy as np
import pytest
from bluesky import plan_stubs as bps

from bluesky_hexapole import fit
from bluesky_hexapole.catalog import open_catalog
from bluesky_hexapole.diagnostics.checkup import Checkup, Played
from bluesky_hexapole.errors import RefusedError
from bluesky_hexapole.plans import check_calibration
from ioc_sim import PreisachMagnet
from tests.calibration.magnets import BoucWenMagnet
from tests.calibration.rig import DT, Rig
from tests.upkeep.bench import Altered, findings, magnet_time


class Morning:
    """A calibrated magnet with no IOC, and a check made just after its calibration."""

    def __init__(self, kind):
        self.magnet = Altered(kind())
        self.rig = Rig(self.magnet)
        self.checkup = Checkup(fit(self.rig.survey()), DT, 1000)
        self.baseline = self.play()

    def mend(self):
        self.magnet.mend()
        self.magnet.zero = self.checkup.calibration.hall_zero

    def play(self):
        rows = self.rig.play(self.checkup.waveform(self.rig.drive)[1:])
        own = slice(-len(self.checkup.drive), None)
        return Played(rows.time[own], rows.drive[own], rows.hall[own])

    def drift(self, what, coil, size):
        """By `size` mT at the edge of the range."""
        magnet, checkup = self.magnet, self.checkup
        match what:
            case "probe gain":
                magnet.probes[coil] += size / checkup.calibration.max_field
            case "coil gain":
                magnet.coils[coil, coil] += size / checkup.calibration.max_field
            case "probe offset":
                magnet.offsets[coil] = size / checkup.sensitivity[coil]
            case "coil offset":
                magnet.supplies[coil] = size / checkup.strength[coil]


@pytest.fixture(scope="module", params=[PreisachMagnet, BoucWenMagnet])
def _morning(request):
    return Morning(request.param)


@pytest.fixture
def morning(_morning):
    _morning.mend()
    return _morning


def test_a_healthy_magnet_passes_whatever_it_did_last(morning):
    morning.rig.play(np.linspace(morning.rig.drive, 35 / morning.checkup.strength * [1, -1, 0], 99))
    played = morning.play()
    for baseline in (None, morning.baseline):
        assert {each.verdict for each in morning.checkup.judge(played, baseline)} == {"healthy"}


@pytest.mark.parametrize(
    ("what", "coil"), [("probe gain", 0), ("coil gain", 1), ("probe offset", 2), ("coil offset", 0)]
)
def test_drift_is_sized_and_blamed_on_the_right_part(morning, what, coil):
    morning.drift(what, coil, 1.2)
    played, (whose, kind) = morning.play(), what.split()
    for baseline in (None, morning.baseline):
        channels = morning.checkup.judge(played, baseline)
        drifted = channels.pop(coil)
        amount = getattr(getattr(drifted, kind), whose)
        assert abs(amount.size - 1.2) < amount.margin
        assert getattr(drifted, kind).total.size == pytest.approx(1.2, abs=0.35)
        assert drifted.verdict in ((whose,) if baseline else (whose, "unclear"))
        assert {each.verdict for each in channels} == {"healthy"}


def test_a_gain_is_found_when_the_probes_show_no_offset_at_all(morning):
    morning.drift("coil gain", 2, 0.6)
    played = morning.play()
    hall = played.hall - (played.hall - morning.checkup._hall).mean(axis=0) + 1e-9
    gain = morning.checkup.judge(played._replace(hall=hall))[2].gain.total
    assert gain and abs(gain.size - 0.6) < gain.margin


def test_the_plan_is_short_and_names_what_drifted(line, tmp_path, capsys):
    line.ioc.put("Sim:Speed", 300)
    h = line.hexapole
    with open_catalog(tmp_path) as db:
        line.RE.subscribe(db.insert)
        line.RE(bps.mv(h, (0, -35, 15)))
        line.RE(check_calibration(h))
        assert magnet_time(line) < 10 and "calibration holds" in capsys.readouterr().out
        assert np.linalg.norm(line.true_path(), axis=1).max() < h.calibration.max_field + 0.5
        assert abs(line.true_path()[-1]).max() < 0.3
        baseline = db[-1]

        line.ioc.put("Sim:Gain:A", 1.03)
        line.ioc.put("Sim:HallOffset:C", 0.1)
        line.RE(check_calibration(h, baseline=baseline))
        table, said = findings(line).set_index("channel"), capsys.readouterr().out
        assert table["verdict"].tolist() == ["coil", "healthy", "probe"]
        assert table["total_gain"]["A"] == pytest.approx(3, abs=0.3)
        assert "Coil A or its supply has drifted" in said and "Hall probe C has drifted" in said

        for pv, value, verdict in (("Sim:Gain:B", 0, "broken"), ("Sim:Gain:B", 0.92, "large")):
            line.ioc.put(pv, value)
            line.RE(check_calibration(h))
            assert findings(line)["verdict"][1] == verdict

        line.ioc.put("Sim:Gain:B", 1)
        line.ioc.put("Sim:HallOffset:C", 2.5)
        line.RE(check_calibration(h))
        assert findings(line)["probe_offset"][2] == pytest.approx(
            2.5 * np.linalg.norm(h.calibration.hall_to_field[:, 2]), rel=0.05
        )

        h.sample_rate.put(200)
        with pytest.raises(RefusedError, match="another calibration or sample rate"):
            line.RE(check_calibration(h, baseline=baseline))
        with pytest.raises(RefusedError, match="give a finished run"):
            line.RE(check_calibration(h, baseline=-1))
