"""Measuring how true the field is, with the reference probe in the sample's place."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
from bluesky.utils import MsgGenerator, plan

from ..arrays import Array, count, number
from ..control.annotation import LEAD_IN
from ..control.requests import Reference, Sweep
from ..diagnostics.accuracy import UNITS, accuracy, reference_columns, seen_field
from ..documents import HALL, Columns, stack
from ..errors import FaultError, RefusedError
from ..paths.geometry import FieldPath, Pace
from ..paths.training import FAMILIES, along, family_paths
from .findings import Row, store_findings, tabulate
from .measuring import SWEEP_RATE
from .metadata import described, label_units, path_description
from .protocols import Magnet, Metadata, SweepFlyer
from .timed import check_first, play, recorded_run
from .upkeep import QUICK_CYCLES, degauss, degauss_motion

PATHS = dict(zip(FAMILIES, (200, 50, 50, 50, 20, 30), strict=True))
QUICK_PATHS = dict(zip(FAMILIES, (8, 4, 4, 4, 2, 3), strict=True))
FASTEST = 280.0
"""mT/s, of `family_paths`."""
NUDGE = 2.0
"""mT: enough to find the reference probe by, and little enough for most samples."""
LOST = 0.4
"""Of the radius. A poor calibration errs by less, and that is for the findings to show."""
COLUMNS = {
    "family": "{family}",
    "paths": "{paths:.0f}",
    "mean": "{error:.3f}",
    "99%": "{percentile_99:.3f}",
    "worst": "{worst:.3f}",
    "mean, unaveraged": "{raw_error:.3f}",
    "of the estimate": "{estimate_error:.3f}",
    "within its uncertainty": "{covered:.0f}%",
}


@plan
def verify(
    magnet: Magnet,
    reference: Any,
    *,
    quick: bool = False,
    families: Sequence[str] | None = None,
    max_field: float | None = None,
    degaussed: bool = False,
    seed: int = 0,
    md: Metadata = None,
) -> MsgGenerator[str]:
    """Play test paths with no degauss between them, and report what the reference probe saw.

    The errors are printed, and stored in the run's `findings` stream. It ends at zero field, and
    stops within 2 mT of it if the probe does not answer.

    Parameters
    ----------
    magnet : Hexapole
    reference : ReferenceProbe
    quick : bool
        25 paths in under a minute at 40 mT, instead of 400 in about ten minutes.
    families : list, optional
        Some of "radial", "offset radial", "circle" and "offset circle", which are the paper's,
        and "FORC" and "random steps". By default all.
    max_field : float, optional
        The radius to test, in mT. By default the calibrated range.
    degaussed : bool
        Degauss before each path after all, which is how PDH is trained. That takes far longer.
    seed : int
        Draws the paths.
    md : dict, optional
    """
    md = described("verify", locals())
    magnet.check_value((0, 0, 0))  # which takes a calibration with a drive map
    assert magnet.calibration is not None
    most = magnet.calibration.max_field
    radius = most if max_field is None else number(max_field, "max_field", "mT", 1, most)
    chosen = [families] if isinstance(families, str) else list(families or FAMILIES)
    if unknown := [family for family in chosen if family not in FAMILIES]:
        raise RefusedError(f"families has {unknown[0]!r}; choose from {', '.join(FAMILIES)}.")
    sizes, seed = QUICK_PATHS if quick else PATHS, count(seed, "seed", 0, 2**30)
    paths = [path for name in chosen for path in _family(magnet, name, sizes[name], radius, seed)]
    rate, dt, frame = min(SWEEP_RATE, magnet.max_rate), magnet.dt, magnet.frame
    recorder = magnet.create_flyer([reference], label_units(paths[0]), keep=True)
    if degaussed:
        magnet.check_value(degauss_motion(magnet))

    def judged(name: str, parts: list[Columns]) -> Row:
        rows = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
        found = accuracy(rows, seen_field(rows, reference.name, frame), dt)
        return {"family": name, "paths": float(len(parts)), **found._asdict()}

    def body(_: str) -> MsgGenerator[None]:
        nudge = min(NUDGE, radius)
        probe = watched(magnet, reference.name, recorder, NUDGE + LOST * radius)
        yield from find_reference(magnet, reference.name, recorder, {}, nudge)
        parts: dict[str, list[Columns]] = defaultdict(list)
        for loop, path in enumerate(paths):
            if degaussed:
                yield from degauss(magnet, cycles=QUICK_CYCLES)
            sweep = Sweep(path, rate, reference=probe, dt=dt, labels={"loop": loop})
            if (yield from play(magnet, sweep, recorder)):
                rows = recorder.pop_samples()
                counted = {key: column[rows["lead_in"] == 0] for key, column in rows.items()}
                parts[path.about["family"]].append(counted)
        if parts:
            if radius < probe.tolerance + NUDGE:  # no path was large enough to show it lost
                yield from find_reference(magnet, reference.name, recorder, {"loop": loop}, nudge)
            parts["all"] = [*chain(*parts.values())]
            findings = [judged(name, each) for name, each in parts.items()]
            print("Error at the sample, per component, in mT over 40 ms:")
            print(tabulate(findings, COLUMNS))
            yield from store_findings(findings, UNITS)

    yield from check_first(magnet, paths)
    about = {"reference": reference.name, "model": magnet.calibration.model}
    md = path_description(magnet, paths, 0) | about | md
    return (yield from recorded_run(body, recorder, [reference], md))


def watched(magnet: Magnet, reference: str, recorder: SweepFlyer, tolerance: float) -> Reference:
    """For sweeps that are to stop if the probe strays by so many mT, beyond its noise."""
    assert magnet.calibration is not None
    noise = magnet.calibration.summary.field_noise + magnet.calibration.row_noise
    columns = [recorder.channels[name] for name in reference_columns(reference)]
    return Reference(columns, tolerance + 30 * noise)  # 6σ of rows that come 25 times faster


def find_reference(
    magnet: Magnet,
    reference: str,
    recorder: SweepFlyer,
    labels: dict[str, float],
    size: float = NUDGE,
) -> MsgGenerator[bool]:
    """Nudge the field along each axis, and fail unless the probe follows. False in a dry run.

    Its rows are stored as a lead-in, with these `labels` too.
    """
    rate, dt = min(SWEEP_RATE, magnet.max_rate), magnet.dt
    corners = size * np.vstack([np.zeros(3), np.eye(3), -np.eye(3), np.zeros(3)])
    path = _timed(along(corners, min(rate * dt, size / 16)), {}, dt)
    probe = watched(magnet, reference, recorder, np.inf)
    motion = Sweep(path, rate, reference=probe, dt=dt, labels=LEAD_IN | {"loop": 0.0} | labels)
    if not (yield from play(magnet, motion, recorder)):
        return False
    rows = recorder.pop_samples()
    assert magnet.calibration is not None
    # Not the wanted field, which a network may miss by as much as the nudge.
    made = stack(rows, HALL) @ magnet.calibration.hall_to_field.T
    design = np.column_stack([made, np.ones(len(made))])
    seen = np.nan_to_num(seen_field(rows, reference, magnet.frame))
    if (least := np.linalg.norm(np.linalg.lstsq(design, seen)[0][:3], ord=-2)) < 0.3:
        raise FaultError(
            f"The reference probe sees {least:.0%} of a {size:g} mT field in one direction. A "
            "sample may be in its place. Put the probe at the sample's position, and check it."
        )
    return True


def _family(magnet: Magnet, name: str, paths: int, radius: float, seed: int) -> list[FieldPath]:
    tick = magnet.dt * min(1, magnet.max_rate / FASTEST)
    Pace(1, magnet.dt).check_size(paths * radius / 20 / tick)
    return [
        _timed(field, {"family": name}, magnet.dt)
        for field in family_paths(name, paths, tick, radius, seed)
    ]


def _timed(field: Array, about: dict[str, str], dt: float) -> FieldPath:
    """One cycle, from zero through these fields."""
    zeros = np.zeros(1 + len(field))
    return FieldPath(np.vstack([np.zeros(3), field]), {"cycle": zeros, "discard": zeros}, about, dt)
