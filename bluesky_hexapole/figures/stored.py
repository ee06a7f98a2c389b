"""Finding, in a catalogue, the runs that each of the paper's figures is drawn from."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ..calibration import Calibration, Recording, fit
from ..catalog import read_calibration, read_recording, read_run
from ..diagnostics.accuracy import seen_field
from ..documents import PATH_KEY, Layout
from ..errors import DataError
from ..paths.training import fibonacci_directions
from ..plans.paper import earlier_runs
from . import paper
from .comparing import compare_models
from .drawing import REFERENCE

TRIANGLES = 'calibrate(hexapole, reference, protocol="paper")'
SINE = 'radial_sweep([reference], hexapole, (1, 0, 0), 30, shape="sine")'


class MissingRun(DataError):
    """Its arguments are the plans to run."""


class PaperRuns:
    """The latest finished runs of each kind in a catalogue."""

    def __init__(self, db: Any) -> None:
        self._db = db
        self._networks: dict[str, Calibration] = {}

    def figures(self) -> dict[str, Callable[[], Figure]]:
        """What draws each figure, by its number. Any of them may raise `MissingRun`."""
        return {
            "1d": lambda: paper.linear_sweep(self._sine("linear")),
            "2": self._training_data,
            "3b": lambda: paper.training_errors(
                self._recording, {model.upper(): self._network(model) for model in ("p", "pdh")}
            ),
            "3c": lambda: paper.network_inputs(self._network("pdh")),
            "3d": lambda: paper.network_outputs(self._network("pdh")),
            "4a": self._errors_by_family,
            "4b": self._comparison,
        }

    def _latest(self, plan_name: str, **start: Any) -> Iterator[Any]:
        for run in reversed(self._db(plan_name=plan_name, **start)):
            if run.stop and run.stop["exit_status"] == "success":
                yield run

    @cached_property
    def _triangles(self) -> list[Any]:
        for run in self._latest("calibrate", protocol="paper"):
            if "calibration" in run.stream_names:  # `RE.stop()` is a success too
                return earlier_runs(run)
        raise MissingRun(TRIANGLES)

    @cached_property
    def _recording(self) -> Recording:
        return read_recording(self._triangles[-1])

    def _network(self, model: str) -> Calibration:
        """Fitted to the triangles: as it was in force in some run or, failing that, anew."""
        if model not in self._networks:
            last = self._triangles[-1]
            for run in (last, *self._latest("verify", model=model)):
                found = read_calibration(run)
                if found.model == model and last.start["uid"] in found.summary.source:
                    break
            else:
                found = fit(replace(self._recording, drive=None), model)
            self._networks[model] = found
        return self._networks[model]

    def _training_data(self) -> Figure:
        for run in self._triangles:
            with suppress(DataError):  # from a run that ended before its first row
                table = _seen(run, run.start["reference"])
                done = table["loop"][(table["finished"] == 1) & (table["pass"] == 2)].to_numpy()
                if len(done):
                    break
        marked = int(done[len(done) // 3])
        rows = table[table["loop"] == marked]
        passes = {f"Pass {number}": rows[rows["pass"] == number] for number in (1, 2)}
        directions = fibonacci_directions(run.start["plan_args"]["directions"]) @ _frame(run)
        return paper.training_data(directions, marked, passes)

    def _errors_by_family(self) -> Figure:
        for run in self._latest("verify", model="pdh"):
            table = _seen(run, run.start["reference"])
            family = np.array([loop["family"] for loop in run.start[PATH_KEY]["loops"]])
            tables = {name: table[family[table["loop"]] == name] for name in paper.PAPER_ERRORS}
            if tables := {name: rows for name, rows in tables.items() if len(rows)}:
                return paper.errors_by_family(tables, run.start["plan_args"]["degaussed"])
        raise MissingRun('verify(hexapole, reference), with a "pdh" calibration in force')

    def _sine(self, model: str) -> Any:
        for run in self._latest("radial_sweep"):
            if run.start["plan_args"]["shape"] == "sine" and read_calibration(run).model == model:
                for detector in run.start["detectors"]:
                    with suppress(KeyError):  # it is no field probe
                        table = _seen(run, detector)
                        table.attrs["title"] = _title(**run.start[PATH_KEY]["loops"][0])
                        return table
        raise MissingRun(f'{SINE}, with a "{model}" calibration in force')

    def _comparison(self) -> Figure:
        tables, missing = {}, {}
        for name in ("linear", "PDH", "memory"):
            try:
                tables[name] = self._sine(name.lower())
            except MissingRun as error:
                missing[name] = str(error)
        missing.pop("memory", None)  # ours is no part of the paper's figure
        if missing:
            raise MissingRun(*missing.values())
        # Sweeps that differ get rows of their own.
        return compare_models(
            {name: {table.attrs["title"]: table} for name, table in tables.items()}
        )


def _title(amplitude: float, direction: list[float], offset: list[float], **_: Any) -> str:
    way, centre = ("({:.2g}, {:.2g}, {:.2g})".format(*each) for each in (direction, offset))
    return f"{amplitude:g} mT along {way}" + (f"\nabout {centre}" if any(offset) else "")


def _frame(run: Any) -> Any:
    return next(filter(None, map(Layout.of, run.descriptors))).frame


def _seen(run: Any, probe: str) -> Any:
    """A run's rows that count, with the probe's field as `reference_x..z` in the sample frame."""
    table = read_run(run)
    table = table[~table["lead_in"]].copy()
    table[REFERENCE] = seen_field(table, probe, _frame(run))
    return table
