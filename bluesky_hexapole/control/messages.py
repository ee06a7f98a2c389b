"""The immutable values that the field controller and its clients exchange.

Fields are in mT and in the magnet's frame, drives and Hall voltages in V, and times in s.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple, Self

import numpy as np

from ..arrays import Array

MAX_SEGMENT_SAMPLES = 4096
MAX_QUEUED_SAMPLES = 65_536
"""Limit of a motion's samples that wait for output, and of those that wait for its client."""
EXTERNAL_EVENT = (
    "Another client or a panel moved or stopped the magnet, the IOC restarted, or readings were "
    "lost."
)
STALE_PLAN = f"The field was disturbed. {EXTERNAL_EVENT} The field holds where it is."


class State(IntEnum):
    """The source of the drive. The values are those of the `State` PV."""

    HOLDING = 0
    PLAYING = 1
    STARVED = 2
    RAMPING = 3
    TRIPPED = 4


MOVING_STATES = (State.PLAYING, State.RAMPING)


class MotionKind(IntEnum):
    MOVE = 0
    SWEEP = 1
    WAVEFORM = 2


class FeedbackSource(IntEnum):
    """The measurement that feedback compares with the trajectory."""

    FIELD_ESTIMATE = 0
    HALL = 1
    REFERENCE = 2


class Outcome(IntEnum):
    RUNNING = 0
    FINISHED = 1
    STOPPED = 2
    UNDERRUN = 3
    FAILED = 4


class Segment(NamedTuple):
    """Consecutive samples of a motion. `field` and `hall` have no columns in a drive waveform."""

    field: Array
    hall: Array
    drive: Array
    """The feedforward."""

    def select(self, samples: slice) -> Segment:
        return Segment(self.field[samples], self.hall[samples], self.drive[samples])


class EndPoint(NamedTuple):
    """The steady state after the last sample of a trajectory."""

    field: Array
    hall: Array
    drive: Array


class MotionRequest(NamedTuple):
    """The header of a motion. Its sample 0 is the starting point, which is not output."""

    kind: int
    dt: float
    sample_count: int
    """Number of samples after the starting point."""
    generation: int = 0
    """That of the snapshot from which a move or a sweep was planned."""
    end_point: EndPoint | None = None
    feedback_source: int = FeedbackSource.FIELD_ESTIMATE
    records_samples: bool = False
    channels: tuple[int, ...] = ()
    """Indices of the auxiliary channels to acquire."""
    reference_channels: tuple[int, ...] = ()
    """The auxiliary channels of a reference probe, if the motion depends on one."""
    reference_tolerance: float = np.inf
    """Maximum distance between the reference probe's reading and the field estimate."""
    degausses: bool = False
    ignores_probe_faults: bool = False


class MotionProgress(NamedTuple):
    """How many samples of a motion have been queued, written to the driver and measured."""

    motion_id: int
    client_id: int
    queued_count: int
    written_count: int
    measured_count: int
    is_ending: bool
    """Whether its output has ended. The outcome follows once the field has been measured."""
    outcome: int
    error: str | None


class SampleBatch(NamedTuple):
    """Measured samples of a motion. `InputBlock` describes the inputs."""

    time: Array
    drive: Array
    hall: Array
    current: Array
    auxiliary: Array
    field: Array
    uncertainty: Array

    def select(self, samples: slice) -> SampleBatch:
        return SampleBatch(*(values[samples] for values in self))

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*batches, strict=True)))


class FeedReply(NamedTuple):
    progress: MotionProgress
    samples: SampleBatch | None
    """The oldest measured samples that no earlier reply had; at most `MAX_SEGMENT_SAMPLES`."""
    first_sample: int
    """The index of the first of them."""
    hall_path: str
    """The Hall history before the motion's first sample; empty after the first samples."""


class Settings(NamedTuple):
    """The configuration that the controller keeps for all its clients."""

    calibration: str
    """`Calibration.to_text()`, or empty."""
    frame: Array
    safe_region: dict[str, Any]
    regulation: bool


class MagnetState(NamedTuple):
    """The magnet and its controller at one instant."""

    boot_id: int
    sequence_number: int
    sample_count: int
    """Number of samples read since the controller started."""
    dt: float
    state: int
    field: Array
    """The estimate; NaN without a calibration and during a probe fault."""
    uncertainty: float
    history_uncertainty: float
    """The feedforward's additional error while the hysteresis state is unknown."""
    hall: Array
    hall_path: str
    drive: Array
    limit: Array
    temperature: Array
    steady_sample_count: int
    """Number of samples since the drive last changed."""
    is_ready: bool
    """Whether `field` is a steady-state average, or regulated, so that a motion can be planned."""
    setpoint: Array | None
    is_regulating: bool
    fault: str | None
    """The present hardware or model-residual fault."""
    read_fault: str | None
    alarm: str | None
    """Why the latest motion failed or regulation ended. The next motion clears it."""
    generation: int
    """Counts the events that invalidate a plan: motions, external writes and new settings."""
    epoch: int
    """Counts only those events that follow one from another source."""
    owner_id: int
    """The client that caused the latest event; 0 for a fault or a direct write."""
    settings_version: int
    motion: MotionProgress | None


class Snapshot(NamedTuple):
    """What a planner needs to continue from the present hysteresis state."""

    state: MagnetState
    hysteresis_state: dict[str, Array] | None
    """`Suggester.export_state()`; None without a calibration."""
    start_field: Array
    """The field from which a straight line starts."""
    held_field: Array | None
    """The field that is held within the dead band, if any."""
    drive_directions: Array
    """The sign of each coil's latest change, or 0 if it is unknown."""
    drive_gain: Array
    drive_offset: Array
    """Feedback will output about ``drive_gain * feedforward + drive_offset``."""
