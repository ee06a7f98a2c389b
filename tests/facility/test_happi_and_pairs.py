"""Magnets loaded from a happi database, and two of them in one RunEngine."""

import happi
import numpy as np
import pytest
from bluesky import plan_stubs as bps
from bluesky import plans as bp
from bluesky.preprocessors import SupplementalData
from bluesky.utils import RunEngineInterrupted
from happi.backends.json_db import JSONBackend

from bluesky_hexapole.catalog import open_catalog, read_run
from bluesky_hexapole.plans import radial_sweep
from tests.facility.signal_line import SoftRig, signal_beamline
from tests.facility.soft_ioc import REFERENCE, soft_ioc


def from_happi(folder, device_class, name, prefix, args, **kwargs):
    """Through a database on disk, so that nothing but plain data gets there."""
    file = folder / f"{name}.json"
    item = happi.OphydItem(
        name=name,
        prefix=prefix,
        device_class=f"bluesky_hexapole.devices.{device_class}",
        args=args,
        kwargs={"name": "{{name}}", **kwargs},
    )
    happi.Client(JSONBackend(str(file), initialize=True)).add_item(item)
    return happi.Client(path=str(file))[name].get(use_cache=False)


def test_a_magnet_loads_from_happi(line, tmp_path, RE):
    line.calibration.save(file := tmp_path / "magnet.npz")
    options = {"calibration": str(file), "safe_region": {"z": [-1, 1]}}
    options["frame"] = [[0, -1, 0], [1, 0, 0], [0, 0, 1]]
    magnet = from_happi(
        tmp_path, "Hexapole", "kerr_rig", line.ioc.prefix, ["{{prefix}}"], **options
    )
    try:
        RE(bps.mv(magnet, (4, 0, 0)))
        assert line.true_path()[-1] == pytest.approx((0, 4, 0), abs=0.3)
        assert magnet.x.name == "kerr_rig_x"
        assert magnet.z.limits == (-1, 1)
    finally:
        magnet.destroy()


def test_a_magnet_on_signals_loads_from_happi(calibration, tmp_path, RE):
    calibration.save(file := tmp_path / "magnet.npz")
    with soft_ioc(tmp_path) as ioc:
        options = {"calibration": str(file), "backend": ioc.backend()}
        magnet = from_happi(tmp_path, "Hexapole", "magnet", ioc.prefix, [], **options)
        signals = [ioc.prefix + name for name in REFERENCE]
        probe = from_happi(tmp_path, "SignalReference", "probe", ioc.prefix, [signals], scale=0.1)
        try:
            RE(bps.mv(magnet, (0, 0, 3)))
            probe.wait_for_connection(timeout=10)
            assert tuple(probe.get()) == pytest.approx((0, 0, 3), abs=0.3)
        finally:
            magnet.destroy()
            probe.destroy()


@pytest.fixture
def pair(line):
    """One magnet on each back end, both attached to the first one's RunEngine."""
    with signal_beamline(line.calibration, SoftRig(idle_speed=10), name="second") as second:
        for each in (line, second):
            each.hexapole.attach(line.RE)
        yield line, second


def travel(line):
    return np.abs(np.diff(line.true_path()[:, 0])).sum()


def test_two_magnets_in_one_scan(pair, tmp_path):
    first, second = pair
    detectors = [first.reference.x, second.kerr]
    with open_catalog(tmp_path / "runs") as db:
        plan = bp.scan(detectors, first.hexapole.x, -4, 4, second.hexapole.y, 6, 2, 3)
        first.RE(plan, db.insert)
        ones, twos = (read_run(db[-1], magnet=name) for name in ("hexapole", "second"))
    assert ones["field_x"].to_numpy() == pytest.approx([-4, 0, 4], abs=0.1)
    assert twos["field_y"].to_numpy() == pytest.approx([6, 4, 2], abs=0.1)
    assert first.true_path()[-1] == pytest.approx((4, 0, 0), abs=0.15)
    assert second.true_path()[-1] == pytest.approx((0, 2, 0), abs=0.15)


def test_one_sweeps_with_the_other_in_the_baseline(pair):
    first, second = pair
    RE = first.RE
    RE(bps.mv(second.hexapole, (0, 0, 7)))
    second.mark()
    RE.preprocessors.append(SupplementalData(baseline=[second.hexapole]))
    RE(radial_sweep([first.reference], first.hexapole, (1, 0, 0), 20))
    columns = first.columns()
    assert np.abs(columns["reference_x"] - columns["wanted_x"]).mean() < 0.1
    baseline = [event["data"] for event in first.of_kind("event") if "second_z" in event["data"]]
    assert [data["second_z"] for data in baseline] == pytest.approx([7, 7], abs=0.1)
    assert not np.ptp(second.truth()["drive"], axis=0).any()


def test_a_pause_holds_both_and_neither_goes_back(pair):
    first, second = pair
    RE = first.RE

    def plan():
        yield from bps.checkpoint()
        for field in (5, -5, 10):
            yield from bps.mv(first.hexapole.x, field, second.hexapole.x, 2 * field)

    with (
        second.when(lambda now: now.field[0] < -1, lambda: second.pause(RE)),
        pytest.raises(RunEngineInterrupted),
    ):
        RE(plan())
    assert not first.hexapole.moving and not second.hexapole.moving
    RE.resume()
    assert first.true_path()[-1] == pytest.approx((10, 0, 0), abs=0.15)
    assert second.true_path()[-1] == pytest.approx((20, 0, 0), abs=0.15)
    assert travel(first) == pytest.approx(30, abs=2)
    assert travel(second) == pytest.approx(60, abs=4)
