"""Playing the stages of a survey, and fitting what they recorded without blocking the RunEngine."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from bluesky import plan_stubs as bps
from bluesky.utils import MsgGenerator

from ..arrays import Array, number
from ..control.requests import Waveform
from ..diagnostics.accuracy import reference_columns
from ..documents import DRIVE, HALL, Columns, stack
from ..errors import RefusedError
from .measuring import SWEEP_RATE
from .protocols import Magnet, SweepFlyer
from .timed import play
from .upkeep import outdoes_history

if TYPE_CHECKING:
    from ..calibration import Calibration
    from ..diagnostics.survey import Stages


NAP = 0.05
"""Seconds between chances to pause during a fit."""
LABELS = {"degaussed": ""}
"""The column that a survey's recorder needs."""


class _Rows(NamedTuple):
    time: Array
    drive: Array
    hall: Array
    field: Array | None


def refuse_with_a_sample(magnet: Magnet, what: str) -> None:
    if magnet.safe_region:
        raise RefusedError(
            f"{what} cannot know how large its fields will be, and the sample must stay in "
            f"{magnet.safe_region} mT. Take the sample out and set safe_region to None first."
        )


def survey_rate(magnet: Magnet, rate: float | None) -> float:
    """The usual rate of a survey in mT/s, such that the hardware can follow its fastest parts."""
    from ..diagnostics.survey import PEAK_RATE  # SciPy is slow to import

    fastest = magnet.max_open_loop_rate / PEAK_RATE
    return number(min(SWEEP_RATE, fastest) if rate is None else rate, "rate", "mT/s", 0.1, fastest)


def play_stages[T](
    magnet: Magnet, stages: Stages[T], recorder: SweepFlyer, reference: str | None = None
) -> MsgGenerator[tuple[T, Columns] | None]:
    """Returns what the stages made, and every row that was stored; None in a dry run."""
    drive, demagnetised, parts = magnet.get_state().drive, False, []
    stage = next(stages)
    while True:
        motion = Waveform(
            np.vstack([drive, stage.drive]),
            stage.degausses and outdoes_history(magnet, abs(stage.drive).max(axis=0)),
            dt=magnet.dt,
            demagnetised=demagnetised,
        )
        if not (yield from play(magnet, motion, recorder)):
            return None
        drive, demagnetised = stage.drive[-1], stage.degausses
        parts.append(rows := recorder.pop_samples())
        field = stack(rows, reference_columns(reference)) if reference else None
        try:
            stage = stages.send(_Rows(rows["time"], stack(rows, DRIVE), stack(rows, HALL), field))
        except StopIteration as end:
            return end.value, {name: np.concatenate([p[name] for p in parts]) for name in rows}


def in_background[T](work: Callable[[], T]) -> MsgGenerator[T]:
    """Do slow work on another thread, so that the plan can still be paused or aborted."""
    executor = ThreadPoolExecutor(1)
    future = executor.submit(work)
    executor.shutdown(wait=False)
    while not future.done():
        yield from bps.checkpoint()
        if not (yield from bps.wait_for([lambda: asyncio.sleep(NAP)])):
            wait([future], NAP)  # a dry run does not wait, and would take a sleep for magnet time
    return future.result()


def install(magnet: Magnet, calibration: Calibration) -> MsgGenerator[None]:
    """Put a calibration in force, and keep it in the open run's `calibration` stream."""
    yield from bps.checkpoint()
    yield from bps.mv(magnet.calibration_data, calibration.to_text())
    yield from bps.trigger_and_read([magnet], name="calibration")
