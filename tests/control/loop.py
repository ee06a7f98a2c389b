"""The controller and a client's executor around a simulated magnet, with no thread or clock."""

import numpy as np

from bluesky_hexapole.control.controller import FieldController
from bluesky_hexapole.control.limits import get_loop_delay
from bluesky_hexapole.control.messages import (
    MAX_SEGMENT_SAMPLES,
    MotionKind,
    MotionRequest,
    Outcome,
    Segment,
)
from bluesky_hexapole.control.planner import MotionPlanner
from bluesky_hexapole.control.requests import Move, Sweep, check_request
from bluesky_hexapole.errors import FaultError
from bluesky_hexapole.paths.geometry import FieldPath
from bluesky_hexapole.paths.training import degauss_waveform
from ioc_sim.driver import SimulatedDriver
from ioc_sim.rig import Rig

CLIENT_ID = 1


class SteppedController:
    """Steps a `FieldController` on the simulated driver, and plans as a client does.

    `drive` is the drive that `magnet` was left at. Methods return the true field of each sample.
    """

    def __init__(self, magnet, calibration, latency=0.02, drive=(0, 0, 0), sample_rate=400):
        self.rig = Rig(magnet)
        self.rig.heating.rise = 0
        self.driver = SimulatedDriver(self.rig, latency)
        self.driver.write(np.array([drive], float))
        self.driver._output = np.array(drive, float)
        self.controller = FieldController(self.driver)
        self.loop_delay, self.dt = get_loop_delay(self.driver.description), 1 / sample_rate
        self.true_blocks, self.output_blocks = [], []
        self.controller.block_listeners.append(self._record_block)
        self.controller.step(1)
        self.controller.configure(CLIENT_ID, {"calibration": calibration})
        self.controller.set_sample_rate(CLIENT_ID, sample_rate)
        self.hold(40)

    def _record_block(self, block):
        self.true_blocks.append(self.driver.true_field)
        self.output_blocks.append(block.output)

    @property
    def state(self):
        return self.controller.get_state()

    @property
    def estimator(self):
        return self.controller.estimator

    @property
    def true_field(self):
        return self.true_blocks[-1][-1]

    def reconnect(self, calibration=None):
        """Return a new controller on the same iron, which does not know the history."""
        calibration = calibration or self.controller.limits.calibration
        latency = self.driver.description.output_latency
        return SteppedController(self.rig._magnet, calibration, latency, self.state.drive)

    def step_while(self, condition, max_step_size=None):
        first_block = len(self.true_blocks)
        while condition():
            step_size = self.controller.get_max_step_size() or 1
            self.controller.step(min(step_size, max_step_size or step_size))
        return np.vstack([np.empty((0, 3)), *self.true_blocks[first_block:]])

    def hold(self, sample_count):
        end = self.controller.sample_count + sample_count
        controller = self.controller
        return self.step_while(
            lambda: controller.sample_count < end or controller.is_busy, sample_count or None
        )

    def create_planner(self):
        self.hold(0)
        snapshot = self.controller.get_snapshot()
        return MotionPlanner(snapshot, self.controller.limits, self.loop_delay)

    def start(self, request, samples):
        """Start a motion, queue all of it, and return its id."""
        controller, size = self.controller, MAX_SEGMENT_SAMPLES
        motion = controller.start_motion(CLIENT_ID, request, samples.select(slice(size))).motion
        for first in range(size, len(samples.drive), size):
            segment = samples.select(slice(first, first + size))
            controller.feed_motion(CLIENT_ID, motion.motion_id, segment)
        return motion.motion_id

    def start_trajectory(self, trajectory, kind):
        header = trajectory.create_header(kind, self.dt, self.state.generation)
        return self.start(header, trajectory.samples)

    def finish(self):
        """Step until the motion has ended, and raise its error."""
        true_field = self.step_while(lambda: self.controller.state.name == "PLAYING")
        if (motion := self.state.motion).outcome == Outcome.FAILED:
            raise FaultError(motion.error)
        return true_field

    def start_move(self, target, rate=100):
        move = Move(np.array(target, float), rate, self.dt)
        check_request(move, self.controller.limits, self.loop_delay)
        trajectory = self.create_planner().plan_move(move.target, rate, self.dt)
        return self.start_trajectory(trajectory, MotionKind.MOVE)

    def move(self, target, rate=100):
        self.start_move(target, rate)
        return np.vstack([self.true_field, self.finish()])

    def create_sweep(self, path, rate=140):
        if not isinstance(path, FieldPath):
            zeros = np.zeros(len(path))
            path = FieldPath(path, {"cycle": zeros, "discard": zeros}, {}, self.dt)
        return Sweep(path, rate, dt=self.dt)

    def start_sweep(self, path, rate=140):
        """Take the lead-in, and start a FieldPath or an array of fields."""
        sweep = self.create_sweep(path, rate)
        check_request(sweep, self.controller.limits, self.loop_delay)
        lead_in, trajectory = self.create_planner().plan_sweep(sweep, 0, True)
        if lead_in:
            self.start_trajectory(lead_in, MotionKind.MOVE)
            self.finish()
        return self.start_trajectory(trajectory, MotionKind.SWEEP)

    def sweep(self, path, rate=140):
        """Return the true field of each sample of the path itself."""
        self.start_sweep(path, rate)
        latency_count = round(np.ceil(self.driver.description.output_latency / self.dt - 1e-9))
        return self.finish()[latency_count:][: self.state.motion.measured_count]

    def start_waveform(self, drive, **options):
        request = MotionRequest(MotionKind.WAVEFORM, self.dt, len(drive) - 1, **options)
        return self.start(request, Segment(drive[:, :0], drive[:, :0], drive))

    def degauss(self):
        self.hold(0)
        calibration, held = self.controller.limits.calibration, self.state.drive
        swing = 1.3 * calibration.max_field / np.linalg.norm(calibration.drive_to_field, axis=0)
        swing = np.minimum(swing, 9.7)
        swings = degauss_waveform(held, swing, self.dt, slew=8 * swing.max())
        self.start_waveform(np.vstack([held, swings, np.zeros((100, 3))]), degausses=True)
        self.finish()
        self.hold(40)
