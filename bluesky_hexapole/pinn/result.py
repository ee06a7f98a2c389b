"""What the callback has to say of a run, before and after it, and the documents that keep it."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from event_model import compose_run

from ..arrays import Array
from .materials import Material
from .measurement import Switch
from .predictor import DefectSize
from .reversal import Criterion, Crossing, Tracker, angle

FORMAT_VERSION = 1
_OUTLINE_POINTS = 1024


@dataclass(frozen=True)
class Forecast:
    """What is known before the field moves.

    Attributes
    ----------
    field : float or None
        The nucleation field in mT, in this plan's direction; None if there is no prediction. A
        stock plan does not say where it will go, so it gets the field along the easy axis.
    plan_reaches : bool or None
        Whether the planned path reaches it; None if the path or the field is unknown.
    magnet_reaches : bool
        Whether it lies within the calibrated range, in the best direction.
    text : str
        All that in words, with the reason if there is no prediction.
    """

    field: float | None
    plan_reaches: bool | None
    magnet_reaches: bool
    text: str

    def __str__(self) -> str:
        return self.text


def assumptions(settings: dict[str, Any]) -> str:
    """What a prediction rests on, in one line."""
    law, n_eff = settings["angle_law"], settings["n_eff"]
    words = [
        str(Material(**settings["material"])),
        f"{settings['defect']} defect of radius {settings['radius']:g} nm",
        *(f"{name} = {value:g}" for name, value in settings["tags"].items()),
        law and f"{law.title()} law",
        n_eff and f"n_eff = {n_eff:g}",
    ]
    return ", ".join(filter(None, words))


def _field_in_words(size: float, degrees: float) -> str:
    return f"{size:.4g} mT" + (f" ({degrees:.0f}° off the easy axis)" if degrees >= 1 else "")


def forecast(criterion: Criterion, outline: Any, max_field: float) -> Forecast:
    magnet_reaches = criterion.lowest <= max_field
    if outline is None or not len(outline):
        field, reaches = criterion.on_axis, None
        text = f"Nucleation is predicted at {field:.4g} mT along the easy axis."
    else:
        field, reaches, text = _along_outline(criterion, np.asarray(outline, float))
    verb = "can" if magnet_reaches else "cannot"
    goal = "it"
    if field is None or not math.isclose(field, criterion.lowest, rel_tol=1e-3):
        goal = f"the {criterion.lowest:.4g} mT of the best direction"
    text += f" This magnet, calibrated to {max_field:.4g} mT, {verb} reach {goal}."
    return Forecast(field, reaches, magnet_reaches, text)


def _along_outline(criterion: Criterion, outline: Array) -> tuple[Any, bool | None, str]:
    steps = _OUTLINE_POINTS // len(outline) or 1
    corners = np.arange(len(outline))
    places = np.arange(corners[-1] * steps + 1) / steps
    path = np.column_stack([np.interp(places, corners, part) for part in outline.T])
    along, across = criterion.split(path)
    tracker = Tracker(criterion)
    threshold, _ = tracker.follow(places, along, across)
    if tracker.crossing:
        field = float(criterion.intrinsic * criterion.factor(math.radians(tracker.crossing.angle)))
        field -= criterion.stray
        where = _field_in_words(field, tracker.crossing.angle)
        return field, True, f"Nucleation is predicted at {where}. This plan reaches it."
    if tracker.off_axis:
        return None, None, f"No prediction: {tracker.off_axis}."
    size = np.hypot(along, across)
    # The state is unknown unless the user gave it, and then only a field against it counts.
    against = size * (along * criterion.magnetised <= 0)
    best = np.argmax(against / threshold if against.any() else size)
    field, reaches = float(threshold[best]), bool(against[best] >= threshold[best])
    verdict = (
        "This plan reaches it, but does not first saturate the sample the other way"
        if reaches
        else f"This plan stops short, at {against[best]:.4g} mT"
    )
    where = _field_in_words(field, angle(along[best], across[best]))
    return field, reaches, f"Nucleation is predicted at {where}. {verdict}."


@dataclass(frozen=True, repr=False)
class NucleationResult:
    """One run's analysis. Whatever is None has its reason in `notes`.

    Attributes
    ----------
    run_uid : str
        The run that was followed.
    settings : dict
        The material, the defect, the easy axis and every choice that went into the prediction.
    forecast : Forecast
        The predicted field, and whether the plan and the magnet reach it.
    crossing : Crossing or None
        When the reversed field first passed it, after saturation.
    least_margin : float or None
        The smallest margin to nucleation, in mT; 0 or less if it was crossed.
    switch : Switch or None
        The measured switching field, if a signal was named.
    size : DefectSize or None
        The defect's radius that `switch` implies, with the range of one standard error.
    """

    run_uid: str
    settings: dict[str, Any]
    forecast: Forecast
    crossing: Crossing | None
    least_margin: float | None
    switch: Switch | None
    size: DefectSize | None
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        return "\n".join([f"{assumptions(self.settings)}:", self.forecast.text, *self.findings()])

    def findings(self) -> list[str]:
        """What the run added to the forecast, in words."""
        lines = []
        if crossing := self.crossing:
            where = _field_in_words(crossing.field, crossing.angle)
            lines.append(f"The field passed {where} at sample {crossing.sample}.")
        if switch := self.switch:
            lines.append(f"The signal switched at {switch.field:.4g} ± {switch.error:.2g} mT.")
        if self.size:
            lines.append(f"For a {self.settings['defect']} defect, the radius is then {self.size}.")
        return [*lines, *self.notes]

    def documents(self) -> Iterator[tuple[str, Any]]:
        """A run of one event that holds this result. Its `source_uid` is the followed run's.

        Store it with ``for name, doc in result.documents(): db.insert(name, doc)``.
        """
        crossing, switch, size = self.crossing, self.switch, self.size
        values = {
            "nucleation_field": (self.forecast.field, "mT"),
            "least_margin": (self.least_margin, "mT"),
            "crossing_field": (crossing and crossing.field, "mT"),
            "crossing_time": (crossing and crossing.time, "s"),
            "crossing_sample": (crossing and crossing.sample, ""),
            "switching_field": (switch and switch.field, "mT"),
            "switching_error": (switch and switch.error, "mT"),
            "switching_angle": (switch and switch.angle, "degree"),
            "radius": (size and size.radius, "nm"),
            "radius_low": (size and size.low, "nm"),
            "radius_high": (size and size.high, "nm"),
        }
        # A catalogue gives back neither NaN nor infinity, so what is unknown is left out.
        known = {
            key: (float(value), unit)
            for key, (value, unit) in values.items()
            if isinstance(value, int | float) and math.isfinite(value)
        }
        about = {
            "version": FORMAT_VERSION,
            "settings": self.settings,
            "forecast": asdict(self.forecast),
            "notes": list(self.notes),
        }
        run = compose_run(
            metadata={"plan_name": "nucleation", "source_uid": self.run_uid, "nucleation": about}
        )
        yield "start", run.start_doc
        if known:
            keys: Any = {
                key: {"dtype": "number", "shape": [], "source": "NucleationCallback", "units": unit}
                for key, (_, unit) in known.items()
            }
            stream = run.compose_descriptor(name="primary", data_keys=keys)
            yield "descriptor", stream.descriptor_doc
            data = {key: value for key, (value, _) in known.items()}
            yield "event", stream.compose_event(data, dict.fromkeys(data, run.start_doc["time"]))
        yield "stop", run.compose_stop()
