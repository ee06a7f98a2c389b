"""Ways to break a `SoftRig`, and to see that it has recovered."""

import pytest
from bluesky import plan_stubs as bps
from ophyd import Signal, SoftPositioner
from ophyd.status import Status

from tests.beamline import wait_until
from tests.facility.signal_line import Reads


def once_past(rig, volts, action):
    """Act in mid-move, as soon as supply A has been set beyond this drive."""

    def check(value, **_):
        if value > 2 * volts:
            rig.supplies[0].unsubscribe(token)
            action()

    token = rig.supplies[0].subscribe(check, run=False)


def works_again(line):
    wait_until(lambda: line.hexapole.connected and not line.hexapole.get_state().fault)
    line.RE(bps.mv(line.hexapole, (-30, 0, 0)))
    line.RE(bps.mv(line.hexapole, (3, 2, 1)))
    assert line.true_path()[-1] == pytest.approx((3, 2, 1), abs=0.15)


class Lagging(SoftPositioner):
    """A supply that is `done` at once, and takes `delay` of the rig's seconds to get there."""

    setpoint = readback = None

    def __init__(self, rig, index, delay):
        super().__init__(name=f"lagging_{index}")
        self._rig, self._real, self.delay, self.stuck = rig, rig.supplies[index], delay, False
        self._due = 0.0
        self.setpoint = Signal(name="setpoint", value=0.0)
        self.readback = Reads(self._catch_up, f"{self.name}_readback")

    def set(self, value):
        self.setpoint.put(value)
        self._due = self._rig.monotonic() + self.delay
        status = Status()
        status.set_finished()
        return status

    def _catch_up(self):
        wanted = self.setpoint.get()
        if self._rig.monotonic() >= self._due and not self.stuck and self._real.get() != wanted:
            self._real.put(wanted)
        return self._real.get()
