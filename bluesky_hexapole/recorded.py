"""From the columns of a calibration run to the Recording that is fitted."""

from typing import Any

import numpy as np

from .calibration import Recording
from .diagnostics.accuracy import reference_columns
from .documents import DRIVE, HALL, stack
from .errors import DataError


def to_recording(columns: Any, reference: str, source: str = "") -> Recording:
    """The Recording in a run's columns, given as a mapping of arrays or as a DataFrame.

    `reference` is the reference probe's name. The rows at which a `degaussed` column is 1 are
    those at which the iron was freshly demagnetised.
    """
    field = reference_columns(reference)
    if missing := [name for name in ("time", *HALL, *DRIVE, *field) if name not in columns]:
        raise DataError(f"{source or 'The run'} lacks {', '.join(missing)}, which a fit needs.")
    if "finished" in columns:
        kept = _finished_directions(columns)
        needed = ("time", *HALL, *DRIVE, *field, "degaussed")
        columns = {name: np.asarray(columns[name])[kept] for name in needed}
    degaussed = np.flatnonzero(np.equal(columns.get("degaussed", []), 1))
    return Recording(
        time=np.asarray(columns["time"]),
        hall=stack(columns, HALL),
        field=stack(columns, field),
        drive=stack(columns, DRIVE),
        degaussed=tuple(map(int, degaussed)),
        source=source,
    )


def _finished_directions(columns: Any) -> Any:
    """The rows of both passes along each, from their degauss on. A fault may have spoilt others."""
    starts, ends = (np.flatnonzero(np.equal(columns[key], 1)) for key in ("degaussed", "finished"))
    second = np.asarray(columns["pass"])[ends] == 2
    kept = np.zeros(len(columns["time"]), bool)
    for end in ends[second | np.append(second[1:], False)]:
        kept[starts[starts <= end][-1] : end + 1] = True
    return kept
