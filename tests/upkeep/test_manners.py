"""What every upkeep plan owes its user: dry runs, pauses and the safe region."""

import numpy as np
import pytest
from bluesky.simulators import check_limits, summarize_plan

from bluesky_hexapole import plans
from bluesky_hexapole.documents import DRIVE, WANTED, stack
from bluesky_hexapole.errors import RefusedError
from tests.interrupter import Interrupter
from tests.upkeep.bench import findings

PLANS = {
    "commission": lambda h, _: plans.commission(h, duration=5),
    "check_calibration": lambda h, _: plans.check_calibration(h),
    "verify": lambda h, probe: plans.verify(h, probe, quick=True, families=["circle", "FORC"]),
    "verify, degaussed": lambda h, probe: plans.verify(
        h, probe, quick=True, max_field=10, degaussed=True
    ),
    "calibrate": plans.calibrate,
    "paper": lambda h, probe: plans.calibrate(h, probe, protocol="paper", directions=6),
}


def test_a_dry_run_changes_nothing(line, capsys):
    for name, plan in PLANS.items():
        summarize_plan(plan(line.hexapole, line.reference))
        said = capsys.readouterr().out
        assert "Open Run" in said and "hexapole -> " in said and "Close Run" in said, name
        check_limits(plan(line.hexapole, line.reference))
    assert not line.has_moved() and line.hexapole.calibration is line.calibration


def test_a_safe_region_refuses_them_before_anything_moves(line):
    line.hexapole.safe_region = {"magnitude": 15}
    for plan in PLANS.values():
        for run in (line.RE, check_limits, lambda plan: plans.preview(plan, line.hexapole)):
            with pytest.raises(RefusedError, match=r"safe.region"):
                run(plan(line.hexapole, line.reference))
    assert not line.has_moved() and not line.documents


@pytest.mark.parametrize("name", ["commission", "check_calibration", "verify"])
def test_pauses_lose_and_double_nothing(line, name):
    def outcome(run):
        line.reset()
        run(PLANS[name](line.hexapole, line.reference))
        columns = line.columns()
        if name == "verify":
            return stack(columns, WANTED)[columns["lead_in"] == 0], findings(line)
        return stack(columns, DRIVE), findings(line)

    path, found = outcome(line.RE)
    interrupter = Interrupter(line, 0, chance=0.12)
    paused_path, paused_found = outcome(interrupter.run)
    assert interrupter.count >= 2
    assert paused_path.shape == path.shape
    np.testing.assert_allclose(paused_path, path, atol=0.02)
    labels = found.select_dtypes(exclude="number").columns
    assert paused_found[labels].equals(found[labels])
    assert line.hexapole.calibration is line.calibration
    assert [stop["exit_status"] for stop in line.of_kind("stop")] == ["success"]
