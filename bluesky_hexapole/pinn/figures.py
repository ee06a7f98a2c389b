"""The callback's plot, and the map of a family's nucleation field."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np

from ..callbacks import RunSoFar, thin
from ..callbacks.figure import plain
from ..errors import RefusedError
from .materials import Material, material_named
from .predictor import NucleationPredictor
from .reversal import Tracker

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def draw_run(figure: Figure, run: RunSoFar, caption: str, tracker: Tracker) -> None:
    """The field against its thresholds, and below it the margin."""
    columns = run.columns
    began = columns["time"][0]
    rows = thin([columns["along"], np.nan_to_num(columns["margin"], nan=np.inf)])
    time, along, across, threshold, margin = (
        columns[name][rows] for name in ("time", "along", "across", "threshold", "margin")
    )
    time = time - began
    style = ".-" if run.stepped else "-"
    above, below = figure.subplots(2, sharex=True)
    above.plot(time, along, style, label="along the easy axis")
    if np.nanmax(across, initial=0) > 0.02 * np.nanmax(abs(along), initial=0):
        above.plot(time, across, style, color="C2", label="across it")
    if tracker.criterion.angle_law:
        aimed = np.hypot(along, across) > tracker.criterion.aimless
        threshold = np.where(aimed, threshold * np.cos(np.arctan2(across, abs(along))), np.nan)
    above.plot(time, threshold, "--", time, -threshold, "--", color="0.4", linewidth=1)
    above.lines[-1].set_label("nucleation")
    reach = 1.15 * np.nanmax(np.hypot(along, across), initial=0.1)
    above.set(ylabel="field (mT)", ylim=(-reach, reach))
    below.plot(time, margin, style, color="C1")
    below.axhline(0, color="0.4", linestyle="--", linewidth=1)
    below.set(xlabel="time (s)", ylabel="margin to nucleation (mT)")
    if np.isnan(margin).all():
        reason = tracker.off_axis or "the sample is not known to be saturated"
        words = textwrap.fill(f"No margin: {reason}.", 70)
        below.text(0.5, 0.6, words, ha="center", transform=below.transAxes)
        below.set_yticks([0])
    elif np.nanmin(margin) < reach < np.nanmax(margin) / 4:  # Kondorsky's law has a pole at 90°
        below.set_ylim(-0.2 * reach, 3 * reach)
    if crossing := tracker.crossing:
        label = f"first crossed, {crossing.field:.4g} mT"
        above.axvline(crossing.time - began, color="C3", linewidth=1, label=label)
        below.axvline(crossing.time - began, color="C3", linewidth=1)
        below.plot(crossing.time - began, 0, "o", color="C3")
    figure.legend(loc="outside lower center", ncols=4, fontsize="small", frameon=False)
    figure.suptitle(run.title)
    lines = (textwrap.fill(line, 90) for line in plain(caption).splitlines())
    above.set_title("\n".join(lines), fontsize="small")


def plot_map(
    predictor: NucleationPredictor, material: str | Material | None = None, **tags: Any
) -> Figure:
    """Draw the nucleation field against the defect's size and the one other tag that is left out.

    With every tag but r0 given, it is a curve. With a material it is in mT against nm.
    """
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    ranges = predictor.problem.tags
    free = [name for name in ranges if name not in tags]
    if "r0" not in free:
        raise RefusedError("A map is drawn against r0, so it needs a defect with r0 left out.")
    if len(free) > 2:
        others = predictor.problem.ranges(name for name in free if name != "r0")
        raise RefusedError(f"A map has room for r0 and one more; give all but one of {others}.")
    fractions = np.linspace(0, 1, 61)
    r0 = ranges["r0"].at(fractions)
    swept = {name: ranges[name].at(fractions)[:, None] for name in free if name != "r0"}
    values = predictor.eigenvalue(r0=r0, **swept, **tags)
    sizes, size_label, label = r0, "r0", "nucleation field / (2K/Ms)"
    about = [predictor.problem.name, *(f"{name} = {value:g}" for name, value in tags.items())]
    if material is not None:
        material = material_named(material)
        sizes, values = r0 * material.wall_parameter, values * material.anisotropy_field
        size_label, label = "radius (nm)", "nucleation field (mT)"
        about.append(str(material))
    figure = Figure(figsize=(6, 4.4), layout="constrained")
    axes = figure.add_subplot(xlabel=size_label, ylabel=next(iter(swept), label))
    axes.set_title(plain(", ".join(about)))
    for other in swept.values():
        levels = MaxNLocator(12, steps=[1, 2, 5, 10])
        figure.colorbar(axes.contourf(sizes, other[:, 0], values, locator=levels), label=label)
    if not swept:
        axes.plot(sizes, values)
        axes.grid(alpha=0.3)
    return figure
