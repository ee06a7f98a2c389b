"""Detectors in the sweeps of the signal back end, and its reference probe."""

import numpy as np
import pytest
from bluesky import plan_stubs as bps
from bluesky import plans as bp
from ophyd import Component as Cpt
from ophyd import Device, Signal
from ophyd.sim import SynSignal

from bluesky_hexapole.devices import SignalReference
from bluesky_hexapole.errors import FaultError, RefusedError
from bluesky_hexapole.plans import radial_sweep
from tests.facility.signal_line import Reads
from tests.facility.soft_faults import once_past, works_again


def test_detectors_are_read_only_during_their_own_sweep(connect, rig):
    line, reads = connect(), []
    counter = Reads(lambda: reads.append(0) or len(reads), "counter")
    triggered = SynSignal(lambda: rig.supplies[0].get(), name="triggered")
    line.RE(radial_sweep([counter, triggered, line.kerr], line.hexapole, (1, 0, 0), 15))
    columns = line.columns()
    assert (np.diff(columns["counter"][columns["lead_in"] == 0]) == 1).all()
    assert columns["triggered"] == pytest.approx(2 * columns["drive_a"])
    assert np.ptp(columns["kerr"]) > 1.9

    reads.clear()
    line.RE(bps.mv(line.hexapole.x, 2))
    line.RE(radial_sweep([line.kerr], line.hexapole, (1, 0, 0), 2))
    assert not reads


def test_a_detector_that_fails_loses_no_row(connect, rig):
    line = connect()
    once_past(rig, 0.5, lambda: rig.kerr.update(connected=False))
    with pytest.raises(FaultError, match="No connection to kerr"):
        line.RE(radial_sweep([line.kerr], line.hexapole, (1, 0, 0), 20))
    columns = line.columns()
    assert columns["drive_a"][-1] == line.truth()["drive"][-1, 0]
    assert np.isnan(columns["kerr"]).tolist() == [False] * (len(columns["kerr"]) - 1) + [True]
    works_again(line)


class Scaler(Device):
    counts = Cpt(Signal, value=0.0)
    start = Cpt(Signal, trigger_value=1, kind="omitted")


@pytest.mark.parametrize(
    "detector",
    [Signal(name="image", value=np.zeros(4)), Signal(name="text", value="a"), Scaler(name="s")],
    ids=lambda detector: detector.name,
)
def test_detectors_that_a_sweep_cannot_read(connect, detector):
    line = connect()
    with pytest.raises(RefusedError, match="Use a stepped scan"):
        line.RE(radial_sweep([detector], line.hexapole, (1, 0, 0), 5))
    assert not line.truth()["drive"].any()


def test_the_reference_probe_is_a_detector_in_millitesla(RE):
    signals = [Signal(name=axis, value=value) for axis, value in zip("uvw", (1, 2, 3), strict=True)]
    probe, documents = SignalReference(signals, scale=(0.1, -0.1, 1000), name="probe"), {}
    RE(bp.count([probe]), documents.__setitem__)
    assert documents["event"]["data"] == {"probe_x": 0.1, "probe_y": -0.2, "probe_z": 3000}
    assert {key["units"] for key in documents["descriptor"]["data_keys"].values()} == {"mT"}
