"""The choice between stepping and sweeping, which is all that separates the two kinds of plan."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from bluesky.utils import MsgGenerator

from ..arrays import number
from ..control.requests import validate_settle_time
from ..errors import RefusedError
from ..paths.geometry import SMALLEST, FieldPath, FineRanges, Pace
from .protocols import Magnet, PerStep
from .stepped import scan_paths
from .timed import sweep_paths

SWEEP_RATE = 140.0
SAMPLES_A_CYCLE = 100
"""The default rate is lowered so that even a small cycle has this many samples."""


def size(value: Any, name: str) -> float:
    """A length in field, which must be above zero."""
    return number(value, name, "mT", low=SMALLEST)


@dataclass(frozen=True)
class Method:
    """How a path is to be measured: in steps if it has a `step`, else in one sweep."""

    magnet: Magnet
    pace: Pace
    rate: float | None
    settle: float | None = None
    per_step: PerStep = None

    @classmethod
    def choose(
        cls,
        magnet: Magnet,
        cycle: float,
        rate: float | None,
        step: float | None = None,
        settle: float | None = None,
        per_step: PerStep = None,
    ) -> Method:
        """From a plan's arguments, for a path whose shortest cycle is `cycle` mT long."""
        if rate is not None:
            rate = number(rate, "rate", "mT/s", SMALLEST, magnet.max_rate)
        if step is not None:
            settle = None if settle is None else validate_settle_time(settle, "settle")
            return cls(magnet, Pace(size(step, "step")), rate, settle, per_step)
        if settle is not None or per_step is not None:
            raise RefusedError("settle and per_step need points to stop at; give a step in mT.")
        rate = rate or min(SWEEP_RATE, magnet.max_rate, cycle / SAMPLES_A_CYCLE / magnet.dt)
        return cls(magnet, Pace(rate * magnet.dt, magnet.dt), rate)

    def fine(self, ranges: FineRanges) -> FineRanges:
        """Users give a sweep's fine ranges a rate, where paths take a step."""
        if self.pace.dt is None:
            return ranges
        try:
            return [(low, high, rate * self.pace.dt) for low, high, rate in ranges]
        except TypeError, ValueError:
            raise RefusedError(
                f"fine is {ranges!r}; give ranges like [(low mT, high mT, rate mT/s)]."
            ) from None

    def run(
        self,
        detectors: Sequence[Any],
        paths: Sequence[FieldPath],
        md: dict[str, Any],
        first: int = 0,
    ) -> MsgGenerator[str]:
        if self.pace.dt is None or self.rate is None:
            move = {"rate": self.rate, "settle": self.settle}
            return scan_paths(detectors, self.magnet, paths, self.per_step, md, first, **move)
        return sweep_paths(detectors, self.magnet, paths, self.rate, md, first)
