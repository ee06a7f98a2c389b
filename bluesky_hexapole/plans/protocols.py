"""What the plans need from a magnet, beyond Bluesky's own protocols."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from bluesky.protocols import (
    Checkable,
    Collectable,
    Flyable,
    Movable,
    Preparable,
    Readable,
    Triggerable,
)
from bluesky.utils import MsgGenerator

from ..arrays import Array
from ..control.annotation import SampleSink
from ..control.coordinates import Field
from ..control.limits import SafeRegion
from ..control.messages import MagnetState
from ..documents import Columns

if TYPE_CHECKING:
    from ..calibration import Calibration

Vector = Sequence[float]
Metadata = dict[str, Any] | None
PerStep = Callable[..., MsgGenerator[None]] | None


class SweepFlyer(SampleSink, Flyable, Collectable, Preparable[Any], Protocol):
    def pop_samples(self) -> Columns: ...
    def stop(self) -> None: ...


class Magnet(Movable[Any], Checkable[Any], Readable[Any], Triggerable, Protocol):
    """A `Hexapole`. Plans only look at these; whatever changes the magnet is a message."""

    rate: Any
    calibration_data: Any

    @property
    def calibration(self) -> Calibration | None: ...
    @property
    def safe_region(self) -> SafeRegion: ...
    @property
    def frame(self) -> Array: ...
    @property
    def position(self) -> Field: ...
    @property
    def dt(self) -> float: ...
    @property
    def max_rate(self) -> float: ...
    @property
    def max_open_loop_rate(self) -> float: ...
    @property
    def steady_sample_count(self) -> int: ...

    def get_state(self) -> MagnetState: ...
    def refresh_state(self) -> None: ...
    def create_hold_monitor(self) -> Any: ...

    def create_flyer(
        self, detectors: Sequence[Any], labels: dict[str, str], keep: bool = False
    ) -> SweepFlyer: ...
