"""The nucleation field, live in a plan."""

from __future__ import annotations

import math
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arrays import count, number, unit_vector
from ..callbacks import LiveFigure, RunSoFar
from ..documents import FIELD, WANTED, Columns, find_detector_column, stack
from ..errors import DataError, RefusedError
from .figures import draw_run
from .materials import Material, material_named
from .measurement import Switch, measure_switch
from .predictor import DefectSize, NucleationPredictor
from .result import Forecast, NucleationResult, assumptions, forecast
from .reversal import ANGLE_LAWS, Criterion, Crossing, Tracker

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LOOP_COLUMNS = ("time", "uncertainty", "loop", "discard")


class NucleationCallback(LiveFigure):
    """Predict a sample's nucleation field, and follow a sweep or scan towards it.

    It works live and on a replay. A run without a field is ignored, and no error ends a plan.

    Parameters
    ----------
    material : Material or str
        The host magnet, or the name of a preset.
    defect : str or NucleationPredictor
        "planar", "sphere", "grain_boundary", "spheroid", or a network of your own.
    easy_axis : (3,) array
        In the sample frame.
    radius : float
        The defect's radius or half-width in nm.
    signal : str, optional
        A detector's data key. If it switches, the result has that field and the size it implies.
    angle_law : {"stoner-wohlfarth", "kondorsky"}, optional
        Carries the prediction off the easy axis.
    tolerance : float
        Without an angle law, a field more degrees than this off the axis gets no prediction.
    n_eff : float
        An effective demagnetising factor. It lowers the nucleation field by n_eff·μ0·Ms.
    saturation : float
        The field along the easy axis, in mT, that saturates the sample, if the nucleation field
        is not enough.
    magnetised : {0, 1, -1}
        Whether each run finds the sample saturated along the easy axis (1) or against it (-1).
        With 0, the run must saturate it first.
    verbose : bool
        Whether to print the forecast and the result.
    magnet, show
        As for `LiveFigure`.
    **tags
        The defect's other tags, such as ``dk=0.5``.
    """

    size = (7.0, 5.6)

    def __init__(
        self,
        material: str | Material,
        defect: str | NucleationPredictor,
        easy_axis: Any,
        *,
        radius: Any,
        signal: Any = None,
        angle_law: str | None = None,
        tolerance: Any = 5.0,
        n_eff: float = 0.0,
        saturation: Any = 0.0,
        magnetised: int = 0,
        verbose: bool = True,
        magnet: str | None = None,
        show: bool = True,
        **tags: Any,
    ) -> None:
        if angle_law not in (None, *ANGLE_LAWS):
            raise RefusedError(f"angle_law is {angle_law!r}; choose {' or '.join(ANGLE_LAWS)}.")
        self._material = material_named(material)
        self._predictor = NucleationPredictor.load(defect) if isinstance(defect, str) else defect
        if not isinstance(self._predictor, NucleationPredictor):
            raise RefusedError("defect must be the name of one of ours, or a trained predictor.")
        self._tags = {name: number(value, name, "dimensionless") for name, value in tags.items()}
        radius, n_eff = number(radius, "radius", "nm"), number(n_eff, "n_eff", "dimensionless")
        self._criterion = rule = Criterion(
            easy_axis=tuple(unit_vector(easy_axis, "easy_axis").tolist()),
            intrinsic=float(self._predictor.field(self._material, radius, **self._tags)),
            stray=n_eff * self._material.polarisation,
            angle_law=angle_law,
            tolerance=number(tolerance, "tolerance", "degree", 0.1, 45),
            saturation=number(saturation, "saturation", "mT", 0),
            magnetised=count(magnetised, "magnetised", -1, 1),
        )
        if rule.on_axis <= 0:
            raise RefusedError(
                f"With n_eff = {n_eff:g}, the stray field of {rule.stray:.4g} mT is past the "
                f"nucleation field of {rule.intrinsic:.4g} mT: this sample cannot stay saturated."
            )
        self._signal: str | None = getattr(signal, "name", signal)
        self._settings = asdict(rule) | {
            "easy_axis": list(rule.easy_axis),
            "material": asdict(self._material),
            "defect": self._predictor.problem.name,
            "radius": radius,
            "tags": self._tags,
            "n_eff": n_eff,
            "signal": self._signal,
        }
        self._verbose = verbose
        self.forecast: Forecast | None = None
        """For the latest run with a field in it, from its start."""
        self._tracker = Tracker(rule)
        self._uid = ""
        self._following = False
        self._pieces: list[Columns] = []
        self._result: Future[NucleationResult] | None = None
        self._analyst = ThreadPoolExecutor(1, "nucleation")
        super().__init__(magnet, show=show)

    @property
    def margin(self) -> float:
        """How much further the field may go against the magnetisation, in mT; NaN if unknown."""
        return self._tracker.margin

    @property
    def crossing(self) -> Crossing | None:
        """When the reversed field first passed the nucleation field, if it has yet."""
        return self._tracker.crossing

    @property
    def result(self) -> NucleationResult | None:
        """The analysis of the latest run with a field in it; None until that run has ended."""
        return self._result.result() if self._result else None

    def start(self, doc: Any) -> None:
        super().start(doc)
        self._uid, self._following, self._pieces = doc["uid"], False, []
        if self.path and self.magnet in (None, self.path.get("magnet")):
            self._begin(self.path.get("outline"), self.path.get("max_field"))

    def descriptor(self, doc: Any) -> None:
        super().descriptor(doc)
        if self.layout and not self._following:
            self._begin(None, self.layout.settings.get("max_field"))

    def _begin(self, outline: Any, max_field: float | None) -> None:
        if not max_field:  # There is no calibration, and so no field.
            return
        self._following, self._tracker, self._result = True, Tracker(self._criterion), None
        self.forecast = forecast(self._criterion, outline, max_field)
        self._say(f"{assumptions(self._settings)}:\n{self.forecast}")

    def samples(self, columns: Columns) -> None:
        if self._following and len(columns["time"]):
            super().samples(columns)

    def select(self, columns: Columns) -> Columns:
        along, across = self._criterion.split(stack(columns, FIELD))
        if WANTED[0] in columns and "uncertainty" in columns:
            # Near the axis an angle law is so steep that the probes' noise would move it.
            _, planned = self._criterion.split(stack(columns, WANTED))
            across = np.where(abs(across - planned) <= 2 * columns["uncertainty"], planned, across)
        threshold, margin = self._tracker.follow(columns["time"], along, across)
        field = {"along": along, "across": across}
        if self._signal and (signal := find_detector_column(self._signal, columns)) in columns:
            loop = {name: columns[name].copy() for name in _LOOP_COLUMNS if name in columns}
            self._pieces.append(loop | field | {"signal": columns[signal].copy()})
        return field | {"time": columns["time"], "threshold": threshold, "margin": margin}

    def stop(self, doc: Any) -> None:
        if not (self._following and self.forecast and doc["run_start"] == self._uid):
            return
        self._following = False
        off_axis = self._tracker.off_axis
        if off_axis and not self.crossing and "outline" not in self.path:
            # A stock plan has only now shown which way its field points.
            self.forecast = replace(self.forecast, field=None, text=f"No prediction: {off_axis}.")
            self._say(self.forecast.text)
            self._changed()
        # Analysing a long sweep takes a while, and the RunEngine must not wait for it.
        run = self._uid, self.forecast, self._tracker, self._pieces
        self._result = self._analyst.submit(self._conclude, *run)
        if threading.current_thread() is threading.main_thread():
            self._result.result()

    def _conclude(
        self, uid: str, before: Forecast, tracker: Tracker, pieces: list[Columns]
    ) -> NucleationResult:
        notes, switch, size = [], None, None
        if not tracker.crossing and before.field is not None:
            notes.append(
                "The reversed field never reached the nucleation field after saturation."
                if tracker.saturated
                else "The run never saturated the sample. If it was already, give magnetised=±1."
            )
            if tracker.off_axis:
                notes.append(f"Part of the run has no prediction: {tracker.off_axis}.")
        if self._signal:
            try:
                switch = self._measure(pieces)
                size = self._implied_size(switch)
            except DataError as reason:
                notes.append(str(reason))
        margin = tracker.least_margin if math.isfinite(tracker.least_margin) else None
        result = NucleationResult(
            uid, self._settings, before, tracker.crossing, margin, switch, size, tuple(notes)
        )
        self._say("\n".join(result.findings()))
        return result

    def _measure(self, pieces: list[Columns]) -> Switch:
        if not pieces:
            raise DataError(f"The run has no samples of {self._signal!r}.")
        columns = {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
        return measure_switch(columns)

    def _implied_size(self, switch: Switch) -> DefectSize:
        rule, psi = self._criterion, math.radians(switch.angle)
        if not rule.angle_law and switch.angle > rule.tolerance:
            raise DataError(f"No size: {rule.why_not(math.cos(psi), math.sin(psi))}.")
        field, error = np.array([switch.field + rule.stray, switch.error]) / rule.factor(psi)
        return self._predictor.size(self._material, max(field, 0), error, **self._tags)

    def _say(self, text: str) -> None:
        if self._verbose and text:
            print(text)

    def plot(self, figure: Figure, run: RunSoFar) -> None:
        draw_run(figure, run, f"{assumptions(self._settings)}\n{self.forecast}", self._tracker)
