"""The paper's protocol: triangles along many directions, straight in Hall volts, then in field."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from bluesky.utils import MsgGenerator

from ..arrays import Array
from ..control.requests import Sweep
from ..diagnostics.accuracy import reference_columns
from ..documents import DRIVE, HALL, Columns
from ..errors import DataError, RefusedError
from ..paths.geometry import FieldPath, Pace, zigzag
from ..paths.training import FAMILIES, family_paths, fibonacci_directions
from .protocols import Magnet, SweepFlyer
from .timed import play
from .upkeep import QUICK_CYCLES, degauss
from .verifying import find_reference, watched

if TYPE_CHECKING:
    from ..calibration import Calibration

PAPER_DIRECTIONS = 527
AMPLITUDES = np.array([0.2, 0.4, 0.6, 0.8, 1.0])
"""Of the range: the paper's 8, 16, 24, 32 and 40 mT."""
HEADROOM = 1.2
"""Other paths may err more than the few that a new model is tried on."""
STRAYED = 0.04
"""Of the range. Feedback on a probe that is further off would take the field out of it."""
PAPER_LABELS = dict.fromkeys(("loop", "pass", "finished", "lead_in"), "")
"""The direction's index; 1 or 2; 1 on the last row of a pass; 1 on rows before a pass."""


def can_steer(calibration: Calibration | None, max_field: float) -> bool:
    """Whether the triangles can be played with this calibration."""
    if calibration is None or calibration.drive_map is None:
        return False
    return calibration.model == "memory" and calibration.max_field >= max_field


def for_any_path(fitted: Calibration, guide: Calibration) -> Calibration:
    """Mend what triangles cannot teach, from the `memory` calibration that steered them.

    That one's drive map knows every kind of path. It also stands in for the magnet, to show how far
    the new model errs on paths unlike its held-out triangles: ten times further, for PDH.
    """
    from ..suggester import Suggester

    assert guide.drive_map is not None
    radius, dt = min(fitted.max_field, guide.max_field), 0.01
    field = np.vstack([path for name in FAMILIES for path in family_paths(name, 8, dt, radius)])
    hall = Suggester(guide).suggest(field, dt).hall
    bound = HEADROOM * np.quantile(abs(Suggester(fitted).ingest(hall, dt) - field), 0.95)
    bounds = np.maximum(fitted.error_bounds, bound)
    return replace(fitted, error_bounds=bounds).with_drive_map(guide.drive_map)


def play_triangles(
    magnet: Magnet,
    reference: str,
    recorder: SweepFlyer,
    directions: int,
    max_field: float,
    rate: float,
    earlier: list[Columns],
) -> MsgGenerator[Columns | None]:
    """Play the directions that `earlier` lacks, and return all the rows; None in a dry run."""
    if magnet.calibration is None:
        return None
    radius, rate = min(max_field, magnet.calibration.max_field), min(rate, magnet.max_rate)
    pace, ways = Pace(rate * magnet.dt, magnet.dt), fibonacci_directions(directions)
    probe = watched(magnet, reference, recorder, STRAYED * radius)
    needed = ["time", *HALL, *DRIVE, *reference_columns(reference), "degaussed", "finished", "pass"]
    done = {loop for rows in earlier for loop in rows["loop"][_ends_direction(rows)]}
    played = yield from find_reference(magnet, reference, recorder, {"pass": 0, "finished": 0})
    parts: list[Columns] = []
    for loop in (loop for loop in range(directions) if loop not in done):
        # The directions are the magnet's, whatever the sample frame.
        path = _triangles(ways[loop] @ magnet.frame, radius, pace)
        for number in (1, 2):
            sweep = Sweep(
                path,
                rate,
                straight_in_hall=number == 1,
                reference=probe,
                tracks_reference=number == 2,
                dt=magnet.dt,
                labels={"loop": loop, "pass": number},
                demagnetised=True,
            )
            yield from degauss(magnet, cycles=QUICK_CYCLES)
            yield from play(magnet, sweep, recorder)
        rows = recorder.pop_samples()
        parts.append({name: rows[name].copy() for name in needed})
        if played and (loop + 1) % 50 == 0:
            print(f"{loop + 1} of {directions} directions are done.")
    if not played:
        return None
    own = [_stacked(parts, needed)] if parts else []
    return _stacked(_in_sequence([*earlier, *own]), needed)


def check_same_magnet(guide: Calibration, reference: str, earlier: list[Columns]) -> None:
    """Refuse earlier triangles that this `memory` calibration does not explain."""
    from ..recorded import to_recording
    from ..suggester import Suggester

    for rows in earlier:
        if not (ends := np.flatnonzero(_ends_direction(rows))).size:
            continue
        first = to_recording({name: rows[name][: ends[0] + 1] for name in rows}, reference)
        one_pass = slice(*first.degaussed)
        dt = float(np.median(np.diff(first.time)))
        misses = Suggester(guide).ingest(first.hall[one_pass], dt) - first.field[one_pass]
        error = np.median(
            [np.linalg.norm(part.mean(axis=0)) for part in np.array_split(misses, 40)]
        )
        if error > (most := 3 * (guide.error_bounds.max() + guide.summary.field_noise)):
            raise RefusedError(
                f"A run in resume is {error:.2g} mT from what the calibration in force gives; the "
                f"limit is {most:.2g} mT. It is of another magnet, or a probe has moved or "
                "drifted since one of them was made."
            )


def earlier_runs(resume: Any) -> list[Any]:
    """The runs to go on from, with those that they went on from in their turn, oldest first."""
    waiting = list(resume) if isinstance(resume, list | tuple) else [resume]
    runs: dict[str, Any] = {}
    for run in waiting:
        if not hasattr(run, "start"):
            raise RefusedError(f"resume has {run!r}; give stored runs, such as [db[-1]].")
        start = run.start
        if start.get("protocol") != "paper":
            raise RefusedError(f"Run {start['uid'][:8]} is not of the paper's protocol.")
        runs[start["uid"]] = run
        for uid in set(start["plan_args"]["resume"]) - {each.start["uid"] for each in waiting}:
            try:
                waiting.append(run.db[uid])
            except LookupError:
                raise RefusedError(
                    f"Run {start['uid'][:8]} went on from run {uid[:8]}, which is not in its "
                    "catalogue. Add that run to resume."
                ) from None
    return sorted(runs.values(), key=lambda run: run.start["time"])


def earlier_rows(
    runs: Sequence[Any], reference: str, directions: int, max_field: float
) -> list[Columns]:
    """The rows of each of these stored runs, which must have been asked for the same triangles."""
    parts = []
    for run in runs:
        from ..catalog import read_run  # Tiled is slow to import

        start = run.start
        for name, value in (("directions", directions), ("max_field", max_field)):
            if (then := start["plan_args"][name]) != value:
                raise RefusedError(
                    f"{name} is {value}, but was {then} in run {start['uid'][:8]}. Give the same."
                )
        try:
            table = read_run(run)
        except DataError:
            continue  # it ended before its first row
        renamed = zip(*map(reference_columns, (start["reference"], reference)), strict=True)
        table = table.rename(columns=dict(renamed))
        parts.append({name: table[name].to_numpy(float) for name in table})
    return parts


def _triangles(direction: Array, radius: float, pace: Pace) -> FieldPath:
    turns = np.concatenate([[0], np.outer(AMPLITUDES * radius, [1, -1]).ravel(), [0]])
    # They differ, so they are not cycles: feedback would learn each from the one before.
    legs = np.zeros(len(turns) - 1)
    path = zigzag(direction, (0, 0, 0), turns, legs, legs, pace)
    finished = np.append(np.zeros(len(path.field) - 1), 1.0)
    return replace(path, labels=path.labels | {"finished": finished})


def _ends_direction(rows: Columns) -> Any:
    return (rows["finished"] == 1) & (rows["pass"] == 2)


def _in_sequence(runs: list[Columns]) -> list[Columns]:
    """Each run's clock starts from zero."""
    starts = np.cumsum([0, *(rows["time"][-1] + 60 for rows in runs[:-1])])
    return [rows | {"time": rows["time"] + at} for rows, at in zip(runs, starts, strict=True)]


def _stacked(parts: list[Columns], names: list[str]) -> Columns:
    return {name: np.concatenate([rows[name] for rows in parts]) for name in names}
