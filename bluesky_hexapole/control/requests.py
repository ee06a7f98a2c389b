"""The three motions that a client can request. Fields are in mT, in the sample frame."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, number
from ..paths.geometry import FieldPath
from .limits import LimitChecker, format_field

MAX_SETTLE_TIME = 3600.0
DEFAULT_MOVE_RATE = 100.0
"""mT/s."""


def validate_settle_time(value: Any, name: str) -> float:
    return number(value, name, "s", 0, MAX_SETTLE_TIME)


class Reference(NamedTuple):
    """A field probe at the sample's position. A sweep that depends on it fails if it is lost."""

    channels: list[int]
    """Its indices among the driver's auxiliary channels."""
    tolerance: float
    """Maximum distance of its reading from the field estimate, in mT."""


@dataclass(frozen=True, eq=False, repr=False)
class Move:
    """A straight line from the present field to `target`."""

    target: Array
    rate: float
    dt: float
    settle: float = 0.0
    timeout: float | None = None
    """Time in s within which it must arrive."""

    def __repr__(self) -> str:
        return f"move to {format_field(self.target)}"


@dataclass
class ExecutionProgress:
    """How far a timed request has been executed. Started again, the request continues from here."""

    sample_index: int = 0
    generation: tuple[int, int] | None = None
    """The controller's boot id and generation after the last executed sample."""
    has_samples: bool = False
    """Whether any sample has been recorded, lead-in included."""
    is_finished: bool = False
    final_hall: list[Array] = field(default_factory=list)
    """The Hall voltages of a waveform's last `averaged_count` samples."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TimedRequest:
    """Samples that are output on the hardware's clock, `dt` seconds apart."""

    dt: float
    labels: dict[str, float] = field(default_factory=dict)
    """Columns that have the same value in every sample."""
    demagnetised: bool = False
    """Whether the first recorded sample is marked as following a degauss."""
    progress: ExecutionProgress = field(default_factory=ExecutionProgress)


@dataclass(frozen=True, eq=False, repr=False)
class Sweep(TimedRequest):
    """A field trajectory, after a straight lead-in to its first point."""

    path: FieldPath
    lead_in_rate: float
    straight_in_hall: bool = False
    """Track the Hall voltages of the linear calibration, as the paper's first pass does."""
    reference: Reference | None = None
    tracks_reference: bool = False
    """Feed back on the reference probe, as the paper's second pass does."""

    def __repr__(self) -> str:
        peak = np.linalg.norm(self.path.field, axis=1).max()
        return f"sweep of {(len(self.path.field) - 1) * self.dt:.3g} s, up to {peak:.3g} mT"


@dataclass(frozen=True, eq=False, repr=False)
class Waveform(TimedRequest):
    """An open-loop drive in V, which needs no calibration. `drive[0]` is the starting point."""

    drive: Array
    degausses: bool = False
    ignores_probe_faults: bool = False
    averaged_count: int = 0
    """Number of final samples whose Hall voltages `progress` keeps."""

    def __repr__(self) -> str:
        duration, peak = (len(self.drive) - 1) * self.dt, np.abs(self.drive).max()
        kind = "degauss" if self.degausses else "waveform"
        return f"{kind} of {duration:.3g} s, up to {peak:.3g} V"


type Request = Move | Sweep | Waveform


def check_request(request: Request, limits: LimitChecker, loop_delay: float) -> None:
    """Reject a request that leaves the calibrated range or the safe region."""
    if isinstance(request, Waveform):
        limits.check_waveform(request.drive)
    elif isinstance(request, Move):
        limits.check_field(request.target[None])
    else:
        limits.check_field(request.path.field)
        limits.check_sweep_rate(request.path.field, request.dt, loop_delay)
