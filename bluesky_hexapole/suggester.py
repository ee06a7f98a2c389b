"""A calibration together with the iron's history."""

import copy
import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from .arrays import Array, finite, vector
from .calibration import Calibration, filters
from .calibration.ensemble import Ensemble, best_guess, made_up_histories
from .calibration.hysteresis import HysteresisMap, Iron
from .calibration.network import Trace
from .calibration.rests import Rest
from .errors import RefusedError
from .hall_path import HallPath

SLACK = 1.02
"""A path may start this far outside the calibrated range, where an earlier one may have landed."""
DOUBT = 0.21
"""The share by which the uncertainty grows after another client's move."""
PIECE = 16_384
"""Long paths are worked through in pieces of this many rows, which stay in the cache."""


class Suggestion(NamedTuple):
    """What gives a path of fields: Hall volts, and the drive (None without a drive map)."""

    hall: Array
    drive: Array | None


class Observation(NamedTuple):
    """What measured Hall volts imply: the field in mT, and the drive that should have made them."""

    field: Array
    drive: Array | None


class Suggester:
    """Turns wanted fields into Hall volts and drive, and measured Hall volts into fields.

    Only measured volts advance its history, which starts from demagnetised iron. Every path is
    (N, 3) or one (3,) sample, and goes on from the present state: its first sample is `dt` from
    now. `dt` is in seconds, one number or one for each sample.

    Parameters
    ----------
    calibration
        From `fit` or `Calibration.load`.
    """

    _field: Array
    _rest: Rest | None

    def __init__(self, calibration: Calibration) -> None:
        if not isinstance(calibration, Calibration):
            raise RefusedError(
                f"calibration is {calibration!r}; give one from fit or Calibration.load."
            )
        self.calibration = calibration
        self.demagnetise()

    @classmethod
    def at_unknown_history(
        cls, calibration: Calibration, hall: Any, histories: Array | None = None
    ) -> Self:
        """The best guess for iron that reads `hall` volts, with an uncertainty to match.

        `histories`, (N, corners, 3) volts that end at `hall`, are those that it may have had.
        """
        suggester = cls(calibration)
        suggester.ingest(vector(hall, "hall", "V"), 1.0)
        suggester.forget(histories)
        return suggester

    @classmethod
    def after(cls, calibration: Calibration, hall_path: HallPath) -> Self:
        """The suggester at rest at the end of `hall_path`."""
        corners = hall_path.corners
        if hall_path.starts_demagnetised:
            suggester = cls(calibration)
        else:
            start = corners[0] if len(corners) else calibration.hall_zero
            suggester = cls.at_unknown_history(calibration, start)
        suggester.ingest(np.vstack([corners, corners[-1:]]), 10.0)
        return suggester

    def suggest(self, field: Any, dt: Any, *, check: bool = True) -> Suggestion:
        """The Hall volts and the drive that take the field along a path, in mT. Changes nothing.

        The drive leads the field, to make up for the magnet's lag. So end a path with a hold of a
        few times `calibration.lag` if its last drive is to be kept. `check=False` allows fields
        outside the calibrated range, for leading back into it.
        """
        path, steps, shape = _rows(field, "field", "mT", dt)
        if check and len(path):
            self._check_range(path)
        hall = _in_pieces(self._iron.copy().solve, path, steps)
        if self._coils is None:
            return Suggestion(hall.reshape(shape), None)
        drive = _in_pieces(self._planner().follow, hall, steps)
        return Suggestion(hall.reshape(shape), drive.reshape(shape))

    def drive_for(self, hall: Any, dt: Any) -> Array:
        """The drive that takes the Hall volts along a path. Changes nothing."""
        path, steps, shape = _rows(hall, "hall", "V", dt)
        return _in_pieces(self._planner().follow, path, steps).reshape(shape)

    def drive_from_rest(self, hall: Array, dt: float) -> Array:
        """As `drive_for`, for a path whose first sample is where the iron has been resting.

        Probe noise during that rest then puts no jump into the drive. Changes nothing.
        """
        coils = self._planner()
        coils.rest_at(hall[0])
        return _in_pieces(coils.follow, hall, np.full(len(hall), dt))

    def hall_for(self, field: Array, dt: float) -> Array:
        """The Hall volts alone of `suggest`, with no check of the range. Changes nothing."""
        path, steps, _ = _rows(field, "field", "mT", dt)
        return _in_pieces(self._iron.copy().solve, path, steps)

    def unseen_creep(self, field: Array, dt: float) -> float:
        """The most mT by which a path's smallest turns take the field off it. Changes nothing."""
        if not isinstance(self._iron, Iron):
            return 0.0
        hall, steps = self.hall_for(field, dt), np.full(len(field), dt)
        seen, true = (
            _in_pieces(iron.follow, hall, steps) for iron in (self._iron.copy(), self._iron.keen())
        )
        return float(abs(true - seen).max())

    def ingest(self, hall: Any, dt: Any) -> Array:
        """The field, in mT, that the sample saw along measured Hall volts. Advances the history."""
        return self.observe(hall, dt).field

    def observe(self, hall: Any, dt: Any) -> Observation:
        """As `ingest`, but also gives the drive that the drive map says made those volts."""
        path, steps, shape = _rows(hall, "hall", "V", dt)
        field = _in_pieces(self._iron.follow, path, steps)
        drive = _in_pieces(self._coils.follow, path, steps).reshape(shape) if self._coils else None
        if len(path):
            self._hall, self._field = path[-1].copy(), field[-1].copy()
            self._wear_off(path, field)
        return Observation(field.reshape(shape), drive)

    def came_to_rest(self, hall: Array, rows: int, dt: float, span: Array) -> None:
        """The last `rows` ingested were at rest, with the mean `hall`, in V.

        A step from the rest before, too small for single rows to show, is remembered by the two
        means. `span` has the lowest and the highest volts since then, which tell if it was one.
        """
        irons = [iron for iron in (self._iron, self._coils) if isinstance(iron, Iron)]
        if self._rest and irons:
            worth = rows * min(dt / irons[0].map.interval, 1.0)  # faster rows are noisier
            self._rest = self._rest.go_on(self.calibration, irons, hall, span, worth)
        else:
            self._rest = Rest.of(hall, irons)

    @property
    def small_turns(self) -> int:
        """How many small steps since the last large one have turned back."""
        return self._rest.turns if self._rest else 0

    @property
    def field(self) -> Array:
        """The present estimate, in mT."""
        return self._field.copy()

    @property
    def uncertainty(self) -> float:
        """What covers the error of each component 95% of the time, in mT, in a 40 ms mean."""
        beyond = math.hypot(*self._field.tolist()) - SLACK * self.calibration.max_field
        known = self.least_uncertainty * (1 + DOUBT * self._doubt)
        history = self._sigmas * self._ensemble.spread if self._ensemble else 0.0
        return math.hypot(known, history) + 0.05 * max(beyond, 0.0)

    @property
    def least_uncertainty(self) -> float:
        """What `uncertainty` would be at this field if the history were beyond doubt, in mT."""
        inner, outer = self.calibration.error_bounds.tolist()
        size = math.hypot(*self._field.tolist()) / self.calibration.max_field
        return float(inner + (outer - inner) * min(size, 1.0) ** 2)

    def demagnetise(self) -> None:
        """Start again: a degauss has been completed."""
        field_map, drive_map = self.calibration.field_map, self.calibration.drive_map
        self._iron: Iron | Trace = field_map.start()
        self._coils = drive_map.start() if drive_map else None
        self._hall, self._field = self.calibration.hall_zero, self._iron.rest()
        self._ensemble: Ensemble | None = None
        self._rest = None
        self._doubt, self._doubted_at = 0.0, self._field

    def forget(self, histories: Array | None = None) -> None:
        """Rows were lost: guess the history from the last reading, and widen the uncertainty."""
        field_map = self.calibration.field_map
        # Histories that were fitted to something scatter by their misfit too.
        self._sigmas = 2.5 if histories is None else 1.6

        def plausible(model: HysteresisMap) -> Array:
            return made_up_histories(model, self._hall) if histories is None else histories

        if isinstance(field_map, HysteresisMap):
            self._iron = best_guess(field_map, plausible(field_map))
            self._ensemble = Ensemble.around(self._iron, plausible(field_map))
            self._field = self._iron.rest()
        if self._coils:
            self._coils = best_guess(self._coils.map, plausible(self._coils.map))
        self._rest = None
        self.doubt()

    def doubt(self) -> None:
        """Someone else moved the coils, at rates of their choosing: widen the uncertainty."""
        self._doubt, self._doubted_at = 1.0, self._field

    def copy(self) -> Self:
        """A suggester with the same history, which goes its own way from here."""
        twin = copy.copy(self)
        twin._iron = self._iron.copy()
        twin._coils = self._coils and self._coils.copy()
        twin._ensemble = self._ensemble and self._ensemble.copy()
        return twin

    @property
    def is_history_known(self) -> bool:
        """Whether the hysteresis state no longer depends on a guessed history."""
        return self._ensemble is None

    def export_state(self) -> dict[str, Array]:
        """Return a copy of the hysteresis state, without the spread of a guessed history."""
        return {name: np.array(array) for name, array in self._get_state_arrays().items()}

    @classmethod
    def from_state(cls, calibration: Calibration, state: Mapping[str, Array]) -> Self:
        """Create a suggester from the result of `export_state` under the same calibration."""
        suggester = cls(calibration)
        if isinstance(trace := suggester._iron, Trace):
            trace.hall = trace.hall.copy()  # It starts as an array of the calibration.
        suggester._hall = suggester._hall.copy()
        for name, array in suggester._get_state_arrays().items():
            array[...] = state[name]
        return suggester

    def _get_state_arrays(self) -> dict[str, Array]:
        arrays = {"hall": self._hall, "field": self._field}
        for prefix, state in (("field_map", self._iron), ("drive_map", self._coils)):
            if isinstance(state, Trace):
                parts = [state.past, state.hall, state.field]
            elif state is not None:
                parts = [*state.probed[2:], *state.partners[2:], state.sharpener, state.trails]
            else:
                parts = []
            arrays |= {f"{prefix}_{index}": part for index, part in enumerate(parts)}
        return arrays

    def __repr__(self) -> str:
        x, y, z = self._field
        return (
            f"<Suggester {self.calibration.model!r} at ({x:.2f}, {y:.2f}, {z:.2f}) "
            f"± {self.uncertainty:.2g} mT>"
        )

    def _planner(self) -> Iron:
        if self._coils is None:
            raise RefusedError("This calibration has no drive map; fit one with fit_drive_map.")
        return self._coils.for_planning()

    def _wear_off(self, hall: Array, field: Array) -> None:
        """Travel wipes out whatever came before it."""
        for start in range(0, len(hall), 2048):
            if self._ensemble is None:
                break
            self._ensemble.follow(hall[start : start + 2048])
            if self._ensemble.spread < 0.1 * self.calibration.error_bounds[0]:
                self._ensemble = None
        if self._doubt:
            self._doubted_at = self._doubted_at.copy()
            stride = self.calibration.max_field / 10
            strides = len(filters.thin(field, self._doubted_at, stride))
            self._doubt = max(self._doubt - strides / 20, 0.0)

    def _check_range(self, path: Array) -> None:
        squares = np.einsum("ij,ij->i", path, path)
        worst, limit = int(squares.argmax()), self.calibration.max_field
        if (size := math.hypot(*path[worst].tolist())) > SLACK * limit:
            raise RefusedError(
                f"The field reaches {size:.4g} mT at sample {worst}; this calibration holds up to "
                f"{limit:.4g} mT. Ask for less, or calibrate over a wider range."
            )


def _rows(value: Any, name: str, unit: str, dt: Any) -> tuple[Array, Array, tuple[int, ...]]:
    """A path as (N, 3), its time steps as (N,), and the shape that it came in."""
    array = finite(value, name, unit)
    if array.shape[-1:] != (3,) or array.ndim > 2:
        raise RefusedError(f"{name} has the shape {array.shape}; give (N, 3) or (3,), in {unit}.")
    path = np.require(array.reshape(-1, 3), requirements=["C", "W"])
    if isinstance(dt, float) and 0 < dt < math.inf:
        return path, np.full(len(path), dt), array.shape
    steps = finite(dt, "dt", "s")
    if steps.shape not in ((), (len(path),)):
        raise RefusedError(f"dt has the shape {steps.shape}; give one number or {len(path)}, in s.")
    if steps.size and steps.min() <= 0:
        raise RefusedError(f"dt is {steps.min():g} s; it must be above 0 s.")
    return path, np.full(len(path), steps), array.shape


def _in_pieces(advance: Any, path: Array, dt: Array) -> Array:
    if 0 < len(path) <= PIECE:
        whole: Array = advance(path, dt)
        return whole
    out = np.empty_like(path)
    for start in range(0, len(path), PIECE):
        rows = slice(start, start + PIECE)
        out[rows] = advance(path[rows], dt[rows])
    return out
