"""`verify` reports the error that the sample really saw."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from bluesky_hexapole.documents import DRIVE, FIELD, WANTED, stack
from bluesky_hexapole.errors import FaultError, RefusedError
from bluesky_hexapole.paths.training import FAMILIES
from bluesky_hexapole.plans import verify
from tests.upkeep.bench import findings, magnet_time


def true_error(line, of=WANTED):
    """Of each of the last run's counted rows, from the simulator's noise-free field."""
    columns, truth = line.columns(), line.truth()
    # The run's clock starts from zero, so set it by a row whose drive occurs only once.
    drive = stack(columns, DRIVE)
    row = abs(drive).sum(axis=1).argmax()
    epoch = truth["time"][abs(truth["drive"] - drive[row]).sum(axis=1).argmin()]
    times = columns["time"] - columns["time"][row] + epoch
    rows = np.searchsorted(truth["time"], times - line.hexapole.dt / 2)
    error = truth["field"][rows] @ line.hexapole.frame - stack(columns, of)
    return abs(error[columns["lead_in"] == 0])


def covered(line):
    """Which of those errors of the estimate lay within its uncertainty."""
    columns = line.columns()
    return true_error(line, FIELD) <= columns["uncertainty"][columns["lead_in"] == 0, None]


def test_the_quick_setting_covers_every_family_in_a_minute(line):
    line.RE(verify(line.hexapole, line.reference, quick=True))
    table = findings(line).set_index("family")
    assert table.index.tolist() == [*FAMILIES, "all"] and table["paths"]["all"] == 25
    assert magnet_time(line) < 60
    assert table["error"]["all"] == pytest.approx(true_error(line).mean(), rel=0.15)
    assert table["error"]["all"] < 0.1
    assert table["estimate_error"]["all"] == pytest.approx(
        true_error(line, FIELD).mean(), abs=0.012
    )
    assert table["covered"]["all"] == pytest.approx(100 * covered(line).mean(), abs=4)
    assert np.linalg.norm(line.true_path(), axis=1).max() < line.calibration.max_field + 0.5
    assert abs(line.true_path()[-1]).max() < 0.1


def test_a_drifted_probe_shows_in_any_frame(line):
    line.hexapole.frame = Rotation.from_euler("zx", [40, 70], degrees=True)
    line.ioc.put("Sim:HallOffset:A", 0.04)
    line.RE(verify(line.hexapole, line.reference, quick=True, families="circle"))
    found = findings(line).iloc[-1]
    assert found["error"] == pytest.approx(true_error(line).mean(), rel=0.05)
    shift = 0.04 * line.calibration.hall_to_field[:, 0] @ line.hexapole.frame
    assert found["estimate_error"] == pytest.approx(abs(shift).mean(), rel=0.25)
    within = covered(line)
    assert found["covered"] == pytest.approx(100 * within.mean(), abs=15) and within.mean() < 0.7

    line.ioc.put("Sim:RefRemoved", 1)
    line.mark()
    with pytest.raises(FaultError, match="sample may be in its place"):
        line.RE(verify(line.hexapole, line.reference))
    assert np.linalg.norm(line.true_path(), axis=1).max() < 3


@pytest.mark.parametrize("radius", [3, 40])
def test_a_probe_that_is_lost_on_the_way_is_a_fault_and_no_finding(line, radius):
    def lose_it(message):
        if message.command == "prepare" and getattr(message.args[0], "labels", None) == {"loop": 3}:
            line.ioc.put("Sim:RefRemoved", 1)

    line.RE.msg_hook = lose_it
    with pytest.raises(FaultError, match="The reference probe"):
        line.RE(verify(line.hexapole, line.reference, quick=True, max_field=radius))
    assert [each["name"] for each in line.of_kind("descriptor")] == ["primary"]


def test_it_keeps_to_a_safe_region_that_it_fits_in(line):
    line.hexapole.safe_region = {"magnitude": 10}
    line.RE(verify(line.hexapole, line.reference, quick=True, max_field=10, families=["FORC"]))
    assert 4 < np.linalg.norm(line.true_path(), axis=1).max() < 10.2


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"families": ["spiral"]}, "'spiral'; choose from radial"),
        ({"max_field": 90}, "max_field is 90"),
        ({"seed": -1}, "seed is -1"),
    ],
)
def test_bad_arguments_are_refused(line, options, words):
    with pytest.raises(RefusedError, match=words):
        line.RE(verify(line.hexapole, line.reference, **options))
    with pytest.raises(RefusedError, match="give a ReferenceProbe"):
        line.RE(verify(line.hexapole, line.kerr, quick=True))
    assert not line.has_moved()
