"""The signal back end in good health: its description, its connection and its pace."""

import numpy as np
import pytest
from bluesky import plan_stubs as bps
from ophyd import SignalRO

from bluesky_hexapole.devices import Hexapole, SignalBackend
from bluesky_hexapole.errors import FaultError, RefusedError
from bluesky_hexapole.plans import circular_sweep, radial_sweep
from ioc_sim import PreisachMagnet
from tests.facility.signal_line import Soft, SoftRig, signal_beamline
from tests.facility.soft_faults import Lagging
from tests.truth import off_line


def test_it_calibrates_other_iron_at_another_rate_and_keeps_to_its_path():
    rig = SoftRig(PreisachMagnet(seed=2, lag=0.01), idle_speed=20)
    with signal_beamline(rig=rig, sample_rate=100) as line:
        line.calibrate()
        assert line.hexapole.calibration.max_field >= 40
        start = np.zeros(3)
        for end in np.random.default_rng(0).uniform(-20, 20, (4, 3)):
            line.mark()
            line.RE(bps.mv(line.hexapole, end))
            path = line.true_path()
            assert off_line(path, start, end) < 0.25
            assert path[-1] == pytest.approx(end, abs=0.15)
            start = end
        line.RE(circular_sweep([line.reference], line.hexapole, (1, 1, 0), 20))
        columns = line.columns()
        for axis in "xyz":
            assert np.abs(columns[f"reference_{axis}"] - columns[f"wanted_{axis}"]).mean() < 0.08


def test_rates_that_it_cannot_keep_are_refused(connect):
    hexapole = connect().hexapole
    with pytest.raises(RefusedError, match=r"at most 12\.5 mT/s"):
        hexapole.set((1, 0, 0), rate=13)
    with pytest.raises(RefusedError, match="runs at 50 Hz"):
        hexapole.sample_rate.put(10)


def test_a_slow_supply_stretches_rows_and_skips_none(connect, rig):
    line = connect(supplies=[Lagging(rig, 0, 0.05), *rig.supplies[1:]])
    line.RE(radial_sweep([line.reference], line.hexapole, (1, 0, 0), 7, rate=12.5))
    columns = line.columns()
    wanted = columns["wanted_x"][columns["lead_in"] == 0]
    assert np.abs(np.diff(wanted)) == pytest.approx(np.full(4 * 28 - 1, 0.25))
    assert np.median(np.diff(columns["time"])) > 0.05
    assert np.abs(columns["reference_x"] - columns["wanted_x"]).max() < 0.25


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"supplies": "PS:"}, "three signals or PV names"),
        ({"supplies": ["PS:A", "PS:B", "PS:A"]}, "one signal twice"),
        ({"supplies": [SignalRO(name=name) for name in "abc"]}, "writable signals"),
        ({"supplies": [{"pv": name} for name in "abc"]}, "makes no EpicsSignal"),
        ({"hall": [1, 2, 3]}, "ophyd signals or PV names"),
        ({"limit": -5}, "limit is -5"),
        ({"limit": (-5, 5)}, "one number above 0, or three"),
        ({"drive_scale": 0}, "other than 0"),
        ({"hall_scale": float("nan")}, "finite"),
        ({"sample_rate": 5000}, "at most 1000 Hz"),
        ({"trip": 40, "release": 45}, "release is 45 °C"),
        ({"limits": 5}, "unexpected keyword argument 'limits'"),
    ],
)
def test_a_wrong_description_is_refused(rig, options, message):
    own = {"supplies": rig.supplies, "hall": rig.hall, "limit": 5}
    with pytest.raises(RefusedError, match=message):
        Hexapole(name="hexapole", backend=own | options)


def test_a_missing_signal_is_named(rig):
    rig.hall[2].update(connected=False)
    hexapole = Hexapole(name="hexapole", backend=rig.backend())
    with pytest.raises(FaultError, match="No connection to hall_c"):
        hexapole.wait_for_connection(timeout=0.01)
    hexapole.destroy()


def test_connecting_and_closing_write_nothing():
    supplies = [Soft(name=name, value=1.5) for name in "abc"]
    puts = []
    for supply in supplies:
        supply.subscribe(lambda **_: puts.append(0), run=False)
    hall = [Soft(name=name) for name in "def"]
    backend = SignalBackend(supplies, hall, limit=5, drive_scale=(1, -1, 2))
    hexapole = Hexapole(name="hexapole", backend=backend)
    assert hexapole.get_state().drive.tolist() == [1.5, -1.5, 3]
    assert hexapole.get_state().limit.tolist() == [5, 5, 10]
    hexapole.destroy()
    assert not puts
    assert all(signal.connected for signal in supplies + hall)
