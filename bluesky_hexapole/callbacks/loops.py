"""What a hysteresis loop says about a sample: coercive field, remanence and loop shift."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arrays import Array
from ..documents import PATH_KEY, Columns, find_detector_column
from ..errors import DataError, RefusedError
from .switching import Branch, Branches, Estimate, average, find_branches, missing_branch

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

BINS = 400
QUANTITIES = {
    "coercive_field": "coercive field (mT)",
    "remanence": "remanence",
    "shift": "loop shift (mT)",
}
_UNKNOWN = Estimate()


@dataclass(frozen=True, repr=False)
class Loop:
    """One loop's analysis. Each estimate has a `value` and a standard `error`, or NaN for both.

    Attributes
    ----------
    switches : bool
        Whether the signal switches with hysteresis.
    note : str
        Why not, or why something is NaN.
    rising, falling : Estimate
        The field in mT at which each branch passes halfway between the saturated levels.
    coercive_field, shift : Estimate
        Half the difference of those two, and their mean, in mT.
    remanence : Estimate
        Half the loop's height at zero field, as a share of `amplitude`.
    amplitude : Estimate
        Half the signal at the highest field less that at the lowest, in the signal's unit.
    drift : float
        How much drift was removed, from first to last, in the signal's unit.
    cycles : int
        How many cycles were averaged.
    curves : dict
        The mean ``"rising"`` and ``"falling"`` branches: rows of field and signal, scaled to ±1.
    """

    switches: bool
    note: str
    curves: dict[str, Array]
    rising: Estimate = _UNKNOWN
    falling: Estimate = _UNKNOWN
    coercive_field: Estimate = _UNKNOWN
    shift: Estimate = _UNKNOWN
    remanence: Estimate = _UNKNOWN
    amplitude: Estimate = _UNKNOWN
    drift: float = math.nan
    cycles: int = 0

    def __repr__(self) -> str:
        if not self.cycles:
            return self.note
        return (
            f"coercive field {self.coercive_field} mT, shift {self.shift} mT, remanence "
            f"{self.remanence}, from {self.cycles} cycle{'s' * (self.cycles > 1)}. {self.note}"
        ).strip()

    def plot(self, axes: Axes | None = None) -> Figure:
        """Draw the mean loop, with its switching fields, on `axes` or a new figure."""
        axes = axes or _new_axes()
        for name, curve in self.curves.items():
            (line,) = axes.plot(*curve.T, ".-", markersize=3, linewidth=1, label=name)
            field = getattr(self, name)
            axes.errorbar(field.value, 0, xerr=field.error, fmt="o", color=line.get_color())
        axes.set(xlabel="signed field (mT)", ylabel="signal / amplitude")
        axes.set_title(repr(self), fontsize="small", wrap=True)
        axes.grid(alpha=0.3)
        if self.curves:
            axes.legend()
        return _figure_of(axes)


def analyse_loop(
    table: Any, signal: str, *, field: str = "signed_field", remove_slope: bool = False
) -> Loop:
    """Average a loop over its cycles, remove its drift, and measure it.

    Parameters
    ----------
    table : DataFrame or mapping
        A sweep or a scan along a line, as `read_run` gives it. Rows marked `discard` are left out,
        and the field's `uncertainty` goes into the error bars.
    signal : str
        The data key or column that follows the magnetisation, of either sign.
    field : str
        The column of the swept field, in mT. For a stock scan, name a component: ``"field_x"``.
    remove_slope : bool
        Take the slope at saturation for a background, such as a lens's Faraday rotation, and
        remove it. That is wrong for a sample that is still turning at the highest field.
    """
    loops = _loops(table, signal, field)
    if len(loops) > 1:
        raise RefusedError(f"The table has {len(loops)} loops; use analyse_loops for a series.")
    (columns,) = loops.values()
    return _analyse(columns, remove_slope)


def analyse_loops(
    table: Any, signal: str, *, field: str = "signed_field", remove_slope: bool = False
) -> dict[int, Loop]:
    """`analyse_loop` for each loop of a series, by its `loop` index."""
    results = {}
    for index, columns in _loops(table, signal, field).items():
        try:
            results[index] = _analyse(columns, remove_slope)
        except DataError as error:  # a loop that was cut short must not cost the others
            results[index] = Loop(False, str(error), {})
    return results


def plot_polar(
    loops: Mapping[int, Loop],
    angles: Mapping[str, Any] | Sequence[float],
    quantities: Sequence[str] = ("coercive_field", "remanence"),
) -> Figure:
    """Draw the results of a series against the angle of each loop, with error bars.

    Parameters
    ----------
    loops : dict
        From `analyse_loops`.
    angles : dict or sequence
        The run's start document, or the angle in degrees for each loop index.
    quantities : sequence of str
        Of ``"coercive_field"``, ``"remanence"`` and ``"shift"``; a panel for each.
    """
    import matplotlib.pyplot as plt

    if isinstance(angles, Mapping):
        planned = angles.get(PATH_KEY, {}).get("loops", ())
        degrees = {loop["loop"]: loop["angle"] for loop in planned if "angle" in loop}
    else:
        degrees = dict(enumerate(angles))
    if missing := [index for index in loops if index not in degrees]:
        raise RefusedError(f"Loop {missing[0]} has no angle; give one in degrees for each loop.")
    quantities = [quantities] if isinstance(quantities, str) else quantities
    if unknown := set(quantities) - set(QUANTITIES):
        raise RefusedError(f"Cannot plot {unknown.pop()!r}; choose from {', '.join(QUANTITIES)}.")
    order = sorted(loops, key=degrees.__getitem__)
    theta = np.radians([degrees[index] for index in order])
    figure = plt.figure(figsize=(4.4 * len(quantities), 4.6), layout="constrained")
    for panel, name in enumerate(quantities, 1):
        axes = figure.add_subplot(1, len(quantities), panel, projection="polar")
        values, errors = np.reshape([getattr(loops[index], name) for index in order], (-1, 2)).T
        axes.errorbar(theta, values, errors, fmt="o-", markersize=4, linewidth=1)
        lowest = np.nanmin([0, *values])
        unmeasured = theta[np.isnan(values)]
        axes.set_ylim(lowest, 1.1 * np.nanmax([1e-3, *(values + errors)]))
        if unmeasured.size:
            rim = np.full(unmeasured.size, axes.get_ylim()[1])
            axes.plot(unmeasured, rim, "x", color="0.4", clip_on=False, label="not measured")
            axes.legend(loc="upper left", bbox_to_anchor=(-0.1, 0), frameon=False)
        axes.set_title(QUANTITIES[name])
    return figure


def _loops(table: Any, signal: str, field: str) -> dict[int, Columns]:
    signal = find_detector_column(getattr(signal, "name", signal), table)
    names = {"signal": signal, "field": field}
    for name in names.values():
        if name not in table:
            raise DataError(f"The table has no {name!r}. It has {', '.join(map(str, table))}.")
    optional = ("time", "uncertainty", "loop", "discard")
    names |= {name: name for name in optional if name in table}
    try:
        samples = np.array([np.asarray(table[name], float) for name in names.values()], ndmin=2)
    except TypeError, ValueError:
        raise DataError(f"{', '.join(names.values())} must each be one number a row.") from None
    columns = dict(zip(names, samples, strict=True))
    zeros = np.zeros(samples.shape[1])
    rows = np.flatnonzero(columns.get("discard", zeros) == 0)
    if not rows.size:
        raise DataError("The table has no rows besides the lead-in and the discarded cycles.")
    loop = columns.get("loop", zeros)
    rows = rows[np.argsort(loop[rows], kind="stable")]
    return {
        int(loop[part[0]]): {name: column[part] for name, column in columns.items()}
        for part in np.split(rows, np.flatnonzero(np.diff(loop[rows])) + 1)
    }


def _analyse(columns: Columns, remove_slope: bool) -> Loop:
    found = find_branches(columns["field"], columns["signal"], columns.get("time"), remove_slope)
    rising, falling = found.halfway(1), found.halfway(-1)
    # The column covers 95% of the field's errors, which repeat from one cycle to the next.
    known = columns.get("uncertainty", np.zeros(0))
    known = known[np.isfinite(known)]
    systematic = float(np.median(known)) / 2 if known.size else 0.0
    error = math.hypot(rising.error / 2, falling.error / 2, systematic)
    no_switch = found.why_no_switch()
    sides = {
        name: [branch for branch in found.branches if branch.direction == direction]
        for name, direction in (("rising", 1), ("falling", -1))
    }
    return Loop(
        switches=not no_switch,
        note=no_switch or missing_branch(found),
        curves={name: _mean_curve(branches) for name, branches in sides.items() if branches},
        rising=Estimate(rising.value, math.hypot(rising.error, systematic)),
        falling=Estimate(falling.value, math.hypot(falling.error, systematic)),
        coercive_field=Estimate((rising.value - falling.value) / 2, error),
        shift=Estimate((rising.value + falling.value) / 2, error),
        remanence=_remanence(found, systematic),
        amplitude=found.amplitude,
        drift=found.drift,
        cycles=min(len(found.crossings(1)), len(found.crossings(-1))),
    )


def _mean_curve(branches: list[Branch]) -> Array:
    field = np.concatenate([branch.field for branch in branches])
    level = np.concatenate([branch.level for branch in branches])
    bins = np.rint((field - field.min()) / np.ptp(field) * BINS).astype(int)
    counts = np.bincount(bins)
    sums = np.column_stack([np.bincount(bins, field), np.bincount(bins, level)])
    return np.asarray(sums[counts > 0] / counts[counts > 0, None])


def _remanence(found: Branches, field_error: float) -> Estimate:
    levels = []
    for direction in (-1, 1):
        branches = [branch for branch in found.branches if branch.direction == direction]
        at_zero = [level for branch in branches if (level := _level_at_zero(branch, found))]
        if not at_zero:
            return _UNKNOWN
        values, noises, slopes = np.array(at_zero).T
        mean = average(values, noises)
        levels.append(Estimate(mean.value, math.hypot(mean.error, slopes.mean() * field_error)))
    upper, lower = levels
    value = (upper.value - lower.value) / 2
    scale = value * found.amplitude.error / found.amplitude.value
    return Estimate(value, math.hypot(upper.error / 2, lower.error / 2, scale))


def _level_at_zero(branch: Branch, found: Branches) -> tuple[float, float, float] | None:
    """The level, its error and its slope, from a fit that stays clear of the switch."""
    field = branch.field
    if not field.min() < 0 < field.max():
        return None
    reach = 0.04 * float(np.ptp(field))
    if branch.crossing:
        reach = min(reach, max(abs(branch.crossing.field) / 3, branch.crossing.reach))
    reach = max(reach, field[field > 0].min(), -field[field < 0].max())
    near = abs(field) <= reach
    curved = np.unique(np.rint(3 * field[near] / reach)).size > 5
    fit = np.linalg.pinv(np.vander(field[near], 2 + curved, increasing=True))
    level, slope, *_ = fit @ branch.level[near]
    return level, math.hypot(found.noise * np.linalg.norm(fit[0]), found.baseline_error), slope


def _new_axes() -> Axes:
    import matplotlib.pyplot as plt

    return plt.figure(layout="constrained").add_subplot()


def _figure_of(axes: Axes) -> Figure:
    figure = axes.get_figure(root=True)
    assert figure is not None
    return figure
