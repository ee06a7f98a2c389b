"""A calibration as one HTML page that needs no other file and runs no script."""

import base64
import io
import math
import os
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.resources import files
from pathlib import Path

import jinja2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, LogLocator, MaxNLocator, NullFormatter

from ..arrays import Array
from ..tables.writing import drafting
from .calibration import Calibration
from .summary import AVERAGE

_ABOUT = {
    "memory": "follows the iron's magnetic state",
    "pdh": "a network that knows the field, its direction of change and its largest value so far",
    "p": "a network that knows the field alone",
    "linear": "a 3×3 matrix and an offset",
}
_FLOOR = 1e-6
"""mT. Data without noise can be fitted exactly, and zero has no place on a logarithmic axis."""


def write_report(
    calibration: Calibration, path: str | os.PathLike[str], others: Sequence[Calibration] = ()
) -> None:
    """Write a page with a calibration's held-out errors, reach, noise and origin.

    Parameters
    ----------
    calibration
        What the page is about.
    path
        The HTML file.
    others
        Calibrations to set beside it, such as other models fitted to the same recording.
    """
    models = _labelled([calibration, *others])
    summaries = [each.summary for each in models.values()]
    families = list(dict.fromkeys(name for it in summaries for name in it.error_by_family))
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"figures": _figures, "when": _when}
    template = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    page = environment.from_string(template).render(
        calibration=calibration,
        summary=calibration.summary,
        models=models,
        about=_ABOUT,
        average=round(1000 * AVERAGE),
        same_recording=len({(it.source, it.samples) for it in summaries}) == 1,
        families=families,
        reach=zip("xyz", calibration.reach(np.eye(3)), calibration.reach(-np.eye(3)), strict=True),
        probes=zip(
            "ABC",
            calibration.hall_zero,
            calibration.hall_noise,
            np.linalg.norm(calibration.hall_to_field, axis=0),
            strict=True,
        ),
        family_chart=_family_chart(models, families),
        magnitude_chart=_magnitude_chart(models),
        reach_chart=_reach_chart(calibration),
    )
    with drafting(Path(path).expanduser()) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")


def _labelled(calibrations: list[Calibration]) -> dict[str, Calibration]:
    names = [each.model for each in calibrations]
    return {
        each.model if names.count(each.model) == 1 else f"{each.model} ({number})": each
        for number, each in enumerate(calibrations, 1)
    }


def _figures(value: float | None, digits: int = 2) -> str:
    """To `digits` significant figures, with no exponent."""
    if value is None:
        return "–"
    # The exponent after rounding, since 0.00999 becomes 0.010.
    places = digits - 1 - int(f"{value:.{digits - 1}e}".partition("e")[2])
    return f"{value:z.{min(max(places, 0), 6)}f}".replace("-", "−")


def _when(created: str) -> str:
    try:
        return f"{datetime.fromisoformat(created).astimezone(UTC):%Y-%m-%d %H:%M} UTC"
    except ValueError:
        return created


def _family_chart(models: dict[str, Calibration], families: list[str]) -> str:
    axes = _error_axes(models)
    for number, (label, each) in enumerate(models.items()):
        aside = 0.4 * ((number + 0.5) / len(models) - 0.5)  # so that equal errors both show
        errors = [each.summary.error_by_family.get(name, np.nan) for name in families]
        axes.plot(np.arange(len(families)) + aside, np.maximum(errors, _FLOOR), "o", label=label)
    axes.set_xticks(range(len(families)), families, parse_math=False)
    axes.grid(False, axis="x")
    axes.set_xlim(-0.5, max(len(families), 1) - 0.5)
    axes.set_xlabel("kind of motion")
    return _with_legend(axes)


def _magnitude_chart(models: dict[str, Calibration]) -> str:
    axes = _error_axes(models)
    for label, each in models.items():
        errors = each.summary.error_by_magnitude
        axes.plot(list(errors), np.maximum(list(errors.values()), _FLOOR), "o-", label=label)
    axes.set_xlim(left=0)
    axes.set_xlabel("size of field (mT)")
    return _with_legend(axes)


def _error_axes(models: dict[str, Calibration]) -> Axes:
    errors = [
        max(error, _FLOOR)
        for about in (each.summary for each in models.values())
        for error in (
            about.error,
            *about.error_by_family.values(),
            *about.error_by_magnitude.values(),
        )
    ]
    axes = Figure((4.8, 3.4), layout="constrained").add_subplot()
    axes.set(yscale="log", ylim=(min(errors) / 2, max(errors) * 2), ylabel="mean error (mT)")
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter(FormatStrFormatter("%g"))
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.3)
    return axes


def _with_legend(axes: Axes) -> str:
    """The chart grows by a line for each three names, which is as many as fit across it."""
    figure, rows = axes.get_figure(root=True), math.ceil(len(axes.lines) / 3)
    assert figure is not None
    figure.set_figheight(figure.get_figheight() + 0.22 * (rows - 1))
    columns = math.ceil(len(axes.lines) / rows)
    figure.legend(loc="outside upper center", ncols=columns, frameon=False, columnspacing=1)
    return _image(axes)


def _reach_chart(calibration: Calibration) -> str:
    azimuth, polar = np.meshgrid(np.linspace(-180, 180, 73), np.linspace(0, 180, 37))
    reach = calibration.reach(_direction(np.radians(azimuth), np.radians(polar)))
    figure = Figure((6.4, 3.2), layout="constrained")
    axes = figure.add_subplot()
    levels = MaxNLocator(8, steps=[1, 2, 5, 10])
    figure.colorbar(axes.contourf(azimuth, polar, reach, locator=levels), label="reach (mT)")
    axes.set(xticks=range(-180, 181, 90), yticks=range(0, 181, 45), ylim=(180, 0))
    axes.set(xlabel="azimuth from +x (degree)", ylabel="angle from +z (degree)")
    return _image(axes)


def _direction(azimuth: Array, polar: Array) -> Array:
    across = np.sin(polar)
    return np.stack([across * np.cos(azimuth), across * np.sin(azimuth), np.cos(polar)], axis=-1)


def _image(axes: Axes) -> str:
    figure, svg = axes.get_figure(root=True), io.BytesIO()
    assert figure is not None
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
