import numpy as np
import pytest

from bluesky_hexapole.control.controller import FieldController
from bluesky_hexapole.control.messages import MotionKind, MotionRequest, Segment, State
from ioc_sim.clock import Clock
from ioc_sim.driver import SimulatedDriver
from ioc_sim.rig import Rig
from tests.simulator.bench import AirCore


class Bench:
    """A clock and a controller on a wall time that the test advances."""

    def __init__(self, speed, idle_speed=None, magnet=None):
        self.time = 1000.0
        self.controller = FieldController(SimulatedDriver(Rig(magnet or AirCore()), 0.02))
        self.controller.step(40)
        self.clock = Clock(self.controller, speed, idle_speed, lambda: self.time)

    def run(self, duration):
        """Advance as the IOC's loop does. Return the wall time and sample count of each turn."""
        log, end = [], self.time + duration
        while True:
            self.clock.advance()
            log.append((self.time, self.controller.sample_count - 40))
            if self.time >= end:
                return np.array(log)
            self.time = min(self.time + self.clock.get_delay() + 1e-6, end)

    def start_ramp(self, queued_count, total_count):
        drive = np.linspace(np.zeros(3), np.ones(3), queued_count + 1)
        request = MotionRequest(MotionKind.WAVEFORM, 0.0025, total_count)
        self.controller.start_motion(1, request, Segment(drive[:, :0], drive[:, :0], drive))
        self.clock.record_feed()
        self.clock.update_speed()


@pytest.mark.parametrize("speed", [0.1, 1, 20])
def test_idle_time_runs_at_its_own_speed(speed):
    log = Bench(500, idle_speed=speed).run(2)
    assert log[-1, 1] == pytest.approx(800 * speed, abs=1)
    assert np.diff(log[:, 0]).max() < 0.05


@pytest.mark.parametrize("speed", [1, 50])
def test_a_motion_runs_at_speed_after_the_output_latency(speed):
    bench = Bench(speed, idle_speed=0.01)
    bench.start_ramp(410, 410)
    log = bench.run(1.2 / speed)
    assert bench.controller.state == State.HOLDING
    assert log[np.argmax(log[:, 1] >= 418), 0] - 1000 == pytest.approx(1.045 / speed, rel=0.01)


def test_time_waits_for_a_client_that_would_have_kept_up_in_real_time():
    bench = Bench(100)
    bench.start_ramp(400, 800)
    bench.run(0.99)
    assert (bench.controller.get_state().motion.written_count, bench.controller.underrun_count) == (
        400,
        0,
    )
    bench.run(0.06)
    assert (bench.controller.state, bench.controller.underrun_count) == (State.STARVED, 1)


def test_a_slow_magnet_slows_time_and_leaves_no_backlog():
    class SlowMagnet(AirCore):
        cost = 0.0  # Wall seconds for each magnet second.

        def advance(self, drive, dt):
            if self.cost:
                bench.time += self.cost * len(drive) * dt
            return super().advance(drive, dt)

    magnet = SlowMagnet()
    bench = Bench(20, magnet=magnet)
    magnet.cost = 2.0
    assert 300 < bench.run(2)[-1, 1] <= 440
    magnet.cost = 0.0
    log = bench.run(1)
    assert log[-1, 1] - log[0, 1] <= 1.1 * 20 * 400 + 1
